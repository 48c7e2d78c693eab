"""Decoding and augmenting images."""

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

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Boxes",
    "CenterCrop",
    "Convert",
    "Crop",
    "CropFixed",
    "CropRoi",
    "Decode",
    "DecodeRandomCrop",
    "DecodeRaw",
    "DecodeSlice",
    "Flip",
    "Keypoints",
    "Masks",
    "Normalize",
    "RandomCrop",
    "RandomResizedCrop",
    "SsdRandomCrop",
]
