"""The GPU's JPEG engines, through nvJPEG's C interface."""

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_void_p
from typing import TYPE_CHECKING, Self

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from numpy.typing import NDArray

from tfdata.core.errors import StorageError, UsageError
from tfdata.kernels.cuda.schedule import INSTALL_ADVICE
from tfdata.kernels.cuda.turns import Turns

if TYPE_CHECKING:
    from tfdata.kernels.cuda.runtime import CudaStream

_HARDWARE_BACKEND = 5
"""HARDWARE_DEVICE, which takes files that are on the GPU already."""
_FLAGS = 0
_OUTPUT_FORMATS = {"PLANES": 1, "GRAY": 2, "RGB": 5, "BGR": 6}
_CHROMA_444 = 0
_ALLOCATOR_FAILURE = 5
_NO_ENGINES = (7, 9)
"""The statuses ARCH_MISMATCH and IMPLEMENTATION_NOT_SUPPORTED."""
_REFUSALS = (2, 3, 4, 9, 10)
"""INVALID_PARAMETER, BAD_JPEG, JPEG_NOT_SUPPORTED, IMPLEMENTATION_NOT_SUPPORTED and INCOMPLETE_BITSTREAM."""
_DECODERS = 2


class NvjpegError(StorageError):
    status = 0


class Engines:
    """Calls from many threads take turns. The decoders last as long as the process."""

    def __init__(self, path: str) -> None:
        self._decoders = Turns(_Decoder(path) for _ in range(_DECODERS))

    @classmethod
    def open(cls) -> Self | None:
        """The engines of the current GPU, if it has any."""
        try:
            load_nvidia_dynamic_lib("nvrtc")
            return cls(load_nvidia_dynamic_lib("nvjpeg").abs_path)
        except DynamicLibNotFoundError as error:
            raise UsageError(f"a GPU needs the libraries nvJPEG and NVRTC; {INSTALL_ADVICE}") from error
        except NvjpegError as error:
            if error.status in _NO_ENGINES:
                return None
            raise

    def decode(self, jobs: NDArray[np.int64], output: str, stream: "CudaStream") -> bool:
        """Decode regions of files, unless the engines refuse one of them.

        A job is the address and length of a file, the region's top, left, height and width, and the
        address for its pixels.
        """
        with self._decoders.turn() as decoder:
            status = decoder.start(jobs, output, stream.handle)
            stream.finish()
        if status not in _REFUSALS:
            _check(status)
        return not status


class _Decoder:
    def __init__(self, path: str) -> None:
        self._library = library = ctypes.CDLL(path)
        # This one is called for each image, and takes less time than letting go of the GIL would.
        self._set_region = ctypes.PyDLL(path).nvjpegDecodeParamsSetROI
        self._set_region.argtypes = [c_void_p, c_int, c_int, c_int, c_int]
        self._handle = _created(library.nvjpegCreateEx, _HARDWARE_BACKEND, None, None, _FLAGS)
        self._state = _created(library.nvjpegJpegStateCreate, self._handle)
        self._regions: list[int | None] = []
        # Even this little makes the decoder keep its buffers from one call to the next.
        smallest = 1, 1, 1, _CHROMA_444, _OUTPUT_FORMATS["RGB"]
        _check(library.nvjpegDecodeBatchedPreAllocate(self._handle, self._state, *smallest))

    def start(self, jobs: NDArray[np.int64], output: str, stream: int) -> int:
        """Gives nvJPEG's status."""
        library, decoder, count = self._library, (self._handle, self._state), len(jobs)
        file, length, top, left, height, width, target = jobs.T
        while len(self._regions) < count:
            self._regions.append(_created(library.nvjpegDecodeParamsCreate, self._handle).value)
        _check(
            max(map(self._set_region, self._regions, *(each.tolist() for each in (left, top, width, height))))
        )
        # An nvjpegImage_t is the addresses of four planes, and then their pitches.
        images = np.zeros((count, 8), np.int64)
        for plane in range(3 if output == "PLANES" else 1):
            images[:, plane] = target + plane * height * width
            images[:, 4 + plane] = width * (3 if output in ("RGB", "BGR") else 1)
        arrays = file.copy(), length.copy(), images, np.array(self._regions[:count], np.int64)
        _check(library.nvjpegDecodeBatchedInitialize(*decoder, count, 1, _OUTPUT_FORMATS[output]))
        addresses = [c_void_p(array.ctypes.data) for array in arrays]
        return int(library.nvjpegDecodeBatchedEx(*decoder, *addresses, c_void_p(stream)))


def _created(create: Callable[..., int], *arguments: object) -> c_void_p:
    created = c_void_p()
    _check(create(*arguments, ctypes.byref(created)))
    return created


def _check(status: int) -> None:
    if status:
        error = NvjpegError(
            f"nvJPEG failed with status {status}" + ": out of memory" * (status == _ALLOCATOR_FAILURE)
        )
        error.status = status
        raise error
