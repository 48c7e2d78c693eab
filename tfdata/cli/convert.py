"""tfdata convert"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Option

from tfdata.cli.dry_run import dry_run
from tfdata.cli.edits import Edits, parse_split
from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.suffixes import TABLE_FORMATS, OutputFormat, output_format
from tfdata.cli.targets import Layout, Target
from tfdata.cli.terminal import Json, progress_bar, show_json, tell
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.policy import Skip, SkipLimitError
from tfdata.formats.companions import beside
from tfdata.formats.rejects import Rejects
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tfrecord.reader import TFRecordType
from tfdata.sinks.cluster import connected
from tfdata.sinks.report import Report
from tfdata.storage.locations import display_name


@takes_source_flags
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
    layout: Annotated[Layout | None, Option(help="Write the features that such a trainer expects.")] = None,
    label_offset: Annotated[
        int | None, Option(min=0, help="Added to a layout's labels. Default: 1, but 0 for COCO and VOC.")
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME=FRACTION,...", help="Split by a hash of the key; NAME,... for VOC's or YOLO's own."
        ),
    ] = None,
    split_by: Annotated[str | None, Option(metavar="ENTRY", help="Hash this entry instead.")] = None,
    to: Annotated[
        OutputFormat | None, Option(help="Default: by OUTPUT's ending, such as .parquet, or else tfrecord.")
    ] = None,
    compression: Annotated[
        Literal["gzip", "zlib", "snappy", "zstd", "none"] | None,
        Option(help="Default: gzip if OUTPUT ends in .gz or .tgz, and snappy for Parquet."),
    ] = None,
    limit: Annotated[int | None, Option(min=0, help="Convert only this many records, of each split.")] = None,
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
    rejects: Annotated[
        str | None,
        Option(metavar="FILE", help="Lists skipped records. Default: rejects-NAME.jsonl beside OUTPUT."),
    ] = None,
    check_media: Annotated[bool, Option("--check-media", help="Decode every image and audio file.")] = False,
    dry: Annotated[bool, Option("--dry-run", help="Show the features, and write nothing.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier output.")] = False,
    resume: Annotated[bool, Option("--resume", help="Keep an interrupted conversion's shards.")] = False,
    as_json: Json = False,
    *,
    segment: Annotated[
        str | None,
        Option(
            metavar="OFFSET,DURATION", help="Store only the part of each audio file that these columns give."
        ),
    ] = None,
    flags: SourceFlags,
) -> None:
    """Convert archives, folders, tables or TFRecords to TFRecord, tar, Parquet, JSON Lines or CSV."""
    to, codec = output_format(output, to, compression)
    if output == "-" and not dry and (as_json or sys.stdout.isatty()):
        raise UsageError("with -o -, stdout takes the records: redirect it, and do without --json")
    if to == "tar" and (index or types):
        raise UsageError("a tar has no index and no types; drop --index and --type")
    if to in TABLE_FORMATS and index:
        raise UsageError("only TFRecord files have an index; drop --index")
    for flag, is_given, needed, is_met in (
        ("--max-errors", max_errors is not None, "--on-error skip", on_error == "skip"),
        ("--rejects", rejects is not None, "--on-error skip", on_error == "skip"),
        (
            "--label-offset",
            label_offset is not None,
            "--layout imagenet or detection",
            layout in ("imagenet", "detection"),
        ),
        ("--segment", segment is not None, "--file-column", bool(flags.file_column)),
        ("--split-by", split_by is not None, "--split", split is not None),
        ("--split", split is not None, "an OUTPUT other than stdout", output != "-"),
    ):
        if is_given and not is_met:
            raise UsageError(f"{flag} needs {needed}")
    edits = Edits.from_flags(types, rename, select, resize, quality, check_media, segment)
    fractions = None if split is None else parse_split(split)
    source = open_input(sources, flags, of_classes=layout == "imagenet", as_table=to in TABLE_FORMATS)
    target = Target(output, to, layout, label_offset, flags.classes, source, edits)
    target.check()

    # Resharding keeps every payload, whatever it holds.
    only_reshards = to == "tfrecord" and edits.changes_nothing and not (layout or split or dry)
    record_type: TFRecordType = "raw" if only_reshards else "example" if edits.reencodes else "sequence"
    spool = spool or (
        "-" in sources and (shuffle or split is not None or layout == "tfds" or target.is_table)
    )
    spellings = [*edits.spellings, *filter(None, [split_by])]
    if fractions is not None and "=" not in (split or "") and source.subsets:
        plans = {name: source.pipeline(subset=name) for name in fractions}
    else:
        if len(source.subsets) > 1:
            advice = "to keep them apart, pass --split with their names, or --subset with one"
            tell(f"the dataset's own splits, {listed(source.subsets)}, are read together; {advice}")
        pipeline = source.pipeline(record_type, key_dot, spool, edits.column_types, spellings)
        pipeline = edits.segmented(pipeline, source)
        plans = {"": pipeline} if fractions is None else pipeline.split(fractions, by=split_by)
    plans = {name: plan.shuffle() if shuffle else plan for name, plan in plans.items()}
    plans = {name: plan if limit is None else plan.take(limit) for name, plan in plans.items()}
    plans = {name: edits.apply(plan, source, retypes=not target.is_table) for name, plan in plans.items()}
    if dry:
        dry_run(target, plans, Skip(max_errors) if on_error == "skip" else None, seed, as_json)
        return

    if on_error == "skip" and rejects is None and output != "-":
        rejects = beside(output.replace("{split}", "all").rstrip("/"), "rejects", "jsonl")
    options: dict[str, Any] = {"split": key_dot} if to == "tar" else {"index": True} if index else {}
    # One Ray serves all the splits.
    cluster = connected(address, workers) if engine == "ray" and len(plans) > 1 else nullcontext()
    with cluster, _policy(on_error, max_errors, rejects) as policy, progress_bar("converting") as progress:
        reports = target.write(
            plans,
            compression=codec,
            shards=shards,
            shard_size=shard_size,
            name_template=name_template,
            overwrite=overwrite,
            resume=resume,
            seed=seed,
            workers=workers,
            engine=engine,
            address=address,
            on_error=policy,
            progress=progress,
            **options,
        )
    names = edits.names if layout in (None, "tfds") else []
    expected = [name for name in names if not edits.selected or name in edits.selected]
    _summarise(reports, expected, rejects if policy and policy.count else None, as_json)


@contextmanager
def _policy(on_error: str, limit: int | None, rejects: str | None) -> Iterator[Skip | None]:
    def on_skip(error: TFDataError) -> None:
        # `Skip` counts for each run, and each split is one.
        if limit is not None and policy.count > limit:
            raise SkipLimitError.over(limit, error) from error
        if file is not None:
            file(error)

    policy = Skip(limit, on_skip=on_skip)
    with nullcontext() if rejects is None else Rejects(rejects) as file:
        yield policy if on_error == "skip" else None


def _summarise(
    reports: Mapping[str, Report], expected: list[str], rejects: str | None, as_json: bool
) -> None:
    documents = {}
    for split, report in reports.items():
        # A name that no record has is most likely a slip of the keyboard.
        found = {*report.features, *(name.partition("/")[0] for name in report.features)}
        absent = {name: report.written for name in expected if report.written and name not in found}
        report = replace(report, missing=report.missing | absent)
        documents[split] = report.to_json()
        for number, line in enumerate(report.lines()):
            tell(f"{split}: {line}" if split and not number else line)
    if rejects is not None:
        tell(f"the skipped records are listed in {display_name(rejects)}")
    if as_json:
        show_json(
            (documents.get("") or {"splits": documents}) | {"rejects": rejects and display_name(rejects)}
        )
