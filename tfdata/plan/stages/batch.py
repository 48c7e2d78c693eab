"""`batch`: its options, which records go together, and how many batches an epoch has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from numbers import Real
from typing import Literal

from tfdata.core.errors import UsageError, check_choice, check_count
from tfdata.core.identity import Setting, tagged
from tfdata.core.random import stage_key
from tfdata.core.sample import Sample
from tfdata.core.step import Line
from tfdata.order.arrange import Shard
from tfdata.order.orders import CountedOrder
from tfdata.plan.batching import Batcher, Epoch
from tfdata.plan.devices import collate_on
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.keys import By, Keys, checked_by
from tfdata.plan.node import READER, Extremes, Needs, Node, Over, Planning, Stage, UnsizedError
from tfdata.plan.padding import Filler
from tfdata.plan.read import Read, first_read
from tfdata.plan.stages.pack import Packed
from tfdata.plan.work import Work
from tfdata.runtime.buckets import MOST_ROWS, Buckets, consumed_in
from tfdata.runtime.collate import Collate
from tfdata.runtime.endless import fruitful
from tfdata.runtime.gather import Group, Groups, gather, reopened
from tfdata.runtime.grouping import Grouping
from tfdata.runtime.stream import Context, Dealing, State, Stream, no_chunks

_PATIENCE = 32
"""A group waits to be filled for this many times `bucket_batches` batches' worth of records."""


@tagged("Batch")
@dataclass(frozen=True)
class Batch(Stage):
    makes_entries = False

    size: int | None
    last_batch: Literal["partial", "drop", "fill"] = "partial"
    pad_last_batch: bool = True
    stick_to_shard: bool = True
    shard_size: int | None = None
    pad: Sequence[str] = ()
    pad_value: float | Mapping[str, float] = 0
    bucket_by: str | Callable[[Sample], float] | None = None
    bucket_batches: int = 32
    max_total: float | None = None
    group_by: By | None = None
    pad_multiple: int = 1

    def __post_init__(self) -> None:
        if self.size is None and self.max_total is None:
            raise UsageError("batch needs a size, or a max_total with a bucket_by")
        if self.size is not None:
            check_count("the batch size", self.size)
        if self.max_total is not None:
            self._check_max_total()
        if self.group_by is not None:
            object.__setattr__(self, "group_by", checked_by("group_by", self.group_by, takes_functions=True))
            if not self.pad_last_batch:
                raise UsageError("pad_last_batch=False would fill a batch with records of other groups")
        check_count("pad_multiple", self.pad_multiple)
        check_count("bucket_batches", self.bucket_batches)
        check_choice("last_batch", self.last_batch, ("partial", "drop", "fill"))
        object.__setattr__(self, "pad", (self.pad,) if isinstance(self.pad, str) else tuple(self.pad))
        if self.shard_size is not None:
            check_count("shard_size", self.shard_size)

    def _check_max_total(self) -> None:
        if isinstance(self.max_total, bool) or not isinstance(self.max_total, Real) or not self.max_total > 0:
            raise UsageError(f"max_total must be a number above 0, not {self.max_total!r}")
        if self.bucket_by is None:
            raise UsageError("max_total needs bucket_by: the entry or function that gives a record's length")

    @property
    def is_regular(self) -> bool:
        """Whether the number of batches follows from that of the records."""
        return self.max_total is None and self.group_by is None

    @property
    def takes_rows(self) -> bool:
        return self.bucket_by is not None or self.group_by is not None

    @property
    def full_size(self) -> int | None:
        """What a batch with fewer rows falls short of."""
        return self.size if self.max_total is None else None

    def settings(self) -> dict[str, Setting]:
        return {
            "size": Setting(self.size),
            "last_batch": Setting(self.last_batch, "partial"),
            "pad_last_batch": Setting(self.pad_last_batch, True),
            "stick_to_shard": Setting(self.stick_to_shard, True),
            "shard_size": Setting(self.shard_size, None),
            "pad": Setting(self.pad, ()),
            "pad_value": Setting(self.pad_value, 0),
            "bucket_by": Setting(self.bucket_by, None),
            "bucket_batches": Setting(self.bucket_batches, 32),
            "max_total": Setting(self.max_total, None),
            "group_by": Setting(self.group_by, None),
            "pad_multiple": Setting(self.pad_multiple, 1),
        }

    def onto(self, node: Node, planning: Planning) -> Node:
        is_padded = isinstance(self.bucket_by, str) and (self.max_total or self.pad_multiple > 1)
        ragged = str(self.bucket_by) if is_padded else None
        return Batched(node, self, Collate(self.pad, self.pad_value, self.pad_multiple, ragged))


