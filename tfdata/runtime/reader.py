"""A stream as a reader of records."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.core.readers import OutcomeReader
from tfdata.core.sample import Sample
from tfdata.runtime.stream import State, Stream, Tally


class Consumed:
    """How far a reader has come. It moves only with a record, so an error that was raised is met again."""

    def __init__(self, start: State, skipped: int) -> None:
        self.reached: tuple[Any, int, int] = (lambda _: start), 0, skipped
        """A chunk's `states`, the argument for it, and how many records had been skipped by then."""


class StreamReader(OutcomeReader[Any]):
    """Its errors count against the run's policy. With `plain`, samples are given as mere dicts."""

    def __init__(self, stream: Stream, tally: Tally, start: State | None = None, plain: bool = False) -> None:
        self._consumed = Consumed(start or {}, tally.errors.count)
        super().__init__(_outcomes(stream, tally, self._consumed, plain), None)
        self._tally = tally.errors


def _outcomes(stream: Stream, tally: Tally, consumed: Consumed, plain: bool) -> Generator[Any, None, None]:
    errors = tally.errors
    with closing(stream):
        for chunk in stream:
            states = chunk.states
            for slots, outcome in enumerate(chunk.table.items or (), chunk.first + 1):
                if outcome is None:
                    tally.filtered += 1
                    continue
                if not isinstance(outcome, TFDataError):
                    consumed.reached = states, slots, errors.count
                    if plain and type(outcome) is Sample:
                        outcome = dict(outcome)
                yield outcome
            del chunk, outcome
