"""The last step of a conversion: records as the bytes that a shard holds."""

import time
from contextlib import suppress
from typing import Any

from tfdata.core.sample import Sample
from tfdata.core.stats import Stats
from tfdata.formats.encoded import RecordFormat
from tfdata.formats.sample_columns import SampleColumns
from tfdata.formats.source import Block, Loader, place_sample
from tfdata.formats.tfrecord.writer import LARGE_RECORD, encode_payloads
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.steps import ChunkContext, Step, apply_to_each

_FEW_RECORDS = 8


class SerializeStep(Step):
    name = "serialize"
    is_light = True

    def __init__(self, format: RecordFormat) -> None:
        self._format = format
        self._encoder = ExampleEncoder() if format.name == "tfrecord" else None
        self._has_absorbed = False

    def absorb(self, encoder: ExampleEncoder) -> bool:
        """Take over the `to_examples` just before, if this format holds Examples."""
        if self._encoder is not None:
            self._encoder, self._has_absorbed, self.name = encoder, True, "to_examples + serialize"
        return self._has_absorbed

    def take_blocks(self) -> None:
        """With no step before this one, entries that come as columns need never become samples."""
        self.shortcut = self._from_columns

    def _from_columns(
        self, block: Block, loader: Loader, context: ChunkContext, stats: Stats
    ) -> list[Any] | None:
        if (
            self._encoder is None
            or not isinstance(block.items, SampleColumns)
            or loader.load is not place_sample
        ):
            return None
        started = time.perf_counter()
        with suppress(Exception):  # As in `run`.
            if serialized := self._encoder.serialize_columns(
                block.items.columns, [{}] * len(block), LARGE_RECORD
            ):
                records = encode_payloads(*serialized)
                stats.add(self.name, started, len(block), len(block))
                return records
        return None

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        if self._encoder is not None:
            if len(outcomes) >= _FEW_RECORDS and set(map(type, outcomes)) == {Sample}:
                # Whatever goes wrong here goes wrong again below, where it is pinned on its record.
                with suppress(Exception):
                    if (serialized := self._encoder.serialize_alike(outcomes, LARGE_RECORD)) is not None:
                        return encode_payloads(*serialized)
            outcomes = apply_to_each(self._as_example, outcomes, "to_examples")
        return apply_to_each(self._format.encode, outcomes, "serialize")

    def _as_example(self, record: Any) -> Any:
        assert self._encoder is not None
        return self._encoder(record) if self._has_absorbed or isinstance(record, Sample) else record
