"""Filters, projections and levels of waveforms and spectrograms."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.audio import Blank, Convolve, Decibels, FrameFilter, Mix, Preemphasis, Project, Spectrum
from tfdata.kernels.cpu.fourier import factorized
from tfdata.kernels.cpu.spectrum import run_decibels, run_project, run_spectrum

Array = NDArray[Any]
_BLOCK_FRAMES = 128
_LEAST_CONVOLVED = 4096
_TAPS_PER_TRANSFORM = 4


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

    window, nfft, step, start, count, padding, power, time_first, frame_filter, *_ = primitive
    emphasis, projection, levels = primitive.preemphasis, primitive.project, primitive.decibels
    signal = source if emphasis is None else preemphasis(emphasis, source, None)
    length = len(window.values)
    after = max(0, start + (count - 1) * step + length - len(signal))
    signal = np.pad(signal, (max(0, -start), after), "constant" if padding == "zero" else padding)
    signal = signal[max(0, start) :]
    frames = np.lib.stride_tricks.sliding_window_view(signal, length)[::step][:count]
    result = np.empty(
        (nfft // 2 + 1 if projection is None else len(projection.weights.values), count), np.float32
    )
    for first in range(0, count, _BLOCK_FRAMES):
        block = frames[first : first + _BLOCK_FRAMES]
        block = block if frame_filter is None else _filtered(frame_filter, block)
        block = np.abs(rfft(block * window.values, nfft)).T ** power
        if projection is not None:
            block = project(projection._replace(axis=0), block, None)
        result[:, first : first + _BLOCK_FRAMES] = block
    result = result.T if time_first else result
    return result if levels is None else decibels(levels, result, out)


def _filtered(frame_filter: FrameFilter, frames: Array) -> Array:
    if frame_filter.removes_mean:
        frames = frames - frames.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    return preemphasis(Preemphasis(frame_filter.coeff, "clamp"), frames.T, None).T


def _level(signal: Array) -> float:
    return math.sqrt(np.square(signal).mean(dtype=np.float64))


def mix(primitive: Mix, source: Array, out: Array | None) -> Array:
    mixed: Array = np.multiply(primitive.noise, np.float32(primitive.ratio * _level(source)), out=out)
    mixed += source
    return mixed


def convolve(primitive: Convolve, source: Array, out: Array | None) -> Array:
    """By overlap-save. SciPy transforms several short stretches at once faster than one long one."""
    from scipy.fft import irfft, next_fast_len, rfft

    impulse, start, keeps_level = primitive
    length, taps = len(source), len(impulse)
    wanted = min(max(_TAPS_PER_TRANSFORM * taps, _LEAST_CONVOLVED), length + taps - 1)
    size = next_fast_len(wanted, real=True)
    step, lead = size - taps + 1, taps - 1 - start
    channels = source.reshape(length, -1).T
    padded = np.zeros((len(channels), -(-length // step) * step + taps - 1), np.float32)
    padded[:, lead : lead + length] = channels
    spectra = rfft(np.lib.stride_tricks.sliding_window_view(padded, size, axis=1)[:, ::step])
    spectra *= rfft(impulse.T, size)[:, None]
    stretches = irfft(spectra, size, overwrite_x=True)[..., taps - 1 :]
    result = stretches.reshape(len(channels), -1)[:, :length].T.reshape(source.shape)
    gain = _level(source) / level if keeps_level and (level := _level(result)) else 1
    scaled: Array = np.multiply(result, np.float32(gain), out=out, order="C")
    return scaled


def blank(primitive: Blank, source: Array, out: Array | None) -> Array:
    axis, spans, value = primitive
    out = np.empty(source.shape, np.float32) if out is None else out
    out[...] = source
    fill = source.mean(dtype=np.float64) if value is None else value
    for start, stop in spans:
        out.swapaxes(0, axis)[start:stop] = fill
    return out
