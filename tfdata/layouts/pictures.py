"""What the image layouts share: a JPEG that TensorFlow decodes as RGB, and its name."""

from collections.abc import Mapping
from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.core.sample import KEY, Sample
from tfdata.image.decoders import Decode, checked_header
from tfdata.image.encoders import Encode
from tfdata.kernels.headers import END_OF_JPEG, LOSSLESS, ImageHeader, jpeg_segments

IMAGE = "image"
_DECODE = Decode()
_BEST_JPEG = Encode("jpeg", 100, subsampling="444")


def as_sample(sample: Mapping[str, Any]) -> Sample:
    return sample if isinstance(sample, Sample) else Sample(sample)


def encoded_image(sample: Sample) -> tuple[bytes, ImageHeader]:
    data = sample[IMAGE]
    try:
        if not isinstance(data, bytes):
            raise TFDataError(
                f"expected an encoded image, found {type(data).__name__}; put image.Encode() first"
            )
        header = checked_header(data)
        return _with_end_marker(data, header), header
    except TFDataError as error:
        raise error.at(field=IMAGE)  # noqa: B904


def _with_end_marker(data: bytes, header: ImageHeader) -> bytes:
    """TensorFlow refuses a JPEG that lacks only that. On one that is cut short, it would hide the loss."""
    if header.jpeg is None or header.jpeg.ends_properly:
        return data
    *_, (_, _, scan) = jpeg_segments(data)
    if END_OF_JPEG in data[scan:]:
        return data
    try:
        _DECODE(data)
    except TFDataError:
        return data
    note("JPEGs were given the end marker that they lacked")
    return data + END_OF_JPEG


def is_plain_jpeg(header: ImageHeader) -> bool:
    frame = header.jpeg
    return (
        frame is not None and frame.components in (1, 3) and frame.precision == 8 and frame.marker != LOSSLESS
    )


def as_rgb_jpeg(data: bytes) -> bytes:
    """Upright, since the EXIF orientation does not survive."""
    note("images re-encoded as RGB JPEG")
    return bytes(_BEST_JPEG(_DECODE(data), layout="HWC"))


def file_name_of(sample: Sample) -> str:
    name = sample.info_of(IMAGE).file_name or sample.key
    if name is None:
        raise TFDataError(f"the image has no name; give the sample a {KEY}")
    return name
