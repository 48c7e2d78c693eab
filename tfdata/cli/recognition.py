"""What kind of source the SOURCE arguments are, by their content."""

import json
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from glob import glob
from itertools import islice
from typing import Literal

from tfdata.core.errors import TFDataError, UsageError
from tfdata.datasets.speech.signs import KALDI_RECORDINGS, NEMO_PATH, lhotse_kind
from tfdata.formats.folder_metadata import metadata_files
from tfdata.formats.librispeech import TRANSCRIPT_ENDING, UTTERANCE, has_transcripts
from tfdata.formats.manifest import parquet
from tfdata.formats.manifest.recognition import FORMATS_BY_EXTENSION, extension_of
from tfdata.formats.media import may_be_audio, media_of, without_extension
from tfdata.formats.side_files import are_classes, layout_of, side_file_of
from tfdata.formats.signatures import what_it_looks_like
from tfdata.formats.tar.grouping import decoded
from tfdata.formats.tar.headers import BLOCK, FILE, is_header, members
from tfdata.formats.tfrecord.framing import HEADER_BYTES, framed_size
from tfdata.formats.trees.tree import Tree, is_hidden, member_name
from tfdata.formats.trees.zip import is_zip
from tfdata.storage import compression
from tfdata.storage.handles import ForwardHandle
from tfdata.storage.inputs import InputFile, peek

Kind = Literal[
    "tar", "tfrecord", "zip", "folder", "folders", "coco", "voc", "yolo",
    "librispeech", "kaldi", "nemo", "lhotse", "tfds",
    "manifest", "csv", "tsv", "jsonl", "json", "parquet", "list", "lines",
]  # fmt: skip

_HEAD_BYTES = 1 << 20
"""bzip2 gives nothing until it has a whole block, of up to 900 kB."""
_MEMBERS_LOOKED_AT = 16
_NAMED_FOLDER = re.compile(r"([A-Za-z_][\w.]*)=(.+)", re.A)
_IN_A_TAR: dict[Kind, re.Pattern[str]] = {
    "voc": re.compile(r"(^|/)(VOCdevkit/|ImageSets/|Annotations/.*\.xml$)"),
    "yolo": re.compile(r"^([^/]+/)?(data\.yaml$|obj\.names$)"),
}


def kind_of_files(files: list[InputFile]) -> Kind:
    """The first file that can be told decides. Its reader names any other that does not fit."""
    if kind := next(filter(None, map(_kind_of, files)), None):
        return kind
    unknown = next((file for file in files if _head(file) != b""), None)
    if unknown is not None:
        clue = what_it_looks_like(peek(unknown, BLOCK))
        doubt = ", or its start is damaged; for a manifest of another name, pass --from"
        raise TFDataError(
            f"not a TFRecord or a tar archive, nor another known source{clue or doubt}", file=unknown.name
        )
    return "tfrecord"


