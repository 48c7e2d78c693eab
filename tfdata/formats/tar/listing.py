"""The members of a tar in flat arrays, as runs of neighbours that share a key."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import ne

import numpy as np

from tfdata.formats.tar import grouping
from tfdata.formats.tar.headers import FILE, Member, members_of
from tfdata.formats.tar.tables import MemberTable

_MEMBERS_AT_ONCE = 1024


class Listing:
    def __init__(self, split: grouping.Split) -> None:
        self.keys = bytearray()
        self.key_lengths, self.key_hashes, self.run_starts = array("i"), array("q"), array("q")
        self.offsets, self.sizes, self.field_ids = array("q"), array("q"), array("i")
        self.fields: dict[str, int] = {}
        self.unusual: dict[int, Member] = {}
        """Links and sparse files, by position."""
        self.left_out: Counter[str] = Counter()
        self._split: grouping.Split = split
        self._ids_by_extension: dict[bytes, int] = {}
        self._last_key: bytes | None = None
        self._last_name: bytes | None = None

    def read(self, found: Iterable[Member | MemberTable]) -> None:
        singles: list[Member] = []
        try:
            for item in found:
                if type(item) is Member and len(singles) < _MEMBERS_AT_ONCE:
                    singles.append(item)
                    continue
                self._add_members(singles)
                singles = [item] if isinstance(item, Member) else []
                if isinstance(item, MemberTable) and not self._add_table(item):
                    self._add_members(list(members_of(item)))
        finally:
            self._add_members(singles)

    def _add_table(self, table: MemberTable) -> bool:
        pairs = grouping.split_ordinary(table.names, self._split)
        if pairs is not None:
            self._add(pairs, table)
        return pairs is not None

    def _add_members(self, members: list[Member]) -> None:
        if all(member.kind == FILE for member in members) and self._add_table(_as_table(members)):
            return
        pairs = [grouping.key_and_extension(member, self._split, self.left_out) for member in members]
        kept = list(compress(members, pairs))
        self.unusual |= {
            at: member for at, member in enumerate(kept, len(self.offsets)) if member.kind != FILE
        }
        if kept:
            self._add(list(filter(None, pairs)), _as_table(kept))

    def _add(self, pairs: Sequence[tuple[bytes, bytes]], table: MemberTable) -> None:
        keys, extensions = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        starts_run = list(map(ne, keys, [self._last_key, *keys]))
        new_keys = list(compress(keys, starts_run))
        self.keys += b"".join(new_keys)
        self.key_lengths.fromlist(list(map(len, new_keys)))
        self.key_hashes.fromlist(list(map(hash, new_keys)))
        self.run_starts.fromlist(list(compress(count(len(self.offsets)), starts_run)))
        ids = self._ids_by_extension
        for extension in dict.fromkeys(extensions):
            if extension not in ids:
                ids[extension] = self.fields.setdefault(grouping.field_name(extension), len(self.fields))
        self.field_ids.fromlist(list(map(ids.__getitem__, extensions)))
        self.offsets.frombytes(table.offsets.tobytes())
        self.sizes.frombytes(table.sizes.tobytes())
        self._last_key, self._last_name = keys[-1], table.names[-1]

    def drop_cut_run(self, cut_member: bytes | None) -> str | None:
        """Forget the last run if it ends in `cut_member` or is shorter than the one before; give its key."""
        lengths = np.diff([*self.run_starts[-2:], len(self.offsets)])
        if self._last_key is None or (cut_member != self._last_name and lengths[-1] >= lengths[0]):
            return None
        first = self.run_starts.pop()
        del self.offsets[first:], self.sizes[first:], self.field_ids[first:]
        del self.key_hashes[-1], self.key_lengths[-1]
        self.unusual = {at: member for at, member in self.unusual.items() if at < first}
        return grouping.decoded(self._last_key)


def _as_table(members: Sequence[Member]) -> MemberTable:
    places = np.array([member[1:3] for member in members], np.int64).reshape(-1, 2)
    return MemberTable([member.name for member in members], places[:, 0], places[:, 1])
