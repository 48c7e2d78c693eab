"""Boxes, keypoints and masks, and how each follows its image."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, check_choice, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image.base import hold_channels_last, size_of
from tfdata.image.decoders import Decode
from tfdata.kernels.arrays import Take, View
from tfdata.kernels.headers import Encoded, image_format
from tfdata.kernels.resample import RADII, Resample
from tfdata.kernels.warp import Warp
from tfdata.operators.annotations import Annotation, Move, Pixels, compare_annotations
from tfdata.operators.base import Operator, check_name
from tfdata.operators.parameters import check_number
from tfdata.operators.trace import Trace, as_array
from tfdata.transform.stages import traits_of

Floats = NDArray[np.float64]

BOX_FORMATS = "ltrb", "xywh", "cxcywh", "tlbr"
_NORMALIZED_LIMIT = 1.5
"""A normalised coordinate past this is no rounding error."""
_SLIVER = 1e-3
"""A box thinner than this many pixels is what rounding left of one that lies outside."""
_ROUNDING = 1e-5


@dataclass(frozen=True)
class _Coordinates(Annotation):
    size_keys: tuple[str, str] | None = field(default=("height", "width"), kw_only=True)

    _is_normalized: ClassVar[bool]

    def check_units(self, normalized: bool) -> None:
        check_choice("normalized", normalized, (False, True))
        self.keep("_is_normalized", normalized)
        if self.size_keys is not None and len(_names("size_keys", self.size_keys)) != 2:
            raise UsageError(f"size_keys must name the entries (height, width), not {shown(self.size_keys)}")

    @property
    def survives_scaling(self) -> bool:
        return self._is_normalized

    def check_range(self, coordinates: NDArray[Any]) -> None:
        if self._is_normalized and (largest := np.abs(coordinates).max(initial=0)) > _NORMALIZED_LIMIT:
            raise TFDataError(f"declared as normalized, but a coordinate is {largest:g}; are they pixels?")

    def compare(self, sample: Sample, name: str, size: Pixels) -> None:
        if self.size_keys is None or not all(key in sample for key in self.size_keys):
            return
        height, width = (_numbers(sample[key], key).sum() for key in self.size_keys)
        turned = abs(height * size[0] - width * size[1]) < abs(height * size[1] - width * size[0]) / 2
        # Fractions survive a resized copy of the dataset, but not a quarter turn.
        if turned if self._is_normalized else (height, width) != size:
            advice = "if they ignore the EXIF orientation, decode with exif=False; " * bool(turned)
            raise TFDataError(
                f"the {self.noun} are for an image of {height:g} × {width:g}, not {size[0]} × {size[1]}; "
                f"{advice}size_keys=None turns this check off"
            )

    def units(self, size: Pixels) -> Floats:
        """The pixels in one unit of x and of y."""
        return np.array(size[::-1] if self._is_normalized else (1, 1), np.float64)

    def moved(self, points: Floats, name: str, move: Move) -> Floats:
        if move.matrix is None:
            raise UsageError(f"the {self.noun} {name!r} cannot follow this operator, which bends lines")
        matrix = np.reshape(move.matrix, (-1, 3))
        moved: Floats = (points[..., None, :] * matrix[:, :2]).sum(-1) + matrix[:, 2]
        return moved if len(matrix) == 2 else moved[..., :2] / moved[..., 2:]


@tagged("Boxes")
@dataclass(frozen=True)
class Boxes(_Coordinates):
    """Declares bounding boxes, which become a float32 (n, 4) array and follow the image from here on.

    - `key`: an entry of 4n numbers; or four entries of n numbers each, in the order of `format`, which are
      replaced by `out` ("boxes" by default).
    - `format`: "ltrb", "xywh", "cxcywh" or "tlbr". These are edges: the whole image is (0, 0, width, height).
    - `normalized`: whether they are fractions of the width and height.
    - `fields`: the entries with a row for each box. When a box goes, they lose its row.
    - `min_visible_fraction`: a box goes when a crop or warp leaves less than this share of it, or none.
    - `size_keys`: the entries, if present, that give the size of the image as it was annotated.

    Boxes are clipped to the image. Empty ones are dropped, and counted.
    """

    key: Any = "boxes"
    format: str = "ltrb"
    normalized: bool = False
    fields: Sequence[str] = ()
    min_visible_fraction: float = 0.0

    noun = "boxes"

    def check_names(self) -> None:
        if isinstance(self.key, str):
            super().check_names()
        elif len(_names("key", self.key)) != 4:
            raise UsageError(f"key must name one entry or four, not {shown(self.key)}")
        else:
            self.keep("out", "boxes" if self.out is None else self.out)
            check_name("out", self.out)

    def check(self) -> None:
        super().check()
        self.check_units(self.normalized)
        check_choice("format", self.format, BOX_FORMATS)
        check_number("min_visible_fraction", self.min_visible_fraction, 0, 1)
        self.keep("fields", tuple(dict.fromkeys(_names("fields", self.fields))))

    def check_earlier(self, earlier: Sequence[Any]) -> None:
        """Also refuse to call boxes by another format, unless a stage since may have rewritten them."""
        super().check_earlier(earlier)
        units = {"format": self.format, "normalized": self.normalized}
        for stage in reversed(earlier):
            if not isinstance(stage, Operator):
                if (mentioned := traits_of(stage).mentions) is None or self.key in mentioned:
                    return
                continue
            if stage.target != self.key:
                continue
            held = {name: getattr(stage, name, None) for name in units}
            if stage.has_kernel or not units:
                return
            if any(held[name] not in (None, units[name]) for name in units):
                raise UsageError(
                    f"{self.key!r} is declared already, and declaring it again converts nothing; write "
                    f"ConvertBoxes({self.format!r}, normalized={self.normalized})",
                    stage="Boxes",
                )
            units = {name: value for name, value in units.items() if held[name] is None}

    def apply(self, sample: Sample, random: Random) -> None:
        if isinstance(self.key, str):
            boxes = _numbers(sample[self.key], self.key)
        else:
            columns = [_numbers(sample[name], name) for name in self.key]
            for name in set(self.key):
                del sample[name]
            if len({column.size for column in columns}) > 1:
                raise TFDataError(f"the four lists differ in length: {[column.size for column in columns]}")
            boxes = np.stack([column.ravel() for column in columns], axis=1)
        if boxes.size % 4 or (boxes.size and boxes.ndim > 1 and boxes.shape[1:] != (4,)):
            raise TFDataError(f"expected four numbers for each box, found the shape {boxes.shape}")
        self.check_range(boxes)
        self.declare(sample, boxes.reshape(-1, 4).astype(np.float32), None, 0)
        for name in self.fields:
            _check_rows(sample, name, boxes.size // 4)
            sample.describe(name, ragged_axis=0)
        _compare_if_decoded(sample, self.image)

    def renamed(self, old: str, new: str, keep: bool) -> Self:
        if old not in self.fields:
            return self
        return replace(self, fields=[*(name for name in self.fields if keep or name != old), new])

    def corners(self, boxes: NDArray[Any], size: Pixels) -> Floats:
        """Boxes as (n, 2, 2): the top left and bottom right (x, y), in pixels."""
        corners = np.array(boxes, np.float64).reshape(-1, 2, 2)
        if self.format == "cxcywh":
            corners[:, 0] -= corners[:, 1] / 2
        if self.format.endswith("wh"):
            corners[:, 1] += corners[:, 0]
        return (corners[..., ::-1] if self.format == "tlbr" else corners) * self.units(size)

    def written(self, corners: Floats, size: Pixels) -> NDArray[np.float32]:
        """The reverse of `corners`."""
        corners = corners / self.units(size)
        if self.format.endswith("wh"):
            corners[:, 1] -= corners[:, 0]
        if self.format == "cxcywh":
            corners[:, 0] += corners[:, 1] / 2
        return (corners[..., ::-1] if self.format == "tlbr" else corners).reshape(-1, 4).astype(np.float32)

    def compare(self, sample: Sample, name: str, size: Pixels) -> None:
        super().compare(sample, name, size)
        corners = self.corners(sample[name], size)
        if (corners[:, 1] < corners[:, 0]).any():
            box = sample[name][(corners[:, 1] < corners[:, 0]).any(axis=1)][0].tolist()
            raise TFDataError(f"as {self.format!r}, the box {box} has a negative size; is that its format?")
        if not self.normalized and corners.size and 0 < corners.max() <= 1 and min(size) > 8:
            raise TFDataError(
                "every box lies within the first pixel; if they are fractions, pass normalized=True"
            )
        clipped = np.clip(corners, 0, size[::-1])
        kept: Any = (clipped[:, 1] - clipped[:, 0] > _SLIVER).all(axis=1)
        changed: Any = (np.abs(clipped - corners) > _ROUNDING * max(size)).any(axis=(1, 2))
        note("boxes clipped to their image", int((changed & kept).sum()))
        note("empty boxes dropped", int((~kept).sum()))
        if changed.any():
            sample[name] = np.where(changed[:, None], self.written(clipped, size), sample[name])
        self.keep_rows(sample, name, kept)

    def move(self, sample: Sample, name: str, move: Move) -> None:
        corners = self.corners(sample[name], move.old)
        crossed = np.stack([corners[:, :, 0], corners[:, ::-1, 1]], axis=-1)
        points = self.moved(np.concatenate([corners, crossed], axis=1), name, move)
        hull = np.stack([points.min(axis=1), points.max(axis=1)], axis=1)
        clipped = np.clip(hull, 0, move.new[::-1])
        sides, whole = clipped[:, 1] - clipped[:, 0], (hull[:, 1] - hull[:, 0]).prod(axis=1)
        visible = sides.prod(axis=1) >= (self.min_visible_fraction - _ROUNDING) * whole
        sample[name] = self.written(clipped, move.new)
        self.keep_rows(sample, name, (sides > _SLIVER).all(axis=1) & visible)

    def keep_rows(self, sample: Sample, name: str, kept: NDArray[np.bool_]) -> None:
        """Drop from the boxes and all their fields the rows that are not `kept`."""
        if kept.all():
            return
        _warn_of_unlisted(sample, name, self.fields)
        rows = np.flatnonzero(kept)
        sample[name] = sample[name][rows]
        for each in filter(sample.__contains__, self.fields):
            _check_rows(sample, each, len(kept))
            value = sample[each]
            if type(value) is Trace:
                value.add(Take(tuple(rows.tolist()), 0))
            else:
                sample[each] = (
                    [value[row] for row in rows] if isinstance(value, list | tuple) else value[rows]
                )


@tagged("Keypoints")
@dataclass(frozen=True)
class Keypoints(_Coordinates):
    """Declares points, which become a float32 array and follow the image from here on.

    - `format`: "xy", or "xyv" with a visibility that becomes 0 when the point leaves the image. Points are
      never dropped or clipped.
    - `per_object`: the points of one object. The shape is then (objects, per_object, 2 or 3), so that the
      entry can be one of the `fields` of `Boxes` declared after it. Otherwise a flat entry becomes (points, 2
      or 3).
    - `flip_pairs`: pairs of points that trade places in a mirror, such as the two eyes. By default they are
      those of the entry `<key>_flip_pairs`, which `from_coco` and `from_yolo` give.
    - `pixel_indices`: whether (0, 0) is the centre of the first pixel. By default it is its corner, as for
      boxes.
    """

    key: str = "keypoints"
    format: str = "xy"
    normalized: bool = False
    per_object: int | None = None
    flip_pairs: Sequence[tuple[int, int]] = ()
    pixel_indices: bool = False

    noun = "keypoints"

    def check(self) -> None:
        super().check()
        self.check_units(self.normalized)
        check_choice("format", self.format, ("xy", "xyv"))
        check_choice("pixel_indices", self.pixel_indices, (False,) if self.normalized else (False, True))
        if self.per_object is not None:
            check_count("per_object", self.per_object)
        pairs: Any = self.flip_pairs
        if not isinstance(pairs, tuple) or not all(
            isinstance(pair, tuple) and len(pair) == 2 for pair in pairs
        ):
            raise UsageError(f"flip_pairs must be pairs of indices, not {shown(pairs)}")
        indices = [check_count("an index in flip_pairs", index, 0) for pair in pairs for index in pair]
        if len(set(indices)) < len(indices):
            raise UsageError("a point occurs twice in flip_pairs")

    def apply(self, sample: Sample, random: Random) -> None:
        points = _numbers(sample[self.key], self.key)
        row = (len(self.format),) if self.per_object is None else (self.per_object, len(self.format))
        if points.ndim < 2 or points.shape[-len(row) :] != row:
            fits = points.ndim < 2 or not points.size or points.shape[1:] == (np.prod(row),)
            if points.size % np.prod(row) or not fits:
                raise TFDataError(f"expected rows of shape {row}, found the shape {points.shape}")
            points = points.reshape(-1, *row)
        operator, given = self, sample.get(f"{self.key}_flip_pairs")
        if given is not None and not self.flip_pairs:
            if points.ndim < 3 and self.per_object is None and points.size:
                raise TFDataError(
                    "these points have flip pairs, so pass per_object, the points of one object"
                )
            operator = _with_flip_pairs(self, tuple(np.ravel(given).tolist()))
        if (
            operator.flip_pairs
            and (self.flip_pairs or points.size)
            and max(map(max, operator.flip_pairs)) >= points.shape[-2]
        ):
            raise TFDataError(f"flip_pairs goes past the {points.shape[-2]} points that there are")
        self.check_range(points[..., :2])
        operator.declare(sample, points.astype(np.float32), None, 0)
        _compare_if_decoded(sample, self.image)

    def positions(self, points: NDArray[Any], size: Pixels) -> Floats:
        """(x, y) in pixels from the image's corner."""
        positions: Floats = points[..., :2] * self.units(size) + 0.5 * self.pixel_indices
        return positions

    def move(self, sample: Sample, name: str, move: Move) -> None:
        points = np.array(sample[name], np.float32)
        moved = self.moved(self.positions(points, move.old), name, move)
        points[..., :2] = (moved - 0.5 * self.pixel_indices) / self.units(move.new)
        if self.format == "xyv":
            points[..., 2] *= ((moved > -_SLIVER) & (moved < np.add(move.new[::-1], _SLIVER))).all(axis=-1)
        assert move.matrix is not None
        if (
            self.flip_pairs
            and points.size
            and np.linalg.det(np.reshape((*move.matrix, 0, 0, 1)[:9], (3, 3))) < 0
        ):
            for left, right in self.flip_pairs:
                points[..., [left, right], :] = points[..., [right, left], :]
        sample[name] = points


