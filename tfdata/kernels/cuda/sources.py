"""The text of the kernels, and how to compile it."""

from importlib.resources import files

# A fused multiply-add would move a position that lies just on the border between two pixels.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")


def source_of(module: str) -> str:
    folder = files(__package__)
    return "".join(folder.joinpath(name).read_text("utf-8") for name in ("common.cuh", f"{module}.cu"))
