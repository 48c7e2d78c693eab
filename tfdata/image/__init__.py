"""Decoding and augmenting images.

An image is an array of (height, width, channels), as uint8 unless it has been converted. Channels may also
come first, and frames before both. An operator keeps the dtype, the layout and the size, unless it says
otherwise. A level is a value on the scale from 0 to 255, whatever the dtype, and in a formula p is a level.

Every operator takes `key`, the entry to work on, and `out`, another name for the result. The argument `p` is
the probability that it is applied. A `Scalar` is a number, a range (low, high) to draw from for each sample,
or one of the classes in `operators`. Give operators to `Pipeline.transform`, or call them:

>>> scenes = Pipeline.from_coco("testdata/scenes/instances.json")
>>> boxes = image.Boxes(format="xywh", fields=["labels", "areas", "is_crowd"])
>>> scenes.transform(image.Decode(), boxes, image.Resize((48, 64)), image.Flip())[0]["image"].shape
(48, 64, 3)
>>> image.Flip(horizontal=1)(np.array([[1, 2, 3]], np.uint8))
array([[3, 2, 1]], dtype=uint8)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tfdata.image.annotations import Boxes, Keypoints, Masks
from tfdata.image.conversion import IMAGENET_MEAN, IMAGENET_STD, Convert, Normalize
from tfdata.image.crops import (
    CenterCrop,
    Crop,
    CropFixed,
    CropRoi,
    Flip,
    RandomCrop,
    RandomResizedCrop,
    SsdRandomCrop,
)
from tfdata.image.decoders import Decode, DecodeRandomCrop, DecodeRaw, DecodeSlice
from tfdata.image.resizing import Resize, ResizeOnnx
from tfdata.operators.containers import Compose, OneOf

if TYPE_CHECKING:
    from tfdata.image.box_formats import ConvertBoxes
    from tfdata.image.colour import (
        Blend,
        Brightness,
        ColorTemp,
        ColorTwist,
        Contrast,
        Exposure,
        Gamma,
        Hue,
        Phase,
        Saturation,
    )
    from tfdata.image.compositions import (
        CropMirrorNormalize,
        CropResize,
        ResizeCropMirror,
        ResizeMirrorNormalize,
    )
    from tfdata.image.effects import Blur, Fog, GaussianBlur, Jitter, Pixelate, Rain, Snow, SnpNoise, Vignette
    from tfdata.image.encoders import Encode, Reencode
    from tfdata.image.erasing import RandomErasing
    from tfdata.image.mixing import CutMix, MixUp
    from tfdata.image.mosaic import Mosaic
    from tfdata.image.padding import Pad
    from tfdata.image.policies import AutoAugment, RandAugment, TrivialAugment
    from tfdata.image.projections import Perspective, RandomAffine
    from tfdata.image.tones import (
        AutoContrast,
        ColorJitter,
        Equalize,
        Grayscale,
        Invert,
        Posterize,
        Sharpness,
        Solarize,
    )
    from tfdata.image.warps import FishEye, LensCorrection, Rotate, WarpAffine

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "AutoAugment",
    "AutoContrast",
    "Blend",
    "Blur",
    "Boxes",
    "Brightness",
    "CenterCrop",
    "ColorJitter",
    "ColorTemp",
    "ColorTwist",
    "Compose",
    "Contrast",
    "Convert",
    "ConvertBoxes",
    "Crop",
    "CropFixed",
    "CropMirrorNormalize",
    "CropResize",
    "CropRoi",
    "CutMix",
    "Decode",
    "DecodeRandomCrop",
    "DecodeRaw",
    "DecodeSlice",
    "Encode",
    "Equalize",
    "Exposure",
    "FishEye",
    "Flip",
    "Fog",
    "Gamma",
    "GaussianBlur",
    "Grayscale",
    "Hue",
    "Invert",
    "Jitter",
    "Keypoints",
    "LensCorrection",
    "Masks",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OneOf",
    "Pad",
    "Perspective",
    "Phase",
    "Pixelate",
    "Posterize",
    "Rain",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomResizedCrop",
    "Reencode",
    "Resize",
    "ResizeCropMirror",
    "ResizeMirrorNormalize",
    "ResizeOnnx",
    "Rotate",
    "Saturation",
    "Sharpness",
    "Snow",
    "SnpNoise",
    "Solarize",
    "SsdRandomCrop",
    "TrivialAugment",
    "Vignette",
    "WarpAffine",
]

_ON_DEMAND = (
    "colour tones policies erasing mixing effects projections warps padding compositions encoders "
    "box_formats mosaic"
)
"""Defining an operator takes a millisecond or two, and most plans use a handful."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for family in _ON_DEMAND.split() if name in __all__ else ():
            if (found := getattr(import_module(f"{__name__}.{family}"), name, None)) is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
