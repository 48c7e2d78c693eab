"""Plans for colour maps, blur and stamps."""

import math

from tfdata.kernels.cuda.arrays import floats
from tfdata.kernels.cuda.plan import Array, Kernel, kind_of
from tfdata.kernels.cuda.planner import Planner
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.program import FLOAT32

_FUNCTIONS = ("gamma", "vignette", "fog", "salt_pepper", "hsv")
_IMAGE_FIELDS = "PPqqqqq"
_LAYER_CELL_BYTES = 4

_PIXEL_MAP = Kernel("pixels", "pixel_map", _IMAGE_FIELDS + "qPQ")
_BLUR_AXIS = Kernel("pixels", "blur_axis", "PPqqq qqq")
_CLEAR_LAYER, _STAMP_LAYER, _ADD_LAYER = (
    Kernel("pixels", name, _IMAGE_FIELDS + "P qqqq PPQ")
    for name in ("clear_layer", "stamp_layer", "add_layer")
)


def _image_fields(source: Array, out: Array) -> tuple[int, ...]:
    return source.address, out.address, math.prod(source.shape[:-1]), source.kind, *source.shape[-3:]


def pixel_map(primitive: PixelMap, source: Array, out: Array, planner: Planner) -> None:
    function, parameters, key = primitive
    how = _FUNCTIONS.index(function), floats(parameters, planner).address, key
    planner.launch(_PIXEL_MAP, math.prod(source.shape[:-1]), *_image_fields(source, out), *how)


def box_blur(primitive: BoxBlur, source: Array, out: Array, planner: Planner) -> None:
    count, (height, width, channels) = math.prod(source.shape), source.shape[-3:]
    between, kind = planner.scratch(count * FLOAT32.itemsize), kind_of(FLOAT32)
    across, down = (width, channels, primitive.size), (height, width * channels, primitive.size)
    planner.launch(_BLUR_AXIS, count, source.address, between, count, source.kind, kind, *across)
    planner.launch(_BLUR_AXIS, count, between, out.address, count, kind, out.kind, *down)


def scatter(primitive: Scatter, source: Array, out: Array, planner: Planner) -> None:
    count, key, height, width, pattern, colour = primitive
    area = math.prod(source.shape[-3:-1])
    layer = planner.scratch(area * _LAYER_CELL_BYTES)
    stamps = count, height, width, pattern is not None, planner.constant(pattern or b"")
    job = *_image_fields(source, out), layer, *stamps, floats(colour, planner).address, key
    planner.launch(_CLEAR_LAYER, area, *job)
    planner.launch(_STAMP_LAYER, count * height * width, *job)
    planner.launch(_ADD_LAYER, math.prod(source.shape), *job)
