"""Where each sample's members lie in a tar, from one pass over the headers, in tens of bytes a member."""

import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.sizes import MAX_RECORD_BYTES, too_large
from tfdata.formats.tar import grouping
from tfdata.formats.tar.grouping import Split, decoded, normalised
from tfdata.formats.tar.headers import (
    FILE,
    HARD_LINK,
    SPARSE,
    SYMBOLIC_LINK,
    Member,
    TarDamage,
    members,
    members_and_tables,
)
from tfdata.formats.tar.listing import Listing
from tfdata.storage.handles import Handle

MAX_LINK_DEPTH = 32


@dataclass
class TarIndex:
    """Sample i has the key `keys[key_starts[i]:key_stops[i]]` and the members from `member_bounds[i]` on."""

    keys: bytes
    key_starts: Ordinals
    key_stops: Ordinals
    member_bounds: Ordinals
    offsets: Ordinals
    sizes: Ordinals
    field_ids: Any
    fields: list[str]
    problems: dict[int, dict[str, Any]]
    """Error arguments for the samples that are bad."""
    damage: dict[str, Any] | None
    left_out: Counter[str]

    def __len__(self) -> int:
        return len(self.key_starts)

    def sample_sizes(self) -> Ordinals:
        return np.add.reduceat(self.sizes, self.member_bounds[:-1]) if len(self) else self.sizes

    def is_sequential(self) -> bool:
        return bool((np.diff(self.offsets) > 0).all())


def scan(opener: Callable[[], Handle], name: str, split: Split, regroup: bool) -> TarIndex:
    """Without `regroup`, the result is what reading the archive as a stream gives."""
    listing, damage = Listing(split), None
    try:
        with opener() as handle:
            listing.read(members_and_tables(handle, name))
    except TarDamage as error:
        damage = error.at(file=name, key=listing.drop_cut_run(error.inside)).to_json()
    bounds, field_ids = (
        np.cumsum(np.append(0, np.asarray(listing.key_lengths)), dtype=np.int64),
        np.asarray(listing.field_ids),
    )
    index = TarIndex(
        bytes(listing.keys),
        bounds[:-1],
        bounds[1:],
        np.append(np.asarray(listing.run_starts), len(field_ids)),
        np.asarray(listing.offsets),
        np.asarray(listing.sizes),
        field_ids,
        list(listing.fields),
        {},
        damage,
        listing.left_out,
    )
    bad_members = _follow_links(index, listing.unusual, opener, name, regroup)
    owners = np.repeat(np.arange(len(index)), np.diff(index.member_bounds))
    first_runs = _first_runs(index, np.asarray(listing.key_hashes))
    recurring = np.flatnonzero(first_runs != np.arange(len(index)))
    if regroup and len(recurring):
        owners = np.unique(first_runs, return_inverse=True)[1][owners]
    for position, reason in bad_members.items():
        index.problems[int(owners[position])] = {"reason": reason, "field": index.fields[field_ids[position]]}
    if regroup and len(recurring):
        owners = _regroup(index, owners, np.unique(first_runs))
    _find_duplicate_fields(index, owners)
    _find_oversized(index)
    if not regroup:
        index.problems |= dict.fromkeys(recurring.tolist(), grouping.RECURRING_KEY)
    if damage and "key" in damage and regroup:
        _distrust_cut_sample(index, damage["key"])
    return index


def _first_runs(index: TarIndex, hashes: Ordinals) -> Ordinals:
    """For each run of members, the first run with the same key."""
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    first_runs = firsts[inverse]
    colliding: dict[bytes, int] = {}
    for run in np.flatnonzero(first_runs != np.arange(len(hashes))):
        key, first = index.keys[index.key_starts[run] : index.key_stops[run]], first_runs[run]
        if key != index.keys[index.key_starts[first] : index.key_stops[first]]:
            first_runs[run] = colliding.setdefault(key, int(run))
    return first_runs


