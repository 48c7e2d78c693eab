"""Digests of plans, by which a saved state or an unfinished conversion is matched with its plan."""

import dataclasses
import enum
import json
from collections.abc import Mapping
from functools import partial
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

_MAX_DEPTH = 24


def fingerprint(value: Any, with_code: bool = False) -> str:
    """Functions and classes count by name; `with_code`, also by their code and the values that they use.

    A dataclass field at its default is left out, so a new option does not invalidate saved states.
    """
    text = json.dumps(_Describer(with_code).describe(value), separators=(",", ":"))
    return blake2b(text.encode(), digest_size=8).hexdigest()


class _Describer:
    def __init__(self, with_code: bool) -> None:
        self._with_code = with_code
        self._path: list[int] = []
        self._functions: set[Any] = set()

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return int(value) if value.is_integer() else repr(value)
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
        return getattr(value, "__name__", None) or [type(value).__name__, self._contents(value)]

    def _code_of(self, function: FunctionType) -> Any:
        if function in self._functions or _is_ours(function):
            return None
        self._functions.add(function)
        used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        for name, value in used.items():
            if isinstance(value, FunctionType) and value.__module__ != function.__module__:
                used[name] = value.__name__  # Following a library's functions would lead through all of it.
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return self.describe([function.__code__, function.__defaults__, function.__kwdefaults__, cells, used])

    def _contents(self, value: Any) -> Any:
        contents: dict[str, Any] = {}
        if dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                found = self.describe(getattr(value, field.name, None))
                if field.compare and (
                    field.default is dataclasses.MISSING or found != self.describe(field.default)
                ):
                    contents[field.name] = found
        if self._with_code and not _is_ours(type(value)):
            methods = ("transform_sample", "transform_example", "__call__")
            code = [getattr(type(value), name, None) for name in methods]
            if any(isinstance(method, FunctionType) for method in code):
                contents["."] = self.describe([code, getattr(value, "__dict__", None)])
        return contents


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] == "tfdata"
