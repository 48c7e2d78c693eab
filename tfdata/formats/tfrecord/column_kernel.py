"""Frames, checks and parses a block of Examples in one compiled call.

It accepts the encodings that real writers produce, and *rejects* any record that it is not sure of, valid or
not. Protobuf then has the last word on that record, so the two never disagree.

Numba checks no bounds. Every read here is of an index below an `end` that has been compared with the end
of the enclosing message, and the outermost with the buffer's length.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals
from tfdata.core.jit import compiled, subroutine
from tfdata.formats.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES, OVERHEAD
from tfdata.formats.tfrecord.framing_kernel import Bytes, byte_at, matches_checksum

# A kind is its field number in the Feature message.
NO_KIND, BYTES, FLOATS, INTS = 0, 1, 2, 3
# The columns of the table that describes the wanted features.
# A row of NO_KIND asks only whether its key is present. TWIN is the next row with the same key, or -1.
KIND, UNIT, IS_RAGGED, IS_OPTIONAL, KEY_START, KEY_STOP, TWIN, DEFAULT_START, DEFAULT_STOP = range(9)
# The columns of the table that `survey_block` fills for each key.
RECORDS, KINDLESS, KIND_BITS, NOT_SINGLE, NOT_TEXT, LAST_RECORD = range(6)

_BAD = -1
_FIELD_1, _FIELD_2, _ONE_VARINT, _ONE_FLOAT = 0x0A, 0x12, 0x08, 0x0D


@subroutine
def _body(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The start and end of the length-delimited field tagged at `at`. The end is `_BAD` if it overruns."""
    length = 0
    for shift in range(0, 35, 7):
        at += 1
        if at >= end:
            break
        byte = byte_at(data, at)
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return at + 1, (at + 1 + length if length < end - at else _BAD)
    return at, _BAD


@subroutine
def _count_varints(data: Bytes, start: int, end: int) -> int:
    count = continued = overlong = 0
    for at in range(start, end):
        byte = byte_at(data, at)
        overlong |= (continued >= 9) & (byte > 1)
        continued = (continued + 1) * (byte >> 7)
        count += 1 - (byte >> 7)
    return _BAD if continued or overlong else count


@subroutine
def _next_run(data: Bytes, at: int, end: int, kind: int) -> tuple[int, int]:
    """The next run of values in a list: a packed one, one byte string, or one unpacked number."""
    tag = byte_at(data, at)
    if tag == _FIELD_1:
        return _body(data, at, end)
    if tag == _ONE_FLOAT and kind == FLOATS and at + 5 <= end:
        return at + 1, at + 5
    if tag == _ONE_VARINT and kind == INTS:
        for last in range(at + 1, end):
            if byte_at(data, last) < 0x80:
                return at + 1, last + 1
    return at, _BAD


