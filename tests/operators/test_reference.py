"""docs/operators.md lists every image and tensor operator, with its true signature."""

import inspect
import re
import runpy
from pathlib import Path

import pytest
from PIL import Image

from tfdata import image, tensor

DOCS = Path(__file__).parents[2] / "docs"
_SECTIONS = dict(zip((image, tensor), (DOCS / "operators.md").read_text("utf-8").split("\n## Tensors\n")))
ROWS = {
    (module, name): arguments
    for module, text in _SECTIONS.items()
    for name, arguments in re.findall(r"^\| `(\w+)\((.*?)\)` \|", text, re.MULTILINE)
    if name != "Entry"
}


def described(function):
    """The order of the positional parameters, and the default of each but the usual `key` and `out`."""
    parameters = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.name != "out"}
    positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    return positional, {name: value for name, value in defaults.items() if (name, value) != ("key", "image")}


def test_every_operator_has_a_row():
    public = {(module, name) for module in _SECTIONS for name in module.__all__}
    assert set(ROWS) == {each for each in public if inspect.isclass(getattr(*each))}


@pytest.mark.parametrize(("module", "name"), ROWS, ids=lambda each: getattr(each, "__name__", each))
def test_the_signature_is_true(module, name):
    arguments = ROWS[module, name]
    written = described(eval(f"lambda {arguments.removesuffix('...')}: None"))
    positional, defaults = described(getattr(module, name))
    if arguments.endswith("..."):
        defaults = {each: defaults[each] for each in written[1]}
    assert written == (positional, defaults)


def test_the_gallery_can_be_made_again(tmp_path):
    runpy.run_path(str(DOCS / "gallery/generate.py"))["main"](tmp_path)
    made, kept = (
        {p.name: Image.open(p).size for p in each.glob("*.jpg")} for each in (tmp_path, DOCS / "gallery")
    )
    assert made == kept and len(made) == 3
