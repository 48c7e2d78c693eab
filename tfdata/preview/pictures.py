"""Images as tiles, with their boxes, masks and keypoints drawn on."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tfdata.core.errors import TFDataError
from tfdata.core.sample import Sample
from tfdata.datasets.detection.objects import FLIP_PAIRS
from tfdata.image import Boxes, Decode, Keypoints, Masks
from tfdata.image.base import CHANNELS_LAST, guess_layout
from tfdata.image.decoders import checked_header
from tfdata.kernels.headers import image_format
from tfdata.kernels.program import LEVELS
from tfdata.operators.annotations import compare_annotations
from tfdata.preview.options import TileOptions
from tfdata.preview.overlays import annotations_of, draw_annotations
from tfdata.preview.text import values_of

_OBJECT = "image/object/"
_LAYOUTS = {
    _OBJECT + "bbox/xmin": Boxes(
        key=[f"{_OBJECT}bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")],
        normalized=True,
        fields=[_OBJECT + "class/text", _OBJECT + "class/label"],
        size_keys=("image/height", "image/width"),
    ),
    "objects/bbox": Boxes(key="objects/bbox", format="tlbr", normalized=True, fields=["objects/label"]),
    "is_crowd": Boxes(format="xywh", fields=["labels"]),
}
"""The boxes of the Object Detection API, of TFDS and of `from_coco`, by an entry that gives each away."""
_MASKS = (_OBJECT + "mask", "masks")
_POINTS = [f"{_OBJECT}keypoint/{name}" for name in ("x", "y", "visibility")]


def annotated_picture(sample: Sample, entry: str, boxes: Boxes | None) -> Sample:
    """The sample with the image `entry` decoded, and all that describes it declared."""
    try:
        sample = _with_layout_annotations(sample, entry, boxes)
    except TFDataError as error:
        if boxes is not None or _encoded(sample[entry]) is not None:
            raise
        advice = "if operators changed the image, declare image.Boxes, Masks and Keypoints before them"
        raise TFDataError(f"{error.reason}; {advice}", field=error.field) from error
    return _with_pixels(sample, entry)


def paint_picture(sample: Sample, entry: str, options: TileOptions) -> tuple[Image.Image, str]:
    """The tile, and a remark on how many boxes it has."""
    sample = annotated_picture(sample, entry, options.boxes)
    pixels = _rgb(sample, entry)
    whole = pixels.shape[0], pixels.shape[1]
    compare_annotations(sample, entry, whole)
    scale = options.size / max(whole)
    shape = max(1, round(whole[1] * scale)), max(1, round(whole[0] * scale))
    picture = Image.fromarray(pixels).resize(
        shape, Image.Resampling.LANCZOS if scale < 1 else Image.Resampling.NEAREST
    )
    draw_annotations(picture, sample, entry, whole)
    counts = [len(sample[name]) for name, each in annotations_of(sample, entry) if isinstance(each, Boxes)]
    return picture, ("1 box" if sum(counts) == 1 else f"{sum(counts)} boxes") if counts else ""


def is_picture(sample: Sample, entry: str) -> bool:
    value, info = sample[entry], sample.info_of(entry)
    if not isinstance(value, np.ndarray) or value.ndim == 1:
        return _encoded(value) is not None
    if value.dtype.kind not in "biuf" or not value.size or info.sample_rate is not None:
        return False
    if info.layout is not None:
        return info.layout in CHANNELS_LAST
    is_boxes = value.ndim == 2 and value.shape[1] == 4 and entry != "image"
    return (value.ndim == 2 and not is_boxes) or (
        value.ndim in (3, 4) and min(value.shape[-3], value.shape[-1]) <= 4
    )


def _encoded(value: Any) -> Any:
    """An entry's image file, or the first of a list of them."""
    data = value[0] if isinstance(value, list | tuple) and value else value
    return data if isinstance(data, bytes | bytearray | memoryview) and image_format(data) else None


