"""The files that libsndfile cannot read, by way of PyAV and its FFmpeg."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.files.containers import Container
from tfdata.audio.files.recording import AudioHeader, Recording
from tfdata.core.errors import TFDataError

# With the demuxer named as well, no file can pass for a playlist or have FFmpeg open anything else.
_SELF_CONTAINED = {"protocol_whitelist": "none", "enable_drefs": "0"}
_EVEN_CODECS = ("aac", "alac", "flac", "opus")
"""Their packets each give one frame, and as a rule all of one length."""
_SETTLING_SECONDS = 0.5


class _UnevenPackets(Exception):
    """The timestamps show that packets which were passed over did not all have the same length."""


class FfmpegRecording(Recording):
    """The first audio track of a file."""

    def __init__(self, data: bytes, container: Container) -> None:
        try:
            import av
        except ModuleNotFoundError:
            # With a failed import as its cause, the error could not be skipped as other formats can.
            raise TFDataError(f"decoding {container.name} needs PyAV; install tfdata's 'av' extra") from None
        self._av, self._data, self._container = av, data, container
        self._file: Any = None
        try:
            with self._translated_errors():
                self._open()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            # FFmpeg reports bad data with the numbers of system errors, which as a cause would end the run.
            reason = f"the {self._container.name} file is damaged or cut short: {error.strerror}"
            raise TFDataError(reason) from None

    def _open(self) -> None:
        name, demuxer = self._container.name, self._container.demuxer
        self._file = self._av.open(
            io.BytesIO(self._data), "r", demuxer, container_options=_SELF_CONTAINED, metadata_errors="ignore"
        )
        if not self._file.streams.audio:
            raise TFDataError(f"the {name} file has no audio track")
        self._track = self._file.streams.audio[0]
        if self._track.codec_context is None:
            raise TFDataError(f"the {name} file holds a codec that FFmpeg cannot decode")
        self._track.codec_context.thread_count = 1
        self._packets = self._file.demux(self._track)
        # Only a frame tells the true rate and channels: high-efficiency AAC doubles those of its header.
        self._first = next(filter(None, (packet.decode() for packet in self._packets)), None)
        if self._first is None:
            raise TFDataError(f"the {name} file has no samples")
        self.header = AudioHeader(name, *_form_of(self._first[0]), None)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def read(self, limit: int) -> NDArray[Any]:
        return self.read_segment(0, limit + 1)

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        settling = round(_SETTLING_SECONDS * self.header.sample_rate)
        is_even = self._track.codec_context.codec.canonical_name in _EVEN_CODECS
        with self._translated_errors():
            try:
                samples = self._gathered(start, start + count, start - settling if is_even else 0)
            except _UnevenPackets:
                self.close()
                self._open()
                samples = self._gathered(start, start + count, 0)
        if not np.isfinite(samples).all():
            raise TFDataError(f"the {self.header.format} file holds NaN or infinite samples")
        return samples

    def _gathered(self, start: int, stop: int, needed_from: int) -> NDArray[np.float32]:
        name, rate, channels, _ = self.header
        pieces = [np.empty((0, channels), np.float32)]
        for position, frame in self._frames(needed_from):
            if _form_of(frame) != (rate, channels):
                raise TFDataError(f"the {name} file changes its rate or its channels; split it first")
            if position + frame.samples > start:
                pieces.append(_samples_of(frame)[max(0, start - position) : stop - position])
            if position + frame.samples >= stop:
                break
        return np.concatenate(pieces)

    def _frames(self, needed_from: int) -> Iterator[tuple[int, Any]]:
        """Each frame with its first sample's number. Packets before `needed_from` may be only counted.

        FFmpeg's own seeking goes by timestamps, and Matroska rounds those to milliseconds.
        """
        position = each = 0
        tick = float(self._track.time_base) * self.header.sample_rate
        lead, has_passed = None, False
        for packet in chain([None], self._packets):
            # The first frame is shortened by the encoder's delay, so counting starts with the second.
            if packet is not None and packet.pts is not None and position <= needed_from + each:
                lead = packet.pts * tick - position if lead is None else lead
                if abs(packet.pts * tick - position - lead) > tick + 1:
                    if has_passed:
                        raise _UnevenPackets
                    needed_from = 0
                elif each and position + each <= needed_from:
                    position, has_passed = position + each, True
                    continue
            for frame in self._first or () if packet is None else packet.decode():
                yield position, frame
                position += frame.samples
                each = 0 if packet is None else frame.samples


def _form_of(frame: Any) -> tuple[int, int]:
    return frame.sample_rate, frame.layout.nb_channels


def _samples_of(frame: Any) -> NDArray[np.float32]:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples: NDArray[np.float32] = values.astype(np.float32, order="C")
    if values.dtype.kind != "f":
        half = 2 ** (8 * values.itemsize - 1)
        samples = (samples - half if values.dtype.kind == "u" else samples) / np.float32(half)
    return samples
