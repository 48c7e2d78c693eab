"""What each primitive requires of its arguments and its input. Kernels trust both; users' are checked."""

import math
from collections.abc import Callable
from functools import cache
from itertools import repeat
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice, listed, shown
from tfdata.kernels.arrays import Combine, Reshape, Standardize, Store, Take, View
from tfdata.kernels.audio import Blank, Border, Decibels, Mix, Preemphasis
from tfdata.kernels.patches import Erase
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.program import FLOAT32, LEVELS, DType, Shape
from tfdata.kernels.resample import RADII, Axis, Filter, Resample
from tfdata.kernels.tones import AutoLevels, ColourMatrix, Lookup, Smooth
from tfdata.kernels.warp import Warp

_WARP_PARAMETERS = {"affine": 6, "fish_eye": 0, "lens": 2, "jitter": 1, "perspective": 9}
_PIXEL_PARAMETERS = {"gamma": 1, "vignette": 1, "fog": 1, "salt_pepper": 4, "hsv": 4}


def check_primitive(primitive: Any, shape: Shape, dtype: DType) -> None:
    """Raise `UsageError` for a wrong argument, and `TFDataError` for an input that does not suit it."""
    try:
        if (check := _CHECKS.get(type(primitive))) is not None:
            check(primitive, shape, dtype)
    except TFDataError as error:
        raise type(error)(f"{type(primitive).__name__}: {error.reason}") from None


def check_has_levels(dtype: DType) -> None:
    if dtype not in LEVELS:
        raise TFDataError(f"expected one of {listed(map(str, LEVELS))}, found {dtype}; cast it first")


def broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(have in (1, want) for have, want in zip(shape[::-1], to[::-1]))


def _view(view: View, shape: Shape, dtype: DType) -> None:
    _wholes("shape", view.shape, 0, count=len(shape))
    for name in ("axes", "starts", "steps"):
        _wholes(name, getattr(view, name), count=len(shape))
    _require(sorted(view.axes) == list(range(len(shape))), "axes", "a permutation of the axes", view.axes)
    _require(set(view.steps) <= {1, -1}, "steps", "1 or -1", view.steps)
    if view.fill is not None:
        _numbers("fill", view.fill, 1, *view.shape[-1:])
        is_plain = list(view.axes) == sorted(view.axes) and -1 not in view.steps
        _require(is_plain, "fill", "None where axes are flipped or moved", view.fill)
        return
    for length, axis, start, step in zip(view.shape, view.axes, view.starts, view.steps):
        if length and not (0 <= start < shape[axis] and 0 <= start + (length - 1) * step < shape[axis]):
            window = f"the window of {tuple(view.shape)} at {tuple(view.starts)}"
            raise TFDataError(f"{window} leaves the shape {shape}, and has no fill")


def _reshape(reshape: Reshape, shape: Shape, dtype: DType) -> None:
    _wholes("shape", reshape.shape, 0)
    if math.prod(reshape.shape) != math.prod(shape):
        raise TFDataError(f"the shape {shape} cannot become {tuple(reshape.shape)}")


def _take(take: Take, shape: Shape, dtype: DType) -> None:
    _wholes("axis", [take.axis], 0, len(shape) - 1)
    _wholes("indices", take.indices, 0, shape[take.axis] - 1)


def _store(store: Store, shape: Shape, dtype: DType) -> None:
    _numbers("scale", store.scale, 1, *shape[-1:])
    _numbers("offset", store.offset, len(store.scale))
    is_real = isinstance(store.dtype, np.dtype) and store.dtype.kind in "biuf"
    _require(is_real, "dtype", "a real numpy.dtype(...)", store.dtype)
    _require(not store.planar or len(shape) >= 3, "planar", "false for under three axes", store.planar)


def _combine(combine: Combine, shape: Shape, dtype: DType) -> None:
    check_choice("function", combine.function, ("add", "blend", "phase"))
    _operand("other", combine.other, shape, None if combine.function == "add" else dtype)
    _numbers("ratio", [combine.ratio])
    if combine.function != "add":
        check_has_levels(dtype)


def _standardize(standardize: Standardize, shape: Shape, dtype: DType) -> None:
    _wholes("axes", standardize.axes, 0, len(shape) - 1)
    _require(list(standardize.axes) == sorted(set(standardize.axes)), "axes", "ascending", standardize.axes)
    _numbers("scale and shift", [standardize.scale, standardize.shift])
    for name in ("mean", "std"):
        if (given := getattr(standardize, name)) is not None:
            _operand(name, given, shape, FLOAT32)


