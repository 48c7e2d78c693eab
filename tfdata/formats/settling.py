"""Giving a feature one type in a whole output, where only its values can tell which."""

from collections.abc import Mapping
from dataclasses import replace

from tfdata.core import values
from tfdata.core.errors import UsageError
from tfdata.core.example import TFSequenceExample
from tfdata.core.fields import FeatureType, Found, Kind
from tfdata.core.origin import Origin
from tfdata.core.schema import Contents, Guess
from tfdata.formats.encoded import Encoded, Framed, Records, encoded_sizes
from tfdata.formats.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES
from tfdata.formats.tfrecord.writer import TFRecordFormat

SETTLING_RECORDS = 10_000
SETTLING_BYTES = 32 << 20
_NAMES = {"int64_list": "a whole number", "float_list": "a number with a fraction", "bytes_list": "no number"}
_LIST_TYPES = {
    "int64_list": FeatureType.INT64_LIST,
    "float_list": FeatureType.FLOAT32_LIST,
    None: FeatureType.TEXT_LIST,
}


class Settler:
    """The first records of an output are held back until it has learnt from them."""

    def __init__(self) -> None:
        self.is_settled = False
        self.has_seen_all = False
        self._records = self._bytes = 0

    def learn(self, records: Records) -> None:
        self.include(records)
        self._records += len(records)
        self._bytes += int(encoded_sizes(records).sum())
        self.is_settled = self._records >= SETTLING_RECORDS or self._bytes >= SETTLING_BYTES

    def end(self) -> None:
        """There are no more records to learn from."""
        self.is_settled = self.has_seen_all = True

    def include(self, records: Records) -> None:
        raise NotImplementedError

    def conformed(self, records: Records) -> Records:
        """In the types that have been settled. Raises for a record that cannot be."""
        raise NotImplementedError


class OneKind(Settler):
    """For Examples from `infer=True`: whole numbers among fractions, NaNs among text, and empty lists.

    With `checks_types`, as for a `concat`, the features that have a type must agree too.
    """

    def __init__(self, checks_types: bool = False) -> None:
        super().__init__()
        self._checks_types = checks_types
        self._kinds: dict[str, Kind] = {}
        self._lists: set[str] = set()
        self._written: set[str] = set()
        self._roundings = values.Roundings()

    def include(self, records: Records) -> None:
        for contents, origin in _distinct(records).items():
            for name, guess in self._guesses(contents).items():
                if guess == "nan" or guess == "empty":
                    continue
                if contents.fields[name].type.is_list:
                    self._lists.add(name)
                kinds = self._kinds.setdefault(name, guess), guess
                if kinds == ("int64_list", "float_list") and name not in self._written:
                    self._kinds[name] = guess
                elif kinds[0] != guess and kinds != ("float_list", "int64_list"):
                    reason = f"this value is {_NAMES[guess]}, but an earlier one is {_NAMES[kinds[0]]}"
                    advice = "a feature has one kind in a whole output, so declare its type"
                    raise UsageError(f"{reason}; {advice}", field=name).at(origin)

    def conformed(self, records: Records) -> Records:
        self.include(records)
        self._written.update(self._kinds)
        odd = {contents: self._odd_names(contents) for contents in _distinct(records)}
        if not any(odd.values()):
            return records
        mended: dict[Contents, Contents] = {}
        for record in (records := list(records)):
            if record[1] not in mended:
                mended[record[1]] = self._mended_contents(record[1])
        return [
            record if mended[record[1]] is record[1] else self._mended(record, mended[record[1]])
            for record in records
        ]

    def _guesses(self, contents: Contents) -> Mapping[str, Guess]:
        typed = (name for name in contents.names or () if self._checks_types and name in contents.fields)
        kinds = {name: contents.fields[name].type.kind for name in typed if not contents.fields[name].steps}
        return {**kinds, **contents.guesses}

    def _odd_names(self, contents: Contents) -> dict[str, Guess]:
        return {name: guess for name, guess in self._guesses(contents).items() if self._is_odd(name, guess)}

    def _is_odd(self, name: str, guess: str) -> bool:
        kind = self._kinds.get(name)
        if guess == "nan":
            # With nothing to go by, only an absent feature is sure to suit the records that follow.
            return not self.has_seen_all if kind is None else kind != "float_list" or name in self._lists
        return kind != ("bytes_list" if guess == "empty" else guess)

    def _mended_contents(self, contents: Contents) -> Contents:
        if not (odd := self._odd_names(contents)):
            return contents
        fields = dict(contents.fields)
        for name, guess in odd.items():
            old, kind = fields[name], self._kinds.get(name)
            if guess == "int64_list":
                fields[name] = replace(
                    old, type=FeatureType("float32" + "_list" * old.type.is_list), dtype=None
                )
            elif guess == "empty" and (kind or self.has_seen_all):
                fields[name] = Found(_LIST_TYPES[kind])
            else:
                del fields[name]
        names = tuple(name for name in contents.names or () if odd.get(name) != "nan")
        return Contents(names, fields, guesses=odd)

    def _mended(self, record: Encoded, contents: Contents) -> Encoded:
        data = record[0] if isinstance(record[0], bytes) else b"".join(record[0])
        example = TFSequenceExample.parse(data[HEADER_BYTES:-FOOTER_BYTES])
        for name, guess in contents.guesses.items():
            if guess == "nan":
                example.remove_feature(name)
            elif guess == "int64_list":
                if not example.get_feature(name).WhichOneof("kind"):
                    continue
                self._roundings.check(name, numbers := example.get_int64_list(name))
                example.add_float_list(name, numbers)
            else:
                example.get_feature(name).Clear()
                if name in contents.fields:
                    getattr(example.get_feature(name), contents.fields[name].type.kind).SetInParent()
        return TFRecordFormat().encode(example)[0], contents, None, None


def _distinct(records: Records) -> dict[Contents, Origin | None]:
    """Each with the origin of its first record."""
    if isinstance(records, Framed) and not records.absent:
        return {records.contents: records.origins[0] if records.origins else None} if len(records) else {}
    firsts: dict[Contents, Origin | None] = {}
    for record in records:
        firsts.setdefault(record[1], record[3])
    return firsts
