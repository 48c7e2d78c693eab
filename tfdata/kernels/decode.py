"""Decoding an image, or only the part of it that later primitives read."""

from typing import Any, Literal, NamedTuple

from tfdata.kernels.arrays import View
from tfdata.kernels.headers import ImageHeader
from tfdata.kernels.program import DType, Shape, merges

Mode = Literal["RGB", "BGR", "GRAY", "INDEX"]
SEVERAL_FRAMES = "images with several frames, of which only the first was decoded"


class DecodeImage(NamedTuple):
    """Bytes to a window of the stored pixels, as (H, W, C). It is always the first of its program.

    The EXIF orientation is not applied: a `View` follows where one is needed. A file that is cut short is a
    `TFDataError` wherever the window lies; other damage may go unseen outside the window.
    """

    header: ImageHeader
    mode: Mode
    """"GRAY" is the luma and "INDEX" the palette indices, in one channel."""
    dtype: DType
    """uint8 or uint16."""
    eighths: int
    """8, except that a JPEG may be scaled inside the decoder to ceil(size * eighths / 8), from 1 to 8."""
    top: int
    left: int
    height: int
    width: int

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return (self.height, self.width, 3 if self.mode in ("RGB", "BGR") else 1), self.dtype

    def narrowed(self, top: int, left: int, height: int, width: int) -> "DecodeImage":
        """The decoding of a window of this one's result."""
        return DecodeImage(*self[:4], self.top + top, self.left + left, height, width)


def upright_view(shape: Shape, orientation: int) -> View:
    """What turns an (H, W, C) image upright, given its EXIF orientation."""
    axes = (1, 0, 2) if orientation > 4 else (0, 1, 2)
    flips = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7), False
    return View.flipping(tuple([shape[axis] for axis in axes]), flips)._replace(axes=axes)


@merges(DecodeImage, View)
def _decode_only_the_view(primitives: list[Any], view: View, shape: Shape) -> bool:
    lengths, axes, starts, steps, fill = view
    if fill is not None or 0 in lengths:
        return False
    if axes == (0, 1, 2) and steps == (1, 1, 1) and lengths[2] == shape[2]:
        primitives[-1] = primitives[-1].narrowed(starts[0], starts[1], lengths[0], lengths[1])
        return True
    y, x = axes.index(0), axes.index(1)
    top, left = (starts[k] if steps[k] == 1 else starts[k] - lengths[k] + 1 for k in (y, x))
    primitives[-1] = primitives[-1].narrowed(top, left, lengths[y], lengths[x])
    moved = tuple([start - (top, left, 0)[axis] for axis, start in zip(axes, starts)])
    primitives.append(view._replace(starts=moved))
    return True
