"""YOLO's mosaic: four records as one."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, cycle, product
from typing import Any, ClassVar

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import KEY, Sample, copy_of
from tfdata.image import moves
from tfdata.image.annotations import Boxes, Keypoints, Masks
from tfdata.image.base import (
    ImageOperator,
    Size,
    check_result_size,
    check_size,
    fill_values,
    hold_channels_last,
)
from tfdata.image.windows import nearest
from tfdata.kernels.arrays import View
from tfdata.kernels.patches import Paste
from tfdata.kernels.program import Shape
from tfdata.operators.annotations import Move, followers, move_followers
from tfdata.operators.parameters import Scalar, check_numbers, scalar
from tfdata.operators.trace import Trace, as_array
from tfdata.transform.stages import GATHERED, gathered


@tagged("Mosaic")
@dataclass(frozen=True)
class Mosaic(ImageOperator):
    """Makes one record of each four, whose pictures meet at one point of a canvas of `size`.

    Each picture is resized to fit half the canvas's height and width, keeping its aspect ratio, and what
    passes the edge is cut off. The point lies at `x_fraction` and `y_fraction` of the canvas. `fill` is the
    level (0 to 255, or one for each channel) of the rest. Fewer than four records at the end are used in
    turn.

    Boxes with their `fields`, keypoints and masks are put together. `__key__` joins the keys with "+". Any
    other entry describes only one of the four, and is left out. As a function, it takes a list of samples.
    """

    size: Size
    x_fraction: Scalar = scalar((0.25, 0.75), low=0, high=1)
    y_fraction: Scalar = scalar((0.25, 0.75), low=0, high=1)
    _: KW_ONLY
    fill: float | tuple[float, ...] = 114
    interpolation: str = "triangular"

    gathers = 4
    channels = None
    any_dtype = starts_step = True
    geometry = "moves"
    _size: ClassVar[tuple[int, int]]
    _fill: ClassVar[tuple[float, ...]]

    def check(self) -> None:
        self.keep("_size", check_size("size", self.size))
        self.keep("_fill", check_numbers("fill", self.fill))
        check_choice("interpolation", self.interpolation, moves.INTERPOLATIONS)
        if min(self._size) < 2:
            raise UsageError(f"size must be at least 2, not {self.size}")

    @property
    def entry_to_upload(self) -> None:
        """Records that were gathered stay wherever the work before left them."""

    def __call__(self, value: Any, **options: Any) -> Any:
        if isinstance(value, Sequence) and 0 < len(value) <= 4 and isinstance(value[0], Mapping):
            value = gathered(value[0], *map(copy_of, value[1:]))
        return super().__call__(value, **options)

    def apply(self, sample: Sample, random: Random) -> None:
        if GATHERED not in sample:
            raise UsageError(
                "it takes four records; use it in a Pipeline, or call it alone on a list of samples"
            )
        check_result_size(*self._size)
        records = [sample, *sample.pop(GATHERED)]
        across, down = self.draw(sample, random)
        # No picture may be left without a pixel.
        y, x = (min(max(round(f * n), 1), n - 1) for f, n in zip((down, across), self._size))
        tiles, corners = [], []
        for record, (is_below, is_right) in zip(cycle(records), product((False, True), repeat=2)):
            try:
                tiles.append(self.open(record.copy()))
                corners.append(self._place(tiles[-1], y, x, is_below, is_right))
            except TFDataError as error:
                raise error.at(record.origin, key=record.key) from None
        made = self._joined(tiles, corners)
        if KEY in sample:
            made[KEY] = "+".join(str(record.key) for record in records)
        sample.clear()
        sample.update(made)
        sample.info = {name: info for name, info in tiles[0].sample.info.items() if name in made}
        for trace in (value for value in made.values() if type(value) is Trace):
            trace.sample = sample

    def _place(self, tile: Trace, y: int, x: int, is_below: bool, is_right: bool) -> tuple[int, int]:
        """Resize and cut one picture, and give its top and left on the canvas."""
        (rows, columns), (old_height, old_width) = self._size, tile.shape[-3:-1]
        scale = min(rows // 2 / old_height, columns // 2 / old_width)
        height, width = nearest(old_height * scale) or 1, nearest(old_width * scale) or 1
        moves.resize(tile, height, width, self.interpolation)
        top, left = y if is_below else y - height, x if is_right else x - width
        moves.crop_overlap(tile, -top, -left, rows, columns)
        top, left, old = max(top, 0), max(left, 0), (tile.shape[-3], tile.shape[-2])
        # The masks stay as small as their picture, and are pasted as it is.
        move_followers(tile, old, lambda: Move(old, self._size, (1, 0, left, 0, 1, top), []))
        return top, left

    def _joined(self, tiles: list[Trace], corners: list[tuple[int, int]]) -> dict[str, Any]:
        first, declared = tiles[0], dict(followers(tiles[0]))
        if any(dict(followers(tile)) != declared for tile in tiles):
            raise UsageError("the records differ in their boxes, masks or keypoints")
        made = {self._target: self._pasted(tiles, corners, fill_values(self._fill, first), False)}
        fields = [name for each in declared.values() if isinstance(each, Boxes) for name in each.fields]
        for name in (name for name in dict.fromkeys([*declared, *fields]) if name in first.sample):
            if isinstance(masks := declared.get(name), Masks):
                traces = [Trace.of(tile.sample, name, name) for tile in tiles]
                are_objects = name in fields or (traces[0].layout == "FHW" and len(first.shape) == 3)
                made[name] = self._pasted(traces, corners, (float(masks.fill),), are_objects)
            else:
                made[name] = _in_a_row(
                    [_by_object(tile.sample[name], declared.get(name)) for tile in tiles], name
                )
        return made

    def _pasted(
        self, tiles: list[Trace], corners: list[tuple[int, int]], fill: tuple[float, ...], are_objects: bool
    ) -> Any:
        """The first of `tiles`, with the others on its canvas. Masks of objects each keep their own frame."""
        for tile in tiles:
            hold_channels_last(tile)
        first = tiles[0]
        if len(kinds := {_kind(tile, are_objects) for tile in tiles}) > 1:
            raise UsageError(f"the records differ: {' and '.join(sorted(kinds))}", field=first.name)
        frames: Shape = first.shape[:-3]
        starts = [(*(0,) * len(frames), top, left, 0) for top, left in corners]
        if are_objects:
            *firsts, total = accumulate((tile.shape[0] for tile in tiles), initial=0)
            frames, starts = (total,), [(frame, *start[1:]) for frame, start in zip(firsts, starts)]
        patches = tuple([tile.value() for tile in tiles[1:]])
        first.add(View.window(tuple([-n for n in starts[0]]), (*frames, *self._size, first.shape[-1]), fill))
        first.add(Paste(patches, tuple(starts[1:])))
        return first


def _kind(tile: Trace, are_objects: bool) -> str:
    frames = "" if are_objects or len(tile.shape) == 3 else f" in {tile.shape[0]} frames"
    manner = ", BGR" * tile.bgr + f", normalised by {tile.normalization}" * bool(tile.normalization)
    return f"{tile.shape[-1]} channels of {tile.dtype}{frames}{manner}"


def _by_object(value: Any, declared: Any) -> Any:
    """The points of a lone object get an axis of objects, so that each is still mirrored by itself."""
    is_of_objects = isinstance(declared, Keypoints) and (declared.per_object or declared.flip_pairs)
    return value[None] if is_of_objects and value.ndim == 2 else value


def _in_a_row(values: list[Any], name: str) -> Any:
    if all(isinstance(value, list | tuple) for value in values):
        return [row for value in values for row in value]
    arrays = [value if isinstance(value, np.ndarray) else as_array(value, name) for value in values]
    # An empty list has no dtype of its own, and must not turn whole labels into floats.
    return np.concatenate([array for array in arrays if len(array)] or arrays[:1])
