"""The Pipeline builder."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NoReturn, Unpack

from tfdata.core.corpus import Corpus
from tfdata.core.errors import TFDataWarning, UsageError
from tfdata.core.fields import Field, Types, as_fields
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY, Sample
from tfdata.core.schema import declared
from tfdata.datasets.detection.coco import coco_source
from tfdata.formats.arrow import require_pyarrow
from tfdata.formats.classes import Names
from tfdata.formats.custom import Format, UsersFormat, users_source
from tfdata.formats.custom import Source as UsersSource
from tfdata.formats.folder import folder_source
from tfdata.formats.iterable import iterable_source
from tfdata.formats.joined import conflict_of_classes, joined_source
from tfdata.formats.librispeech import librispeech_source
from tfdata.formats.manifest.reader import ManifestOptions, manifest_source
from tfdata.formats.media import Media
from tfdata.formats.shard_folders import data_files
from tfdata.formats.source import Source
from tfdata.formats.split import split_source
from tfdata.formats.table_source import table_source
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.reader import tar_source
from tfdata.formats.tfds import TfdsFolder
from tfdata.formats.tfrecord.reader import TFRecordType, as_sequences, tfrecord_source
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.formats.zip import zip_source
from tfdata.order.arrange import Shard, Shuffle, Take
from tfdata.order.skip import SkipFirst
from tfdata.plan.corpus import PlanCorpus
from tfdata.plan.foresight import auto_types, check_sources_agree, may_give_examples
from tfdata.plan.join import Join
from tfdata.plan.keys import checked_by
from tfdata.plan.node import PlanStage, Stage
from tfdata.plan.plan import Plan, Positions
from tfdata.plan.stages.batch import Batch
from tfdata.plan.stages.concat import Concat
from tfdata.plan.stages.distribute import Distribute
from tfdata.plan.stages.drop import Drop
from tfdata.plan.stages.filter import Filter
from tfdata.plan.stages.flat_map import FlatMap
from tfdata.plan.stages.map import Map
from tfdata.plan.stages.map_windows import MapWindows
from tfdata.plan.stages.mix import Mix, checked_weights
from tfdata.plan.stages.pack import Pack
from tfdata.plan.stages.pipe import Pipe
from tfdata.plan.stages.repeat import Repeat
from tfdata.plan.stages.select import Select
from tfdata.plan.stages.transform import ToExamples, ToSamples, Transform
from tfdata.plan.stages.unbatch import Unbatch
from tfdata.plan.stages.unique import Unique
from tfdata.runtime.options import RunOptions
from tfdata.runtime.run import Run
from tfdata.sinks.record_writer import Output
from tfdata.sinks.report import Progress, Report
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.tables import (
    ParquetCompression,
    arrow_reader,
    jsonl_format,
    of_samples,
    parquet_format,
    write_table,
)
from tfdata.sinks.writers import tar_shard_format
from tfdata.sinks.writing import Sink, SinkOptions, check_ends, engine_for, write
from tfdata.storage.compression import Compression
from tfdata.storage.paths import Path, PathLike, Paths
from tfdata.transform.selecting import checked_names
from tfdata.transform.stages import check_order, traits_of, unpack

_CALLS = {"concat": "Pipeline.concat([a, b])", "mix": "Pipeline.mix([a, b], [0.7, 0.3])"}


class Pipeline:
    """An immutable, picklable plan. Each method returns a new plan, which can be run any number of times.

    Start from one of the `from_` methods. Functions that you pass run on several threads at once.
    """

    def __init__(self, source: Source, stages: Sequence[PlanStage] = ()) -> None:
        if not isinstance(source, Source):
            raise UsageError("make a Pipeline with Pipeline.from_tar, from_tfrecord or another from_ method")
        self._source = source
        self._stages = tuple(stages)
        self._plan = Plan(source, self._stages)
        self._seeds_run: set[int] = set()
        # As a class method, `a.concat([b])` would leave `a` out.
        vars(self).update({name: partial(_refuse_on_an_instance, name) for name in _CALLS})

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self._source, self._stages)

    # Sources

    @classmethod
    def from_tar(cls, paths: Paths, *, split: Split = "first", spool: bool = False) -> "Pipeline":
        """Samples of bytes from tars, as `TarReader` gives them."""
        return cls(tar_source(paths, split=split, spool=spool))

    @classmethod
    def from_tfrecord(
        cls,
        paths: Paths,
        *,
        record_type: TFRecordType = "example",
        checksums: bool = True,
        index: Paths | None = None,
        spool: bool = False,
    ) -> "Pipeline":
        """Examples, as `TFRecordReader` gives them. `spool=True` first copies a pipe or URL to disk."""
        return cls(
            tfrecord_source(paths, record_type=record_type, checksums=checksums, index=index, spool=spool)
        )

    @classmethod
    def from_samples(cls, samples: Iterable[Any]) -> "Pipeline":
        """Your own dicts or Examples. A list can be shuffled and resumed; a generator can be run once."""
        return cls(iterable_source(samples))

    @classmethod
    def from_zip(cls, paths: Paths, *, split: Split = "first") -> "Pipeline":
        """Samples of bytes from zips, as `ZipReader` gives them."""
        return cls(zip_source(paths, split=split))

    @classmethod
    def from_folder(
        cls,
        path: Path,
        *,
        classes: Names | None = None,
        labels: Names | None = None,
        media: Media | None = None,
        metadata: bool | None = None,
        types: Types | None = None,
    ) -> "Pipeline":
        """`image` or `audio` files with their `label`, from class folders, or with the columns of a Hugging
        Face folder's `metadata.csv`. See `FolderReader`.
        """
        return cls(
            folder_source(path, classes=classes, labels=labels, media=media, metadata=metadata, types=types)
        )

    @classmethod
    def from_folders(cls, **folders: PathLike) -> "Pipeline":
        """Files paired by their stems, as in `from_folders(image="images", mask="masks")`.

        Each is a folder, an archive, or a pattern such as "masks/*_mask.png", where `*` is the stem. The key
        is the stem. A file without its partner is a bad record.
        """
        from tfdata.datasets.paired import paired_source

        return cls(paired_source(folders))

    @classmethod
    def from_manifest(cls, paths: Paths, **options: Unpack[ManifestOptions]) -> "Pipeline":
        """The rows of CSV, JSON, Parquet or text files, or of a folder of them. See `ManifestReader`."""
        return cls(manifest_source(paths, **options))

    @classmethod
    def from_table(cls, data: Any, *, spool: bool = False) -> "Pipeline":
        """The rows of a table of pyarrow, pandas, Polars, DuckDB or Hugging Face, or of a dict of arrays.

        The samples are typed by its schema, and have `None` for a null. A struct's members are entries such
        as "image/path". A `RecordBatchReader` can be run once, unless `spool` first copies it to disk.
        """
        return cls(table_source(data, spool))

    @classmethod
    def from_coco(
        cls,
        path: Path,
        images: PathLike | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        captions: bool = False,
    ) -> "Pipeline":
        """Images with their objects, as `CocoReader` gives them."""
        return cls(coco_source(path, images, masks=masks, keypoints=keypoints, captions=captions))

    @classmethod
    def from_voc(
        cls,
        root: PathLike,
        split: str | None = None,
        *,
        classes: Names | None = None,
        difficult: bool = False,
    ) -> "Pipeline":
        """The entries of `from_coco`, from a folder or archive of images and Pascal VOC's XML files.

        - `split`: a list in `ImageSets`, or a folder, such as "train". By default, every annotated image.
        - `classes`: the names of the labels from 1 on, or a file of them. By default those of `labelmap.txt`,
          or else the sorted names of all the splits.
        - `difficult`: whether to add `difficult`, with 0 or 1 for each object.
        """
        from tfdata.datasets.detection.voc import voc_source

        return cls(voc_source(root, split, classes=classes, difficult=difficult))

    @classmethod
    def from_yolo(
        cls,
        root: PathLike,
        split: str | None = None,
        *,
        classes: Names | None = None,
        masks: bool = False,
        keypoints: bool = False,
    ) -> "Pipeline":
        """The entries of `from_coco`, from a YOLO dataset's `data.yaml`, folder or archive.

        The labels are YOLO's, from 0. An image without a label file has no objects.

        - `split`: one that `data.yaml` names, or a folder or list, such as "train". By default, all of them.
        - `classes`: the names of the labels, or a file of them, where the dataset has none.
        - `masks`, `keypoints`: as for `from_coco`, from the polygons or the poses in the label files.
        """
        from tfdata.datasets.detection.yolo import yolo_source

        return cls(yolo_source(root, split, classes=classes, masks=masks, keypoints=keypoints))

    @classmethod
    def from_kaldi(cls, folder: PathLike, *, root: PathLike | None = None) -> "Pipeline":
        """The utterances of a Kaldi data folder, each with its id as the key.

        `audio` is a file of the segment alone, and `offset` and `duration` are its seconds in the recording.
        The other entries are `recording_id` and, if the folder has them, `text`, `speaker`, `gender` and
        `language`. A command in `wav.scp` is a bad record, and is never run.

        - `root`: the folder or archive of the recordings, if they are not where `wav.scp` says.
        """
        from tfdata.datasets.speech.kaldi import kaldi_source

        return cls(kaldi_source(folder, root))

    @classmethod
    def from_nemo(cls, paths: Paths, *, root: PathLike | None = None) -> "Pipeline":
        """The rows of NeMo manifests, with `audio`, `offset` and `duration` as for `from_kaldi`.

        The key is the file's path, and the segment's start and end in milliseconds if the row has an offset.
        """
        from tfdata.datasets.speech.nemo import nemo_source

        return cls(nemo_source(paths, root))

    @classmethod
    def from_lhotse(
        cls, paths: Paths, recordings: Path | None = None, *, root: PathLike | None = None
    ) -> "Pipeline":
        """Lhotse's cuts, supervisions or recordings in JSON Lines, with the entries of `from_kaldi`.

        Supervisions need `recordings`, which by default is the file of that name beside them.
        """
        from tfdata.datasets.speech.lhotse import lhotse_source

        return cls(lhotse_source(paths, recordings, root))

    @classmethod
    def from_librispeech(cls, paths: Paths) -> "Pipeline":
        """Utterances with their text, as `LibriSpeechReader` gives them."""
        return cls(librispeech_source(paths))

    @classmethod
    def from_tfds(cls, path: PathLike, split: str = "train", *, types: Types | None = None) -> "Pipeline":
        """Samples from a TensorFlow Datasets folder, typed by its `features.json` or by `types`.

        Images stay encoded, and nested features have names such as "objects/label".
        """
        folder = TfdsFolder.at(path)
        source = replace(tfrecord_source(folder.shards(split)), classes=folder.classes())
        return cls(source).to_samples(folder.fields() if types is None else types)

    @classmethod
    def from_source(cls, source: UsersSource) -> "Pipeline":
        """The records of your own `tfdata.extend.Source`."""
        return cls(users_source(source))

    @classmethod
    def concat(cls, pipelines: Iterable["Pipeline"]) -> "Pipeline":
        """One pipeline after the other, each with its own stages. `shard` and `shuffle` treat them as one.

        Their records draw apart, even if one pipeline is given twice.
        """
        sources, chains = _taken_apart(pipelines, "concat")
        return cls(joined_source(sources), [Concat(sources, chains)])

    @classmethod
    def mix(
        cls,
        pipelines: Iterable["Pipeline"],
        weights: Iterable[float],
        stop: Literal["first", "all"] = "first",
    ) -> "Pipeline":
        """Records of each pipeline in proportion to its weight, in a random pattern.

        It ends with the first pipeline to end, or with `stop="all"` once all have. Mix `repeat()`ed pipelines
        for a stream without end. A `shard` or `shuffle` after it applies to each of them.
        """
        sources, chains = _taken_apart(pipelines, "mix")
        return cls(
            joined_source(sources), [Mix(sources, chains, checked_weights(weights, len(sources)), stop)]
        )

    @property
    def classes(self) -> dict[int, str]:
        """The name of each label, if the source knows them."""
        return dict(self._source.classes)

    def split(self, fractions: Mapping[str, float], *, by: str | None = None) -> dict[str, "Pipeline"]:
        """A pipeline for each split, as in `split({"train": 0.9, "val": 0.1})`. It comes before any stage.

        A hash of the record's key, or of the entry `by`, decides. So a record stays in its split when others
        come, go or change places. One without a key goes by its whole content.
        """
        if not all(isinstance(stage, ToSamples) for stage in self._stages):
            raise UsageError("split goes by the source's own records; call it before the other stages")
        sources = split_source(self._source, fractions, by)
        return {name: Pipeline(source, self._stages) for name, source in sources.items()}

    # Stages

    def _then(self, *stages: PlanStage) -> "Pipeline":
        return Pipeline(self._source, self._stages + stages)

    def transform(self, *transformations: Any) -> "Pipeline":
        """Apply transformations or operators to each record, in order.

        After `batch`, an operator does to each row what it would have done before. `MixUp`, `CutMix` and any
        transformation that is no operator get whole batches.
        """
        chain = unpack(transformations)
        # None stands for a stage that may make new entries.
        earlier = [
            stage.transformation if isinstance(stage, Transform) else None
            for stage in self._stages
            if isinstance(stage, Stage) and stage.makes_entries
        ]
        check_order([*earlier, *chain])
        return self._then(*map(Transform, chain))

    def map(self, function: Callable[..., Any], random: bool = False) -> "Pipeline":
        """Replace each sample, Example or batch by `function(record)`, a dict or an Example.

        With `random=True` it is called as `function(record, random)`, where `random` is a `tfdata.Random`
        that depends only on the seed, the epoch, the record's origin and this stage.
        """
        return self._then(Map(_function("map", function), random))

    def flat_map(self, function: Callable[..., Iterable[Any]], random: bool = False) -> "Pipeline":
        """Replace each record by those that `function(record)` yields or returns, which may be none.

        They are held in memory together, and draw apart in later stages. `random` is as for `map`.
        """
        return self._then(FlatMap(_function("flat_map", function), random))

    def map_windows(
        self, function: Callable[..., Iterable[Any]], size: int, random: bool = False
    ) -> "Pipeline":
        """Replace each `size` records by those that `function(records)` yields or returns.

        The last list may be shorter. The function must keep nothing from one call to the next; then a run
        that packs or sorts records this way resumes exactly. `random` is as for `map`.
        """
        return self._then(MapWindows(_function("map_windows", function), size, random))

    def select(self, *names: str) -> "Pipeline":
        """Keep only these entries or features. The others are left unread or unparsed where that can be done.

        `__key__` stays only if it is named. "image" also names parts such as "image/path".
        A name that no record has is reported with a warning.
        """
        return self._then(Select(checked_names("select", names)))

    def drop(self, *names: str) -> "Pipeline":
        """Leave out these entries or features, as `select` leaves out the others."""
        return self._then(Drop(checked_names("drop", names)))

    def filter(self, predicate: Callable[[Any], object]) -> "Pipeline":
        """Keep the records for which `predicate` is true."""
        return self._then(Filter(_function("filter", predicate)))

    def filter_empty(self) -> "Pipeline":
        """Leave out records that have nothing besides `__key__`."""
        return self._then(Filter(None))

    def unique(self, by: str | Sequence[str] | Callable[[Any], Any]) -> "Pipeline":
        """Keep the first record for each value of an entry, of several, or of `by(record)`.

        A null is no value, so the records that have one all stay. Each value takes 16 bytes of memory.
        """
        if self._plan.tree.gives_batches:
            raise UsageError("unique takes records, not batches; put it before batch()")
        return self._then(Unique(checked_by("unique", by, takes_functions=True)))

    def join(
        self, other: "Pipeline", on: str | Sequence[str] = KEY, how: Literal["inner", "left"] = "inner"
    ) -> "Pipeline":
        """Add to each record the entries of the one in `other` that has the same value `on`.

        A record without a match is left out, or with `how="left"` stays as it is; the notes count them.
        `other` is read once for its keys, which must differ, and its records are then fetched by position.
        """
        if not isinstance(other, Pipeline):
            raise UsageError(
                f"join takes a Pipeline, such as Pipeline.from_table(...), not {type(other).__name__}"
            )
        if other._may_give_examples() and not self._may_give_examples():
            other = other.to_samples("auto")
        return self._then(Join(other._plan, checked_by("join", on, takes_functions=False), how))

    def _may_give_examples(self) -> bool:
        return may_give_examples(self._source, self._stages)

    def to_examples(self, types: Types | None = None, *, infer: bool = False) -> "Pipeline":
        """Convert samples to Examples, as `SamplesToTFExample` does."""
        return self._then(ToExamples(as_fields(types), infer))

    def to_samples(self, types: Types | Literal["auto"] | None = None) -> "Pipeline":
        """Convert Examples to samples, as `TFExamplesToSamples` does.

        With "auto", the types are those of `tfdata.infer_types`, and this call finds them.
        """
        if is_auto := isinstance(types, str) and types == "auto":
            if (found := auto_types(self._source, self._stages)) is None:
                raise UsageError('to_samples("auto") takes Examples, but these records are samples already')
            types = found
        fields = None if types is None else as_fields(types)
        may_have_steps = is_auto or any(field.steps for field in (fields or {}).values())
        source = as_sequences(self._source) if may_have_steps else self._source
        return Pipeline(source, (*self._stages, ToSamples(fields)))

    def shard(
        self,
        rank: int,
        world_size: int,
        *,
        even: bool = False,
        by: Literal["auto", "file", "record"] = "auto",
    ) -> "Pipeline":
        """Keep one rank's share. Together the ranks get each record exactly once.

        With `even`, all ranks give the same number of batches whatever is filtered out or skipped, and
        `__padding__` marks the rows that make up the shortfall.
        """
        return self._then(Shard(rank, world_size, even, by))

    def shuffle(self, buffer_size: int | None = None, *, interleave: int = 16) -> "Pipeline":
        """Shuffle anew each epoch. With no size, a true permutation of all records, read by position.

        With `buffer_size`, files are read front to back in random order, `interleave` at a time, and
        each `buffer_size` records are permuted while they are still encoded.
        """
        return self._then(Shuffle(buffer_size, interleave))

    def take(self, count: int) -> "Pipeline":
        """Stop after `count` records or, after `batch`, that many batches."""
        return self._then(Take(count))

    def skip(self, count: int) -> "Pipeline":
        """Leave out what `take(count)` would give."""
        return self._then(SkipFirst(count))

    def repeat(self, count: int | None = None) -> "Pipeline":
        """`count` passes, or passes for ever. Each has a new order and new draws."""
        return self._then(Repeat(count))

    def pack(
        self, key: str | Sequence[str], length: int | Sequence[int] | Mapping[str, int], split: bool = False
    ) -> "Pipeline":
        """Put the sequences in `key` side by side, in rows of `length` that are padded with 0.

        A row has only `key`, `<key>__segment`, which numbers its sequences from 1 and is 0 in the padding,
        and `<key>__position`, which counts from 0 in each. Several keys may have a length each. A record goes
        into the first row of a window that has room, and one that is longer than a row is a bad record. With
        `split`, the sequences are joined in order and cut into rows instead.
        """
        return self._then(Pack.checked(key, length, split))

    def batch(
        self,
        size: int | None = None,
        *,
        last_batch: Literal["partial", "drop", "fill"] = "partial",
        pad_last_batch: bool = True,
        stick_to_shard: bool = True,
        shard_size: int | None = None,
        pad: str | Sequence[str] = (),
        pad_value: float | Mapping[str, float] = 0,
        bucket_by: str | Callable[[Sample], float] | None = None,
        bucket_batches: int = 32,
        max_total: float | None = None,
        group_by: str | Sequence[str] | Callable[[Sample], Any] | None = None,
        pad_multiple: int = 1,
    ) -> "Pipeline":
        """Gather samples into dicts of arrays. Ragged entries are padded and gain `<key>__length`.

        - `last_batch`: a short last batch is kept, dropped or filled with rows that `__padding__` marks.
        - `pad_last_batch`: fill by repeating the last record, or else by reading on.
        - `stick_to_shard`: if false, epoch e reads shard (rank + e) mod world_size.
        - `shard_size`: the length of an epoch, in records. A shorter shard warns, unless it is filled.
        - `pad`: entries to pad on every axis, such as images of different sizes.
        - `bucket_by`: an entry or a function; records of like length among each `bucket_batches` batches'
          worth go together.
        - `max_total`: as many rows, up to any `size`, as keep rows × the longest `bucket_by` within this.
        - `group_by`: an entry, several or a function, whose value all the rows of a batch share.
        - `pad_multiple`: pad up to a multiple of this.
        """
        padding = (last_batch, pad_last_batch, stick_to_shard, shard_size, pad, pad_value)
        stage = Batch(size, *padding, bucket_by, bucket_batches, max_total, group_by, pad_multiple)
        check_sources_agree(self._stages)
        return self._then(stage)

    def distribute(self, rank: int, world_size: int) -> "Pipeline":
        """Keep one rank's contiguous rows of each batch, and do only their share of the work.

        The ranks' rows, joined, are the same at any `world_size`. All ranks pass the same seed and epoch and
        have the same state, which restores on any rank of any `world_size`. A row that is skipped, or missing
        from a short batch, is filled with another record and marked in `__padding__`.
        """
        return planned(self._then(Distribute(Shard(rank, world_size))))

    def unbatch(self) -> "Pipeline":
        """Undo `batch`, without the padding. So `batch(256).map(f).unbatch()` applies a batched function."""
        return self._then(Unbatch())

    def pipe(self, function: Callable[[Any], Iterable[Any]]) -> "Pipeline":
        """Apply a function from a reader to a reader, such as a generator function, on this thread."""
        return self._then(Pipe(_function("pipe", function)))

    # Running

    def run(
        self,
        *,
        seed: int | None = None,
        epoch: int | None = None,
        workers: int | None = None,
        device: str = "cpu",
        on_error: Skip | None = None,
        state: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        processes: bool = False,
    ) -> Run:
        """A reader of this plan's records or batches.

        `seed` and `epoch` (both 0 by default) settle every random draw; `workers` never changes the result.
        It defaults to the usable cores, and with 0 all work is done on the calling thread. `processes` puts
        the workers in processes, for functions that hold the GIL. `state` comes from `Run.state()`. For a
        plan with `shard` it may be a list of every rank's, and what they left is dealt to this `world_size`.
        """
        options = RunOptions.checked(seed or 0, epoch or 0, workers, device, processes)
        start = None if state is None else self._plan.restored(state, seed, epoch, options)
        if start is not None:
            options = replace(options, seed=start.seed, epoch=start.epoch)
        elif epoch is None:
            self._warn_of_repetition(options.seed)
        return self._plan.run(options, on_error, start)

    def _warn_of_repetition(self, seed: int) -> None:
        if seed in self._seeds_run and self._plan.tree.is_random:
            message = "this pipeline repeats the order and random draws of its last run; pass run(epoch=n)"
            warnings.warn(message, TFDataWarning, stacklevel=3)
        self._seeds_run.add(seed)

    def __iter__(self) -> Run:
        return self.run()

    def __len__(self) -> int:
        """The number of records or batches, from manifests, indexes or one scan."""
        return self._plan.length()

    def __bool__(self) -> bool:
        return True

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self._plan, RunOptions())

    def __getitem__(self, position: int) -> Any:
        """The record that a run with the default seed and epoch gives at `position`."""
        return self._positions.records([position])[0]

    def __corpus__(self) -> Corpus:
        """By which operators such as `audio.Reverb` draw from a pipeline."""
        return PlanCorpus((self.to_samples("auto") if self._may_give_examples() else self)._plan)

    def to_arrow(
        self,
        *,
        types: Types | None = None,
        seed: int = 0,
        epoch: int = 0,
        workers: int | None = None,
        on_error: Skip | None = None,
        processes: bool = False,
    ) -> Any:
        """A `pyarrow.RecordBatchReader` of the records, which reads them as it is read.

        Examples are typed as by `to_samples("auto")`. Entries that a function makes get the types of their
        values in the first 10,000 records, unless `types` declares them. The other options are `run`'s.
        """
        require_pyarrow("to_arrow")
        options = replace(RunOptions.checked(seed, epoch, workers, "cpu", processes), is_exact=True)
        return arrow_reader(of_samples(self._plan, as_fields(types), "arrow"), options, on_error)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """By which Polars, pandas, DuckDB and pyarrow take a pipeline as a table."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def explain(self, *, device: str = "cpu") -> None:
        """Print what runs where, what has been fused, and any stage that turns columns into rows."""
        print(self._plan.explanation(RunOptions.checked(0, 0, 0, device, False)))

    def preview(self, path: PathLike | None = "preview.png", **options: Any) -> Any:
        """Write a contact sheet of the first records. See `tfdata.preview.preview` for options."""
        from tfdata.preview import preview

        return preview(self._plan, path, **options)

    def __repr__(self) -> str:
        names = (type(getattr(stage, "transformation", stage)).__name__ for stage in self._stages)
        return f"<Pipeline {' -> '.join([self._source.description, *names])}>"

    # Sinks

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

        Without `shards` or `shard_size`, `output` is the file; with one, the files are
        `output-00000-of-00016`, each a contiguous range of the input. `resume` keeps the finished shards
        of an interrupted conversion. `engine="ray"` writes each shard in a Ray task, at most `workers` at
        once, on the cluster at `address` or else on a Ray of its own. The other options are `run`'s.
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
        """Write tars, as `TarWriter` does. The options are `write_tfrecord`'s."""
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
        """Write Parquet files, with the columns that `to_arrow` gives. The options are `write_tfrecord`'s."""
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
        """Write JSON Lines, which `from_manifest` reads back. The options are `write_parquet`'s."""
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
        """Write files in your own `tfdata.extend.Format`. The options are `write_tfrecord`'s."""
        shard_format = ShardFormat(UsersFormat(format), compression)
        options = RunOptions.checked(seed, epoch, workers, device, processes)
        runner = engine_for(engine, address, workers, options)
        sink = Sink(output, shard_format, shards, shard_size, name_template, overwrite, resume, runner)
        return write(self._plan, sink, options, on_error, progress)


