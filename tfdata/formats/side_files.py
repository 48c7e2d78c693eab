"""Telling a folder of classes from one whose labels lie in other files."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

from tfdata.core.errors import TFDataError
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.trees.tree import Tree

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}
_MASK_FOLDERS = {"masks", "mask", "annotations", "labels", "gt", "ground_truth", "segmentations", "trimaps"}
_NO_CLASSES = {
    *SPLIT_NAMES, *_IMAGE_FOLDERS, *_MASK_FOLDERS, *(f"obj_{split}_data" for split in SPLIT_NAMES),
    "data", "audio", "clips", "wav", "wavs", "voc", "vocdevkit", "segmentationclass", "segmentationobject",
}  # fmt: skip
SIDE_FILE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xml", ".yaml", ".mat")
_TABLES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".lst")
_NO_LABELS = re.compile(r"md5|sha\d|checksum|readme|licen[cs]e|attribution|credit|rejects-", re.I)
_YOLO_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+-?[\d.]+(e-?\d+)?){4,}\s", re.I)
_CELL = re.compile(r'[^\t,;|"\[\]{}:]+')
_HEAD_BYTES, _MOST_BYTES = 1 << 20, 1 << 28
_LOOKED_AT = 32

Layout = Literal["voc", "yolo", "folders"]


def split_of(folder: str) -> str | None:
    """The split that a name stands for, in one spelling: "val" for `valid` and for `val2017`."""
    name = folder.lower().rstrip("0123456789_")
    return _SPLIT_SPELLINGS.get(name, name) if name in SPLIT_NAMES else None


def are_classes(tree: Tree) -> bool:
    """Whether several folders of media lie side by side, under names that no layout prescribes."""
    tops = list(_folders_of_media(tree))
    names = {top.lower().rstrip("0123456789_") for top in tops}
    has_sign = not names.isdisjoint(("images", "jpegimages")) or tree.find("data.yaml") is not None
    return len(tops) > 1 and not names <= _NO_CLASSES and not has_sign


def _folders_of_media(tree: Tree) -> Iterator[str]:
    """Those at the top. Each is passed over once it has shown a file, since it may hold millions."""
    wrapper, index = wrapper_of(tree), 0
    while index < len(tree.names):
        top, slash, _ = tree.names[index][len(wrapper) :].partition("/")
        inside = tree.under(f"{wrapper}{top}/") if slash else range(0)
        if any(media_of(tree.names[each]) for each in inside):
            yield top
        index = max(index + 1, inside.stop)


def wrapper_of(tree: Tree) -> str:
    """The folders that all of an archive's files are in, with a slash at the end."""
    if tree.file is None or not tree.names:
        return ""
    ends = [posixpath.dirname(tree.names[index]) for index in (0, len(tree.names) - 1)]
    return posixpath.join(posixpath.commonpath(ends), "")


def yolo_label_of(tree: Tree, image: str) -> int | None:
    before, images, after = f"/{without_extension(image)}.txt".rpartition("/images/")
    found = tree.find(f"{before}/labels/{after}"[1:]) if images else None
    return tree.find(f"{without_extension(image)}.txt") if found is None else found


def layout_of(tree: Tree) -> Layout | None:
    """For a tree whose folders are no classes."""
    if b".txt" in tree.names.data:
        labels = (yolo_label_of(tree, name) for name in tree.names if media_of(name) == "image")
        filled = (index for index in labels if index is not None and tree.sizes[index])
        if any(_YOLO_ROW.match(_head(tree, index) + b"\n") for index in islice(filled, _LOOKED_AT)):
            return "yolo"
    markup = (index for index, name in enumerate(tree.names) if name.lower().endswith(".xml"))
    if any(re.search(rb"<annotation[\s>]", _head(tree, index), re.I) for index in islice(markup, _LOOKED_AT)):
        return "voc"
    return "folders" if image_and_mask_folders(tree) else None


