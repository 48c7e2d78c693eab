"""The guard that keeps an endless stream from running for ever without a record."""

from contextlib import closing

from tfdata.core.errors import UsageError
from tfdata.runtime.stream import Stream

_FRUITLESS_PASSES = 2
_FRUITLESS_SLOTS = 10_000
"""A random filter may leave nothing of a few passes over a small dataset."""


def fruitful(stream: Stream) -> Stream:
    offset = passes = slots = 0
    with closing(stream):
        for chunk in stream:
            if len(chunk.table.gaps()) < len(chunk):
                passes = slots = 0
            else:
                passes, slots = passes + (chunk.table.offset != offset), slots + len(chunk)
            offset = chunk.table.offset
            yield chunk
            del chunk
            if passes >= _FRUITLESS_PASSES and slots >= _FRUITLESS_SLOTS:
                reason = "this run would never end: every record of a whole pass was filtered out or skipped"
                raise UsageError(reason, stage="repeat")
