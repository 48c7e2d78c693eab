"""One run of a pipeline, as its user sees it."""

from collections import Counter
from typing import Any

from tfdata.core.policy import ErrorTally
from tfdata.core.readers import OutcomeReader
from tfdata.pipeline.execution import Execution
from tfdata.pipeline.options import RunOptions
from tfdata.pipeline.state import Resumption, States
from tfdata.stream.stats import Stats


class Run(OutcomeReader[Any]):
    """A reader of records or batches. An error ends it; leaving its `with` block stops its workers."""

    def __init__(self, execution: Execution, errors: ErrorTally, states: States, options: RunOptions) -> None:
        super().__init__(execution.outcomes(), None)
        self._tally = errors
        self._execution = execution
        self._states = states
        self._options = options
        self._failure: BaseException | None = None

    def __next__(self) -> Any:
        try:
            return super().__next__()
        except StopIteration:
            # A loop that catches the error and reads on must not take the stop for the end of the data.
            if self._failure is not None:
                raise self._failure from self._failure.__cause__
            raise
        except BaseException as error:
            self._failure = error
            self.close()
            raise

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
