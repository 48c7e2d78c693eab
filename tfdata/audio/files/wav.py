"""The chunks of a WAV file."""

import struct
from typing import NamedTuple

from tfdata.core.errors import TFDataError

PCM = 1
SUPPORTED = (PCM, 2, 3, 6, 7, 0x11, 0x31, 0x55)
"""PCM, Microsoft ADPCM, float, A-law, µ-law, IMA ADPCM, GSM and MP3."""
_EXTENSIBLE = 0xFFFE
PLACEHOLDER = 0x7FFF0000
"""A writer that cannot seek back leaves a size of 0, or one from about here up."""
_MAX_CHUNKS = 10_000
_UNSUPPORTED = {
    0x000A: "Windows Media Voice",
    0x0022: "TrueSpeech",
    0x0050: "MPEG Layer II",
    0x0092: "AC-3",
    0x00FF: "AAC",
    0x0160: "WMA",
    0x0161: "WMA",
    0x0270: "ATRAC3",
    0x028F: "G.722",
    0x1610: "AAC",
    0x2000: "AC-3",
    0x2001: "DTS",
    0xA109: "Speex",
    0xF1AC: "FLAC",
}


class Wav(NamedTuple):
    codec: int
    channels: int
    sample_rate: int
    frame_bytes: int
    bits: int
    start: int
    size: int
    """Of the samples, in bytes, whatever the header says."""
    is_streamed: bool

    @property
    def codec_name(self) -> str:
        return f"{_UNSUPPORTED.get(self.codec, 'an unknown codec')} (format tag 0x{self.codec:04X})"


def is_wav(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


def parse(data: bytes) -> Wav:
    position, form = 12, None
    for _ in range(_MAX_CHUNKS):
        if position + 8 > len(data):
            raise TFDataError("the WAV is damaged or cut short: it has no data chunk")
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"data":
            if form is None:
                raise TFDataError("the WAV is damaged: no format chunk comes before its samples")
            true_size = _true_size(data, position, size)
            return Wav(*form, position, true_size, true_size != size)
        if name == b"fmt ":
            form = _format(data[position : position + min(size, 26)])
        position += size + size % 2
    raise TFDataError(f"the WAV has over {_MAX_CHUNKS:,} chunks before its samples")


def _format(chunk: bytes) -> tuple[int, int, int, int, int]:
    if len(chunk) < 16:
        raise TFDataError("the WAV is damaged or cut short: its format chunk is incomplete")
    codec, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk)
    if not channels or not rate:
        raise TFDataError(f"the WAV is damaged: it claims {channels} channels at {rate} Hz")
    if codec == _EXTENSIBLE:
        codec = int.from_bytes(chunk[24:26], "little")
    return codec, channels, rate, frame_bytes, bits


def _true_size(data: bytes, start: int, declared: int) -> int:
    rest = len(data) - start
    if declared == 0:
        return 0 if _is_only_chunks(data, start) else rest
    if rest < declared < PLACEHOLDER:
        raise TFDataError(f"the WAV is cut short: it has {rest:,} of its {declared:,} bytes of samples")
    return min(declared, rest)


def _is_only_chunks(data: bytes, position: int) -> bool:
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        if not name.rstrip().isalnum():
            return False
        position += 8 + size + size % 2
    return position == len(data)


def with_true_sizes(data: bytes, wav: Wav) -> bytes:
    """The file as it would be had its writer gone back to fill in the sizes."""
    whole, size = (struct.pack("<I", min(n, 2**32 - 1)) for n in (len(data) - 8, wav.size))
    return b"".join([b"RIFF", whole, data[8 : wav.start - 4], size, memoryview(data)[wav.start :]])
