"""Running functions as Ray tasks: a bounded number at once, and again if their node or storage fails."""

import time
import traceback
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

import ray

from tfdata.core.errors import StorageError, TFDataError, TFDataWarning, UsageError, as_error

R = TypeVar("R")

MAX_ATTEMPTS = 4
_SPARE_TASKS = 16
"""Waiting tasks keep each CPU fed, and tell an autoscaler that more nodes would be used."""
_POLL_SECONDS = 1.0
_CANCEL_SECONDS = 10.0


class _Answer(NamedTuple):
    value: Any
    error: TFDataError | None
    warnings: list[TFDataWarning]


def _answer(function: Callable[..., Any], *arguments: Any) -> _Answer:
    value = failure = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TFDataWarning)
        try:
            value = function(*arguments)
        except Exception as error:
            # Returned, it reaches the driver as itself. Raised, Ray would wrap it.
            failure = as_error(error)
            failure.add_note(traceback.format_exc())
    return _Answer(
        value, failure, [each.message for each in caught if isinstance(each.message, TFDataWarning)]
    )


_task = ray.remote(num_cpus=1, max_retries=0)(_answer)


class Tasks:
    def __init__(self, most_at_once: int | None) -> None:
        self._most_at_once = most_at_once
        self._limit, self._limit_set_at = 0, -_POLL_SECONDS
        self.retried = 0

    def each(
        self,
        function: Callable[..., R],
        numbers: Iterable[int],
        arguments_of: Callable[[int], tuple[Any, ...]],
        name_of: Callable[[int], str],
    ) -> Generator[tuple[int, R], None, None]:
        """Each number with `function(*arguments_of(number))`, as they finish. It must be safe to repeat."""
        waiting, failures = deque(numbers), Counter[int]()
        running: dict[Any, int] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self._current_limit():
                    number = waiting.popleft()
                    running[_task.remote(function, *arguments_of(number))] = number
                for reference in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    number, answer = running.pop(reference), _collected(reference)
                    if answer.error is None:
                        for warning in answer.warnings:
                            warnings.warn(warning, stacklevel=2)
                        yield number, answer.value
                        continue
                    failures[number] += 1
                    if not isinstance(answer.error, StorageError) or failures[number] == MAX_ATTEMPTS:
                        raise answer.error.at(file=name_of(number))
                    self.retried += 1
                    waiting.appendleft(number)
        finally:
            _cancel(list(running))

    def _current_limit(self) -> int:
        if self._most_at_once:
            return self._most_at_once
        if time.monotonic() - self._limit_set_at >= _POLL_SECONDS:
            cpus = int(ray.cluster_resources().get("CPU", 0))
            self._limit, self._limit_set_at = cpus + max(cpus // 2, _SPARE_TASKS), time.monotonic()
        return self._limit


def _collected(reference: Any) -> _Answer:
    try:
        answer: _Answer = ray.get(reference)
    except ray.exceptions.RayError as error:
        lines = str(getattr(error, "cause", error)).strip().splitlines() or [type(error).__name__]
        failure: TFDataError = StorageError(
            f"cannot finish on Ray, after {MAX_ATTEMPTS} attempts: {lines[0]}"
        )
        if isinstance(error, ray.exceptions.RayTaskError) and "No module named" in str(error):
            missing = str(error).rpartition("No module named")[2].splitlines()[0]
            failure = UsageError(f"a Ray node has no module{missing}; install it on every node")
        failure.__cause__ = error
        return _Answer(None, failure, [])
    return answer


def _cancel(references: list[Any]) -> None:
    """Waits too, so that no task is still writing when the output's lock is released."""
    for reference in references:
        ray.cancel(reference)
    if references:
        ray.wait(references, num_returns=len(references), timeout=_CANCEL_SECONDS)