@dataclass(frozen=True, eq=False)
class Batched(Over):
    name = "batch"

    options: Batch
    collator: Collate
    is_undone: bool = False
    """Whether an `unbatch` follows, so that it is for a later `batch` to even out the ranks."""
    describes: bool = True

    @property
    def gives_batches(self) -> bool:
        return True

    @property
    def collate(self) -> Collate:
        return self.collator

    @property
    def open_shards(self) -> list[Shard]:
        return self.input.open_shards if self.is_undone else []

    @property
    def is_random(self) -> bool:
        return self.options.bucket_by is not None or self.input.is_random

    @property
    def rows_to_work_on(self) -> int | None:
        return self.options.size

    @cached_property
    def _is_packed(self) -> bool:
        return any(isinstance(node, Packed) for node in self.walk())

    @property
    def _must_run_to_count(self) -> bool:
        return not self.options.is_regular or self._is_packed

    def placed(self, needs: Needs) -> Node:
        wanted = Needs(needs.options, "rows", self.rows_to_work_on, columns=True)
        if self.options.takes_rows:
            wanted = needs.of_rows("anywhere")
        collator = collate_on(needs.options.device, self.collator, needs.ending)
        return replace(self, input=self.input.placed(wanted), collator=collator, describes=needs.info)

    def text(self) -> str:
        options = self.options
        bounds = [f"{options.size:,}"] if options.size else []
        bounds += [f"within a total of {options.max_total:,}"] if options.max_total else []
        manner = ", bucketed by length" * (options.bucket_by is not None)
        manner += ", grouped by value" * (options.group_by is not None)
        return f"batch {' '.join(bounds)} (last batch: {options.last_batch}{manner})"

    def lines(self) -> Iterator[Line]:
        yield from super().lines()
        is_even = any(shard.even or self.options.last_batch == "fill" for shard in self.input.open_shards)
        if is_even and self._must_run_to_count and not (self.is_undone or self.is_endless):
            yield Line(READER, "  each rank first does all that for every rank, to count their batches")
        yield from self.collator.lines()

    def dealing(self, context: Context) -> Context:
        """`context` for its input."""
        options = self.options
        if self.is_undone:
            return context
        rotation = 0 if options.stick_to_shard else context.epoch
        return replace(context, dealing=Dealing(options.last_batch, options.shard_size, rotation))

    def _count(self, fewest: int, most: int) -> int:
        size = self.options.size
        assert size is not None
        return fewest // size if self.options.last_batch == "drop" else -(-most // size)

    def _fixed_count(self, dealing: Context) -> int | None:
        """The number of batches that every rank must give."""
        extremes = None if self.is_undone else self.input.extremes(dealing)
        if extremes is None or not self._must_run_to_count:
            return extremes and self._count(*extremes)
        return self._steps(dealing)

    def _steps(self, dealing: Context, starts: Sequence[State] = ()) -> int:
        """By running every rank, from its state if there are `starts`."""
        if len(shards := set(self.input.open_shards)) > 1:
            reason = (
                "to give the ranks equal steps, pack, max_total and group_by need the plan to have one shard"
            )
            raise UsageError(reason, stage="batch")
        own = [dealing.shard] if dealing.shard else shards
        everyones = [replace(shard, rank=rank) for shard in own for rank in range(shard.world_size)]
        contexts = [replace(dealing, shard=each) for each in everyones] or [dealing]
        counts = [self._run_and_count(it.aside(), start) for it, start in zip(contexts, starts or repeat({}))]
        return min(counts) if self.options.last_batch == "drop" else max(counts)

    def _run_and_count(self, dealing: Context, start: State) -> int:
        fewest_rows = self.options.last_batch == "drop" and self.options.full_size
        with closing(self.groups(dealing, start)) as groups:
            return sum(isinstance(each, Group) and each.length >= (fewest_rows or 1) for each in groups)

    def extremes(self, context: Context) -> Extremes:
        return self.input.extremes(context) if self.is_undone else None

    def length(self, context: Context) -> int:
        if not self.options.is_regular and not self.is_endless:
            reason = "the length is unknown: with max_total or group_by, only running tells how many batches"
            raise UnsizedError(reason, stage="batch")
        dealing = self.dealing(context)
        is_one_shot = any(isinstance(each, Read) and each.source.one_shot for each in self.walk())
        is_foreseeable = not is_one_shot and not self._must_run_to_count
        if is_foreseeable and (count := self._fixed_count(dealing)) is not None:
            return count
        records = self.input.length(dealing)
        return self._count(records, records)

    def places(self, context: Context) -> CountedOrder:
        raise UnsizedError("batches cannot be addressed; index the pipeline before batch()")

    @property
    def holds_records(self) -> bool:
        return self.options.takes_rows

    def is_open(self, state: State) -> bool:
        return not state.keys().isdisjoint({"left", "given", "open"})

    def finishing(self, state: State) -> State:
        return state | {"finishing": "open" in state}

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        dealing, states = self.dealing(context), beneath(states)
        if self.is_undone or not self._is_packed or self.input.extremes(dealing) is None:
            return {"from": self.input.redealt(dealing, states, handover)}
        # The rows that the old ranks had open count too, and only each new rank's state has those.
        starts = [
            {"from": self.input.redealt(dealing, states, handover._replace(rank=rank, may_be_uneven=True))}
            for rank in range(handover.world_size)
        ]
        steps = self._steps(replace(dealing, deals=[*handover.earlier, handover.deal]), starts)
        return starts[handover.rank] | {"steps": steps}

    def stream(self, context: Context, state: State) -> Stream:
        dealing, options = self.dealing(context), self.options
        count = state.get("steps") or self._fixed_count(dealing)
        if options.last_batch == "drop" and count is not None and state.get("batches", 0) >= count:
            return no_chunks()
        pads = count is not None or options.last_batch == "fill"
        filler = Filler(self.input, dealing, options.stick_to_shard) if pads else None
        ending = options.last_batch == "drop", count, filler, options.pad_last_batch
        batcher = self.batcher(context, state)
        batcher.steps = count if self._must_run_to_count else None
        epoch = Epoch(batcher, options.full_size, options.is_regular, *ending)
        batches = epoch.batches(self.groups(dealing, state))
        return fruitful(batches) if self.is_endless and options.takes_rows else batches

    def batcher(self, context: Context, state: State) -> Batcher:
        return Batcher(self.collator, self.describes, self.first_origin, context, state)

    def groups(self, context: Context, state: State) -> Groups:
        options, open_at = self.options, partial(self.input.stream, context)
        size = options.size or MOST_ROWS
        if not options.takes_rows:
            if context.options.device != "cpu":
                # Collating waits for the GPU, and must not keep the workers from their next chunks meanwhile.
                open_at = partial(self.input.ahead, context)
            return gather(reopened(open_at, state), size, context.tally)
        keys = None if options.group_by is None else Keys(options.group_by, "batch", as_text=False)
        value_of = None if keys is None else lambda sample: keys.of_record(sample) or b""
        if options.bucket_by is None:
            assert value_of is not None
            grouping = Grouping(value_of, size, size * options.bucket_batches * _PATIENCE)
            return grouping.gather(reopened(open_at, state), state, context.tally)
        if isinstance(self.input, Work):
            open_at = partial(self.input.stream, context, consumed=consumed_in(state))
        key = stage_key(context.options.seed, context.epoch, "bucket")
        budget = options.max_total, options.pad_multiple if options.max_total else 1
        buckets = Buckets(options.bucket_by, size, options.bucket_batches, key, *budget, value_of)
        return buckets.gather(reopened(open_at, state), state, state.get("batches", 0), context.tally)

    @cached_property
    def first_origin(self) -> tuple[int, int]:
        """The branch of its batches, and the file that they draw by before any record has come."""
        read = first_read(self)
        return read.branch, next((shard.rank for shard in read.open_shards), 0)

    def close(self) -> None:
        self.collator.close()
        super().close()
