"""The last step on the way to Arrow or Parquet."""

from typing import Any

import pyarrow as pa

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.schema import Schema, merged
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Table, WithGaps
from tfdata.formats.arrow.casting import FAILURES, as_type
from tfdata.formats.arrow.unifying import common_type
from tfdata.formats.arrow.writing import ArrowRows, batch_of
from tfdata.transform.decoding import as_sample


class ToArrowStep(Step):
    """Each table gets the types of its own values. `foreseen` are all the entries, if the plan knows them."""

    name = "to_arrow"
    takes_columns = takes_packed_strings = is_light = is_portable = True

    def __init__(self, foreseen: Schema | None) -> None:
        self._foreseen = foreseen

    def run(self, table: Table, context: StepContext) -> Table:
        if type(table.items) is not Samples:
            table = table.with_items(apply_to_each(as_sample, table.rows(), self.name))
        try:
            return table.with_items(WithGaps(self._converted(table.without_gaps()), table.gaps()))
        except TFDataError:
            table = table.with_items(apply_to_each(_Fitting(self._converted), table.rows(), self.name))
        try:
            return table.with_items(WithGaps(self._converted(table.without_gaps()), table.gaps()))
        except TFDataError as error:  # Each value fits alone, so none of the records is to blame.
            raise UsageError(f"{error.reason}; declare its type with types=", field=error.field) from error

    def _converted(self, records: Any) -> ArrowRows:
        if type(records) is Samples:
            entries, infos, origins = dict(records.entries), records.distinct_infos(), records.origins
        else:
            names = dict.fromkeys(name for record in records for name in record)
            entries = {name: [record.get(name) for record in records] for name in names}
            infos, origins = [record.info for record in records], [record.origin for record in records]
        fields: Schema = {}
        for info in {id(info): info for info in infos}.values():
            for name in entries.keys() & info.keys():
                fields[name] = merged(fields.get(name, info[name].field), info[name].field)
        for name, field in (self._foreseen or {}).items():
            entries.setdefault(name, [None] * len(records))
            fields[name] = fields.get(name) or field
        if not entries:
            return ArrowRows(pa.RecordBatch.from_struct_array(pa.array([{}] * len(records), pa.struct([]))))
        return ArrowRows(batch_of(entries, fields, self._foreseen is not None), origins)


class _Fitting:
    """Passes each record whose values can be stored, and in one column with those before it."""

    def __init__(self, convert: Any) -> None:
        self._convert = convert
        self._types: dict[str, Any] = {}

    def __call__(self, record: Sample) -> Sample:
        batch = self._convert([record]).batch
        for name, array in zip(batch.schema.names, batch.columns):
            known = self._types.get(name, pa.null())
            try:
                self._types[name] = common_type(known, array.type)
                as_type(array, self._types[name])
            except FAILURES as error:
                reason = f"this value is {array.type}, but earlier ones are {known}"
                raise UsageError(f"{reason}; declare its type with types= (--type)", field=name) from error
        return record
