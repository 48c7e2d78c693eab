"""From a waveform to decibels in one pass, over blocks of sixteen frames that stay in the nearest cache."""

import math

import numpy as np
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.audio import PADDINGS, Decibels, Spectrum, Weights
from tfdata.kernels.cpu.fourier import Factorization, Floats, helper, power_spectra
from tfdata.kernels.cpu.lanes import LANES, get, put, spread, transpose

Spans = NDArray[np.int32]
Levels = tuple[float, float, float, float]
"""A `Decibels`, with 0 for no reference and infinity for no span."""
Edges = tuple[np.float32, np.float32, int]
"""The coefficient of pre-emphasis, the sample that it takes to come before the first, and the padding."""

_kernel = compiled(error_model="numpy", fastmath={"contract"})
_NO_PROJECTION = Weights(np.zeros((0, 1)))
_NO_LEVELS = (0.0, 0.0, 0.0, 0.0)
_SMALLEST = np.finfo(np.float32).smallest_normal


def _levels(decibels: Decibels | None) -> Levels:
    if decibels is None:
        return _NO_LEVELS
    multiplier, reference, cutoff, span = decibels
    return float(multiplier), float(reference or 0), float(cutoff), math.inf if span is None else float(span)


def _for_reading(array: Floats) -> Floats:
    """Contiguous and read-only, since Numba would compile anew for each other kind of array."""
    view = (array if array.flags.c_contiguous and array.flags.aligned else array.copy()).view()
    view.flags.writeable = False
    return view


def run_spectrum(
    primitive: Spectrum, factors: Factorization, source: Floats, before_start: float, out: Floats
) -> None:
    """`before_start` is the sample that pre-emphasis takes to come before the first."""
    window, _, step, start, frames, padding, power, time_first, frame_filter, *_ = primitive
    preemphasis, project, decibels = primitive.preemphasis, primitive.project, primitive.decibels
    weights = _NO_PROJECTION if project is None else project.weights
    _spectrum(
        _for_reading(source),
        (
            np.float32(preemphasis.coeff if preemphasis else 0),
            np.float32(before_start),
            PADDINGS.index(padding),
        ),
        frame_filter and (np.float32(frame_filter.removes_mean), np.float32(frame_filter.coeff)),
        window.values,
        (start, step, frames),
        factors,
        power == 1,
        weights.values,
        weights.spans,
        _levels(decibels),
        time_first,
        out.reshape(-1),
    )


def run_project(weights: Weights, source: Floats, out: Floats) -> None:
    """`out = weights @ source`. BLAS would start threads of its own, and multiply all the zeros."""
    _project(_for_reading(source), weights.values, weights.spans, out)


def run_decibels(primitive: Decibels, source: Floats, out: Floats) -> None:
    _decibels(_for_reading(source).reshape(-1), _levels(primitive), out.reshape(-1))


@_kernel
def _spectrum(
    signal: Floats,
    edges: Edges,
    frame_filter: tuple[np.float32, np.float32] | None,
    window: Floats,
    framing: tuple[int, int, int],
    factors: Factorization,
    take_root: bool,
    weights: Floats,
    spans: Spans,
    levels: Levels,
    time_first: bool,
    out: Floats,
) -> None:
    start, step, frames = framing
    nfft, rows = len(factors.roots), len(out) // frames
    bins = nfft // 2 + 1
    stretch = np.empty((LANES - 1) * step + len(window) + LANES, np.float32)
    block, powers = _aligned(nfft + LANES), _aligned(max(bins, 2 * LANES))
    result = _aligned(rows) if len(weights) else powers[: rows * LANES]
    logs = _aligned(rows) if levels[0] else result
    peak = np.float32(0)
    for first in range(0, frames, LANES):
        count = min(LANES, frames - first)
        _read(signal, edges, start + first * step, (count - 1) * step + len(window), stretch)
        if _is_silent(stretch):  # As most of a clip is, once padded for Whisper.
            for k in range(bins):
                put(powers, k * LANES, spread(0.0))
        else:
            for t in range(0, len(window), LANES):
                transpose(stretch, t, step, block, t * LANES)
            if frame_filter is not None:  # Numba compiles this branch only for a caller that takes it.
                _filter_frames(block, len(window), frame_filter)
            _apply_window(block, window, nfft)
            power_spectra(block, factors, powers)
        if take_root:
            for i in range(bins * LANES):
                powers[i] = np.sqrt(powers[i])
        _project_block(powers, weights, spans, result)
        # The lanes after the last frame must not count towards the peak.
        for lane in range(count, LANES):
            for row in range(rows):
                result[row * LANES + lane] = 0
        if levels[0]:
            peak = np.maximum(peak, _take_logs(result, logs))
        _write(logs, first, count, frames, time_first, out)
    if levels[0]:
        _logs_to_levels(out, peak, levels)


@helper
def _aligned(rows: int) -> Floats:
    """An unset block that starts on a cache line."""
    spare = np.empty((rows + 1) * LANES, np.float32)
    skip = -np.int64(spare.ctypes.data) // 4 % LANES
    return spare[skip : skip + rows * LANES]


