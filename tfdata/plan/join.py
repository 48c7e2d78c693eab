"""`join`: each record with the entries of the one that has its key in another pipeline."""

from array import array
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Nullable, Ordinals
from tfdata.core.errors import MissingEntryError, TFDataError, UsageError, check_choice, listed
from tfdata.core.example import TFExample, TFSequenceExample, copy_named, names_in
from tfdata.core.identity import Setting, tagged
from tfdata.core.notes import note
from tfdata.core.sample import KEY, Info, Sample
from tfdata.core.samples import Samples
from tfdata.core.schema import Schema, optional
from tfdata.core.sizes import sizes_of
from tfdata.core.stats import Stats
from tfdata.core.step import Step, StepContext, failure, leaves
from tfdata.core.table import Outcome, Table
from tfdata.formats.source import Source
from tfdata.plan.growing import with_step
from tfdata.plan.keys import DIGEST, By, Digests, Keys, positions_in
from tfdata.plan.node import Foresee, Needs, Node, Planning, PlanStage, Stage
from tfdata.plan.plan import Plan
from tfdata.plan.stages.select import Select
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context
from tfdata.runtime.weighing import CHUNK_BYTES
from tfdata.transform.encoding import ExampleEncoder

_FEW = 16
_MOST_SLOTS = 4096
_NOTE = "records had no match in a join"


@tagged("Join")
@dataclass(frozen=True)
class Join(Stage):
    other: Plan
    on: By
    how: Literal["inner", "left"] = "inner"

    def __post_init__(self) -> None:
        check_choice("how", self.how, ("inner", "left"))
        self.other.source.require_rereadable("the other side of a join")

    def settings(self) -> dict[str, Setting]:
        source = self.other.source
        return {
            "other": Setting([source.identity(), self.other.stages]),
            "on": Setting(self.on),
            "how": Setting(self.how, "inner"),
            # A state holds wherever the files have been copied to, but a conversion only for these very ones.
            "stamps": Setting(Stamps(source), since=3),
        }

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.on, "join", as_text=True)

    @cached_property
    def _index(self) -> "_Index":
        return _Index.of(self.other, self._keys)

    def onto(self, node: Node, planning: Planning) -> Node:
        if node.gives_batches or self.other.tree.gives_batches:
            raise UsageError("join takes records, not batches; put it before batch()")
        return with_step(node, _JoinStep(self.other, self._index, self._keys, self.how == "inner"))

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        added = foresee(self.other.source, self.other.stages)
        if before is None or added is None:
            return None
        is_sure = self.how == "inner"
        return before | {
            name: each if is_sure else each and optional(each)
            for name, each in added.items()
            if name not in before
        }

    def other_plans(self) -> Sequence[tuple[Source, Sequence[PlanStage]]]:
        return [(self.other.source, self.other.stages)]


@tagged("Stamps")
@dataclass(frozen=True)
class Stamps:
    source: Source

    def settings(self) -> dict[str, Setting]:
        return {"stamps": Setting([part.stamp() for part in self.source.parts])}


