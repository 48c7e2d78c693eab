"""Decoding the JPEGs that a plan meant for the engines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu import evaluate
from tfdata.kernels.cuda.card import Task
from tfdata.kernels.cuda.jpeg import MODES, EngineJob
from tfdata.kernels.cuda.plan import Bytes, located
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import read_header
from tfdata.kernels.program import UINT8


def decode_jpegs(
    task: Task, table: NDArray[np.int64], passed: NDArray[np.bool_], staging: Bytes, bases: Sequence[int]
) -> dict[int, Exception]:
    """Gives the errors, by program. The CPU decodes the files that were not `passed`, or are refused."""
    columns: Any = EngineJob(*table.T)
    targets, heights = located(columns.target, bases), columns.file + columns.height_offset
    jobs = np.column_stack([staging.ctypes.data + columns.file, table[:, 1:6], targets])
    # An engine decodes the rows below a window too, unless the header says that there are none.
    stated = staging[heights], staging[heights + 1]
    staging[heights], staging[heights + 1] = columns.rows >> 8, columns.rows & 0xFF
    left = np.flatnonzero(~passed).tolist()
    for code, mode in enumerate(MODES):
        if len(slots := np.flatnonzero(passed & (columns.mode == code))):
            left += _refused(task, jobs, slots, mode)
    staging[heights], staging[heights + 1] = stated
    task.card.engine_images += len(table) - len(left)
    errors = {}
    for slot in left:
        job = EngineJob(*table[slot].tolist())
        file = staging[job.file : job.file + job.length].tobytes()
        decode = DecodeImage(read_header(file), MODES[job.mode], UINT8, 8, *job[2:6])
        shape, _ = decode.output((), UINT8)
        address, pixels = task.pinned(int(np.prod(shape)))
        try:
            evaluate(file, [decode], pixels.reshape(shape))
        except Exception as error:
            errors[job.program] = error
        task.stream.copy(int(targets[slot]), address, pixels.size)
    return errors


def _refused(task: Task, jobs: NDArray[np.int64], slots: NDArray[np.intp], mode: str) -> list[int]:
    """Decode these jobs. One refusal fails a whole call, so halve it until the culprits stand alone."""
    assert task.card.engines is not None
    if task.card.engines.decode(jobs[slots], mode, task.stream):
        return []
    if len(slots) == 1:
        return [int(slots[0])]
    return [slot for half in np.array_split(slots, 2) for slot in _refused(task, jobs, half, mode)]
