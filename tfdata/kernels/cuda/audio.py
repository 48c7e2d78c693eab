"""Plans for waveforms and spectrograms."""

import math
from functools import lru_cache
from itertools import chain

import numpy as np

from tfdata.core.errors import UsageError
from tfdata.kernels.audio import (
    PADDINGS,
    Blank,
    Convolve,
    Decibels,
    FrameFilter,
    Mix,
    Preemphasis,
    Project,
    Spectrum,
    Weights,
)
from tfdata.kernels.cuda.arrays import DEVIATION, MAXIMUM, MEAN, floats, reduced
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler

LARGEST_RADIX = 8191
"""A pass of the transform takes as many steps for each point as its radix."""

_BEFORE_START = {"zero": -1, "clamp": 0, "reflect": 1}
_SHARED_POINTS = 2048
_SPILLING_BLOCKS = 8
_POINT_BYTES = 8
_HOP = _SHARED_POINTS // 2
_NO_FILTER = FrameFilter(removes_mean=False, coeff=0.0)

_PREEMPHASIS = Kernel("audio", "preemphasis", "PPqqqd")
_SPECTRUM_FIELDS = "PP qqqqqqq Pqd Pqq PP Pq"
_FRAME_MEANS = Kernel("audio", "frame_means", _SPECTRUM_FIELDS)
_SPECTRUM = Kernel("audio", "spectrum", _SPECTRUM_FIELDS)
_PROJECT = Kernel("audio", "project", "PPqqq PPq")
_DECIBELS = Kernel("audio", "decibels", "PPq P dddd")
_MIX = Kernel("audio", "mix", "PPq PPd")
_BLANK = Kernel("audio", "blank", "PPq qq Pq P")
_TRANSFORM_LINES = Kernel("convolution", "transform_lines", "PP qqqqq PP")
_SUM_PRODUCTS = Kernel("convolution", "sum_products", "PPP qqqqq PP")
_SET_LEVEL = Kernel("convolution", "set_level", "Pq PP")


def preemphasis(primitive: Preemphasis, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, channels = math.prod(source.shape), math.prod(source.shape[1:])
    how = channels, _BEFORE_START[primitive.border], primitive.coeff
    scheduler.launch(_PREEMPHASIS, count, source.address, out.address, count, *how)


def spectrum(primitive: Spectrum, source: Array, out: Array, scheduler: Scheduler) -> None:
    window, nfft, step, start, frames, padding, power, time_first, frame_filter, *_ = primitive
    blocks, spill = frames, 0
    if nfft > _SHARED_POINTS:
        blocks = min(frames, _SPILLING_BLOCKS)
        spill = scheduler.scratch(blocks * 2 * nfft * _POINT_BYTES)
    framing = source.shape[0], frames, step, start, PADDINGS.index(padding), power, time_first
    removes_mean, coeff = frame_filter or _NO_FILTER
    filtering = scheduler.scratch(frames * source.dtype.itemsize) if removes_mean else 0, removes_mean, coeff
    transform = scheduler.constant(_bytes_of(window)[0]), len(window.values), nfft
    job = (
        source.address,
        out.address,
        *framing,
        *filtering,
        *transform,
        *_tables(nfft, scheduler),
        spill,
        blocks,
    )
    if removes_mean:
        scheduler.launch(_FRAME_MEANS, frames, *job)
    scheduler.launch(_SPECTRUM, blocks * BLOCK_THREADS, *job)


def _tables(points: int, scheduler: Scheduler) -> tuple[int, int]:
    return scheduler.constant(_turns(points)), scheduler.numbers("q", _radices(points))


@lru_cache(maxsize=16)
def _turns(points: int) -> bytes:
    return np.exp(-2j * np.pi * np.arange(points) / points).astype(np.complex64).tobytes()


@lru_cache(maxsize=16)
def _radices(points: int) -> tuple[int, ...]:
    radices, rest = [], points
    for radix in chain([4], range(2, LARGEST_RADIX + 1)):
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if rest > 1:
        raise UsageError(f"on a GPU, nfft may have no prime factor above {LARGEST_RADIX}, but {points} has")
    return tuple(radices)


@lru_cache(maxsize=16)
def _bytes_of(weights: Weights) -> tuple[bytes, bytes]:
    return weights.values.tobytes(), weights.spans.tobytes()


def project(primitive: Project, source: Array, out: Array, scheduler: Scheduler) -> None:
    weights, axis = primitive
    count, tables = math.prod(out.shape), map(scheduler.constant, _bytes_of(weights))
    job = source.address, out.address, count, axis, out.shape[1], *tables, source.shape[axis]
    scheduler.launch(_PROJECT, count, *job)


def decibels(primitive: Decibels, source: Array, out: Array, scheduler: Scheduler) -> None:
    multiplier, reference, cutoff, span = primitive
    peak = (
        reduced(source, MAXIMUM, scheduler) if reference is None or span is not None else floats(0, scheduler)
    )
    count, levels = (
        math.prod(source.shape),
        (multiplier, reference or 0, cutoff, -1 if span is None else span),
    )
    scheduler.launch(_DECIBELS, count, source.address, out.address, count, peak.address, *levels)


def mix(primitive: Mix, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, loudness = math.prod(source.shape), reduced(source, DEVIATION, scheduler)
    noise = scheduler.input(primitive.noise).address, loudness.address, primitive.ratio
    scheduler.launch(_MIX, count, source.address, out.address, count, *noise)


def convolve(primitive: Convolve, source: Array, out: Array, scheduler: Scheduler) -> None:
    impulse, tables = scheduler.input(primitive.impulse), _tables(_SHARED_POINTS, scheduler)
    (taps, responses), samples, channels = impulse.shape, source.shape[0], math.prod(source.shape[1:])
    hops, parts = -(-samples // _HOP), -(-taps // _HOP)

    def transform(array: Array, lines: int, first: int, taken: int) -> int:
        columns = math.prod(array.shape[1:])
        address = scheduler.scratch(columns * lines * _SHARED_POINTS * _POINT_BYTES)
        job = array.address, address, array.shape[0], columns, lines, first, taken, *tables
        scheduler.launch(_TRANSFORM_LINES, columns * lines * BLOCK_THREADS, *job)
        return address

    signal = transform(source, hops + parts - 1, primitive.start - parts * _HOP, _SHARED_POINTS)
    response = transform(impulse, parts, 0, _HOP)
    job = signal, response, out.address, samples, channels, hops, responses, parts, *tables
    scheduler.launch(_SUM_PRODUCTS, channels * hops * BLOCK_THREADS, *job)
    if primitive.keeps_level:
        levels = [reduced(each, DEVIATION, scheduler).address for each in (out, source)]
        scheduler.launch(_SET_LEVEL, samples * channels, out.address, samples * channels, *levels)


def blank(primitive: Blank, source: Array, out: Array, scheduler: Scheduler) -> None:
    axis, spans, value = primitive
    fill = reduced(source, MEAN, scheduler) if value is None else floats(value, scheduler)
    count, along = math.prod(source.shape), (source.shape[axis], math.prod(source.shape[axis + 1 :]))
    blanks = scheduler.numbers("q", list(chain.from_iterable(spans))), len(spans), fill.address
    scheduler.launch(_BLANK, count, source.address, out.address, count, *along, *blanks)
