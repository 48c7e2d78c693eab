"""tfdata index"""

import posixpath
from typing import Annotated

import typer

from tfdata.cli.sources import Sources
from tfdata.cli.terminal import Json, show, show_json
from tfdata.core.errors import StorageError, UsageError
from tfdata.formats.tfrecord.index import format_index
from tfdata.formats.tfrecord.part import TFRecordPart
from tfdata.storage.files import listing, write_file
from tfdata.storage.inputs import InputFile, input_file
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.paths import expand
from tfdata.storage.sidecars import Sidecars, index_location

_SAMPLED_BYTES = 512


def index(
    sources: Sources,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="For one file: its index. Default: under .tfdata/.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an index that differs.")] = False,
    as_json: Json = False,
) -> None:
    """Write index files for uncompressed TFRecords, as DALI and the tfrecord package read them."""
    files, sidecars = expand(sources), Sidecars()
    if output is not None and len(files) > 1:
        raise UsageError(f"--output names one index, but there are {len(files):,} files")
    written = []
    for file in files:
        location = _default_location(file, sidecars) if output is None else as_location(output)
        sizes = TFRecordPart(file, sidecars).scan_sizes()
        _write(location, format_index(sizes), overwrite)
        written.append({"file": file.name, "index": display_name(location), "records": len(sizes)})
        if not as_json:
            show(display_name(location))
    if as_json:
        show_json(written)


def _default_location(file: InputFile, sidecars: Sidecars) -> str:
    found = sidecars.find(file)
    if found is None or file.location is None:
        raise UsageError("an index cannot be kept beside this input; name one with --output", file=file.name)
    return index_location(found[0], posixpath.basename(file.location))


def _write(location: str, text: bytes, overwrite: bool) -> None:
    folder, name = posixpath.split(location)
    if name in listing(folder or "."):
        with input_file(location).open() as handle:
            existing = handle.read_at(0, len(text) + _SAMPLED_BYTES)
        if existing == text:
            return
        if existing.strip(b"0123456789 \t\r\n"):
            raise UsageError("this file is no index, so it will not be replaced", file=display_name(location))
        if not overwrite:
            raise StorageError(
                "the index exists and differs; pass --overwrite to replace it", file=display_name(location)
            )
    write_file(location, text)
