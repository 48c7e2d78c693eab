"""The entropy-coded data of a sequential JPEG.

Each symbol gives the zeros before a coefficient, and how many of the following bits hold its value.
Finding where the next starts takes a table look-up, and waiting for those is what limits the speed; so one
look-up here covers two coefficients, or as many as it can when they are only stepped over.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import fast, inlined
from tfdata.kernels.cpu.machine import address_of, read, swap_bytes, write

Bytes: TypeAlias = NDArray[np.uint8]
Reader: TypeAlias = tuple[Any, int, int]
"""The coming bits from the top of a uint64 down, how many of them count, and the address after those."""

ZIGZAG = np.array(
    sorted(range(64), key=lambda n: (n // 8 + n % 8, n // 8 if (n // 8 + n % 8) % 2 else n % 8))
)
"""The place in the block of each coefficient, in the order of the file."""
SLACK = 2048
"""More than the six blocks of a unit can take. A reader is checked after each unit, and reads ahead."""

_OFFSETS = np.pad(2 * ZIGZAG, (0, 192), mode="edge").astype(np.uint8)
"""In bytes. What a symbol puts past the end of the block lands on its last place, as in libjpeg."""
_INDEX_BITS = 11
_ENTRIES = 1 << _INDEX_BITS
_LONG_ENTRIES = 256 << (15 - _INDEX_BITS)
_END = 64
"""A step that ends any block."""

# A table is these arrays in a row. The first three are indexed by the coming bits.
_CODES = 0
"""uint16: 256 * length + symbol, or 0 if the code is longer."""
_PAIRS = _CODES + 2 * _ENTRIES
"""Eight bytes: the bits used, the steps to the first and to the second coefficient, and from byte 4 two
int16s: the first value, and what to add to the used bits to get the second."""
_SKIPS = _PAIRS + 8 * _ENTRIES
"""Four bytes: the bits used, and the coefficients passed before the last symbol and after it."""
_LONG_CODES = _SKIPS + 4 * _ENTRIES
"""As `_CODES`, by how far 16 bits lie past the first long code, which is the int32 at `_FIRST_LONG`."""
_FIRST_LONG = _LONG_CODES + 2 * _LONG_ENTRIES
TABLE_BYTES = _FIRST_LONG + 64


@fast
def unstuff(scan: Bytes, stream: Bytes, starts: NDArray[np.int64]) -> bool:
    """Copy the scan without its markers or the zero after each 0xFF, noting where restart intervals start.

    Says whether there were just enough intervals, in order, and then the end of the image.
    """
    source, target = address_of(scan), address_of(stream)
    at = written = part = starts[0] = 0
    while at + 1 < scan.size:
        if at + 8 <= scan.size:
            word = read(source + at, np.int64)
            if not (~word - 0x0101010101010101) & word & -0x7F7F7F7F7F7F7F80:
                write(target + written, word)
                at, written = at + 8, written + 8
                continue
        while at + 2 < scan.size and scan[at] != 0xFF:
            stream[written], at, written = scan[at], at + 1, written + 1
        marker = scan[at + 1]
        if scan[at] != 0xFF or marker == 0xFF:
            return False
        if marker == 0:
            stream[written], written = 0xFF, written + 1
        else:
            part += 1
            starts[part] = written
            if part == starts.size - 1 or marker != 0xD0 + (part - 1) % 8:
                stream[written : written + SLACK] = 0
                return part == starts.size - 1 and marker == 0xD9
        at += 2
    return False


@fast
def build_codes(definition: Bytes, is_dc: bool, table: Bytes) -> bool:
    """Fill in the codes from 16 counts and then the symbols. Says whether they make a valid table."""
    address = address_of(table)
    table[_CODES:_PAIRS] = table[_LONG_CODES:] = 0
    code = first_long = 0
    at = 16
    for length in range(1, 17):
        if length == _INDEX_BITS + 1:
            first_long = code
        for _ in range(definition[length - 1]):
            symbol, span = np.int64(definition[at]), 1 << (16 - length)
            if code + span >= 1 << 16 or (is_dc and symbol > 15):
                return False
            if length <= _INDEX_BITS:
                place, count = _CODES + 2 * (code >> (16 - _INDEX_BITS)), span >> (16 - _INDEX_BITS)
            else:
                place, count = _LONG_CODES + 2 * (code - first_long), span
            for n in range(count):
                write(address + place + 2 * n, np.uint16(length << 8 | symbol))
            code, at = code + span, at + 1
    write(address + _FIRST_LONG, np.int32(first_long))
    return True


@fast
def _meaning(entry: int) -> tuple[int, int, int]:
    """The length of a code, the bits of its value, and the step to its coefficient."""
    size, zeros = entry & 15, entry >> 4 & 15
    return entry >> 8, size, zeros if size or zeros == 15 else _END


@fast
def _signed(bits: int, size: int) -> int:
    """The value that the last `size` of `bits` stand for. Those that start with 0 are negative."""
    mask = (1 << size) - 1
    return (bits & mask) - (mask if 2 * (bits & mask) <= mask else 0)


@fast
def _known(table: int, index: int, used: int) -> tuple[int, int, int]:
    """The meaning of the code after `used` bits of `index`. Its length is 0 unless it lies within them."""
    length, size, step = _meaning(read(table + _CODES + 2 * (index << used & _ENTRIES - 1), np.uint16))
    return length if used + length <= _INDEX_BITS else 0, size, step


@fast
def build_shortcuts(table: Bytes) -> None:
    """Fill in the pairs and skips of an AC table. Where there is none, the first step is `_END`."""
    address = address_of(table)
    for index in range(_ENTRIES):
        pair, skip = _END << 8, _END << 8
        used = passed = first_step = first_value = 0
        for number in range(_INDEX_BITS):
            length, size, step = _known(address, index, used)
            if not length or passed > 63:
                break
            has_sign = used + length + min(size, 1) <= _INDEX_BITS
            used += length + size
            skip = used | passed << 8 | (passed + step + 1) << 16
            if number < 2 and has_sign:
                # Of the last value only the sign need lie in the index: the rest is added when it is read.
                bits = index << 16 >> (16 + _INDEX_BITS - used)
                value = _signed(bits, size)
                pair = (
                    used | first_step << 8 | (passed + step) << 16 | first_value << 32 | (value - bits) << 48
                )
                first_step, first_value = step, value & 0xFFFF
            passed += step + 1
        write(address + _PAIRS + 8 * index, pair)
        write(address + _SKIPS + 4 * index, np.int32(skip))


@fast
def _refilled(reader: Reader) -> Reader:
    """With at least 56 bits. No step uses more than 31, so the next index is there before the next refill."""
    bits, count, address = reader
    return (
        bits | swap_bytes(read(address, np.uint64)) >> np.uint64(count & 63),
        count | 56,
        address + (~count >> 3 & 7),
    )


@fast
def _after(reader: Reader, used: int) -> Reader:
    return reader[0] << np.uint64(used & 63), reader[1] - used, reader[2]


@fast
def _top(reader: Reader, count: int) -> Any:
    return np.int64(reader[0] >> np.uint64(-count & 63))


@fast
def start_reading(address: int) -> Reader:
    return _refilled((np.uint64(0), 0, address))


@fast
def bits_before(reader: Reader, end: int) -> int:
    """How many bits are left before the address `end`. Negative if it was passed, or a code was invalid."""
    return 8 * (end - reader[2]) + reader[1]


@fast
def _one_symbol(reader: Reader, table: int) -> tuple[Reader, int, int]:
    """The reader after a symbol, the step to its coefficient, and the value."""
    entry = read(table + _CODES + 2 * _top(reader, _INDEX_BITS), np.uint16)
    if not entry:
        index = _top(reader, 16) - read(table + _FIRST_LONG, np.int32)
        entry = read(table + _LONG_CODES + 2 * index, np.uint16) if index < _LONG_ENTRIES else 0
        if not entry:
            # Only the low six bits of the count steer the reader, so the rest can carry the news.
            return (reader[0], reader[1] - (1 << 48), reader[2]), _END, 0
    length, size, step = _meaning(entry)
    return _after(reader, length + size), step, _signed(_top(reader, length + size), size)


@inlined
def read_difference(reader: Reader, table: int) -> tuple[Reader, int]:
    """The change of the DC coefficient, with which a block starts."""
    reader, _, value = _one_symbol(_refilled(reader), table)
    return reader, value


@inlined
def read_block(reader: Reader, table: int, block: int) -> Reader:
    """Put the AC coefficients into the 64 int16s at `block`, which are 0."""
    k = 1
    while k < 64:
        entry = table + _PAIRS + 8 * _top(reader, _INDEX_BITS)
        reader = _refilled(reader)
        first = k + read(entry + 1, np.uint8)
        if first < 63:
            used = read(entry, np.uint8)
            write(block + _OFFSETS[np.uint64(first)], np.int16(read(entry + 4, np.int16)))
            step, value = read(entry + 2, np.uint8), read(entry + 6, np.int16) + _top(reader, used)
            reader = _after(reader, used)
        else:
            reader, step, value = _one_symbol(reader, table)
        write(block + _OFFSETS[np.uint64(k + step)], np.int16(value))
        k += step + 1
    return reader


@inlined
def skip_block(reader: Reader, table: int) -> Reader:
    k = 1
    while k < 64:
        entry = table + _SKIPS + 4 * _top(reader, _INDEX_BITS)
        reader = _refilled(reader)
        if k + read(entry + 1, np.uint8) < 64:
            reader, k = _after(reader, read(entry, np.uint8)), k + read(entry + 2, np.uint8)
        else:
            reader, step, _ = _one_symbol(reader, table)
            k += step + 1
    return reader
