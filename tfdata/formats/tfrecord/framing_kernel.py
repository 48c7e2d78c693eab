"""Checksums, framing and the gathering of records, in compiled code."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals
from tfdata.core.jit import compiled, subroutine
from tfdata.formats.tfrecord.framing import HEADER_BYTES, MASK_DELTA, OVERHEAD

Bytes: TypeAlias = NDArray[np.uint8]

_POLYNOMIAL = 0x82F63B78
_LANE_BYTES = 4096
"""The checksum instruction takes three cycles, so three lanes of this length are summed side by side."""
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_HAS_CRC_INSTRUCTION = "+sse4.2" in _FEATURES


def _slicing_tables() -> NDArray[np.int64]:
    first = np.arange(256, dtype=np.int64)
    for _ in range(8):
        first = (first >> 1) ^ (first & 1) * _POLYNOMIAL
    tables = [first]
    for _ in range(7):
        tables.append((tables[-1] >> 8) ^ first[tables[-1] & 0xFF])
    return np.array(tables)


def _lane_tables() -> NDArray[np.int64]:
    """For each byte of a checksum, what a lane of zeros makes of it."""
    states = np.arange(256) << np.arange(0, 32, 8)[:, None]
    tables = _TABLES[7:3:-1]  # Those of eight zeros. Each round doubles that.
    for _ in range((_LANE_BYTES // 8).bit_length() - 1):
        twice = states
        for _ in range(2):
            twice = np.bitwise_xor.reduce([tables[byte][twice >> 8 * byte & 0xFF] for byte in range(4)])
        tables = twice
    return tables


_TABLES = _slicing_tables()
_LANE_TABLES = _lane_tables()


@intrinsic  # type: ignore[untyped-decorator]
def _crc_instruction(typing_context: Any, crc: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _HAS_CRC_INSTRUCTION:
            return arguments[0]  # Never reached, but it has to compile.
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse42.crc32.64.64"), arguments
        )

    return types.int64(types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _native_word(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return types.int64(types.int64), generate


@subroutine
def byte_at(data: Bytes, at: int) -> int:
    # An unsigned index spares Numba's test for a negative one.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@subroutine
def little_endian(data: Bytes, at: int, size: int) -> int:
    word = 0
    for step in range(size):
        word |= byte_at(data, at + step) << 8 * step
    return word


@subroutine
def _after_a_lane(crc: int) -> int:
    moved = 0
    for byte in range(4):
        moved ^= _LANE_TABLES[byte, crc >> 8 * byte & 0xFF]
    return moved


@subroutine
def checksum_of(data: Bytes, start: int, end: int) -> int:
    """The masked CRC32C of these bytes."""
    crc = 0xFFFFFFFF
    while _HAS_CRC_INSTRUCTION and start + 3 * _LANE_BYTES <= end:
        second = third = 0
        first = np.int64(data.ctypes.data) + start
        for at in range(first, first + _LANE_BYTES, 8):
            crc = _crc_instruction(crc, _native_word(at))
            second = _crc_instruction(second, _native_word(at + _LANE_BYTES))
            third = _crc_instruction(third, _native_word(at + 2 * _LANE_BYTES))
        crc = _after_a_lane(_after_a_lane(crc) ^ second) ^ third
        start += 3 * _LANE_BYTES
    while start + 8 <= end:
        word = little_endian(data, start, 8)
        if _HAS_CRC_INSTRUCTION:
            crc = _crc_instruction(crc, word)
        else:
            word, crc = word ^ crc, 0
            for step in range(8):
                crc ^= _TABLES[7 - step, word >> 8 * step & 0xFF]
        start += 8
    for at in range(start, end):
        crc = crc >> 8 ^ _TABLES[0, (crc ^ byte_at(data, at)) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


@subroutine
def matches_checksum(data: Bytes, start: int, end: int) -> bool:
    """Whether the four bytes at `end` are the checksum of the bytes from `start` up to them."""
    return checksum_of(data, start, end) == little_endian(data, end, 4)


@compiled(stands_alone=True)
def _find_records(data: Bytes) -> Ordinals:
    bounds = np.empty(len(data) // OVERHEAD + 1, np.int64)
    bounds[0] = count = at = 0
    while at + HEADER_BYTES <= len(data) and matches_checksum(data, at, at + 8):
        length = little_endian(data, at, 8)
        if not 0 <= length <= len(data) - at - OVERHEAD:
            break
        at += length + OVERHEAD
        count += 1
        bounds[count] = at
    return bounds[: count + 1].copy()


def find_records(buffer: bytes | memoryview) -> Ordinals:
    """The same as `framing.find_records`, without the GIL."""
    return _find_records(np.frombuffer(buffer, np.uint8))


_memmove = types.ExternalFunction("memmove", types.voidptr(types.voidptr, types.voidptr, types.intp))


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@subroutine
def copy_bytes(target: int, source: int, size: int) -> None:
    _memmove(_pointer(target), _pointer(source), size)


@compiled(stands_alone=True)
def copy_to(target: int, addresses: Ordinals, bounds: Ordinals) -> None:
    """The bytes at each address, to between its `bounds` from the address `target`."""
    for record in range(len(addresses)):
        copy_bytes(target + bounds[record], addresses[record], bounds[record + 1] - bounds[record])


def copy_together(addresses: Ordinals, bounds: Ordinals) -> memoryview:
    """The bytes at each address, between its `bounds` of one buffer. The caller keeps their owners alive."""
    target = np.empty(bounds[-1], np.uint8)
    copy_to(target.ctypes.data, addresses, bounds)
    return target.data.toreadonly()


KERNELS = _find_records, copy_to
