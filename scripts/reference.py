"""Writes docs/reference/ from the docstrings: `python -m scripts.reference`.

With `--check` it writes nothing, and fails if a page is stale. Either way it fails if a public name or a flag
has no description.
"""

import ast
import dataclasses
import enum
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import typer.main

from scripts.public_api import (
    MODULES,
    NEVER_CALLED,
    Definition,
    Name,
    assignments,
    definition,
    members_of,
    names_of,
    public_bases,
)
from tfdata import Pipeline, extend
from tfdata.cli import app

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
_WIDTH = 100
_NOTICE = "<!-- Made from the docstrings by `python -m scripts.reference`. Edit those, not this. -->"
_SHOWN_AS = {"tfdata.image.moves": "tfdata.extend.moves"}
_OPENING = """\
Each example runs in the tests. It assumes the folder `testdata/` of this repository, and these imports:

```python
import numpy as np

from tfdata import *
```

The [guides](../../README.md) say how the parts are used together."""


class Reference:
    def __init__(self) -> None:
        self.undescribed: list[str] = []
        self._names = {module: names_of(module) for module in MODULES}
        self._types: dict[str, Definition] = {}
        """What the signatures mention, and is no public name."""
        self._homes: dict[int, str] = {id(Pipeline): "[`Pipeline`](pipeline.md)"}
        """A link to where each object is described: under the first module that has it."""
        for module, names in self._names.items():
            for name, value, _ in names:
                link = f"[`{name}`]({_page(module)}#{_anchor(_heading(name, names))})"
                if inspect.ismodule(value):
                    link = f"[`{name}`]({_page(value.__name__)})"
                self._homes.setdefault(id(value), link)

    def pages(self) -> dict[str, str]:
        pages = {"pipeline.md": self._pipeline()}
        pages |= {_page(module): self._module(module) for module in MODULES}
        pages |= {"cli.md": self._commands(), "types.md": self._type_table(), "README.md": self._index()}
        return {name: "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in pages.items()}

    def _index(self) -> Iterator[str]:
        rows = [("[`tfdata.Pipeline`](pipeline.md)", _summary(Pipeline.__doc__))]
        rows += [
            (f"[`{_SHOWN_AS.get(module, module)}`]({_page(module)})", _summary(sys.modules[module].__doc__))
            for module in MODULES
        ]
        rows += [
            ("[Command line](cli.md)", "Every command and flag."),
            ("[Types](types.md)", "What names such as `Paths` and `Types` stand for in the signatures."),
        ]
        yield from ("# API reference", _table(("Page", ""), rows), _OPENING)

    def _pipeline(self) -> Iterator[str]:
        members = sorted(members_of(Pipeline), key=lambda each: not inspect.ismethod(each.value))
        members.sort(key=lambda each: (0, each.name) if each.name.startswith("from_") else (1, ""))
        yield from ("# tfdata.Pipeline", _markdown(inspect.getdoc(Pipeline)))
        yield " · ".join(f"[`{each.name}`](#{each.name})" for each in members)
        for member in members:
            yield from self._entry(f"## `{member.name}`", member, "tfdata.Pipeline")

    def _module(self, module: str) -> Iterator[str]:
        names = self._names[module]
        yield from (f"# {_SHOWN_AS.get(module, module)}", _markdown(inspect.getdoc(import_module(module))))
        yield _table(("Name", ""), [(self._homes[id(each.value)], _summary(each.doc)) for each in names])
        for each in names:
            if f"({_page(module)}#" in self._homes[id(each.value)]:
                yield from self._entry(f"## {_heading(each.name, names)}", each, module)
                yield from self._inside(each.value, module)

    def _inside(self, kind: Any, module: str) -> Iterator[str]:
        if not inspect.isclass(kind):
            return
        if issubclass(kind, enum.Enum):
            yield "Members: " + ", ".join(f"`{each.name}`" for each in kind) + "."
        yield _omitted(kind)
        if bases := public_bases(kind):
            nearest = [each for each in bases if not any(each in other.__mro__[1:] for other in bases)]
            yield "Base: " + ", ".join(self._homes[id(each)] for each in nearest) + "."
        members = members_of(kind)
        attributes = [each for each in members if not callable(each.value)]
        self.undescribed += [f"{module}.{kind.__name__}.{each.name}" for each in attributes if not each.doc]
        yield _table(("Attribute", ""), [(f"`{each.name}`", _line(each.doc)) for each in attributes])
        for each in (each for each in members if callable(each.value)):
            yield from self._entry(f"### `{kind.__name__}.{each.name}`", each, f"{module}.{kind.__name__}")

    def _entry(self, heading: str, entry: Name, owner: str) -> Iterator[str]:
        name, value, doc = entry
        if not doc:
            self.undescribed.append(f"{owner}.{name}")
        yield heading
        if inspect.isroutine(value) or inspect.isclass(value):
            code = None if name in NEVER_CALLED else self._signature(name, value)
        else:
            found = definition(owner, name) if owner in MODULES else None
            code = found and f"{name} = {self._written(found.node.value, found.module)}"
        yield from (code and f"```python\n{code}\n```", _markdown(doc or ""))

    def _signature(self, name: str, call: Any) -> str | None:
        annotations = {key: self._written(*found) for key, found in _annotations(call).items()}
        if inspect.isclass(call) and not annotations:
            return None
        written: list[str] = []
        parameters = _parameters(call)
        for each in (each for each in parameters.values() if each.name != "self"):
            if each.kind is each.KEYWORD_ONLY and not any(text.startswith("*") for text in written):
                written.append("*")
            text = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
            text += f": {annotations[each.name]}" if each.name in annotations else ""
            written.append(text if each.default is each.empty else f"{text} = {_default(each.default)}")
        result = (
            f" -> {annotations['return']}" if "return" in annotations and not inspect.isclass(call) else ""
        )
        if len(line := f"{name}({', '.join(written)}){result}") <= _WIDTH:
            return line
        return f"{name}(\n" + "".join(f"    {text},\n" for text in written) + f"){result}"

    def _written(self, annotation: ast.expr, module: str) -> str:
        """As the source has it, since an alias says more than what it expands to."""
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            annotation = ast.parse(annotation.value, mode="eval").body
        for name in (node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)):
            found = definition(module, name)
            value = getattr(sys.modules[module], name, None)
            if found and not (name in self._types or id(value) in self._homes or isinstance(value, TypeVar)):
                self._types[name] = found
                self._spelt_out(found)
        return ast.unparse(annotation).replace("'", '"')

    def _spelt_out(self, found: Definition) -> str:
        if not isinstance(found.node, ast.ClassDef):
            return f"`{self._written(found.node.value, found.module)}`"
        fields = (each for each in assignments(found.node.body) if isinstance(each[1], ast.AnnAssign))
        return ", ".join(f"`{name}`" for name, _, _ in fields if not name.startswith("_"))

    def _type_table(self) -> Iterator[str]:
        yield from ("# Types", "The signatures use these names. You need not import them.")
        rows = [
            (f"`{name}`", self._spelt_out(each), _summary(each.doc)) for name, each in self._types.items()
        ]
        yield _table(("Name", "Is, or has", ""), sorted(rows))

    def _commands(self) -> Iterator[str]:
        program = typer.main.get_command(app)
        yield from ("# Command line", _markdown(program.help), self._flags("tfdata", program))
        yield "The exit status is 1 for bad data or storage, and 2 for a wrong call."
        for name, command in program.commands.items():
            if not command.help:
                self.undescribed.append(f"tfdata {name}")
            text = _markdown(inspect.cleandoc(command.help or "").replace("\b\n", ""))
            yield from (f"## `tfdata {name}`", text, self._flags(f"tfdata {name}", command))

    def _flags(self, name: str, command: Any) -> str:
        rows, hints = [], get_type_hints(command.callback)
        for each in (each for each in command.params if not each.hidden):
            if each.param_type_name == "argument":
                usage = (each.metavar or each.name.upper()).removesuffix("...") + "..." * (each.nargs == -1)
            else:
                value = each.metavar or _placeholder(hints[each.name])
                usage = ", ".join([*each.opts, *each.secondary_opts]) + f" {value}" * (not each.is_flag)
            if not each.help:
                self.undescribed.append(f"{name} {usage}")
            is_unset = each.default is None or each.default is False or each.default in ((), [], "")
            default = "required" if each.required else "" if is_unset else f"`{each.default}`"
            rows.append((f"`{usage}`", default, _line(each.help)))
        return _table(("Argument", "Default", ""), rows)


