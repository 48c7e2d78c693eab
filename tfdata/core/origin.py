"""Where a record came from."""

from typing import NamedTuple


class Origin(NamedTuple):
    """A record's place in its source.

    The three ordinals identify the record and seed its random draws. `path` is only for messages, so
    moving the files changes nothing.
    """

    file: int = 0
    record: int = 0
    child: int = 0
    path: str | None = None
