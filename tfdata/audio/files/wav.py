"""The format chunk of a WAV file."""

import struct
from typing import NamedTuple

from tfdata.audio.files.chunks import chunks_of
from tfdata.core.errors import TFDataError

PCM = 1
SUPPORTED = (PCM, 2, 3, 6, 7, 0x11, 0x31, 0x55)
"""PCM, Microsoft ADPCM, float, A-law, µ-law, IMA ADPCM, GSM and MP3."""
_EXTENSIBLE = 0xFFFE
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


class Format(NamedTuple):
    codec: int
    channels: int
    sample_rate: int
    frame_bytes: int
    bits: int

    @property
    def codec_name(self) -> str:
        return f"{_UNSUPPORTED.get(self.codec, 'an unknown codec')} (format tag 0x{self.codec:04X})"


def is_wav(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


def format_of(data: bytes) -> Format:
    for name, start, size in chunks_of(data):
        if name == b"fmt ":
            return _format(data[start : start + min(size, 26)])
        if name == b"data":
            break
    raise TFDataError("the WAV is damaged or cut short: no format chunk comes before its samples")


def _format(chunk: bytes) -> Format:
    if len(chunk) < 16:
        raise TFDataError("the WAV is damaged or cut short: its format chunk is incomplete")
    codec, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk)
    if not channels or not rate:
        raise TFDataError(f"the WAV is damaged: it claims {channels} channels at {rate} Hz")
    if codec == _EXTENSIBLE:
        codec = int.from_bytes(chunk[24:26], "little")
    return Format(codec, channels, rate, frame_bytes, bits)