def _with_layout_annotations(sample: Sample, entry: str, boxes: Boxes | None) -> Sample:
    """The sample, with `boxes` declared, or else what a known layout holds and no stage has declared."""
    if boxes is None:
        if annotations_of(sample, entry):
            return sample
        if entry != "mask" and _is_mask_of(sample.get("mask"), sample[entry]):
            sample = Masks(image=entry).transform_sample(
                sample.with_entries(sample | {"mask": _encoded(sample["mask"])})
            )
        boxes = next((each for sign, each in _LAYOUTS.items() if sign in sample), None)
        if boxes is None or not set(np.ravel(boxes.key)) <= set(sample):
            return sample
        fields = [name for name in boxes.fields if values_of(sample.get(name, []))]
        for name in _MASKS:
            if _encoded(sample.get(name)) is not None:
                sample = Masks(key=name, image=entry).transform_sample(sample)
                fields.append(name)
        if fields and (points := _keypoints_in(sample, entry, len(values_of(sample[fields[0]])))):
            sample = points
            fields.append("keypoints")
        boxes = replace(boxes, fields=fields)
    else:
        # In a tar, lists are JSON.
        files = [
            name for name in (*np.ravel(boxes.key).tolist(), *boxes.fields) if isinstance(sample[name], bytes)
        ]
        sample = sample.with_entries(sample | {name: json.loads(sample[name]) for name in files})
    return replace(boxes, image=entry).transform_sample(sample)


def _is_mask_of(mask: Any, picture: Any) -> bool:
    """Only files are taken for a pair, since an operator may have changed one of two arrays."""
    files = [_encoded(mask), _encoded(picture)]
    return None not in files and len({checked_header(each).upright_size for each in files}) == 1


def _keypoints_in(sample: Sample, entry: str, objects: int) -> Sample | None:
    """The sample with those of `from_coco` or of the Object Detection API declared. A file has them flat."""
    if is_normalized := all(name in sample for name in _POINTS):
        points = np.stack([np.ravel(sample[name]) for name in _POINTS], axis=-1)
    elif FLIP_PAIRS in sample:
        points = np.asarray(sample["keypoints"])
    else:
        return None
    if not points.size or points.size % (3 * objects):
        return None
    declared = Keypoints(format="xyv", normalized=is_normalized, size_keys=None, image=entry)
    return declared.transform_sample(
        sample.with_entries(sample | {"keypoints": points.reshape(objects, -1, 3)})
    )


def _with_pixels(sample: Sample, entry: str) -> Sample:
    data = _encoded(sample[entry])
    if data is None:
        return sample.copy()
    header = checked_header(data)
    stated = [values_of(sample.get(name)) for name in ("image/height", "image/width", "height", "width")]
    # Annotations that state the size as stored were drawn on the image as stored.
    is_as_stored = [[header.height], [header.width]] in (stated[:2], stated[2:]) and annotations_of(
        sample, entry
    )
    decode = Decode(
        key=entry, out=entry, exif=not is_as_stored or header.upright_size == (header.height, header.width)
    )
    return decode.transform_sample(sample.with_entries(sample | {entry: data}))


def _rgb(sample: Sample, entry: str) -> NDArray[np.uint8]:
    """The image, or its first frame, with any normalisation undone."""
    pixels, info = sample[entry], sample.info_of(entry)
    layout = info.layout or guess_layout(pixels.shape)
    if layout.startswith("F"):
        pixels, layout = pixels[0], layout[1:]
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if layout == "CHW" else pixels)
    if info.normalization is not None:
        levels = pixels * np.array(info.normalization[0], np.float32) + info.normalization[1]
    elif pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        levels = pixels * np.float32(255)
    elif pixels.dtype.kind != "f" and pixels.dtype in LEVELS:
        levels = pixels * np.float32(LEVELS[pixels.dtype][0]) + np.float32(LEVELS[pixels.dtype][1])
    else:
        # Nothing says what black and white are, so they are the extremes.
        finite = pixels[np.isfinite(pixels)].astype(np.float64)
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        levels = (pixels - low) * (255 / (high - low or 1))
    channels = [0, 0, 0] if pixels.shape[-1] < 3 else [2, 1, 0] if info.bgr else [0, 1, 2]
    rgb: NDArray[np.uint8] = np.rint(np.nan_to_num(levels[..., channels]).clip(0, 255)).astype(np.uint8)
    return rgb
