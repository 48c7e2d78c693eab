"""The last step of a conversion: records as the bytes that a shard holds."""

from contextlib import suppress
from typing import Any

from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Table
from tfdata.formats.encoded import RecordFormat
from tfdata.formats.tfrecord.writer import LARGE_RECORD, TFRecordFormat, encode_payloads
from tfdata.transform.encoding import ExampleEncoder

_FEW_RECORDS = 8


class SerializeStep(Step):
    """With an `encoder`, it does the work of a `to_examples` too."""

    def __init__(self, format: RecordFormat, encoder: ExampleEncoder | None = None) -> None:
        self.name = "serialize" if encoder is None else "to_examples + serialize"
        self.format = format
        self.is_light = format.is_light
        self.holds_examples = isinstance(format, TFRecordFormat)
        self._takes_only_samples = encoder is not None
        self._encoder = encoder or ExampleEncoder()

    def run(self, table: Table, context: StepContext) -> Table:
        if not self.holds_examples:
            return table.with_items(apply_to_each(self.format.encode, table.rows(), "serialize"))
        samples = table.items
        if type(samples) is not Samples:
            samples = Samples.of(table.rows()) if len(table) >= _FEW_RECORDS else None
        if samples is not None and not samples.gaps:
            # Whatever goes wrong here goes wrong again below, where it is pinned on its record.
            with suppress(Exception):
                if (serialized := self._encoder.serialize_columns(samples, LARGE_RECORD)) is not None:
                    return table.with_items(encode_payloads(*serialized))
        examples = apply_to_each(self._as_example, table.rows(), "to_examples")
        return table.with_items(apply_to_each(self.format.encode, examples, "serialize"))

    def _as_example(self, record: Any) -> Any:
        return self._encoder(record) if self._takes_only_samples or isinstance(record, Sample) else record
