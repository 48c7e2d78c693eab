"""Steps: the work that is done to tables, and the one loop that does it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tfdata.core.batches import origins_in
from tfdata.core.columns import FileList
from tfdata.core.errors import TFDataError, as_error
from tfdata.core.origin import BATCH
from tfdata.core.pool import this_worker
from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.schema import Schema
from tfdata.core.stats import Stats
from tfdata.core.table import Outcome, Table


class BatchRows(Protocol):
    """The rows of a batch that one table will fill, so that a last step can write its results in place."""

    def rows(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any] | None:
        """An unset (len(table), *shape) array, or `None` if the batch holds `name` in another shape.

        Set entry `name` of record i to `Row(rows, i)`; batching then copies nothing.
        """


@dataclass(frozen=True)
class StepContext:
    seed: int = 0
    epoch: int = 0
    stats: Stats = field(default_factory=Stats)
    files: FileList | None = None
    """Of the source that the table was read from."""
    batch: BatchRows | None = None
    """Given only to the last step before `batch`."""


class Line(NamedTuple):
    place: str
    text: str

    def indented(self) -> "Line":
        return Line(self.place, f"  {self.text}")


class Step:
    """Work on a table. It keeps nothing from one to the next, and is called from many threads at once.

    The attributes are all that the planner knows of a step.
    """

    name: str
    """For `explain()`, timings and errors."""
    remark = ""
    """What `explain()` adds to the name."""
    place = "cpu"
    reads_values = True
    """If false it only moves or leaves out entries, as `edit` does, wherever their arrays are."""
    takes_columns = False
    """Whether `Samples` pass through it with no row being made."""
    takes_packed_strings = False
    """Whether it wants bytes and text in one buffer, and not as an object for each."""
    draws = False
    filters = False
    causes_padding = True
    """If it filters, whether even shards pad for that. They need not where their batches are counted."""
    expands = False
    """Whether it may make several records of one."""
    undoes_batches = False
    is_fatal = False
    """Whether its errors cannot be skipped, as they would take good records along."""
    is_light = False
    """Whether the work is slight and holds the GIL, so that more threads would only be in the way."""
    holds_the_gil = False
    """Whether that is so though it takes columns, which are otherwise left to compiled code."""
    is_portable = False
    """Whether it runs none of the user's functions, so that another process may do it unasked."""
    whole_batches = False
    """Whether a table should be a whole batch, as on a GPU."""
    most_slots = 1 << 14
    """How long a table may be."""
    wanted_bytes = 0
    """How much input it takes to make its cost for each table slight, if that is unusually much."""
    is_exact = False
    """Set by the planner from `RunOptions.is_exact`, for a step that reads a source of its own."""
    key_names: Sequence[str] = ()
    """The entries that it needs unrounded, such as those that it tells records apart by."""
    inner: Sequence["Step"] = ()
    """The steps that this one only arranges to have run. They do their own timing."""

    def run(self, table: Table, context: StepContext) -> Table:
        raise NotImplementedError

    def is_cold(self) -> bool:
        """Whether its next table will hold the GIL for much longer than later ones."""
        return False

    def key_at(self, table: Table, slot: int) -> str | None:
        """The key of one of the records that this step is given."""
        if self.inner:
            return self.inner[0].key_at(table, slot)
        return None if table.items is None else _key_of(table.items[slot])

    def lines(self) -> Iterator[Line]:
        """What `explain()` prints of it."""
        if not self.inner:
            name = f"fused: {self.name}" if " + " in self.name else self.name
            yield Line(self.place, f"{name}, {self.remark}" if self.remark else name)
        for place, text in (line for step in self.inner for line in step.lines()):
            yield Line(place, f"{text}, {self.remark}")

    def close(self) -> None:
        """The run is over."""
        for step in self.inner:
            step.close()


