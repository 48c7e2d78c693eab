"""The last step of a conversion: records as the bytes that a shard holds."""

from contextlib import suppress
from typing import Any

from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Table, WithGaps
from tfdata.formats.encoded import RecordFormat
from tfdata.formats.tfrecord.column_serializer import ColumnSerializer
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.transform.encoding import ExampleEncoder

_FEW_RECORDS = 8


class SerializeStep(Step):
    """For a format that takes one record at a time."""

    name = "serialize"

    def __init__(self, format: RecordFormat) -> None:
        self.is_light = format.is_light
        self._format = format

    def run(self, table: Table, context: StepContext) -> Table:
        return table.with_items(apply_to_each(self._format.encode, table.rows(), "serialize"))


class SerializeExamplesStep(SerializeStep):
    """For TFRecord. With an `encoder`, it does the work of a `to_examples` too."""

    takes_columns = takes_packed_strings = True

    def __init__(self, encoder: ExampleEncoder | None = None) -> None:
        super().__init__(TFRecordFormat())
        self.name = "serialize" if encoder is None else "to_examples + serialize"
        self._takes_only_samples = encoder is not None
        self._encoder = encoder or ExampleEncoder()
        self._serializer = ColumnSerializer(self._encoder)

    def run(self, table: Table, context: StepContext) -> Table:
        records = table.without_gaps()
        samples = records if type(records) is Samples else None
        if type(records) is list and len(records) >= _FEW_RECORDS:
            samples = Samples.of(records)
        if samples is not None and len(samples):
            # Whatever goes wrong here goes wrong again below, where it is pinned on its record.
            with suppress(Exception):
                return table.with_items(WithGaps(self._serializer(samples), table.gaps()))
        examples = apply_to_each(self._as_example, table.rows(), "to_examples")
        return super().run(table.with_items(examples), context)

    def _as_example(self, record: Any) -> Any:
        return self._encoder(record) if self._takes_only_samples or isinstance(record, Sample) else record


def serializer_for(format: RecordFormat) -> SerializeStep:
    return SerializeExamplesStep() if isinstance(format, TFRecordFormat) else SerializeStep(format)
