"""Filters, projections and levels of waveforms and spectrograms."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.audio import Blank, Decibels, Mix, Preemphasis, Project, Spectrum
from tfdata.kernels.cpu.fourier import factorized
from tfdata.kernels.cpu.spectrum import run_decibels, run_project, run_spectrum

Array = NDArray[Any]
_BLOCK_FRAMES = 128


def preemphasis(primitive: Preemphasis, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, np.float32) if out is None else out
    np.multiply(source[:-1], np.float32(primitive.coeff), out=out[1:])
    out[0] = _before_the_start(primitive, source) * np.float32(primitive.coeff)
    np.subtract(source, out, out=out)
    return out


def _before_the_start(primitive: Preemphasis, source: Array) -> Any:
    return 0.0 if primitive.border == "zero" else source[int(primitive.border == "reflect")]


def project(primitive: Project, source: Array, out: Array | None) -> Array:
    weights, axis = primitive
    bins_first = source.T if axis else source
    if out is None or axis:
        out = np.empty((len(weights.values), bins_first.shape[1]), np.float32)
    run_project(weights, bins_first, out)
    return out.T if axis else out


def decibels(primitive: Decibels, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, np.float32) if out is None else out
    run_decibels(primitive, source, out)
    return out


def spectrum(primitive: Spectrum, source: Array, out: Array | None) -> Array:
    factors = factorized(primitive.nfft)
    if factors is None:
        return _spectrum_of_any_length(primitive, source, out)
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    before_start = _before_the_start(primitive.preemphasis, source) if primitive.preemphasis else 0.0
    run_spectrum(primitive, factors, source, before_start, out)
    return out


def _spectrum_of_any_length(primitive: Spectrum, source: Array, out: Array | None) -> Array:
    from scipy.fft import rfft

    window, nfft, step, start, count, reflect, power, time_first, emphasis, projection, levels = primitive
    signal = source if emphasis is None else preemphasis(emphasis, source, None)
    length = len(window.values)
    after = max(0, start + (count - 1) * step + length - len(signal))
    signal = np.pad(signal, (-start, after), "reflect" if reflect else "constant")
    frames = np.lib.stride_tricks.sliding_window_view(signal, length)[::step][:count]
    result = np.empty(
        (nfft // 2 + 1 if projection is None else len(projection.weights.values), count), np.float32
    )
    for first in range(0, count, _BLOCK_FRAMES):
        block = np.abs(rfft(frames[first : first + _BLOCK_FRAMES] * window.values, nfft)).T ** power
        if projection is not None:
            block = project(projection._replace(axis=0), block, None)
        result[:, first : first + _BLOCK_FRAMES] = block
    result = result.T if time_first else result
    return result if levels is None else decibels(levels, result, out)


def mix(primitive: Mix, source: Array, out: Array | None) -> Array:
    level = math.sqrt(np.square(source).mean(dtype=np.float64))
    mixed: Array = np.multiply(primitive.noise, np.float32(primitive.ratio * level), out=out)
    mixed += source
    return mixed


def blank(primitive: Blank, source: Array, out: Array | None) -> Array:
    axis, spans, value = primitive
    out = np.empty(source.shape, np.float32) if out is None else out
    out[...] = source
    fill = source.mean(dtype=np.float64) if value is None else value
    for start, stop in spans:
        out.swapaxes(0, axis)[start:stop] = fill
    return out
