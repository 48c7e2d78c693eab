"""What kind of source the SOURCE arguments are, by their content."""

import posixpath
from contextlib import suppress
from itertools import islice
from typing import Literal

from tfdata.core.errors import TFDataError, UsageError
from tfdata.formats.librispeech import TRANSCRIPT_ENDING, UTTERANCE, has_transcripts
from tfdata.formats.manifest import parquet
from tfdata.formats.manifest.recognition import FORMATS_BY_EXTENSION, extension_of
from tfdata.formats.media import may_be_audio, media_of, without_extension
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
    "tar", "tfrecord", "zip", "folder", "coco", "librispeech", "tfds",
    "manifest", "csv", "tsv", "jsonl", "json", "parquet", "list", "lines",
]  # fmt: skip

_HEAD_BYTES = 1 << 20
"""bzip2 gives nothing until it has a whole block, of up to 900 kB."""
_MEMBERS_LOOKED_AT = 16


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


def kind_of_tree(tree: Tree) -> Kind:
    if has_transcripts(tree):
        return "librispeech"
    if tree.file is None:
        _refuse_folder_of_annotations(tree)
        return "folder"
    # In a zip of samples each file has others of the same key; in a zip of classes, next to none has.
    media, others = 0, 0
    for name in tree.names:
        media, others = (media + 1, others) if media_of(name) and "/" in name else (media, others + 1)
    return "folder" if media > 2 * others and not _has_shared_keys(tree) else "zip"


def _has_shared_keys(tree: Tree) -> bool:
    names = list(islice(tree.names, 1000))
    keys = {(posixpath.dirname(name), posixpath.basename(name).partition(".")[0]) for name in names}
    return len(names) / 8 <= len(keys) <= len(names) / 2


def is_folder_of_shards(tree: Tree) -> bool:
    media = (media_of(name) or may_be_audio(name) for name in tree.names)
    return tree.file is None and len(tree.names) > 0 and not any(media)


def _refuse_folder_of_annotations(tree: Tree) -> None:
    """Its images would pass for one class, called "images"."""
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
    has_lists = any(b'"%s"' % name in head for name in (b"images", b"annotations", b"categories"))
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
