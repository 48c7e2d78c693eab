"""The selections. Each returns the keys that it picks from a record."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample, feature_values, names_in
from tfdata.core.identity import tagged
from tfdata.core.sample import Sample


class SampleSelection(Protocol):
    """What `SampleSelections` takes."""

    def select_sample(self, sample: Sample) -> list[str]: ...


class TFExampleSelection(Protocol):
    """What `ExampleSelections` takes."""

    def select_example(self, example: TFExample) -> list[str]: ...


class _ByName(ABC):
    def __post_init__(self) -> None:
        for text in vars(self).values():
            if not isinstance(text, str):
                raise UsageError(
                    f"{type(self).__name__} takes one name, not {text!r}; pass several selections"
                )

    @abstractmethod
    def _matches(self, name: str) -> bool: ...

    def select_sample(self, sample: Mapping[str, Any]) -> list[str]:
        return [name for name in sample if self._matches(name)]

    def select_example(self, example: TFExample) -> list[str]:
        return [name for name in names_in(example) if self._matches(name)]


@tagged("ByKey")
@dataclass(frozen=True)
class ByKey(_ByName):
    """Selects the entry or feature named `key`."""

    key: str

    def _matches(self, name: str) -> bool:
        return name == self.key


@tagged("ByPrefix")
@dataclass(frozen=True)
class ByPrefix(_ByName):
    """Selects the entries or features whose names start with `prefix`."""

    prefix: str

    def _matches(self, name: str) -> bool:
        return name.startswith(self.prefix)


@tagged("BySuffix")
@dataclass(frozen=True)
class BySuffix(_ByName):
    """Selects the entries or features whose names end with `suffix`."""

    suffix: str

    def _matches(self, name: str) -> bool:
        return name.endswith(self.suffix)


@tagged("BySubstring")
@dataclass(frozen=True)
class BySubstring(_ByName):
    """Selects the entries or features whose names contain `substring`."""

    substring: str

    def _matches(self, name: str) -> bool:
        return self.substring in name


@tagged("ByKeyValue")
@dataclass(frozen=True)
class ByKeyValue:
    """Selects `key` where it holds `value`. Text equals its UTF-8, and one value equals a list of it."""

    key: str
    value: Any

    def select_sample(self, sample: Mapping[str, Any]) -> list[str]:
        return [self.key] if self.key in sample and _plain(sample[self.key]) == _plain(self.value) else []

    def select_example(self, example: TFExample) -> list[str]:
        if self.key not in example:
            return []
        feature, wanted = example.get_feature(self.key), _plain(self.value)
        if feature.HasField("float_list"):
            wanted = [float(np.float32(item)) if isinstance(item, float) else item for item in wanted]
        return [self.key] if feature_values(feature) == wanted else []


@tagged("BySampleF")
@dataclass(frozen=True)
class BySampleF:
    """Selects the keys that `function(sample)` returns."""

    function: Callable[[Sample], Iterable[str]]

    def select_sample(self, sample: Sample) -> list[str]:
        return _keys(self.function(sample))


@tagged("ByExampleF")
@dataclass(frozen=True)
class ByExampleF:
    """Selects the keys that `function(example)` returns."""

    function: Callable[[TFExample], Iterable[str]]

    def select_example(self, example: TFExample) -> list[str]:
        return _keys(self.function(example))


def goes_by_name(selection: object) -> bool:
    """Whether it picks a name or not, whatever the values and the other names are."""
    return type(selection) in (ByKey, ByPrefix, BySuffix, BySubstring)


def is_built_in(selection: object) -> bool:
    """Whether it runs none of the user's code."""
    return goes_by_name(selection) or type(selection) is ByKeyValue


def _plain(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    items = value if isinstance(value, list | tuple) else [value]
    return [item.encode() if isinstance(item, str) else item for item in items]


def _keys(result: Any) -> list[str]:
    if isinstance(result, str) or not isinstance(result, Iterable):
        raise UsageError(f"a selection function must return a list of keys, not {result!r}")
    return list(result)
