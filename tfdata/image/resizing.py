"""Resizing."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.base import ImageOperator, Size, check_size
from tfdata.image.windows import nearest, rounded_down
from tfdata.kernels.arrays import Take
from tfdata.kernels.resample import Axis, Filter, Resample
from tfdata.operators.annotations import refuse_followers
from tfdata.operators.base import Geometry
from tfdata.operators.parameters import Scalar, check_number, check_numbers, scalar
from tfdata.operators.trace import Trace

_SCALING_MODES = ("default", "stretch", "not_smaller", "not_larger", "min_max")
_ROUNDINGS = {"nearest": nearest, "floor": rounded_down}
_COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
_NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_ASPECT_POLICIES = ("stretch", "not_larger", "not_smaller")

_Scaling = tuple[int, float, int]
"""The new length of an axis, and its scale as a numerator and a denominator."""


@tagged("Resize")
@dataclass(frozen=True)
class Resize(ImageOperator):
    """Resizes to `size`, to a `height` and `width` of which one may be left out, or by one side.

    - `shorter`, `longer`: the length of that side. The aspect ratio is kept.
    - `scaling_mode`: with "default" a missing side follows the aspect ratio, and with "stretch" it stays as
      it is. "not_smaller" covers the size and "not_larger" fits in it, keeping the ratio. "min_max" takes
      both `shorter` and `longer`, the latter as a limit.
    - `max_size`: a limit on both sides, or (height, width) where either may be `None`. If the ratio was being
      kept, it still is.
    - `interpolation`: "triangular", "lanczos" and "gaussian" antialias; "nearest", "linear" and "cubic" do
      not. "bilinear" and "bicubic" antialias too, and give the pixels of Pillow's filters of those names.
    - `rounding`: of a side that follows the aspect ratio, to the "nearest" pixel or to the "floor", as
      torchvision does.
    """

    size: Size | None = None
    _: KW_ONLY
    height: Scalar | None = scalar(None, low=1, integer=True)
    width: Scalar | None = scalar(None, low=1, integer=True)
    shorter: Scalar | None = scalar(None, low=1, integer=True)
    longer: Scalar | None = scalar(None, low=1, integer=True)
    scaling_mode: str = "default"
    max_size: int | tuple[int | None, int | None] | None = None
    interpolation: str = "triangular"
    rounding: str = "nearest"

    channels = None
    any_dtype = True
    geometry: ClassVar[Geometry] = "scales"
    reuses_program = True
    _size: ClassVar[tuple[int, int] | None]
    _limits: ClassVar[tuple[float, float]]

    def check(self) -> None:
        check_choice("scaling_mode", self.scaling_mode, _SCALING_MODES)
        check_choice("interpolation", self.interpolation, moves.INTERPOLATIONS)
        check_choice("rounding", self.rounding, _ROUNDINGS)
        self.keep("_size", None if self.size is None else check_size("size", self.size))
        limits = self.max_size if isinstance(self.max_size, tuple) else (self.max_size, self.max_size)
        check_size("max_size", [1 if limit is None else limit for limit in limits])
        self.keep("_limits", tuple(limit or math.inf for limit in limits))
        given = [n for n in ("size", "height", "width", "shorter", "longer") if getattr(self, n) is not None]
        found = " and ".join(given) or "none"
        if self.scaling_mode == "min_max":
            if given != ["shorter", "longer"]:
                raise UsageError(f'scaling_mode="min_max" takes shorter and longer, not {found}')
        elif len(given) != 1 and given != ["height", "width"]:
            advice = ', unless scaling_mode="min_max"' * (given == ["shorter", "longer"])
            raise UsageError(
                f"give one of size, height and/or width, shorter, or longer; not {found}{advice}"
            )

    def lower(self, trace: Trace, random: Random) -> None:
        self.resize(trace, *self.draw(trace.sample, random))

    def resize(self, trace: Trace, height: Any, width: Any, shorter: Any, longer: Any) -> None:
        rows, columns = trace.shape[-3:-1]
        (height, width), mode = self._size or (height, width), self.scaling_mode
        max_height, max_width = self._limits
        rounded = _ROUNDINGS[self.rounding]
        if mode == "min_max":
            short, long = sorted((rows, columns))
            side = shorter if shorter * long <= longer * short else rounded(longer * short / long) or 1
            other = min(side * long // short, longer)
            height, width = (side, other) if rows <= columns else (other, side)
            shrink = min(1, max_height / height, max_width / width)
            height, width = rounded(height * shrink), rounded(width * shrink)
        elif shorter or longer or mode.startswith("not_") or (mode == "default" and not (height and width)):
            wanted = (shorter or longer or height, rows), (shorter or longer or width, columns)
            choose = max if shorter or (mode == "not_smaller" and not longer) else min
            # Each scale stays a pair of whole numbers, so that an exact half is rounded as one.
            scale = choose([pair for pair in wanted if pair[0]], key=_ratio)
            if self.rounding == "floor":
                # As in torchvision, the limits apply to the size that has already been rounded.
                rows, columns = (rounded(side * scale[0] / scale[1]) or 1 for side in (rows, columns))
                scale = 1, 1
            new, old = min(scale, (max_height, rows), (max_width, columns), key=_ratio)
            height, width = rounded(rows * new / old), rounded(columns * new / old)
        else:
            height, width = min(height or rows, max_height), min(width or columns, max_width)
        moves.resize(trace, height or 1, width or 1, self.interpolation)


def _ratio(pair: tuple[float, float]) -> float:
    return pair[0] / pair[1]


@tagged("ResizeOnnx")
@dataclass(frozen=True)
class ResizeOnnx(ImageOperator):
    """The Resize of ONNX, with its attributes, to a `size` or by a `scale`.

    Either is one number, (height, width) or (depth, height, width), where the depth is the frames of a
    sequence, or else the channels. Only `mode="nearest"` can change the depth. A scaled length is rounded
    down. `keep_aspect_ratio_policy` scales all the axes that `size` has alike, to fit in it or to cover it.
    """

    size: int | tuple[int, ...] | None = None
    _: KW_ONLY
    scale: float | tuple[float, ...] | None = None
    mode: str = "linear"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: Filter = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    keep_aspect_ratio_policy: str = "stretch"

    channels = None
    any_dtype = True
    geometry = "scales"
    _wanted: ClassVar[tuple[Any, ...]]

    def check(self) -> None:
        check_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        check_choice("coordinate_transformation_mode", self.coordinate_transformation_mode, _COORDINATE_MODES)
        check_choice("nearest_mode", self.nearest_mode, _NEAREST_MODES)
        check_number("cubic_coeff_a", self.cubic_coeff_a)
        check_choice("exclude_outside", self.exclude_outside, (False, True))
        check_choice("antialias", self.antialias, (False, True))
        check_choice("keep_aspect_ratio_policy", self.keep_aspect_ratio_policy, _ASPECT_POLICIES)
        if self.antialias and self.mode == "nearest":
            raise UsageError('antialias needs the mode "linear" or "cubic"')
        if (self.size is None) == (self.scale is None):
            raise UsageError("give either size or scale")
        if self.size is None and self.keep_aspect_ratio_policy != "stretch":
            raise UsageError("keep_aspect_ratio_policy needs a size, not a scale")
        name, given = ("scale", self.scale) if self.size is None else ("size", self.size)
        wanted = check_numbers(name, given)
        if name == "size":
            wanted = tuple(check_count(name, n) for n in (given if isinstance(given, tuple) else [given]))
        elif min(wanted) <= 0:
            raise UsageError(f"scale must be above 0, not {shown(given)}")
        if len(wanted) > 3:
            raise UsageError(f"{name} is (height, width) or (depth, height, width), not {shown(given)}")
        if len(wanted) == 3 and name == "scale" and wanted[0] != 1 and self.mode != "nearest":
            raise UsageError(f'only mode="nearest" can change the depth, but scale is {shown(given)}')
        self.keep("_wanted", wanted * 2 if len(wanted) == 1 else wanted)

    def lower(self, trace: Trace, random: Random) -> None:
        depth_axis = 0 if len(trace.shape) == 4 else 2
        sources = (trace.shape[depth_axis], *trace.shape[-3:-1])[-len(self._wanted) :]
        *depth, rows, columns = map(self._axis, sources, self._scalings(sources))
        filters: dict[str, Filter] = {"nearest": self.nearest_mode, "linear": "tent", "cubic": "cubic"}
        moves.resample(
            trace, Resample(rows, columns, filters[self.mode], self.cubic_coeff_a, self.exclude_outside)
        )
        if depth:
            self._resize_depth(trace, depth_axis, depth[0])

    def _resize_depth(self, trace: Trace, axis: int, depth: Axis) -> None:
        source = trace.shape[axis]
        if self.mode != "nearest":
            if depth.length != source:
                raise TFDataError(
                    f'only mode="nearest" can make {depth.length} of the {source} '
                    f"{'channels' if axis else 'frames'}; to keep them, give size as (height, width)"
                )
            return
        indices = tuple(depth.picked(self.nearest_mode, source).tolist())
        if indices == tuple(range(source)):
            return
        if trace.layout == "HW":
            raise TFDataError("the image has no third axis to resize")
        refuse_followers(trace)
        trace.add(Take(indices, axis))

    def _scalings(self, sources: tuple[int, ...]) -> list[_Scaling]:
        pairs = list(zip(self._wanted, sources))
        if self.size is None:
            return [(rounded_down(scale * source), scale, 1) for scale, source in pairs]
        if self.keep_aspect_ratio_policy == "stretch":
            return [(length, length, source) for length, source in pairs]
        new, old = (min if self.keep_aspect_ratio_policy == "not_larger" else max)(pairs, key=_ratio)
        return [(nearest(source * new / old), new, old) for source in sources]

    def _axis(self, source: int, scaling: _Scaling) -> Axis:
        length, new, old = scaling
        if not length:
            raise TFDataError(f"a scale of {new / old:g} leaves nothing of {source} pixels")
        mode, stretch = self.coordinate_transformation_mode, max(old / new, 1.0) if self.antialias else 1.0
        if length == 1 and mode in ("pytorch_half_pixel", "align_corners"):
            return Axis(1, source, 0, 1, stretch)
        if mode == "align_corners":
            return Axis(length, source - 1, 0, length - 1, stretch)
        start = {"asymmetric": 0, "tf_half_pixel_for_nn": old}.get(mode, old - new)
        if mode == "half_pixel_symmetric":
            # What the rounding of the length cuts off or adds is shared between the two ends.
            start += source * new - length * old
        return Axis(length, 2 * old, start, 2 * new, stretch)
