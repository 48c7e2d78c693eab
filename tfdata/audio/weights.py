"""Windows, mel filters and cosine transforms."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.audio import Weights

COSINE_WINDOWS = {"hann": (0.5, 0.5), "hamming": (0.54, 0.46), "rectangular": (1.0, 0.0)}
KALDI_WINDOWS: dict[str, Callable[[int], NDArray[Any]]] = {
    "povey": lambda length: np.hanning(length) ** 0.85,
    "hanning": np.hanning,
    "hann": lambda length: np.hanning(length + 1)[:-1],
    "hamming": np.hamming,
    "blackman": np.blackman,
    "sine": lambda length: np.sin(np.linspace(0, math.pi, length)),
    "rectangular": np.ones,
}

_SLANEY_KNEE_HZ, _SLANEY_KNEE_MEL = 1000.0, 15.0
_SLANEY_LOG_STEP = math.log(6.4) / 27


@lru_cache(maxsize=64)
def window(name: str | None, length: int) -> Weights:
    """A periodic window; or for `None`, a Hann window taken half a sample later, which has no zero."""
    constant, swing = COSINE_WINDOWS[name or "hann"]
    positions = np.arange(length) + (0.5 if name is None else 0.0)
    return Weights(constant - swing * np.cos(math.tau * positions / length))


@lru_cache(maxsize=64)
def kaldi_window(name: str, length: int, gain: float) -> Weights:
    return Weights(KALDI_WINDOWS[name](length) * gain)


def _to_mel(hz: float, formula: str) -> float:
    if formula == "htk":
        return 1127 * math.log1p(hz / 700)
    if hz < _SLANEY_KNEE_HZ:
        return hz * _SLANEY_KNEE_MEL / _SLANEY_KNEE_HZ
    return _SLANEY_KNEE_MEL + math.log(hz / _SLANEY_KNEE_HZ) / _SLANEY_LOG_STEP


def _to_hz(mels: NDArray[Any], formula: str) -> NDArray[Any]:
    above = _SLANEY_KNEE_HZ * np.exp((mels - _SLANEY_KNEE_MEL) * _SLANEY_LOG_STEP)
    slaney = np.where(mels < _SLANEY_KNEE_MEL, mels * _SLANEY_KNEE_HZ / _SLANEY_KNEE_MEL, above)
    hz: NDArray[Any] = 700 * np.expm1(mels / 1127) if formula == "htk" else slaney
    return hz


@lru_cache(maxsize=64)
def mel_filters(
    count: int, bins: int, rate: float, low: float, high: float, formula: str, normalize: bool
) -> Weights:
    """(count, bins) triangles whose corners are evenly spaced in mel from `low` to `high` Hz."""
    corners = _to_hz(np.linspace(_to_mel(low, formula), _to_mel(high, formula), count + 2), formula)[:, None]
    triangles = _triangles(corners, np.linspace(0, rate / 2, bins))
    return Weights(triangles * 2 / (corners[2:] - corners[:-2]) if normalize else triangles)


@lru_cache(maxsize=64)
def kaldi_mel_filters(count: int, nfft: int, rate: float, low: float, high: float) -> Weights:
    """(count, nfft // 2 + 1) triangles whose sides are straight in mel, and not in Hz."""
    corners = np.linspace(_to_mel(low, "htk"), _to_mel(high, "htk"), count + 2)[:, None]
    triangles = _triangles(corners, np.array([_to_mel(k * rate / nfft, "htk") for k in range(nfft // 2 + 1)]))
    triangles[:, -1] = 0  # Kaldi leaves the last bin out.
    return Weights(triangles)


def _triangles(corners: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (places - left) / (top - left), (right - places) / (right - top)
    heights: NDArray[Any] = np.maximum(0, np.minimum(rising, falling))
    return heights


@lru_cache(maxsize=64)
def cosines(count: int, length: int, normalize: bool, lifter: float) -> Weights:
    """The first `count` rows of the type II DCT of `length` values."""
    orders = np.arange(count)[:, None]
    rows = np.cos(math.pi / length * (np.arange(length) + 0.5) * orders)
    if normalize:
        rows *= np.sqrt(np.where(orders, 2, 1) / length)
    if lifter:
        rows *= 1 + lifter / 2 * np.sin(math.pi * (orders + 1) / lifter)
    return Weights(rows)
