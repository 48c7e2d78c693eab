"""What is public: the names in each public module's `__all__`, and the members of those classes."""

import ast
import enum
import inspect
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

from tfdata.transform.stages import Transformation

OWN_MODULES = [
    "tfdata",
    "tfdata.core",
    "tfdata.transform",
    "tfdata.selection",
    "tfdata.image",
    "tfdata.audio",
    "tfdata.tensor",
    "tfdata.operators",
    "tfdata.layouts",
    "tfdata.extend",
    "tfdata.image.moves",
]
INTEGRATIONS = [f"tfdata.integrations.{name}" for name in ("torch", "keras", "jax", "ray")]
"""Importing one of these imports its framework."""
MODULES = OWN_MODULES + INTEGRATIONS

NEVER_CALLED = [
    "FeatureType",
    "Pipeline",
    "Random",
    "Report",
    "Run",
    "SampleTransformation",
    "TFExampleTransformation",
    "Trace",
]
"""Classes whose constructors are not for users."""

_FOR_THE_LIBRARY = {
    "Axis": "picked",
    "Detection": "label_map",
    "Distribution": "draw draw_integer extremes",
    "FeatureType": "kind",
    "Field": "fixed_size is_wide step",
    "ImageOperator": "opened",
    "Operator": "apply assumed_layout check_names ends_step entry_to_upload has_kernel host_only "
    "innermost_operators is_optional may_read may_take_batches on_entry open pass_over random_for "
    "reuses_program take_in transform_random",
    "Random": "for_record",
    "RecordWriter": "add add_all features replaces_records",
    "Report": "lines warn_if_empty",
    "Resample": "is_fixed_point narrowed",
    "TFDataError": "at",
    "Trace": "finish hold of rows unfollowed value vet",
    "Transformation": " ".join(vars(Transformation)),
    "View": "flipping window",
    "tuple": "output",
}
"""Members, also of subclasses, that lack an underscore only because other modules of the library use them."""
_OF_PROTOCOLS = ("transform_sample", "transform_example", "select_sample", "select_example")
_OPERATORS = ("__call__", "__getitem__", "__len__")
_METHODS = FunctionType | classmethod | staticmethod | property | cached_property


class Name(NamedTuple):
    name: str
    value: Any
    """`None` for an attribute."""
    doc: str | None


class Definition(NamedTuple):
    module: str
    node: ast.stmt
    doc: str | None


def names_of(module: str) -> list[Name]:
    found = []
    for name in import_module(module).__all__:
        value = getattr(sys.modules[module], name)
        is_defined = inspect.isfunction(value) or inspect.ismodule(value) or inspect.isclass(value)
        found.append(Name(name, value, _own_doc(value) if is_defined else definition(module, name).doc))
    return found


def members_of(kind: Any) -> list[Name]:
    """Its methods and its documented attributes, without those that it has from a public base class."""
    # The methods of a ready-made operator or transformation are those of its base class.
    if not inspect.isclass(kind) or (issubclass(kind, Transformation) and not _is_in(kind, "tfdata.extend")):
        return []
    bases = public_bases(kind)
    hidden = {name for each in kind.__mro__ for name in _FOR_THE_LIBRARY.get(each.__name__, "").split()}
    foreign = [each for each in kind.__mro__ if not each.__module__.startswith("tfdata")]
    owners = [
        each for each in kind.__mro__ if each not in foreign and not any(each in b.__mro__ for b in bases)
    ]
    members: dict[str, Name] = {}
    for member in (member for owner in owners for member in _defined_in(owner)):
        if member.name not in members or not members[member.name].doc:
            members[member.name] = member

    def is_listed(name: str, doc: str | None) -> bool:
        is_told_elsewhere = name in _OF_PROTOCOLS or any(hasattr(each, name) for each in bases + foreign)
        if name.startswith("_"):
            return name in _OPERATORS and bool(doc)
        return name not in hidden and bool(doc or not is_told_elsewhere)

    return [
        Name(name, value and getattr(kind, name), doc)
        for name, value, doc in members.values()
        if is_listed(name, doc)
    ]


def public_bases(kind: type) -> list[type]:
    return [each for each in kind.__mro__[1:] if any(_is_in(each, module) for module in OWN_MODULES)]


def _is_in(kind: type, module: str) -> bool:
    exports = import_module(module)
    return kind.__name__ in exports.__all__ and getattr(exports, kind.__name__) is kind


def _defined_in(kind: type) -> Iterator[Name]:
    body = definition(kind.__module__, kind.__name__).node.body
    constructor = next((node.body for node in body if getattr(node, "name", None) == "__init__"), [])
    for name, _, doc in (*assignments(body), *assignments(constructor)):
        if doc and not issubclass(kind, enum.Enum):
            yield Name(name, None, doc)
    for name, value in vars(kind).items():
        if isinstance(value, _METHODS):
            yield Name(name, value, _own_doc(value))


def _own_doc(value: Any) -> str | None:
    """Never an inherited one, nor the signature that a dataclass gets in place of one."""
    if inspect.isclass(value):
        return definition(value.__module__, value.__name__).doc
    return value.__doc__ and inspect.cleandoc(value.__doc__)


def assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str | None]]:
    """Each name that is assigned to, with its statement and any docstring after that."""
    for node, after in pairwise([*body, None]):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            doc = ast.get_docstring(ast.Module([after], [])) if after else None
            yield ast.unparse(target).removeprefix("self."), node, doc


@cache
def definition(module: str, name: str) -> Definition | None:
    """Of a class or a constant that `module` has or imports, if it is the library's own."""
    if not module.startswith("tfdata"):
        return None
    body = _statements(module)
    for assigned, node, doc in assignments(body):
        if assigned == name:
            return Definition(module, node, doc)
    for node in body:
        if isinstance(node, ast.ClassDef) and node.name == name:
            return Definition(module, node, ast.get_docstring(node))
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                return definition(node.module, alias.name)
    return None


@cache
def _statements(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(import_module(module))).body
