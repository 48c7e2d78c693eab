"""Decoding the JPEGs that a schedule meant for the GPU."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cuda.card import Task
from tfdata.kernels.cuda.jpeg import MODES, OUTPUTS, JpegJob
from tfdata.kernels.cuda.schedule import TABLES, Bytes, Schedule, located
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import read_header
from tfdata.kernels.program import UINT8


def decode_jpegs(
    task: Task, schedule: Schedule, staging: Bytes, verdicts: Bytes, bases: Sequence[int]
) -> dict[int, Exception]:
    """Gives the errors, by program. The CPU decodes the files that fail the vetting, or are refused."""
    if not schedule.decoding:
        return {}
    vetting, *colouring = schedule.decoding
    task.stream.launch(vetting, bases[TABLES])
    task.stream.finish()
    left = _on_engines(task, schedule.jpegs, verdicts.astype(bool), bases)
    task.card.decoded_images += len(schedule.jpegs) - len(left)
    for launch in colouring:
        task.stream.launch(launch, bases[TABLES])
    errors = {}
    for slot in left:
        job = JpegJob(*schedule.jpegs[slot].tolist())
        file = staging[job.file : job.file + job.length].tobytes()
        window = job.top, job.left, job.height, job.width
        decode = DecodeImage(read_header(file), MODES[job.mode], UINT8, 8, *window)
        shape, _ = decode.output((), UINT8)
        address, pixels = task.pinned(math.prod(shape))
        try:
            evaluate(file, [decode], pixels.reshape(shape))
        except Exception as error:
            errors[job.program] = error
        task.stream.copy(int(located(np.array(job.target), bases)), address, pixels.size)
    return errors


def _on_engines(
    task: Task, table: NDArray[np.int64], passed: NDArray[np.bool_], bases: Sequence[int]
) -> list[int]:
    """Gives the rows of `table` that are left for the CPU."""
    columns: Any = JpegJob(*table.T)
    jobs = np.column_stack(
        [located(columns.file, bases), *columns[1:6], located(columns.region_target, bases)]
    )
    left: list[int] = np.flatnonzero(~passed).tolist()
    for code, output in enumerate(OUTPUTS):
        if len(slots := np.flatnonzero(passed & (columns.output == code))):
            left += _refused(task, jobs, slots, output)
    return left


def _refused(task: Task, jobs: NDArray[np.int64], slots: NDArray[np.intp], output: str) -> list[int]:
    """Decode these jobs. One refusal fails a whole call, so halve it until the culprits stand alone."""
    assert task.card.engines is not None
    if task.card.engines.decode(jobs[slots], output, task.stream):
        return []
    if len(slots) == 1:
        return [int(slots[0])]
    return [slot for half in np.array_split(slots, 2) for slot in _refused(task, jobs, half, output)]
