"""Digests of plans, by which a saved state or an unfinished conversion is matched with its plan."""

import dataclasses
import enum
import json
import re
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from functools import cache, cached_property, partial
from hashlib import blake2b
from numbers import Number
from operator import attrgetter, itemgetter
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from tfdata.core.identity import is_tagged, settings_of, tag_of

_MAX_DEPTH = 24
_SHOWN_IN_FULL = (Number, date, time, timedelta, slice, bytearray, attrgetter, itemgetter)
_CALLED_WITHOUT_NAME = {"__call__", "__getitem__", "__contains__", "__iter__", "__len__"}


def fingerprint(value: Any, with_code: bool = False, version: int = 1) -> str:
    """Our own classes count by their tags, and by the settings that this `version` of the format knows.

    Users' functions and classes count by name; `with_code`, also by their code and the values that they use.
    """
    names: set[str] = set()
    while True:
        describer = _Describer(with_code, version, names)
        text = json.dumps(describer.describe(value), separators=(",", ":"))
        # An object may have been met before the function that reads one of its attributes.
        if describer.names_met <= names:
            break
        names |= describer.names_met
    return blake2b(text.encode(), digest_size=8).hexdigest()


class _Describer:
    """Of an object, only the attributes in `names` count: a script's arguments also hold its `--resume`."""

    def __init__(self, with_code: bool, version: int, names: set[str]) -> None:
        self._with_code = with_code
        self._version = version
        self._names = names
        self._path: list[int] = []
        self._entered: dict[int, Any] = {}
        self.names_met: set[str] = set()
        """All that the user's code mentions."""

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return int(value) if value.is_integer() and not self._with_code else repr(value)
        if id(value) in self._path or len(self._path) > _MAX_DEPTH:
            return "..."
        self._path.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._path.pop()

    def _compound(self, value: Any) -> Any:
        describe = self.describe
        if isinstance(value, np.generic):
            return describe(value.item())
        if isinstance(value, enum.Enum) and is_tagged(type(value)):
            return f"{tag_of(type(value))}.{value.name}"
        if isinstance(value, enum.Enum | np.dtype | PurePath | range):
            return str(value)
        if isinstance(value, np.ndarray):
            return describe(value.tolist() if value.dtype.hasobject else [value.shape, value.tobytes()])
        if isinstance(value, bytes):
            return blake2b(value, digest_size=8).hexdigest()
        if isinstance(value, Mapping):
            return sorted(([describe(key), describe(item)] for key, item in value.items()), key=str)
        if isinstance(value, set | frozenset):
            return sorted(map(describe, value), key=str)
        if isinstance(value, list | tuple):
            return list(map(describe, value))
        if isinstance(value, partial):
            return describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return describe([value.__func__, value.__self__])
        if isinstance(value, CodeType):
            return describe([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, FunctionType):
            return [value.__name__, self._code_of(value)] if self._with_code else value.__name__
        name = tag_of(value) if isinstance(value, type) else getattr(value, "__name__", None)
        label = name or [tag_of(type(value)), self._contents(value)]
        held = describe(self._held_by(value)) if self._with_code else None
        return [label, held] if held else label

    def _enters(self, value: Any) -> bool:
        """Once is enough, and objects that refer to one another could otherwise take for ever."""
        is_new = id(value) not in self._entered
        self._entered[id(value)] = value
        return is_new

    def _code_of(self, function: FunctionType) -> Any:
        if _is_ours(function) or not self._enters(function):
            return None
        names = _names_in(function.__code__)
        if _is_users(function.__module__):
            self.names_met |= names
        used = {name: function.__globals__.get(name) for name in names}
        for name, value in used.items():
            if isinstance(value, FunctionType) and not (
                value.__module__ == function.__module__ or _is_users(value.__module__)
            ):
                used[name] = value.__name__  # Following a library's functions would lead through all of it.
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                cells.append(cell.cell_contents)
        code = [function.__code__, function.__defaults__, function.__kwdefaults__]
        return self.describe([*code, cells, sorted(used.items())])

    def _held_by(self, value: Any) -> Any:
        """What the user's code can get out of an object, a class or a module."""
        if isinstance(value, _SHOWN_IN_FULL):
            return repr(value)
        if isinstance(value, deque):
            return list(value)
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if isinstance(value, BuiltinMethodType | MethodWrapperType):
            return None if isinstance(value.__self__, ModuleType) else value.__self__
        if isinstance(value, property | cached_property):
            return value.fget if isinstance(value, property) else value.func
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if _is_ours(type(value)) or not self._enters(value):
            return None
        if isinstance(value, ModuleType):
            return _is_users(value.__name__) and self._named(vars(value))
        if isinstance(value, type):
            own = [vars(kind) for kind in value.__mro__ if _is_users(kind.__module__)]
            return [self._named(each, *_CALLED_WITHOUT_NAME) for each in own]
        state = object.__getstate__(value)  # Its dict, or that and its slots.
        states: list[Any] = list(filter(None, state if isinstance(state, tuple) else [state]))
        held: list[Any] = [found for each in states if (found := self._named(each, "__wrapped__"))]
        return [*held, type(value)] if _is_users(type(value).__module__) else held

    def _named(self, attributes: Mapping[str, Any], *also: str) -> list[tuple[str, Any]]:
        return [(name, attributes[name]) for name in sorted(attributes.keys() & {*self._names, *also})]

    def _contents(self, value: Any) -> Any:
        contents: dict[str, Any] = {}
        for name, (held, default, since) in settings_of(value).items():
            if since <= self._version:
                found = self.describe(held)
                if default is dataclasses.MISSING or found != self.describe(default):
                    contents[name] = found
        if self._with_code and not _is_ours(type(value)):
            methods = ("transform_sample", "transform_example", "__call__")
            code = [getattr(type(value), name, None) for name in methods]
            if any(isinstance(method, FunctionType) for method in code):
                contents["."] = self.describe([code, getattr(value, "__dict__", None)])
        return contents


def _names_in(code: CodeType) -> set[str]:
    """With those of its comprehensions and inner functions."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


@cache
def _is_users(module: str | None) -> bool:
    """Whether this is neither Python's module, nor ours, nor an installed package's."""
    if module is None or module.partition(".")[0] in ("tfdata", *sys.stdlib_module_names):
        return False
    folders = PurePath(getattr(sys.modules.get(module), "__file__", None) or "").parts
    return module == "__main__" or not {"site-packages", "dist-packages"}.intersection(folders)


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] == "tfdata"
