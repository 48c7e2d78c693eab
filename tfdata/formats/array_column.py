"""A NumPy array as a column for `from_table`."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Nullable, Ordinals
from tfdata.core.errors import TFDataError
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.samples import Samples


class ArrayColumn:
    """An array with a row for each record. If it is memory-mapped, only the rows that are wanted are read."""

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        self._name = name
        self._array = array
        self.fields: Mapping[str, Field | None] = {name: _field_for(array)}
        self.unreadable: Mapping[str, TFDataError] = {}

    def count(self) -> int:
        return len(self._array)

    def row_bytes(self) -> int:
        first = self._array[:1]
        return int(getattr(first[0], "nbytes", 8) if first.dtype.hasobject and len(first) else first.nbytes)

    def rows_at(self, ordinals: Ordinals, names: Collection[str]) -> Samples:
        # A copy, which a batch may be changed in without harm to the table.
        rows = self._array[ordinals]
        present = ~np.ma.getmaskarray(rows) if rows.ndim == 1 else np.ones(len(rows), bool)
        held = np.asarray(rows) if present.all() else np.asarray(rows)[present]
        if held.dtype.kind == "O" or (held.dtype.kind in "SU" and held.ndim == 1):
            return Samples({self._name: Nullable.of(held.tolist(), present)}, len(rows))
        native = held.astype(held.dtype.newbyteorder("="), copy=False)
        return Samples({self._name: Nullable.of(native, present)}, len(rows))


def _field_for(array: NDArray[Any]) -> Found | None:
    dtype, shape = array.dtype.newbyteorder("="), array.shape[1:]
    if dtype.kind in "SU" and not shape:
        return Found(FeatureType.TEXT if dtype.kind == "U" else FeatureType.BYTES)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        return None
    name = "float32" if dtype.kind == "f" else "int64"
    return Found(
        FeatureType(name + "_list" * bool(shape)), shape or None, None if dtype.name == name else dtype
    )
