"""What layouts need of a `Pipeline`, which lies above them."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self, TypeVar

from tfdata.formats.source import Source

Report = TypeVar("Report", covariant=True)


class Plan(Protocol[Report]):
    _source: Source

    @property
    def classes(self) -> Mapping[int, str]: ...

    def transform(self, *transformations: Any) -> Self: ...

    def take(self, count: int) -> Self: ...

    @property
    def run(self) -> Any: ...

    @property
    def write_tfrecord(self) -> Callable[..., Report]: ...
