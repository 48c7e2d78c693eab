"""Compression, recognised by content."""

import bz2
import lzma
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Literal, TypeAlias

from isal import igzip_lib, isal_zlib

from tfdata.core.errors import TFDataError
from tfdata.storage.handles import ForwardHandle, Handle

Compression: TypeAlias = Literal["gzip", "zlib"]

_MAGIC = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\x00": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_ZSTD_SKIPPABLE_FRAME = b"\x2a\x4d\x18"
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_OUTPUT_BYTES = 1 << 20
# zstd returns all that an input expands to, so small inputs keep that under 64 MiB.
_INPUT_BYTES = {"gzip": 1 << 16, "zlib": 1 << 16, "zstd": 1 << 11, "bzip2": 1 << 16, "xz": 1 << 16}


def recognise(head: bytes) -> str | None:
    """The compression of a file that starts with `head`. Rule out the plain format first."""
    for magic, codec in _MAGIC.items():
        if head.startswith(magic):
            return codec
    if head[1:4] == _ZSTD_SKIPPABLE_FRAME and head[0] >> 4 == 5:
        return "zstd"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return None


def decompressed(raw: Handle, codec: str) -> Handle:
    """The bytes that `raw` expands to, across any number of joined members. Closing it closes `raw`."""
    return ForwardHandle(_expand_up_to_damage(raw, codec), inner=raw)


def _expand_up_to_damage(raw: Handle, codec: str) -> Iterator[bytes]:
    size = _INPUT_BYTES[codec]
    inputs_taken = delivered = 0

    def inputs() -> Iterator[bytes]:
        nonlocal inputs_taken
        for data in raw.chunks(size):
            inputs_taken += 1
            yield data

    try:
        for data in _expand(inputs(), codec):
            delivered += len(data)
            yield data
    except TFDataError as error:
        if error.__cause__ is None or not error.skippable or isinstance(raw, ForwardHandle):
            raise
        # The call that failed took its output with it. Good records may lie there, so go through
        # that input again, a byte at a time.
        good = (raw.read_at(number * size, size) for number in range(inputs_taken - 1))
        last = raw.read_at((inputs_taken - 1) * size, size)
        try:
            for data in _expand(chain(good, (last[i : i + 1] for i in range(len(last)))), codec):
                if len(data) > delivered:
                    yield data[max(delivered, 0) :]
                delivered -= len(data)
        except TFDataError as again:
            if not again.skippable:
                raise
        raise error


def _expand(inputs: Iterator[bytes], codec: str) -> Iterator[bytes]:
    new_decompressor, errors = _decompressor(codec)
    bounded = codec != "zstd"
    member = None
    for data in inputs:
        # Zeros between or after members are padding, as tape tools and xz write it.
        while data := data if member is not None else data.lstrip(b"\0"):
            member = member or new_decompressor()
            try:
                yield member.decompress(data, _OUTPUT_BYTES) if bounded else member.decompress(data)
                while bounded and not member.eof and not member.needs_input:
                    yield member.decompress(b"", _OUTPUT_BYTES)
            except errors as error:
                raise TFDataError(f"the {codec} data is damaged ({error})") from error
            data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member is not None:
        raise TFDataError(f"the {codec} data is cut short")


def _decompressor(codec: str) -> tuple[Callable[[], Any], Any]:
    if codec == "bzip2":
        return bz2.BZ2Decompressor, (OSError,)
    if codec == "xz":
        return lzma.LZMADecompressor, (lzma.LZMAError,)
    if codec == "zstd":
        import zstandard

        return lambda: zstandard.ZstdDecompressor().decompressobj(), (zstandard.ZstdError,)
    wrapper = igzip_lib.DECOMP_GZIP if codec == "gzip" else igzip_lib.DECOMP_ZLIB
    return lambda: igzip_lib.IgzipDecompressor(wrapper), (igzip_lib.IsalError,)


class Compressor:
    """One gzip or zlib member, whose bytes do not depend on how the input was cut into writes."""

    def __init__(self, compression: Compression) -> None:
        self._compressor = isal_zlib.compressobj(2, isal_zlib.DEFLATED, _WINDOW_BITS[compression])
        self._pending = bytearray()

    def compress(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Lazily, so that a large record is neither copied nor held a second time."""
        for piece in pieces:
            rest = memoryview(piece)
            while len(rest) >= (room := _OUTPUT_BYTES - len(self._pending)):
                self._pending += rest[:room]
                yield self._compressor.compress(self._pending)
                self._pending, rest = bytearray(), rest[room:]
            self._pending += rest

    def finish(self) -> list[bytes]:
        return [self._compressor.compress(self._pending), self._compressor.flush()]
