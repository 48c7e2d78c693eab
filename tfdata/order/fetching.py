"""Read-ahead for a global shuffle of remote files, where each record takes a request of its own."""

from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter

from tfdata.core.sizes import runs_within
from tfdata.core.table import Table
from tfdata.core.threads import ordered_map
from tfdata.order.orders import Order, Places, Position, Tables
from tfdata.order.survey import is_remote, survey
from tfdata.storage.locations import REQUESTS_AT_ONCE

_BYTES_PER_REQUESTER = 1 << 20
_MOST_PER_REQUESTER = 8


def waits_for_each_record(order: Order) -> bool:
    return isinstance(order, Places) and any(map(is_remote, order.source.parts))


def fetched_ahead(order: Order, position: Position) -> Tables:
    """`order.tables(position)` with their items."""
    source, files = order.source, order.files_used()
    survey(source, files, sizes=True)  # Or every thread that needs a file's offsets would scan it.

    def pieces() -> Iterator[tuple[Table, Position, int]]:
        with closing(order.tables(position)) as tables:
            for table, (checkpoint, skip) in tables:
                for first in range(0, len(table), _MOST_PER_REQUESTER):
                    few = table[first : first + _MOST_PER_REQUESTER]
                    for start, stop, size in runs_within(_BYTES_PER_REQUESTER, source.sizes_in(few)):
                        yield few[start:stop], (checkpoint, skip + first + start), size

    def fetch(piece: tuple[Table, Position, int]) -> tuple[Table, Position]:
        return source.fetch(piece[0]), piece[1]

    yield from ordered_map(fetch, pieces(), REQUESTS_AT_ONCE, REQUESTS_AT_ONCE + 8, itemgetter(2))
