"""Short vectors, for the few inner loops that the compiler does not vectorise by itself.

A function under `@vectorised` runs once, when its caller is compiled, and what it does to its `Vector`s
becomes inline machine code for whichever processor this is. So its Python loops are unrolled.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

HAS_WIDE_REGISTERS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
"""Whether a register holds 16 floats. Numba keeps its cache by these features too."""

_INDEX = ir.IntType(32)


def vectorised(function: Callable[..., None]) -> Callable[..., None]:
    """Make `function` callable from compiled code. Its arguments are numbers, which it gets as `Vector`s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function(
            *[Vector(builder, each, np.dtype(str(kind))) for each, kind in zip(arguments, signature.args)]
        )
        return context.get_dummy_value()

    def typed(typing: Any, *kinds: Any) -> Any:
        return types.void(*map(types.unliteral, kinds)), generate

    names = ("typing", *inspect.signature(function).parameters)
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    typed.__signature__ = inspect.Signature([inspect.Parameter(name, plain) for name in names])  # type: ignore[attr-defined]
    return intrinsic(typed)  # type: ignore[no-any-return]


def _element(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


def _operator(integer: str, floating: str = "") -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        operands = self.value, self.like(other).value
        if self.dtype.kind == "f":
            return self._new(getattr(self.builder, floating)(*operands, flags=["contract"]))
        name = "lshr" if integer == "ashr" and self.dtype.kind == "u" else integer
        return self._new(getattr(self.builder, name)(*operands))

    return apply


class Vector:
    """Lanes of one dtype, or a single number such as an address. A number beside a vector fills its lanes."""

    def __init__(self, builder: Any, value: Any, dtype: Any) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)
        self.lanes: int = getattr(value.type, "count", 0)

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __lshift__, __rshift__, __and__, __or__ = map(_operator, ("shl", "ashr", "and_", "or_"))

    def _new(self, value: Any, dtype: Any = None) -> "Vector":
        return Vector(self.builder, value, self.dtype if dtype is None else dtype)

    @staticmethod
    def _type(dtype: Any, lanes: int) -> Any:
        element = _element(np.dtype(dtype))
        return ir.VectorType(element, lanes) if lanes else element

    def like(self, other: Any) -> "Vector":
        """A Python number, a list of them or a single `Vector` number, with the lanes of this."""
        if isinstance(other, Vector):
            return other.spread(self.lanes) if self.lanes and not other.lanes else other
        numbers = np.broadcast_to(other, self.lanes or ()).astype(self.dtype).tolist()
        return self._new(self.value.type(numbers))

    def spread(self, lanes: int) -> "Vector":
        empty = self._type(self.dtype, 1)(ir.Undefined)
        return self._new(self.builder.insert_element(empty, self.value, _INDEX(0))).pick([0] * lanes)

    def load(self, dtype: Any, lanes: int = 0) -> "Vector":
        """What lies at this address, which need not be aligned."""
        place = self.builder.inttoptr(self.value, self._type(dtype, lanes).as_pointer())
        return self._new(self.builder.load(place, align=1), dtype)

    def store(self, vector: "Vector") -> None:
        place = self.builder.inttoptr(self.value, vector.value.type.as_pointer())
        self.builder.store(vector.value, place, align=1)

    def lane(self, index: int) -> "Vector":
        return self._new(self.builder.extract_element(self.value, _INDEX(index)))

    def gather(self, offsets: "Vector", dtype: Any) -> "Vector":
        """What lies at each of `offsets` from this address."""
        found = self._type(dtype, offsets.lanes)(ir.Undefined)
        for lane in range(offsets.lanes):
            value = (self + offsets.lane(lane).astype(np.int64)).load(dtype).value
            found = self.builder.insert_element(found, value, _INDEX(lane))
        return self._new(found, dtype)

    def pick(self, lanes: Iterable[int], other: "Vector | None" = None) -> "Vector":
        """These lanes, counting on into `other`."""
        order = [int(lane) for lane in lanes]
        mask = ir.VectorType(_INDEX, len(order))(order)
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def view(self, dtype: Any) -> "Vector":
        lanes = max(self.lanes, 1) * self.dtype.itemsize // np.dtype(dtype).itemsize
        return self._new(self.builder.bitcast(self.value, self._type(dtype, lanes)), dtype)

    def astype(self, dtype: Any) -> "Vector":
        """As in C: floats are truncated, and must fit."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == "f":
            name = "fptosi" if new.kind != "f" else "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif new.kind == "f":
            name = "uitofp" if old.kind == "u" else "sitofp"
        else:
            name = "trunc" if new.itemsize < old.itemsize else "zext" if old.kind == "u" else "sext"
        return self._new(getattr(self.builder, name)(self.value, self._type(new, self.lanes)), new)

    def where(self, relation: str, other: Any, yes: Any, no: "Vector") -> "Vector":
        """`yes` in the lanes where `relation`, such as "<", holds with `other`. NaN is in no relation."""
        compare = self.builder.fcmp_ordered if self.dtype.kind == "f" else self.builder.icmp_signed
        holds = compare(relation, self.value, self.like(other).value)
        return no._new(self.builder.select(holds, no.like(yes).value, no.value))

    def clip(self, low: Any, high: Any) -> "Vector":
        """NaN becomes `low`."""
        return self.where(">", low, self, self.like(low)).at_most(high)

    def at_most(self, high: Any) -> "Vector":
        return self.where("<", high, self, self.like(high))

    def floor(self) -> "Vector":
        kind, name = self.value.type, f"llvm.floor.v{self.lanes}f{8 * self.dtype.itemsize}"
        function = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(kind, [kind]), name)
        return self._new(self.builder.call(function, [self.value]))

    def rounded_to_byte(self) -> "Vector":
        """The nearest whole float32 from 0 to 255, halves going to even."""
        # Floats of this size are 1 apart.
        return self.clip(0, 255) + 2.0**23 - 2.0**23

    @contextmanager
    def times(self) -> Iterator["Vector"]:
        """A loop of this many turns that stays a loop. It gives the number of the turn."""
        with cgutils.for_range(self.builder, self.value) as loop:
            yield self._new(loop.index)


class Total:
    """A vector that is added to across the turns of `Vector.times`."""

    def __init__(self, first: Vector) -> None:
        self._first, self._place = first, cgutils.alloca_once_value(first.builder, first.value)

    def add(self, vector: Vector) -> None:
        self._first.builder.store((self.value + vector).value, self._place)

    @property
    def value(self) -> Vector:
        return Vector(self._first.builder, self._first.builder.load(self._place), self._first.dtype)


def joined(vectors: list[Vector]) -> Vector:
    """The lanes of 1, 2, 4, 8 or 16 vectors of one length, in a row."""
    while len(vectors) > 1:
        vectors = [a.pick(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


def transposed(rows: list[Vector]) -> list[Vector]:
    """The columns of a square of 2, 4, 8 or 16 vectors."""
    size, lanes, rows = len(rows), np.arange(len(rows)), list(rows)
    for gap in 2 ** np.arange(size.bit_length() - 1):
        low = np.where(lanes & gap, size + lanes - gap, lanes)
        for n in lanes[lanes & gap == 0]:
            rows[n], rows[n + gap] = rows[n].pick(low, rows[n + gap]), rows[n].pick(low + gap, rows[n + gap])
    return rows


def interleaved(channels: list[Vector]) -> Vector:
    """The first lane of each of 1 to 4 vectors, then the second of each, and so on."""
    order = np.arange(len(channels) * channels[0].lanes).reshape(len(channels), -1).T.ravel()
    return joined(channels + channels[:1] * (len(channels) == 3)).pick(order)
