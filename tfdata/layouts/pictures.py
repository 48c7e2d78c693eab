"""What the image layouts share: a JPEG that TensorFlow decodes as RGB, and its name."""

from collections.abc import Mapping
from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.core.sample import KEY, Sample
from tfdata.image.decoders import Decode, checked_header
from tfdata.image.encoders import Encode
from tfdata.kernels.headers import END_OF_JPEG, END_OF_PNG, LOSSLESS, ImageHeader, jpeg_segments, png_chunks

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
        return with_proper_end(data, header), header
    except TFDataError as error:
        raise error.at(field=IMAGE)  # noqa: B904


def with_proper_end(data: bytes, header: ImageHeader) -> bytes:
    """TensorFlow refuses a JPEG or PNG that lacks only that. On one cut short, it would hide the loss."""
    if header.format == "PNG" and data.rfind(END_OF_PNG) < 0:
        whole = data[: max(end for _, _, end in png_chunks(data))] + END_OF_PNG
    elif header.jpeg is not None and not header.jpeg.ends_properly:
        *_, (_, _, scan) = jpeg_segments(data)
        if END_OF_JPEG in data[scan:]:
            return data
        whole = data + END_OF_JPEG
    else:
        return data
    try:
        _DECODE(data)
    except TFDataError:
        return data
    note(f"{header.format}s were given the end marker that they lacked")
    return whole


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
