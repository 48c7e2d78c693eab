"""Sixteen float32s as one value in compiled code, which LLVM maps to whatever vectors the processor has.

Positions count floats from the start of a contiguous array. Nothing is checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _place(context: Any, b: Any, kind: Any, array: Any, position: Any) -> Any:
    data = context.make_array(kind)(context, b, array).data
    return b.bitcast(b.gep(data, [position]), _VECTOR.as_pointer())


def _shuffled(b: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return b.shuffle_vector(first, second, ir.VectorType(_INT, LANES)(indices))


@intrinsic  # type: ignore[untyped-decorator]
def get(typing: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        return b.load(_place(context, b, array, *arguments), align=4)

    return _lanes(array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def put(typing: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        b.store(arguments[2], _place(context, b, array, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def spread(typing: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        first = b.insert_element(_VECTOR(ir.Undefined), arguments[0], _INT(0))
        return _shuffled(b, first, first, [0] * LANES)

    return _lanes(types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def transpose(typing: Any, source: Any, start: Any, pitch: Any, target: Any, position: Any) -> Any:
    """Read a square of floats whose rows are `pitch` apart, and write its columns one after another."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        array, first, step, out, at = arguments
        half = LANES // 2
        rows = [
            b.load(_place(context, b, source, array, b.add(first, b.mul(step, step.type(n)))), align=4)
            for n in range(LANES)
        ]
        zips = [[side + n // 2 + n % 2 * LANES for n in range(LANES)] for side in (0, half)]
        # Each perfect shuffle rotates the bits of (row, column) by one.
        for _ in range(LANES.bit_length() - 1):
            rows = [_shuffled(b, rows[n], rows[n + half], order) for n in range(half) for order in zips]
        for n, row in enumerate(rows):
            b.store(row, _place(context, b, target, out, b.add(at, at.type(n * LANES))), align=4)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp), generate


def _define(function: Any, instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
            return getattr(b, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), generate

    # Numba wants the signatures of these two functions to be the same, annotations included.
    overload(function)(lambda x, y: (lambda x, y: apply(x, y)) if x == y == _lanes else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
