"""Copying strided views. NumPy is slow at it when the innermost axis is as short as a pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL = 4096


def copy_into(out: NDArray[Any], view: NDArray[Any]) -> NDArray[Any]:
    """Fill the contiguous `out` from `view`, which has the same shape and dtype."""
    if view.size < _SMALL or view.ndim not in (3, 4) or view.dtype.char not in "BbHhefi":
        np.copyto(out, view)
    elif view.ndim == 4:
        for frame_out, frame in zip(out, view):
            copy_into(frame_out, frame)
    elif not _copy_image(out, view):
        np.copyto(out, view)
    return out


def _copy_image(out: NDArray[Any], view: NDArray[Any]) -> bool:
    size, strides, shape = view.itemsize, view.strides, view.shape
    if shape[2] > 4 and strides[2] == size:
        return False
    pixel = shape[2] * size
    if pixel == 3 and strides[1:] == (-3, 1):
        from tfdata.kernels.cpu.mirror import mirror_colours

        # One signature serves all, so it is compiled once.
        source = view.view(np.uint8)
        source.flags.writeable = False
        mirror_colours(source, out.view(np.uint8))
        return True
    import cv2

    bits = f"uint{8 * size}" if size < 4 else "float32"
    out, view = out.view(bits), view.view(bits)
    if shape[2] == 1 or (shape[2] <= 4 and strides[2] == size):
        if strides[1] == -pixel:
            upside_down = strides[0] < 0
            cv2.flip(view[:: -1 if upside_down else 1, ::-1], -1 if upside_down else 1, dst=out)
        elif abs(strides[0]) == pixel and shape[0] > 1 and shape[1] > 1:
            down, right = (1 if stride > 0 else -1 for stride in strides[:2])
            turned = cv2.transpose(view[::down, ::right].transpose(1, 0, 2)).reshape(shape)
            copy_into(out, turned[::down, ::right])
        else:
            return False
    elif shape[2] <= 4 and abs(strides[1]) == size:
        cv2.merge([view[:, :, channel] for channel in range(shape[2])], dst=out)
    elif shape[0] <= 4 and strides[0] == size and abs(strides[2]) == shape[0] * size:
        pixels = view.transpose(1, 2, 0)
        if strides[1] < 0 or strides[2] < 0:
            pixels = copy_into(np.empty(pixels.shape, bits), pixels)
        cv2.split(pixels, list(out))
    else:
        return False
    return True