def _regroup(index: TarIndex, owners: Ordinals, first_runs: Ordinals) -> Ordinals:
    order = np.argsort(owners, kind="stable")
    index.offsets, index.sizes, index.field_ids = (
        index.offsets[order],
        index.sizes[order],
        index.field_ids[order],
    )
    index.key_starts, index.key_stops = index.key_starts[first_runs], index.key_stops[first_runs]
    index.member_bounds = np.concatenate([[0], np.cumsum(np.bincount(owners))])
    return owners[order]


def _find_duplicate_fields(index: TarIndex, owners: Ordinals) -> None:
    pairs = np.sort(owners * len(index.fields) + index.field_ids)
    repeated = pairs[1:][pairs[1:] == pairs[:-1]]
    if "__key__" in index.fields:
        repeated = np.append(repeated, pairs[pairs % len(index.fields) == index.fields.index("__key__")])
    for pair in repeated.tolist():
        sample, field_id = divmod(pair, len(index.fields))
        index.problems[sample] = {"reason": grouping.TWICE, "field": index.fields[field_id]}


def _find_oversized(index: TarIndex) -> None:
    if index.sizes.sum() > MAX_RECORD_BYTES:
        sizes = index.sample_sizes()
        for sample in np.flatnonzero(sizes > MAX_RECORD_BYTES).tolist():
            index.problems[sample] = {"reason": too_large(int(sizes[sample]), "the sample")}


def _distrust_cut_sample(index: TarIndex, key: str) -> None:
    """Members that came long before the cut one would otherwise pass as a whole sample."""
    wanted = key.encode(errors="surrogateescape")
    for sample in np.flatnonzero(index.key_stops - index.key_starts == len(wanted)):
        if index.keys.startswith(wanted, index.key_starts[sample]):
            index.problems[int(sample)] = {"reason": "one of this sample's members is cut short"}


def _follow_links(
    index: TarIndex, unusual: dict[int, Member], opener: Callable[[], Handle], name: str, seekable: bool
) -> dict[int, str]:
    """Point each link at its target's bytes. Returns the reasons for the members that have none."""
    reasons = {
        position: grouping.SPARSE_MEMBER if member.kind == SPARSE else grouping.LINK_IN_STREAM
        for position, member in unusual.items()
        if member.kind == SPARSE or not seekable
    }
    pending = {position: member for position, member in unusual.items() if position not in reasons}
    for _ in range(MAX_LINK_DEPTH):
        if not pending:
            break
        targets = _members_named({_target_of(link) for link in pending.values()}, opener, name)
        links, pending = pending, {}
        for position, link in links.items():
            target = targets.get(_target_of(link))
            if target is not None and target.kind == FILE:
                index.offsets[position], index.sizes[position] = target.offset, target.size
            elif (
                target is not None
                and target.kind in (HARD_LINK, SYMBOLIC_LINK)
                and target != unusual[position]
            ):
                pending[position] = target
            else:
                reasons[position] = f"the link's target {decoded(link.target)!r} is no file in this archive"
    return reasons | dict.fromkeys(pending, f"links are nested over {MAX_LINK_DEPTH} deep")


def _target_of(link: Member) -> bytes:
    if link.kind == HARD_LINK:
        return posixpath.normpath(normalised(link.target))
    # An absolute target keeps its slash, so it matches no member: it means a file of the host.
    return posixpath.normpath(posixpath.join(posixpath.dirname(normalised(link.name)), link.target))


def _members_named(names: set[bytes], opener: Callable[[], Handle], archive: str) -> dict[bytes, Member]:
    found = {}
    with opener() as handle:
        try:
            for member in members(handle, archive, warn=False):
                if (name := posixpath.normpath(normalised(member.name))) in names:
                    found[name] = member
        except TarDamage as damage:  # The first pass has reported it.
            found = {name: member for name, member in found.items() if member.name != damage.inside}
    return found
