"""A YOLO dataset's `data.yaml`."""

import posixpath
from dataclasses import dataclass, field
from typing import Any, Self

import yaml

from tfdata.core.errors import TFDataError, shown
from tfdata.datasets.detection.objects import MAX_KEYPOINTS
from tfdata.formats.classes import class_name
from tfdata.formats.root import as_path
from tfdata.formats.side_files import SPLIT_NAMES
from tfdata.formats.trees.folder import folder_at
from tfdata.storage.locations import is_url, joined

MAX_YAML_BYTES = 1 << 20
MAX_CLASSES = 1_000_000
_SPLITS = {*SPLIT_NAMES, "minival"}
_READ = {"path", "names", "nc", "kpt_shape", "flip_idx", *_SPLITS}
_NULLS = ("", "~", "null", "None")


@dataclass(frozen=True)
class YoloConfig:
    path: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)
    """The folders or lists of images of each."""
    classes: dict[int, str] = field(default_factory=dict)
    pose: tuple[int, int] | None = None
    """How many points an object has, and how many numbers a point."""
    flip_pairs: list[tuple[int, int]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, data: bytes, file: str) -> Self:
        try:
            return cls._of(_document(data))
        except TFDataError as error:
            raise error.at(file=file)  # noqa: B904

    @classmethod
    def _of(cls, document: dict[str, Any]) -> Self:
        given = {name: value for name, value in document.items() if value not in _NULLS}
        splits = {
            name.lower(): list(map(as_path, _texts(name, [value] if isinstance(value, str) else value)))
            for name, value in given.items()
            if name.lower() in _SPLITS
        }
        pose = _pose(given["kpt_shape"]) if "kpt_shape" in given else None
        return cls(
            as_path(_texts("path", [given.get("path", ".")])[0]),
            splits,
            _classes(given.get("names", []), given.get("nc")),
            pose,
            _flip_pairs(given["flip_idx"], pose[0]) if pose and "flip_idx" in given else [],
            [name for name in given if name.lower() not in _READ],
        )

    def root(self, folder: str) -> str:
        """The folder that holds the splits, for a file in `folder`. `path` is often another machine's."""
        # Ultralytics takes `path` as relative to a folder of datasets, which is often beside the file.
        places = (self.path, posixpath.basename(self.path), f"datasets/{self.path}", ".")
        entries = [entry for each in self.splits.values() for entry in each]
        for base in filter(folder_at, (_below(folder, place) for place in places)):
            inner = (_below(base, entry) for entry in entries)
            found = [place for place in inner if folder_at(place)]
            if found and not all(f"{place}/".startswith(f"{base.rstrip('/')}/") for place in found):
                # The labels lie beside the images' folder.
                above = [f"{place}/".rpartition("/images/")[0] or place for place in found]
                return base if is_url(base) else posixpath.commonpath(above)
            if found or any(entry.endswith(".txt") for entry in entries):
                return base
        return folder


def _below(folder: str, path: str) -> str:
    if is_url(folder):
        protocol, _, inner = joined(folder, path).partition("://")
        return f"{protocol}://{posixpath.normpath(inner)}"
    return posixpath.normpath(posixpath.join(folder, path))


def _document(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_YAML_BYTES:
        raise TFDataError("a YAML file may have at most 1 MiB")
    try:
        # This loader builds only text, lists and dicts, so a class called `no` or `007` keeps its name.
        document = yaml.load(data, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise TFDataError(f"not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or not {"names", "nc"} & document.keys():
        raise TFDataError("this does not describe a YOLO dataset: it has no `names`")
    return document


def _texts(name: str, values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise TFDataError("expected a value, or a list of plain values", field=name)
    return values


def _counts(name: str, values: Any, most: int) -> list[int]:
    for text in _texts(name, values):
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= most):
            raise TFDataError(f"{shown(text)} is not a whole number from 0 to {most:,}", field=name)
    return list(map(int, values))


def _classes(names: Any, count: Any) -> dict[int, str]:
    texts = _texts("names", list(names.values()) if isinstance(names, dict) else names)
    labels = _counts("names", list(names), MAX_CLASSES) if isinstance(names, dict) else range(len(texts))
    if count is not None and texts and _counts("nc", [count], MAX_CLASSES) != [len(texts)]:
        raise TFDataError(f"`nc` is {count}, but there are {len(texts)} `names`")
    if count is not None and not texts:
        return {label: str(label) for label in range(*_counts("nc", [count], MAX_CLASSES))}
    return dict(sorted(zip(labels, map(class_name, texts))))


def _pose(shape: Any) -> tuple[int, int]:
    numbers = _counts("kpt_shape", shape, MAX_KEYPOINTS)
    if len(numbers) != 2 or not numbers[0] or numbers[1] not in (2, 3):
        raise TFDataError(f"expected [points, 2 or 3], not {numbers}", field="kpt_shape")
    return numbers[0], numbers[1]


def _flip_pairs(order: Any, points: int) -> list[tuple[int, int]]:
    twins = _counts("flip_idx", order, points - 1)
    if [twins[twin] for twin in twins if twin < len(twins)] != list(range(points)):
        raise TFDataError(
            f"expected each of the {points} points' mirror image, not {twins}", field="flip_idx"
        )
    return [(point, twin) for point, twin in enumerate(twins) if point < twin]
