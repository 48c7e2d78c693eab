"""What you need to write a source, an output format or an operator of your own. See docs/extending.md."""

from tfdata.audio.base import AudioOperator, SpectrogramOperator, WaveformOperator
from tfdata.core.random import Random
from tfdata.formats.custom import Format, Source
from tfdata.image import moves
from tfdata.image.base import GeometricAugmentation, ImageAugmentation, ImageOperator, fill_values
from tfdata.image.colour import scale_levels
from tfdata.kernels.arrays import Combine, Reshape, Standardize, Store, Take, View
from tfdata.kernels.audio import Blank, Decibels, Mix, Preemphasis
from tfdata.kernels.patches import Erase
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.resample import Axis, Resample
from tfdata.kernels.tones import AutoLevels, ColourMatrix, Lookup, Smooth
from tfdata.kernels.warp import Warp
from tfdata.operators.base import Augmentation, Operator
from tfdata.operators.parameters import Flag, Scalar, flag, scalar
from tfdata.operators.trace import Trace
from tfdata.pipeline.checking import check_resume
from tfdata.tensor.base import TensorOperator

__all__ = [
    "AudioOperator",
    "Augmentation",
    "AutoLevels",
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
    "PixelMap",
    "Preemphasis",
    "Random",
    "Resample",
    "Reshape",
    "Scalar",
    "Scatter",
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
