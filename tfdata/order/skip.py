"""`skip`, where the records have yet to be read."""

from dataclasses import dataclass

from tfdata.core.errors import check_count
from tfdata.core.identity import Setting, tagged
from tfdata.order.orders import START, Around, CountedOrder, Order, Places, Position, Tables, dropping


@tagged("Skip")
@dataclass(frozen=True)
class SkipFirst:
    count: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", check_count("count", self.count, minimum=0))

    def settings(self) -> dict[str, Setting]:
        return {"count": Setting(self.count)}

    def of(self, order: Order) -> Order:
        rest = _Rest(order, self.count)
        return rest.counted() if isinstance(order, Places) else rest


@dataclass(frozen=True)
class _Rest(Around):
    count: int

    def tables(self, position: Position = START) -> Tables:
        tables = self.inner.tables(position)
        return dropping(tables, self.count) if tuple(position) == START else tables

    def counted(self) -> CountedOrder:
        whole = self.inner.counted()
        return whole.cut(min(self.count, len(whole)), len(whole))
