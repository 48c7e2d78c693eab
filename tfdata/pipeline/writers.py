"""The ways to write a pipeline to files."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Unpack

from tfdata.core.fields import Types, as_fields
from tfdata.core.policy import Skip
from tfdata.formats.arrow import require_pyarrow
from tfdata.formats.custom import Format, UsersFormat
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.plan.plan import Plan
from tfdata.runtime.options import RunOptions
from tfdata.sinks.record_writer import Output
from tfdata.sinks.report import Progress, Report
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.tables import (
    ParquetCompression,
    jsonl_format,
    of_samples,
    parquet_format,
    write_table,
)
from tfdata.sinks.writers import tar_shard_format
from tfdata.sinks.writing import Sink, SinkOptions, check_ends, engine_for, write
from tfdata.storage.compression import Compression


class Writers:
    """The `write` methods of `Pipeline`."""

    _plan: Plan

    def write_tfrecord(
        self,
        output: Output,
        *,
        compression: Compression | None = None,
        index: bool = False,
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        seed: int = 0,
        epoch: int = 0,
        workers: int | None = None,
        device: str = "cpu",
        on_error: Skip | None = None,
        processes: bool = False,
        engine: Literal["local", "ray"] = "local",
        address: str | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> Report:
        """Write TFRecord files. Samples are converted as by `to_examples()`.

        - `shards`, `shard_size`: how many files to make, or about how many bytes of input go into each,
          such as "200MB". The files are then `output-00000-of-00016` and so on, each a contiguous range of
          the input. With neither, `output` is the one file.
        - `name_template`: other names for the shards, as in "{name}-{index:03d}-of-{count}.tfrecord".
        - `index`: whether to write an index beside each file, for reading by position.
        - `overwrite`: whether an earlier output is replaced. Otherwise it is an error.
        - `resume`: whether to keep the finished shards of an interrupted conversion.
        - `engine`: "ray" writes each shard in a Ray task, at most `workers` at once, on the cluster at
          `address` or else on a Ray of its own.
        - `progress`: a function that is called now and then with the input records (done, total).

        The other options are those of `Pipeline.run`.

        >>> report = Pipeline.from_tar("testdata/shapes.tar").write_tfrecord("out/shapes", shards=2)
        >>> report.paths, report.written
        (['out/shapes-00000-of-00002', 'out/shapes-00001-of-00002'], 24)
        """
        format = ShardFormat(TFRecordFormat(), compression, index)
        options = RunOptions.checked(seed, epoch, workers, device, processes)
        runner = engine_for(engine, address, workers, options)
        sink = Sink(output, format, shards, shard_size, name_template, overwrite, resume, runner)
        return write(self._plan, sink, options, on_error, progress)

    def write_tar(
        self,
        output: Output,
        *,
        compression: Literal["gzip"] | None = None,
        split: Split = "first",
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        seed: int = 0,
        epoch: int = 0,
        workers: int | None = None,
        device: str = "cpu",
        on_error: Skip | None = None,
        processes: bool = False,
        engine: Literal["local", "ray"] = "local",
        address: str | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> Report:
        """Write tars, as `TarWriter` does. The options are `write_tfrecord`'s.

        >>> Pipeline.from_folder("testdata/shapes").take(5).write_tar("out/five.tar").written
        5
        """
        format = tar_shard_format(compression, split)
        options = RunOptions.checked(seed, epoch, workers, device, processes)
        runner = engine_for(engine, address, workers, options)
        sink = Sink(output, format, shards, shard_size, name_template, overwrite, resume, runner)
        return write(self._plan, sink, options, on_error, progress)

    def write_parquet(
        self,
        output: Output,
        *,
        types: Types | None = None,
        compression: ParquetCompression | None = "snappy",
        **options: Unpack[SinkOptions],
    ) -> Report:
        """Write Parquet files, with the columns that `to_arrow` gives. The options are `write_tfrecord`'s.

        >>> Pipeline.from_samples([{"n": 1}, {"n": 2}]).write_parquet("out/numbers.parquet").written
        2
        """
        require_pyarrow("Parquet")
        check_ends(self._plan)
        plan = of_samples(self._plan, as_fields(types), "parquet")
        return write_table(plan, output, partial(parquet_format, plan, compression), **options)

    def write_jsonl(
        self,
        output: Output,
        *,
        types: Types | None = None,
        compression: Literal["gzip"] | None = None,
        **options: Unpack[SinkOptions],
    ) -> Report:
        """Write JSON Lines, which `from_manifest` reads back. The options are `write_parquet`'s.

        >>> report = Pipeline.from_samples([{"n": 1}, {"n": 2}]).write_jsonl("out/numbers.jsonl")
        >>> [row["n"] for row in Pipeline.from_manifest(report.paths)]
        [1, 2]
        """
        check_ends(self._plan)
        plan = of_samples(self._plan, as_fields(types), "text")
        return write_table(plan, output, lambda _: jsonl_format(plan, compression), **options)

    def write(
        self,
        output: Output,
        format: Format,
        *,
        compression: Compression | None = None,
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        seed: int = 0,
        epoch: int = 0,
        workers: int | None = None,
        device: str = "cpu",
        on_error: Skip | None = None,
        processes: bool = False,
        engine: Literal["local", "ray"] = "local",
        address: str | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> Report:
        """Write files in your own `extend.Format`. The options are `write_tfrecord`'s.

        >>> class OneByte(extend.Format):
        ...     def encode(self, record):
        ...         return bytes([record["n"]])
        >>> Pipeline.from_samples([{"n": 1}, {"n": 2}]).write("out/numbers", OneByte()).bytes
        2
        """
        shard_format = ShardFormat(UsersFormat(format), compression)
        options = RunOptions.checked(seed, epoch, workers, device, processes)
        runner = engine_for(engine, address, workers, options)
        sink = Sink(output, shard_format, shards, shard_size, name_template, overwrite, resume, runner)
        return write(self._plan, sink, options, on_error, progress)
