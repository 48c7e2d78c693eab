"""The CPU's last word on the JPEGs that the GPU's decoder has not passed."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cuda.card import Task
from tfdata.kernels.cuda.jpeg import MODES, Jpeg
from tfdata.kernels.cuda.schedule import Bytes, located
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import read_header
from tfdata.kernels.program import UINT8


def decode_on_cpu(
    task: Task, jpegs: NDArray[np.int64], staging: Bytes, bases: Sequence[int]
) -> dict[int, Exception]:
    """Put the pixels of these rows of `Jpeg` where the GPU would have. Gives the errors, by program."""
    errors = {}
    for jpeg in map(Jpeg._make, jpegs.tolist()):
        file = staging[jpeg.file : jpeg.file + jpeg.length].tobytes()
        window = jpeg.top, jpeg.left, jpeg.height, jpeg.width
        decode = DecodeImage(read_header(file), MODES[jpeg.mode], UINT8, 8, *window)
        shape, _ = decode.output((), UINT8)
        address, pixels = task.pinned(math.prod(shape))
        try:
            evaluate(file, [decode], pixels.reshape(shape))
        except Exception as error:
            errors[jpeg.program] = error
        task.copy(int(located(np.array(jpeg.target), bases)), address, pixels.size)
    return errors
