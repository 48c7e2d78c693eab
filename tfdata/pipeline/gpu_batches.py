"""Batches on a GPU, made with no Python object for each record where that can be done.

At a GPU's pace such objects set off a full garbage collection every second, and with torch imported each
takes a quarter of that second.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

from tfdata.core.origin import Origin
from tfdata.core.sample import Sample, make_sample
from tfdata.kernels.arrays import View
from tfdata.kernels.cuda.backend import CudaBackend, is_host_numbers
from tfdata.kernels.cuda.plan import is_on_gpu
from tfdata.kernels.program import Program
from tfdata.runtime.collate import Collate
from tfdata.stream.rows import Row


class Rows(NamedTuple):
    whole: Any
    first: int
    stop: int

    def array(self) -> Any:
        return self.whole if self.stop - self.first == len(self.whole) else self.whole[self.first : self.stop]


@dataclass(frozen=True)
class SampleColumns(Sequence[Sample]):
    """Samples with the same entries, each of which is made only when it is asked for."""

    columns: dict[str, Any]
    """Each is a list, or `Rows` on the GPU."""
    origins: list[list[Any]]
    """A list for each field of `Origin`."""
    infos: list[Any]

    @classmethod
    def of(cls, outcomes: list[Any]) -> Self | None:
        """`None` unless they are all samples, and alike."""
        names = list(outcomes[0]) if outcomes and type(outcomes[0]) is Sample else None
        if names is None or any(type(each) is not Sample or list(each) != names for each in outcomes):
            return None
        infos = [outcomes[0].info]
        for sample in outcomes[1:]:
            infos.append(infos[-1] if sample.info == infos[-1] else sample.info)
        origins = list(map(list, zip(*(sample.origin for sample in outcomes))))
        return cls({name: [sample[name] for sample in outcomes] for name in names}, origins, infos)

    def __len__(self) -> int:
        return len(self.infos)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            entries = {
                name: Row(column.whole, column.first + chosen) if type(column) is Rows else column[chosen]
                for name, column in self.columns.items()
            }
            return make_sample(
                entries, Origin(*(field[chosen] for field in self.origins)), self.infos[chosen]
            )
        columns = {
            name: Rows(column.whole, column.first + chosen.start, column.first + chosen.stop)
            if type(column) is Rows
            else column[index]
            for name, column in self.columns.items()
        }
        return replace(
            self, columns=columns, origins=[each[index] for each in self.origins], infos=self.infos[index]
        )


class GpuCollate(Collate):
    """Stacks and pads on the GPU whatever is there already, and copies the other arrays to it."""

    def __init__(self, pad: Collection[str], pad_value: float | Mapping[str, float], device: str) -> None:
        super().__init__(pad, pad_value)
        self.backend = CudaBackend(device)

    def close(self) -> None:
        self.backend.close()

    def __call__(self, pieces: Sequence[Any]) -> dict[str, Any]:
        if self.pad or not all(type(piece) is SampleColumns for piece in pieces):
            return self.placed(super().__call__(pieces))
        if len({tuple(map(_form, piece.columns.items())) for piece in pieces}) > 1:
            return self.placed(super().__call__(pieces))
        batch: dict[str, Any] = {}
        self._check_named(pieces[0].columns)
        for name in pieces[0].columns:
            columns = [piece.columns[name] for piece in pieces]
            if type(columns[0]) is Rows:
                batch[name] = self._joined(columns)
            else:
                batch |= self._column(name, list(chain.from_iterable(columns)), _Chained(pieces))
        return self.placed(batch)

    def placed(self, entries: dict[str, Any]) -> dict[str, Any]:
        names = [name for name, value in entries.items() if is_host_numbers(value)]
        return entries | dict(zip(names, self.backend.upload([entries[name] for name in names])))

    def stack_rows(self, rows: Sequence[Row]) -> Any:
        if not is_on_gpu(rows[0].rows):
            return super().stack_rows(rows)
        runs = list(_runs(rows))
        if len({run.whole.dtype for run in runs}) > 1:
            return self.stack([row.value() for row in rows])
        return self._joined(runs)

    def _joined(self, runs: list[Rows]) -> Any:
        """After a skip, each batch is the end of one chunk and the start of the next."""
        arrays = [run.array() for run in runs]
        return arrays[0] if len(runs) == 1 and arrays[0] is runs[0].whole else self.backend.joined(arrays)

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


def _form(entry: tuple[str, Any]) -> tuple[Any, ...]:
    name, column = entry
    return (name, column.whole.shape[1:], column.whole.dtype) if type(column) is Rows else (name,)


def _runs(rows: Sequence[Row]) -> Iterator[Rows]:
    for _, group in groupby(enumerate(rows), lambda pair: (id(pair[1].rows), pair[1].index - pair[0])):
        run = [row for _, row in group]
        yield Rows(run[0].rows, run[0].index, run[-1].index + 1)


class _Chained(Sequence[Sample]):
    def __init__(self, pieces: Sequence[SampleColumns]) -> None:
        self._pieces = pieces

    def __len__(self) -> int:
        return sum(map(len, self._pieces))

    def __getitem__(self, row: Any) -> Any:
        for piece in self._pieces:
            if row < len(piece):
                return piece[row]
            row -= len(piece)
        raise IndexError(row)
