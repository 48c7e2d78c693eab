"""Samples from a tar that is read once, from front to back."""

from collections import Counter
from collections.abc import Iterator

from tfdata.core.errors import TFDataError
from tfdata.core.sample import Sample
from tfdata.core.sizes import MAX_RECORD_BYTES, too_large
from tfdata.formats.tar import grouping
from tfdata.formats.tar.headers import FILE, SPARSE, Member, TarDamage, members
from tfdata.storage.handles import Handle


def stream_samples(
    handle: Handle, name: str, split: grouping.Split, left_out: Counter[str]
) -> Iterator[Sample | TFDataError]:
    data: dict[int, bytes] = {}
    size = 0

    def keep_data(member: Member) -> None:
        nonlocal size
        size = member.size + (size if data else 0)
        fits = size <= MAX_RECORD_BYTES
        data[member.offset] = handle.read_at(member.offset, member.size) if fits else b""

    seen: set[int] = set()
    try:
        for key, run in grouping.runs(members(handle, name), split, left_out, keep_data):
            sample = Sample(__key__=grouping.decoded(key))
            problem = None
            for extension, member in run:
                field = grouping.field_name(extension)
                if field in sample:
                    problem = {"reason": grouping.TWICE, "field": field}
                elif member.kind != FILE:
                    reason = grouping.SPARSE_MEMBER if member.kind == SPARSE else grouping.LINK_IN_STREAM
                    problem = {"reason": reason, "field": field}
                sample[field] = data.pop(member.offset)
            if size > MAX_RECORD_BYTES:
                problem = {"reason": too_large(size, "the sample")}
            if hash(key) in seen:
                problem = grouping.RECURRING_KEY
            seen.add(hash(key))
            yield TFDataError(key=grouping.decoded(key), **problem) if problem else sample  # type: ignore[arg-type]
    except TarDamage as damage:
        yield TFDataError(**damage.to_json())
