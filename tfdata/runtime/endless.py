"""The guard that keeps an endless stream from running for ever without a record."""

from contextlib import closing

from tfdata.core.errors import UsageError
from tfdata.runtime.stream import Stream

_FRUITLESS_PASSES = 2
_FRUITLESS_SLOTS = 10_000
"""A random filter may leave nothing of a few passes over a small dataset."""
_HOPELESS_PASSES = 1_000


def fruitful(stream: Stream) -> Stream:
    reached = passes = slots = 0
    with closing(stream):
        for chunk in stream:
            # In a mix, it is the passes of the slowest source that count.
            offset = chunk.table.offset
            earliest = offset if isinstance(offset, int) else offset.min()
            if len(chunk.table.gaps()) < len(chunk):
                reached, passes, slots = earliest, 0, 0
            else:
                passes, slots = passes + (earliest > reached), slots + len(chunk)
                reached = max(reached, earliest)
            yield chunk
            del chunk
            check_progress(passes, slots)


def check_progress(passes: int, slots: int) -> None:
    """Raise if so many passes and slots without a record are no matter of chance."""
    if (passes >= _FRUITLESS_PASSES and slots >= _FRUITLESS_SLOTS) or passes >= _HOPELESS_PASSES:
        raise UsageError(
            "this run would never end: whole passes give nothing. The input, or this rank's or worker's "
            "share of it, is empty, or all of it is filtered out, skipped or dropped as a short batch",
            stage="repeat",
        )
