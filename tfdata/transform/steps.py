"""Transformations and converters as steps."""

from tfdata.core.fields import Types
from tfdata.core.sample import Sample
from tfdata.core.step import NamesStep, RecordStep, Step, StepContext, apply_to_each
from tfdata.core.table import Table
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.stages import Named, bind


class TransformStep(Step):
    """One transformation, unfused."""

    def __init__(self, stage: Named) -> None:
        self.name = stage.name
        self.stage = stage
        self.draws = stage.traits.is_random
        self.is_light = stage.traits.is_light
        self.key_names = stage.traits.exact_entries

    def run(self, table: Table, context: StepContext) -> Table:
        function = bind(self.stage, context.seed, context.epoch)
        return table.with_items(apply_to_each(function, table.rows(), self.name))


class RenamingStep(NamesStep):
    """A transformation that goes by names alone."""

    def __init__(self, stage: Named) -> None:
        self.name = stage.name
        self.mentions = stage.traits.mentions or ()
        self.selects = stage.traits.selects
        self.edits_samples = hasattr(stage.transformation, "transform_sample")
        self.edits_examples = hasattr(stage.transformation, "transform_example")
        self._stage = stage

    def edit(self, sample: Sample, context: StepContext) -> Sample:
        return self._stage.traits.edit(sample)

    def on_rows(self, table: Table, context: StepContext) -> Table:
        return table.with_items(apply_to_each(bind(self._stage, 0, 0), table.rows(), self.name))


def step_for(stage: Named) -> Step:
    return TransformStep(stage) if stage.traits.mentions is None else RenamingStep(stage)


class ToSamplesStep(RecordStep):
    is_light = is_portable = True

    def __init__(self, types: Types | None) -> None:
        self.decoder = ExampleDecoder(types)
        super().__init__("to_samples", self.decoder)
        self.fields = self.decoder.fields


class ToExamplesStep(RecordStep):
    is_light = is_portable = True

    def __init__(self, types: Types | None, infer: bool) -> None:
        self.encoder = ExampleEncoder(types, infer)
        super().__init__("to_examples", self.encoder)
