"""Compiling kernels in another process, while slower code with the same results stands in for them.

A thread would not do: the compiler is Python, and would hold the GIL against the training loop.
"""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from tfdata.core.kernel_cache import announcement, writable_folder
from tfdata.core.waiting import start_thread

WAIT_VARIABLE = "TFDATA_WAIT_FOR_KERNELS"

_CHILD = """
import sys
sys.path[:] = sys.argv[3:]
from tfdata.core.aside import serve
serve(*sys.argv[1:3])
"""
_NICENESS = 19


class CompiledAside:
    """`kernels`, which the module-level function `example` compiles by using them."""

    def __init__(self, example: Callable[[], object], *kernels: Any) -> None:
        self._example = example
        self._kernels = kernels
        self._is_ready = False
        self._forget_the_child()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_the_child)
        atexit.register(self._end_the_child)

    def _forget_the_child(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()

    def _end_the_child(self) -> None:
        if self._child is not None:
            with self._child:
                self._child.kill()

    def is_ready(self) -> bool:
        """Whether to use them now. If the other process has failed, that compiles them in this one."""
        if not self._is_ready and self._child is None:
            with self._starting:
                if not self._is_ready and self._child is None:
                    self._child = self._start()
                    self._is_ready = self._child is None
        if not self._is_ready and self._child is not None and self._child.poll() is not None:
            self._end_the_child()
            self._is_ready = True
        return self._is_ready

    def wait(self) -> None:
        if not self.is_ready() and self._child is not None:
            self._child.wait()

    def _start(self) -> "subprocess.Popen[bytes] | None":
        from tfdata.core.jit import is_cached  # The child loads Numba only once it has its turn.

        if all(map(is_cached, self._kernels)):
            return None
        if os.environ.get(WAIT_VARIABLE, "") not in ("", "0"):
            self._example()
            return None
        # In a frozen or embedding program, the executable is that program.
        is_python = os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(
            sys, "frozen"
        )
        if writable_folder() is None or not is_python or os.name != "posix":
            return None
        announcement.make()
        command = [sys.executable, "-c", _CHILD, self._example.__module__, self._example.__name__, *sys.path]
        streams: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        with suppress(OSError):
            # In a group of its own it is spared Ctrl-C, which a notebook's user presses without leaving.
            return subprocess.Popen(command, process_group=0, **streams)
        return None


def _end_with_the_parent() -> None:
    """The system closes our input however that ends."""
    os.read(0, 1)
    os._exit(0)


def serve(module: str, name: str) -> None:
    import fcntl

    start_thread("tfdata-lifeline", _end_with_the_parent)
    os.nice(_NICENESS)
    # One at a time leaves the cores to the run. Other ranks on this machine then find the work done.
    with open(f"{writable_folder()}/compiling.lock", "w") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        getattr(import_module(module), name)()
