"""Which file names are those of images and of audio."""

from typing import Literal, TypeAlias

Media: TypeAlias = Literal["image", "audio"]

_IMAGES = ("bmp", "gif", "jfif", "jpe", "jpeg", "jpg", "pbm", "pgm", "png", "ppm", "tif", "tiff", "webp")
_AUDIO = ("aif", "aiff", "au", "caf", "flac", "m4a", "mp3", "oga", "ogg", "opus", "sph", "wav")
MEDIA_BY_EXTENSION: dict[str, Media] = dict.fromkeys(_IMAGES, "image")
MEDIA_BY_EXTENSION |= dict.fromkeys(_AUDIO, "audio")


def media_of(name: str) -> Media | None:
    _, dot, extension = name.rpartition(".")
    return MEDIA_BY_EXTENSION.get(extension.lower()) if dot else None


def may_be_audio(name: str) -> bool:
    """Also true of AAC and WebM. Those are no media otherwise, lest they shift the records beside them."""
    return media_of(name) == "audio" or name.lower().endswith((".aac", ".webm"))


def without_extension(path: str) -> str:
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") + 1 else path
