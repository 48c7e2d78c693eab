"""Streams: tables in order, each of which can say where the run stands after any of its slots."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeAlias

from tfdata.core.columns import Ordinals
from tfdata.core.origin import EPOCH_SHIFT
from tfdata.core.policy import ErrorTally, Ignoring
from tfdata.core.stats import Stats
from tfdata.core.table import Table
from tfdata.core.waiting import Latch
from tfdata.order.arrange import Shard
from tfdata.order.leftovers import Deal
from tfdata.runtime.options import RunOptions

State: TypeAlias = dict[str, Any]
"""JSON: a few counters, and the state of the stream beneath as "from". Zeros and empties may be absent."""
Mark: TypeAlias = Callable[[], State]
"""A state that is worked out only if it is asked for. It holds no record."""

PREFETCHED = 2
"""How many finished chunks wait for the consumer."""


@dataclass(slots=True)
class Chunk:
    """A table in a stream. The state after n of its slots is `states(first + n)`."""

    table: Table
    states: Callable[[int], State]
    first: int = 0
    bytes: int = 0
    """Of its input. It is exact for a chunk of one record, and an upper bound for others."""
    notes: Counter[str] | None = None
    """What the workers noted while they made it, if they have just done so."""

    @classmethod
    def single(cls, table: Table, before: Mark, after: Mark) -> "Chunk":
        """For a table of one slot."""
        return cls(table, lambda slots: after() if slots else before())

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        starts = list(accumulate(map(len, chunks[:-1]), initial=0))
        origins = [(chunk.states, chunk.first) for chunk in chunks]

        def states(slots: int) -> State:
            number = max(bisect_left(starts, slots) - 1, 0)
            inner, first = origins[number]
            return inner(first + slots - starts[number])

        table = Table.join([chunk.table for chunk in chunks])
        return cls(table, states, 0, sum(chunk.bytes for chunk in chunks))

    def __len__(self) -> int:
        return len(self.table.records)

    def cut(self, start: int, stop: int | None = None) -> "Chunk":
        if not start and (stop is None or stop >= len(self)):
            return self
        return Chunk(self.table[start:stop], self.states, self.first + start, self.bytes)

    def take(self, slots: Ordinals) -> "Chunk":
        """Some of its slots, in order. The state after each is as it was."""
        inner = self.relative_states()

        def states(given: int) -> State:
            return inner(int(slots[given - 1]) + 1 if given else int(slots[0]))

        is_run = slots[-1] - slots[0] + 1 == len(slots)
        table = self.table[int(slots[0]) : int(slots[-1]) + 1] if is_run else self.table.take(slots)
        return Chunk(table, states, 0, self.bytes)

    def mark(self, slots: int) -> Mark:
        return partial(self.states, self.first + slots)

    def relative_states(self) -> Callable[[int], State]:
        """The state after n slots, as a function that does not keep the table."""
        states, first = self.states, self.first
        return lambda slots: states(first + slots)


Stream: TypeAlias = Generator[Chunk, None, None]
"""No chunk of it is empty. A generator lets go of each chunk before it waits, since the next may be large."""


def pruned(state: Mapping[str, Any]) -> State:
    """Without what is zero or empty."""
    whole = {name: pruned(value) if isinstance(value, Mapping) else value for name, value in state.items()}
    return {name: value for name, value in whole.items() if value}


def nested(stream: Stream, counters: State) -> Stream:
    """`stream`, with its states as the "from" of `counters`."""

    def wrapped(chunk: Chunk) -> Chunk:
        inner = chunk.states
        return Chunk(chunk.table, lambda slots: counters | {"from": inner(slots)}, chunk.first, chunk.bytes)

    with closing(stream):
        yield from map(wrapped, stream)


def peeked(stream: Stream) -> tuple[bool, Stream]:
    """Whether its first table has only the places of its records, and `stream` from its start."""
    held = list(islice(stream, 1))

    def again() -> Stream:
        with closing(stream):
            while held:
                yield held.pop()
            yield from stream

    return any(chunk.table.items is None for chunk in held), again()


def seamless(stream: Stream) -> Stream:
    """The state before each chunk is spelt as that after the last, so it does not depend on the cuts."""
    before: Mark | None = None
    with closing(stream):
        for chunk in stream:
            states = partial(_from_a_mark, before or chunk.mark(0), chunk.relative_states())
            before = chunk.mark(len(chunk))
            yield Chunk(chunk.table, states, 0, chunk.bytes, chunk.notes)
            del chunk


def _from_a_mark(before: Mark, states: Callable[[int], State], slots: int) -> State:
    return states(slots) if slots else before()


def no_chunks() -> Stream:
    yield from ()


@dataclass
class Tally:
    """What a run has met besides its records."""

    errors: ErrorTally
    stats: Stats = field(default_factory=Stats)
    notes: Counter[str] = field(default_factory=Counter)
    read: int = 0
    filtered: int = 0
    """Counted by whatever drops their empty slots."""


class Dealing(NamedTuple):
    """What a `batch` or a `mix` asks of the sharding beneath it."""

    last_batch: str = "partial"
    shard_size: int | None = None
    rotation: int = 0
    """What is added to the rank."""
    for_padding: bool = False
    """Whether a rank's whole share is wanted, to pad with."""
    rotates: bool = False
    """Whether each pass of an endless `repeat` moves the shares on, so that all meet a small source."""
    passes: int = 0
    """By how many they have moved."""


@dataclass(frozen=True)
class Context:
    """What a node is told by those above it when it opens its stream."""

    options: RunOptions
    tally: Tally
    epoch: int
    """That of the run or, beneath a `repeat`, of the pass."""
    dealing: Dealing = field(default_factory=Dealing)
    stop: Latch = field(default_factory=Latch)
    """It is set once the consumer has left."""
    shard: Shard | None = None
    """What stands in for the plan's own, to go through the records of another rank."""
    deals: Sequence[Deal] = ()
    """How far other numbers of ranks have come, from which this run has taken over."""

    @classmethod
    def of(cls, options: RunOptions, errors: ErrorTally | None = None) -> "Context":
        return cls(options, Tally(errors or ErrorTally(None)), options.epoch)

    def aside(self) -> "Context":
        """For a second look at records, which count where they are read in earnest."""
        return replace(self, tally=Tally(Ignoring()))

    @property
    def offset(self) -> int:
        """What this pass adds to `Origin.file`."""
        return self.epoch - self.options.epoch << EPOCH_SHIFT
