"""A stand-in for a GPU, which runs the real kernels on the CPU.

It tests their arithmetic and all the host's scheduling. Races, streams and nvJPEG need a real GPU.
"""

import ctypes
import subprocess
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import simplejpeg

from tfdata.kernels.cuda.sources import source_of
from tfdata.kernels.headers import read_header

GUARD = 64
POISON = 0xA5
HEADER = Path(__file__).with_name("emulator.h")


def can_emulate(compiler):
    check = [compiler, "-fsyntax-only", "-x", "c++", HEADER]
    return compiler is not None and subprocess.run(check, capture_output=True).returncode == 0


def bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * (1 << 40)).from_address(address), np.uint8, size)


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size + GUARD, POISON, np.uint8)
        self.ptr = self.bytes.ctypes.data


class Array:
    """Like CuPy's arrays, it refuses to pass for one of NumPy's."""

    __cuda_array_interface__ = None

    def __init__(self, values, loan):
        self.values, self.loan = values, loan
        self.shape, self.dtype, self.ndim, self.nbytes = (
            values.shape,
            values.dtype,
            values.ndim,
            values.nbytes,
        )

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return Array(self.values[index, ...], self.loan)

    def __array__(self, *arguments, **options):
        raise TypeError("this array is on the GPU")

    def get(self):
        return self.values.copy()

    def tolist(self):
        return self.values.tolist()


class Loan:
    def __init__(self, address, size, take_back):
        self.bytes, self.take_back = bytes_at(address, size), take_back

    def array(self, offset, shape, dtype):
        return Array(np.ndarray(shape, dtype, self.bytes, offset), self)

    def __del__(self):
        self.bytes[:] = POISON
        self.take_back([])


class Runtime:
    """It serves as its own streams."""

    current = staticmethod(nullcontext)
    lend = Loan

    def __init__(self, compiler, folder):
        self.compiler, self.folder = compiler, folder
        self.libraries, self.launches, self.allocated = {}, [], 0
        self.pinned = set()
        self.compiling = threading.Lock()

    def allocate(self, size, pinned):
        self.allocated += size
        return Memory(size)

    def resident(self, array):
        values = np.asarray(array.values, order="C")
        return Array(values, array.loan), values.ctypes.data

    def pin(self, address, size):
        self.pinned.add(address)

    def unpin(self, address):
        self.pinned.remove(address)

    def new_stream(self):
        return self

    def copy(self, target, source, size):
        ctypes.memmove(target, source, size)

    def launch(self, launch, tables):
        library = self.library(launch.module)
        self.launches.append(launch)
        table = ctypes.c_void_p(tables + launch.table)
        library.launch(getattr(library, launch.name), min(launch.blocks, 3), launch.jobs, table)

    def finish(self):
        pass

    def library(self, module):
        with self.compiling:
            if module not in self.libraries:
                path = self.folder / f"{module}.so"
                options = ["-O1", "-std=c++17", "-ffp-contract=off", "-shared", "-fPIC", "-include", HEADER]
                command = [self.compiler, *options, "-x", "c++", "-", "-o", path]
                subprocess.run(command, input=source_of(module), text=True, check=True)
                self.libraries[module] = ctypes.CDLL(path)
        return self.libraries[module]


class Engines:
    """Like the real ones, they report no damage, and one file that they refuse fails the whole call."""

    REFUSED = b"a comment that the engines refuse"

    def decode(self, jobs, output, stream):
        files = [bytes_at(address, length).tobytes() for address, length in jobs[:, :2].tolist()]
        if any(self.REFUSED in file for file in files):
            return False
        for file, (top, left, height, width, target) in zip(files, jobs[:, 2:].tolist()):
            window = _decoded(file, output)[top : top + height, left : left + width]
            if output != "PLANES":
                bytes_at(target, window.size)[:] = window.ravel()
                continue
            wide, tall = divmod(read_header(file).jpeg.sampling[0], 16)
            assert top % tall == left % wide == 0
            luma, *chroma = bytes_at(target, window.size).reshape(3, height, width)
            luma[...] = window[..., 0]
            for plane, samples in zip(chroma, window[::tall, ::wide, 1:].transpose(2, 0, 1)):
                plane[: len(samples), : samples.shape[1]] = samples
        return True


def _decoded(file, output):
    if output != "PLANES":
        return simplejpeg.decode_jpeg(file, output, strict=False)
    # With Adobe's marker for RGB in place of JFIF's, libjpeg converts no colours.
    adobe = b"\xff\xee\x00\x0eAdobe\x00\x64" + bytes(5)
    file = file[:2] + adobe + file[2:].replace(b"JFIF", b"none", 1)
    return simplejpeg.decode_jpeg(file, fastupsample=True, strict=False)
