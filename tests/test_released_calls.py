"""A call or a command that worked in a release must work in every later one.

`python -m tests.test_released_calls` records today's in `released_calls.json`; run it before a release.
"""

import importlib
import inspect
import json
from pathlib import Path

import pytest
import typer.main

from tfdata import Pipeline
from tfdata.cli import app

RELEASED = Path(__file__).with_name("released_calls.json")
MODULES = ["", ".audio", ".core", ".image", ".layouts", ".operators", ".selection", ".tensor", ".transform"]
NEVER_CALLED = [
    "FeatureType",
    "Pipeline",
    "Random",
    "Report",
    "Run",
    "SampleTransformation",
    "TFExampleTransformation",
]


def parameters(call):
    """Like a signature, with `*` before those that are keywords only."""
    if getattr(call, "__name__", None) in NEVER_CALLED:
        return []
    try:
        found = inspect.signature(call).parameters.values()
    except (TypeError, ValueError):
        return []
    written = []
    for each in found:
        if each.kind is each.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        is_plain = isinstance(each.default, bool | int | float | str | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        written.append(each.name + default)
    return written


def todays_calls():
    calls = {}
    for module in (importlib.import_module("tfdata" + name) for name in MODULES):
        calls |= {f"{module.__name__}.{name}": parameters(getattr(module, name)) for name in module.__all__}
    for name in (name for name in vars(Pipeline) if not name.startswith("_")):
        calls[f"Pipeline.{name}"] = parameters(getattr(Pipeline, name))
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for each in command.params for flag in [*each.opts, *each.secondary_opts])
        calls[f"tfdata {name}"] = ["*", *(f"{flag}=..." for flag in flags if flag.startswith("-"))]
    return calls


def still_fits(old, new):
    new = [each.partition("=")[0] if each.partition("=")[0] in old else each for each in new]
    positions = old.index("*") if "*" in old else len(old)
    added = set(new) - set(old) - {"*"}
    return (
        new[:positions] == old[:positions] and set(old) - {"*"} <= set(new) and all("=" in p for p in added)
    )


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b=1 c=2 * k=3 m=4", True),
        ("a b=1 k=3", True),
        ("a=0 b=1 * k=3", True),
        ("a b * k=3", False),
        ("a c=2 b=1 * k=3", False),
        ("a b=2 * k=3", False),
        ("a * b=1 k=3", False),
        ("a b=1", False),
        ("a b=1 * k=3 m", False),
    ],
)
def test_only_new_optional_parameters_fit(new, fits):
    assert still_fits(["a", "b=1", "*", "k=3"], new.split()) == fits


def test_every_released_name_takes_the_arguments_that_it_took():
    released, today = json.loads(RELEASED.read_text()), todays_calls()
    assert released
    assert [
        name for name, old in released.items() if name not in today or not still_fits(old, today[name])
    ] == []


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(call)}" for name, call in sorted(todays_calls().items()))
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
