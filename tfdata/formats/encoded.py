"""What an output format offers: records as the bytes that a shard holds."""

from typing import Any, Protocol, TypeAlias

Encoded: TypeAlias = tuple[bytes | list[bytes], tuple[str, ...], str | None]
"""A record ready to write: its bytes, in pieces if it is large; its fields; a key that must not recur."""


class RecordFormat(Protocol):
    name: str
    header: bytes
    trailer: bytes
    is_light: bool
    """Whether encoding is slight work that holds the GIL."""
    has_checksums: bool
    """Whether the last four bytes of each record are its checksum."""

    def encode(self, record: Any) -> Encoded: ...

    def options(self) -> dict[str, Any]:
        """What affects the bytes, by the names that a conversion's signature has for it."""


def encoded_size(record: Encoded) -> int:
    data = record[0]
    return len(data) if isinstance(data, bytes) else sum(map(len, data))