@subroutine
def _measure_feature(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """A Feature's kind, the start of its list, and its number of values, which is `_BAD` for a reject."""
    if at == end:
        return NO_KIND, end, 0
    tag = byte_at(data, at)
    kind = tag >> 3
    start, list_end = _body(data, at, end)
    if tag & 7 != 2 or not BYTES <= kind <= INTS or list_end != end:
        return kind, start, _BAD
    count, at = 0, start
    while at < end:
        first, at = _next_run(data, at, end, kind)
        if at == _BAD or (kind == FLOATS and (at - first) & 3):
            return kind, start, _BAD
        found = (
            1 if kind == BYTES else (at - first) >> 2 if kind == FLOATS else _count_varints(data, first, at)
        )
        if found == _BAD:
            return kind, start, _BAD
        count += found
    return kind, start, count


@subroutine
def _bucket_of(data: Bytes, start: int, end: int, buckets: Ordinals) -> int:
    """By the hash FNV-1a. The number of buckets is a power of two."""
    mixed = 0x811C9DC5
    for at in range(start, end):
        mixed = (mixed ^ byte_at(data, at)) * 0x01000193 & 0xFFFFFFFF
    return (mixed ^ mixed >> 15) & len(buckets) - 1


@compiled(stands_alone=True)
def hash_table(keys: Bytes, table: Ordinals, firsts: Ordinals, size: int) -> Ordinals:
    """The buckets for `parse_block`, which lead to the rows `firsts`. `size` is above their number."""
    buckets = np.full(size, _BAD, np.int64)
    for feature in firsts:
        bucket = _bucket_of(keys, table[feature, KEY_START], table[feature, KEY_STOP], buckets)
        while buckets[bucket] != _BAD:
            bucket = bucket + 1 & size - 1
        buckets[bucket] = feature
    return buckets


@subroutine
def _find_key(data: Bytes, start: int, end: int, keys: Bytes, table: Ordinals, buckets: Ordinals) -> int:
    """The first row with this key, or `len(table)` for another key, or `_BAD` if that is not ASCII."""
    bucket = _bucket_of(data, start, end, buckets)
    while buckets[bucket] != _BAD:
        feature = buckets[bucket]
        first = table[feature, KEY_START]
        if table[feature, KEY_STOP] - first == end - start:
            different = 0
            for step in range(end - start):
                different |= byte_at(data, start + step) ^ byte_at(keys, first + step)
            if not different:
                return int(feature)
        bucket = bucket + 1 & len(buckets) - 1
    for at in range(start, end):
        if byte_at(data, at) >= 0x80:
            return _BAD
    return len(table)


@subroutine
def _first_entry(data: Bytes, at: int, end: int) -> int:
    """Where the map entries of a payload start, or `_BAD` if it has more than those."""
    if at == end:
        return at
    start, features_end = _body(data, at, end)
    return start if byte_at(data, at) == _FIELD_1 and features_end == end else _BAD


@subroutine
def _entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int, int]:
    """The start and end of a map entry's key, those of its Feature, and its own end, which may be `_BAD`."""
    tag = byte_at(data, at)
    inside, at = _body(data, at, end)
    if tag != _FIELD_1 or at == _BAD or inside == at:
        return 0, 0, 0, 0, _BAD
    first_start, first_end = _body(data, inside, at)
    if first_end in (_BAD, at):
        return 0, 0, 0, 0, _BAD
    second_start, second_end = _body(data, first_end, at)
    tags = byte_at(data, inside) << 8 | byte_at(data, first_end)
    if second_end == at and tags == _FIELD_1 << 8 | _FIELD_2:
        return first_start, first_end, second_start, second_end, at
    if second_end == at and tags == _FIELD_2 << 8 | _FIELD_1:
        return second_start, second_end, first_start, first_end, at
    return 0, 0, 0, 0, _BAD


@subroutine
def _locate(
    data: Bytes, at: int, end: int, keys: Bytes, table: Ordinals, buckets: Ordinals, found: Ordinals
) -> bool:
    """Fill `found` with the start, end and value count of each wanted list in one payload."""
    for feature in range(len(table)):
        found[feature, 2] = _BAD
    at = _first_entry(data, at, end)
    if at == _BAD:
        return False
    fits = True
    while at < end:
        key_start, key_end, feature_start, feature_end, at = _entry(data, at, end)
        if at == _BAD:
            return False
        feature = _find_key(data, key_start, key_end, keys, table, buckets)
        kind, start, count = _measure_feature(data, feature_start, feature_end)
        if feature == _BAD or count == _BAD:
            return False
        while 0 <= feature < len(table):
            wanted = table[feature, KIND]
            # The rest is still read, since which keys are present may show that other rows are wanted.
            fits &= (wanted == NO_KIND) | (kind == NO_KIND) | (kind == wanted)
            found[feature, 0], found[feature, 1] = start, feature_end
            found[feature, 2] = 0 if wanted == NO_KIND else _BAD if kind == NO_KIND else count
            feature = table[feature, TWIN]
    for feature in range(len(table)):
        if table[feature, KIND] == NO_KIND or (found[feature, 2] == _BAD and table[feature, IS_OPTIONAL]):
            continue
        if found[feature, 2] == _BAD and table[feature, DEFAULT_STOP] > 0:
            default_end = table[feature, DEFAULT_STOP]
            _, start, count = _measure_feature(data, table[feature, DEFAULT_START], default_end)
            found[feature, 0], found[feature, 1], found[feature, 2] = start, default_end, count
        count, unit = found[feature, 2], table[feature, UNIT]
        if count == _BAD or (
            count != unit and (not table[feature, IS_RAGGED] or (unit > 1 and count % unit))
        ):
            return False
    return fits


