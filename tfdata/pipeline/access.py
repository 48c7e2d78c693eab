"""`len()` and records by position."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError
from tfdata.formats.source import Block, Source
from tfdata.pipeline.epoch import lay_out
from tfdata.pipeline.execution import recipe_for
from tfdata.pipeline.planner import Segment
from tfdata.runtime.options import RunOptions
from tfdata.stream.chunks import Chunk
from tfdata.stream.workers import Workers


class UnsizedError(UsageError, TypeError):
    """A `TypeError`, which is how `list()` learns that there is no length to go by."""


def length_of(source: Source, segments: Sequence[Segment], epoch: int = 0) -> int:
    """How many records or batches a run gives if it skips nothing."""
    if source.one_shot or any(part.thread_bound and part.known_count() is None for part in source.parts):
        raise UnsizedError("the length is unknown: this source cannot be counted without using it")
    last, laid_out = segments[-1], lay_out(source, segments, 0, epoch)
    length = laid_out.steps if laid_out.padded_segment == len(segments) - 1 else None
    if length is None:
        _require_one_to_one(segments, "the length is unknown")
        length = _at_most(len(laid_out.order.counted()), last.row_limit)
        if last.batch is not None:
            length = (
                length // last.batch.size
                if last.batch.last_batch == "drop"
                else -(-length // last.batch.size)
            )
    return _at_most(length, last.batch_limit)


def _at_most(length: int, limit: int | None) -> int:
    return length if limit is None else min(length, limit)


def _require_one_to_one(segments: Sequence[Segment], consequence: str) -> None:
    if len(segments) > 1 or segments[0].filters:
        stage = "filter" if segments[0].filters else segments[1].barrier
        raise UnsizedError(f"{consequence}: this stage may change the number of records", stage=stage)


class Positions:
    """The records of one epoch, by their position in it."""

    def __init__(self, source: Source, segments: Sequence[Segment], options: RunOptions) -> None:
        _require_one_to_one(segments, "records have no fixed positions")
        segment = segments[0]
        if segment.batch is not None:
            raise UnsizedError("batches cannot be addressed; index the pipeline before batch()")
        source.require_rereadable("addressing records")
        order = lay_out(source, segments, options.seed, options.epoch).order.counted()
        self._places = order.cut(0, _at_most(len(order), segment.row_limit)).places()
        self._worker = Workers(recipe_for(source, segment, options), 0).inline(source)

    def __len__(self) -> int:
        return len(self._places)

    def records(self, positions: Sequence[int]) -> list[Any]:
        slots = [operator.index(position) for position in positions]
        for slot in slots:
            if not -len(self) <= slot < len(self):
                raise IndexError(f"there is no record {slot} among {len(self):,}")
        wanted = np.array(slots, np.int64)
        block = Block(None, self._places.files[wanted], self._places.records[wanted])
        outcomes: list[Any] = self._worker(Chunk(block, [])).outcomes
        for outcome in outcomes:
            if isinstance(outcome, TFDataError):
                raise outcome
        return outcomes
