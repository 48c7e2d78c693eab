"""The SOURCE arguments, and the flags that say how to read them."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from typing import Annotated, Any, Literal, get_args

import typer
from typer import Option

from tfdata.cli.recognition import Kind, is_folder_of_shards, kind_of_files, kind_of_tree
from tfdata.core.errors import LossWarning, UsageError
from tfdata.core.fields import Field
from tfdata.datasets.detection.coco import coco_source
from tfdata.formats.folder import folder_source
from tfdata.formats.librispeech import librispeech_source
from tfdata.formats.manifest.reader import manifest_source
from tfdata.formats.manifest.recognition import ManifestFormat
from tfdata.formats.shard_folders import data_files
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

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Files, folders, shards' prefixes, globs, brace ranges, URLs, or - for stdin.",
    ),
]
_MANIFESTS = ("manifest", *get_args(ManifestFormat))


def _for(*kinds: str, default: Any = None) -> Any:
    return field(default=default, metadata={"kinds": kinds})


@dataclass(frozen=True)
class SourceFlags:
    source_kind: Annotated[
        Kind | None,
        Option("--from", metavar="KIND", help=f"If not the one recognised: {', '.join(get_args(Kind))}."),
    ] = None
    classes: Annotated[
        str | None, Option(metavar="FILE", help="Folders: the class names, in label order.")
    ] = _for("folder")
    labels: Annotated[str | None, Option(metavar="FILE", help="Flat folders: each sorted file's class.")] = (
        _for("folder")
    )
    media: Annotated[Literal["image", "audio"] | None, Option(help="Folders that hold both.")] = _for(
        "folder"
    )
    images: Annotated[str | None, Option(metavar="DIR", help="COCO: the images' folder or archive.")] = _for(
        "coco"
    )
    masks: Annotated[bool, Option("--masks", help="COCO: add a PNG mask for each object.")] = _for(
        "coco", default=False
    )
    file_column: Annotated[
        list[str] | None,
        Option(metavar="[ENTRY=]COLUMN", help="Manifests: load the files that a column names."),
    ] = _for(*_MANIFESTS)
    root: Annotated[
        str | None, Option(metavar="DIR", help="Manifests: the folder or archive of those files.")
    ] = _for(*_MANIFESTS)
    key_column: Annotated[str | None, Option(metavar="COLUMN", help="Manifests: what names a record.")] = (
        _for(*_MANIFESTS)
    )
    separator: Annotated[str | None, Option(metavar="CHARACTER", help="CSV: if not the one recognised.")] = (
        _for(*_MANIFESTS)
    )
    decimal: Annotated[
        Literal[".", ","] | None, Option(metavar="MARK", help="Manifests: a comma, for numbers such as 1,5.")
    ] = _for(*_MANIFESTS)
    header_row: Annotated[int | None, Option(min=1, help="CSV: the header's line.")] = _for(*_MANIFESTS)
    column_names: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="CSV: for a file without a header.")
    ] = _for(*_MANIFESTS)
    no_quotes: Annotated[bool, Option("--no-quotes", help="CSV: quotes are plain text.")] = _for(
        *_MANIFESTS, default=False
    )

    def check(self, kind: Kind) -> None:
        for flag in fields(self):
            if getattr(self, flag.name) and kind not in flag.metadata.get("kinds", [kind]):
                name, wanted = flag.name.replace("_", "-"), flag.metadata["kinds"][0]
                raise UsageError(f"--{name} is for a {wanted} source, but this is read as {kind}; see --from")


def takes_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command every one of the `SourceFlags` in place of its parameter `flags`."""
    shared = inspect.signature(SourceFlags).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        flags = SourceFlags(**{name: arguments.pop(name) for name in shared})
        command(**arguments, flags=flags)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in [*own, *shared.values()]]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


@dataclass(frozen=True)
class Input:
    kind: Kind
    files: list[InputFile]
    trees: list[Tree]
    """The listings, if the sources are folders or are read as such."""
    flags: SourceFlags
    folder: str | None = None
    """The folder of shards that `files` are in, if that is the source."""

    @property
    def holds_examples(self) -> bool:
        return self.kind in ("tfrecord", "tfds")

    @property
    def is_manifest(self) -> bool:
        return self.kind in _MANIFESTS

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
    ) -> Pipeline:
        """An Example is read as a sequence without feature lists, so that neither kind loses anything.

        `types` and `spellings` are about a manifest's columns.
        """
        flags = self.flags
        if self.kind == "tar":
            return Pipeline.from_tar(self.files, split=split, spool=spool)
        if self.holds_examples:
            return Pipeline.from_tfrecord(self.files, record_type=record_type, spool=spool)
        if self.kind == "zip":
            return Pipeline(zip_source(self.trees, split=split))
        if self.kind == "librispeech":
            return Pipeline(librispeech_source(self.trees))
        if self.kind == "folder":
            if len(self.trees) > 1:
                raise UsageError("give one folder of classes at a time; to share the labels, pass --classes")
            return Pipeline(
                folder_source(self.trees[0], classes=flags.classes, labels=flags.labels, media=flags.media)
            )
        if self.kind == "coco":
            return Pipeline(coco_source(self.files, flags.images, masks=flags.masks))  # type: ignore[arg-type]
        loaded = [text.partition("=") for text in flags.file_column or ()]
        source = manifest_source(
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
        return Pipeline(source)


def open_input(sources: list[str], flags: SourceFlags, of_classes: bool = False) -> Input:
    """With `of_classes`, an archive is taken for one of class folders, and any source may have --classes."""
    kind, folders = flags.source_kind, list(filter(None, map(folder_at, sources)))
    if folders and kind in (None, "tfds") and (kind or version_folder(folders[0])):
        files = [file for source in sources for file in TfdsFolder.at(source).shards(None)]
        flags.check("tfds")
        return Input("tfds", files, [], flags)
    trees = open_trees(sources) if folders and kind in (None, "folder", "librispeech", "zip") else []
    folder = None
    if trees and (kind or not is_folder_of_shards(trees[0])):
        files, kind = [tree.file for tree in trees if tree.file], kind or kind_of_tree(trees[0])
    else:
        files, folder = data_files(sources)
        # The shell turns a pattern into a list, which is read as it is.
        for doubt in unfinished_sets(files):
            warnings.warn(LossWarning(doubt), stacklevel=2)
        kind = kind or kind_of_files(files)
        if (
            flags.source_kind is None
            and kind in ("tar", "zip")
            and (of_classes or flags.classes or flags.labels)
        ):
            kind = "folder"
        trees = open_trees(files) if kind in ("zip", "folder", "librispeech") else []
        if flags.source_kind is None and kind == "zip":
            kind = kind_of_tree(trees[0])
    (replace(flags, classes=None) if of_classes else flags).check(kind)
    return Input(kind, files, trees, flags, folder)
