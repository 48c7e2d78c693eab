"""The files in `.tfdata/<name>/` beside an output's shards: its manifest and its index files."""

import json
import os
import posixpath
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from tfdata.core.errors import LossWarning, StorageError, TFDataError, TFDataWarning
from tfdata.core.schema import Schema, schema_from_json, schema_to_json
from tfdata.storage.inputs import InputFile, input_file
from tfdata.storage.locations import (
    display_name,
    filesystem_of,
    folder_and_name,
    is_url,
    is_web,
    joined,
    storage_errors,
)
from tfdata.storage.remote.retries import is_forbidden

MANIFEST_VERSION = 2
MANIFEST_NAME = "manifest.json"
SIDECAR_FOLDER = ".tfdata"
SHARD_NAME = re.compile(r"(?P<name>.*)-(?P<index>\d+)-of-(?P<count>\d+)(?P<suffix>[^/]*)", re.S)

FEW_OUTPUTS = 32
"""In a folder with more, those that are unlikely to hold a file are not looked into."""
_LAST_INDEX_LINE = re.compile(rb"(\d+) +(\d+)\s*\Z")


@dataclass(frozen=True)
class ShardEntry:
    name: str
    records: int
    bytes: int
    checksum: int | None = None
    """The CRC32C of the records' stored payload checksums, in order. Tars have none."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "records": self.records, "bytes": self.bytes, "checksum": self.checksum}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ShardEntry":
        return cls(stored["name"], stored["records"], stored["bytes"], stored.get("checksum"))


@dataclass(frozen=True)
class Manifest:
    format: str
    compression: str | None
    shards: list[ShardEntry]
    types: Schema | None = None
    """`None` if the writer did not know the records' features. Version 1 has neither this nor `classes`."""
    classes: Mapping[int, str] = field(default_factory=dict)

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @cached_property
    def by_name(self) -> dict[str, ShardEntry]:
        return {shard.name: shard for shard in self.shards}

    def serialize(self) -> bytes:
        document = {
            "version": MANIFEST_VERSION,
            "records": self.records,
            "format": self.format,
            "compression": self.compression,
            "types": None if self.types is None else schema_to_json(self.types),
            "classes": dict(self.classes),
            "shards": [shard.to_json() for shard in self.shards],
        }
        return json.dumps(document, indent=1).encode()


def sidecar_folder(folder: str, name: str) -> str:
    return joined(folder, SIDECAR_FOLDER, name)


def index_location(sidecars: str, shard_name: str) -> str:
    return joined(sidecars, f"{shard_name}.index")


def outputs_in(folder: str) -> set[str]:
    """The names of the outputs that have sidecars here."""
    return names_in(joined(folder, SIDECAR_FOLDER))


def names_in(location: str) -> set[str]:
    """None where a folder is absent or may not be listed, since a reader can do without sidecars."""
    with storage_errors("list", location):
        try:
            if not is_url(location):
                return set(os.listdir(location))
            filesystem, path = filesystem_of(location)
            filesystem.invalidate_cache(path)
            return {posixpath.basename(name.rstrip("/")) for name in filesystem.ls(path, detail=False)}
        except Exception as error:
            if isinstance(
                error, FileNotFoundError | NotADirectoryError | NotImplementedError
            ) or is_forbidden(error):
                return set()
            raise


