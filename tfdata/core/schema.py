"""The types of a whole dataset: how those of its records add up, and how they are stored."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.fields import REQUIRED, FeatureType, Field, Found, Kind

Guess: TypeAlias = Kind | Literal["nan", "empty"]
"""The kind that one value suggests. A NaN may be pandas' missing value, and `[]` is a list of anything."""
Schema: TypeAlias = dict[str, Field | None]
"""Every entry that some records have, with its type if that is known."""


@dataclass(frozen=True, eq=False)
class Contents:
    """What a writer knows of an encoded record. Many records share one."""

    names: tuple[str, ...] | None
    """`None` for a payload that has not been looked into."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    """Also of the entries that it lacks."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    """Of the features that have no type."""
    guesses: Mapping[str, Guess] = field(default_factory=dict)
    """For the features whose kind went by their value alone."""


OPAQUE = Contents(None)
untyped_contents = lru_cache(maxsize=1024)(Contents)


@dataclass
class FeatureTally:
    """The features of the records of a shard, or of several."""

    records: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    """How many records have each."""
    schema: Schema = field(default_factory=dict)
    kinds: dict[str, set[str]] = field(default_factory=dict)
    is_whole: bool = True
    """False if some records were not looked into."""

    def add(self, contents: Contents, records: int) -> None:
        self.records += records
        self.is_whole &= contents.names is not None
        self.counts.update(dict.fromkeys(contents.names or (), records))
        self._include(
            {**contents.fields} | {n: None for n in contents.names or () if n not in contents.fields}
        )
        for name in contents.names or ():
            known = contents.fields.get(name)
            if kind := contents.kinds.get(name) if known is None else known.type.kind:
                self.kinds.setdefault(name, set()).add(kind)

    def _include(self, schema: Schema) -> None:
        for name, new in schema.items():
            self.schema[name] = merged(self.schema.get(name, new), new)

    @classmethod
    def of_all(cls, tallies: Iterable["FeatureTally"]) -> "FeatureTally":
        whole = cls()
        for tally in tallies:
            whole.records += tally.records
            whole.is_whole &= tally.is_whole
            whole.counts.update(tally.counts)
            whole._include(tally.schema)
            for name, kinds in tally.kinds.items():
                whole.kinds.setdefault(name, set()).update(kinds)
        return whole

    @property
    def names(self) -> list[str]:
        return sorted(+self.counts)

    @property
    def missing(self) -> dict[str, int]:
        """For each feature that only some records have, how many lack it."""
        return {name: lack for name in self.names if (lack := self.records - self.counts[name])}

    def types(self, foreseen: Schema | None = None, keeps_float64: bool = False) -> Schema | None:
        """For a manifest. `foreseen` is what the plan knew of records that have been parsed since."""
        if not self.is_whole or not self.records:
            return foreseen and {name: each and _as_planned(each) for name, each in foreseen.items()}
        types = dict.fromkeys(name for name in foreseen or () if name in self.schema) | self.schema
        for name, written in types.items():
            planned = (foreseen or {}).get(name)
            known = _when_read(written, keeps_float64) if written else planned and _as_planned(planned)
            types[name] = optional(known) if known and self.counts[name] < self.records else known
        return types

    def to_json(self) -> dict[str, Any]:
        return {
            "records": self.records,
            "counts": dict(self.counts),
            "types": schema_to_json(self.schema),
            "kinds": {name: sorted(kinds) for name, kinds in self.kinds.items()},
            "is_whole": self.is_whole,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "FeatureTally":
        kinds = {name: set(kinds) for name, kinds in stored["kinds"].items()}
        schema = schema_from_json(stored["types"])
        return cls(stored["records"], Counter(stored["counts"]), schema, kinds, stored["is_whole"])


def _when_read(written: Field, keeps_float64: bool = False) -> Found:
    """The type by which to read what was written with this one."""
    known = found(written)
    known = replace(known, default=None if known.keeps_name else REQUIRED)
    if known.type.kind != "bytes_list" and (known.encoding or (known.is_wide and not keeps_float64)):
        return replace(known, dtype=None, encoding=None)
    return known


def _as_planned(planned: Field) -> Field:
    """Without a look at the records, a feature that may be absent stays optional."""
    return optional(_when_read(planned)) if planned.default is None else _when_read(planned)


def found(known: Field) -> Found:
    if isinstance(known, Found):
        return known
    return Found(known.type, known.shape, known.dtype, known.encoding, known.default, known.steps)


def declared(known: Field) -> Field:
    """As a user would write it."""
    dtype = None if known.is_wide else known.dtype
    return Field(known.type, known.shape, dtype, known.encoding, known.default, known.steps)


def optional(known: Field) -> Field:
    return replace(known, default=None)


def merged(one: Field | None, other: Field | None) -> Field | None:
    """A type that reads what either does, or `None` if there is none."""
    if one is other:
        return one
    if one is None or other is None or (one.type.kind, one.steps) != (other.type.kind, other.steps):
        return None
    one, other = found(one), found(other)
    base = "text" if one.type.is_text and other.type.is_text else one.type.kind.removesuffix("_list")
    shape = _common_shape(one.shape, other.shape)
    dtype = one.dtype if str(one.dtype) == str(other.dtype) else None
    encoding = one.encoding if one.encoding == other.encoding else None
    is_list = one.type.is_list or other.type.is_list
    if one.type.kind != "bytes_list":
        is_list |= shape is None and bool(one.shape or other.shape)
        dtype, encoding = None if one.encoding or other.encoding else dtype, None
        dtype = "float64" if one.is_wide or other.is_wide else dtype
    elif encoding is None or (encoding == "raw" and dtype is None):
        shape = dtype = encoding = None
    return Found(
        FeatureType(base.replace("float", "float32") + "_list" * is_list),
        shape,
        dtype,
        encoding,
        None if one.default is None or other.default is None else REQUIRED,
        one.steps,
        one.arrow if one.arrow == other.arrow else None,
        one.keeps_name or other.keeps_name,
    )


def _common_shape(one: tuple[Any, ...] | None, other: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    if one is None or other is None or len(one) != len(other):
        return None
    shape = tuple(length if length == second else None for length, second in zip(one, other))
    return shape if shape.count(None) <= 1 else None


def merged_schemas(schemas: list[Schema]) -> Schema:
    """For the records of all of them."""
    whole: Schema = {}
    for name, known in (pair for schema in schemas for pair in schema.items()):
        whole[name] = merged(whole.get(name, known), known)
    everywhere = set(whole).intersection(*schemas)
    return {name: known if name in everywhere else known and optional(known) for name, known in whole.items()}


def lengths_name(name: str, depth: int) -> str:
    """The entry that cuts the values of a list of lists into rows. Depth 0 has the outermost lists."""
    return f"{name}/row_lengths_{depth}"


def field_to_json(written: Field) -> dict[str, Any]:
    known = found(written)
    details = {
        "shape": known.shape,
        "dtype": None if known.dtype is None else known.dtype.name if known.dtype.kind in "biufc" else None,
        "encoding": known.encoding if known.encoding != "raw" or known.dtype.kind in "biufc" else None,
        "steps": known.steps or None,
        "optional": known.default is None or None,
        "keeps_name": known.keeps_name or None,
        "arrow": known.arrow,
    }
    if known.encoding and not details["encoding"]:
        details["shape"] = None
    return {"type": known.type.value} | {name: value for name, value in details.items() if value is not None}


def field_from_json(stored: Any) -> Found:
    try:
        return Found(
            stored["type"],
            stored.get("shape"),
            stored.get("dtype"),
            stored.get("encoding"),
            None if stored.get("optional") else REQUIRED,
            bool(stored.get("steps")),
            stored.get("arrow"),
            bool(stored.get("keeps_name")),
        )
    except (UsageError, AttributeError, KeyError, TypeError) as error:
        raise TFDataError(f"this is no stored type: {error}") from error


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {name: known and field_to_json(known) for name, known in schema.items()}


def schema_from_json(stored: Mapping[str, Any]) -> Schema:
    return {name: None if known is None else field_from_json(known) for name, known in stored.items()}
