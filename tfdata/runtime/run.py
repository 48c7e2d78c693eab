"""One run of a pipeline, as its user sees it."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from tfdata.core.errors import forked_away
from tfdata.core.stats import Stats
from tfdata.runtime.reader import StreamReader
from tfdata.runtime.stream import Context, State, Stream

_ENOUGH_TO_WARN = 100_000
"""A run may never end, so names that this many records lack are reported then."""


class _Process:
    """Tells one process from its forks, more cheaply than its id."""

    current = object()

    @classmethod
    def renew(cls) -> None:
        cls.current = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.renew)


class Opened(NamedTuple):
    """A plan that is ready to give its records."""

    stream: Stream
    context: Context
    start: State
    gives_batches: bool
    save: Callable[[State, int], dict[str, Any]]
    """Takes the stream's state and the number of skipped records."""
    source_notes: Callable[[], Counter[str]]
    found_nothing: Callable[[], None]
    """Called at the end if no record was given."""
    close: Callable[[], None]


class Run(StreamReader):
    """An iterator of records or batches, from `Pipeline.run`.

    An error ends it. Leaving its `with` block, or `close`, stops its workers.
    """

    def __init__(self, opened: Opened) -> None:
        tally = opened.context.tally
        super().__init__(_watched(opened), tally, opened.start, opened.gives_batches)
        self._opened = opened
        self._failure: BaseException | None = None
        self._started_in: object = None
        self._gave_nothing = True

    def __next__(self) -> Any:
        try:
            if self._started_in is not _Process.current:
                self._start()
            record = super().__next__()
        except StopIteration:
            self._check_the_end()
            raise
        except BaseException as error:
            self._failure = error
            self.close()
            raise
        self._gave_nothing = False
        return record

    def _start(self) -> None:
        if self._started_in is not None and self._opened.context.options.workers:
            raise forked_away("run")
        self._started_in = _Process.current

    def _check_the_end(self) -> None:
        # A loop that catches the error and reads on must not take the stop for the end of the data.
        if self._failure is not None:
            raise self._failure from self._failure.__cause__
        if self._gave_nothing:
            self._opened.found_nothing()
        self._opened.context.tally.stats.warn_of_unfound_names(stacklevel=3)

    def state(self) -> dict[str, Any]:
        """Where this run stands, as JSON. It counts what has been consumed, not what has been prefetched."""
        return self.bookmark()()

    def bookmark(self) -> Callable[[], dict[str, Any]]:
        """A function that gives the present `state()`, and costs next to nothing unless it is called."""
        save, (states, slots, skipped) = self._opened.save, self._consumed.reached
        return lambda: save(states(slots), skipped)

    def stats(self) -> Stats:
        """Time and counts by stage so far, prefetched work included. Print it for a table."""
        stats = Stats()
        stats.merge(self._opened.context.tally.stats)
        return stats

    @property
    def notes(self) -> Counter[str]:
        return self._opened.source_notes() + Counter(dict(self._opened.context.tally.notes))

    def close(self) -> None:
        """Stop the workers and release the files."""
        super().close()
        self._opened.close()


def _watched(opened: Opened) -> Stream:
    """The workers end with the stream, also if it is only dropped."""
    tally, has_warned = opened.context.tally, False
    try:
        with closing(opened.stream):
            for chunk in opened.stream:
                if not has_warned and tally.read >= _ENOUGH_TO_WARN:
                    tally.stats.warn_of_unfound_names(stacklevel=5)
                    has_warned = True
                yield chunk
                del chunk
    finally:
        opened.close()
