"""Filters, projections and levels of waveforms and spectrograms."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.audio import Blank, Decibels, Mix, Preemphasis, Project, Spectrum

Array = NDArray[Any]


def preemphasis(primitive: Preemphasis, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, np.float32) if out is None else out
    np.multiply(source[:-1], np.float32(primitive.coeff), out=out[1:])
    out[0] = _before_the_start(primitive, source) * np.float32(primitive.coeff)
    np.subtract(source, out, out=out)
    return out


def _before_the_start(primitive: Preemphasis, source: Array) -> Any:
    return 0.0 if primitive.border == "zero" else source[int(primitive.border == "reflect")]


def project(primitive: Project, source: Array, out: Array | None) -> Array:
    weights = primitive.weights.values
    return source @ weights.T if primitive.axis else weights @ source


def decibels(primitive: Decibels, source: Array, out: Array | None) -> Array:
    multiplier, reference, cutoff, span = primitive
    out = np.empty(source.shape, np.float32) if out is None else out
    peak = float(source.max()) if reference is None or span is not None else 0.0
    if reference is None:
        reference = peak if peak > 0 else 1.0
    if span is not None and peak > 0:
        cutoff = max(cutoff, multiplier * math.log10(peak / reference) - span)
    with np.errstate(divide="ignore", invalid="ignore"):
        np.log(source, out=out)
    out -= np.log(np.float32(reference))
    out *= np.float32(multiplier / math.log(10))
    np.fmax(out, np.float32(cutoff), out=out)
    return out


def spectrum(primitive: Spectrum, source: Array, out: Array | None) -> Array:
    p = primitive
    x = source if p.preemphasis is None else preemphasis(p.preemphasis, source, None)
    n = len(p.window.values)
    after = max(0, p.start + (p.frames - 1) * p.step + n - len(x))
    x = np.pad(x, (-p.start, after), "reflect" if p.reflect else "constant")
    frames = np.lib.stride_tricks.sliding_window_view(x, n)[:: p.step][: p.frames] * p.window.values
    result = np.abs(np.fft.rfft(frames, p.nfft)) ** p.power
    result = np.ascontiguousarray(result if p.time_first else result.T)
    result = result if p.project is None else project(p.project, result, None)
    return result if p.decibels is None else decibels(p.decibels, result, out)


def mix(primitive: Mix, source: Array, out: Array | None) -> Array:
    level = math.sqrt(np.square(source, dtype=np.float64).mean())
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