def _resample(resample: Resample, shape: Shape, dtype: DType) -> None:
    check_choice("filter", resample.filter, get_args(Filter))
    check_choice("first_pass", resample.first_pass, (None, "across", "down"))
    for axis in resample.rows, resample.columns:
        _require(isinstance(axis, Axis), "rows and columns", "an Axis each", axis)
        _wholes("an Axis's length", [axis.length], 1)
        _numbers("an Axis", axis)
        _require(axis.divisor != 0 and axis.stretch > 0, "an Axis", "with a divisor and a stretch", axis)
    _is_image(shape, None)
    if resample.filter in RADII:
        check_has_levels(dtype)
    if resample.store is not None:
        _store(resample.store, shape, dtype)


def _warp(warp: Warp, shape: Shape, dtype: DType) -> None:
    check_choice("mapping", warp.mapping, _WARP_PARAMETERS)
    _numbers(f"the parameters of {warp.mapping!r}", warp.parameters, _WARP_PARAMETERS[warp.mapping])
    _wholes("height and width", [warp.height, warp.width], 1)
    _is_image(shape, None)
    _numbers("fill", warp.fill, 1, shape[-1])
    if warp.linear:
        check_has_levels(dtype)


def _pixel_map(pixels: PixelMap, shape: Shape, dtype: DType) -> None:
    check_choice("function", pixels.function, _PIXEL_PARAMETERS)
    _numbers(f"the parameters of {pixels.function!r}", pixels.parameters, _PIXEL_PARAMETERS[pixels.function])
    _is_image(shape, (3,) if pixels.function == "hsv" else (1, 3))
    check_has_levels(dtype)


def _box_blur(blur: BoxBlur, shape: Shape, dtype: DType) -> None:
    _wholes("size", [blur.size], 3, 255)
    _require(blur.size % 2 == 1, "size", "odd", blur.size)
    _is_image(shape, (1, 2, 3, 4))
    check_has_levels(dtype)


def _scatter(scatter: Scatter, shape: Shape, dtype: DType) -> None:
    _wholes("copies", [scatter.copies], 0)
    _wholes("height and width", [scatter.height, scatter.width], 1)
    pattern, area = scatter.pattern, scatter.height * scatter.width
    is_whole = pattern is None or (isinstance(pattern, bytes) and len(pattern) == area)
    _require(is_whole, "pattern", f"None or {area} bytes", pattern)
    _is_image(shape, (1, 3))
    _numbers("colour", scatter.colour, shape[-1])
    _require(min(scatter.colour) >= 0, "colour", "without negative numbers", scatter.colour)
    check_has_levels(dtype)


def _lookup(lookup: Lookup, shape: Shape, dtype: DType) -> None:
    for name, table in zip(lookup._fields, lookup):
        _require(isinstance(table, bytes) and len(table) == 256, name, "256 bytes", table)
    _is_image(shape, (1, 3))
    check_has_levels(dtype)


def _auto_levels(levels: AutoLevels, shape: Shape, dtype: DType) -> None:
    check_choice("function", levels.function, ("stretch", "contrast", "equalize"))
    _numbers("factor", [levels.factor])
    _numbers("shares", levels.shares, 3)
    _is_image(shape, (1, 3))
    check_has_levels(dtype)


def _colour_matrix(matrix: ColourMatrix, shape: Shape, dtype: DType) -> None:
    _require(
        isinstance(matrix.rows, _SEQUENCES) and len(matrix.rows) in (1, 3), "rows", "1 or 3", matrix.rows
    )
    for row in matrix.rows:
        _numbers("a row", row, 4)
    _is_image(shape, (3,))
    check_has_levels(dtype)


def _smooth(smooth: Smooth, shape: Shape, dtype: DType) -> None:
    for name, weights in (("rows", smooth.rows), ("columns", smooth.columns)):
        _numbers(name, weights)
        _require(len(weights) % 2 == 1 and len(weights) <= 255, name, "of an odd length up to 255", weights)
    _numbers("centre and detail", [smooth.centre, smooth.detail or 0])
    _is_image(shape, None)
    check_has_levels(dtype)


def _erase(erase: Erase, shape: Shape, dtype: DType) -> None:
    _wholes("the window", erase[:4], 0)
    _is_image(shape, None)
    height, width, channels = (*shape[-2:], shape[-3]) if erase.planar else shape[-3:]
    _numbers("fill", erase.fill, 1, channels)
    _numbers("noise", [erase.noise])
    _wholes("key", [erase.key], 0, 2**64 - 1)
    check_has_levels(dtype)
    if erase.top + erase.height > height or erase.left + erase.width > width:
        raise TFDataError(f"the window {erase[:4]} leaves the {height} × {width} image")