@lru_cache(maxsize=16)
def _with_flip_pairs(points: Keypoints, indices: tuple[int, ...]) -> Keypoints:
    return replace(points, flip_pairs=tuple(zip(indices[::2], indices[1::2])))


@tagged("Masks")
@dataclass(frozen=True)
class Masks(Annotation):
    """Declares a mask, which follows the image from here on. Its values are never mixed.

    The entry is an array of any dtype: (H, W), (H, W, C), or (n, H, W) with a mask for each object or frame.
    It may also be an encoded image, or a list of them, which gives palette indices. Where a crop or warp
    reaches outside the image, the mask holds `fill`.
    """

    key: str = "mask"
    fill: float = 0

    noun = "masks"

    def check(self) -> None:
        super().check()
        check_number("fill", self.fill)

    def apply(self, sample: Sample, random: Random) -> None:
        value, info = sample[self.key], sample.info_of(self.key)
        if isinstance(value, bytes | bytearray | memoryview):
            self.declare(sample, _decoded_mask(value), "HW", None)
        elif isinstance(value, list) and all(
            isinstance(each, bytes | bytearray | memoryview) for each in value
        ):
            masks = [_decoded_mask(each) for each in value]
            if len({mask.shape for mask in masks}) > 1:
                raise TFDataError("the masks differ in size")
            self.declare(sample, np.stack(masks) if masks else np.zeros((0, 0, 0), np.uint8), "FHW", 0)
        else:
            self.declare(sample, as_array(value, self.key), info.layout, info.ragged_axis)
        _compare_if_decoded(sample, self.image)

    def compare(self, sample: Sample, name: str, size: Pixels) -> None:
        mask, layout = sample[name], sample.info[name].layout
        if mask.ndim == 3 and not len(mask):
            mask = sample[name] = np.zeros((0, *size), mask.dtype)
        if mask.dtype.kind in "iu" and (
            self.fill % 1 or not np.iinfo(mask.dtype).min <= self.fill <= np.iinfo(mask.dtype).max
        ):
            raise UsageError(f"a mask of {mask.dtype} cannot hold fill={self.fill}")
        layouts = (
            [layout] if layout else {2: ["HW"], 3: ["FHW", "HWC"], 4: ["FHWC", "FCHW"]}.get(mask.ndim, [])
        )
        for each in layouts:
            if (mask.shape[each.index("H")], mask.shape[each.index("W")]) == size:
                sample.describe(name, layout=each, ragged_axis=0 if each == "FHW" else None)
                return
        raise TFDataError(f"the mask has the shape {mask.shape}, but its image is {size[0]} × {size[1]}")

    def move(self, sample: Sample, name: str, move: Move) -> None:
        mask = Trace.of(sample, name, name)
        hold_channels_last(mask)
        if mask.shape[-3:-1] != move.old:
            raise TFDataError(
                f"the mask's size is {mask.shape[-3:-1]}, but its image's {move.old}", field=name
            )
        primitive, fill = move.primitive, (float(self.fill),)
        if isinstance(primitive, Resample):
            picks = primitive.filter not in RADII
            mask.add(primitive if picks else Resample(primitive.rows, primitive.columns, "round_prefer_ceil"))
        elif isinstance(primitive, Warp):
            mask.add(primitive._replace(linear=False, fill=fill))
        elif isinstance(primitive, list):
            for indices, axis in primitive:
                mask.add(Take(indices, len(mask.shape) + axis))
        else:
            frames = mask.shape[:-3]
            shape = (*frames, *move.new, mask.shape[-1])
            starts, steps = (
                (0,) * len(frames) + primitive.starts[-3:],
                (1,) * len(frames) + primitive.steps[-3:],
            )
            mask.add(View(shape, tuple(range(len(shape))), starts, steps, primitive.fill and fill))


