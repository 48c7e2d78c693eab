"""The first step of a plan: a source's items become records."""

from collections.abc import Iterator
from dataclasses import replace

from tfdata.core.samples import Samples
from tfdata.core.step import Line, Loading, StepContext
from tfdata.core.table import Table
from tfdata.formats.listed import load_listed
from tfdata.formats.source import Loader, Source, place_sample


class LoadStep(Loading):
    name = "load"
    is_portable = True

    def __init__(self, loader: Loader, is_light: bool) -> None:
        self.loader = loader
        self.is_light = is_light

    @classmethod
    def of(cls, source: Source) -> "LoadStep":
        is_ours = source.definition is None
        step = cls(source.loader(), is_ours and not source.slow_to_load)
        step.is_portable, step.takes_columns = is_ours, source.gives_columns
        return step

    def run(self, table: Table, context: StepContext) -> Table:
        items = table.items
        if type(items) is not Samples or self.loader.load not in (place_sample, load_listed):
            return table.with_items(self.loader(table))
        origins = self.loader.origins(table)
        for slot, error in items.gaps.items():
            assert error is not None
            error.at(origins[slot])
        return table.with_items(replace(items, origins=origins))

    def lines(self) -> Iterator[Line]:
        return iter(()) if self.name == LoadStep.name else super().lines()

    def key_at(self, table: Table, slot: int) -> str | None:
        return getattr(self.loader(table[slot : slot + 1])[0], "key", None)