def infer_types(paths: Paths) -> dict[str, Field]:
    """The types of the Examples in TFRecord files, for `to_samples` and `TFExamplesToSamples`.

    They are those that the writer stored in the manifest, with shapes and dtypes. Without one, all the
    records are scanned: a feature is single where none has another count, text where every value is UTF-8,
    and has the default `None` where some lack it.
    """
    types = auto_types(tfrecord_source(data_files(paths)[0]), ()) or {}
    return {name: declared(field) for name, field in types.items()}


def plan_of(pipeline: Pipeline) -> Plan:
    """For the library's own use: what lies behind the builder."""
    return pipeline._plan


def planned(pipeline: Pipeline) -> Pipeline:
    """`pipeline`, once planning has found nothing wrong with it."""
    _ = pipeline._plan.tree
    return pipeline


def _function(stage: str, function: Any) -> Any:
    if not callable(function):
        raise UsageError(f"{stage} takes a function, not {function!r}")
    if stage == "map" and traits_of(function).is_operator:
        raise UsageError(f"called by map, {function!r} would ignore the run's seed; pass it to transform()")
    return function


def _taken_apart(pipelines: object, stage: str) -> tuple[list[Source], list[Sequence[PlanStage]]]:
    given = list(pipelines) if isinstance(pipelines, Iterable) and not isinstance(pipelines, Pipeline) else []
    if not given or not all(isinstance(each, Pipeline) for each in given):
        raise UsageError(f"{stage} takes a list of pipelines, as in {_CALLS[stage]}")
    sources = [plan_of(each).source for each in given]
    if (conflict := conflict_of_classes(sources)) is not None:
        warnings.warn(conflict, TFDataWarning, stacklevel=3)
    return sources, [plan_of(each).stages for each in given]


def _refuse_on_an_instance(stage: str, *_: object, **__: object) -> NoReturn:
    raise UsageError(f"call {stage} on the class, with all the pipelines: {_CALLS[stage]}")
