"""Workers in processes of their own, for functions that hold the GIL.

Each pool thread drives one child. The children start fresh and never import the user's main module, so a
script needs no `if __name__ == "__main__"` guard; its functions travel by cloudpickle.
"""

import queue
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from tfdata.core.errors import StorageError, UsageError, as_error

_CHILD = """
import sys
sys.path[:] = sys.argv[2:]
from tfdata.stream.processes import serve
serve(int(sys.argv[1]))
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


class ProcessPool:
    """Calls `build()(argument)` in whichever child is idle."""

    def __init__(self, build: Callable[[], Callable[[Any], Any]], count: int) -> None:
        recipe = pickled(build)
        self._children: list[tuple[subprocess.Popen[bytes], Connection]] = []
        self._idle: queue.SimpleQueue[tuple[subprocess.Popen[bytes], Connection, bytes]] = queue.SimpleQueue()
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-c", _CHILD, str(theirs.fileno()), *sys.path]
                # In a session of its own, Ctrl-C reaches only the parent, which then ends the children.
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
                )
            self._children.append((child, Connection(ours.detach())))
            self._idle.put((*self._children[-1], recipe))

    def __call__(self, argument: Any) -> Any:
        request = pickled(argument)
        child, connection, recipe = self._idle.get()
        try:
            if recipe:
                connection.send_bytes(recipe)
            connection.send_bytes(request)
            succeeded, answer = unpickled(connection.recv_bytes())
        except (EOFError, OSError) as error:
            raise StorageError(f"a worker process died with exit status {child.wait()}") from error
        finally:
            self._idle.put((child, connection, b""))
        if not succeeded:
            raise answer
        return answer

    def close(self) -> None:
        for child, connection in self._children:
            child.kill()
            child.wait()
            connection.close()


def serve(descriptor: int) -> None:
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
