"""Read-ahead for a global shuffle of remote files, where each record takes a request of its own."""

from collections.abc import Iterator
from contextlib import closing

from tfdata.formats.source import Block, Source
from tfdata.stream.order import Blocks, Order, Places, Position
from tfdata.stream.parallel import ordered_map
from tfdata.stream.survey import is_remote, survey

REQUESTS_AT_ONCE = 32
_BYTES_PER_REQUESTER = 1 << 20
_MOST_PER_REQUESTER = 8


def waits_for_each_record(order: Order) -> bool:
    return isinstance(order, Places) and any(map(is_remote, order.source.parts))


def fetched_ahead(order: Order, position: Position) -> Blocks:
    """`order.blocks(position)` with their items."""
    source, files = order.source, order.files_used()
    survey(source, files, sizes=True)  # Or every thread that needs a file's offsets would scan it.
    step = _records_per_requester(source, files[0]) if files else 1

    def pieces() -> Iterator[tuple[Block, Position]]:
        with closing(order.blocks(position)) as blocks:
            for block, (checkpoint, skip) in blocks:
                for first in range(0, len(block), step):
                    yield block[first : first + step], (checkpoint, skip + first)

    yield from ordered_map(
        lambda piece: (source.fetch(piece[0]), piece[1]), pieces(), REQUESTS_AT_ONCE, REQUESTS_AT_ONCE + 8
    )


def _records_per_requester(source: Source, file: int) -> int:
    part = source.parts[file]
    return max(1, min(_MOST_PER_REQUESTER, _BYTES_PER_REQUESTER * part.count() // (part.byte_size or 1)))
