"""The record that most stages work on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias

from tfdata.core.errors import MissingEntryError
from tfdata.core.fields import Field
from tfdata.core.origin import Origin

KEY = "__key__"


@dataclass(frozen=True)
class EntryInfo:
    """What is known of an entry beyond its value."""

    field: Field | None = None
    """The type that `to_examples` uses unless another is declared."""
    layout: str | None = None
    """One letter per axis, such as "HWC"."""
    sample_rate: float | None = None
    ragged_axis: int | None = None
    """The axis that `batch` pads, giving the true lengths in `<key>__length`."""
    annotation: Any = None
    """The declaration of boxes, masks or keypoints that follow an image."""
    normalization: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """For a normalised image, the (gains, biases) by channel that turn its values back into levels of 255."""
    bgr: bool = False
    """Whether an image's channels are blue, green and red."""
    file_name: str | None = None
    """The path of the file whose bytes the entry holds, as its folder or manifest gives it."""
    rows: Any = None
    """In a batch, what is known of the entry's rows, such as their origins."""


NO_INFO = EntryInfo()
Info: TypeAlias = Mapping[str, EntryInfo]


class Sample(dict[str, Any]):
    """A dict of entries that knows where it came from. The entry `__key__` holds its name.

    `origin` has the `path` of its file, and its position there as `record`. `info` maps the names of entries
    to what is known of them, such as a layout or a sample rate. Many samples share one such mapping, so
    change it only through `describe` or `set_info`.
    """

    __slots__ = ("info", "origin")
    origin: Origin
    info: Mapping[str, EntryInfo]

    def __getattr__(self, name: str) -> Any:
        # Defaults live here so that dict's own constructor, which is several times faster, can stay.
        if name == "origin":
            return Origin()
        if name == "info":
            return {}
        raise AttributeError(f"'Sample' object has no attribute {name!r}")

    def __missing__(self, name: str) -> NoReturn:
        raise MissingEntryError.among(name, self)

    @property
    def key(self) -> str | None:
        """The entry `__key__` as text, or `None` if there is none."""
        key = self.get(KEY)
        if isinstance(key, list) and len(key) == 1:
            key = key[0]
        if isinstance(key, bytes):
            return key.decode(errors="replace")
        return None if key is None else str(key)

    def copy(self) -> "Sample":
        """A shallow copy, with the same origin and info."""
        return self.with_entries(self)

    def with_entries(self, entries: Mapping[str, Any]) -> "Sample":
        """A new sample of `entries`, with this one's origin and info."""
        return make_sample(entries, self.origin, self.info)

    def info_of(self, name: str) -> EntryInfo:
        """What is known of an entry, as in `sample.info_of("audio").sample_rate`. The rest is `None`."""
        return self.info.get(name, NO_INFO)

    def set_info(self, name: str, info: EntryInfo) -> None:
        """Replace all that is known of an entry, as by what `info_of` gives for another."""
        self.info = {**self.info, name: info}

    def describe(self, name: str, **known: Any) -> None:
        """Add to what is known of an entry, as in `sample.describe("audio", sample_rate=16_000)`."""
        self.set_info(name, replace(self.info_of(name), **known))


def make_sample(entries: Any, origin: Origin, info: Mapping[str, EntryInfo]) -> Sample:
    sample = Sample(entries)
    sample.origin = origin
    sample.info = info
    return sample


def copy_of(record: Mapping[str, Any]) -> Sample:
    """A new sample of the same entries, with the record's origin and info if it has any."""
    return record.copy() if isinstance(record, Sample) else Sample(record)
