"""From the programs of a chunk to a few kernel launches.

Programs advance together in waves of one primitive each, and all the jobs that a wave has for one kernel are
one launch. A wave reads what the one before it wrote, so two scratch regions serve in turn. An
`Intermediate` has memory of its own, and the programs that read it start in the wave after its last.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.columns import is_on_gpu
from tfdata.kernels.arrays import Reshape, View
from tfdata.kernels.audio import Spectrum
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cuda.jpeg import decoding_work, is_for_the_gpu, jpeg_row
from tfdata.kernels.cuda.schedule import (
    BLOCK_THREADS,
    EVEN_SCRATCH,
    INTERMEDIATES,
    JPEG_SCRATCH,
    OFFSET_BITS,
    TABLES,
    UPLOADS,
    VERDICTS,
    Array,
    Bytes,
    Kernel,
    Launch,
    Output,
    Schedule,
    aligned,
    kind_of,
)
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.patches import Paste
from tfdata.kernels.program import UINT8, DType, Intermediate, Program, Shape
from tfdata.kernels.registry import kernel_for

_MOST_BLOCKS = 1 << 15
_BYTES = kind_of(UINT8)


class Staged(NamedTuple):
    """What lies at the start of the memory for uploads already."""

    size: int
    offsets: Mapping[int, int]
    """Of the files in there, by the `id` of their views, which the caller keeps alive."""


_NOTHING = Staged(0, {})


def make_schedule(
    programs: Sequence[Program],
    cpu_fraction: float,
    reserve: Callable[[int], Bytes],
    staged: Staged = _NOTHING,
) -> Schedule:
    """All the host's part of the work. `reserve(size)` gives the memory for what must go to the GPU."""
    scheduler = Scheduler(cpu_fraction, staged)
    outputs, addresses = _place_results(programs, scheduler)
    for number, (program, address) in enumerate(zip(programs, addresses)):
        scheduler.add(number, program, address)
    return scheduler.finish(outputs, reserve)


def _place_results(programs: Sequence[Program], scheduler: "Scheduler") -> tuple[list[Output], list[int]]:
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
        outputs.append(Output(scheduler.new_region(total), numbers, offsets, forms, is_stacked))
        for number, offset in zip(numbers, offsets):
            addresses[number] = outputs[-1].region << OFFSET_BITS | offset
    return outputs, addresses


class _Upload(NamedTuple):
    program: int
    offset: int
    source: Any
    primitives: list[Any]
    shape: Shape
    dtype: DType


