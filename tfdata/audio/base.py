"""What audio operators share: layouts, rates, and bringing samples to the host."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.sample import Sample
from tfdata.kernels.arrays import Reshape, Store
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.program import FLOAT32
from tfdata.operators.base import Operator
from tfdata.operators.trace import Trace

MAX_VALUES = 2**28
"""The most numbers that a result may have, and by default a file: 4.6 hours of one channel at 16 kHz."""
MAX_CHANNELS = 256
MAX_RATE = 10_000_000

WAVEFORMS = ("T", "TC")
SPECTROGRAMS = ("FT", "TF")


@dataclass(frozen=True)
class AudioOperator(Operator):
    """An operator on a waveform or a spectrogram, which `lower` sees as float32 that is not empty."""

    key: str = field(default="audio", kw_only=True)

    def open(self, sample: Sample) -> Trace:
        trace = Trace.of(sample, self.key, self._target)
        if 0 in trace.shape:
            raise TFDataError(f"the audio has no samples: its shape is {trace.shape}")
        self.check_layout(trace)
        if trace.dtype != FLOAT32:
            to_float(trace)
        return trace

    def check_layout(self, trace: Trace) -> None:
        """Refuse the wrong kind of array, and name the axes of one that declares none."""
        if trace.layout not in (None, *WAVEFORMS, *SPECTROGRAMS):
            raise UsageError(f"expected a waveform or a spectrogram, but the layout is {trace.layout!r}")


@dataclass(frozen=True)
class WaveformOperator(AudioOperator):
    """An operator on (samples,) or (samples, channels)."""

    def check_layout(self, trace: Trace) -> None:
        shape = trace.shape
        if trace.layout in WAVEFORMS:
            return
        if trace.layout is not None:
            advice = "; put this before the Spectrogram" if trace.layout in SPECTROGRAMS else ""
            raise UsageError(f"expected a waveform, but the layout is {trace.layout!r}{advice}")
        if len(shape) not in (1, 2) or (len(shape) == 2 and shape[1] > MAX_CHANNELS):
            raise TFDataError(
                f"a waveform is (samples,) or (samples, channels), not {shape}; "
                "transpose one that has its channels first"
            )
        name_axes(trace, WAVEFORMS[len(shape) - 1])


@dataclass(frozen=True)
class SpectrogramOperator(AudioOperator):
    """An operator on (bins, frames) or (frames, bins)."""

    def check_layout(self, trace: Trace) -> None:
        if trace.layout in SPECTROGRAMS:
            return
        if trace.layout is not None or len(trace.shape) != 2:
            found = f"the layout is {trace.layout!r}" if trace.layout else f"the shape is {trace.shape}"
            raise UsageError(f"expected a spectrogram, but {found}; put a Spectrogram first")
        # Features read back from an Example say which axis is time by leaving its length open.
        name_axes(trace, "TF" if trace.ragged_axis == 0 else "FT")


def name_axes(trace: Trace, layout: str) -> None:
    trace.set_layout(layout)
    trace.ragged_axis = layout.index("T")


def axis_of(trace: Trace, letter: str) -> int:
    assert trace.layout is not None
    return trace.layout.index(letter)


def multiply(trace: Trace, factor: float) -> None:
    trace.add(Store((factor,), (0.0,), FLOAT32))


def full_scale(dtype: np.dtype[Any]) -> float:
    """The value that stands for 1."""
    if dtype.kind == "f":
        return 1.0
    if dtype.name not in ("int16", "int32"):
        raise TFDataError(f"expected floats, or PCM as int16 or int32, found {dtype}; cast it first")
    return 2.0 ** (8 * dtype.itemsize - 1)


def to_float(trace: Trace) -> None:
    multiply(trace, 1 / full_scale(trace.dtype))


def as_mono(trace: Trace) -> None:
    if len(trace.shape) == 1:
        return
    if trace.shape[1] != 1:
        raise TFDataError(f"expected one channel, found {trace.shape[1]}; use Decode(downmix=True)")
    trace.add(Reshape(trace.shape[:1]))
    trace.set_layout("T")


def rate_of(trace: Trace, given: float | None, parameter: str) -> float:
    rate = given or trace.sample_rate
    if not rate:
        raise UsageError(
            f"the sample rate is unknown; pass {parameter}=, "
            f"or declare it with sample.describe({trace.key!r}, sample_rate=...)"
        )
    return rate


def check_result_size(values: int) -> None:
    if values > MAX_VALUES:
        raise TFDataError(f"the result would have {values:,} values, over the limit of {MAX_VALUES:,}")


def on_host(array: Any) -> NDArray[Any]:
    fetched: NDArray[Any] = array if isinstance(array, np.ndarray) else array.get()
    return fetched


def compute_now(trace: Trace) -> NDArray[Any]:
    """The trace's value so far, for work that only the CPU does. It must not be written to."""
    array: NDArray[Any] = evaluate(on_host(trace.source), trace.primitives)
    restart(trace, array)
    return array


def restart(trace: Trace, array: NDArray[Any]) -> None:
    """Let the trace go on from `array`."""
    trace.source, trace.primitives = array, []
    trace.shape, trace.dtype = array.shape, array.dtype