_DECODE_MASK = {False: Decode(mode="INDEX"), True: Decode(mode="INDEX", dtype="uint16")}


def _decoded_mask(data: Encoded) -> Any:
    """A PNG of 16 bits, as maps of instances often are, keeps them."""
    is_deep = image_format(data) == "PNG" and data[24:25] == b"\x10"
    return _DECODE_MASK[is_deep](data)[..., 0]


def _compare_if_decoded(sample: Sample, name: str) -> None:
    if (size := size_of(sample, name)) is not None:
        compare_annotations(sample, name, size)


def _names(parameter: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{parameter} must be a list of entry names, not {shown(names)}")
    return tuple(names)


def _numbers(value: Any, name: str) -> Floats:
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise TFDataError(f"expected numbers, found {shown(value)}", field=name) from error
    if not np.isfinite(numbers).all():
        raise TFDataError(f"expected finite numbers, found {shown(value)}", field=name)
    return numbers


def _warn_of_unlisted(sample: Sample, boxes: str, fields: Sequence[str]) -> None:
    for name, value in sample.items():
        is_list = not fields and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1)
        are_poses = f"{name}_flip_pairs" in sample and name not in fields
        if (is_list or are_poses) and name != boxes and len(value) == len(sample[boxes]) > 1:
            advice = f"if it has a row for each box, declare Boxes(fields=[{name!r}])"
            message = f"a box was dropped, but {name!r} keeps all its rows; {advice}"
            warnings.warn(message, TFDataWarning, stacklevel=1)


def _check_rows(sample: Sample, name: str, boxes: int) -> None:
    value = sample[name]
    rows = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())[:1]
    if rows != (boxes,):
        found = f"{rows[0]} rows" if rows else shown(value)
        raise TFDataError(f"expected a row for each of the {boxes} boxes, found {found}", field=name)
