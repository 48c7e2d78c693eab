"""What you need to write a source, an output format or an operator of your own.

An operator's `lower` sees no values. It adds primitives, such as `View` and `Store`, to a `Trace`, and the
CPU or the GPU runs those. docs/extending.md is the guide. In their formulas, a level is a pixel's value on
the scale from 0 to 255, and the dtypes of `LEVELS` are uint8, int8, uint16, float16 and float32.

>>> from dataclasses import dataclass
>>> @dataclass(frozen=True)
... class Fade(extend.ImageAugmentation):
...     amount: extend.Scalar = extend.scalar((0, 0.5), low=0, high=1)
...
...     def lower(self, trace, random):
...         (amount,) = self.draw(trace.sample, random)
...         extend.scale_levels(trace, 1 - amount, 255 * amount)
>>> Fade(0.2)(np.full((1, 1, 3), 100, np.uint8))
array([[[131, 131, 131]]], dtype=uint8)
"""

from tfdata.audio.base import AudioOperator, SpectrogramOperator, WaveformOperator
from tfdata.core.random import Random as Random
from tfdata.formats.custom import Format, Source
from tfdata.image import moves
from tfdata.image.base import GeometricAugmentation, ImageAugmentation, ImageOperator, fill_values
from tfdata.image.colour import scale_levels
from tfdata.kernels.arrays import Combine, Reshape, Standardize, Store, Take, View
from tfdata.kernels.audio import Blank, Decibels, Mix, Preemphasis
from tfdata.kernels.patches import Erase
from tfdata.kernels.pixels import BoxBlur
from tfdata.kernels.pixels import PixelMap as PixelMap
from tfdata.kernels.pixels import Scatter as Scatter
from tfdata.kernels.resample import Axis, Resample
from tfdata.kernels.tones import AutoLevels as AutoLevels
from tfdata.kernels.tones import ColourMatrix, Lookup, Smooth
from tfdata.kernels.warp import Warp
from tfdata.operators.base import Augmentation, Operator
from tfdata.operators.parameters import Flag, Scalar, flag, scalar
from tfdata.operators.trace import Trace
from tfdata.pipeline.checking import check_resume
from tfdata.tensor.base import TensorOperator

# A name that is imported `as` itself is no longer public, and stays for the programs that use it.
__all__ = [
    "AudioOperator",
    "Augmentation",
    "Axis",
    "Blank",
    "BoxBlur",
    "ColourMatrix",
    "Combine",
    "Decibels",
    "Erase",
    "Flag",
    "Format",
    "GeometricAugmentation",
    "ImageAugmentation",
    "ImageOperator",
    "Lookup",
    "Mix",
    "Operator",
    "Preemphasis",
    "Resample",
    "Reshape",
    "Scalar",
    "Smooth",
    "Source",
    "SpectrogramOperator",
    "Standardize",
    "Store",
    "Take",
    "TensorOperator",
    "Trace",
    "View",
    "Warp",
    "WaveformOperator",
    "check_resume",
    "fill_values",
    "flag",
    "moves",
    "scalar",
    "scale_levels",
]