def _parameters(call: Any) -> Mapping[str, inspect.Parameter]:
    # The signature of `Operator` itself is that of its `__new__`, which takes anything.
    return inspect.signature(call.__init__ if dataclasses.is_dataclass(call) else call).parameters


def _annotations(call: Any) -> dict[str, tuple[ast.expr, str]]:
    """Those of a function's or a constructor's parameters, each with the module that it is written in."""
    if not inspect.isclass(call):
        node = ast.parse(textwrap.dedent(inspect.getsource(call))).body[0]
        return _annotations_in(node, call.__module__)
    found: dict[str, tuple[ast.expr, str]] = {}
    for kind in (kind for kind in reversed(call.__mro__) if kind.__module__.startswith("tfdata")):
        for node in definition(kind.__module__, kind.__name__).node.body:
            if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                found = _annotations_in(node, kind.__module__)
            elif isinstance(node, ast.AnnAssign) and (
                dataclasses.is_dataclass(kind) or tuple in kind.__mro__
            ):
                found[node.target.id] = node.annotation, kind.__module__
    taken = _parameters(call) if found else ()
    return {name: each for name, each in found.items() if name in taken}


def _annotations_in(function: ast.FunctionDef, module: str) -> dict[str, tuple[ast.expr, str]]:
    found = {each.arg: each.annotation for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    return {name: (each, module) for name, each in (found | {"return": function.returns}).items() if each}


def _omitted(kind: type) -> str:
    """A table of what an operator does for amounts that are `None`."""
    fields = dataclasses.fields(kind) if issubclass(kind, extend.Operator) else ()
    rows = [
        (f"`{each.name}`", *(f"`{each.metadata[case]}`" for case in ("neutral", "usual")))
        for each in fields
        if "usual" in each.metadata
    ]
    if len(rows) == 1:
        return f"By default {rows[0][0]} is {rows[0][2]}."
    return _table(("Parameter", "Default if another is given", "Default if none is"), rows)


def _placeholder(hint: Any) -> str:
    """For a flag's value. Typer's own differ between its releases."""
    if get_origin(hint) is Literal:
        return "|".join(get_args(hint))
    if isinstance(hint, enum.EnumType):
        return "|".join(each.value for each in hint)
    return _placeholder(get_args(hint)[0]) if get_args(hint) else "N" if hint in (int, float) else "TEXT"


def _default(value: Any) -> str:
    is_plain = isinstance(value, bool | int | float | str | tuple | None)
    return repr(value).replace("'", '"') if is_plain else "..."


def _page(module: str) -> str:
    return _SHOWN_AS.get(module, module).removeprefix("tfdata.").removeprefix("integrations.") + ".md"


def _heading(name: str, names: list[Name]) -> str:
    """Anchors ignore case, and so cannot tell `flag` from `Flag`."""
    has_a_twin = name.islower() and any(each.name == name.capitalize() for each in names)
    return f"`{name}`" + " (function)" * has_a_twin


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w ]", "", heading).lower().replace(" ", "-")


