"""Byte strings that stay where they were read until something looks at them.

Copying a photograph into a `bytes` holds the GIL for as long as all the rest of its record's work in this
process. At a GPU's pace, that is time which the training loop needs.
"""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfdata.core.columns import CompactColumn, Ordinals


@dataclass(frozen=True, slots=True, eq=False)
class Borrowed(CompactColumn):
    """Row i is a copy of the `lengths[i]` bytes at `addresses[i]`, which `owner` keeps valid."""

    addresses: Ordinals
    lengths: Ordinals
    owner: object

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[bytes]:
        # A generator keeps `self`, and so the owner, alive.
        yield from map(ctypes.string_at, self.addresses.tolist(), self.lengths.tolist())

    def sizes(self) -> Ordinals:
        return self.lengths

    def part(self, start: int, stop: int) -> "Borrowed":
        return Borrowed(self.addresses[start:stop], self.lengths[start:stop], self.owner)

    def take(self, slots: Ordinals) -> "Borrowed":
        return Borrowed(self.addresses[slots], self.lengths[slots], self.owner)

    def join(self, columns: Sequence[Any]) -> "Borrowed | None":
        if set(map(type, columns)) != {Borrowed}:
            return None
        addresses, lengths, owners = zip(*[(each.addresses, each.lengths, each.owner) for each in columns])
        return Borrowed(np.concatenate(addresses), np.concatenate(lengths), owners)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Memory:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        self.owner = owner


def view_of(address: int, size: int, owner: object) -> memoryview:
    """Read-only. It and its slices keep `owner` alive."""
    return np.asarray(_Memory(address, size, owner)).data


def address_of(buffer: bytes | memoryview) -> int:
    address: int = np.frombuffer(buffer, np.uint8).ctypes.data
    return address
