"""Primitives for waveforms and spectrograms. Each takes float32 that is not empty, and gives float32."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfdata.kernels.program import FLOAT32, DType, Shape, merges

Border = Literal["zero", "clamp", "reflect"]
Padding = Literal["zero", "reflect", "symmetric"]
"""As `numpy.pad` has them: "reflect" does not repeat the sample at the edge, and "symmetric" does."""
PADDINGS: tuple[Padding, ...] = ("zero", "reflect", "symmetric")
"""Kernels know each by its position here."""


class Weights:
    """A constant float32 vector or matrix that many samples share. It is equal only to itself.

    Row m is zero outside columns `spans[m, 0]` to `spans[m, 1] - 1`.
    """

    def __init__(self, values: ArrayLike) -> None:
        self.values = np.array(values, np.float32, order="C")
        used = np.atleast_2d(self.values) != 0
        stops = (used.shape[1] - used[:, ::-1].argmax(axis=1)) * used.any(axis=1)
        self.spans = np.stack([used.argmax(axis=1), stops], axis=1).astype(np.int32)


class Preemphasis(NamedTuple):
    """y[t] = x[t] - coeff * x[t - 1] along axis 0 of (samples,) or (samples, channels).

    x[-1] is 0 for "zero", x[0] for "clamp" and x[1] for "reflect", which comes with at least two samples.
    """

    coeff: float
    border: Border

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


class Project(NamedTuple):
    """`weights @ x` if `axis` is 0, and `x @ weights.T` if it is 1, for a matrix x: mel filters, or a DCT."""

    weights: Weights
    axis: int

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        rows = len(self.weights.values)
        return ((shape[0], rows) if self.axis else (rows, shape[1])), FLOAT32


class Decibels(NamedTuple):
    """`multiplier * log10(x / reference)`, raised to at least `cutoff`, which x <= 0 also gives. Any shape.

    The result is then raised to at least its own maximum minus `span`, if that is given.
    """

    multiplier: float
    """Positive."""
    reference: float | None
    """Positive. `None` stands for the input's maximum, or for 1 if that is not positive."""
    cutoff: float
    span: float | None = None

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


class FrameFilter(NamedTuple):
    """What Kaldi does to each frame on its own, before the window.

    The frame loses its mean if `removes_mean`. Then y[t] = x[t] - coeff * x[t - 1], where x[-1] is x[0].
    """

    removes_mean: bool
    coeff: float


class Spectrum(NamedTuple):
    """(samples,) to abs(DFT) ** power of `frames` frames, in bins 0 to nfft // 2, with no normalisation.

    Frame j is `window[t] * x[start + j * step + t]`, followed by zeros up to `nfft`. Outside the signal x is
    0, or mirrored as often as needed (a lone sample repeats), as `padding` says.
    The last three fields are primitives merged into this one: `preemphasis` comes before the padding, then
    `project`, along the frequency axis, and `decibels` come after.
    """

    window: Weights
    nfft: int
    """Any length that is at least the window's."""
    step: int
    start: int
    frames: int
    padding: Padding
    power: int
    """1 or 2."""
    time_first: bool
    """Whether the result is (frames, bins) and not (bins, frames)."""
    frame_filter: FrameFilter | None = None
    preemphasis: Preemphasis | None = None
    project: Project | None = None
    decibels: Decibels | None = None

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        bins = self.nfft // 2 + 1 if self.project is None else len(self.project.weights.values)
        return ((self.frames, bins) if self.time_first else (bins, self.frames)), FLOAT32


class Mix(NamedTuple):
    """`x + noise * ratio * sqrt(mean(x ** 2))`, where the mean is over all of x."""

    noise: np.ndarray[Shape, DType]
    """A contiguous float32 host array of the input's shape."""
    ratio: float

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


class Convolve(NamedTuple):
    """y[t] = the sum over k of impulse[k] * x[t + start - k], along axis 0. x is 0 outside the signal.

    The input is (samples,) or (samples, channels), and the result has its shape.
    """

    impulse: np.ndarray[Shape, DType]
    """A float32 host array of (taps, 1), or of (taps, channels) with a column for each channel."""
    start: int
    """From 0 to taps - 1."""
    keeps_level: bool
    """Whether y is then scaled to the mean square that all of x has."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


class Blank(NamedTuple):
    """The input, with `value` at the indices from start to stop - 1 of `axis`, for each of `spans`."""

    axis: int
    spans: tuple[tuple[int, int], ...]
    """They lie inside the axis. They may overlap, and may be empty."""
    value: float | None
    """`None` stands for the mean of the whole input."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


@merges(Preemphasis, Spectrum)
def _filter_while_framing(primitives: list[Preemphasis | Spectrum], new: Spectrum, shape: Shape) -> bool:
    earlier = primitives[-1]
    assert isinstance(earlier, Preemphasis)
    primitives[-1] = new._replace(preemphasis=earlier)
    return True


@merges(Spectrum, Project)
def _project_each_block(primitives: list[Spectrum], new: Project, shape: Shape) -> bool:
    spectrum = primitives[-1]
    if spectrum.project is not None or spectrum.decibels is not None or new.axis != spectrum.time_first:
        return False
    primitives[-1] = spectrum._replace(project=new)
    return True


@merges(Spectrum, Decibels)
def _end_in_decibels(primitives: list[Spectrum], new: Decibels, shape: Shape) -> bool:
    if primitives[-1].decibels is not None:
        return False
    primitives[-1] = primitives[-1]._replace(decibels=new)
    return True
