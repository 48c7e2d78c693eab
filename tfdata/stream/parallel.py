"""Threads that keep the order, hold a bounded amount of work, and stop when their consumer does."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tfdata.core.readers import close_if_closable
from tfdata.stream.channel import Channel

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "tfdata"
_JOIN_SECONDS = 2.0


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as limits:
            quota, period = map(int, limits.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


def ordered_map(
    function: Callable[[T], R], items: Iterator[T], workers: int, ahead: int
) -> Generator[R, None, None]:
    """`map` on `workers` threads, with at most `ahead` items under way. With no workers, on this thread."""
    pool = ThreadPoolExecutor(workers, _THREAD_NAME) if workers else None
    pending: deque[Future[R]] = deque()
    try:
        if pool is None:
            yield from map(function, items)
            return
        while True:
            try:
                pending.append(pool.submit(function, next(items)))
            except StopIteration:
                break
            except Exception as error:
                # What came before the failure is still delivered before it.
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            if len(pending) >= ahead or pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if pool is not None:
            pool.shutdown(wait=not _on_our_thread(pool), cancel_futures=True)
        close_if_closable(items)


def _on_our_thread(pool: ThreadPoolExecutor) -> bool:
    # The garbage collector may close an abandoned run from any thread, and none can wait for itself.
    return threading.current_thread() in pool._threads


def prefetch(items: Iterator[T], depth: int, stop: threading.Event) -> Generator[T, None, None]:
    """`items`, pulled up to `depth` ahead on another thread. Sets `stop` when the consumer leaves early."""
    channel: Channel[T] = Channel(depth)

    def produce() -> None:
        try:
            channel.write_all(items)
        except BaseException as error:
            channel.fail(error)
        finally:
            close_if_closable(items)
            channel.close()

    thread = threading.Thread(target=produce, name=f"{_THREAD_NAME}-prefetch", daemon=True)
    thread.start()
    try:
        while (item := channel.read()) is not None:
            yield item
    except BaseException:
        stop.set()
        raise
    finally:
        channel.close()
        if thread is not threading.current_thread():
            # A thread deep in a slow read ends by itself when that returns.
            thread.join(_JOIN_SECONDS)
