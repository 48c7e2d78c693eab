"""The SOURCE arguments, and the pipeline that reads them."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, TypeVar, cast

import typer

from tfdata.cli.recognition import (
    Kind,
    is_folder_of_shards,
    kind_of_files,
    kind_of_speech,
    kind_of_tree,
    named_folders,
)
from tfdata.cli.source_flags import MANIFESTS, SourceFlags
from tfdata.cli.terminal import tell
from tfdata.core.errors import LossWarning, UsageError
from tfdata.core.fields import Field
from tfdata.datasets.paired import Side, paired_source
from tfdata.formats.folder import folder_source
from tfdata.formats.folder_metadata import metadata_files
from tfdata.formats.librispeech import librispeech_source
from tfdata.formats.manifest.reader import manifest_source
from tfdata.formats.root import as_path, root_of
from tfdata.formats.shard_folders import data_files
from tfdata.formats.side_files import are_classes, image_and_mask_folders
from tfdata.formats.source import Source
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tfds import TfdsFolder, version_folder
from tfdata.formats.tfrecord.reader import TFRecordType
from tfdata.formats.trees import open_trees
from tfdata.formats.trees.folder import folder_at
from tfdata.formats.trees.tree import Tree
from tfdata.formats.zip import zip_source
from tfdata.pipeline import Pipeline
from tfdata.storage.inputs import InputFile
from tfdata.storage.whole_sets import unfinished_sets

_TREES = ("folder", "folders", "librispeech", "voc", "yolo", "zip")
T = TypeVar("T")
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Files, folders, shards' prefixes, globs, brace ranges, URLs, or - for stdin.",
    ),
]


@dataclass(frozen=True)
class Input:
    kind: Kind
    files: list[InputFile]
    trees: list[Tree]
    """The listings, if the sources are folders or are read as such."""
    flags: SourceFlags
    folder: str | None = None
    """The folder of shards that `files` are in, if that is the source."""
    sources: Sequence[str] = ()

    @property
    def holds_examples(self) -> bool:
        return self.kind in ("tfrecord", "tfds")

    @property
    def is_manifest(self) -> bool:
        return self.kind in MANIFESTS

    @property
    def has_objects(self) -> bool:
        return self.kind in ("coco", "voc", "yolo")

    @property
    def subsets(self) -> list[str]:
        """The dataset's own splits, unless a flag has chosen among them."""
        return self._layout.splits if self.kind in ("voc", "yolo") and self.flags.subset is None else []

    def sizes(self) -> list[int | None]:
        """The bytes of each file."""
        in_folders = [size for tree in self.trees if tree.file is None for size in tree.sizes.tolist()]
        return [file.size for file in self.files] + in_folders

    def pipeline(
        self,
        record_type: TFRecordType = "sequence",
        split: Split = "first",
        spool: bool = False,
        types: Mapping[str, Field] | None = None,
        spellings: Collection[str] = (),
        subset: str | None = None,
    ) -> Pipeline:
        """An Example is read as a sequence without feature lists, so that neither kind loses anything.

        `types` and `spellings` are about a manifest's columns.
        """
        flags, files = self.flags, cast(Any, self.files)
        match self.kind:
            case "tar":
                return Pipeline.from_tar(files, split=split, spool=spool)
            case "tfrecord" | "tfds":
                return Pipeline.from_tfrecord(files, record_type=record_type, spool=spool)
            case "zip":
                return Pipeline(zip_source(self.trees, split=split))
            case "librispeech":
                return Pipeline(librispeech_source(self.trees))
            case "folder":
                return Pipeline(self._folder(types or {}))
            case "folders":
                return Pipeline(paired_source(self._sides()))
            case "coco":
                return Pipeline.from_coco(
                    files, flags.images, masks=flags.masks, keypoints=flags.keypoints, captions=flags.captions
                )
            case "voc" | "yolo":
                return Pipeline(self._detection(subset or flags.subset))
            case "kaldi":
                return Pipeline.from_kaldi(self._only(self.sources), root=flags.root)
            case "nemo":
                return Pipeline.from_nemo(files, root=flags.root)
            case "lhotse":
                return Pipeline.from_lhotse(files, flags.recordings, root=flags.root)
        return Pipeline(self._manifest(types, spellings))

    def _only(self, given: Sequence[T]) -> T:
        if len(given) > 1:
            advice = "; to share the labels, pass --classes" * (self.kind != "kaldi")
            raise UsageError(
                f"give one {'folder of classes' if self.kind == 'folder' else 'dataset'} at a time{advice}"
            )
        return given[0]

    def _folder(self, types: Mapping[str, Field]) -> Source:
        flags, tree = self.flags, self._only(self.trees)
        has_columns = (
            types and not (flags.no_metadata or flags.classes or flags.labels) and metadata_files(tree)
        )
        own = {"image", "audio", *["label"] * are_classes(tree)} if has_columns else types
        return folder_source(
            tree,
            classes=flags.classes,
            labels=flags.labels,
            media=flags.media,
            metadata=False if flags.no_metadata else None,
            types={name: field for name, field in types.items() if name not in own},
        )

    def _sides(self) -> Mapping[str, str | Side]:
        if named := named_folders(self.sources):
            return named
        if not self.trees or (found := image_and_mask_folders(self._only(self.trees))) is None:
            raise UsageError("name a folder for each entry, as in: image=DIR mask=DIR")
        return {name: Side(self.trees[0], folder) for name, folder in zip(("image", "mask"), found)}

    @cached_property
    def _layout(self) -> Any:
        from tfdata.datasets.detection.voc import VocLayout
        from tfdata.datasets.detection.yolo import YoloLayout

        root = self._only(self.trees) if self.trees else self._only(self.sources)
        return VocLayout(root) if self.kind == "voc" else YoloLayout(root)

    def _detection(self, subset: str | None) -> Source:
        from tfdata.datasets.detection.voc import voc_source
        from tfdata.datasets.detection.yolo import yolo_source

        flags = self.flags
        if self.kind == "voc":
            return voc_source(self._layout, subset, classes=flags.classes, difficult=flags.difficult)
        return yolo_source(
            self._layout, subset, classes=flags.classes, masks=flags.masks, keypoints=flags.keypoints
        )

    def _manifest(self, types: Mapping[str, Field] | None, spellings: Collection[str]) -> Source:
        flags = self.flags
        loaded = [text.partition("=") for text in flags.file_column or ()]
        return manifest_source(
            self.folder or self.files,
            spellings,
            opens_binaries=True,
            types=types,
            file_columns={entry.strip(): (column or entry).strip() for entry, _, column in loaded},
            root=flags.root,
            key_column=flags.key_column,
            format=None if self.kind == "manifest" else self.kind,  # type: ignore[arg-type]
            separator="\t" if flags.separator in ("\\t", "tab") else flags.separator,
            decimal=flags.decimal,
            quotes=not flags.no_quotes,
            header_row=flags.header_row,
            columns=None
            if flags.column_names is None
            else [name.strip() for name in flags.column_names.split(",")],
        )