class Scheduler:
    """Collects what the primitives of one chunk ask for."""

    def __init__(self, cpu_fraction: float, staged: Staged) -> None:
        self._staged = staged.offsets
        self._cpu_fraction = cpu_fraction
        self._tables = bytearray()
        self._address_words = [np.empty(0, np.int64)]
        self._constants: dict[bytes, int] = {}
        self._sizes = [0] * (VERDICTS + 1)
        self._sizes[UPLOADS] = aligned(staged.size)
        self._uploads: list[_Upload] = []
        self._residents: list[tuple[Any, int]] = []
        self._jpegs: list[tuple[int, ...]] = []
        self._jobs: dict[tuple[int, int, Kernel], list[bytes]] = defaultdict(list)
        self._threads: dict[tuple[int, int, Kernel], int] = defaultdict(int)
        self._scratch: dict[int, int] = defaultdict(int)
        self._intermediates: dict[Intermediate, tuple[Array, int]] = {}
        """Each with the first wave that may read it."""
        self._program = self._wave = self._phase = 0

    def launch(self, kernel: Kernel, threads: int, *fields: float) -> None:
        """Add a job that can keep `threads` busy. It runs after those that this primitive added before."""
        self._phase += 1
        if threads:
            group = self._wave, self._phase, kernel
            self._jobs[group].append(kernel.job.pack(*fields))
            if threads > self._threads[group]:
                self._threads[group] = threads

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
        self._scratch[self._wave] = offset + aligned(size)
        return EVEN_SCRATCH + self._wave % 2 << OFFSET_BITS | offset

    def input(self, array: Any) -> Array:
        """An array of the host or the GPU, with any strides, or an `Intermediate` that is scheduled."""
        if type(array) is Intermediate:
            return self._intermediates[array][0]
        if not is_on_gpu(array):
            return self._upload(array, [], array.shape, array.dtype)
        region = self.new_region(0)
        self._residents.append((array, region))
        return Array(region << OFFSET_BITS, array.shape, array.dtype, kind_of(array.dtype))

    def _upload(self, source: Any, primitives: list[Any], shape: Shape, dtype: DType) -> Array:
        """What the CPU makes of `source`."""
        offset = self._sizes[UPLOADS]
        self._uploads.append(_Upload(self._program, offset, source, primitives, shape, dtype))
        self._sizes[UPLOADS] += aligned(math.prod(shape) * dtype.itemsize)
        return Array(UPLOADS << OFFSET_BITS | offset, shape, dtype, kind_of(dtype))

    def new_region(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def add(self, number: int, program: Program | Intermediate, result_address: int) -> None:
        patches = [patch for each in program.primitives if type(each) is Paste for patch in each.patches]
        needed = [each for each in (program.source, *patches) if type(each) is Intermediate]
        self._wave = max([self._ready(number, each) for each in needed]) if needed else 0
        self._program = number
        value, primitives = self._start(program.source, _unmerged(program.primitives))
        while primitives and type(primitives[-1]) is Reshape:
            del primitives[-1]
        if not primitives:
            flat = (math.prod(program.shape),)
            primitives = [Reshape(flat), View.window((0,), flat)]
        for left, primitive in enumerate(primitives, 1 - len(primitives)):
            if (kind := type(primitive)) is Reshape:
                value = value._replace(shape=primitive.shape)
                continue
            shape, dtype = primitive.output(value.shape, value.dtype)
            address = self.scratch(math.prod(shape) * dtype.itemsize) if left else result_address
            source, value, self._phase = value, Array(address, shape, dtype, kind_of(dtype)), 0
            if kind is DecodeImage:
                self._jpegs.append(jpeg_row(primitive, source, address, number))
            else:
                kernel_for("cuda", primitive.__class__)(primitive, source, value, self)
            self._wave += 1

    def _ready(self, number: int, array: Intermediate) -> int:
        """The wave from which on `array` can be read. An error in it is that of the program `number`."""
        if array not in self._intermediates:
            address = INTERMEDIATES << OFFSET_BITS | self._sizes[INTERMEDIATES]
            self._sizes[INTERMEDIATES] += aligned(math.prod(array.shape) * array.dtype.itemsize)
            self.add(number, array, address)
            result = Array(address, array.shape, array.dtype, kind_of(array.dtype))
            self._intermediates[array] = result, self._wave
        return self._intermediates[array][1]

    def _start(self, source: Any, primitives: list[Any]) -> tuple[Array, list[Any]]:
        """The first array on the GPU, and the primitives that are left for it."""
        if not primitives or type(decode := primitives[0]) is not DecodeImage:
            return self.input(source), primitives
        if not is_for_the_gpu(decode, len(source), self._cpu_fraction):
            return self._upload(source, [decode], *decode.output((), UINT8)), primitives[1:]
        if (offset := self._staged.get(id(source))) is None:
            return self.input(np.frombuffer(source, UINT8)), primitives
        return Array(UPLOADS << OFFSET_BITS | offset, (len(source),), UINT8, _BYTES), primitives

    def finish(self, outputs: list[Output], reserve: Callable[[int], Bytes]) -> Schedule:
        sizes, jpegs, decoding, launches = self._sizes, np.array(self._jpegs, np.int64), [], []
        if len(jpegs):
            table, sizes[JPEG_SCRATCH], kernels = decoding_work(jpegs)
            decoding = self._launches(table.tobytes(), kernels)
        for group in sorted(self._jobs, key=lambda group: group[:2]):
            launches += self._launches(b"".join(self._jobs[group]), [(group[2], self._threads[group])])
        sizes[TABLES], sizes[VERDICTS] = len(self._tables), len(jpegs)
        for wave, size in self._scratch.items():
            sizes[EVEN_SCRATCH + wave % 2] = max(sizes[EVEN_SCRATCH + wave % 2], size)
        errors = self._write(reserve(sizes[UPLOADS] + sizes[TABLES]))
        words = np.concatenate(self._address_words)
        return Schedule(sizes, words, self._residents, jpegs, decoding, launches, outputs, errors)

    def _launches(self, table: bytes, kernels: Sequence[tuple[Kernel, int]]) -> list[Launch]:
        """Of kernels that take the same jobs, each with the most threads that one of those keeps busy."""
        start, first = len(self._tables), kernels[0][0]
        self._tables += table
        jobs = np.arange(start, len(self._tables), first.job.size) // 8
        self._address_words.append((jobs[:, None] + first.address_columns).ravel())
        most = -(-_MOST_BLOCKS // len(jobs))
        return [
            Launch(
                each.module,
                each.name,
                start,
                each.job.size,
                len(jobs),
                min(-(-threads // BLOCK_THREADS), most),
            )
            for each, threads in kernels
        ]

    def _write(self, staging: Bytes) -> dict[int, Exception]:
        errors: dict[int, Exception] = {}
        staging.data[self._sizes[UPLOADS] :] = self._tables
        for program, offset, source, primitives, shape, dtype in self._uploads:
            target = np.ndarray(shape, dtype, staging, offset)
            if not primitives:
                target[...] = source
                continue
            try:
                evaluate(source, primitives, target)
            except Exception as error:
                errors[program] = error
        return errors


def _unmerged(merged: Sequence[Any]) -> list[Any]:
    """A `Spectrum` takes in its neighbours for the sake of the CPU's cache. Here each has its own kernel."""
    primitives: list[Any] = []
    for primitive in merged:
        if type(primitive) is Spectrum:
            bare = primitive._replace(preemphasis=None, project=None, decibels=None)
            parts = primitive.preemphasis, bare, primitive.project, primitive.decibels
            primitives += [part for part in parts if part is not None]
        else:
            primitives.append(primitive)
    return primitives
