"""One run of a pipeline, as its user sees it."""

import os
from collections import Counter
from typing import Any

from tfdata.core.errors import forked_away
from tfdata.core.policy import ErrorTally
from tfdata.core.readers import OutcomeReader
from tfdata.core.stats import Stats
from tfdata.pipeline.execution import Execution
from tfdata.pipeline.state import Resumption, States
from tfdata.runtime.options import RunOptions


class _Process:
    """Tells one process from its forks, more cheaply than its id."""

    current = object()

    @classmethod
    def renew(cls) -> None:
        cls.current = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.renew)


class Run(OutcomeReader[Any]):
    """A reader of records or batches. An error ends it; leaving its `with` block stops its workers."""

    def __init__(self, execution: Execution, errors: ErrorTally, states: States, options: RunOptions) -> None:
        super().__init__(execution.outcomes(), None)
        self._tally = errors
        self._execution = execution
        self._states = states
        self._options = options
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
        if self._started_in is not None and self._options.workers:
            raise forked_away("run")
        self._started_in = _Process.current

    def _check_the_end(self) -> None:
        # A loop that catches the error and reads on must not take the stop for the end of the data.
        if self._failure is not None:
            raise self._failure from self._failure.__cause__
        if self._gave_nothing:
            self._execution.refuse_if_all_skipped()

    def state(self) -> dict[str, Any]:
        """Where this run stands, as JSON. It counts what has been consumed, not what has been prefetched."""
        return self._states.save(
            Resumption(self._options.seed, self._options.epoch, self._execution.cursor())
        )

    def stats(self) -> Stats:
        """Time and counts by stage so far, prefetched work included. Print it for a table."""
        stats = Stats()
        stats.merge(self._execution.tally.stats)
        return stats

    @property
    def notes(self) -> Counter[str]:
        return self._execution.source.notes() + Counter(dict(self._execution.tally.notes))

    def close(self) -> None:
        super().close()
        self._execution.close()
