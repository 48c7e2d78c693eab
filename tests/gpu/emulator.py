"""A stand-in for a GPU, which runs the real kernels on the CPU.

It tests their arithmetic and all the host's scheduling. Races and streams need a real GPU.
"""

import ctypes
import subprocess
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from tfdata.kernels.cuda.compiler import source_of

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

    def load(self, modules):
        pass

    def finish(self):
        pass

    def library(self, module):
        with self.compiling:
            if module not in self.libraries:
                path = self.folder / f"{module}.so"
                options = [
                    "-O1",
                    "-std=c++17",
                    "-fwrapv",
                    "-ffp-contract=off",
                    "-shared",
                    "-fPIC",
                    "-include",
                    HEADER,
                ]
                command = [self.compiler, *options, "-x", "c++", "-", "-o", path]
                subprocess.run(command, input=source_of(module), text=True, check=True)
                self.libraries[module] = ctypes.CDLL(path)
        return self.libraries[module]