def open_input(
    sources: list[str], flags: SourceFlags, of_classes: bool = False, as_table: bool = False
) -> Input:
    """With `of_classes`, an archive is taken for one of class folders, and any source may have --classes.

    With `as_table`, a manifest of speech is read for its rows alone.
    """
    kind = flags.source_kind or ("folder" if flags.no_metadata else None)
    if kind in (None, "folders") and named_folders(sources):
        found = Input("folders", [], [], flags)
    elif kind == "kaldi":
        found = Input(kind, [], [], flags)
    else:
        found = _in_folders(sources, kind, flags) or _in_files(sources, kind, flags, of_classes, as_table)
    (replace(flags, classes=None) if of_classes else flags).check(found.kind)
    return replace(found, sources=sources)


def _in_folders(sources: list[str], kind: Kind | None, flags: SourceFlags) -> Input | None:
    folders = list(filter(None, map(folder_at, sources)))
    if folders and kind in (None, "tfds") and (kind or version_folder(folders[0])):
        return Input(
            "tfds", [file for source in sources for file in TfdsFolder.at(source).shards(None)], [], flags
        )
    trees = open_trees(sources) if folders and kind in (None, *_TREES) else []
    if not trees or (kind is None and is_folder_of_shards(trees[0])):
        return None
    kind = kind or kind_of_tree(trees[0], is_labelled=bool(flags.classes or flags.labels))
    return Input(kind, [tree.file for tree in trees if tree.file], trees, flags)


def _in_files(
    sources: list[str], given: Kind | None, flags: SourceFlags, of_classes: bool, as_table: bool
) -> Input:
    files, folder = data_files(sources)
    # The shell turns a pattern into a list, which is read as it is.
    for doubt in unfinished_sets(files):
        warnings.warn(LossWarning(doubt), stacklevel=3)
    kind = given or kind_of_files(files)
    if given is None and kind in ("manifest", "coco"):
        kind = _speech_or(kind, files[0], flags, as_table)
    is_labelled = bool(of_classes or flags.classes or flags.labels)
    if given is None and kind == "tar" and is_labelled:
        kind = "folder"
    trees = (
        open_trees(files) if kind in _TREES and not files[0].name.lower().endswith((".yaml", ".yml")) else []
    )
    if given is None and kind == "zip":
        kind = kind_of_tree(trees[0], is_labelled)
    return Input(kind, files, trees, flags, folder)


def _speech_or(usual: Kind, file: InputFile, flags: SourceFlags, as_table: bool) -> Kind:
    """A manifest of speech is a table too, and stays one where its audio is not wanted or not there."""
    kind, first_path = kind_of_speech(file)
    if kind is None or flags.misfits(kind):
        return usual
    if as_table:
        tell(f"only the rows are read; for their audio too, pass --from {kind}")
    elif first_path and not flags.root and not root_of(file, None).file(as_path(first_path)).size():
        tell(f"only the rows are read, since {first_path!r} does not exist; for the audio, pass --root")
    else:
        return kind
    return "manifest"
