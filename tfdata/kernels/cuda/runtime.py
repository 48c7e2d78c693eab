"""All that is asked of CuPy: memory, streams, kernels, and arrays for the user."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cupy
from cupy_backends.cuda.api import driver, runtime

from tfdata.core.errors import StorageError, UsageError
from tfdata.core.threads import ordered_map
from tfdata.kernels.cuda.compiler import machine_code
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Launch
from tfdata.kernels.program import DType, Shape

_DEFAULT_STREAM = 1
"""The legacy default stream, in CUDA and in DLPack. It waits for every stream that is not non-blocking."""
_PER_THREAD_STREAM = 2
_PRIORITY = -1
"""Above the default. Our kernels are then over sooner, which costs a trainer less than sharing with them."""
_MOST_GRID_ROWS = 65_535
_FAULTS = (runtime.CUDARuntimeError, driver.CUDADriverError)


def find_gpu(index: int | None) -> int:
    """`index`, or the calling thread's current GPU, if there is such a GPU."""
    try:
        count = runtime.getDeviceCount()
    except RuntimeError as error:
        raise UsageError(f"no usable NVIDIA GPU or driver was found: {error}") from error
    if index is not None and index >= count:
        raise UsageError(f"there is no cuda:{index}; this process sees {count} GPU{'s' * (count != 1)}")
    return int(runtime.getDevice()) if index is None else index


def capabilities() -> list[str]:
    """The distinct compute capabilities of this machine's GPUs, such as "90"."""
    try:
        return sorted(
            {cupy.cuda.Device(index).compute_capability for index in range(runtime.getDeviceCount())}
        )
    except RuntimeError:
        return []


class Runtime:
    """One GPU. Its methods are for use inside `current`."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.capability: str = cupy.cuda.Device(index).compute_capability
        self._modules: dict[str, Any] = {}
        self._loading = threading.Lock()
        self._functions: dict[tuple[str, str], Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        # `cupy.cuda.Device` would leave by selecting GPU 0, which makes a context there.
        before = driver.ctxGetCurrent()
        try:
            runtime.setDevice(self._index)
            yield
        except _FAULTS as error:
            raise StorageError(f"cuda:{self._index} failed: {error}") from error
        finally:
            driver.ctxSetCurrent(before)

    def allocate(self, size: int, pinned: bool) -> Any:
        """Memory at the result's `ptr`, which is freed with it."""
        try:
            return cupy.cuda.PinnedMemory(size) if pinned else cupy.cuda.Memory(size)
        except runtime.CUDARuntimeError as error:
            if error.status != runtime.errorMemoryAllocation:
                raise
            raise MemoryError(str(error)) from error

    def pin(self, address: int, size: int) -> None:
        runtime.hostRegister(address, size, 0)

    def unpin(self, address: int) -> None:
        runtime.hostUnregister(address)

    def new_stream(self) -> "CudaStream":
        return CudaStream(self)

    def load(self, modules: set[str]) -> None:
        """Those that have to be compiled are so side by side."""
        if modules <= self._modules.keys():
            return
        with self._loading:
            missing = sorted(modules - self._modules.keys())
            made = partial(machine_code, capability=self.capability)
            for name, code in zip(
                missing, list(ordered_map(made, iter(missing), len(missing), len(missing)))
            ):
                module = cupy.cuda.Module()
                module.load(code)
                self._modules[name] = module

    def function(self, module: str, name: str) -> Any:
        if (module, name) not in self._functions:
            self._functions[module, name] = self._modules[module].get_function(name)
        return self._functions[module, name]

    def lend(self, address: int, size: int, take_back: Callable[[list[Any]], None]) -> "Loan":
        return Loan(self, address, size, self._index, take_back)

    def resident(self, array: Any) -> tuple[Any, int]:
        """`array` or a copy that is contiguous, on this GPU and ready for any stream; and its address."""
        memory = array.data.mem if isinstance(array, cupy.ndarray) else None
        if not (isinstance(memory, Loan) and memory.device_id == self._index and array.flags.c_contiguous):
            array = cupy.asarray(array, order="C")
            cupy.cuda.get_current_stream().synchronize()
        return array, array.data.ptr


class CudaStream:
    def __init__(self, owner: Runtime) -> None:
        self._runtime = owner
        self._stream = cupy.cuda.Stream(non_blocking=True, priority=_PRIORITY)
        # A thread that waits for this event sleeps, where one that waits for the stream would spin.
        self._end = cupy.cuda.Event(block=True, disable_timing=True)
        self.handle: int = self._stream.ptr

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.handle)

    def launch(self, launch: Launch, tables: int) -> None:
        function = self._runtime.function(launch.module, launch.name)
        for first in range(0, launch.jobs, _MOST_GRID_ROWS):
            grid = launch.blocks, min(launch.jobs - first, _MOST_GRID_ROWS)
            jobs = tables + launch.table + first * launch.job_bytes
            function(grid, (BLOCK_THREADS,), (jobs,), stream=self._stream)

    def wait_for(self, fence: Any) -> None:
        self._stream.wait_event(fence)

    def finish(self) -> None:
        self._end.record(self._stream)
        self._end.synchronize()


class Loan(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """Memory that the user's arrays and tensors refer to.

    When the last of them goes, kernels that read it may still be queued. So it is handed back with a fence in
    every stream that is known to have seen it.
    """

    def __init__(
        self, owner: Runtime, address: int, size: int, index: int, take_back: Callable[[list[Any]], None]
    ) -> None:
        super().__init__(address, size, None, index)
        self.streams = {_DEFAULT_STREAM}
        self._runtime = owner
        self._take_back = take_back

    def array(self, offset: int, shape: Shape, dtype: DType) -> "GpuArray":
        return GpuArray(shape, dtype, cupy.cuda.MemoryPointer(self, offset))

    def __del__(self) -> None:
        fences = []
        try:
            with self._runtime.current():
                for stream in self.streams | {cupy.cuda.get_current_stream().ptr or _DEFAULT_STREAM}:
                    fences.append(cupy.cuda.Event(disable_timing=True))
                    runtime.eventRecord(fences[-1].ptr, stream)
        except Exception:
            return  # The GPU has failed or the interpreter is ending, so nothing will use the memory again.
        self._take_back(fences)


class GpuArray(cupy.ndarray):  # type: ignore[misc]
    """A CuPy array that remembers the streams to which DLPack hands it."""

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if isinstance(self.data.mem, Loan) and stream is not None and stream > _PER_THREAD_STREAM:
            self.data.mem.streams.add(stream)
        return super().__dlpack__(stream=stream, **options)
