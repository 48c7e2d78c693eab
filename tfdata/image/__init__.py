"""Decoding and augmenting images."""

from tfdata.image.annotations import Boxes, Keypoints, Masks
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
from tfdata.image.compositions import CropMirrorNormalize, CropResize, ResizeCropMirror, ResizeMirrorNormalize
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
from tfdata.image.effects import Blur, Fog, Jitter, Pixelate, Rain, Snow, SnpNoise, Vignette
from tfdata.image.encoders import Encode, Reencode
from tfdata.image.resizing import Resize, ResizeOnnx
from tfdata.image.warps import FishEye, LensCorrection, Rotate, WarpAffine

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Blend",
    "Blur",
    "Boxes",
    "Brightness",
    "CenterCrop",
    "ColorTemp",
    "ColorTwist",
    "Contrast",
    "Convert",
    "Crop",
    "CropFixed",
    "CropMirrorNormalize",
    "CropResize",
    "CropRoi",
    "Decode",
    "DecodeRandomCrop",
    "DecodeRaw",
    "DecodeSlice",
    "Encode",
    "Exposure",
    "FishEye",
    "Flip",
    "Fog",
    "Gamma",
    "Hue",
    "Jitter",
    "Keypoints",
    "LensCorrection",
    "Masks",
    "Normalize",
    "Phase",
    "Pixelate",
    "Rain",
    "RandomCrop",
    "RandomResizedCrop",
    "Reencode",
    "Resize",
    "ResizeCropMirror",
    "ResizeMirrorNormalize",
    "ResizeOnnx",
    "Rotate",
    "Saturation",
    "Snow",
    "SnpNoise",
    "SsdRandomCrop",
    "Vignette",
    "WarpAffine",
]
