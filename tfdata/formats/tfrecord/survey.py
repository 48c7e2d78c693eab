"""Finding the types of Examples: in their manifest, or else by looking at all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfdata.core.cores import usable_cores
from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.example import TFExample, TFSequenceExample
from tfdata.core.fields import REQUIRED, FeatureType, Field, Found
from tfdata.core.schema import Schema, merged_schemas
from tfdata.core.table import Table
from tfdata.core.threads import ordered_map
from tfdata.formats.source import Loader, Part, Source
from tfdata.formats.tfrecord.column_parser import KINDS, key_table
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.formats.tfrecord.spans import together
from tfdata.storage.sidecars import Sidecars

WORTH_COMPILING = 4 << 20
"""A smaller input is surveyed by protobuf sooner than compiled code is loaded."""
_FEW_RECORDS = 16


@dataclass
class _Seen:
    records: int = 0
    kindless: int = 0
    kinds: set[tuple[str, bool]] = field(default_factory=set)
    """Each with whether it was that of a feature list."""
    is_single: bool = True
    is_text: bool = True
    has_steps: bool = False


@dataclass
class Survey:
    records: int = 0
    seen: dict[str, _Seen] = field(default_factory=dict)

    def add(self, example: TFExample) -> list[str]:
        """Returns the names of the features that now have several kinds."""
        self.records += 1
        lists = example.feature_lists if isinstance(example, TFSequenceExample) else {}
        named = [(name, [example.features[name]], False) for name in example]
        mixed = []
        for name, features, steps in [*named, *((name, lists[name].feature, True) for name in sorted(lists))]:
            seen = self.seen.get(name) or self.seen.setdefault(name, _Seen())
            kind = None
            for feature in features:
                kind = feature.WhichOneof("kind")
                found = getattr(feature, kind).value if kind else ()
                seen.kinds.update([(kind, steps)] if kind else [])
                seen.is_single &= len(found) == 1 or not (kind or steps)
                if kind == "bytes_list" and seen.is_text:
                    seen.is_text = all(map(_is_utf8, found))
            seen.has_steps |= steps
            seen.records += bool(kind or steps)
            seen.kindless += not (kind or steps)
            mixed += [name] if _is_mixed(seen) else []
        return mixed

    def include(self, other: "Survey") -> None:
        self.records += other.records
        for name, new in other.seen.items():
            seen = self.seen.setdefault(name, _Seen())
            seen.records += new.records
            seen.kindless += new.kindless
            seen.kinds |= new.kinds
            seen.is_single &= new.is_single
            seen.is_text &= new.is_text
            seen.has_steps |= new.has_steps

    def schema(self) -> Schema:
        """A feature of several kinds has no type."""
        return {name: None if _is_mixed(seen) else self._field(seen) for name, seen in self.seen.items()}

    def _field(self, seen: _Seen) -> Found:
        kind = next(iter(seen.kinds), ("bytes_list",))[0]
        name = {"int64_list": "int64", "float_list": "float32"}.get(kind, "text" if seen.is_text else "bytes")
        return Found(
            FeatureType(name if seen.is_single else f"{name}_list"),
            default=None if seen.records < self.records else REQUIRED,
            steps=seen.has_steps,
            keeps_name=seen.kindless > 0 and seen.kindless + seen.records == self.records,
        )


def _is_mixed(seen: _Seen) -> bool:
    return len(seen.kinds) > 1 or any(steps != seen.has_steps for _, steps in seen.kinds)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def types_of_examples(examples: Iterable[TFExample]) -> dict[str, Field]:
    """Raises at the first Example in which a feature has another kind than before."""
    survey = Survey()
    for example in examples:
        for name in survey.add(example):
            seen = survey.seen[name]
            kinds = " and ".join(sorted(f"steps of {kind}" if steps else kind for kind, steps in seen.kinds))
            reason = f"this feature has several kinds by now ({kinds}); drop it first, or declare the types"
            raise UsageError(reason, field=name).at(example.origin, key=example.key)
    return {name: field for name, field in survey.schema().items() if field is not None}


def stored_types(source: Source) -> Schema | None:
    """What the manifests say of all the files, if they all have one."""
    schemas = _stored(source.parts)
    return None if None in schemas else merged_schemas([each for each in schemas if each])


def _stored(parts: Sequence[Part]) -> list[Schema | None]:
    sidecars = Sidecars()
    schemas = [None if part.file is None else sidecars.types_of(part.file) for part in parts]
    # The shards of one output have one.
    return schemas if None in schemas else list({id(each): each for each in schemas}.values())


def surveyed_types(source: Source) -> Schema:
    """The stored types, with those of a scan for the features that have none."""
    stored = stored_types(source)
    if stored is not None and None not in stored.values():
        return stored
    source.require_rereadable("finding the types")
    assert isinstance(source.load, RecordLoader)
    surveyor, whole = _Surveyor(source, source.load.checksums), Survey()
    threads = usable_cores() if surveyor.is_compiled else 0
    tables = (table for file in range(len(source.parts)) for table in source.read(file))
    for survey in ordered_map(surveyor, tables, threads, 2 * threads):
        whole.include(survey)
    return {name: (stored or {}).get(name) or field for name, field in whole.schema().items()}


class _Surveyor:
    """Bad records are passed over: reading them in earnest will report them."""

    def __init__(self, source: Source, checksums: bool) -> None:
        self._load = Loader(RecordLoader("sequence", checksums), source.files)
        self._checksums = checksums
        self._names: dict[str, None] = {}
        self.is_compiled = sum(part.byte_size or 0 for part in source.parts) >= WORTH_COMPILING
        for part in source.parts if self.is_compiled else ():
            part.use_compiled_code()

    def __call__(self, table: Table) -> Survey:
        survey, known = Survey(), -1
        # A record is rejected also for a name that is new, so the kernel tries again when there are more.
        while self.is_compiled and len(table) and len(self._names) > known:
            names = list(self._names)
            table, known = self._by_kernel(table, names, survey), len(names)
            self._by_protobuf(table[:_FEW_RECORDS], survey)
            table = table[_FEW_RECORDS:]
        self._by_protobuf(table, survey)
        return survey

    def _by_protobuf(self, table: Table, survey: Survey) -> None:
        for outcome in self._load(table):
            if not isinstance(outcome, TFDataError):
                survey.add(outcome)
            elif not outcome.skippable:
                raise outcome
        self._names.update(dict.fromkeys(survey.seen))

    def _by_kernel(self, table: Table, names: list[str], survey: Survey) -> Table:
        """Returns the records that it has rejected."""
        from tfdata.formats.tfrecord.column_kernel import LAST_RECORD, survey_block

        assert table.items is not None
        records = together(table.items)
        data = np.frombuffer(records.buffer, np.uint8)
        rejected, counts = survey_block(data, records.bounds, self._checksums, *key_table(names))
        seen = {}
        for name, (having, kindless, bits, several, binary) in zip(names, counts[:, :LAST_RECORD].tolist()):
            kinds = {(kind, False) for kind, number in KINDS.items() if bits >> number & 1}
            seen[name] = _Seen(having, kindless, kinds, not several, not binary)
        survey.include(Survey(len(table) - int(rejected.sum()), seen))
        return table.take(np.flatnonzero(rejected))
