"""The GPU's JPEG engines, through nvJPEG's C interface."""

import ctypes
import queue
from collections import defaultdict
from collections.abc import Callable
from ctypes import c_int, c_void_p
from typing import TYPE_CHECKING, Self

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from numpy.typing import NDArray

from tfdata.core.errors import StorageError, UsageError
from tfdata.kernels.cuda.card import INSTALL_ADVICE

if TYPE_CHECKING:
    from tfdata.kernels.cuda.runtime import Stream

_HARDWARE_BACKEND = 3
_INTERPOLATE_CHROMA = 1 << 5
"""As libjpeg-turbo does. Without it, the two decoders differ by up to 28 levels."""
_OUTPUT_FORMATS = {"GRAY": 2, "RGB": 5, "BGR": 6}
_CHROMA_444 = 0
_NO_ENGINES = (7, 9)
"""The statuses ARCH_MISMATCH and IMPLEMENTATION_NOT_SUPPORTED."""
_REFUSALS = (2, 3, 4, 9, 10)
"""INVALID_PARAMETER, BAD_JPEG, JPEG_NOT_SUPPORTED, IMPLEMENTATION_NOT_SUPPORTED and INCOMPLETE_BITSTREAM."""
_DECODERS = 2
"""One call keeps all the engines busy. The second is ready for the moment when it returns."""


class Engines:
    """Calls from many threads take turns. The decoders last as long as the process."""

    def __init__(self, path: str, handle: c_void_p) -> None:
        self._library = ctypes.CDLL(path)
        # This one is called for each image, and takes less time than letting go of the GIL would.
        self._set_region = ctypes.PyDLL(path).nvjpegDecodeParamsSetROI
        self._set_region.argtypes = [c_void_p, c_int, c_int, c_int, c_int]
        self._handle = handle
        self._idle: queue.SimpleQueue[c_void_p] = queue.SimpleQueue()
        self._regions: dict[int | None, list[int | None]] = defaultdict(list)
        for _ in range(_DECODERS):
            state = self._created(self._library.nvjpegJpegStateCreate)
            # Even this little makes the decoder keep its buffers from one call to the next.
            smallest = 1, 1, 1, _CHROMA_444, _OUTPUT_FORMATS["RGB"]
            _check(self._library.nvjpegDecodeBatchedPreAllocate(handle, state, *smallest))
            self._idle.put(state)

    @classmethod
    def open(cls) -> Self | None:
        """The engines of the current GPU, if it has any."""
        try:
            path = load_nvidia_dynamic_lib("nvjpeg").abs_path
            load_nvidia_dynamic_lib("nvrtc")
        except DynamicLibNotFoundError as error:
            raise UsageError(f"a GPU needs the libraries nvJPEG and NVRTC; {INSTALL_ADVICE}") from error
        handle = c_void_p()
        create = ctypes.CDLL(path).nvjpegCreateEx
        status = create(_HARDWARE_BACKEND, None, None, _INTERPOLATE_CHROMA, ctypes.byref(handle))
        if status in _NO_ENGINES:
            return None
        _check(status)
        return cls(path, handle)

    def _created(self, create: Callable[..., int]) -> c_void_p:
        created = c_void_p()
        _check(create(self._handle, ctypes.byref(created)))
        return created

    def decode(self, jobs: NDArray[np.int64], mode: str, stream: "Stream") -> bool:
        """Decode windows of files, unless the engines refuse one of them.

        A job is the host address and length of a file, the window's top, left, height and width, and the
        address for its pixels.
        """
        library, handle, (file, length, top, left, height, width, target) = (
            self._library,
            self._handle,
            jobs.T,
        )
        # An nvjpegImage_t is the addresses of four planes, and then their pitches.
        images = np.zeros((len(jobs), 8), np.int64)
        images[:, 0], images[:, 4] = target, width * (1 if mode == "GRAY" else 3)
        state = self._idle.get()
        try:
            regions = self._regions_of(state, len(jobs))
            status = max(
                map(self._set_region, *(each.tolist() for each in (regions, left, top, width, height)))
            )
            arrays = file.copy(), length.copy(), images, regions
            arguments = [*(c_void_p(array.ctypes.data) for array in arrays), c_void_p(stream.handle)]
            _check(library.nvjpegDecodeBatchedInitialize(handle, state, len(jobs), 1, _OUTPUT_FORMATS[mode]))
            status = status or library.nvjpegDecodeBatchedEx(handle, state, *arguments)
            stream.finish()
        finally:
            self._idle.put(state)
        if status not in _REFUSALS:
            _check(status)
        return not status

    def _regions_of(self, state: c_void_p, count: int) -> NDArray[np.int64]:
        regions = self._regions[state.value]
        while len(regions) < count:
            regions.append(self._created(self._library.nvjpegDecodeParamsCreate).value)
        return np.array(regions[:count], np.int64)


def _check(status: int) -> None:
    if status:
        raise StorageError(f"nvJPEG failed with status {status}" + ": out of memory" * (status == 5))