def _read_if_there(location: str) -> bytes | None:
    filesystem, path = filesystem_of(location)
    try:
        return bytes(filesystem.cat_file(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _versioned(data: bytes, newest: int, location: str) -> dict[str, Any]:
    document = dict(json.loads(data))
    if (found := document["version"]) not in range(1, newest + 1):
        reason = f"written in format version {found!r}, but this tfdata reads {newest}; upgrade tfdata"
        raise StorageError(reason, file=display_name(location))
    return document


def read_versioned(location: str, newest: int) -> dict[str, Any] | None:
    """One of our JSON files, in any version up to `newest`, or `None` if there is none."""
    with storage_errors("read", location):
        data = _read_if_there(location)
        return None if data is None else _versioned(data, newest, location)


def read_manifest(sidecars: str) -> Manifest | None:
    location = joined(sidecars, MANIFEST_NAME)
    with storage_errors("read", location):
        data = _read_if_there(location)
    with storage_errors("understand the manifest", location):
        return None if data is None else _parsed_manifest(data, location)


@lru_cache(maxsize=4)
def _parsed_manifest(data: bytes, location: str) -> Manifest:
    """Remembered, since a loop may open a reader for each of its thousands of shards."""
    document = _versioned(data, MANIFEST_VERSION, location)
    shards = list(map(ShardEntry.from_json, document["shards"]))
    for shard in shards:
        # An overwrite removes what the manifest lists, so it may list nothing outside its folder.
        if "/" in shard.name or shard.name in ("", ".", ".."):
            raise ValueError(f"{shard.name!r} is no file name")
    try:
        types = None if document.get("types") is None else schema_from_json(document["types"])
    except TFDataError as error:
        raise ValueError(error.reason) from error
    classes = {int(label): str(name) for label, name in document.get("classes", {}).items()}
    return Manifest(document["format"], document["compression"], shards, types, classes)


class Sidecars:
    """Finds the sidecars of shards, reading each manifest once."""

    def __init__(self) -> None:
        self._manifests: dict[str, Manifest | None] = {}
        self._found: dict[str, tuple[str, ShardEntry | None]] = {}
        self._outputs: dict[str, set[str]] = {}

    def find(self, file: InputFile) -> tuple[str, ShardEntry | None] | None:
        """The folder where the sidecars of `file` belong, and its entry in the manifest there."""
        if file.location is None or is_web(file.location):
            return None
        if file.location not in self._found:
            self._found[file.location] = self._search(*folder_and_name(file.location))
        return self._found[file.location]

    def _search(self, folder: str, name: str) -> tuple[str, ShardEntry | None]:
        match = SHARD_NAME.fullmatch(name)
        likely = match["name"] if match else name
        for output in (likely, name):
            if self._exists(folder, output) and (shard := self._entry(folder, output, name)):
                return sidecar_folder(folder, output), shard
        outputs = self._outputs_in(folder)
        # A name template usually holds the output's name, but it may have left it out.
        others = sorted(outputs if len(outputs) <= FEW_OUTPUTS else filter(name.__contains__, outputs))
        for output in others:
            with suppress(StorageError):  # It may have nothing to do with this file.
                if shard := self._entry(folder, output, name):
                    return sidecar_folder(folder, output), shard
        return sidecar_folder(folder, likely), None

    def _exists(self, folder: str, output: str) -> bool:
        # In a bucket, one listing spares a request for each file.
        return (
            output in self._outputs_in(folder)
            if is_url(folder)
            else os.path.isdir(sidecar_folder(folder, output))
        )

    def _outputs_in(self, folder: str) -> set[str]:
        if folder not in self._outputs:
            self._outputs[folder] = outputs_in(folder)
        return self._outputs[folder]

    def _entry(self, folder: str, output: str, name: str) -> ShardEntry | None:
        sidecars = sidecar_folder(folder, output)
        if sidecars not in self._manifests:
            try:
                self._manifests[sidecars] = read_manifest(sidecars)
            except StorageError as error:
                if not is_forbidden(error.__cause__):
                    raise
                self._manifests[sidecars] = None
        manifest = self._manifests[sidecars]
        return None if manifest is None else manifest.by_name.get(name)

    def about(self, file: InputFile) -> "Sidecars":
        """What has been found of this one file, without the manifests that list all the others."""
        narrow = Sidecars()
        if file.location in self._found:
            sidecars, _ = narrow._found[file.location] = self._found[file.location]
            folder = folder_and_name(file.location)[0]
            narrow._outputs[folder] = self._outputs.get(folder, set()) & {folder_and_name(sidecars)[1]}
        return narrow

    def manifest_of(self, file: InputFile) -> Manifest | None:
        sidecars, shard = self.find(file) or ("", None)
        return self._manifests[sidecars] if shard else None

    def manifest_if_current(self, file: InputFile) -> Manifest | None:
        return None if self.count_of(file) is None else self.manifest_of(file)

    def types_of(self, file: InputFile) -> Schema | None:
        with suppress(StorageError):  # The types can be found without it.
            if (manifest := self.manifest_if_current(file)) is not None:
                return manifest.types
        return None

    def count_of(self, file: InputFile) -> int | None:
        _, shard = self.find(file) or ("", None)
        return shard.records if shard and shard.bytes == file.size else None

    def index_of(self, file: InputFile) -> InputFile | None:
        found = self.find(file)
        if found is None or file.location is None:
            return None
        folder, name = folder_and_name(file.location)
        if not self._exists(folder, folder_and_name(found[0])[1]):
            return None
        location = index_location(found[0], name)
        filesystem, path = filesystem_of(location)
        with storage_errors("read", location):
            try:
                return input_file(location) if filesystem.exists(path) else None
            except Exception as error:
                if not is_forbidden(error):
                    raise
                return None

    def check_size(self, file: InputFile, index: InputFile | None = None) -> None:
        """Warn if `file` has another size than its manifest says, or else its index."""
        try:
            # What is remembered may be of an output that has been written anew since.
            problem = self._size_problem(file, index) and Sidecars()._size_problem(file, index)
        except StorageError as error:
            if error.file != file.name:
                doubt = f"shards are read without a check of their size: {error}"
                warnings.warn(doubt, TFDataWarning, stacklevel=2)
            return
        if problem:
            warnings.warn(LossWarning(problem, file.name), stacklevel=2)

    def _size_problem(self, file: InputFile, index: InputFile | None) -> str | None:
        _, shard = self.find(file) or ("", None)
        if shard is not None:
            wanted: int | None = shard.bytes
            says = f"the manifest lists {shard.bytes:,} bytes in {shard.records:,} records"
        elif index := index or self.index_of(file):
            wanted = _indexed_bytes(index)
            says = f"the index {index.name} lists {wanted or 0:,} bytes"
        else:
            return None
        if wanted is None or file.size is None or file.size == wanted:
            return None
        verdict = "it has been cut short or replaced" if file.size < wanted else "it has been changed"
        return f"{says}, but the file has {file.size:,} bytes: {verdict}"


def _indexed_bytes(index: InputFile) -> int | None:
    if index.one_shot:
        return None
    with index.open() as handle:
        last = _LAST_INDEX_LINE.search(handle.read_at(max((handle.length or 0) - 64, 0), 64))
    return None if last is None else int(last[1]) + int(last[2])
