"""tfdata diff"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
import typer

from tfdata.cli.head import in_brief, in_full
from tfdata.cli.source_flags import SourceFlags
from tfdata.cli.sources import Input, open_input
from tfdata.cli.terminal import Json, show, show_json
from tfdata.core import values
from tfdata.core.errors import TFDataWarning
from tfdata.core.example import TFExample, TFSequenceExample, feature_values
from tfdata.core.origin import Origin
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.keys import DIGEST
from tfdata.runtime.options import RunOptions

Features: TypeAlias = dict[str, tuple[str, list[Any]]]
"""The type and the values of each feature that is no null."""

_TYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "bytes"}
_NAN = "NaN"
"""Stands for a NaN, which equals nothing."""


class _Record(NamedTuple):
    features: Features
    origin: Origin

    def digest(self) -> bytes:
        return blake2b(repr(sorted(self.features.items())).encode(), digest_size=DIGEST.itemsize).digest()

    def place(self) -> str:
        return f"{self.origin.path}, record {self.origin.record}"


@dataclass
class _Side:
    source: Input
    as_features: bool
    """Whether its values are to be rounded as a TFRecord holds them, since the other side is one."""
    digests: bytearray = field(default_factory=bytearray)
    types: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def __post_init__(self) -> None:
        pipeline = self.source.pipeline(spool=any(file.one_shot for file in self.source.files))
        is_converted = self.as_features and not self.source.holds_examples
        self._plan = plan_of(pipeline.to_examples() if is_converted else pipeline)

    def records(self) -> Iterator[_Record]:
        with self._plan.run(RunOptions(is_exact=not self.as_features)) as run:
            for record in run:
                features = _of_example(record) if isinstance(record, TFExample) else dict(_of_entries(record))
                yield _Record(features, record.origin)

    def counted(self) -> Iterator[_Record]:
        for record in self.records():
            self.digests += record.digest()
            for name, (kind, held) in record.features.items():
                self.types[name].update([kind] if held else [])
            yield record

    def __len__(self) -> int:
        return len(self.digests) // DIGEST.itemsize


def diff(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A file, a pattern, a folder or a prefix of shards.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="Likewise, in any format.")],
    count: Annotated[
        int, typer.Option("--count", "-n", min=0, help="How many differing records to show.")
    ] = 5,
    any_order: Annotated[
        bool, typer.Option("--any-order", help="The order of the records is no difference.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare two datasets record by record, whatever their shards. Exits with 1 if they differ."""
    inputs = [open_input([each], SourceFlags()) for each in (first, second)]
    if any(each.is_manifest for each in inputs) and {each.kind for each in inputs} & {"nemo", "lhotse"}:
        inputs = [open_input([each], SourceFlags(), as_table=True) for each in (first, second)]
    a, b = (_Side(each, any(other.holds_examples for other in inputs)) for each in inputs)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*stored as float32", TFDataWarning)  # Nothing is being stored.
        differing, pairs = _in_order(a, b, count)
        surplus = _surplus(a, b) if differing else Counter()
        if any_order:
            differing, pairs = sum(map(abs, surplus.values())), _unpaired(a, b, surplus, count)
    types = {
        name: [
            "/".join(sorted(side.types[name])) or "empty" if name in side.types else None for side in (a, b)
        ]
        for name in sorted({*a.types, *b.types})
        if a.types.get(name) != b.types.get(name)
    }
    is_reordered = bool(differing) and not any(surplus.values())
    if as_json:
        totals = {"same": not differing, "records": [len(a), len(b)], "differing": differing}
        show_json(totals | {"reordered": is_reordered, "types": types, "first": list(map(_as_json, pairs))})
    elif not differing:
        show(f"the same: {len(a):,} records")
    else:
        for line in _lines(a, b, types, differing, is_reordered, pairs):
            show(line)
    if differing:
        raise typer.Exit(1)


_Pair: TypeAlias = tuple[_Record | None, _Record | None]


def _in_order(a: _Side, b: _Side, count: int) -> tuple[int, list[_Pair]]:
    differing, pairs = 0, []
    for one, other in zip_longest(a.counted(), b.counted()):
        if one is None or other is None or one.features != other.features:
            differing += 1
            pairs += [(one, other)] if differing <= count else []
    return differing, pairs


def _surplus(a: _Side, b: _Side) -> Counter[bytes]:
    """How many more records of each content A has than B, for the contents where that is not none."""
    both = np.frombuffer(a.digests + b.digests, f"V{DIGEST.itemsize}")
    distinct, which = np.unique(both, return_inverse=True)
    more = np.bincount(which, np.repeat([1, -1], [len(a), len(b)])).astype(np.int64)
    return Counter(dict(zip(distinct[more != 0].tolist(), more[more != 0].tolist())))


