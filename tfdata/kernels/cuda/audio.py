"""Plans for waveforms and spectrograms."""

import math
from functools import lru_cache
from itertools import chain

import numpy as np

from tfdata.core.errors import UsageError
from tfdata.kernels.audio import Blank, Decibels, Mix, Preemphasis, Project, Spectrum, Weights
from tfdata.kernels.cuda.arrays import DEVIATION, MAXIMUM, MEAN, floats, reduced
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler

LARGEST_RADIX = 8191
"""A pass of the transform takes as many steps for each point as its radix."""

_BEFORE_START = {"zero": -1, "clamp": 0, "reflect": 1}
_SHARED_POINTS = 2048
_SPILLING_BLOCKS = 8
_POINT_BYTES = 8

_PREEMPHASIS = Kernel("audio", "preemphasis", "PPqqqd")
_SPECTRUM = Kernel("audio", "spectrum", "PP qqqqqqq Pqq PP Pq")
_PROJECT = Kernel("audio", "project", "PPqqq PPq")
_DECIBELS = Kernel("audio", "decibels", "PPq P dddd")
_MIX = Kernel("audio", "mix", "PPq PPd")
_BLANK = Kernel("audio", "blank", "PPq qq Pq P")


def preemphasis(primitive: Preemphasis, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, channels = math.prod(source.shape), math.prod(source.shape[1:])
    how = channels, _BEFORE_START[primitive.border], primitive.coeff
    scheduler.launch(_PREEMPHASIS, count, source.address, out.address, count, *how)


def spectrum(primitive: Spectrum, source: Array, out: Array, scheduler: Scheduler) -> None:
    window, nfft, step, start, frames, reflect, power, time_first, *_ = primitive
    blocks, spill = frames, 0
    if nfft > _SHARED_POINTS:
        blocks = min(frames, _SPILLING_BLOCKS)
        spill = scheduler.scratch(blocks * 2 * nfft * _POINT_BYTES)
    framing = source.shape[0], frames, step, start, reflect, power, time_first
    transform = scheduler.constant(_bytes_of(window)[0]), len(window.values), nfft
    tables = scheduler.constant(_turns(nfft)), scheduler.numbers("q", _radices(nfft))
    job = source.address, out.address, *framing, *transform, *tables, spill, blocks
    scheduler.launch(_SPECTRUM, blocks * BLOCK_THREADS, *job)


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


def blank(primitive: Blank, source: Array, out: Array, scheduler: Scheduler) -> None:
    axis, spans, value = primitive
    fill = reduced(source, MEAN, scheduler) if value is None else floats(value, scheduler)
    count, along = math.prod(source.shape), (source.shape[axis], math.prod(source.shape[axis + 1 :]))
    blanks = scheduler.numbers("q", list(chain.from_iterable(spans))), len(spans), fill.address
    scheduler.launch(_BLANK, count, source.address, out.address, count, *along, *blanks)
