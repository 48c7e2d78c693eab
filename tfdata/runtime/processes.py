"""Workers in processes of their own, for functions that hold the GIL.

Each pool thread drives one child. The children start fresh and never import the user's main module, so a
script needs no `if __name__ == "__main__"` guard; its functions travel by cloudpickle.
"""

import os
import queue
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tfdata.core.errors import StorageError, UsageError, as_error
from tfdata.storage.locations import check_platform

_CHILD = """
import sys
sys.path[:] = sys.argv[3:]
from tfdata.runtime.processes import serve
serve(int(sys.argv[1]), int(sys.argv[2]))
"""


def pickled(value: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise UsageError(f"this cannot be sent to another process: {error}") from error


def unpickled(data: bytes) -> Any:
    """For bytes from our own processes only, never from a file."""
    import cloudpickle

    return cloudpickle.loads(data)


class WorkerDiedError(StorageError):
    pass


class ProcessPool:
    """Calls `build()(argument)` in whichever child is idle."""

    def __init__(
        self,
        build: Callable[[], Callable[[Any], Any]],
        count: int,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        check_platform()
        recipe = pickled(build)
        self._parent = os.getpid()
        self._children: list[_Child] = []
        self._idle: queue.SimpleQueue[tuple[_Child, bytes]] = queue.SimpleQueue()
        for _ in range(count):
            self._children.append(_Child.start(variables or {}))
            self._idle.put((self._children[-1], recipe))

    def __call__(self, argument: Any) -> Any:
        request = pickled(argument)
        child, recipe = self._idle.get()
        try:
            if recipe:
                child.connection.send_bytes(recipe)
            child.connection.send_bytes(request)
            reply = child.connection.recv_bytes()
        except (EOFError, OSError) as error:
            raise WorkerDiedError(
                f"a worker process died with {_cause_of_death(child.process.wait())}"
            ) from error
        finally:
            self._idle.put((child, b""))
        succeeded, answer = unpickled(reply)
        if not succeeded:
            raise answer
        return answer

    def close(self) -> None:
        for child in self._children:
            if os.getpid() == self._parent:  # A fork has copies of the connections, but no children.
                child.kill()
            child.connection.close()
            child.lifeline.close()


class _Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    connection: Connection
    lifeline: socket.socket
    """Nothing is sent over it. The system closes it however this process ends, and that ends the child."""

    @classmethod
    def start(cls, variables: Mapping[str, str]) -> "_Child":
        (ours, theirs), (lifeline, its_end) = socket.socketpair(), socket.socketpair()
        with theirs, its_end:
            given = theirs.fileno(), its_end.fileno()
            command = [sys.executable, "-c", _CHILD, *map(str, given), *sys.path]
            # In a session of its own, Ctrl-C reaches only the parent, which then ends the children.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=given,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        return cls(process, Connection(ours.detach()), lifeline)

    def kill(self) -> None:
        """With the programs that a user's function has started."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def _cause_of_death(status: int) -> str:
    return f"exit status {status}" + (f" ({signal.strsignal(-status)})" if status < 0 else "")


def _die_with_the_parent(lifeline: int) -> None:
    """Have the system signal this process's group. No thread could, while a function holds the GIL."""
    import fcntl

    # On Linux, SIGIO is fatal unless it is handled; elsewhere it is ignored.
    signal.signal(signal.SIGIO, signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        sys.exit()  # The parent has gone already.


def serve(descriptor: int, lifeline: int) -> None:
    _die_with_the_parent(lifeline)
    # Or a program that a function starts would keep the connection open after this process has crashed.
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    function = None
    try:
        recipe = connection.recv_bytes()
        while True:
            request = connection.recv_bytes()
            try:
                function = function or unpickled(recipe)()
                answer = pickled((True, function(unpickled(request))))
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = pickled((False, as_error(error)))
            sys.stdout.flush()
            connection.send_bytes(answer)
    except (EOFError, OSError):
        return  # The parent has gone.
