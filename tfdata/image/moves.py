"""The ways in which an operator moves pixels. Each takes the image's boxes, masks and keypoints along."""

import numpy as np

from tfdata.core.errors import TFDataError, check_choice
from tfdata.image.base import check_result_size, check_size
from tfdata.kernels.arrays import View
from tfdata.kernels.program import UINT8
from tfdata.kernels.requirements import check_has_levels
from tfdata.kernels.resample import RADII, Axis, Filter, Resample
from tfdata.kernels.warp import Warp
from tfdata.operators.annotations import Move, move_followers
from tfdata.operators.trace import Trace

__all__ = ["crop", "flip", "resample", "resize", "warp"]

INTERPOLATIONS: dict[str, tuple[Filter, bool]] = {
    "nearest": ("round_prefer_ceil", False),
    "linear": ("tent", False),
    "cubic": ("cubic", False),
    "triangular": ("tent", True),
    "lanczos": ("lanczos", True),
    "gaussian": ("gaussian", True),
    "bilinear": ("tent", True),
    "bicubic": ("cubic", True),
}
"""Each one's filter, and whether it antialiases."""
_AS_PILLOW = ("bilinear", "bicubic")


def crop(
    trace: Trace, top: int, left: int, height: int, width: int, fill: tuple[float, ...] | None = None
) -> None:
    """Keep a window. One that leaves the image needs a `fill`, as `fill_values` gives it."""
    shape = trace.shape
    if len(shape) == 3:
        _move(trace, View((height, width, shape[2]), (0, 1, 2), (top, left, 0), (1, 1, 1), fill))
    else:
        _move(trace, View.window((0, top, left, 0), (shape[0], height, width, shape[3]), fill))


def crop_overlap(trace: Trace, top: int, left: int, height: int, width: int) -> None:
    """Crop to the part of the window that lies in the image."""
    rows, columns = trace.shape[-3:-1]
    bottom, right = min(top + height, rows), min(left + width, columns)
    if bottom <= max(top, 0) or right <= max(left, 0):
        raise TFDataError(
            f"the window of {height} × {width} at x={left}, y={top} misses the {rows} × {columns} image"
        )
    crop(trace, max(top, 0), max(left, 0), bottom - max(top, 0), right - max(left, 0))


def flip(trace: Trace, horizontal: bool, vertical: bool) -> None:
    """Mirror left to right, top to bottom, or both."""
    if horizontal or vertical:
        _move(trace, View.flipping(trace.shape, (False, vertical, horizontal, False)[-len(trace.shape) :]))


def resize(trace: Trace, height: int, width: int, interpolation: str) -> None:
    """Resize to `height` × `width`, with one of the interpolations of `image.Resize`."""
    if trace.vet is not None:
        check_choice("interpolation", interpolation, INTERPOLATIONS)
        check_size("the size", (height, width))
    filter, antialias = INTERPOLATIONS[interpolation]
    old_height, old_width = trace.shape[-3:-1]
    if (height, width) == (old_height, old_width):
        return
    rows, columns = Axis.fitting(old_height, height, antialias), Axis.fitting(old_width, width, antialias)
    if interpolation in _AS_PILLOW:
        _resize_as_pillow(trace, Resample(rows, columns, filter, exclude_outside=True))
    else:
        resample(trace, Resample(rows, columns, filter))


def _resize_as_pillow(trace: Trace, primitive: Resample) -> None:
    """Pillow rounds and clamps integers between the two axes, so their order shows in the result."""
    height, width = trace.shape[-3:-1]
    # This is the choice of Pillow 13. Earlier versions go across first at all ordinary sizes.
    is_down_first = height - primitive.rows.length > 2 * max(width - primitive.columns.length, 0)
    if trace.dtype == UINT8:
        resample(trace, primitive._replace(first_pass="down" if is_down_first else "across"))
    elif trace.dtype.kind == "f":
        resample(trace, primitive)
    elif is_down_first:
        resample(trace, primitive._replace(columns=_unchanged(width)))
        resample(trace, primitive._replace(rows=_unchanged(primitive.rows.length)))
    else:
        resample(trace, primitive._replace(rows=_unchanged(height)))
        resample(trace, primitive._replace(columns=_unchanged(primitive.columns.length)))


def _unchanged(length: int) -> Axis:
    return Axis.fitting(length, length, False)


def resample(trace: Trace, primitive: Resample) -> None:
    """Scale and shift each axis, as a `Resample` says."""
    check_result_size(primitive.rows.length, primitive.columns.length)
    if primitive.filter in RADII:
        check_has_levels(trace.dtype)
    _move(trace, primitive)


def warp(trace: Trace, primitive: Warp) -> None:
    """Warp the image, as a `Warp` says."""
    check_result_size(primitive.height, primitive.width)
    if primitive.linear:
        check_has_levels(trace.dtype)
    _move(trace, primitive)


def follow(trace: Trace, old: tuple[int, int], primitive: View | Resample | Warp) -> None:
    """Move the annotations of an image that `primitive` has changed from the size `old`."""
    move_followers(
        trace, old, lambda: Move(old, (trace.shape[-3], trace.shape[-2]), _matrix(primitive), primitive)
    )


def _move(trace: Trace, primitive: View | Resample | Warp) -> None:
    shape, unfollowed = trace.shape, trace.unfollowed
    trace.add(primitive)
    follow(trace, (shape[-3], shape[-2]), primitive)
    trace.unfollowed = unfollowed


def _matrix(primitive: View | Resample | Warp) -> tuple[float, ...] | None:
    """Where `primitive` puts a point. Primitives go the other way, and between pixel centres."""
    if isinstance(primitive, View):
        (top, left, _), (down, right, _) = primitive.starts[-3:], primitive.steps[-3:]
        backward: tuple[float, ...] = (right, 0, left, 0, down, top)
    elif isinstance(primitive, Resample):
        y, x = primitive.rows, primitive.columns
        backward = (x.step / x.divisor, 0, x.start / x.divisor, 0, y.step / y.divisor, y.start / y.divisor)
    elif primitive.mapping == "affine":
        backward = primitive.parameters
    elif primitive.mapping == "perspective":
        to_edges, to_centres = (np.array([[1, 0, half], [0, 1, half], [0, 0, 1]]) for half in (0.5, -0.5))
        backwards = np.reshape(primitive.parameters, (3, 3))
        return tuple((to_edges @ np.linalg.inv(backwards) @ to_centres).ravel().tolist())
    else:
        return None
    a, b, c, d, e, f = backward
    if a * e == b * d:
        raise TFDataError("the image is squeezed into a line, so its annotations have no place")
    forward = np.array([[e, -b], [-d, a]]) / (a * e - b * d)
    shift = 0.5 - (forward * (c + 0.5, f + 0.5)).sum(axis=1)
    return tuple(np.column_stack([forward, shift]).ravel().tolist())