def _preemphasis(preemphasis: Preemphasis, shape: Shape, dtype: DType) -> None:
    check_choice("border", preemphasis.border, get_args(Border))
    _numbers("coeff", [preemphasis.coeff])
    _is_signal(shape, dtype)
    if len(shape) not in (1, 2) or (preemphasis.border == "reflect" and shape[0] < 2):
        raise TFDataError(f"expected (samples,) or (samples, channels), and two to reflect; found {shape}")


def _decibels(decibels: Decibels, shape: Shape, dtype: DType) -> None:
    _numbers("its arguments", [each for each in decibels if each is not None])
    positive = decibels.multiplier, 1 if decibels.reference is None else decibels.reference
    _require(min(positive) > 0, "multiplier and reference", "positive", positive)
    _is_signal(shape, dtype)


def _mix(mix: Mix, shape: Shape, dtype: DType) -> None:
    noise = mix.noise
    fits = isinstance(noise, np.ndarray) and (noise.shape, noise.dtype) == (shape, FLOAT32)
    _require(fits and noise.flags.c_contiguous, "noise", f"a contiguous float32 array of {shape}", noise)
    _numbers("ratio", [mix.ratio])
    _is_signal(shape, dtype)


def _blank(blank: Blank, shape: Shape, dtype: DType) -> None:
    _wholes("axis", [blank.axis], 0, len(shape) - 1)
    for span in blank.spans:
        _wholes("a span", span, 0, shape[blank.axis], count=2)
    _is_signal(shape, dtype)


_CHECKS: dict[type, Callable[[Any, Shape, DType], None]] = {
    View: _view,
    Reshape: _reshape,
    Take: _take,
    Store: _store,
    Combine: _combine,
    Standardize: _standardize,
    Resample: _resample,
    Warp: _warp,
    PixelMap: _pixel_map,
    BoxBlur: _box_blur,
    Scatter: _scatter,
    Lookup: _lookup,
    AutoLevels: _auto_levels,
    ColourMatrix: _colour_matrix,
    Smooth: _smooth,
    Erase: _erase,
    Preemphasis: _preemphasis,
    Decibels: _decibels,
    Mix: _mix,
    Blank: _blank,
}


def _require(holds: bool, name: str, wanted: str, found: Any) -> None:
    if not holds:
        raise _wrong(name, wanted, found)


def _wrong(name: str, wanted: str, found: Any) -> UsageError:
    return UsageError(f"{name} must be {wanted}, not {shown(found)}")


def _are_all(kind: type, values: Any) -> bool:
    return isinstance(values, _SEQUENCES) and all(map(_is_a, map(type, values), repeat(kind)))


_SEQUENCES = tuple, list, np.ndarray
_is_a = cache(issubclass)
"""Asking an abstract class takes longer than all the rest of a check."""


def _numbers(name: str, values: Any, *counts: int) -> None:
    if not _are_all(Real, values) or (counts and len(values) not in counts):
        raise _wrong(name, f"{' or '.join(map(str, sorted(set(counts))))} numbers".strip(), values)


def _wholes(
    name: str, values: Any, low: float = -math.inf, high: float = math.inf, count: int | None = None
) -> None:
    if not _are_all(Integral, values) or count not in (None, len(values)):
        raise _wrong(name, "whole" if count is None else f"{count} whole numbers", values)
    for value in values:
        if not low <= value <= high:
            raise _wrong(name, f"at least {low}" if value < low else f"at most {high}", value)


def _operand(name: str, array: Any, shape: Shape, dtype: DType | None) -> None:
    _require(hasattr(array, "shape") and hasattr(array, "dtype"), name, "an array", array)
    if not broadcasts(array.shape, shape):
        raise TFDataError(f"{name} has the shape {array.shape}, which does not broadcast to {shape}")
    if dtype is not None and array.dtype != dtype:
        raise TFDataError(f"{name} must be {dtype}, not {array.dtype}")


def _is_image(shape: Shape, channels: tuple[int, ...] | None) -> None:
    if len(shape) not in (3, 4) or 0 in shape or (channels is not None and shape[-1] not in channels):
        of = "" if channels is None else f" with C among {channels}"
        raise TFDataError(f"expected (H, W, C) or (frames, H, W, C){of}, found {shape}")


def _is_signal(shape: Shape, dtype: DType) -> None:
    if dtype != FLOAT32 or 0 in shape:
        raise TFDataError(f"expected float32 that is not empty, found {dtype} of the shape {shape}")
