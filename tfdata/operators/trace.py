"""Entries whose value is still to be computed."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, shown
from tfdata.core.sample import NO_INFO, EntryInfo, Sample
from tfdata.kernels.arrays import Reshape, Store, View
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.program import UINT8, DType, Intermediate, Primitive, Program, Shape, extend
from tfdata.kernels.resample import Resample

_BYTES = (bytes, bytearray, memoryview)


class Trace:
    """Stands for an entry's array while operators add the primitives that will compute it.

    `shape` and `dtype` are those of the result so far, and `sample` is the record that it belongs to. It is
    made from the entry `key`, and becomes the entry `name`. Operators may set `layout`, `sample_rate`,
    `ragged_axis`, `normalization` and `bgr`, which become the entry's info. Image primitives want channels
    last, so for a while the axes may be `held` in another order than the `layout` that the user will get.
    """

    __slots__ = (
        "annotation",
        "bgr",
        "dtype",
        "held",
        "key",
        "layout",
        "name",
        "normalization",
        "primitives",
        "ragged_axis",
        "rows",
        "sample",
        "sample_rate",
        "shape",
        "source",
        "unfollowed",
        "vet",
    )

    def __init__(self, sample: Sample, name: str, source: Any, info: EntryInfo = NO_INFO) -> None:
        """Put a trace of `source`, an array or encoded bytes, in `sample` as the entry `name`."""
        self.sample = sample
        self.key = self.name = name
        self.source = source
        self.primitives: list[Any] = []
        self.shape: Shape = getattr(source, "shape", ())
        self.dtype: DType = getattr(source, "dtype", UINT8)
        self.layout = self.held = info.layout
        self.sample_rate = info.sample_rate
        self.ragged_axis = info.ragged_axis
        self.normalization = info.normalization
        self.annotation = info.annotation
        self.bgr = info.bgr
        self.rows: Any = None
        """What a batch knows of its rows, for an operator that leaves that true."""
        self.vet: Callable[[Trace, Primitive], None] | None = None
        """It is shown each primitive that a user's operator adds."""
        self.unfollowed = 0
        """How many of those have moved pixels without their annotations."""
        sample[name] = self

    @classmethod
    def of(cls, sample: Sample, key: str, out: str) -> "Trace":
        """The trace that makes the entry `out` from the array `key`."""
        value = sample[key]
        if type(value) is cls:
            value = value if key == out else value._branch(out)
            value.key = key
            return value
        info = sample.info_of(key)
        trace = cls(sample, out, as_array(value, key), info)
        trace.key = key
        if info.layout is not None and len(info.layout) != len(trace.shape):
            advice = f"declare the right one with sample.describe({key!r}, layout=...)"
            raise TFDataError(
                f"the layout is {info.layout}, but the shape is {trace.shape}; {advice}", field=key
            )
        return trace

    def value(self) -> Any:
        """What stands for the result so far, which others may now read. It will be computed only once."""
        if self.primitives:
            self.source = Intermediate(self.source, self.primitives, self.shape, self.dtype)
            self.primitives = []
        return self.source

    def _branch(self, name: str) -> "Trace":
        self.value()
        twin = self.sample[name] = copy(self)
        twin.name, twin.primitives = name, []
        return twin

    def add(self, primitive: Primitive) -> None:
        """Apply a primitive to the result so far. `shape` and `dtype` then describe what it gives."""
        if self.vet is not None:
            self.vet(self, primitive)
        self._append(primitive)

    def _append(self, primitive: Primitive) -> None:
        extend(self.primitives, primitive, self.shape)
        self.shape, self.dtype = primitive.output(self.shape, self.dtype)

    def set_layout(self, layout: str | None) -> None:
        """Name the axes as they are now."""
        self.layout = self.held = layout

    def hold(self, layout: str | None) -> None:
        """Bring the axes into the order `layout`, which may add or drop a C axis of length 1."""
        held, self.held = self.held, layout
        if held == layout or held is None or layout is None:
            return
        if len(held) < len(layout):
            self._append(Reshape((*self.shape, 1)))
            held += "C"
        elif len(held) > len(layout):
            self._append(Reshape(tuple([length for axis, length in zip(held, self.shape) if axis != "C"])))
            held = held.replace("C", "")
        if held == layout:
            return
        if held.endswith("HWC") and layout == held[:-3] + "CHW" and self.primitives:
            last = self.primitives[-1]
            if type(last) is Resample and last.store is None and last.filter in ("tent", "cubic", "lanczos"):
                self._append(Store((1.0,), (0.0,), self.dtype, planar=True))
                return
        self._append(View.transposing(self.shape, tuple([held.index(axis) for axis in layout])))

    def finish(self, row: int) -> Program:
        """The program, for the sample at `row` of its chunk. This also sets the entry's info."""
        if self.held != self.layout:
            self.hold(self.layout)
        known = self.layout, self.sample_rate, self.ragged_axis, self.normalization, self.annotation, self.bgr
        info = _entry_info(*known)
        self.sample.set_info(self.name, info if self.rows is None else replace(info, rows=self.rows))
        in_place = self.ragged_axis is None and -1 not in self.shape
        return Program(
            self.source, self.primitives, self.shape, self.dtype, self.name, row if in_place else None
        )


def evaluate_traces(sample: Sample) -> Sample:
    """Replace the traces in `sample` by their values, computed on the CPU."""
    for name, value in sample.items():
        if type(value) is Trace:
            program = value.finish(0)
            sample[name] = evaluate(program.source, program.primitives)
    return sample


@lru_cache(maxsize=256)
def _entry_info(
    layout: Any, sample_rate: Any, ragged_axis: Any, normalization: Any, annotation: Any, bgr: bool
) -> EntryInfo:
    return EntryInfo(
        layout=layout,
        sample_rate=sample_rate,
        ragged_axis=ragged_axis,
        normalization=normalization,
        annotation=annotation,
        bgr=bgr,
    )


def as_array(value: Any, key: str) -> Any:
    """An entry as an array of real numbers. One that is on a GPU stays there."""
    if isinstance(value, _BYTES):
        raise TFDataError("these are encoded bytes, not an array; put a Decode first", field=key)
    if not isinstance(value, np.ndarray) and isinstance(getattr(value, "dtype", None), np.dtype):
        return np.asarray(value) if isinstance(value, np.generic) else value
    try:
        # A torch tensor may be on a GPU, or carry a gradient.
        array = np.asarray(value.numpy(force=True) if hasattr(value, "requires_grad") else value)
    except ValueError as error:
        raise TFDataError("expected one array, found a list of several shapes", field=key) from error
    if array.dtype.kind not in "biuf":
        raise TFDataError(f"expected an array of real numbers, found {shown(value)}", field=key)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def encoded_bytes(value: Any, key: str) -> bytes | bytearray | memoryview:
    """An entry as the bytes that a decoder reads. A list of one, as an untyped Example gives, will do."""
    if isinstance(value, memoryview):
        return value if value.format == "B" and value.strides == (1,) else value.cast("B")
    if isinstance(value, _BYTES):
        return value
    if isinstance(value, list) and len(value) == 1:
        return encoded_bytes(value[0], key)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == UINT8:
        return np.ascontiguousarray(value).data
    found = "an array; is it decoded already?" if hasattr(value, "shape") else shown(value)
    raise TFDataError(f"expected encoded bytes, found {found}", field=key)
