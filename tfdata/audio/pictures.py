"""Waveforms and spectrograms as RGB pictures, for previews."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import SPECTROGRAMS, WAVEFORMS, full_scale
from tfdata.audio.coding import Decode
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.core.errors import TFDataError
from tfdata.core.sample import NO_INFO, EntryInfo, Sample

Array = NDArray[Any]

_BACKGROUND, _AXIS, _WAVE, _CLIPPED = (16, 18, 28), (60, 64, 80), (110, 200, 250), (255, 70, 70)
_HEAT = np.array([(0, 0, 8), (60, 20, 110), (175, 50, 110), (245, 135, 55), (252, 250, 180)])
_RANGE_DB = 80
_MOST_LANES = 4
_USUAL_CHANNELS = 8
_WINDOW_SECONDS = 0.025
_FRAMES_PER_COLUMN = 4


def is_sound(value: Any, info: EntryInfo = NO_INFO, name: str = "") -> bool:
    """Whether an entry is an audio file, or an array that is declared a waveform or a spectrogram.

    An array read from an Example declares nothing, so there the entry's `name` decides.
    """
    if isinstance(value, bytes):
        return looks_like_audio(value)
    if getattr(value, "ndim", 0) not in (1, 2):
        return False
    if info.layout is None:
        return bool(info.sample_rate) or (name == "audio" and value.dtype.kind == "f")
    return info.layout in WAVEFORMS + SPECTROGRAMS


def draw_sound(value: Any, info: EntryInfo, height: int, width: int) -> tuple[NDArray[np.uint8], str]:
    """A (height, width, 3) picture of an entry that `is_sound`, and a caption.

    A waveform is drawn above its spectrogram, with a lane for each of its first channels, in red where it
    reaches full scale. Time runs to the right, and frequency upwards.
    """
    if isinstance(value, bytes):
        decoded = Decode().transform_sample(Sample(audio=value))
        value, info = decoded["audio"], decoded.info_of("audio")
    if not value.size:
        raise TFDataError("the audio has no samples")
    if not np.isfinite(value).all():
        raise TFDataError("the audio holds NaN or infinite values")
    layout = info.layout or _likely_layout(value.shape, info.ragged_axis)
    if layout in SPECTROGRAMS:
        features = value.T if layout == "TF" else value
        return _heat_map(_as_levels(features), height, width), "{} bins, {:,} frames".format(*features.shape)
    samples = value.reshape(len(value), -1) / np.float32(full_scale(value.dtype))
    rate, channels, upper = info.sample_rate, samples.shape[1], height // 3
    power = _power(samples.mean(axis=1), rate or 16_000, width)
    picture = np.concatenate(
        [_waveform(samples, upper, width), _heat_map(_decibels(power), height - upper, width)]
    )
    caption = f"{len(samples) / rate:,.2f} s, {rate / 1000:g} kHz" if rate else f"{len(samples):,} samples"
    return picture, caption + (f", {channels} channels" if channels > 1 else "")


def _likely_layout(shape: tuple[int, ...], ragged_axis: int | None) -> str:
    if len(shape) == 1 or (shape[1] <= _USUAL_CHANNELS and ragged_axis != 1):
        return "TC"[: len(shape)]
    return "TF" if ragged_axis == 0 else "FT"


def _starts(length: int, count: int) -> Array:
    """Where each of `count` equal parts of `length` items begins."""
    return np.arange(count) * length // count


def _waveform(samples: Array, height: int, width: int) -> NDArray[np.uint8]:
    picture = np.full((height, width, 3), _BACKGROUND, np.uint8)
    lanes = min(samples.shape[1], _MOST_LANES)
    size, starts = height // lanes, _starts(len(samples), width)
    # The scale is the same for every clip that fits it, so that differences in level show.
    scale = max(1.0, samples.max(), -samples.min())
    for lane, channel in enumerate(samples.T[:lanes] if size else ()):
        high, low = np.maximum.reduceat(channel, starts), np.minimum.reduceat(channel, starts)
        top, bottom = (np.rint((1 - edge / scale) / 2 * (size - 1)) for edge in (high, low))
        colours = np.where((np.maximum(high, -low) >= 32767 / 32768)[:, None], _CLIPPED, _WAVE)
        part, rows = picture[lane * size : (lane + 1) * size], np.arange(size)[:, None]
        part[size // 2] = _AXIS
        part[...] = np.where(((top <= rows) & (rows <= bottom))[..., None], colours, part)
    return picture


def _power(signal: Array, rate: float, width: int) -> Array:
    """(bins, frames), with only as many frames as the picture can show, and no kernel to compile."""
    window = np.hanning(int(np.clip(rate * _WINDOW_SECONDS, 64, 4096)))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(signal, len(window) // 2), len(window))
    frames = windows[_starts(len(signal), _FRAMES_PER_COLUMN * width)]
    return np.square(np.abs(np.fft.rfft(frames * window))).T


def _decibels(power: Array) -> Array:
    floor = max(float(power.max()) * 10 ** (-_RANGE_DB / 10), 1e-30)
    levels: Array = 10 * np.log10(np.maximum(power, floor, dtype=np.float64))
    return levels


def _as_levels(features: Array) -> Array:
    """Powers and magnitudes, which a few peaks would outshine, in decibels; anything else as it is."""
    return _decibels(features) if features.min() >= 0 and features.max() > 10 * features.mean() else features


def _heat_map(levels: Array, height: int, width: int) -> NDArray[np.uint8]:
    low, high = float(levels.min()), float(levels.max())
    for axis, count in enumerate((height, width)):
        starts = _starts(levels.shape[axis], count)
        sizes = np.maximum(1, np.diff(starts, append=levels.shape[axis]))
        levels = np.add.reduceat(levels, starts, axis, np.float64) / np.expand_dims(sizes, 1 - axis)
    heat, stops = (levels[::-1] - low) / (high - low or 1), np.linspace(0, 1, len(_HEAT))
    return np.stack([np.interp(heat, stops, channel) for channel in _HEAT.T], axis=-1).astype(np.uint8)