def _markdown(doc: str) -> str:
    blocks = []
    for prose, example in re.findall(r"(.*?)(^>>> .*?(?:\n\n|\Z)|\Z)", doc, re.M | re.S):
        blocks += [_escaped(prose.strip()), example and f"```pycon\n{example.strip()}\n```"]
    return "\n\n".join(filter(None, blocks))


def _escaped(prose: str) -> str:
    """Outside code, a formula's signs would be taken for emphasis or for tags."""
    return re.sub(r"(`[^`]*`)|[*<]", lambda match: match[1] or "\\" + match[0], prose)


def _line(doc: str | None) -> str:
    return _escaped(" ".join((doc or "").split()))


def _summary(doc: str | None) -> str:
    return _line((doc or "").partition("\n\n")[0])


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else ""


def main(arguments: list[str]) -> str | None:
    """What is wrong, if anything."""
    if arguments not in ([], ["--check"]):
        return __doc__
    reference = Reference()
    pages, faults = reference.pages(), []
    kept = {path.name: path.read_text("utf-8") for path in FOLDER.glob("*.md")}
    FOLDER.mkdir(exist_ok=True)
    for name in sorted(name for name in pages | kept if pages.get(name) != kept.get(name)):
        if arguments:
            faults.append(f"docs/reference/{name} is stale; run python -m scripts.reference")
        elif name in pages:
            (FOLDER / name).write_text(pages[name], "utf-8")
        else:
            (FOLDER / name).unlink()
    return "\n".join(faults + [f"{name} has no description" for name in reference.undescribed]) or None


if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "jax"  # That is loaded anyway, and TensorFlow takes longer.
    sys.exit(main(sys.argv[1:]))