class _Index(NamedTuple):
    """Where the record with each key lies in the other source."""

    digests: Digests
    files: NDArray[Any]
    records: NDArray[Any]

    @classmethod
    def of(cls, other: Plan, keys: Keys) -> "_Index":
        none, options = np.empty(0, np.int64), RunOptions().with_keys(keys.names)
        # These grow in place. Many small arrays would leave holes in the heap as large as they are.
        held, in_files, in_records = bytearray(), array("i"), array("q")
        has_records = False
        if other.tree.is_endless:
            raise UsageError("the other side has no end", stage="join")
        only_keys = Plan(other.source, (*other.stages, Select(keys.names)))
        with closing(only_keys.tree.placed(Needs(options, columns=other.source.gives_columns))) as tree:
            if tree.records_at(Table([], none, none)) is None:
                reason = "the other side's records are made as it runs, so they cannot be looked up"
                raise UsageError(f"{reason}; write them to a file first, and join that", stage="join")
            with closing(tree.stream(Context.of(options), {})) as stream:
                for table in (chunk.table for chunk in stream):
                    slots, digests, errors = keys.of(table, Stats())
                    for error in filter(None, {**table.gaps(), **errors}.values()):
                        error.reason = "missing" if isinstance(error, MissingEntryError) else error.reason
                        error.reason += " (on the other side of a join, where no record can be skipped)"
                        error.skippable = False
                        raise error
                    has_records |= len(table) > len(table.gaps())
                    held += digests.tobytes()
                    in_files.extend(table.files[slots].tolist())
                    in_records.extend(table.records[slots].tolist())
        if has_records and not held:
            raise UsageError(
                "no record of the other side has a value for it", field=keys.names[0], stage="join"
            )
        order = np.argsort(np.frombuffer(held, DIGEST), kind="stable")
        index = cls(np.frombuffer(held, DIGEST)[order], _narrow(in_files)[order], _narrow(in_records)[order])
        index._refuse_repeats(other, keys)
        return index

    def _refuse_repeats(self, other: Plan, keys: Keys) -> None:
        repeats = np.flatnonzero(self.digests[1:] == self.digests[:-1])
        if not len(repeats):
            return
        first = int(repeats[np.lexsort((self.records[repeats + 1], self.files[repeats + 1]))[0]])
        with closing(other.tree.placed(Needs(RunOptions(is_exact=True)))) as tree:
            (later,) = self.rows(tree, np.array([first + 1])).rows()
        names = other.source.files.names
        held = later if isinstance(later, Sample) else {}
        value = listed(held[name] for name in keys.names if name in held) or "this key"
        reason = f"{value} is also the key of record {self.records[first]} of {names[self.files[first]]}"
        place = {"file": names[self.files[first + 1]], "record": int(self.records[first + 1])}
        advice = "the other side of a join may have each only once, as after unique()"
        raise UsageError(f"{reason}; {advice}", field=keys.names[0], stage="join", **place)

    def record_bytes(self, source: Source) -> int:
        """Of the largest among a few. The digests' order is as good as a random one."""
        few = self._places(np.arange(min(len(self.digests), _FEW)))
        if not len(few):
            return 1
        sizes = sizes_of(source.exactly(None).fetch(few).items or [])
        return max(int(sizes.max()), 1)

    def _places(self, positions: Ordinals) -> Table:
        return Table(None, self.files[positions].astype(np.int64), self.records[positions].astype(np.int64))

    def rows(self, tree: Node, positions: Ordinals) -> Table:
        table = tree.records_at(self._places(positions))
        assert table is not None
        return table


def _narrow(numbers: "array[int]") -> NDArray[Any]:
    return np.asarray(numbers).astype(np.min_scalar_type(np.max(numbers, initial=0)))


