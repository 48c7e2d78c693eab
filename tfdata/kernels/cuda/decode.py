"""Decoding to GPU memory, by the JPEG engines and by CPU threads beside them."""

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.notes import collecting_notes, note_all
from tfdata.core.random import mix_array
from tfdata.kernels.cpu import evaluate
from tfdata.kernels.cuda.card import Task
from tfdata.kernels.cuda.plan import ENGINE_SIDES, OFFSET_BITS, Decoding, Kernel, Launch, aligned
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import read_header

_VET = Kernel("jpeg", "vet", "PqP")
_LONGEST_FILE = 1 << 30
_CONTEXT_ROWS = 4
"""Chroma is interpolated from the rows below a window too."""


def goes_to_engines(
    decodings: Sequence[Decoding], lengths: NDArray[np.int64], cpu_fraction: float
) -> list[bool]:
    """The decoders may round differently, so the choice depends on only the file and the window."""
    corners = np.array([each.top << 16 | each.left for each in decodings], np.int64)
    lots = mix_array((corners << 32 | lengths).view(np.uint64)) >> np.uint64(11)
    suitable = np.array([each.height_offset > 0 for each in decodings]) & (lengths <= _LONGEST_FILE)
    chosen: list[bool] = (suitable & (lots >= cpu_fraction * 2**53)).tolist()
    return chosen


class Decoders:
    """Decodes the images of one task. `sources` has each program's file, and `bases` each region's address."""

    def __init__(self, task: Task, threads: Executor, sources: Sequence[Any], bases: Sequence[int]) -> None:
        self._task = task
        self._threads = threads
        self._sources = sources
        self._bases = bases
        self._on_cpu: dict[int, Future[Exception | Counter[str]]] = {}

    def decode(self, decodings: Sequence[Decoding], cpu_fraction: float) -> dict[int, Exception]:
        """Queue the pixels on the task's stream. Gives the errors of bad files, by program."""
        card = self._task.card
        lengths = np.array([len(self._sources[each.program]) for each in decodings], np.int64)
        chosen = goes_to_engines(decodings, lengths, cpu_fraction if card.engines else 1.0)
        try:
            self._start_on_cpu([each for each, goes in zip(decodings, chosen) if not goes])
            if any(chosen):
                offered = [each for each, goes in zip(decodings, chosen) if goes]
                self._start_on_cpu(self._on_engines(offered, lengths[chosen]))
        finally:
            # The threads write to the task's memory, so it must not end before they do.
            wait(self._on_cpu.values())
        card.decoded.update(engines=len(decodings) - len(self._on_cpu), cpu=len(self._on_cpu))
        errors = {}
        for program, future in self._on_cpu.items():
            if isinstance(outcome := future.result(), Exception):
                errors[program] = outcome
            else:
                note_all(outcome)
        return errors

    def _target(self, decoding: Decoding) -> int:
        region, offset = divmod(decoding.address, 1 << OFFSET_BITS)
        return self._bases[region] + offset

    def _start_on_cpu(self, decodings: Sequence[Decoding]) -> None:
        if not decodings:
            return
        shapes = [(each.height, each.width, 3 if each.mode in ("RGB", "BGR") else 1) for each in decodings]
        sizes = [math.prod(shape) * each.dtype.itemsize for shape, each in zip(shapes, decodings)]
        address, staging = self._task.pinned(sum(map(aligned, sizes)))
        offset = 0
        for decoding, shape, size in zip(decodings, shapes, sizes):
            pixels = np.ndarray(shape, decoding.dtype, staging, offset)
            job = self._threads.submit(self._decode_on_cpu, decoding, pixels, address + offset)
            self._on_cpu[decoding.program] = job
            offset += aligned(size)

    def _decode_on_cpu(
        self, decoding: Decoding, pixels: NDArray[Any], address: int
    ) -> Exception | Counter[str]:
        """Gives its error, or its notes."""
        notes: Counter[str] = Counter()
        program, _, top, left, height, width, mode, dtype, eighths, *_ = decoding
        source = self._sources[program]
        try:
            primitive = DecodeImage(read_header(source), mode, dtype, eighths, top, left, height, width)
            with collecting_notes(notes):
                evaluate(source, [primitive], pixels)
        except Exception as error:
            return error
        with self._task.card.runtime.current():
            self._task.stream.copy(self._target(decoding), address, pixels.nbytes)
        return notes

    def _on_engines(self, decodings: Sequence[Decoding], lengths: NDArray[np.int64]) -> list[Decoding]:
        """Gives those that are left for the CPU."""
        from tfdata.stream.gathering import gather

        starts = np.cumsum(lengths) - lengths
        address, files = self._task.pinned(int(lengths.sum()))
        gather([self._sources[each.program] for each in decodings], starts, files)
        passed = self._vetted(address, starts, lengths)
        table = np.array([(*each[2:6], self._target(each), *each[-2:]) for each in decodings], np.int64)
        top, _, height, _, _, height_offset, stored_height = table.T
        # An engine decodes the rows below a window too, unless the header says that there are none.
        rows = np.minimum(np.maximum(top + height + _CONTEXT_ROWS, ENGINE_SIDES.start), stored_height)
        files[starts + height_offset], files[starts + height_offset + 1] = rows >> 8, rows & 0xFF
        jobs = np.column_stack([address + starts, lengths, table[:, :5]])
        left = np.flatnonzero(~passed).tolist()
        for mode in sorted({each.mode for each in decodings}):
            slots = np.flatnonzero(passed & [each.mode == mode for each in decodings])
            left += self._refused(jobs, slots, mode) if len(slots) else []
        return [decodings[slot] for slot in left]

    def _vetted(
        self, address: int, starts: NDArray[np.int64], lengths: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Which of the files at this pinned address are plain and whole."""
        task, count, size = self._task, len(starts), int(lengths.sum())
        files, table_bytes = task.scratch(size), count * _VET.job.size
        # The kernel reads its few jobs from host memory, and writes its verdicts there.
        table, shared = task.pinned(table_bytes + count)
        jobs = np.column_stack([files + starts, lengths, table + table_bytes + np.arange(count)])
        shared[:table_bytes] = jobs.view(np.uint8).ravel()
        task.stream.copy(files, address, size)
        task.stream.launch(Launch(_VET.module, _VET.name, 0, _VET.job.size, count, 1), table)
        task.stream.finish()
        return shared[table_bytes:].astype(bool)

    def _refused(self, jobs: NDArray[np.int64], slots: NDArray[np.int64], mode: str) -> list[int]:
        """Decode these jobs. One refusal fails a whole call, so halve it until the culprits stand alone."""
        engines = self._task.card.engines
        assert engines is not None
        if engines.decode(jobs[slots], mode, self._task.stream):
            return []
        if len(slots) == 1:
            return [int(slots[0])]
        return [slot for half in np.array_split(slots, 2) for slot in self._refused(jobs, half, mode)]
