"""The few machine operations that Numba has no words for: raw memory and half floats."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tfdata.core.jit import compiled
from tfdata.core.random import GOLDEN, MULTIPLIERS

_INT, _FLOAT = ir.IntType(32), ir.FloatType()


@compiled(inline="always")
def random_bits(key: np.uint64, draw: int) -> Any:
    """The result of `Random(key).bits()` after `draw` earlier ones."""
    value = key + np.uint64(draw + 1) * np.uint64(GOLDEN)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(MULTIPLIERS[0])
    value = (value ^ (value >> np.uint64(27))) * np.uint64(MULTIPLIERS[1])
    return value ^ (value >> np.uint64(31))


@intrinsic  # type: ignore[untyped-decorator]
def pointer(typing: Any, address: Any) -> Any:
    """An address as a pointer for `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def clamp(typing: Any, value: Any, low: Any, high: Any) -> Any:
    """A float between `low` and `high`; NaN gives `low`. Written as branches, it would not be max and min."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        value, low, high = arguments
        value = b.select(b.fcmp_ordered(">", value, low), value, low)
        return b.select(b.fcmp_ordered("<", value, high), value, high)

    return value(value, value, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def read(typing: Any, address: Any, dtype: Any) -> Any:
    """The number at an address, which need not be aligned. A narrow integer comes as an int64."""
    stored = dtype.instance_type
    result = types.int64 if isinstance(stored, types.Integer) and stored.bitwidth < 64 else stored

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        place = b.inttoptr(arguments[0], context.get_value_type(stored).as_pointer())
        return context.cast(b, b.load(place, align=1), stored, result)

    return result(types.int64, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def write(typing: Any, address: Any, value: Any) -> Any:
    """Store a number, in its own type, at an address that need not be aligned."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        b.store(arguments[1], b.inttoptr(arguments[0], arguments[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(types.int64, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def swap_bytes(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.bswap(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def address_of(typing: Any, array: Any) -> Any:
    """Where an array starts. Numba frees an array after its last use by name: see `keep_alive`."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        return b.ptrtoint(context.make_array(array)(context, b, arguments[0]).data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic  # type: ignore[untyped-decorator]
def keep_alive(typing: Any, arrays: Any) -> Any:
    """Counts as a use of an array, or a tuple of them, that has been reached only by address."""
    return types.void(arrays), lambda context, builder, signature, arguments: context.get_dummy_value()


# Numba has no float16, and LLVM's own conversions call a missing library on processors without F16C.
@intrinsic  # type: ignore[untyped-decorator]
def from_half(typing: Any, half: Any) -> Any:
    """The float32 that the bits of a float16 stand for."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        bits = b.zext(arguments[0], _INT)
        magnitude = b.shl(b.and_(bits, _INT(0x7FFF)), _INT(13))
        rebiased = b.bitcast(b.fmul(b.bitcast(magnitude, _FLOAT), _FLOAT(2.0**112)), _INT)
        is_special = b.icmp_signed(">=", magnitude, _INT(0x7C00 << 13))
        unsigned = b.select(is_special, b.or_(magnitude, _INT(0x7F800000)), rebiased)
        return b.bitcast(b.or_(unsigned, b.shl(b.and_(bits, _INT(0x8000)), _INT(16))), _FLOAT)

    return types.float32(types.uint16), generate


@intrinsic  # type: ignore[untyped-decorator]
def to_half(typing: Any, value: Any) -> Any:
    """The bits of the float16 nearest to a float32, halves going to even."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        bits = b.bitcast(arguments[0], _INT)
        magnitude = b.and_(bits, _INT(0x7FFFFFFF))
        odd = b.and_(b.lshr(magnitude, _INT(13)), _INT(1))
        normal = b.lshr(b.add(b.add(magnitude, _INT(0xFFF - (112 << 23))), odd), _INT(13))
        # Adding one half makes the processor round to the spacing of the subnormal halves.
        tiny = b.sub(b.bitcast(b.fadd(b.bitcast(magnitude, _FLOAT), _FLOAT(0.5)), _INT), _INT(126 << 23))
        special = b.select(b.icmp_signed(">", magnitude, _INT(0x7F800000)), _INT(0x7E00), _INT(0x7C00))
        result = b.select(b.icmp_signed("<", magnitude, _INT(113 << 23)), tiny, normal)
        result = b.select(b.icmp_signed(">=", magnitude, _INT(143 << 23)), special, result)
        return b.trunc(b.or_(result, b.and_(b.lshr(bits, _INT(16)), _INT(0x8000))), ir.IntType(16))

    return types.uint16(types.float32), generate