def kind_of_speech(file: InputFile) -> tuple[Kind | None, str | None]:
    """NeMo or Lhotse, by a manifest's first row, and for NeMo the path in that row."""
    row = None
    with suppress(ValueError, RecursionError):
        head = b"" if file.one_shot else _head(file, _HEAD_BYTES) or b""
        row = json.loads(head.lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")[0])
    if isinstance(row, dict) and isinstance(row.get(NEMO_PATH), str) and "audio" not in row:
        return "nemo", row[NEMO_PATH]
    return "lhotse" if lhotse_kind(row) else None, None


def named_folders(sources: Sequence[str]) -> dict[str, str]:
    """`image=DIR mask=DIR`, unless those are paths themselves, as a partition's are."""
    found = [_NAMED_FOLDER.fullmatch(source) for source in sources]
    if not all(found) or any(glob(source) or os.path.exists(source) for source in sources):
        return {}
    named = {each[1]: each[2] for each in found if each}
    return named if len(named) == len(sources) > 1 else {}


def kind_of_tree(tree: Tree, is_labelled: bool) -> Kind:
    """`is_labelled` says that the user has given classes or labels."""
    if has_transcripts(tree) and not (is_labelled and tree.file):
        return "librispeech"
    if tree.file is None and tree.find(KALDI_RECORDINGS) is not None:
        return "kaldi"
    # In a zip of samples each file has others of the same key; in a zip of classes, next to none has.
    has_samples = tree.file is not None and _has_shared_keys(tree)
    if not has_samples and metadata_files(tree):
        return "folder"
    has_classes = has_samples or are_classes(tree)
    layout = None if has_classes else layout_of(tree)
    if layout in ("voc", "yolo"):
        return layout
    if is_labelled:
        return "folder"
    if tree.file is None:
        _refuse_folder_of_annotations(tree, has_classes)
    if layout or tree.file is None:
        return layout or "folder"
    media = sum(bool(media_of(name)) and "/" in name for name in tree.names)
    return "folder" if media > 2 * (len(tree.names) - media) and not has_samples else "zip"


def _has_shared_keys(tree: Tree) -> bool:
    names = list(islice(tree.names, 1000))
    keys = {(posixpath.dirname(name), posixpath.basename(name).partition(".")[0]) for name in names}
    return len(names) / 8 <= len(keys) <= len(names) / 2


def is_folder_of_shards(tree: Tree) -> bool:
    media = (media_of(name) or may_be_audio(name) or name == KALDI_RECORDINGS for name in tree.names)
    return tree.file is None and len(tree.names) > 0 and not any(media)


def _refuse_folder_of_annotations(tree: Tree, has_classes: bool) -> None:
    """Its images would all pass for one class."""
    if not has_classes and (side_file := side_file_of(tree)):
        raise UsageError(f"{side_file}; or pass --from folder", file=tree.name)
    names = (name for name in tree.names if name.lower().endswith((".json", ".jsonl", ".csv")))
    if "images" in tree.folders and (annotations := next(names, None)):
        advice = f"name that file, {posixpath.join(tree.name, annotations)!r}, or pass --from folder"
        raise UsageError(
            f"this folder has images/ and a file that may describe them; {advice}", file=tree.name
        )


def _head(file: InputFile, size: int = BLOCK) -> bytes | None:
    """The first bytes after any decompression, or `None` if that fails."""
    head = peek(file, BLOCK)
    codec = None if _is_framed_or_tar(head) else compression.recognise(head)
    if codec is None:
        return head if size == BLOCK else peek(file, size)
    with compression.decompressed(ForwardHandle(iter([peek(file, _HEAD_BYTES)])), codec) as handle:
        return handle.read_at(0, size) or (None if handle.damage else b"")


def _is_framed_or_tar(head: bytes) -> bool:
    return bool(framed_size(head[:HEADER_BYTES])) or is_header(head) or head == bytes(BLOCK)


def _kind_of(file: InputFile) -> Kind | None:
    head, extension = _head(file) or b"", extension_of(file.name)
    if framed_size(head[:HEADER_BYTES]):
        return "tfrecord"
    if _is_framed_or_tar(head):
        # A pipe's first megabyte may be long in coming.
        return "tar" if file.one_shot else _kind_of_tar(file)
    if extension in ("yaml", "yml"):
        return "yolo"
    if posixpath.basename(file.name) == KALDI_RECORDINGS:
        return "kaldi"
    if extension in FORMATS_BY_EXTENSION or head.startswith(parquet.MAGIC):
        return "manifest"
    if is_zip(head):
        if extension in ("xlsx", "ods"):
            raise TFDataError("this is a spreadsheet; save it as CSV", file=file.name)
        return "zip"
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        return "coco" if _is_coco(_head(file, _HEAD_BYTES) or b"") else "manifest"
    return "coco" if extension == "json" else None


def _is_coco(head: bytes) -> bool:
    """JSON Lines has a second object at the start of a line."""
    lines = head.lstrip(b"\xef\xbb\xbf").strip().splitlines()
    has_second = (
        len(lines) > 1 and lines[0].rstrip().endswith(b"}") and lines[0].count(b"{") == lines[0].count(b"}")
    )
    has_lists = any(b'"%s"' % name in head.lower() for name in (b"images", b"annotations", b"categories"))
    # A COCO file may list nothing but licences for a long way, or break its lines anywhere.
    is_one_object = len(head) >= _HEAD_BYTES or len(lines) > 1
    return lines[0].startswith(b"{") and not has_second and (has_lists or is_one_object)


def _kind_of_tar(file: InputFile) -> Kind:
    names = []
    with suppress(TFDataError):  # Only the start is there.
        head = ForwardHandle(iter([_head(file, _HEAD_BYTES) or b""]))
        for member in islice(members(head, file.name, warn=False), _MEMBERS_LOOKED_AT):
            if member.kind == FILE and not is_hidden(name := member_name(decoded(member.name))):
                names.append(name)
    if names and all(name.lower().endswith(".tar") for name in names):
        return "folder"
    for kind, pattern in _IN_A_TAR.items():
        if any(map(pattern.search, names)):
            return kind
    others = [name for name in names if not _belongs_to_librispeech(name)]
    are_notes = all(
        name.count("/") < 2 and not UTTERANCE.search(name) and not media_of(name) for name in others
    )
    return "librispeech" if len(others) < len(names) and are_notes else "tar"


def _belongs_to_librispeech(name: str) -> bool:
    if name.endswith(TRANSCRIPT_ENDING) or (name.startswith("LibriSpeech/") and name.endswith(".TXT")):
        return True
    folder, base = posixpath.split(name)
    found = UTTERANCE.fullmatch(without_extension(base))
    return found is not None and media_of(base) == "audio" and folder.endswith(f"{found[1]}/{found[2]}")
