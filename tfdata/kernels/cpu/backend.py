"""Running programs on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Row
from tfdata.core.step import BatchRows
from tfdata.kernels.cpu.copying import copy_into
from tfdata.kernels.program import Intermediate, Program
from tfdata.kernels.registry import kernel_for


class CpuBackend:
    place = "cpu"
    whole_batches = False

    def run(self, programs: Sequence[Program], batch: BatchRows | None) -> list[Any]:
        results: list[Any] = []
        found: dict[tuple[Any, ...], Any] = {}
        for source, primitives, shape, dtype, entry, row in programs:
            try:
                rows = None
                if batch is not None and row is not None and primitives:
                    if (entry, shape, dtype) not in found:
                        found[entry, shape, dtype] = batch.rows(entry, shape, dtype)
                    rows = found[entry, shape, dtype]
                if rows is None or row is None:
                    results.append(evaluate(source, primitives))
                else:
                    evaluate(source, primitives, rows[row, ...])
                    results.append(Row(rows, row))
            except Exception as error:
                results.append(error)
        return results

    def close(self) -> None:
        pass


def evaluate(source: Any, primitives: Sequence[Any], out: NDArray[Any] | None = None) -> Any:
    """The result of a program, written to `out` if that is given."""
    if type(source) is Intermediate:
        source.source, source.primitives = evaluate(source.source, source.primitives), []
        source = source.source
    if not primitives:
        return source
    value = source
    for primitive in primitives[:-1]:
        value = kernel_for("cpu", primitive.__class__)(primitive, value, None)
    value = kernel_for("cpu", primitives[-1].__class__)(primitives[-1], value, out)
    if value is out:
        return value
    if out is None and isinstance(value, np.ndarray) and _is_borrowed(value, source):
        out = np.empty(value.shape, value.dtype)
    if out is None:
        return value
    return copy_into(out, value)


def _is_borrowed(value: NDArray[Any], source: Any) -> bool:
    if not value.flags.c_contiguous or not value.flags.writeable:
        return True
    return isinstance(source, np.ndarray) and np.may_share_memory(value, source)
