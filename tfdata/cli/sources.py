"""What the SOURCE arguments name, recognised by content."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from tfdata.core.errors import TFDataError
from tfdata.formats import compression
from tfdata.formats.handles import ForwardHandle
from tfdata.formats.paths import expand
from tfdata.formats.signatures import what_it_looks_like
from tfdata.formats.storage import InputFile, peek
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.headers import BLOCK, is_header
from tfdata.formats.tfrecord.framing import HEADER_BYTES, framed_size
from tfdata.formats.tfrecord.reader import TFRecordType
from tfdata.pipeline import Pipeline

Kind = Literal["tar", "tfrecord"]
Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="Files, globs, brace ranges, URLs, or - for stdin.")
]
From = Annotated[Kind | None, typer.Option("--from", help="The source's format, if not the one recognised.")]

_HEAD_BYTES = 1 << 20
"""bzip2 gives nothing until it has a whole block, of up to 900 kB."""


@dataclass(frozen=True)
class Input:
    kind: Kind
    files: list[InputFile]

    def pipeline(
        self, record_type: TFRecordType = "sequence", split: Split = "first", spool: bool = False
    ) -> Pipeline:
        """An Example is read as a sequence without feature lists, so that neither kind loses anything."""
        if self.kind == "tar":
            return Pipeline.from_tar(self.files, split=split, spool=spool)
        return Pipeline.from_tfrecord(self.files, record_type=record_type, spool=spool)


def open_input(sources: list[str], kind: Kind | None = None) -> Input:
    files = expand(sources)
    if kind is None:
        # The first file that can be told decides. Its reader names any other that does not fit.
        kind = next(filter(None, map(_kind_of, files)), None)
    if kind is None:
        unknown = next((file for file in files if peek(file, 1)), None)
        if unknown is not None and not _is_empty_when_expanded(unknown):
            clue = what_it_looks_like(peek(unknown, BLOCK)) or ", or its start is damaged"
            raise TFDataError(f"not a TFRecord or a tar archive{clue}", file=unknown.name)
    return Input(kind or "tfrecord", files)


def _kind_of(file: InputFile) -> Kind | None:
    head = peek(file, BLOCK)
    return _kind_of_plain(head) or _kind_of_plain(_expanded_head(file, head) or b"")


def _kind_of_plain(head: bytes) -> Kind | None:
    if framed_size(head[:HEADER_BYTES]):
        return "tfrecord"
    return "tar" if is_header(head) or head == bytes(BLOCK) else None


def _expanded_head(file: InputFile, head: bytes) -> bytes | None:
    codec = compression.recognise(head)
    if codec is None:
        return None
    with compression.decompressed(ForwardHandle(iter([peek(file, _HEAD_BYTES)])), codec) as handle:
        return handle.read_at(0, BLOCK) or (None if handle.damage else b"")


def _is_empty_when_expanded(file: InputFile) -> bool:
    return _expanded_head(file, peek(file, BLOCK)) == b""