class _JoinStep(Step):
    name = "join"
    holds_the_gil = True

    def __init__(self, other: Plan, index: _Index, keys: Keys, is_inner: bool) -> None:
        steps = leaves(step for node in other.tree.walk() for step in node.steps)
        self.is_portable = all(step.is_portable for step in steps)
        self.is_light = other.source.gives_columns and all(step.is_light for step in steps)
        self.takes_columns = other.source.gives_columns
        self.draws = any(step.draws for step in steps)
        self.filters = is_inner
        self.remark = (
            f"{'inner' if is_inner else 'left'}, on {listed(keys.names)}, with {len(index.digests):,} keys"
        )
        self.most_slots = max(min(_MOST_SLOTS, CHUNK_BYTES // index.record_bytes(other.source)), 1)
        self.key_names = keys.names
        self._other = other
        self._index = index
        self._keys = keys
        self._shared = {KEY, *keys.names}
        self._trees: dict[tuple[int, int, bool], Node] = {}
        self._encode = ExampleEncoder(infer=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trees": {}}

    def _tree(self, context: StepContext) -> Node:
        if (tree := self._trees.get(key := (context.seed, context.epoch, self.is_exact))) is None:
            options = RunOptions(context.seed, context.epoch, is_exact=self.is_exact).with_keys(
                self.key_names
            )
            tree = self._trees.setdefault(key, self._other.tree.placed(Needs(options)))
        return tree

    def run(self, table: Table, context: StepContext) -> Table:
        keyed, digests, errors = self._keys.of(table, context.stats)
        positions = positions_in(self._index.digests, digests)
        slots, table = np.array(keyed, np.int64)[positions >= 0], table.with_gaps(errors)
        others = self._index.rows(self._tree(context), positions[positions >= 0])
        is_unmatched = np.ones(len(table), bool)
        is_unmatched[slots] = is_unmatched[list(table.gaps())] = False
        is_unmatched[slots[[row for row, gap in others.gaps().items() if gap is None]]] = True
        note(_NOTE, int(is_unmatched.sum()))
        items = self._by_columns(table.items, others.items, slots) or self._by_rows(table, others, slots)
        unmatched = dict.fromkeys(np.flatnonzero(is_unmatched).tolist()) if self.filters else {}
        return table.with_items(items).with_gaps(unmatched)

    def _by_columns(self, samples: Any, others: Any, slots: Ordinals) -> Samples | None:
        if type(samples) is not Samples or type(others) is not Samples or others.gaps:
            return None
        added = [name for name in others.entries if name not in samples.entries]
        if (
            isinstance(samples.info, list)
            or isinstance(others.info, list)
            or (others.entries.keys() - added) - self._shared
        ):
            return None
        is_matched = np.zeros(len(samples), bool)
        is_matched[slots] = True
        entries = dict(samples.entries)
        for name in added:
            own = Nullable.around(others.entries[name])
            if len(slots) < len(samples) and len(own.held) < len(slots) and not own.omits:
                return None  # Its nulls are entries, and an unmatched record has none.
            present = is_matched.copy()
            present[slots] = own.present
            entries[name] = Nullable.of(own.held, present, omits=own.omits or len(slots) < len(samples))
        return replace(samples, entries=entries, info=self._joined_info(samples.info, others.info, added))

    def _by_rows(self, table: Table, others: Table, slots: Ordinals) -> list[Outcome]:
        outcomes = list(table.rows())
        infos: dict[tuple[Any, ...], tuple[Info, Info, Info]] = {}
        for slot, other in zip(slots.tolist(), others.rows()):
            try:
                if isinstance(other, TFDataError):
                    outcomes[slot] = other
                elif other is not None:
                    outcomes[slot] = self._joined(outcomes[slot], other, infos)
            except Exception as error:
                outcomes[slot] = failure(error, outcomes[slot], self.name)
        return outcomes

    def _joined(self, record: Outcome, other: Outcome, infos: dict[Any, tuple[Info, Info, Info]]) -> Outcome:
        own, theirs = (list(each) if isinstance(each, Sample) else names_in(each) for each in (record, other))
        if both := [name for name in theirs if name in own and name not in self._shared]:
            raise UsageError("both sides have this entry; rename or drop it on one", field=both[0])
        added = [name for name in theirs if name not in own]
        if isinstance(record, TFExample):
            return _joined_examples(
                record, self._encode(other) if isinstance(other, Sample) else other, added
            )
        if not isinstance(other, Sample):
            raise UsageError('the other side gives Examples; put to_samples("auto") on it')
        joined = record.with_entries({**record, **{name: other[name] for name in added}})
        # Records that shared their info go on sharing it. The entry keeps the ones that its key names alive.
        key = id(record.info), id(other.info), *added
        known = infos.get(key) or (self._joined_info(record.info, other.info, added), record.info, other.info)
        joined.info = infos.setdefault(key, known)[0]
        return joined

    def _joined_info(self, own: Info, other: Info, added: Sequence[str]) -> Info:
        """`other` also tells of the entries that are null in its record."""
        kept = {name: known for name, known in own.items() if name not in added}
        return {
            name: known for name, known in other.items() if name in added or name not in self._shared
        } | kept

    def close(self) -> None:
        trees, self._trees = self._trees, {}
        for tree in trees.values():
            tree.close()


def _joined_examples(example: TFExample, other: TFExample, added: Sequence[str]) -> TFExample:
    joined = (TFSequenceExample if type(other) is not TFExample else type(example)).parse(example.serialize())
    joined.origin = example.origin
    for name in added:
        copy_named(other, name, joined, name)
    return joined
