"""One order after another."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tfdata.formats.source import Source
from tfdata.order.orders import START, CountedOrder, Order, Places, Position, Ranges, Tables


def chained(source: Source, orders: Sequence[Order]) -> Order:
    ranges = [order.ranges for order in orders if isinstance(order, Ranges)]
    if len(ranges) == len(orders):
        return Ranges(source, [each for some in ranges for each in some])
    return _Chained(source, [order.over(source) for order in orders])


@dataclass(frozen=True)
class _Chained(Order):
    source: Source
    orders: Sequence[Order]

    def tables(self, position: Position = START) -> Tables:
        first, checkpoint = position[0] or (0, None)
        for number in range(first, len(self.orders)):
            start = (checkpoint, position[1]) if number == first else START
            with closing(self.orders[number].tables(start)) as tables:
                for table, (inner, skip) in tables:
                    yield table, ([number, inner], skip)

    def over(self, source: Source) -> Order:
        return chained(source, self.orders)

    def files_used(self) -> list[int]:
        return [file for order in self.orders for file in order.files_used()]

    def counted(self) -> CountedOrder:
        orders = [order.counted() for order in self.orders]
        if isinstance(whole := chained(self.source, orders), Ranges):
            return whole
        files, records = zip(*((each.files, each.records) for each in (order.places() for order in orders)))
        return Places(self.source, np.concatenate(files), np.concatenate(records))
