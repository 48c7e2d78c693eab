"""The text of the kernels, and how to compile it."""

import re
from importlib.resources import files

# A fused multiply-add would move a position that lies just on the border between two pixels.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")


def source_of(module: str) -> str:
    """With its includes in place, so that CuPy's cache notices a change in them."""
    return re.sub(r'#include "(.+)"', lambda include: _text(include[1]), _text(f"{module}.cu"))


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
