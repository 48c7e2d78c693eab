"""The size that a WAV, RF64, W64, AIFF, CAF or AU file states for its samples, against what it holds.

libsndfile takes a cut file for a short one, and some files that were written to a pipe for empty ones.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tfdata.audio.files.containers import JOINED
from tfdata.core.errors import TFDataError
from tfdata.core.notes import note

_PLACEHOLDERS = {4: 0x7EFF0000, 8: 2**62}
"""A writer that cannot seek back leaves a size of 0, or one from here up, by the width of the field."""
_MOST_MISCOUNTED = 128
_MAX_CHUNKS = 10_000
_NEEDED_CHUNKS = (b"fmt ", b"data", b"COMM", b"SSND")
_CHUNK_OR_TAG = re.compile(rb"\0{0,8}(?:\w[\w ]{3}|TAG|ID3|\0*\Z)")
_RF64_SIZE = struct.Struct("<Q")


class _Layout(NamedTuple):
    name: str
    size: struct.Struct
    first_chunk: int = 12
    samples_chunk: bytes = b"data"
    name_bytes: int = 4
    alignment: int = 2
    counted: int = 0
    """The bytes of a chunk's own header that its size includes."""
    lead: int = 0
    """The bytes in the chunk of samples that come before them."""


_LAYOUTS = {
    b"RIFF": _Layout("WAV", struct.Struct("<I")),
    b"RIFX": _Layout("WAV", struct.Struct(">I")),
    b"RF64": _Layout("RF64", struct.Struct("<I")),
    b"riff": _Layout("W64", struct.Struct("<Q"), 40, name_bytes=16, alignment=8, counted=24),
    b"FORM": _Layout("AIFF", struct.Struct(">I"), samples_chunk=b"SSND", lead=8),
    b"caff": _Layout("CAF", struct.Struct(">Q"), 8, alignment=1, lead=4),
    b".snd": _Layout("AU", struct.Struct(">I")),
}


class Extent(NamedTuple):
    """Where the samples are, whatever the header says."""

    start: int
    size: int
    field: slice
    """Where their size is stated."""
    true_field: bytes


def has_sizes(data: bytes) -> bool:
    return data[:4] in _LAYOUTS


def chunks_of(data: bytes, position: int | None = None) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and stated size of each chunk's body."""
    layout = _LAYOUTS[data[:4]]
    position = layout.first_chunk if position is None else position
    for _ in range(_MAX_CHUNKS):
        if (start := position + layout.name_bytes + layout.size.size) > len(data):
            return
        size = max(0, layout.size.unpack_from(data, start - layout.size.size)[0] - layout.counted)
        yield data[position : position + 4], start, size
        position = start + size
        if data[position : position + 4] not in _NEEDED_CHUNKS:  # Some writers leave out the padding.
            position += -size % layout.alignment
    raise TFDataError(f"the {layout.name} file has over {_MAX_CHUNKS:,} chunks")


def extent_of(data: bytes) -> Extent:
    layout = _LAYOUTS[data[:4]]
    start, place, form = _find_samples(data, layout)
    (stated,) = form.unpack_from(data, place)
    overhead, rest = layout.counted + layout.lead, len(data) - start
    size = stated - overhead
    if size <= 0 and _is_only_chunks(data, start):
        size = 0
    elif size <= 0 or (size > rest and stated >= _PLACEHOLDERS[form.size]):
        note("audio files whose header states no size, read to their end")
        size = rest
    elif size > rest:
        # Some writers count the header or a pad byte with the samples.
        if size - rest > min(start, _MOST_MISCOUNTED) and size - rest not in (start - 8, start):
            name = "WAV" if layout.name == "WAV" else f"{layout.name} file"
            raise TFDataError(f"the {name} is cut short: it has {rest:,} of its {size:,} bytes of samples")
        note("audio files a few bytes shorter than their header states")
        size = rest
    elif data[:4] in data[start + size : start + size + layout.alignment + 3]:
        raise TFDataError(JOINED)
    elif rest - size > -size % layout.alignment and not _CHUNK_OR_TAG.match(data, start + size):
        note("audio files with bytes after the samples that their header states")
    true_field = form.pack(min(size + overhead, 256**form.size - 1))
    return Extent(start, size, slice(place, place + form.size), true_field)


def _find_samples(data: bytes, layout: _Layout) -> tuple[int, int, struct.Struct]:
    """Where they start, and the place and the form of their size."""
    if layout.name == "AU":
        if 24 <= (start := int.from_bytes(data[4:8], "big")) <= len(data):
            return start, 8, layout.size
    else:
        for name, start, _ in chunks_of(data):
            if name == layout.samples_chunk and start + layout.lead <= len(data):
                if layout.name == "RF64" and data.startswith(b"ds64", 12) and start > 36:
                    return start, 28, _RF64_SIZE
                return start + layout.lead, start - layout.size.size, layout.size
    raise TFDataError(f"the {layout.name} file is damaged or cut short: it ends before its samples")


def _is_only_chunks(data: bytes, start: int) -> bool:
    end = start
    for name, body, size in chunks_of(data, start):
        if not name.rstrip().isalnum():
            return False
        end = body + size
    return len(data) in (end, end + end % 2)


def with_true_size(data: bytes, extent: Extent) -> bytes:
    """The file as it would be had its writer gone back to fill in the size."""
    stop = extent.start + extent.size
    # libsndfile would take the chunks after the samples of a W64 file for more samples.
    if not (data.startswith(b"riff") and data[stop + -stop % 8 :][:4].isalnum()):
        stop = len(data)
    if data[extent.field] == extent.true_field:
        return data[:stop]
    view = memoryview(data)
    return b"".join([view[: extent.field.start], extent.true_field, view[extent.field.stop : stop]])


def with_one_header(data: bytes) -> bytes:
    """In a pipe, SoX puts the header of a W64 or CAF file twice before the samples, and once after them."""
    if data.startswith((b"riff", b"caff")):
        start, _, _ = _find_samples(data, _LAYOUTS[data[:4]])
        if data.startswith(data[:16], start) and len(data) > 2 * start:
            if not data.startswith(data[:16], len(data) - start):
                raise TFDataError(f"the {_LAYOUTS[data[:4]].name} file is cut short, or several files joined")
            return data[start:-start]
    return data
