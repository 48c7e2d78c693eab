"""The files in `.tfdata/<name>/` beside an output's shards: its manifest and its index files."""

import json
import posixpath
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from tfdata.core.errors import StorageError
from tfdata.formats.paths import SHARD_NAME, SIDECAR_FOLDER
from tfdata.formats.storage import InputFile, display_name, filesystem_of, input_file, storage_errors

MANIFEST_VERSION = 1
MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class Shard:
    name: str
    records: int
    bytes: int
    checksum: int | None = None
    """The CRC32C of the records' stored payload checksums, in order. Tars have none."""


@dataclass(frozen=True)
class Manifest:
    format: str
    compression: str | None
    shards: list[Shard]

    def serialize(self) -> bytes:
        total = sum(shard.records for shard in self.shards)
        return json.dumps({"version": MANIFEST_VERSION, "records": total, **asdict(self)}, indent=1).encode()

    def shard_named(self, name: str) -> Shard | None:
        return next((shard for shard in self.shards if shard.name == name), None)


def sidecar_folder(folder: str, name: str) -> str:
    return posixpath.join(folder, SIDECAR_FOLDER, name)


def index_location(sidecars: str, shard_name: str) -> str:
    return posixpath.join(sidecars, f"{shard_name}.index")


def read_versioned(location: str, version: int) -> dict[str, Any] | None:
    """One of our JSON files, or `None` if there is none."""
    filesystem, path = filesystem_of(location)
    with storage_errors("read", location):
        try:
            document = json.loads(filesystem.cat_file(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        found = document["version"]
    if found != version:
        reason = f"written in format version {found!r}, but this tfdata reads {version}; upgrade tfdata"
        raise StorageError(reason, file=display_name(location))
    return dict(document)


def read_manifest(sidecars: str) -> Manifest | None:
    location = posixpath.join(sidecars, MANIFEST_NAME)
    document = read_versioned(location, MANIFEST_VERSION)
    if document is None:
        return None
    with storage_errors("understand the manifest", location):
        shards = [Shard(s["name"], s["records"], s["bytes"], s.get("checksum")) for s in document["shards"]]
        for shard in shards:
            # An overwrite removes what the manifest lists, so it may list nothing outside its folder.
            if "/" in shard.name or shard.name in ("", ".", ".."):
                raise ValueError(f"{shard.name!r} is no file name")
        return Manifest(document["format"], document["compression"], shards)


class Sidecars:
    """Finds the sidecars of shards, reading each manifest once."""

    def __init__(self) -> None:
        self._manifests: dict[str, Manifest | None] = {}
        self._shards: dict[tuple[str, str], tuple[str, Shard]] = {}
        self._outputs: dict[str, set[str]] = {}
        self._searched: set[str] = set()

    def find(self, file: InputFile) -> tuple[str, Shard | None] | None:
        """The folder where the sidecars of `file` belong, and its entry in the manifest there."""
        if file.location is None or file.location.startswith(("http://", "https://")):
            return None
        folder, name = posixpath.split(file.location)
        match = SHARD_NAME.fullmatch(name)
        likely = match["name"] if match else name
        outputs = self._outputs_in(folder)
        for output in (likely, name):
            if output in outputs and (folder, name) not in self._shards:
                self._load(folder, output)
        if (folder, name) not in self._shards and folder not in self._searched:
            # A name template may have hidden the output's name, so the other manifests are tried too.
            for output in sorted(outputs):
                with suppress(StorageError):  # It may have nothing to do with this file.
                    self._load(folder, output)
            self._searched.add(folder)
        return self._shards.get((folder, name), (sidecar_folder(folder, likely), None))

    def _outputs_in(self, folder: str) -> set[str]:
        if folder not in self._outputs:
            filesystem, path = filesystem_of(posixpath.join(folder, SIDECAR_FOLDER))
            with storage_errors("list", folder):
                try:
                    names = filesystem.ls(path, detail=False, refresh=True)
                except (FileNotFoundError, PermissionError):  # Sidecars only save a scan.
                    names = []
            self._outputs[folder] = {posixpath.basename(name.rstrip("/")) for name in names}
        return self._outputs[folder]

    def _load(self, folder: str, output: str) -> None:
        sidecars = sidecar_folder(folder, output)
        if sidecars not in self._manifests:
            manifest = read_manifest(sidecars)
            for shard in manifest.shards if manifest else ():
                self._shards[folder, shard.name] = sidecars, shard
            self._manifests[sidecars] = manifest

    def about(self, file: InputFile) -> "Sidecars":
        """What has been found of this one file, without the manifests that list all the others."""
        narrow, place = Sidecars(), posixpath.split(file.location or "")
        if place in self._shards:
            narrow._shards[place], narrow._outputs[place[0]] = self._shards[place], self._outputs[place[0]]
        return narrow

    def manifest_of(self, file: InputFile) -> Manifest | None:
        sidecars, shard = self.find(file) or ("", None)
        return self._manifests[sidecars] if shard else None

    def count_of(self, file: InputFile) -> int | None:
        _, shard = self.find(file) or ("", None)
        return shard.records if shard and shard.bytes == file.size else None

    def index_of(self, file: InputFile) -> InputFile | None:
        found = self.find(file)
        if found is None or file.location is None:
            return None
        folder, name = posixpath.split(file.location)
        if posixpath.basename(found[0]) not in self._outputs_in(folder):
            return None
        location = index_location(found[0], name)
        filesystem, path = filesystem_of(location)
        with storage_errors("read", location):
            return input_file(location) if filesystem.exists(path) else None
