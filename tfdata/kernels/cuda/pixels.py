"""Plans for colour maps, blur and stamps."""

import math

from tfdata.kernels.cuda.arrays import floats
from tfdata.kernels.cuda.schedule import Array, Kernel, kind_of
from tfdata.kernels.cuda.scheduler import Scheduler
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


def pixel_map(primitive: PixelMap, source: Array, out: Array, scheduler: Scheduler) -> None:
    function, parameters, key = primitive
    how = _FUNCTIONS.index(function), floats(parameters, scheduler).address, key
    scheduler.launch(_PIXEL_MAP, math.prod(source.shape[:-1]), *_image_fields(source, out), *how)


def box_blur(primitive: BoxBlur, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, (height, width, channels) = math.prod(source.shape), source.shape[-3:]
    between, kind = scheduler.scratch(count * FLOAT32.itemsize), kind_of(FLOAT32)
    across, down = (width, channels, primitive.size), (height, width * channels, primitive.size)
    scheduler.launch(_BLUR_AXIS, count, source.address, between, count, source.kind, kind, *across)
    scheduler.launch(_BLUR_AXIS, count, between, out.address, count, kind, out.kind, *down)


def scatter(primitive: Scatter, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, key, height, width, pattern, colour = primitive
    area = math.prod(source.shape[-3:-1])
    layer = scheduler.scratch(area * _LAYER_CELL_BYTES)
    stamps = count, height, width, pattern is not None, scheduler.constant(pattern or b"")
    job = *_image_fields(source, out), layer, *stamps, floats(colour, scheduler).address, key
    scheduler.launch(_CLEAR_LAYER, area, *job)
    scheduler.launch(_STAMP_LAYER, count * height * width, *job)
    scheduler.launch(_ADD_LAYER, math.prod(source.shape), *job)
