"""What `tfdata convert` does to each record, before any layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tfdata.cli.sources import Input
from tfdata.cli.terminal import tell
from tfdata.core.errors import UsageError, listed
from tfdata.core.example import TFExample
from tfdata.core.fields import Field, Found, as_fields
from tfdata.core.identity import Setting, tagged
from tfdata.datasets.speech.signs import NEMO_PATH
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.foresight import foreseen
from tfdata.selection import ByKey, ByPrefix
from tfdata.transform import ExampleSelections, Rename, SampleSelections
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder


@dataclass(frozen=True)
class Edits:
    fields: Mapping[str, Field]
    renames: list[Rename]
    selected: list[str]
    resize: int | None
    quality: int | None
    check_media: bool
    segment: list[str]
    """The columns of the offset and the duration, or nothing."""

    @classmethod
    def from_flags(
        cls,
        types: list[str] | None,
        rename: list[str] | None,
        select: list[str] | None,
        resize: int | None,
        quality: int | None,
        check_media: bool,
        segment: str | None,
    ) -> Self:
        if segment is not None and not len(_names(segment)) == len(set(_names(segment))) == 2:
            raise UsageError(f"--segment is written like offset,duration, not {segment!r}")
        renames = (_pair("--rename", text, "image=jpg,png") for text in rename or ())
        return cls(
            as_fields(dict(_pair("--type", text, "cls=int64") for text in types or ())),
            [Rename(new, _names(old)) for new, old in renames],
            [name for text in select or () for name in _names(text)],
            resize,
            quality,
            check_media,
            _names(segment or ""),
        )

    @property
    def reencodes(self) -> bool:
        return self.resize is not None or self.quality is not None

    @property
    def names(self) -> list[str]:
        """The entries that the written records are expected to have."""
        return [*self.fields, *(rename.dest for rename in self.renames), *self.selected]

    @property
    def changes_nothing(self) -> bool:
        return not (self.names or self.reencodes or self.check_media or self.segment)

    @property
    def column_types(self) -> dict[str, Field]:
        """The declared types, by the names that the entries have before any renaming."""
        new = {rename.dest: rename.src for rename in self.renames}
        return {
            new.get(name, [name])[0]: field
            for name, field in self.fields.items()
            if len(new.get(name, [name])) == 1
        }

    @property
    def spellings(self) -> list[str]:
        return [*self.selected, *self.segment, *(name for rename in self.renames for name in rename.src)]

    def segmented(self, pipeline: Pipeline, source: Input) -> Pipeline:
        """Each row with only its segment, where the flag or NeMo's columns say that it has one."""
        if not source.flags.file_column:
            return pipeline
        manifest = plan_of(pipeline).source
        columns, loaded = (
            manifest.schema or {},
            [text.rpartition("=")[2] for text in source.flags.file_column],
        )
        if missing := [name for name in self.segment if name not in columns]:
            raise UsageError(f"--segment names {listed(missing)}, but the columns are {listed(columns)}")
        if self.segment or ("offset" in columns and NEMO_PATH in loaded):
            from tfdata.datasets.speech.nemo import segments_of

            return Pipeline(segments_of(manifest, *self.segment))
        if "offset" in columns and "duration" in columns:
            tell("each row stores its whole file; to store only its segment, pass --segment offset,duration")
        return pipeline

    def apply(self, pipeline: Pipeline, source: Input, retypes: bool) -> Pipeline:
        """Without `retypes`, the output applies the types itself."""
        pipeline = pipeline.transform(*self.renames)
        if self.selected:
            selections = ExampleSelections if source.holds_examples else SampleSelections
            wholes = [ByPrefix(f"{name}/") for name in self.selected if _is_nested(name, pipeline)]
            pipeline = pipeline.transform(selections(*map(ByKey, self.selected), *wholes))
        if source.holds_examples and self.fields and retypes:
            pipeline = pipeline.transform(Retype(self.fields))
        if self.check_media:
            from tfdata.layouts import CheckMedia

            pipeline = pipeline.transform(CheckMedia())
        if not self.reencodes:
            return pipeline
        from tfdata.image import Reencode
        from tfdata.layouts.reencoding import ReencodeRecord

        if source.has_objects and (self.renames or self.selected):
            raise UsageError("the boxes must follow their image; drop --rename and --select, or --resize")
        reencode = ReencodeRecord(Reencode(self.resize, self.quality))
        return (pipeline.to_samples() if source.holds_examples else pipeline).transform(reencode)


@tagged("Retype")
class Retype:
    """Stores some features of an Example as other types, such as decimal text as int64."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._decoders = {name: ExampleDecoder({name: field}) for name, field in fields.items()}
        self._encode = ExampleEncoder(fields)

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self._fields, since=2)}

    def transform_example(self, example: TFExample) -> TFExample:
        for name, decode in self._decoders.items():
            if name in example and example.get_feature(name).WhichOneof("kind"):
                example.set_feature(name, self._encode(decode(example)).get_feature(name))
        return example


def _is_nested(name: str, pipeline: Pipeline) -> bool:
    """Whether this names a column of a table that has become several entries."""
    plan = plan_of(pipeline)
    parts = (
        field
        for entry, field in (foreseen(plan.source, plan.stages) or {}).items()
        if entry.startswith(f"{name}/")
    )
    return any(isinstance(field, Found) and field.arrow for field in parts)


def parse_split(text: str) -> dict[str, float]:
    """`train=0.9,val=0.1`, or one name for all the records."""
    fractions: dict[str, float] = {}
    for piece in _names(text):
        name, fraction = _pair("--split", piece, "train=0.9,val=0.1") if "=" in text else (piece, "1")
        try:
            number = float(fraction.removesuffix("%")) / (100 if fraction.endswith("%") else 1)
        except ValueError:
            raise UsageError(f"--split is written like train=0.9,val=0.1, not {text!r}") from None
        if name in fractions:
            raise UsageError(f"--split names {name!r} twice")
        fractions[name] = number
    return fractions


def _pair(flag: str, text: str, example: str) -> tuple[str, str]:
    name, _, value = text.partition("=") if flag == "--rename" else text.rpartition("=")
    if not name.strip() or not value.strip():
        raise UsageError(f"{flag} is written like {example}, not {text!r}")
    return name.strip(), value.strip()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
