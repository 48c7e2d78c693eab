"""The values by which `unique` and `join` tell records apart, as digests of 16 bytes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core import values
from tfdata.core.errors import MissingEntryError, TFDataError, UsageError, shown
from tfdata.core.example import TFExample, feature_values
from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.stats import Stats
from tfdata.core.step import apply_to_each
from tfdata.core.table import Outcome, Table

Digests: TypeAlias = NDArray[np.bytes_]
By: TypeAlias = str | Sequence[str] | Callable[[Any], Any]

DIGEST = np.dtype("S16")
"""Among a million million values, the chance that two share one is under one in 10^14."""


@dataclass(frozen=True)
class Keys:
    """Text equals its UTF-8, 7.0 equals 7, and one value a list of it. With `as_text`, 7 equals "7"."""

    by: By
    stage: str
    as_text: bool

    @property
    def names(self) -> list[str]:
        return [] if callable(self.by) else [self.by] if isinstance(self.by, str) else list(self.by)

    def of(self, table: Table, stats: Stats) -> tuple[list[int], Digests, dict[int, TFDataError]]:
        """The slots whose records have a key, the digests of those, and the errors of any that failed."""
        samples, gaps = table.items, table.gaps()
        digests: list[Any] = []
        if type(samples) is Samples and len(self.names) == 1 and self.by in samples.entries:
            with suppress(TFDataError):  # Then the rows will tell whose it is.
                digests = list(map(self._digest, samples.values(self.names[0])))
        digests = digests or apply_to_each(self.of_record, table.rows(), self.stage)
        slots = [slot for slot, digest in enumerate(digests) if type(digest) is bytes and slot not in gaps]
        if len(table) > len(gaps) and self.names:
            stats.look_for(self.stage, " and ".join(self.names), bool(slots))
        failed = (slot for slot, each in enumerate(digests) if isinstance(each, TFDataError))
        errors = (
            {slot: digests[slot] for slot in failed if slot not in gaps} if len(slots) < len(table) else {}
        )
        return slots, np.frombuffer(b"".join(map(digests.__getitem__, slots)), DIGEST), errors

    def of_record(self, record: Outcome) -> bytes | None:
        if callable(self.by):
            return self._digest(self.by(record))
        parts = [_entry(record, name, self.stage) for name in self.names]
        return None if any(map(_is_missing, parts)) else self._digest(parts)

    def _digest(self, value: Any) -> bytes | None:
        if type(value) is str:
            data = b"s" + value.encode(errors="surrogateescape")
        elif _is_missing(value):
            return None
        else:
            data = self._canonical(value)
        return blake2b(data, digest_size=DIGEST.itemsize).digest()

    def _canonical(self, value: Any) -> bytes:
        if isinstance(value, np.ndarray) and value.size > 1:
            return b"a" + repr((value.shape, value.dtype.kind)).encode() + self._array_bytes(value)
        value = value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else value
        if isinstance(value, int | float):
            number = int(value) if isinstance(value, int) or value.is_integer() else value
            return (b"s" if self.as_text else b"n") + repr(number).encode()
        if isinstance(value, (str, *values.BYTES_LIKE, *values.SPELT_OUT)):
            return b"s" + values.as_bytes(value)
        if isinstance(value, Mapping | set | frozenset):
            items = value.items() if isinstance(value, Mapping) else value
            return b"u" + self._joined(sorted(map(self._canonical, items)))
        if isinstance(value, list | tuple):
            parts = list(map(self._canonical, value))
            return parts[0] if len(parts) == 1 else b"l" + self._joined(parts)
        if values.is_null(value):
            return b""
        raise TFDataError(f"{shown(value)} cannot serve as a key; use numbers, text, bytes or lists of those")

    def _array_bytes(self, array: NDArray[Any]) -> bytes:
        return array.tobytes() if array.dtype.kind in "biufc" else self._canonical(array.tolist())

    @staticmethod
    def _joined(parts: Sequence[bytes]) -> bytes:
        return b"".join(len(part).to_bytes(8, "little") + part for part in parts)


def _is_missing(value: Any) -> bool:
    return values.is_null(value) or values.is_nan(value)


def _entry(record: Outcome, name: str, stage: str) -> Any:
    if isinstance(record, TFExample):
        return feature_values(record.get_feature(name)) if name in record else None
    if not isinstance(record, Sample):
        raise UsageError(f'records read with record_type="raw" have no entries for {stage}')
    if name not in record and name not in record.info:  # A table's sample has no entry for a null.
        raise MissingEntryError.among(name, record)
    return record.get(name)


def checked_by(stage: str, by: Any, takes_functions: bool) -> By:
    if isinstance(by, list | tuple) and by and all(isinstance(name, str) for name in by):
        return tuple(by) if len(by) > 1 else str(by[0])
    if isinstance(by, str) or (takes_functions and callable(by)):
        return by  # type: ignore[no-any-return]
    raise UsageError(
        f"{stage} takes an entry's name, a list of names{', or a function' * takes_functions}, not {by!r}"
    )


def positions_in(known: Digests, wanted: Digests) -> NDArray[np.int64]:
    """Where each of `wanted` is in the sorted `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)  # In order, they share the cache.
    places[order] = np.minimum(np.searchsorted(known, wanted[order]), len(known) - 1)
    return np.where(known[places] == wanted, places, -1)