@subroutine
def _fill(data: Bytes, at: int, end: int, kind: int, out: int, words: Ordinals, float_bytes: Bytes) -> None:
    """Store a list that `_measure_feature` has accepted, from value number `out` on."""
    while at < end:
        first, at = _next_run(data, at, end, kind)
        if kind == BYTES:
            words[out], words[out + 1] = first, at
            out += 2
        elif kind == FLOATS:
            for step in range(at - first):
                float_bytes[np.uint64(4 * out + step)] = byte_at(data, first + step)
            out += (at - first) >> 2
        else:
            value = shift = 0
            for position in range(first, at):
                byte = byte_at(data, position)
                value |= (byte & 0x7F) << shift
                # Branch-free, since varint lengths are unpredictable. An unfinished value is overwritten.
                words[np.uint64(out)] = value
                unfinished = byte >> 7
                out += 1 - unfinished
                value, shift = value * unfinished, (shift + 7) * unfinished


@compiled(stands_alone=True)
def parse_block(
    data: Bytes,
    starts: Ordinals,
    stops: Ordinals,
    check: bool,
    keys: Bytes,
    table: Ordinals,
    buckets: Ordinals,
    features: int,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Ordinals, Ordinals, NDArray[Any]]:
    """Parse the framed records from `starts` to `stops`. The first `features` rows of `table` want values.

    Returns which records were rejected; which of the rows each record has; the bounds of
    each record's values, in a column for each feature; and the two arrays that those bounds point into:
    `words` for ints and for the (start, end) in `data` of byte strings, and the bytes of floats. A rejected
    record gets zeros.
    """
    records = len(starts)
    rejected = np.zeros(records, np.bool_)
    present = np.zeros((records, len(table)), np.bool_)
    found = np.empty((records, len(table), 3), np.int64)
    any_rejected = False
    for record in range(records):
        start, end = starts[record], stops[record]
        good = start >= 0 and start + OVERHEAD <= end <= len(data)
        start, end = start + HEADER_BYTES, end - FOOTER_BYTES
        if good and (not check or matches_checksum(data, start, end)):
            rejected[record] = not _locate(data, start, end, keys, table, buckets, found[record])
            for feature in range(len(table)):
                present[record, feature] = found[record, feature, 2] != _BAD
        else:
            rejected[record] = True
        any_rejected |= rejected[record]
        for feature in range(features):
            if rejected[record] or not present[record, feature]:
                is_empty = table[feature, IS_RAGGED] or table[feature, IS_OPTIONAL]
                found[record, feature, 0] = found[record, feature, 1] = 0
                found[record, feature, 2] = 0 if is_empty else table[feature, UNIT]
                present[record, feature] = False
    # Every loop goes through one record's features in turn, or many features would outrun the cache.
    value_bounds = np.zeros((records + 1, features), np.int64)
    for record in range(records):
        for feature in range(features):
            count = found[record, feature, 2] * (2 if table[feature, KIND] == BYTES else 1)
            value_bounds[record + 1, feature] = value_bounds[record, feature] + count
    word_count = float_count = 0
    for feature in range(features):
        count = value_bounds[records, feature]
        if table[feature, KIND] == FLOATS:
            value_bounds[0, feature], float_count = float_count, float_count + count
        else:
            value_bounds[0, feature], word_count = word_count, word_count + count
    words, float_bytes = np.empty(word_count, np.int64), np.empty(4 * float_count, np.uint8)
    for at in range(word_count if any_rejected else 0):
        words[at] = 0
    for at in range(4 * float_count if any_rejected else 0):
        float_bytes[at] = 0
    for record in range(records):
        for feature in range(features):
            value_bounds[record + 1, feature] += value_bounds[0, feature]
            start, end = found[record, feature, 0], found[record, feature, 1]
            out = value_bounds[record, feature]
            _fill(data, start, end, table[feature, KIND], out, words, float_bytes)
    return rejected, present, value_bounds, words, float_bytes