def run_steps(steps: Sequence[Step], table: Table, context: StepContext) -> Table:
    """`table` after each of `steps` in turn."""
    given, gaps, started = table, table.gaps(), time.perf_counter()
    alive, unbatched = len(table), replace(context, batch=None) if context.batch else context
    if steps and not isinstance(steps[0], Loading):
        alive -= len(gaps)
    for step in steps:
        earlier = gaps
        table = step.run(table, context if step is steps[-1] and table.parents is None else unbatched)
        gaps = table.gaps()
        if step.is_fatal:
            for error in set(gaps.values()) - set(earlier.values()):
                if error is not None:
                    error.skippable = False
        before, alive = alive, len(table) - len(gaps)
        started = time.perf_counter() if step.inner else context.stats.add(step.name, started, before, alive)
    for slot, error in gaps.items() if steps else ():
        if error is not None and error.key is None and error.record is not None:
            # A selection may have dropped the key before the step that failed.
            error.key = steps[0].key_at(given, slot if table.parents is None else int(table.parents[slot]))
    return table


def leaves(steps: Iterable[Step]) -> list[Step]:
    """The steps that do the work themselves."""
    return [leaf for step in steps for leaf in (leaves(step.inner) if step.inner else [step])]


def tell_apart(steps: Iterable[Step]) -> None:
    """Number the steps that have one name."""
    seen: Counter[str] = Counter()
    for step in leaves(steps):
        seen[step.name] += 1
        step.name += f" ({seen[step.name]})" if seen[step.name] > 1 else ""


class Loading(Step):
    """A first step, which makes records of a source's items."""


class RecordStep(Step):
    """Calls `function` on each record."""

    def __init__(self, name: str, function: Callable[[Any], Outcome]) -> None:
        self.name = name
        self.function = function

    def run(self, table: Table, context: StepContext) -> Table:
        return table.with_items(apply_to_each(self.function, table.rows(), self.name))


class NamesStep(Step):
    """Moves or leaves out entries by their names alone, which takes no longer for a column than for a row."""

    reads_values = False
    takes_columns = is_light = is_portable = True
    edits_examples = True
    """Whether it does to the features of an Example what `edit` does to entries."""
    edits_samples = True
    selects = False
    """Whether what becomes of a name depends on no other."""
    mentions: Sequence[str] = ()
    """The names on whose presence it depends what becomes of others, or what is reported."""

    def edit(self, sample: Sample, context: StepContext) -> Sample:
        raise NotImplementedError

    def on_rows(self, table: Table, context: StepContext) -> Table:
        raise NotImplementedError

    def run(self, table: Table, context: StepContext) -> Table:
        if type(table.items) is Samples and self.edits_samples and self._treats_alike(table.items):
            return table.with_items(table.items.edited(lambda sample: self.edit(sample, context)))
        return self.on_rows(table, context)

    def schema_after(self, before: Schema | None) -> Schema | None:
        if before is None or (not self.selects and sum(name in before for name in self.mentions) > 1):
            return None  # Which of them a record has may decide what becomes of the others.
        return dict(self.edit(Sample(before), StepContext()))

    def _treats_alike(self, samples: Samples) -> bool:
        """False where a null in one column may decide what becomes of another."""
        named = [name for name in self.mentions if name in samples.entries]
        return self.selects or len(named) < 2 or not any(map(samples.may_lack, named))


def apply_to_each(
    function: Callable[[Any], Outcome], outcomes: Iterable[Outcome], stage: str
) -> list[Outcome]:
    results, abandoned = [], this_worker.abandoned
    for outcome in outcomes:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        if outcome is not None and not isinstance(outcome, TFDataError):
            try:
                outcome = function(outcome)
            except Exception as error:
                outcome = failure(error, outcome, stage)
        results.append(outcome)
    return results


def failure(error: Exception, record: Any, stage: str) -> TFDataError:
    """`error` as the outcome that stands in for `record`."""
    origin = None if _is_batch(record) else getattr(record, "origin", None)
    failed = as_error(error).at(origin, key=_key_of(record), stage=stage)
    # The planner cannot tell whether a function of the user's has passed whole batches on.
    if _is_batch(record) and (known := origins_in(record.info)) and known.batch != record.origin:
        failed.skippable = False
    return failed


def _is_batch(record: Any) -> bool:
    return isinstance(record, Sample) and record.origin.path == BATCH


def _key_of(record: Any) -> str | None:
    return None if _is_batch(record) else getattr(record, "key", None)
