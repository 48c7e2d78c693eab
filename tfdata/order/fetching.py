"""Read-ahead for a global shuffle of remote files, where each record takes a request of its own."""

from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter

from tfdata.core.threads import ordered_map
from tfdata.formats.source import Block
from tfdata.order.orders import Blocks, Order, Places, Position
from tfdata.order.survey import is_remote, survey
from tfdata.order.weighing import Weighed, cut
from tfdata.storage.locations import REQUESTS_AT_ONCE

_BYTES_PER_REQUESTER = 1 << 20
_MOST_PER_REQUESTER = 8


def waits_for_each_record(order: Order) -> bool:
    return isinstance(order, Places) and any(map(is_remote, order.source.parts))


def fetched_ahead(order: Order, position: Position) -> Blocks:
    """`order.blocks(position)` with their items."""
    source, files = order.source, order.files_used()
    survey(source, files, sizes=True)  # Or every thread that needs a file's offsets would scan it.

    def pieces() -> Iterator[Weighed]:
        with closing(order.blocks(position)) as blocks:
            for block, (checkpoint, skip) in blocks:
                for first in range(0, len(block), _MOST_PER_REQUESTER):
                    few = block[first : first + _MOST_PER_REQUESTER]
                    sizes = source.sizes_in(few)
                    yield from cut(few, (checkpoint, skip + first), sizes, _BYTES_PER_REQUESTER)

    def fetch(piece: Weighed) -> tuple[Block, Position]:
        return source.fetch(piece.block), piece.position

    yield from ordered_map(fetch, pieces(), REQUESTS_AT_ONCE, REQUESTS_AT_ONCE + 8, attrgetter("bytes"))
