"""Declared types for samples that are not to become Examples."""

from collections.abc import Mapping

from tfdata.core.example import TFExample
from tfdata.core.fields import Field
from tfdata.core.sample import Sample
from tfdata.core.schema import optional
from tfdata.core.step import RecordStep
from tfdata.transform.decoding import ExampleDecoder, as_sample
from tfdata.transform.encoding import ExampleEncoder


class TypeStep(RecordStep):
    """The named entries become what writing and reading them would give. The others stay as they are."""

    is_light = is_portable = True

    def __init__(self, fields: Mapping[str, Field]) -> None:
        super().__init__("types", self._typed)
        self._fields = fields
        self._encode = ExampleEncoder(fields)
        self._decode = ExampleDecoder(
            {name: each if each.has_default else optional(each) for name, each in fields.items()}
        )

    def _typed(self, record: Sample | TFExample) -> Sample:
        sample = as_sample(record)
        named = sample.with_entries({name: sample[name] for name in self._fields if name in sample})
        typed = sample.with_entries({**sample, **self._decode(self._encode(named))})
        typed.info = {**sample.info, **self._decode.info}
        return typed
