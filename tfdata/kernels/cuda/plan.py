"""From the programs of a chunk to a few kernel launches, as plain data.

Programs advance together in waves of one primitive each, and all the jobs that a wave has for one kernel are
one launch. A wave reads what the one before it wrote, so two scratch regions serve in turn. Until a plan
runs, an address is the number of a region above an offset into it.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import UsageError
from tfdata.kernels.arrays import Reshape, View
from tfdata.kernels.audio import Spectrum
from tfdata.kernels.decode import DecodeImage, Mode
from tfdata.kernels.headers import ImageHeader
from tfdata.kernels.program import DType, Program, Shape, implementation

BLOCK_THREADS = 256
OFFSET_BITS = 44
TABLES, UPLOADS, EVEN_SCRATCH, ODD_SCRATCH = range(4)
"""The regions that every plan has. One follows for each output, and for each input that is on the GPU."""

_ALIGNMENT = 16
_MOST_BLOCKS = 1 << 15
_KINDS = {np.dtype(code): kind for kind, code in enumerate("BbHhIiQqefd")} | {np.dtype(bool): 0}
"""As in `enum Kind`."""

_ENGINE_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11")
ENGINE_SIDES = range(16, 16_384 + 1)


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
    """The offset of the first job in the plan's `tables`."""
    job_bytes: int
    jobs: int
    blocks: int
    """For each job."""


class Decoding(NamedTuple):
    program: int
    address: int
    top: int
    left: int
    height: int
    width: int
    mode: Mode
    dtype: DType
    eighths: int
    height_offset: int
    """Where the file states its height, or 0 if the engines cannot decode it."""
    stored_height: int


class Output(NamedTuple):
    """The results for one entry, which share a region."""

    region: int
    programs: list[int]
    offsets: list[int]
    forms: list[tuple[Shape, DType]]
    """The shape and dtype of each; or once for all, if they are stacked."""
    is_stacked: bool
    """Whether they are the rows of one array."""


class Plan(NamedTuple):
    tables: bytes
    """Constants, then jobs."""
    address_words: NDArray[np.int64]
    """Which 8-byte words of `tables` are addresses."""
    launches: list[Launch]
    sizes: list[int]
    """Of each region."""
    uploads: list[tuple[Any, int]]
    """Host arrays, with their offsets."""
    residents: list[tuple[Any, int]]
    """Arrays on the GPU, with their regions."""
    decodings: list[tuple[Any, ...]]
    """The fields of `Decoding`s, as plain tuples because those pass between processes far quicker."""
    outputs: list[Output]


def is_on_gpu(value: Any) -> bool:
    return hasattr(type(value), "__cuda_array_interface__")


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def kind_of(dtype: DType) -> int:
    if dtype not in _KINDS:
        raise UsageError(f"a GPU cannot work on {dtype}; cast it first")
    return _KINDS[dtype]


def make_plan(programs: Sequence[Program]) -> Plan:
    planner = Planner()
    outputs, addresses = _place_results(programs, planner)
    for number, (program, address) in enumerate(zip(programs, addresses)):
        planner.add(number, program, address)
    return planner.finish(outputs)


def _place_results(programs: Sequence[Program], planner: "Planner") -> tuple[list[Output], list[int]]:
    by_entry: dict[str, list[int]] = defaultdict(list)
    for number, program in enumerate(programs):
        by_entry[program.entry].append(number)
    outputs, addresses = [], [0] * len(programs)
    for numbers in by_entry.values():
        forms = [(programs[number].shape, programs[number].dtype) for number in numbers]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in forms]
        is_stacked = len(set(forms)) == 1 and all(programs[number].row is not None for number in numbers)
        if is_stacked:
            forms = forms[:1]
        else:
            sizes = list(map(aligned, sizes))
        *offsets, total = np.cumsum([0, *sizes]).tolist()
        outputs.append(Output(planner.new_region(total), numbers, offsets, forms, is_stacked))
        for number, offset in zip(numbers, offsets):
            addresses[number] = outputs[-1].region << OFFSET_BITS | offset
    return outputs, addresses


