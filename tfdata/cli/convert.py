"""tfdata convert"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import typer

from tfdata.cli.sources import From, Input, Sources, open_input
from tfdata.cli.terminal import Json, progress_bar, show_json, tell
from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample
from tfdata.core.fields import Field, as_fields
from tfdata.core.policy import Skip
from tfdata.engines.report import Report
from tfdata.formats.tar.grouping import Split
from tfdata.pipeline import Pipeline
from tfdata.selection import ByKey
from tfdata.transform import ExampleSelections, Rename, SampleSelections
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder

Option = typer.Option
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")


def convert(
    sources: Sources,
    output: Annotated[str, Option("--output", "-o", help="The file, the shards' prefix, or - for stdout.")],
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="NAME=TYPE", help="int64, float32, bytes or text, or one of those + _list."),
    ] = None,
    rename: Annotated[list[str] | None, Option(metavar="NEW=OLD[,OLD]", help="Rename an entry.")] = None,
    select: Annotated[
        list[str] | None, Option(metavar="KEY[,KEY]", help="Keep only these, by new name.")
    ] = None,
    resize: Annotated[int | None, Option(min=1, help="Re-encode images with this shorter side.")] = None,
    quality: Annotated[int | None, Option(min=1, max=100, help="Re-encode images at this quality.")] = None,
    source_kind: From = None,
    to: Annotated[
        Literal["tfrecord", "tar"] | None,
        Option(help="Default: tar if OUTPUT ends in .tar, .tar.gz or .tgz."),
    ] = None,
    compression: Annotated[
        Literal["gzip", "zlib", "none"] | None, Option(help="Default: gzip if OUTPUT ends in .gz or .tgz.")
    ] = None,
    shards: Annotated[int | None, Option(min=1, help="Write this many shards.")] = None,
    shard_size: Annotated[str | None, Option(metavar="SIZE", help="Input bytes per shard, as 200MB.")] = None,
    name_template: Annotated[
        str | None, Option(help="Shard names, from {name}, {index} and {count}.")
    ] = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle all the records.")] = False,
    seed: Annotated[int, Option(min=0, help="Of the shuffle.")] = 0,
    index: Annotated[bool, Option("--index", help="Write an index file for each shard.")] = False,
    key_dot: Annotated[Split, Option(help="The dot at which a tar member's name splits.")] = "first",
    spool: Annotated[bool, Option("--spool", help="Copy a pipe or URL to a temporary file first.")] = False,
    workers: Annotated[int | None, Option(min=0, help="Default: the usable cores.")] = None,
    engine: Annotated[Literal["local", "ray"], Option(help="What writes the shards.")] = "local",
    address: Annotated[str | None, Option(help="The Ray cluster. Default: start a local Ray.")] = None,
    on_error: Annotated[Literal["raise", "skip"], Option(help="What a bad record does.")] = "raise",
    max_errors: Annotated[int | None, Option(min=0, help="The most records to skip.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier output.")] = False,
    resume: Annotated[bool, Option("--resume", help="Keep an interrupted conversion's shards.")] = False,
    as_json: Json = False,
) -> None:
    """Convert tars to TFRecord, TFRecord to tars, or either to new shards."""
    to = to or ("tar" if output.lower().endswith(_TAR_ENDINGS) else "tfrecord")
    compression = compression or ("gzip" if output.lower().endswith((".gz", ".tgz")) else "none")
    if output == "-" and (as_json or sys.stdout.isatty()):
        raise UsageError("with -o -, stdout takes the records: redirect it, and do without --json")
    if to == "tar" and (index or types):
        raise UsageError("a tar has no index and no types; drop --index and --type")
    if max_errors is not None and on_error != "skip":
        raise UsageError("--max-errors needs --on-error skip")
    edits = Edits(
        as_fields(dict(_pair("--type", text, "cls=int64") for text in types or ())),
        [
            Rename(new, _names(old))
            for new, old in (_pair("--rename", text, "image=jpg,png") for text in rename or ())
        ],
        [name for text in select or () for name in _names(text)],
        resize,
        quality,
    )
    pipeline = _plan(
        open_input(sources, source_kind), edits, to, key_dot, spool or (shuffle and "-" in sources)
    )
    if shuffle:
        pipeline = pipeline.shuffle()
    options: dict[str, Any] = {"split": key_dot} if to == "tar" else {"index": index}
    with progress_bar("converting") as progress:
        report = (pipeline.write_tar if to == "tar" else pipeline.write_tfrecord)(
            sys.stdout.buffer if output == "-" else output,
            compression=None if compression == "none" else compression,  # type: ignore[arg-type]
            shards=shards,
            shard_size=shard_size,
            name_template=name_template,
            overwrite=overwrite,
            resume=resume,
            seed=seed,
            workers=workers,
            engine=engine,
            address=address,
            on_error=Skip(max_errors) if on_error == "skip" else None,
            progress=progress,
            **options,
        )
    _summarise(report, edits, as_json)


@dataclass(frozen=True)
class Edits:
    """What the flags ask to be done to each record."""

    fields: Mapping[str, Field]
    renames: list[Rename]
    selected: list[str]
    resize: int | None
    quality: int | None

    @property
    def reencodes(self) -> bool:
        return self.resize is not None or self.quality is not None

    @property
    def names(self) -> list[str]:
        return [*self.fields, *(rename.dest for rename in self.renames), *self.selected]


def _plan(source: Input, edits: Edits, to: str, key_dot: Split, spool: bool) -> Pipeline:
    holds_examples = source.kind == "tfrecord"
    if holds_examples and to == "tfrecord" and not edits.names and not edits.reencodes:
        return source.pipeline("raw", spool=spool)  # Resharding keeps every payload, whatever it holds.
    pipeline = source.pipeline("example" if edits.reencodes else "sequence", key_dot, spool)
    pipeline = pipeline.transform(*edits.renames)
    if edits.selected:
        selections = ExampleSelections if holds_examples else SampleSelections
        pipeline = pipeline.transform(selections(*map(ByKey, edits.selected)))
    if holds_examples and edits.fields:
        pipeline = pipeline.transform(Retype(edits.fields))
    if edits.reencodes:
        from tfdata.image import Reencode

        pipeline = (pipeline.to_samples() if holds_examples else pipeline).transform(
            Reencode(edits.resize, edits.quality)
        )
    return pipeline if holds_examples or to == "tar" else pipeline.to_examples(edits.fields)


class Retype:
    """Stores some features of an Example as other types, such as decimal text as int64."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._decoders = {name: ExampleDecoder({name: field}) for name, field in fields.items()}
        self._encode = ExampleEncoder(fields)

    def transform_example(self, example: TFExample) -> TFExample:
        for name, decode in self._decoders.items():
            if name in example and example.get_feature(name).WhichOneof("kind"):
                example.set_feature(name, self._encode(decode(example)).get_feature(name))
        return example


def _pair(flag: str, text: str, example: str) -> tuple[str, str]:
    name, _, value = text.partition("=") if flag == "--rename" else text.rpartition("=")
    if not name.strip() or not value.strip():
        raise UsageError(f"{flag} is written like {example}, not {text!r}")
    return name.strip(), value.strip()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _summarise(report: Report, edits: Edits, as_json: bool) -> None:
    # A name that no record has is most likely a slip of the keyboard.
    kept = [name for name in edits.names if not edits.selected or name in edits.selected]
    absent = {name: report.written for name in kept if report.written and name not in report.features}
    report = replace(report, missing=report.missing | absent)
    if as_json:
        show_json(report.to_json())
    for line in report.lines():
        tell(line)
