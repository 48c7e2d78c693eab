"""What layouts need of a `Pipeline`, which lies above them."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

from tfdata.formats.source import Source


class Plan(Protocol):
    _source: Source

    @property
    def classes(self) -> Mapping[int, str]: ...

    def transform(self, *transformations: Any) -> Self: ...

    def take(self, count: int) -> Self: ...

    @property
    def run(self) -> Any: ...

    @property
    def write_tfrecord(self) -> Any: ...