class Planner:
    """Collects what the primitives of one chunk ask for."""

    def __init__(self) -> None:
        self._tables = bytearray()
        self._constants: dict[bytes, int] = {}
        self._sizes = [0, 0, 0, 0]
        self._uploads: list[tuple[Any, int]] = []
        self._residents: list[tuple[Any, int]] = []
        self._decodings: list[tuple[Any, ...]] = []
        self._jobs: dict[tuple[int, int, Kernel], list[bytes]] = defaultdict(list)
        self._threads: dict[tuple[int, int, Kernel], int] = defaultdict(int)
        self._scratch: dict[int, int] = defaultdict(int)
        self._wave = self._phase = 0

    def launch(self, kernel: Kernel, threads: int, *fields: float) -> None:
        """Add a job that can keep `threads` busy. It runs after those that this primitive added before."""
        self._phase += 1
        if threads:
            group = self._wave, self._phase, kernel
            self._jobs[group].append(kernel.job.pack(*fields))
            self._threads[group] = max(self._threads[group], threads)

    def constant(self, data: bytes) -> int:
        if data not in self._constants:
            self._constants[data] = TABLES << OFFSET_BITS | len(self._tables)
            self._tables += data.ljust(aligned(len(data)), b"\0")
        return self._constants[data]

    def numbers(self, code: str, values: Sequence[float]) -> int:
        """A constant of `values`, each packed by this `struct` code."""
        return self.constant(struct.pack(f"{len(values)}{code}", *values))

    def scratch(self, size: int) -> int:
        """Memory that lasts until the end of the next wave."""
        offset = self._scratch[self._wave]
        self._scratch[self._wave] += aligned(size)
        return EVEN_SCRATCH + self._wave % 2 << OFFSET_BITS | offset

    def input(self, array: Any) -> Array:
        """An array of the host or the GPU, with any strides."""
        if is_on_gpu(array):
            region = self.new_region(0)
            self._residents.append((array, region))
            address = region << OFFSET_BITS
        else:
            self._uploads.append((array, self._sizes[UPLOADS]))
            address = UPLOADS << OFFSET_BITS | self._sizes[UPLOADS]
            self._sizes[UPLOADS] += aligned(array.nbytes)
        return Array(address, array.shape, array.dtype, kind_of(array.dtype))

    def new_region(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def add(self, number: int, program: Program, result_address: int) -> None:
        primitives = _runnable(program)
        last = max(wave for wave, primitive in enumerate(primitives) if type(primitive) is not Reshape)
        decodes = type(primitives[0]) is DecodeImage
        value = Array(0, (), program.dtype, 0) if decodes else self.input(program.source)
        self._wave = 0
        for position, primitive in enumerate(primitives[: last + 1]):
            if type(primitive) is Reshape:
                value = value._replace(shape=primitive.shape)
                continue
            shape, dtype = primitive.output(value.shape, value.dtype)
            address = result_address if position == last else self.scratch(math.prod(shape) * dtype.itemsize)
            source, value, self._phase = value, Array(address, shape, dtype, kind_of(dtype)), 0
            if type(primitive) is DecodeImage:
                self._decode(number, primitive, address)
            else:
                implementation(__package__, primitive.__class__)(primitive, source, value, self)
            self._wave += 1

    def _decode(self, number: int, primitive: DecodeImage, address: int) -> None:
        header, mode, dtype, eighths, *window = primitive
        is_plain = mode != "INDEX" and dtype.itemsize == 1 and eighths == 8
        offset = header.jpeg.height_offset if is_plain and header.jpeg and _suits_engines(header) else 0
        self._decodings.append((number, address, *window, mode, dtype, eighths, offset, header.height))

    def finish(self, outputs: list[Output]) -> Plan:
        launches, words = [], [np.empty(0, np.int64)]
        for group in sorted(self._jobs, key=lambda group: group[:2]):
            kernel, jobs, start = group[2], self._jobs[group], len(self._tables)
            blocks = min(-(-self._threads[group] // BLOCK_THREADS), -(-_MOST_BLOCKS // len(jobs)))
            launches.append(Launch(kernel.module, kernel.name, start, kernel.job.size, len(jobs), blocks))
            self._tables += b"".join(jobs)
            firsts = np.arange(start, len(self._tables), kernel.job.size) // 8
            words.append((firsts[:, None] + kernel.address_columns).ravel())
        sizes = self._sizes
        sizes[TABLES] = len(self._tables)
        for wave, size in self._scratch.items():
            sizes[EVEN_SCRATCH + wave % 2] = max(sizes[EVEN_SCRATCH + wave % 2], size)
        inputs = self._uploads, self._residents, self._decodings
        return Plan(bytes(self._tables), np.concatenate(words), launches, sizes, *inputs, outputs)


def _runnable(program: Program) -> list[Any]:
    """The program's primitives, with merged ones apart, and with at least one that writes a result."""
    primitives: list[Any] = []
    for primitive in program.primitives:
        if type(primitive) is Spectrum:
            bare = primitive._replace(preemphasis=None, project=None, decibels=None)
            parts = primitive.preemphasis, bare, primitive.project, primitive.decibels
            primitives += [part for part in parts if part is not None]
        else:
            primitives.append(primitive)
    if all(type(primitive) is Reshape for primitive in primitives):
        count = math.prod(program.shape)
        return [Reshape((count,)), View.window((0,), (count,))]
    return primitives


def _suits_engines(header: ImageHeader) -> bool:
    frame = header.jpeg
    assert frame is not None
    is_whole = frame.single_scan and frame.ends_properly
    fits = header.height in ENGINE_SIDES and header.width in ENGINE_SIDES
    return is_whole and fits and frame.marker == 0xC0 and frame.sampling in _ENGINE_SAMPLINGS