def _unpaired(a: _Side, b: _Side, surplus: Counter[bytes], count: int) -> list[_Pair]:
    left, pairs = surplus.copy(), list[_Pair]()
    for side, sign in ((a, 1), (b, -1)):
        wanted = len(pairs) + min(count, sum(max(sign * more, 0) for more in surplus.values()))
        for record in side.records() if len(pairs) < wanted else ():
            if sign * left[digest := record.digest()] > 0:
                left[digest] -= sign
                pairs.append((record, None) if side is a else (None, record))
            if len(pairs) == wanted:
                break
    return pairs


def _of_example(example: TFExample) -> Features:
    """A feature with no kind counts as absent, as it does for TensorFlow."""
    features = {}
    for name in example:
        if (kind := example.get_feature(name).WhichOneof("kind")) is not None:
            features[name] = _TYPES[kind], _comparable(feature_values(example.get_feature(name)))
    for name, steps in example.feature_lists.items() if isinstance(example, TFSequenceExample) else ():
        kinds = sorted({_TYPES[kind] for step in steps.feature if (kind := step.WhichOneof("kind"))})
        held = [_comparable(feature_values(step) or []) for step in steps.feature]
        features[f"{name} (steps)" if name in features else name] = f"{'/'.join(kinds) or 'no'} steps", held
    return features


def _of_entries(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, tuple[str, list[Any]]]]:
    for name, value in entries.items():
        if isinstance(value, Mapping):
            yield from _of_entries(value, f"{prefix}{name}/")
        elif not values.is_null(value):
            held = _comparable(value)
            held = held if type(held) is list else [held]
            kinds = {"float" if item is _NAN else type(item).__name__ for item in held}
            yield f"{prefix}{name}", ("/".join(sorted(kinds)), held)


def _comparable(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    if isinstance(value, Mapping):
        return {name: _comparable(value[name]) for name in sorted(value) if value[name] is not None}
    if isinstance(value, str):
        return values.as_bytes(value)
    return _NAN if values.is_nan(value) else int(value) if isinstance(value, bool) else value


def _differing_names(one: _Record, other: _Record) -> list[str]:
    return [
        name
        for name in sorted({*one.features, *other.features})
        if one.features.get(name) != other.features.get(name)
    ]


def _lines(
    a: _Side, b: _Side, types: Mapping[str, list[Any]], differing: int, is_reordered: bool, pairs: list[_Pair]
) -> Iterator[str]:
    verb = "differs" if differing == 1 else "differ"
    yield f"records: {len(a):,} in A, {len(b):,} in B; {differing:,} {verb}"
    if is_reordered:
        yield "they are the same records in another order, which --any-order accepts"
    for name, (one, other) in types.items():
        yield f"type of {name!r}: {one or 'absent'} in A, {other or 'absent'} in B"
    for one, other in pairs:
        if one is None or other is None:
            yield f"only in {'A' if one else 'B'}: {(one or other).place()}"  # type: ignore[union-attr]
            continue
        yield f"{one.place()} against {other.place()}"
        for name in _differing_names(one, other):
            yield f"  {name!r}: {_in_contrast(one.features.get(name), other.features.get(name))}"


def _in_contrast(one: tuple[str, list[Any]] | None, other: tuple[str, list[Any]] | None) -> str:
    texts = [
        "absent" if each is None else in_brief(each[1][0] if len(each[1]) == 1 else each[1])
        for each in (one, other)
    ]
    if texts[0] != texts[1] or one is None or other is None:
        return " against ".join(texts)
    # In brief they look alike.
    at = next((at for at, pair in enumerate(zip(one[1], other[1])) if pair[0] != pair[1]), None)
    if at is None:
        return f"{one[0]} against {other[0]}"
    items = one[1][at], other[1][at]
    if all(isinstance(item, bytes) for item in items):
        byte = next(
            (byte for byte, pair in enumerate(zip(*items)) if pair[0] != pair[1]), min(map(len, items))
        )
        return f"{texts[0]} in both, but value {at} differs from byte {byte:,} on"
    return f"value {at} is {items[0]!r:.60} against {items[1]!r:.60}"


def _as_json(pair: _Pair) -> dict[str, Any]:
    one, other = pair
    names = _differing_names(one, other) if one and other else []
    return {
        side: record
        and {
            "file": record.origin.path,
            "record": record.origin.record,
            "features": {
                name: in_full(record.features[name][1]) for name in names if name in record.features
            },
        }
        for side, record in zip("ab", pair)
    }
