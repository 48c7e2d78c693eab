"""Changing an image's numbers, dtype or layout, but not what it shows."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image.base import UNIT_RANGE, ImageOperator, check_dtype
from tfdata.kernels.arrays import Combine, Standardize, Store
from tfdata.kernels.program import LEVELS, DType, Intermediate
from tfdata.operators.parameters import Entry, check_numbers
from tfdata.operators.trace import Trace

IMAGENET_MEAN = (123.675, 116.28, 103.53)
"""The mean of ImageNet's red, green and blue from 0 to 255. `Normalize` reverses it for a BGR image."""
IMAGENET_STD = (58.395, 57.12, 57.375)
"""The standard deviations that go with `IMAGENET_MEAN`."""

Numbers = tuple[float, ...]
_LAYOUTS = (None, "HWC", "CHW", "NHWC", "NCHW", "FHWC", "FCHW", "NFHWC", "NFCHW")
_PROBES, _FAR_PAST_WHITE = 32, 4.0


@tagged("Normalize")
@dataclass(frozen=True)
class Normalize(ImageOperator):
    """Gives (value - mean) / std, as `dtype`, in `layout` ("HWC" or "CHW"; by default as it is).

    `mean` and `std` are one number or one for each channel, in the input's own units: from 0 to 255 for
    uint8. Either may be an `Entry` that holds each image's own.
    """

    mean: float | Numbers | Entry = 0.0
    std: float | Numbers | Entry = 1.0
    layout: str | None = None
    dtype: Any = "float32"

    channels = None
    _plan: ClassVar[tuple[Numbers, Numbers, DType]]
    _reads_entries: ClassVar[bool]

    def check(self) -> None:
        mean = (0.0,) if isinstance(self.mean, Entry) else check_numbers("mean", self.mean)
        std = (1.0,) if isinstance(self.std, Entry) else check_numbers("std", self.std)
        if min(std) <= 0:
            raise UsageError(f"std must be above 0, not {self.std!r}")
        if len(mean) != len(std) and 1 not in (len(mean), len(std)):
            raise UsageError(f"mean has {len(mean)} values, but std has {len(std)}")
        check_choice("layout", self.layout, _LAYOUTS)
        self.keep("_plan", (mean, std, check_dtype(self.dtype)))
        self.keep("_reads_entries", isinstance(self.mean, Entry) or isinstance(self.std, Entry))

    def lower(self, trace: Trace, random: Random) -> None:
        planar, channels = _set_layout(trace, self.layout), trace.shape[-1]
        mean, std, dtype = self._plan
        if trace.bgr and (mean == IMAGENET_MEAN or isinstance(self.mean, Entry)):
            mean, std = mean[::-1], std[::-1] if std == IMAGENET_STD else std
        if (count := max(len(mean), len(std))) not in (1, channels):
            raise TFDataError(f"mean and std are for {count} channels, but the image has {channels}")
        if isinstance(self.mean, Entry):
            mean = _for_channels("mean", self.mean, trace.sample, channels)
        if isinstance(self.std, Entry):
            std = _for_channels("std", self.std, trace.sample, channels)
            if min(std) <= 0:
                raise TFDataError(f"as std it must be above 0, not {min(std):g}", field=self.std.name)
        # A nearly black image's own mean and std would pass for constants in the wrong units.
        if not self._reads_entries:
            _check_units(mean, std, trace.dtype, trace.normalization)
        levels = trace.normalization or LEVELS[trace.dtype]
        store, trace.normalization = _normalizing(mean, std, dtype, planar, levels)
        _store(trace, store)


def _for_channels(name: str, entry: Entry, sample: Sample, channels: int) -> Numbers:
    numbers = entry.numbers(sample)
    if len(numbers) not in (1, channels):
        wanted = f"one number, or one for each of {channels} channels"
        raise TFDataError(f"as {name} it must hold {wanted}, not {len(numbers)}", field=entry.name)
    return tuple(numbers)


