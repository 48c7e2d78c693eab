"""Items that become samples only if someone asks for them."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tfdata.core.sample import Sample


class SampleColumns(Sequence[Sample]):
    """Samples that all have the same entries, as a list of values for each entry."""

    def __init__(self, columns: dict[str, list[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def sizes(self) -> NDArray[np.int64]:
        """The values must be bytes or text."""
        lengths = [np.fromiter(map(len, column), np.int64, len(column)) for column in self.columns.values()]
        return sum(lengths[1:], lengths[0])

    @overload
    def __getitem__(self, slots: int) -> Sample: ...
    @overload
    def __getitem__(self, slots: slice) -> "SampleColumns": ...
    def __getitem__(self, slots: int | slice) -> "Sample | SampleColumns":
        picked: dict[str, Any] = {name: column[slots] for name, column in self.columns.items()}
        return SampleColumns(picked) if isinstance(slots, slice) else Sample(picked)

    def __iter__(self) -> Iterator[Sample]:
        samples = [Sample() for _ in range(len(self))]
        for name, column in self.columns.items():
            for sample, value in zip(samples, column):
                sample[name] = value
        return iter(samples)
