"""A call or a command that worked in a release must work in every later one.

`python -m tests.test_released_calls` records today's in `released_calls.json`; run it before a release.
"""

import inspect
import json
from pathlib import Path

import pytest
import typer.main

from scripts.public_api import MODULES, NEVER_CALLED, OWN_MODULES, members_of, names_of
from tests.oracles import in_new_process
from tfdata import Pipeline
from tfdata.cli import app

RELEASED = Path(__file__).with_name("released_calls.json")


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


def todays_calls(modules):
    calls = {}
    for module in modules:
        for name, value, _ in names_of(module):
            calls[f"{module}.{name}"] = parameters(value)
            owner = name if value is Pipeline else f"{module}.{name}"
            for member in members_of(value):
                calls[f"{owner}.{member.name}"] = parameters(member.value)
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for each in command.params for flag in [*each.opts, *each.secondary_opts])
        calls[f"tfdata {name}"] = ["*", *(f"{flag}=..." for flag in flags if flag.startswith("-"))]
    return calls


def group_of(name):
    """What must be imported to look at a name. Keras brings JAX along."""
    return name.split(".")[2].replace("jax", "keras") if name.startswith("tfdata.integrations.") else "tfdata"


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


@pytest.mark.parametrize("group", sorted(set(map(group_of, json.loads(RELEASED.read_text())))))
def test_every_released_name_takes_the_arguments_that_it_took(group):
    released = {
        name: old for name, old in json.loads(RELEASED.read_text()).items() if group_of(name) == group
    }
    modules = [module for module in MODULES if group_of(module) == group]
    if group == "keras":  # It is kept out of the tests' own process.
        code = f"""
            import os
            os.environ["KERAS_BACKEND"] = "jax"
            from tests.test_released_calls import todays_calls
            result = todays_calls({modules})
        """
        today = in_new_process(code, needs=["jax", group])
    else:
        pytest.importorskip(group)
        today = todays_calls(modules)
    assert [
        name for name, old in released.items() if name not in today or not still_fits(old, today[name])
    ] == []


def test_methods_and_attributes_of_public_classes_count():
    today = todays_calls(OWN_MODULES)
    assert today["tfdata.extend.Source.read"] == ["self", "file", "start", "stop"]
    assert {"tfdata.Run.state", "tfdata.Run.notes", "tfdata.Report.paths", "Pipeline.from_tar"} <= set(today)


if __name__ == "__main__":
    calls = sorted(todays_calls(MODULES).items())
    lines = (f"{json.dumps(name)}: {json.dumps(call)}" for name, call in calls)
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