@helper
def _read(signal: Floats, edges: Edges, start: int, count: int, out: Floats) -> None:
    """`count` samples from `start` on, after pre-emphasis and padding, and then zeros."""
    coeff, before_start, padding = edges
    length, i = len(signal), 0
    while i < count:
        t = start + i
        if 0 < t <= length - LANES and i <= count - LANES:
            for _ in range(min(length - t, count - i) // LANES):
                put(out, i, get(signal, start + i) - spread(coeff) * get(signal, start + i - 1))
                i += LANES
            continue
        if padding and not 0 <= t < length:
            repeated = padding - 1
            t = (-t - repeated if t < 0 else t) % max(1, 2 * (length - 1 + repeated))
            t = min(t, 2 * length - 2 + repeated - t)
        out[i] = signal[t] - coeff * (signal[t - 1] if t else before_start) if 0 <= t < length else 0
        i += 1
    for i in range(count, len(out)):
        out[i] = 0


@helper
def _is_silent(samples: Floats) -> bool:
    loud = False
    for i in range(len(samples)):
        loud |= samples[i] != 0
    return not loud


@helper
def _filter_frames(block: Floats, length: int, frame_filter: tuple[np.float32, np.float32]) -> None:
    share_of_mean, coeff = frame_filter
    # Measured from the first sample, a large offset costs the sum no precision.
    first, total = get(block, 0) * spread(share_of_mean), spread(0.0)
    for t in range(length):
        total = total + (get(block, t * LANES) - first)
    mean = first + total * spread(share_of_mean / length)
    earlier = get(block, 0) - mean
    for t in range(length):
        centred = get(block, t * LANES) - mean
        put(block, t * LANES, centred - spread(coeff) * earlier)
        earlier = centred


@helper
def _apply_window(block: Floats, window: Floats, nfft: int) -> None:
    for t in range(len(window)):
        put(block, t * LANES, get(block, t * LANES) * spread(window[t]))
    for t in range(len(window), nfft):
        put(block, t * LANES, spread(0.0))


@helper
def _project_block(block: Floats, weights: Floats, spans: Spans, out: Floats) -> None:
    for row in range(len(weights)):
        total = spread(0.0)
        for k in range(spans[row, 0], spans[row, 1]):
            total = total + get(block, k * LANES) * spread(weights[row, np.uint64(k)])
        put(out, row * LANES, total)


@helper
def _write(block: Floats, first: int, count: int, frames: int, time_first: bool, out: Floats) -> None:
    rows = len(block) // LANES
    if count == LANES and not time_first:
        for row in range(rows):
            put(out, row * frames + first, get(block, row * LANES))
        return
    row_step, frame_step = (1, rows) if time_first else (frames, 1)
    for lane in range(count):
        for row in range(rows):
            out[np.uint64((first + lane) * frame_step + row * row_step)] = block[
                np.uint64(row * LANES + lane)
            ]


@_kernel
def _project(source: Floats, weights: Floats, spans: Spans, out: Floats) -> None:
    for row in range(len(weights)):
        line = out[row]
        for i in range(len(line)):
            line[i] = 0
        for k in range(spans[row, 0], spans[row, 1]):
            weight, values = weights[row, k], source[k]
            for i in range(len(line)):
                line[i] += weight * values[i]


@_kernel
def _decibels(source: Floats, levels: Levels, out: Floats) -> None:
    _logs_to_levels(out, _take_logs(source, out), levels)


@helper
def _take_logs(source: Floats, out: Floats) -> np.float32:
    """Natural logarithms, by a series that vectorises as `log` does not. Returns the largest value, or 0."""
    peak = np.int32(0)
    for i in range(len(source)):
        x = source[i]
        bits = np.float32(x).view(np.int32)
        # Floats that are not negative are in the order of their bits.
        peak = max(peak, bits)
        out[i] = np.float32(-np.inf) if x < _SMALLEST else _log(bits) + (x - x)  # NaN stays NaN.
    return np.int32(peak).view(np.float32)


@helper
def _log(bits: np.int32) -> np.float32:
    # The float is mantissa * 2 ** exponent, with a mantissa from 1 / sqrt(2) to sqrt(2).
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    z = s * s
    series = np.float32(2) + z * (np.float32(2 / 3) + z * (np.float32(2 / 5) + z * np.float32(2 / 7)))
    return np.float32(s * series + np.float32(exponent) * np.float32(math.log(2)))


@helper
def _logs_to_levels(logs: Floats, peak: np.float32, levels: Levels) -> None:
    multiplier, reference, cutoff, span = levels
    scale = np.float32(multiplier / math.log(10))
    top = _log(np.float32(peak).view(np.int32)) if peak >= _SMALLEST else np.float32(0)
    zero = np.float32(math.log(reference)) if reference else top
    floor = np.float32(max(cutoff, float((top - zero) * scale) - span) if peak >= _SMALLEST else cutoff)
    for i in range(len(logs)):
        level = (logs[i] - zero) * scale
        logs[i] = floor if level < floor else level
