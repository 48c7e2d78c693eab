"""The tables of pyarrow, pandas, Polars, DuckDB and Hugging Face, as columns for `from_table`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tfdata.core import values
from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, as_error, listed, shown
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.samples import Samples
from tfdata.formats.array_column import ArrayColumn
from tfdata.formats.arrow.batches import HeldBatches, SpooledBatches
from tfdata.formats.arrow.casting import FAILURES, from_objects
from tfdata.formats.arrow.reading import ArrowEntries
from tfdata.formats.listed import info_of
from tfdata.formats.root import FolderRoot
from tfdata.formats.source import READ_BYTES, Part

T = TypeVar("T")

_HUGGING_FACE_MEDIA = ("Image", "Audio", "Video", "Pdf")
_HUGGING_FACE_ROWS = 256


def is_reader(data: Any) -> bool:
    return isinstance(data, pa.RecordBatchReader)


def columns_of(data: Any, name: str) -> tuple[list[Any], dict[int, str]]:
    """The groups of its columns, and the name of each label."""
    library = type(data).__module__.partition(".")[0]
    if library == "datasets":
        return [_HuggingFaceColumns(data, name)], _class_names(data.features or {})
    if library == "pandas" and hasattr(data, "columns"):
        # An index without a name is only the numbers that the rows had before a filter or a sort.
        named = [level for level in data.index.names if level is not None and level not in data.columns]
        frame = data.reset_index(named) if named else data
        return [column_of_objects(str(label), series) for label, series in frame.items()], {}
    if library == "polars" and hasattr(data, "get_columns"):
        return [column_of_objects(series.name, series) for series in data.get_columns()], {}
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = _opened(pa.table, data)
        return [ArrowColumns(table.schema, HeldBatches(table))], {}
    # A query may give more than fits in memory, and another order each time.
    reader = _opened(pa.RecordBatchReader.from_stream, data)
    return [ArrowColumns(reader.schema, SpooledBatches(name, partial(_batches_of, reader, name)))], {}


def _opened(open: Callable[[Any], T], data: Any) -> T:
    try:
        return open(data)
    except FAILURES as error:
        raise UsageError(f"this {type(data).__name__} is no table of columns: {error}") from error


def _batches_of(reader: Any, name: str) -> Iterator[Any]:
    try:
        yield from reader
    except Exception as error:
        # What the rest of the stream would have given is unknown.
        ending = as_error(error).at(file=name)
        ending.skippable = False
        raise ending from ending.__cause__


class ArrowColumns:
    def __init__(self, schema: Any, batches: Any) -> None:
        self._entries = ArrowEntries(schema, lambda _: True)
        self._batches = batches
        self.fields: Mapping[str, Field | None] = self._entries.fields
        self.unreadable: Mapping[str, TFDataError] = self._entries.unreadable

    def count(self) -> int:
        return int(self._batches.count())

    def row_bytes(self) -> int:
        return int(self._batches.nbytes()) // max(self.count(), 1)

    def rows_at(self, ordinals: Ordinals, names: Collection[str]) -> Samples:
        return Samples(self._entries.entries(self._batches.rows_at(ordinals), names), len(ordinals))


def column_of_objects(name: str, column: Any) -> Any:
    """A pandas Series, a list or an array of objects."""
    objects = None
    try:
        if isinstance(column, list | tuple) or str(getattr(column, "dtype", "")) == "object":
            # Among values that are no floats, and in any Series, a NaN marks a missing one.
            keeps_nans = not hasattr(column, "iloc") and all(
                isinstance(each, int | float | None) for each in column
            )
            objects = [
                None if values.is_null(each) or (values.is_nan(each) and not keeps_nans) else each
                for each in column
            ]
            array = from_objects(objects)
        else:
            is_arrow = isinstance(column, pa.ChunkedArray) or hasattr(column, "__arrow_c_stream__")
            array = pa.chunked_array(column) if is_arrow and not hasattr(column, "iloc") else pa.array(column)
        return ArrowColumns((table := pa.table({name: array})).schema, HeldBatches(table))
    except FAILURES as error:
        if objects and all(
            each is None or isinstance(each, np.ndarray) for each in objects
        ):  # Of several axes.
            return ArrayColumn(name, np.fromiter(objects, object, len(objects)))
        misfit = UsageError(
            f"Arrow cannot hold this column ({error}); convert it, or leave it out", field=name
        )
        if objects:
            row = _first_misfit(objects)
            misfit.reason = (
                f"{shown(objects[row])} has no place in this column ({error}); convert it, or leave it out"
            )
            misfit.at(record=row, row=row + 1)
        unreadable = ArrowColumns(pa.schema([]), HeldBatches(pa.table({name: pa.nulls(len(column))})))
        unreadable.unreadable = {name: misfit}
        return unreadable


def _first_misfit(objects: list[Any]) -> int:
    low, high = 0, len(objects)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            from_objects(objects[:middle])
            low = middle
        except FAILURES:
            high = middle
    return low


class _HuggingFaceRows:
    """Through the dataset itself, which knows the order that a shuffle, a filter or a selection has left."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset.with_format("arrow")

    def count(self) -> int:
        return len(self._dataset)

    def nbytes(self) -> int:
        return int(self._dataset.data.nbytes) * self.count() // max(self._dataset.data.num_rows, 1)

    def rows_at(self, ordinals: Ordinals) -> Any:
        is_run = (np.diff(ordinals) == 1).all()
        return self._dataset[slice(int(ordinals[0]), int(ordinals[-1]) + 1) if is_run else ordinals.tolist()]


