"""The Pipeline builder."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NoReturn

from tfdata.core.corpus import Corpus
from tfdata.core.errors import TFDataWarning, UsageError
from tfdata.core.fields import Field, Types, as_fields
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY, Sample
from tfdata.core.schema import declared
from tfdata.formats.arrow import require_pyarrow
from tfdata.formats.joined import conflict_of_classes, joined_source
from tfdata.formats.shard_folders import data_files
from tfdata.formats.source import Source
from tfdata.formats.split import split_source
from tfdata.formats.tfds import TfdsFolder
from tfdata.formats.tfrecord.reader import as_sequences, tfrecord_source
from tfdata.order.arrange import Shard, Shuffle, Take
from tfdata.order.skip import SkipFirst
from tfdata.pipeline.constructors import Constructors
from tfdata.pipeline.writers import Writers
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
from tfdata.sinks.tables import (
    arrow_reader,
    of_samples,
)
from tfdata.storage.paths import PathLike, Paths
from tfdata.transform.selecting import checked_names
from tfdata.transform.stages import check_order, traits_of, unpack

_CALLS = {"concat": "Pipeline.concat([a, b])", "mix": "Pipeline.mix([a, b], [0.7, 0.3])"}


class Pipeline(Constructors, Writers):
    """An immutable, picklable plan. Each stage returns a new plan, which can be run any number of times.

    Start from one of the `from_` methods, add stages, and then iterate, `run` or write. A record is a
    `Sample`, which is a dict, or a `TFExample`. Functions that you pass run on several threads at once.

    >>> shapes = Pipeline.from_folder("testdata/shapes").shuffle()
    >>> train = shapes.transform(image.Decode(), image.RandomResizedCrop(32), image.Flip()).batch(8)
    >>> with train.run(seed=0, epoch=0) as batches:
    ...     batch = next(batches)
    >>> batch["image"].shape, batch["image"].dtype, batch["label"].shape
    ((8, 32, 32, 3), dtype('uint8'), (8,))
    """

    def __init__(self, source: Source, stages: Sequence[PlanStage] = ()) -> None:
        if not isinstance(source, Source):
            raise UsageError("make a Pipeline with Pipeline.from_tar, from_tfrecord or another from_ method")
        super().__init__(source)
        self._stages = tuple(stages)
        self._plan = Plan(source, self._stages)
        self._seeds_run: set[int] = set()
        # As a class method, `a.concat([b])` would leave `a` out.
        vars(self).update({name: partial(_refuse_on_an_instance, name) for name in _CALLS})

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self._source, self._stages)

    # Sources that come with stages. The others are in `Constructors`.

    @classmethod
    def from_tfds(cls, path: PathLike, split: str = "train", *, types: Types | None = None) -> "Pipeline":
        """Samples from a TensorFlow Datasets folder, typed by its `features.json` or by `types`.

        Images stay encoded, unless they are float32, and nested features have names such as "objects/label".

        >>> reports = layouts.write_tfds(Pipeline.from_samples([{"n": 1}, {"n": 2}]), "out/numbers")
        >>> [sample["n"] for sample in Pipeline.from_tfds("out/numbers")]
        [1, 2]
        """
        folder = TfdsFolder.at(path)
        source = replace(tfrecord_source(folder.shards(split)), classes=folder.classes())
        fields, transformations = folder.reading() if types is None else (types, [])
        return cls(source).to_samples(fields).transform(*transformations)

    @classmethod
    def concat(cls, pipelines: Iterable["Pipeline"]) -> "Pipeline":
        """One pipeline after the other, each with its own stages. `shard` and `shuffle` treat them as one.

        Each record has random draws of its own, even if one pipeline is given twice.

        >>> a, b = Pipeline.from_samples([{"n": 1}]), Pipeline.from_samples([{"n": 2}])
        >>> [sample["n"] for sample in Pipeline.concat([a, b, a])]
        [1, 2, 1]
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

        >>> a, b = Pipeline.from_samples([{"n": 1}]), Pipeline.from_samples([{"n": 2}])
        >>> mixed = Pipeline.mix([a.repeat(), b.repeat()], [0.7, 0.3]).take(100)
        >>> {sample["n"] for sample in mixed}
        {1, 2}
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

        >>> splits = Pipeline.from_tar("testdata/shapes.tar").split({"train": 0.75, "val": 0.25})
        >>> len(splits["train"]) + len(splits["val"])
        24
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

        >>> shapes = Pipeline.from_tar("testdata/shapes.tar")
        >>> shapes.transform(image.Decode(key="jpg"), image.Resize((24, 32)))[0]["image"].shape
        (24, 32, 3)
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

        >>> Pipeline.from_samples([{"n": 3}]).map(lambda sample: {"square": sample["n"] ** 2})[0]["square"]
        9
        """
        return self._then(Map(_function("map", function), random))

    def flat_map(self, function: Callable[..., Iterable[Any]], random: bool = False) -> "Pipeline":
        """Replace each record by those that `function(record)` yields or returns, which may be none.

        They are held in memory together, and each has its own later draws. `random` is as for `map`.

        >>> lines = Pipeline.from_samples([{"text": "do re mi"}])
        >>> words = lines.flat_map(lambda line: [{"word": word} for word in line["text"].split()])
        >>> [sample["word"] for sample in words]
        ['do', 're', 'mi']
        """
        return self._then(FlatMap(_function("flat_map", function), random))

    def map_windows(
        self, function: Callable[..., Iterable[Any]], size: int, random: bool = False
    ) -> "Pipeline":
        """Replace each `size` records by those that `function(records)` yields or returns.

        The last list may be shorter. The function must keep nothing from one call to the next; then a run
        that packs or sorts records this way resumes exactly. `random` is as for `map`.

        >>> numbers = Pipeline.from_samples([{"n": n} for n in range(5)])
        >>> [sample["n"] for sample in numbers.map_windows(reversed, 3)]
        [2, 1, 0, 4, 3]
        """
        return self._then(MapWindows(_function("map_windows", function), size, random))

    def select(self, *names: str) -> "Pipeline":
        """Keep only these entries or features. The others are left unread or unparsed where that can be done.

        `__key__` stays only if it is named. "image" also names parts such as "image/path".
        A name that no record has is reported with a warning.

        >>> Pipeline.from_tar("testdata/shapes.tar").select("cls", "txt")[0]
        {'cls': b'0', 'txt': b'circle'}
        """
        return self._then(Select(checked_names("select", names)))

    def drop(self, *names: str) -> "Pipeline":
        """Leave out these entries or features, as `select` leaves out the others."""
        return self._then(Drop(checked_names("drop", names)))

    def filter(self, predicate: Callable[[Any], object]) -> "Pipeline":
        """Keep the records for which `predicate` is true.

        >>> shapes = Pipeline.from_tar("testdata/shapes.tar")
        >>> len(list(shapes.filter(lambda sample: sample["txt"] == b"circle")))
        8
        """
        return self._then(Filter(_function("filter", predicate)))

    def filter_empty(self) -> "Pipeline":
        """Leave out records that have nothing besides `__key__`."""
        return self._then(Filter(None))

    def unique(self, by: str | Sequence[str] | Callable[[Any], Any]) -> "Pipeline":
        """Keep the first record for each value of an entry, of several, or of `by(record)`.

        A null is no value, so the records that have one all stay. Each value takes 16 bytes of memory.

        >>> [sample["txt"] for sample in Pipeline.from_tar("testdata/shapes.tar").unique("cls")]
        [b'circle', b'square', b'triangle']
        """
        if self._plan.tree.gives_batches:
            raise UsageError("unique takes records, not batches; put it before batch()")
        return self._then(Unique(checked_by("unique", by, takes_functions=True)))

    def join(
        self, other: "Pipeline", on: str | Sequence[str] = KEY, how: Literal["inner", "left"] = "inner"
    ) -> "Pipeline":
        """Add to each record the entries of the record of `other` that has the same value in `on`.

        A record without a match is left out, or with `how="left"` stays as it is; `Run.notes` counts them.
        `other` is read once for its values of `on`, which must differ, and then fetched by position.

        >>> corners = Pipeline.from_samples([{"shape": "square", "corners": 4}])
        >>> shapes = Pipeline.from_samples([{"shape": "circle"}, {"shape": "square"}])
        >>> [(sample["shape"], sample["corners"]) for sample in shapes.join(corners, on="shape")]
        [('square', 4)]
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
        """Convert samples to Examples, as `SamplesToTFExample` does.

        >>> Pipeline.from_tar("testdata/shapes.tar").to_examples({"cls": "int64"})[1].get_int64("cls")
        1
        """
        return self._then(ToExamples(as_fields(types), infer))

    def to_samples(self, types: Types | Literal["auto"] | None = None) -> "Pipeline":
        """Convert Examples to samples, as `TFExamplesToSamples` does.

        With "auto", the types are those of `tfdata.infer_types`, and this call finds them.

        >>> examples = Pipeline.from_tar("testdata/shapes.tar").to_examples({"cls": "int64"})
        >>> examples.to_samples({"cls": "int64", "txt": "text"})[0]["txt"]
        'circle'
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
        `__padding__` marks the rows that make up the shortfall. `by` says whether the ranks are dealt whole
        files or ranges of records.

        >>> [len(Pipeline.from_tar("testdata/shapes.tar").shard(rank, 2)) for rank in (0, 1)]
        [12, 12]
        """
        return self._then(Shard(rank, world_size, even, by))

    def shuffle(self, buffer_size: int | None = None, *, interleave: int = 16) -> "Pipeline":
        """Shuffle anew each epoch. With no size, a true permutation of all records, read by position.

        With `buffer_size`, files are read front to back in random order, `interleave` at a time, and
        each `buffer_size` records are permuted while they are still encoded.

        >>> shuffled = Pipeline.from_tar("testdata/shapes.tar").shuffle()
        >>> first, second = ([sample.key for sample in shuffled.run(epoch=epoch)] for epoch in (0, 1))
        >>> first == second, sorted(first) == sorted(second)
        (False, True)
        """
        return self._then(Shuffle(buffer_size, interleave))

    def take(self, count: int) -> "Pipeline":
        """Stop after `count` records or, after `batch`, that many batches.

        >>> [sample.key for sample in Pipeline.from_tar("testdata/shapes.tar").skip(2).take(3)]
        ['002', '003', '004']
        """
        return self._then(Take(count))

    def skip(self, count: int) -> "Pipeline":
        """Leave out what `take(count)` would give."""
        return self._then(SkipFirst(count))

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Go through the records `count` times, or for ever. Each pass has a new order and new draws.

        >>> len(Pipeline.from_tar("testdata/shapes.tar").repeat(3))
        72
        """
        return self._then(Repeat(count))

    def pack(
        self, key: str | Sequence[str], length: int | Sequence[int] | Mapping[str, int], split: bool = False
    ) -> "Pipeline":
        """Put the sequences in `key` side by side, in rows of `length` that are padded with 0.

        A row has only `key`, `<key>__segment`, which numbers its sequences from 1 and is 0 in the padding,
        and `<key>__position`, which counts from 0 in each. Several keys may have a length each. A record goes
        into the first row of a window that has room, and one that is longer than a row is a bad record. With
        `split`, the sequences are joined in order and cut into rows instead.

        >>> (row,) = Pipeline.from_samples([{"ids": [5, 6, 7]}, {"ids": [8, 9]}]).pack("ids", 6)
        >>> row["ids"], row["ids__segment"]
        (array([5, 6, 7, 8, 9, 0]), array([1, 1, 1, 2, 2, 0], dtype=int32))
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
        """Gather samples into dicts of arrays, with a first axis of `size` rows. Text and bytes become lists.

        Entries whose length varies, such as audio, are padded with `pad_value` and gain `<key>__length`.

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

        >>> (batch,) = Pipeline.from_samples([{"ids": [5, 6, 7]}, {"ids": [8]}]).batch(2)
        >>> batch["ids"].tolist(), batch["ids__length"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [3, 1])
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

        >>> batches = Pipeline.from_samples([{"n": n} for n in range(8)]).batch(4)
        >>> [batch["n"].tolist() for batch in batches.distribute(1, 2)]
        [[2, 3], [6, 7]]
        """
        return planned(self._then(Distribute(Shard(rank, world_size))))

    def unbatch(self) -> "Pipeline":
        """Undo `batch`, without the padding. So `batch(256).map(f).unbatch()` applies a batched function.

        >>> numbers = Pipeline.from_samples([{"n": n} for n in range(3)])
        >>> [int(each["n"]) for each in numbers.batch(2).map(lambda batch: {"n": batch["n"] * 10}).unbatch()]
        [0, 10, 20]
        """
        return self._then(Unbatch())

    def pipe(self, function: Callable[[Any], Iterable[Any]]) -> "Pipeline":
        """Pass the stream through `function(records)`, such as a generator function, on the calling thread.

        >>> def running_total(samples, total=0):
        ...     for sample in samples:
        ...         total += sample["n"]
        ...         yield {"total": total}
        >>> [each["total"] for each in Pipeline.from_samples([{"n": 1}, {"n": 2}]).pipe(running_total)]
        [1, 3]
        """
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
        """A reader of this plan's records or batches. Iterating over a pipeline is `run()`.

        - `seed`, `epoch`: they settle the order and every random draw, and are 0 by default.
        - `workers`: how many threads, which never changes the result. It defaults to the usable cores, and
          with 0 all work is done on the calling thread.
        - `device`: where operators run and batches lie: "cpu", or a GPU such as "cuda:0".
        - `on_error`: a `Skip`, to leave out bad records. By default the first one raises `TFDataError`.
        - `state`: where to go on from, as `Run.state` gave it. For a plan with `shard` it may be a list of
          every rank's, and what they left is dealt to this `world_size`.
        - `processes`: whether the workers are processes, for functions that hold the GIL.

        >>> shapes = Pipeline.from_tar("testdata/shapes.tar").shuffle()
        >>> with shapes.run(seed=7, epoch=0) as run:
        ...     first, state = next(run), run.state()
        >>> len(list(shapes.run(state=state)))
        23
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

        >>> Pipeline.from_tar("testdata/shapes.tar").to_arrow().read_all().num_rows
        24
        """
        require_pyarrow("to_arrow")
        options = replace(RunOptions.checked(seed, epoch, workers, "cpu", processes), is_exact=True)
        return arrow_reader(of_samples(self._plan, as_fields(types), "arrow"), options, on_error)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """By which Polars, pandas, DuckDB and pyarrow take a pipeline as a table."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def explain(self, *, device: str = "cpu") -> None:
        """Print what runs where, what has been fused, and any stage that turns columns into rows.

        >>> shapes = Pipeline.from_tar("testdata/shapes.tar")
        >>> shapes.transform(image.Decode(key="jpg"), image.Flip()).batch(8).explain()
        reader  read tar(split=first): 1 input
        cpu     fused: Decode + Flip
        reader  batch 8 (last batch: partial)
        """
        print(self._plan.explanation(RunOptions.checked(0, 0, 0, device, False)))

    def preview(self, path: PathLike | None = "preview.png", **options: Any) -> Any:
        """Draw the first records, as they are just before any `batch`, and return the sheet, a Pillow image.

        - `path`: a PNG, JPEG or WebP file, or `None` to write nothing. `overwrite=False` keeps an old one.
        - `count`, `columns`, `tile_size`: by default 20 records, in tiles of 224 pixels.
        - `key`: the entry to show. By default it is the first that can be shown.
        - `labels`: the entries to print under each tile. By default they are found by their names.
        - `boxes`: an `image.Boxes` for boxes that no stage declares, if they are not in a known layout.
        - `seed`, `epoch`, `on_error`: as for `run`, so that the tiles show what that run gives.

        >>> sheet = Pipeline.from_folder("testdata/shapes").preview("shapes.png", count=4)
        """
        from tfdata.preview import preview

        return preview(self._plan, path, **options)

    def __repr__(self) -> str:
        names = (type(getattr(stage, "transformation", stage)).__name__ for stage in self._stages)
        return f"<Pipeline {' -> '.join([self._source.description, *names])}>"


def infer_types(paths: Paths) -> dict[str, Field]:
    """The types of the Examples in TFRecord files, for `to_samples` and `TFExamplesToSamples`.

    They are those that the writer stored in the manifest, with shapes and dtypes. Without one, all the
    records are scanned: a feature is single where none has another count, text where every value is UTF-8,
    and has the default `None` where some lack it.

    >>> report = Pipeline.from_samples([{"n": 1}]).to_examples(infer=True).write_tfrecord("numbers.tfrecord")
    >>> infer_types("numbers.tfrecord")["n"].type
    <FeatureType.INT64: 'int64'>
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
