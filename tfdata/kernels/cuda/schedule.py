"""A schedule: the work of one chunk on a GPU, as plain data.

Until it runs, an address is the number of a region above an offset into that region.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import UsageError
from tfdata.kernels.program import DType, Shape

Bytes: TypeAlias = NDArray[np.uint8]

INSTALL_ADVICE = "install tfdata's 'gpu' extra"
BLOCK_THREADS = 256
OFFSET_BITS = 44
UPLOADS, TABLES, EVEN_SCRATCH, ODD_SCRATCH, JPEG_SCRATCH, INTERMEDIATES, VERDICTS = range(7)
"""The regions that every schedule has. One follows for each output, and for each input that is on the GPU."""

_ALIGNMENT = 16
_KINDS = {np.dtype(code): kind for kind, code in enumerate("BbHhIiQqefd")} | {np.dtype(bool): 0}
"""As in `enum Kind`."""


class Kernel:
    """The function `name` of `module`.cu. `fields` has a letter for each of its job's: P for an address, and
    otherwise as in `struct`."""

    def __init__(self, module: str, name: str, fields: str) -> None:
        self.module = module
        self.name = name
        fields = fields.replace(" ", "")
        self.job = struct.Struct(fields.replace("P", "q"))
        self.address_columns = np.flatnonzero([field == "P" for field in fields])


class Array(NamedTuple):
    """A contiguous array on the GPU."""

    address: int
    shape: Shape
    dtype: DType
    kind: int
    """The code of `dtype` in the kernels."""


class Launch(NamedTuple):
    module: str
    name: str
    table: int
    """The offset of the first job in the schedule's tables."""
    job_bytes: int
    jobs: int
    blocks: int
    """For each job."""


class Output(NamedTuple):
    """The results for one entry, which share a region."""

    region: int
    programs: list[int]
    offsets: list[int]
    forms: list[tuple[Shape, DType]]
    """The shape and dtype of each; or once for all, if they are stacked."""
    is_stacked: bool
    """Whether they are the rows of one array."""


class Schedule(NamedTuple):
    """It comes with host memory that holds the regions UPLOADS and TABLES, one after the other."""

    sizes: list[int]
    """Of each region."""
    address_words: NDArray[np.int64]
    """Which 8-byte words of the tables are addresses."""
    residents: list[tuple[Any, int]]
    """Inputs that are on the GPU, with their regions."""
    jpegs: NDArray[np.int64]
    """The files that the GPU decodes, as rows of the fields of `Jpeg`."""
    decoding: list[Launch]
    """What decodes them. It comes before `launches`."""
    launches: list[Launch]
    outputs: list[Output]
    errors: dict[int, Exception]
    """By program."""


def located(addresses: NDArray[np.int64], bases: Sequence[int]) -> NDArray[np.int64]:
    """A schedule's addresses as real ones, given where each region starts."""
    shifts = np.array([base - (region << OFFSET_BITS) for region, base in enumerate(bases)])
    real: NDArray[np.int64] = addresses + shifts[addresses >> OFFSET_BITS]
    return real


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def kind_of(dtype: DType) -> int:
    if (kind := _KINDS.get(dtype)) is None:
        raise UsageError(f"a GPU cannot work on {dtype}; cast it first")
    return kind
