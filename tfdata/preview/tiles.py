"""One record as a tile: what to show of it, and what to write under that."""

from typing import Any, NamedTuple

from PIL import Image

from tfdata.audio.pictures import draw_sound, is_sound
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.example import TFExample, TFSequenceExample, feature_values
from tfdata.core.sample import KEY, Sample, make_sample
from tfdata.image import Boxes
from tfdata.preview.options import TileOptions
from tfdata.preview.pictures import annotated_picture, is_picture, paint_picture
from tfdata.preview.text import values_of, written

_USUAL_ENTRIES = ("image", "image/encoded", "jpg", "jpeg", "audio")
_NAMES = (KEY, "image/filename", "image/source_id", "filename", "file_name", "id")
_LABELS = ("cls", "label", "class", "synset", "category", "target", "txt", "text", "caption", "transcript")
_SHORT_VALUE = 64


class Tile(NamedTuple):
    picture: Image.Image
    name: str
    label: str


def tile_of(record: Any, options: TileOptions) -> Tile:
    sample = as_sample(record)
    picture, remark = _first_picture(sample, options)
    labels = options.labels
    if labels is None:
        labels = _named_like_labels(sample) or (() if remark else _short_entries(sample))
    label = "  ".join(f"{name.rpartition('/')[2]}: {written(sample[name])}" for name in labels)
    return Tile(picture, f"{_name(sample)}  {remark}".rstrip(), label)


def _candidates(sample: Sample, key: str | None) -> list[str]:
    usual = [entry for entry in _USUAL_ENTRIES if entry in sample]
    others = [entry for entry in sample if entry not in usual and sample.info_of(entry).annotation is None]
    return usual + others if key is None else [key]


def with_picture(key: str | None, boxes: Boxes | None, record: Any) -> Sample:
    """The record with its picture decoded as `image`, ready for operators that its annotations follow."""
    sample = as_sample(record)
    candidates = _candidates(sample, key)
    entry = next((each for each in candidates if is_picture(sample, each)), None)
    if entry is None:
        raise TFDataError(f"found no image in {listed(candidates) or 'the record'}")
    sample = sample.with_entries(sample | {"image": sample[entry]})
    return annotated_picture(sample, "image", boxes)


def _first_picture(sample: Sample, options: TileOptions) -> tuple[Image.Image, str]:
    candidates = _candidates(sample, options.key)
    for entry in candidates:
        try:
            if painted := _paint(sample, entry, options):
                return painted
        except TFDataError as error:
            raise error.at(field=entry) from error.__cause__
    raise TFDataError(f"found no image or audio in {listed(candidates) or 'the record'}")


def _paint(sample: Sample, entry: str, options: TileOptions) -> tuple[Image.Image, str] | None:
    """An entry as RGB, at most `options.size` each way, and a remark. `None` if it cannot be shown."""
    value, info = sample[entry], sample.info_of(entry)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if is_sound(value, info, entry):
        pixels, remark = draw_sound(value, info, options.size * 3 // 4, options.size)
        return Image.fromarray(pixels), remark
    return paint_picture(sample, entry, options) if is_picture(sample, entry) else None


def as_sample(record: Any) -> Sample:
    if isinstance(record, Sample):
        return record
    if not isinstance(record, TFExample):
        raise UsageError(f"a preview shows samples or Examples, not {type(record).__name__}")
    entries = {name: feature_values(record.get_feature(name)) or [] for name in record}
    if isinstance(record, TFSequenceExample):
        for name in sorted(record.feature_lists):
            entries.setdefault(name, next(iter(record.get_feature_list(name)), []))
    return make_sample(entries, record.origin, {})


def _name(sample: Sample) -> str:
    entry = next((each for each in _NAMES if each in sample), None)
    return f"record {sample.origin.record}" if entry is None else written(sample[entry])


def _named_like_labels(sample: Sample) -> tuple[str, ...]:
    return tuple(
        name for name in sample if name.rpartition("/")[2].lower() in _LABELS and "object" not in name
    )


def _short_entries(sample: Sample) -> tuple[str, ...]:
    return tuple(name for name in sample if name not in _NAMES and _is_one_short_value(sample[name]))


def _is_one_short_value(value: Any) -> bool:
    values = values_of(value)
    return len(values) == 1 and (not isinstance(values[0], bytes | str) or len(values[0]) <= _SHORT_VALUE)