PARSING_KERNELS = hash_table, parse_block


@subroutine
def _is_utf8(data: Bytes, at: int, end: int) -> bool:
    while at < end:
        lead = byte_at(data, at)
        at += 1
        if lead < 0x80:
            continue
        more = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if not 0xC2 <= lead <= 0xF4 or at + more > end:
            return False
        point = lead & 0x3F >> more
        for step in range(more):
            byte = byte_at(data, at + step)
            if byte & 0xC0 != 0x80:
                return False
            point = point << 6 | byte & 0x3F
        at += more
        shortest = 0x80 if more == 1 else 0x800 if more == 2 else 0x10000
        if not shortest <= point <= 0x10FFFF or 0xD800 <= point <= 0xDFFF:
            return False
    return True


@compiled(stands_alone=True)
def survey_block(
    data: Bytes, bounds: Ordinals, check: bool, keys: Bytes, table: Ordinals, buckets: Ordinals
) -> tuple[NDArray[np.bool_], Ordinals]:
    """Which records were rejected, also for a key that is not in `table`, and what the others hold."""
    rejected = np.ones(len(bounds) - 1, np.bool_)
    seen = np.zeros((len(table), LAST_RECORD + 1), np.int64)
    entries = np.empty((len(table), 5), np.int64)
    for record in range(len(rejected)):
        at, end = bounds[record] + HEADER_BYTES, bounds[record + 1] - FOOTER_BYTES
        if not HEADER_BYTES <= at <= end <= len(data) - FOOTER_BYTES:
            continue
        if check and not matches_checksum(data, at, end):
            continue
        at, count = _first_entry(data, at, end), 0
        while _BAD < at < end:
            key_start, key_end, feature_start, feature_end, at = _entry(data, at, end)
            feature = _find_key(data, key_start, key_end, keys, table, buckets)
            kind, start, values = _measure_feature(data, feature_start, feature_end)
            if not 0 <= feature < len(table) or values == _BAD or seen[feature, LAST_RECORD] > record:
                at = _BAD
                break
            seen[feature, LAST_RECORD] = record + 1  # A key that comes twice is left to protobuf.
            entries[count, 0], entries[count, 1], entries[count, 2] = feature, kind, values
            entries[count, 3], entries[count, 4] = start, feature_end
            count += 1
        rejected[record] = at == _BAD
        for entry in range(0 if at == _BAD else count):
            feature, kind, at, end = (
                entries[entry, 0],
                entries[entry, 1],
                entries[entry, 3],
                entries[entry, 4],
            )
            seen[feature, KINDLESS if kind == NO_KIND else RECORDS] += 1
            seen[feature, KIND_BITS] |= 1 << kind
            seen[feature, NOT_SINGLE] |= kind != NO_KIND and entries[entry, 2] != 1
            while kind == BYTES and at < end and not seen[feature, NOT_TEXT]:
                first, at = _next_run(data, at, end, kind)
                seen[feature, NOT_TEXT] = not _is_utf8(data, first, at)
    return rejected, seen
