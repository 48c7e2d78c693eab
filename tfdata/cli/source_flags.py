"""The flags that say how to read a source, which every command takes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Annotated, Any, Literal, get_args

from typer import Option

from tfdata.cli.recognition import Kind
from tfdata.core.errors import UsageError
from tfdata.formats.manifest.recognition import ManifestFormat

MANIFESTS = ("manifest", *get_args(ManifestFormat))


def _for(*kinds: str, default: Any = None) -> Any:
    return field(default=default, metadata={"kinds": kinds})


@dataclass(frozen=True)
class SourceFlags:
    source_kind: Annotated[
        Kind | None,
        Option("--from", metavar="KIND", help=f"If not the one recognised: {', '.join(get_args(Kind))}."),
    ] = None
    classes: Annotated[
        str | None, Option(metavar="FILE", help="Folders, VOC and YOLO: the class names, in label order.")
    ] = _for("folder", "voc", "yolo")
    labels: Annotated[str | None, Option(metavar="FILE", help="Flat folders: each sorted file's class.")] = (
        _for("folder")
    )
    media: Annotated[Literal["image", "audio"] | None, Option(help="Folders that hold both.")] = _for(
        "folder"
    )
    no_metadata: Annotated[
        bool, Option("--no-metadata", help="Folders: they are classes, whatever lies beside them.")
    ] = _for("folder", default=False)
    images: Annotated[str | None, Option(metavar="DIR", help="COCO: the images' folder or archive.")] = _for(
        "coco"
    )
    masks: Annotated[bool, Option("--masks", help="COCO and YOLO: add a PNG mask for each object.")] = _for(
        "coco", "yolo", default=False
    )
    keypoints: Annotated[bool, Option("--keypoints", help="COCO and YOLO: add each object's points.")] = _for(
        "coco", "yolo", default=False
    )
    captions: Annotated[bool, Option("--captions", help="COCO: add each image's captions.")] = _for(
        "coco", default=False
    )
    difficult: Annotated[bool, Option("--difficult", help="VOC: add each object's difficult mark.")] = _for(
        "voc", default=False
    )
    subset: Annotated[
        str | None, Option(metavar="NAME", help="VOC and YOLO: only this split of the dataset's own.")
    ] = _for("voc", "yolo")
    recordings: Annotated[
        str | None, Option(metavar="FILE", help="Lhotse: the recordings that supervisions refer to.")
    ] = _for("lhotse")
    file_column: Annotated[
        list[str] | None,
        Option(
            metavar="[ENTRY=]COLUMN",
            help="Manifests: load the files that a column, or a template such as {id}.wav, names.",
        ),
    ] = _for(*MANIFESTS)
    root: Annotated[
        str | None, Option(metavar="DIR", help="Manifests and speech: the folder or archive of the files.")
    ] = _for(*MANIFESTS, "kaldi", "nemo", "lhotse")
    key_column: Annotated[str | None, Option(metavar="COLUMN", help="Manifests: what names a record.")] = (
        _for(*MANIFESTS)
    )
    separator: Annotated[str | None, Option(metavar="CHARACTER", help="CSV: if not the one recognised.")] = (
        _for(*MANIFESTS)
    )
    decimal: Annotated[
        Literal[".", ","] | None, Option(metavar="MARK", help="Manifests: a comma, for numbers such as 1,5.")
    ] = _for(*MANIFESTS)
    header_row: Annotated[int | None, Option(min=1, help="CSV: the header's line.")] = _for(*MANIFESTS)
    column_names: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="CSV: for a file without a header.")
    ] = _for(*MANIFESTS)
    no_quotes: Annotated[bool, Option("--no-quotes", help="CSV: quotes are plain text.")] = _for(
        *MANIFESTS, default=False
    )

    def misfits(self, kind: Kind) -> list[tuple[str, str]]:
        """Each flag that is given but is not for this kind, and a kind that it is for."""
        given = (flag for flag in fields(self) if getattr(self, flag.name) and flag.metadata)
        unfit = (flag for flag in given if kind not in flag.metadata["kinds"])
        return [(flag.name.replace("_", "-"), flag.metadata["kinds"][0]) for flag in unfit]

    def check(self, kind: Kind) -> None:
        for name, wanted in self.misfits(kind):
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
