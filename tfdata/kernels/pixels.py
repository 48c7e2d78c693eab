"""Primitives that change colours and keep the shape.

They take (H, W, C) or (frames, H, W, C), with 1 or 3 channels and a dtype of `LEVELS`, and treat every frame
alike. Formulas are in levels p, from 0 to 255, and every result is clamped to that range. `BoxBlur` is the
exception: it takes up to 4 channels, works on stored values and does not clamp.
"""

from typing import Literal, NamedTuple

from tfdata.kernels.program import DType, Shape


class PixelMap(NamedTuple):
    """A function of each pixel and its position (x, y). By `function`, with its parameters:

    - "gamma" (gamma,): 255 * (max(p, 0) / 255) ** gamma.
    - "vignette" (intensity,): p * exp(-intensity * d² / (4R²)), where d is the distance to (W // 2, H // 2)
      and R = max(W // 2, H // 2, 1).
    - "fog" (f,): gain * p + offset, chosen by m = floor(mean of the pixel's rint(p)). Up to 85: 1.5 + f² and
      (126f, 130f, 134f). From 170 to 239: 1.5 + f and (3f, 7f, 11f). Otherwise 1.5 + f ** 1.5 and
      (20 + 96f, 20 + 100f, 104f). One channel takes the first offset.
    - "salt_pepper" (salt_below, noise_below, salt_level, pepper_level): with `bits` as draw y*W + x of
      `Random(key).bits()`, all channels become salt_level if bits >> 40 < salt_below, or else pepper_level if
      bits >> 40 < noise_below. The two limits are whole numbers up to 2²⁴, which float32 holds exactly.
      Other pixels keep their stored value, unclamped.
    - "hsv" (degrees, factor, alpha, beta), for RGB only: in the hexcone model, add `degrees` to the hue and
      multiply the saturation by `factor`, up to 1. Then alpha * p + beta. Input is first clamped to [0, 255].
    """

    function: Literal["gamma", "vignette", "fog", "salt_pepper", "hsv"]
    parameters: tuple[float, ...]
    key: int = 0

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class BoxBlur(NamedTuple):
    """The mean of the `size` × `size` pixels around each, with the edges repeated.

    `size` is odd, from 3 to 255, and may exceed the image.
    """

    size: int

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class Scatter(NamedTuple):
    """Stamps `copies` of a pattern on an empty layer, then adds layer * colour[channel] to the levels.

    For stamp n, with `bits` as draw n of `Random(key).bits()`, the top left corner is at
    x = (bits >> 32) * W >> 32 and y = (bits & 0xFFFFFFFF) * H >> 32. It is left out unless
    x + width < W and y + height < H.
    """

    copies: int
    key: int
    height: int
    width: int
    pattern: bytes | None
    """height * width values, row by row, that add up where stamps overlap. `None` sets the layer to 1."""
    colour: tuple[float, ...]
    """One number for each channel, none of them negative."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype
