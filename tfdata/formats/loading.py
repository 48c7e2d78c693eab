"""The first step of a plan: a source's items become records."""

from collections.abc import Iterator

from tfdata.core.samples import Samples
from tfdata.core.step import Line, Loading, StepContext
from tfdata.core.table import Table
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
        step.is_portable = is_ours
        return step

    def run(self, table: Table, context: StepContext) -> Table:
        items = table.items
        if type(items) is Samples and self.loader.load is place_sample:
            return table.with_items(Samples(items.entries, len(items), self.loader.origins(table)))
        return table.with_items(self.loader(table))

    def lines(self) -> Iterator[Line]:
        return super().lines() if self.takes_columns else iter(())

    def key_at(self, table: Table, slot: int) -> str | None:
        return getattr(self.loader(table[slot : slot + 1])[0], "key", None)
