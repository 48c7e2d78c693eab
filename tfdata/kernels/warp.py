"""Warps: each output pixel samples the input at a position that a formula gives."""

from typing import Literal, NamedTuple

from tfdata.kernels.program import DType, Shape


class Warp(NamedTuple):
    """(H, W, C) or (frames, H, W, C) to `height` × `width`. Every frame and channel moves alike.

    Output pixel (x, y) samples the input at (sx, sy), computed in float64. By `mapping`:

    - "affine", with parameters (a, b, c, d, e, f): (a*x + b*y + c, d*x + e*y + f).
    - "perspective", with three more, (g, h, i): those two, each divided by g*x + h*y + i.
    - "fish_eye": with u = 2x/W - 1, v = 2y/H - 1 and d = hypot(u, v), the fill where d > 1. Elsewhere
      g = (d + 1 - sqrt(1 - d²)) / (2d), or 0 at d = 0, and (floor((1 + u*g) * W/2), floor((1 + v*g) * H/2)).
    - "lens", with (strength, zoom): (u, v) is the offset from (W // 2, H // 2), r = strength * hypot(u, v) /
      hypot(W, H), g = atan(r) / r or 1 at r = 0, and the position is that centre + zoom * g * (u, v).
    - "jitter", with (k,): of `bits`, draw y*W + x of `Random(key).bits()`, i = (bits >> 32) * k >> 32 and
      j = (bits & 0xFFFFFFFF) * k >> 32. With b = (k - 1) // 2, (x + i - b, y + j - b), clamped to the image.

    Without `linear`, the pixel (floor(sx + 0.5), floor(sy + 0.5)) is copied, in any dtype. With it, the four
    pixels around the position are weighed, for the dtypes of `LEVELS`, and those outside read the nearest
    edge pixel. Either way the result is `fill` where (floor(sx + 0.5), floor(sy + 0.5)) is outside the input,
    so the picture does not fade into the fill, and a mask keeps the outline of its image.
    """

    mapping: Literal["affine", "fish_eye", "lens", "jitter", "perspective"]
    parameters: tuple[float, ...]
    height: int
    width: int
    linear: bool
    fill: tuple[float, ...] = (0.0,)
    """Stored values, not levels: one, or one for each channel."""
    key: int = 0

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return (*shape[:-3], self.height, self.width, shape[-1]), dtype