@lru_cache(maxsize=256)
def _check_units(mean: Numbers, std: Numbers, source: DType, before: Any) -> None:
    are_small = max(std) <= 1 and max(map(abs, mean)) <= 1
    if source.kind != "f" and are_small and (min(std) < 1 or any(each % 1 for each in mean)):
        raise UsageError(
            f"mean and std are for pixels from 0 to 1, but the image is {source}; multiply them by 255, "
            'use IMAGENET_MEAN and IMAGENET_STD, or put Convert("float32") first'
        )
    if before == UNIT_RANGE and min(mean) > 1:
        raise UsageError(
            "mean and std are for pixels from 0 to 255, but these are from 0 to 1; divide them by 255"
        )


@lru_cache(maxsize=256)
def _normalizing(
    means: Numbers, stds: Numbers, dtype: DType, planar: bool, levels: tuple[Any, Any]
) -> tuple[Store, tuple[Numbers, Numbers]]:
    mean, std = np.broadcast_arrays(means, stds)
    gain, bias = np.array(levels)
    store = Store(_numbers(1 / std), _numbers(-mean / std), dtype, False, planar)
    return store, (_numbers(std * gain), _numbers(mean * gain + bias))


@tagged("Convert")
@dataclass(frozen=True)
class Convert(ImageOperator):
    """The same picture in another `dtype` or `layout` ("HWC" or "CHW").

    Black to white is 0 to 255 in uint8, -128 to 127 in int8, 0 to 65,535 in uint16, and 0 to 1 in float16 and
    float32. A normalised image stays so between float types; converting it to an integer type undoes that.
    """

    dtype: Any = None
    layout: str | None = None

    channels = None

    def check(self) -> None:
        if self.dtype is None and self.layout is None:
            raise UsageError("give a dtype or a layout")
        if self.dtype is not None:
            check_dtype(self.dtype)
        check_choice("layout", self.layout, _LAYOUTS)

    def lower(self, trace: Trace, random: Random) -> None:
        planar = _set_layout(trace, self.layout)
        dtype = trace.dtype if self.dtype is None else np.dtype(self.dtype)
        if dtype == trace.dtype:
            return
        if dtype.kind == trace.dtype.kind == "f":
            _store(trace, Store((1.0,), (0.0,), dtype, False, planar))
            return
        check_unit_range(trace)
        _store(trace, _converting(trace.normalization or LEVELS[trace.dtype], dtype, planar))
        trace.normalization = UNIT_RANGE if dtype.kind == "f" else None


def check_unit_range(trace: Trace) -> None:
    """Refuse floats from 0 to 255, which clamping would turn white. A few values are enough to tell."""
    source, primitives = trace.source, trace.primitives
    while type(source) is Intermediate:
        source, primitives = source.source, source.primitives + primitives
    if trace.normalization is not None or not isinstance(source, np.ndarray) or source.dtype.kind != "f":
        return
    if not any(isinstance(each, Store | Combine | Standardize) for each in primitives):
        values = source.flat[:: source.size // _PROBES | 1].tolist()
        if 2 * sum([value > _FAR_PAST_WHITE for value in values]) > len(values):
            raise TFDataError(
                "a float image goes from 0 to 1, but most of this one is far above; divide by 255"
            )


@lru_cache(maxsize=256)
def _converting(levels: tuple[Any, Any], dtype: DType, planar: bool) -> Store:
    (gain, bias), (new_gain, new_bias) = np.array(levels), LEVELS[dtype]
    return Store(_numbers(gain / new_gain), _numbers((bias - new_bias) / new_gain), dtype, False, planar)


def _numbers(values: Any) -> Numbers:
    return tuple(np.atleast_1d(values).tolist())


def _set_layout(trace: Trace, layout: str | None) -> bool:
    """Ask for `layout`, keeping any axis of frames. Says whether the result has its channels first."""
    if layout is not None:
        trace.layout = layout[-3:] if len(trace.shape) == 3 else "F" + layout[-3:]
    return trace.layout in ("CHW", "FCHW")


def _store(trace: Trace, store: Store) -> None:
    trace.add(store)
    if store.planar:
        trace.held = trace.layout
