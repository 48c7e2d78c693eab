"""The files that describe a TensorFlow Datasets folder. What `pythonClassName` names is never imported."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import Field
from tfdata.formats.classes import read_names
from tfdata.formats.tfds_schema import leaves
from tfdata.formats.tfds_values import TfdsValues, plain_field, stored_fields
from tfdata.storage.files import listing
from tfdata.storage.inputs import InputFile, input_file
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.paths import MAX_FILES, PathLike

INFO_NAME, FEATURES_NAME = "dataset_info.json", "features.json"
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
VERSION = re.compile(r"\d+\.\d+\.\d+", re.A)


def read_json(folder: str, name: str) -> Any:
    file = input_file(posixpath.join(folder, name))
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise TFDataError(f"not valid JSON: {error}", file=file.name) from error


def version_folder(location: str) -> str | None:
    """The folder that holds the dataset's files: `location`, or its newest version."""
    names = listing(location)
    if INFO_NAME in names:
        return location
    versions = sorted(filter(VERSION.fullmatch, names), key=lambda name: list(map(int, name.split("."))))
    newest = posixpath.join(location, versions[-1]) if versions else None
    return newest if newest and INFO_NAME in listing(newest) else None


@dataclass(frozen=True)
class TfdsFolder:
    location: str

    @classmethod
    def at(cls, path: PathLike) -> "TfdsFolder":
        if (folder := version_folder(as_location(path))) is None:
            raise UsageError(
                f"this is no TFDS folder: it has no {INFO_NAME}", file=display_name(as_location(path))
            )
        return cls(folder)

    def _malformed(self, name: str, error: Exception) -> TFDataError:
        file = display_name(posixpath.join(self.location, name))
        return TFDataError(f"not as TFDS writes it ({type(error).__name__}: {error})", file=file)

    def shards(self, split: str | None) -> list[InputFile]:
        """The files of one split, or of all."""
        info = read_json(self.location, INFO_NAME)
        try:
            if (format := info.get("fileFormat", "tfrecord")) != "tfrecord":
                raise TFDataError(
                    f"the shards are {format!r}, not TFRecord", file=display_name(self.location)
                )
            splits = {
                each["name"]: dict(
                    zip(_shard_names(info["name"], each), map(int, each.get("shardLengths", ())))
                )
                for each in info["splits"]
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._malformed(INFO_NAME, error) from error
        if split is not None and split not in splits:
            raise UsageError(
                f"there is no split {split!r}, only {listed(splits)}", file=display_name(self.location)
            )
        counts = {name: n for each in splits if split in (None, each) for name, n in splits[each].items()}
        files = [input_file(posixpath.join(self.location, name)) for name in counts]
        for file, count in zip(files, counts.values()):
            file.listed_records = count, INFO_NAME
        return files

    def reading(self) -> tuple[dict[str, Field], list[TfdsValues]]:
        """The types to read the Examples with, and what then gives TFDS's values, if those do not."""
        if FEATURES_NAME not in listing(self.location):
            reason = f"there is no {FEATURES_NAME}, which TFDS has written since version 4"
            raise UsageError(f"{reason}; pass types= to say what to read", file=display_name(self.location))
        try:
            found = list(leaves(read_json(self.location, FEATURES_NAME)))
            fields = {name: field for leaf in found for name, field in stored_fields(leaf).items()}
            others = tuple(leaf for leaf in found if plain_field(leaf) is None)
            return fields, [TfdsValues(others)] if others else []
        except UsageError as error:
            raise error.at(file=display_name(self.location))  # noqa: B904
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise self._malformed(FEATURES_NAME, error) from error

    def classes(self) -> dict[int, str]:
        if "label.labels.txt" not in listing(self.location):
            return {}
        return dict(enumerate(read_names(posixpath.join(self.location, "label.labels.txt"))))


def _shard_names(dataset: str, split: Mapping[str, Any]) -> Iterator[str]:
    count = len(split.get("shardLengths", ()))
    for index in range(min(count, MAX_FILES)):
        parts = {
            "DATASET": dataset,
            "SPLIT": split["name"],
            "FILEFORMAT": "tfrecord",
            "SHARD_X_OF_Y": f"{index:05d}-of-{count:05d}",
            "SHARD_INDEX": f"{index:05d}",
            "NUM_SHARDS": f"{count:05d}",
        }
        name = split.get("filepathTemplate", TEMPLATE)
        for placeholder, text in parts.items():
            name = name.replace(f"{{{placeholder}}}", text)
        if name.startswith("/") or ".." in name.split("/") or "::" in name:
            raise ValueError(f"{name!r} is outside the folder")
        yield name
