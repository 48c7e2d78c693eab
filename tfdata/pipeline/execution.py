"""Runs the segments of a plan, each feeding the next."""

import math
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, as_error
from tfdata.core.origin import Origin
from tfdata.core.policy import ErrorTally, SkipLimitError
from tfdata.core.random import stage_key
from tfdata.core.readers import OutcomeReader
from tfdata.core.sample import make_sample
from tfdata.core.threads import prefetch
from tfdata.formats.iterable import iterable_source
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.order.arrange import Shard, Slice, arrange
from tfdata.order.orders import Order
from tfdata.pipeline.epoch import lay_out
from tfdata.pipeline.padding import Padding
from tfdata.pipeline.planner import (
    Segment,
    build_steps,
    column_parser,
    ending_of,
    feeds_a_gpu,
    gpu_batch_steps,
    work_of,
)
from tfdata.pipeline.serializing import SerializeStep
from tfdata.runtime.collate import Collate
from tfdata.runtime.options import RunOptions
from tfdata.stream.batching import Batch, Batcher
from tfdata.stream.chunks import Result
from tfdata.stream.cursor import Cursor
from tfdata.stream.records import RecordStream
from tfdata.stream.workers import PREFETCHED, Recipe, Tally, Workers
from tfdata.transform.steps import ChunkContext, Step, bind, failure

_FEW_RECORDS = 32
"""A share of a dataset that is smaller than this may be all bad by chance."""


def recipe_for(
    source: Source, segment: Segment, options: RunOptions, last: Callable[[], SerializeStep] | None = None
) -> Recipe:
    parser, device = column_parser(source, segment), options.located().device
    work, workers = work_of(source, segment, device), options.workers
    steps = partial(build_steps, work, device, last, ending_of(segment), workers=workers)
    return Recipe(steps, options.seed, options.epoch, parser)