class _HuggingFaceColumns(ArrowColumns):
    """An image, a recording or a video is one entry, with the bytes of its file."""

    def __init__(self, dataset: Any, name: str) -> None:
        if isinstance(dataset, Mapping):
            raise UsageError(f"these are several splits; pass one of {listed(dataset)}")
        if dataset.features is None:
            raise UsageError("this dataset does not know its features; pass it to from_samples")
        if hasattr(dataset, "format") and dataset.format["type"] == "custom":
            raise UsageError("the dataset's transform would be left out; apply it with its map, or with ours")
        if hasattr(dataset, "format") and not dataset.format["output_all_columns"]:
            dataset = dataset.select_columns(dataset.format["columns"])
        batches: Any = _HuggingFaceRows(dataset) if hasattr(dataset, "format") else None
        stream = partial(_streamed, dataset, name)
        super().__init__(dataset.features.arrow_schema, batches or SpooledBatches(name, stream))
        self._media = [column for column, feature in dataset.features.items() if _holds_media(feature)]
        fields: dict[str, Field | None] = {}
        for entry, field in self._entries.fields.items():
            column, _, member = entry.rpartition("/")
            if column not in self._media:
                fields[entry] = field
            elif member == "bytes":
                fields[column] = Found(FeatureType.BYTES_LIST if field.type.is_list else FeatureType.BYTES)
        self.fields = fields

    def row_bytes(self) -> int:
        if not self._media or not self.count():
            return super().row_bytes()
        # The files may lie outside the table.
        first = self.rows_at(np.arange(min(self.count(), 8)), self._media)
        return max(super().row_bytes(), int(first.sizes().mean()))

    def rows_at(self, ordinals: Ordinals, names: Collection[str]) -> Samples:
        media = [name for name in self._media if name in names]
        members = [f"{name}/{member}" for name in media for member in ("bytes", "path")]
        samples = super().rows_at(ordinals, {*names, *members})
        gaps: dict[int, TFDataError] = {}
        for name in media:
            files: list[Any] = []
            for slot, pair in enumerate(
                zip(samples.entries.pop(f"{name}/bytes"), samples.entries.pop(f"{name}/path"))
            ):
                try:
                    files.append(_file_bytes(*pair))
                except TFDataError as error:
                    files.append(
                        gaps.setdefault(slot, error.at(row=int(ordinals[slot]) + 1, field=name)) and None
                    )
            samples.entries[name] = files
        return replace(samples, gaps=gaps)


def _streamed(dataset: Any, name: str) -> Iterator[Any]:
    for table in _batches_of(dataset.with_format("arrow").iter(_HUGGING_FACE_ROWS), name):
        yield from table.to_batches()


def _holds_media(feature: Any) -> bool:
    feature = feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature)
    return type(feature).__name__ in _HUGGING_FACE_MEDIA


def _file_bytes(data: Any, path: Any) -> Any:
    if isinstance(path, list):
        return list(map(_file_bytes, data or [None] * len(path), path))
    return FolderRoot(".").file(path).load() if data is None and path is not None else data


def _class_names(features: Mapping[str, Any]) -> dict[int, str]:
    """Those of the column `label` or, without it, of the only one that has any."""
    named = {
        column: getattr(getattr(each, "feature", each), "names", None) for column, each in features.items()
    }
    having = [names for names in named.values() if names]
    return dict(enumerate(named.get("label") or (having[0] if len(having) == 1 else ())))


class StreamPart(Part):
    """A `RecordBatchReader`, which can be read once."""

    thread_bound = is_in_memory = True

    def __init__(self, reader: Any, name: str) -> None:
        self.name = name
        self.entries = ArrowEntries(reader.schema, lambda _: True)
        self._unread = [reader]
        self._wanted = set(self.entries.fields)
        self._info = info_of(self.entries.fields)

    @property
    def one_shot(self) -> bool:
        return True

    def selecting(self, keeps: Callable[[str], bool]) -> "StreamPart":
        part = copy(self)
        part._wanted = set(filter(keeps, self.entries.fields))
        return part

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        if not self._unread:
            raise UsageError("a RecordBatchReader can be run only once; to run again, pass spool=True")
        first = 0
        for batch in _batches_of(self._unread.pop(), self.name):
            step = max(READ_BYTES * len(batch) // (batch.nbytes + 1), 1)
            end = len(batch) if stop is None else min(len(batch), stop - first)
            for low in range(max(start - first, 0), end, step):
                piece = batch[low : min(low + step, end)]
                entries = dict.fromkeys(self.entries.fields, np.broadcast_to(False, len(piece)))
                yield Samples(
                    entries | self.entries.entries(piece, self._wanted), len(piece), None, self._info
                )
            if (first := first + len(batch)) >= (stop or first + 1):
                return
