"""Batches on a GPU."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from tfdata.core.columns import Column, Row, is_on_gpu
from tfdata.core.step import Line
from tfdata.kernels.arrays import View
from tfdata.kernels.cuda.backend import CudaBackend, is_host_numbers
from tfdata.kernels.program import Program
from tfdata.runtime.collate import Collate
from tfdata.runtime.options import Ending


class GpuCollate(Collate):
    """Stacks and pads on the GPU whatever is there already. `ending` says where the arrays go then."""

    def __init__(self, like: Collate, device: str, ending: Ending) -> None:
        super().__init__(like.pad, like.pad_value, like.multiple, like.ragged)
        self.backend = CudaBackend(device)
        self._ending = ending

    def close(self) -> None:
        self.backend.close()

    def lines(self) -> Iterator[Line]:
        if self._ending == "gpu":
            yield Line(self.backend.place, "copy to the GPU: any arrays of the batch that are on the host")
        elif self._ending == "host":
            yield Line(self.backend.place, "copy to the host: any arrays of the batch that are on the GPU")

    def placed(self, entries: dict[str, Any]) -> dict[str, Any]:
        if self._ending == "host":
            return dict(zip(entries, self._on_host(list(entries.values()))))
        names = [name for name, value in entries.items() if self._ending == "gpu" and is_host_numbers(value)]
        return entries | dict(zip(names, self.backend.upload([entries[name] for name in names])))

    def join(self, columns: Sequence[Column]) -> Column:
        """After a skip, each batch is the end of one chunk and the start of the next."""
        whole: Column = self.backend.joined(columns) if is_on_gpu(columns[0]) else super().join(columns)
        return whole

    def stack_rows(self, rows: Sequence[Row]) -> Any:
        if not all(is_on_gpu(row.rows) for row in rows) or len({row.rows.dtype for row in rows}) > 1:
            return (
                self.stack([row.value() for row in rows])
                if any(is_on_gpu(row.rows) for row in rows)
                else super().stack_rows(rows)
            )
        runs = list(_runs(rows))
        return runs[0] if len(runs) == 1 else self.backend.joined(runs)

    def stack(self, arrays: list[Any]) -> Any:
        if not _alike_on_gpu(arrays):
            return super().stack(self._on_host(arrays))
        return self._stacked(arrays, [], arrays[0].shape)

    def stack_padded(self, arrays: list[Any], shape: tuple[int, ...], fill: float) -> Any:
        if not _alike_on_gpu(arrays):
            return super().stack_padded(self._on_host(arrays), shape, fill)
        return self._stacked(arrays, [View.window((0,) * len(shape), shape, (fill,))], shape)

    def _stacked(self, arrays: list[Any], primitives: list[Any], shape: tuple[int, ...]) -> Any:
        programs = [
            Program(array, primitives, shape, array.dtype, "", row) for row, array in enumerate(arrays)
        ]
        return self.backend.compute(programs, as_rows=True)[0].rows

    def _on_host(self, arrays: list[Any]) -> list[Any]:
        resident = list(filter(is_on_gpu, arrays))
        fetched = iter(self.backend.download(resident) if resident else ())
        return [next(fetched) if is_on_gpu(array) else array for array in arrays]


def _alike_on_gpu(arrays: list[Any]) -> bool:
    return all(map(is_on_gpu, arrays)) and len({array.dtype for array in arrays}) == 1


def _runs(rows: Sequence[Row]) -> Iterator[Any]:
    """The arrays whose rows, one after another, these are."""
    for _, group in groupby(enumerate(rows), lambda pair: (id(pair[1].rows), pair[1].index - pair[0])):
        run = [row for _, row in group]
        whole = run[0].rows
        yield whole if len(run) == len(whole) else whole[run[0].index : run[-1].index + 1]
