"""Ray Data: any Pipeline as a source, and TFRecord shards as a sink, with no TensorFlow."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ray.data import Datasink, Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

from tfdata.core.errors import TFDataError, UsageError, as_error, check_count
from tfdata.core.example import TFExample
from tfdata.core.fields import Types, as_fields
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.sample import KEY, Sample
from tfdata.core.schema import FeatureTally
from tfdata.core.sizes import approximate_size
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.order.orders import CountedOrder, Order
from tfdata.order.survey import ask_each
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.job import Job, order_of, why_inseparable
from tfdata.runtime.options import RunOptions
from tfdata.runtime.processes import pickled
from tfdata.runtime.reader import StreamReader
from tfdata.runtime.stream import Context
from tfdata.sinks.conversion import Observer, report_on
from tfdata.sinks.distributed import scan_shared_parts, scanned_by, threads_for
from tfdata.sinks.report import Report
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.shard_set import ShardSet
from tfdata.sinks.shipping import Beacon, Environment, Shipment, detached, put, received
from tfdata.sinks.tasks import Tasks
from tfdata.sinks.units import Receipt, plan_units
from tfdata.storage.compression import Compression
from tfdata.storage.naming import DEFAULT_TEMPLATE
from tfdata.storage.paths import PathLike
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder

__all__ = ["PipelineDatasource", "TFRecordDatasink"]

_BLOCK_BYTES = 16 << 20
_BLOCK_ROWS = 1 << 14
_ROWS_PER_WRITE = 256
_MANY_TASKS = 1000


class PipelineDatasource(Datasource):  # type: ignore[misc]
    """A Pipeline's records as rows: `ray.data.read_datasource(PipelineDatasource(pipeline))`.

    The input is cut into ranges, one for each read task, and the stages run there. A plan that has to see
    its records in order (`pipe`, `batch`) runs as one task, and a one-shot source is read by the driver.
    An Example's features become lists, and a raw payload the column `bytes`. `on_error` applies to each task
    by itself, and each skipped record is named on its stderr.

    >>> import ray
    >>> from tfdata.integrations.ray import PipelineDatasource
    >>> shapes = PipelineDatasource(Pipeline.from_tar("testdata/shapes.tar"))
    >>> len(ray.data.read_datasource(shapes, override_num_blocks=1).take_all())
    24
    """

    def __init__(
        self, pipeline: Pipeline, *, seed: int = 0, epoch: int = 0, on_error: Skip | None = None
    ) -> None:
        super().__init__()
        if plan_of(pipeline).tree.is_endless:
            raise UsageError("this plan has no end, so Ray cannot read it; add a take()", stage="repeat")
        self._pipeline = pipeline
        self._options = RunOptions.checked(seed, epoch, 0, "cpu", False)
        self._on_error = ErrorTally(on_error).policy

    def __getstate__(self) -> dict[str, Any]:
        # Ray sends its plan to other processes, where only the read tasks are used.
        return vars(self) | {"_pipeline": None, "_shipped": None}

    def estimate_inmemory_data_size(self) -> int | None:
        parts = plan_of(self._pipeline).source.parts
        return sum(filter(None, ask_each(lambda part: part.byte_size, parts))) or None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        plan = plan_of(self._pipeline)
        reads: list[Any]
        if plan.source.one_shot:
            reads = [partial(received, [block]) for block in self._blocks_read_here]
        elif why_inseparable(plan.tree):
            reads = [
                partial(_read_whole, Environment(), pickled(self._pipeline), self._options, self._on_error)
            ]
        else:
            order, shipment = self._shipped
            units = plan_units(order, max(min(parallelism, len(order)), 1), None)
            spans = (detached(units.span(number, number + 1)) for number in range(len(units)))
            reads = [partial(_read_span, shipment, span, self._on_error) for span in spans]
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(read, unknown) for read in reads or [list]]

    @cached_property
    def _shipped(self) -> tuple[CountedOrder, Shipment]:
        plan = plan_of(self._pipeline)
        source = scanned_by(Tasks(None), plan.source)
        order = order_of(plan.tree, source, self._options).counted()
        # Ray asks for several numbers of tasks in turn, so this is prepared for a large one.
        units = plan_units(order, max(min(len(order), _MANY_TASKS), 1), None)
        scan_shared_parts(units, range(len(units)))
        return order, Shipment.of(source, Job.of(plan.tree, self._options))

    @cached_property
    def _blocks_read_here(self) -> list[Any]:
        return list(map(put, _blocks_of(self._pipeline, self._options, self._on_error)))


def _read_span(shipment: Shipment, order: Order, on_error: Skip | None) -> Iterator[Any]:
    order, job = shipment.open(order)
    job = replace(job, options=replace(job.options, workers=threads_for(order)))
    context = Context.of(job.options, ErrorTally(_announcing(on_error)))
    with closing(job.over(order)) as work, StreamReader(work.stream(context, {}), context.tally) as records:
        yield from _blocks(records)


def _read_whole(
    environment: Environment, pipeline: bytes, options: RunOptions, on_error: Skip | None
) -> Iterator[Any]:
    environment.adopt()
    yield from _blocks_of(received(pipeline), options, on_error)


def _blocks_of(pipeline: Pipeline, options: RunOptions, on_error: Skip | None) -> Iterator[Any]:
    with pipeline.run(
        seed=options.seed, epoch=options.epoch, workers=1, on_error=_announcing(on_error)
    ) as run:
        yield from _blocks(_unbatched(run) if plan_of(pipeline).tree.gives_batches else run)


def _unbatched(batches: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        # A batch's memory is used again.
        columns = [column.copy() for column in batch.values()]
        yield from (dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True))


def _announcing(policy: Skip | None) -> Skip | None:
    def announce(error: TFDataError) -> None:
        print(f"tfdata skipped {str(error)!r}", file=sys.stderr)
        if policy is not None and policy.on_skip is not None:
            policy.on_skip(error)

    return policy and Skip(policy.limit, on_skip=announce)


def _blocks(records: Iterable[Any]) -> Iterator[Any]:
    as_lists = ExampleDecoder()
    rows: list[Mapping[str, Any]] = []
    size = 0
    for record in records:
        if isinstance(record, TFExample):
            record = as_lists(record)
        rows.append(record if isinstance(record, Mapping) else {"bytes": record})
        size += approximate_size(rows[-1])
        if size >= _BLOCK_BYTES or len(rows) >= _BLOCK_ROWS:
            yield _block(rows)
            rows, size = [], 0
    if rows:
        yield _block(rows)


def _block(rows: list[Mapping[str, Any]]) -> Any:
    names = dict.fromkeys(name for row in rows for name in row)
    return BlockAccessor.batch_to_block({name: [row.get(name) for row in rows] for name in names})


class TFRecordDatasink(Datasink):  # type: ignore[misc]
    """Rows as Examples: `dataset.write_datasink(TFRecordDatasink("out/train"))`.

    Each write task makes one shard, of at least `rows_per_shard` rows if that is given. The shards get their
    `-00000-of-00016` names, and a manifest, once all are complete; `report` then describes them.
    Columns become features as with `to_examples(types, infer=True)`, a list of bytes or text becomes a
    BytesList, and a null is an absent feature.

    >>> import ray
    >>> from tfdata.integrations.ray import TFRecordDatasink
    >>> sink = TFRecordDatasink("out/numbers")
    >>> ray.data.range(4, override_num_blocks=1).write_datasink(sink)
    >>> sink.report.written
    4
    """

    def __init__(
        self,
        output: PathLike,
        types: Types | None = None,
        *,
        compression: Compression | None = None,
        index: bool = False,
        rows_per_shard: int | None = None,
        name_template: str | None = None,
        overwrite: bool = False,
    ) -> None:
        self._fields = as_fields(types)
        self._rows_per_shard = (
            None if rows_per_shard is None else check_count("rows_per_shard", rows_per_shard)
        )
        format = ShardFormat(TFRecordFormat(), compression, index)
        self._open = partial(ShardSet, output, format, name_template or DEFAULT_TEMPLATE, overwrite)
        self._output: ShardSet | None = None
        self.report: Report | None = None
        with self._open() as shards:
            shards.check()  # Before the dataset has been computed.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_output": None}  # The lock stays with the driver.

    @property
    def min_rows_per_write(self) -> int | None:
        return self._rows_per_shard

    def on_write_start(self, schema: Any = None) -> None:
        self._started, self._output = time.perf_counter(), self._open()
        self._output.check()
        self._output.begin(count=None)
        self._first_target = self._output.target(0)
        self._environment, self._beacon = Environment(), Beacon(self._first_target.work)

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, Receipt]:
        self._environment.adopt()
        target = self._first_target.staged_as(ctx.task_idx)
        self._beacon.check(target.location)
        with closing(target.open()) as file:
            for block in blocks:
                table = BlockAccessor.for_block(block).to_arrow()
                encoder = ExampleEncoder({**_declared_by(table.schema), **self._fields}, infer=True)
                for start in range(0, table.num_rows, _ROWS_PER_WRITE):
                    rows = BlockAccessor.for_block(table.slice(start, _ROWS_PER_WRITE)).iter_rows(True)
                    file.write([target.format.records.encode(_example(encoder, row)) for row in rows])
            return ctx.task_idx, Receipt(file.finish(), file.records, features=file.features)

    def on_write_complete(self, write_result: Any) -> None:
        written: dict[int, Receipt] = dict(write_result.write_returns)
        if self._output is None:  # No block has reached the sink.
            self.on_write_start()
        assert self._output is not None
        if not written:
            with closing(self._first_target.open()) as file:
                written[0] = Receipt(file.finish())
        numbers = sorted(number for number in written if written[number].read) or [min(written)]
        receipts = [written[number] for number in numbers]
        errors = ErrorTally(None)
        try:
            shards, features = (
                [each.shard for each in receipts],
                FeatureTally.of_all(r.features for r in receipts),
            )
            paths = self._output.publish(shards, features, errors, numbers=numbers)
        finally:
            self._close()
        report = report_on(paths, receipts, Observer(errors, lambda _: None))
        self.report = replace(report, seconds=time.perf_counter() - self._started)
        self.report.warn_if_empty()

    def on_write_failed(self, error: Exception) -> None:
        self._close()

    def _close(self) -> None:
        if self._output is not None:
            self._output.close()
            self._output = None


def _declared_by(schema: Any) -> dict[str, Any]:
    """The types of the list columns, which an empty list or a list of bytes could not tell by itself."""
    from pyarrow import types

    tests = {
        "int64_list": (types.is_integer, types.is_boolean),
        "float32_list": (types.is_floating,),
        "bytes_list": (types.is_binary, types.is_large_binary, types.is_string, types.is_large_string),
    }
    lists = (column for column in schema if types.is_list(column.type) or types.is_large_list(column.type))
    return {
        column.name: kind
        for column in lists
        for kind, matches in tests.items()
        if any(match(column.type.value_type) for match in matches)
    }


def _example(encoder: ExampleEncoder, row: Mapping[str, Any]) -> TFExample:
    try:
        return encoder(Sample({name: value for name, value in row.items() if value is not None}))
    except Exception as error:
        raise as_error(error).at(key=row.get(KEY), stage="TFRecordDatasink")  # noqa: B904