class Execution:
    """`sink` makes a step that follows all others. `cursor` is where a one-segment plan starts."""

    def __init__(
        self,
        source: Source,
        segments: Sequence[Segment],
        options: RunOptions,
        errors: ErrorTally,
        cursor: Cursor | None = None,
        sink: Callable[[], SerializeStep] | None = None,
    ) -> None:
        options = options.located()
        self.source = source = replace(source, mapped=feeds_a_gpu(segments[0], options.device))
        self.tally = Tally()
        self.filtered = 0
        self._read = 0
        self._segments = segments
        self._options = options
        self._errors = errors
        self._start = cursor or Cursor()
        self._consumed: Callable[[], Cursor] = partial(copy, self._start)
        self._epoch = lay_out(source, segments, options.seed, options.epoch)
        self._workers: list[Workers] = []
        self._open = ExitStack()
        for segment in segments:
            recipe = recipe_for(source, segment, options, sink if segment is segments[-1] else None)
            self._workers.append(Workers(recipe, options.workers, options.processes))
            self._open.callback(self._workers[-1].close)
        if (source.mapped and isinstance(source.load, RecordLoader)) or column_parser(source, segments[0]):
            _frame_in_compiled_code(source)

    def cursor(self) -> Cursor:
        """Just after what `outcomes` has given."""
        return self._consumed()

    def outcomes(self) -> Generator[Any, None, None]:
        """Records or batches, with errors in their places."""
        with self._open:
            yield from self._segment_outcomes(len(self._segments) - 1, self._epoch.order, self._errors)

    def refuse_if_all_skipped(self) -> None:
        """Call at the end, if `outcomes` gave no record."""
        skipped = self._errors.count - self._start.skipped
        if self._start.rows or self._start.padded or not skipped >= self._read > 0:
            return
        error = SkipLimitError.for_all(self._errors.errors[0], skipped)
        ordering = self._segments[0].ordering
        is_share = any(
            isinstance(each, Slice) or (isinstance(each, Shard) and each.world_size > 1) for each in ordering
        )
        if not is_share or skipped >= _FEW_RECORDS:
            raise error
        warnings.warn(f"this rank or worker has no good record: {error}", TFDataWarning, stacklevel=4)

    def _counted(self, results: Generator[Result, None, None]) -> Generator[Result, None, None]:
        with closing(results):
            for result in results:
                self._read += len(result.chunk.block)
                yield result
                del result

    def close(self) -> None:
        self._open.close()

    def _order_of(self, number: int, first: Order, errors: ErrorTally) -> Order:
        if number == 0:
            return first
        segment = self._segments[number]
        earlier = self._open.enter_context(closing(self._segment_outcomes(number - 1, first, errors)))
        records: Any = _Upstream(earlier, errors)
        try:
            records = segment.pipe.function(records) if segment.pipe else records
        except Exception as error:
            raise as_error(error).at(stage="pipe")  # noqa: B904
        if records is None:
            raise UsageError("the function returned None; return a reader, or yield records", stage="pipe")
        source = iterable_source(iter(records), stage="pipe")
        return arrange(source, segment.ordering, self._options.seed, self._options.epoch).order

    def _segment_outcomes(self, number: int, first: Order, errors: ErrorTally) -> Generator[Any, None, None]:
        segment, cursor, stop = self._segments[number], copy(self._start), threading.Event()
        order = self._order_of(number, first, errors)
        in_place = segment.batch.size if segment.batch and segment.batch.bucket_by is None else None
        results = self._workers[number].results(
            order, self.tally, cursor.position, batch_size=in_place, consumed=cursor.pool_consumed, stop=stop
        )
        results = self._counted(results) if number == 0 and errors is self._errors else results
        steps = self._epoch.steps if number == self._epoch.padded_segment else None
        ahead = self._options.workers and not any(part.thread_bound for part in order.source.parts)
        if segment.batch is None:
            padding = self._padding(number).record_at if steps is not None else None
            records = RecordStream(cursor, segment.row_limit, steps, padding)
            self._consumed = records.cursor
            try:
                yield from records.run(
                    prefetch(results, PREFETCHED, stop, Result.input_bytes) if ahead else results
                )
            finally:
                self.filtered += records.filtered
            return
        batches = self._batches(number, segment.batch, results, cursor, steps)
        yield from self._finished(segment, prefetch(batches, PREFETCHED, stop) if ahead else batches)

    def _batches(
        self,
        number: int,
        options: Batch,
        results: Generator[Result, None, None],
        cursor: Cursor,
        steps: int | None,
    ) -> Generator[Any, None, None]:
        pads = steps is not None or options.last_batch == "fill"
        padding = self._padding(number) if pads else None
        collate, limit = self._collate(options), self._segments[number].row_limit
        bucket_key = stage_key(self._options.seed, self._options.epoch, "bucket")
        with closing(results):
            yield from Batcher(
                options, collate, cursor, self.tally.stats, padding, steps, limit, bucket_key
            ).run(results)

    def _collate(self, options: Batch) -> Collate:
        if self._options.device == "cpu":
            return Collate(options.pad, options.pad_value)
        from tfdata.pipeline.gpu_batches import GpuCollate

        return self._open.enter_context(
            closing(GpuCollate(options.pad, options.pad_value, self._options.device))
        )

    def _batch_functions(self, segment: Segment) -> list[tuple[str, Callable[[Any], Any]]]:
        seed, epoch, device = self._options.seed, self._options.epoch, self._options.device
        if device == "cpu":
            return [(stage.name, bind(stage, seed, epoch)) for stage in segment.after_batch]
        steps = [self._open.enter_context(closing(step)) for step in gpu_batch_steps(segment, device)]
        return [(step.name, partial(_through, step, ChunkContext(seed, epoch))) for step in steps]

    def _finished(self, segment: Segment, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """The batches, through the stages that follow `batch`."""
        functions, info = self._batch_functions(segment), segment.batch_info
        rank = next((shard.rank for shard in self._segments[0].shards), 0)
        is_last, given = segment is self._segments[-1], self._start.batches
        with closing(batches):
            while given != segment.batch_limit and (outcome := next(batches, None)) is not None:
                if isinstance(outcome, TFDataError):
                    yield outcome
                    continue
                # A batch draws by its last record too, since loader processes number their batches alike.
                entries, cursor = outcome
                file, record = cursor.last or (rank, 0)
                batch = make_sample(entries, Origin(file, record, cursor.batches, "<batch>"), info)
                for name, function in functions:
                    try:
                        batch = function(batch)
                    except Exception as error:
                        # Skipping a whole batch would lose good records, and leave the ranks uneven.
                        fatal = failure(error, None, name)
                        fatal.skippable = False
                        raise fatal from fatal.__cause__
                given, self._consumed = cursor.batches, partial(copy, cursor)
                outcome = entries = None
                yield dict(batch) if is_last else batch

    def _padding(self, number: int) -> Padding:
        first, batch, options = self._segments[0], self._segments[number].batch, self._options
        ordering = [stage for stage in first.ordering if not isinstance(stage, Slice)]

        def shard_order(shift: int) -> Order:
            rotation = self._epoch.rotation + shift
            order = arrange(self.source, ordering, options.seed, options.epoch, True, rotation).order
            return self._order_of(number, order, _IGNORING)

        ranks, sticks = (
            math.prod(shard.world_size for shard in first.shards),
            not batch or batch.stick_to_shard,
        )
        return Padding(self.source, self._workers[number], shard_order, ranks, sticks, number == 0)


def _through(step: Step, context: ChunkContext, batch: Any) -> Any:
    (outcome,) = step.run([batch], context)
    if isinstance(outcome, TFDataError):
        raise outcome
    return outcome


class _Upstream(OutcomeReader[Any]):
    """What a pipe reads. Its errors count against the run's policy."""

    def __init__(self, outcomes: Iterator[Any], errors: ErrorTally) -> None:
        super().__init__(outcomes, None)
        self._tally = errors


class _Ignoring(ErrorTally):
    def handle(self, error: TFDataError) -> None:
        if not error.skippable:
            raise error


_IGNORING = _Ignoring(None)


def _frame_in_compiled_code(source: Source) -> None:
    from tfdata.formats.tfrecord.checksum_kernel import find_records

    for part in source.parts:
        part.find_records = find_records  # type: ignore[attr-defined]


def samples_before(source: Source, segments: Sequence[Segment], number: int, stages: int) -> Iterator[Any]:
    """Every record of the whole source as it reaches stage `stages` of a segment, without the bad ones."""
    earlier = [replace(segment, ordering=[], row_limit=None) for segment in segments[: number + 1]]
    earlier[-1] = replace(earlier[-1], work=earlier[-1].work[:stages], batch=None)
    source.require_rereadable("a scan of the whole dataset")
    return _Upstream(Execution(source, earlier, RunOptions(), _IGNORING).outcomes(), _IGNORING)