def image_and_mask_folders(tree: Tree) -> tuple[str, str] | None:
    tops = list(_folders_of_media(tree))
    images, masks = (
        [top for top in tops if top.lower() in names] for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    if len(tops) != 2 or len(images) != 1 or len(masks) != 1:
        return None
    return f"{wrapper_of(tree)}{images[0]}/", f"{wrapper_of(tree)}{masks[0]}/"


class SideFile(NamedTuple):
    path: str
    flags: list[str]
    """Those with which the command line reads it."""

    def __str__(self) -> str:
        command = shlex.join(["tfdata", "convert", self.path, *self.flags, "-o", "OUTPUT"])
        return f"{self.path!r} describes the files here; make that file the source, as in: {command}"


def side_file_of(tree: Tree) -> SideFile | None:
    """A text file that names the media of the tree, and says more of each."""
    tables = [
        index
        for index, name in enumerate(tree.names)
        if name.lower().endswith(_TABLES) and not _NO_LABELS.search(posixpath.basename(name))
    ]
    for index in sorted(tables, key=lambda index: -tree.sizes[index])[: _LOOKED_AT // 4]:
        text = _head(tree, index).decode("utf-8-sig", "replace")
        takes_ids = tree.names[index].lower().endswith((".csv", ".tsv"))
        words = {_base(word) for cell in _CELL.findall(text) for word in (cell, *cell.split())}
        named = (
            name
            for name in tree.names
            if media_of(name)
            and (_base(name) in words or (takes_ids and without_extension(_base(name)) in words))
        )
        if (media := next(named, None)) and (flags := _flags(tree, index, text, media)) is not None:
            return SideFile(tree.path_of(index), flags)
    return None


def _base(path: str) -> str:
    return path.strip().replace("\\", "/").rpartition("/")[2]


def _flags(tree: Tree, table: int, text: str, media: str) -> list[str] | None:
    """`None` if the line that names `media` says nothing else."""
    names, lines = (_base(media), without_extension(_base(media))), text.splitlines()
    line = next((line for name in names for line in lines if name in map(_base, _CELL.findall(line))), None)
    if line is None:  # It is a list of paths and labels.
        line = next(
            line for line in lines if set(names) & set(map(_base, " ".join(_CELL.findall(line)).split()))
        )
        return (
            _root_flags(tree, table, media, line.split()[0]) if _base(line.split()[0]) == names[0] else None
        )
    if text.lstrip().startswith(("{", "[")):
        row = {}
        with suppress(ValueError, RecursionError, TypeError):
            row = dict(json.loads(line))
        header, cells = list(row), list(map(str, row.values()))
    else:
        separator = max("\t,;|", key=line.count)
        header, cells = ([cell.strip(' "') for cell in each.split(separator)] for each in (lines[0], line))
        if len(cells) < 2:
            return None
    column = next((place for name in names for place, cell in enumerate(cells) if _base(cell) == name), None)
    if column is None or column >= len(header):
        return []
    flags = []
    if header == cells or media_of(header[column]):
        others = iter(["label", *(f"column_{place}" for place in range(3, len(cells) + 1))])
        header = ["path" if place == column else next(others) for place in range(len(cells))]
        flags = ["--column-names", ",".join(header)]
    entry = f"{media_of(media)}={header[column]}"
    return [*flags, "--file-column", entry, *_root_flags(tree, table, media, cells[column])]


def _root_flags(tree: Tree, table: int, media: str, cell: str) -> list[str]:
    root = "/".join(media.split("/")[: -len(cell.replace("\\", "/").removeprefix("./").split("/"))])
    return [] if root == posixpath.dirname(tree.names[table]) else ["--root", posixpath.join(tree.name, root)]


def _head(tree: Tree, index: int) -> bytes:
    """Nothing, if it cannot be read. That is an error only where the file is needed."""
    content = tree.content(index)
    with suppress(TFDataError):
        if (file := content.as_file()) is not None:
            with file.open() as handle:
                return handle.read_at(0, _HEAD_BYTES)
        if content.size() <= _MOST_BYTES:
            return bytes(content.load()[:_HEAD_BYTES])
    return b""
