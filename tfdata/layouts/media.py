"""Finding broken images and audio before they reach a training run."""

from dataclasses import dataclass
from typing import Any

from tfdata import audio, image
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.core.errors import as_error
from tfdata.core.example import TFExample
from tfdata.core.identity import tagged
from tfdata.core.sample import KEY, Sample
from tfdata.formats.media import Media, media_of
from tfdata.kernels.headers import image_format

_DECODERS = {"image": image.Decode(exif=False), "audio": audio.Decode()}
_BY_NAME: dict[str, Media] = {"image": "image", "image/encoded": "image", "image/bytes": "image"}
_BY_NAME |= {"audio": "audio", "audio/bytes": "audio"}


@tagged("CheckMedia")
@dataclass(frozen=True)
class CheckMedia:
    """Decodes every image and audio entry in full, and fails on one that is broken. Changes nothing.

    An entry counts if its bytes start like such a file, or if its name or its file's name says so.
    """

    def transform_sample(self, sample: Sample) -> Sample:
        for name, value in sample.items():
            file_name = sample.info_of(name).file_name if isinstance(sample, Sample) else None
            _check(name, value if isinstance(value, list) else [value], _promised_by(file_name or ""))
        return sample

    def transform_example(self, example: TFExample) -> TFExample:
        for name in example:
            _check(name, example.get_feature(name).bytes_list.value, None)
        return example


def _check(name: str, values: Any, expected: Media | None) -> None:
    expected = expected or _BY_NAME.get(name) or _promised_by("." + name.replace("/", "."))
    for value in values if name != KEY else ():
        if isinstance(value, bytes) and (media := _media_in(value) or expected):
            try:
                _DECODERS[media](value)
            except Exception as error:
                raise as_error(error).at(field=name)  # noqa: B904


def _promised_by(name: str) -> Media | None:
    """A WebM file promises nothing, since it may be a film without sound."""
    return "audio" if name.lower().endswith(".aac") else media_of(name)


def _media_in(data: bytes) -> Media | None:
    if image_format(data):
        return "image"
    # A bare MP3 frame has a mark of only 11 bits, which raw arrays often start with.
    return "audio" if looks_like_audio(data) and not data.startswith(b"\xff") else None
