"""The text of the kernels, and their machine code, which is cached. Compiling needs NVRTC, but no GPU."""

import os
import re
from contextlib import suppress
from hashlib import blake2b
from importlib.resources import files

from tfdata.core.errors import StorageError, UsageError, listed
from tfdata.core.kernel_cache import announcement, folders, keeping, writable_folder
from tfdata.kernels.cuda.schedule import INSTALL_ADVICE

# A fused multiply-add would move a position that lies just on the border between two pixels.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true", "--device-as-default-execution-space")
_DIGEST_BYTES = 16


def modules() -> list[str]:
    return sorted(each.name[:-3] for each in files(__package__).iterdir() if each.name.endswith(".cu"))


def source_of(module: str) -> str:
    """With its includes in place."""
    return re.sub(r'#include "(.+)"', lambda include: _text(include[1]), _text(f"{module}.cu"))


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def machine_code(module: str, capability: str) -> bytes:
    """For the GPUs of one compute capability, such as "90"."""
    source, name = source_of(module), f"{module}.sm_{capability}.cubin"
    for folder in folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_DIGEST_BYTES] == _digest(source, stored[_DIGEST_BYTES:]):
                return stored[_DIGEST_BYTES:]
    announcement.make()
    code = _compiled(module, source, capability)
    if (writable := writable_folder()) is not None:
        # A reader that meets half a file finds the wrong digest, so this need not be atomic.
        with keeping():
            (writable / name).write_bytes(_digest(source, code) + code)
    return code


def _digest(source: str, code: bytes) -> bytes:
    return blake2b(os.fsencode(f"{_OPTIONS}{source}") + code, digest_size=_DIGEST_BYTES).digest()


def _compiled(module: str, source: str, capability: str) -> bytes:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib
        from cupy_backends.cuda.libs import nvrtc

        load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"a GPU's kernels need CuPy and NVRTC to compile; {INSTALL_ADVICE}") from error
    known = nvrtc.getSupportedArchs()
    # For a GPU that is newer than NVRTC, the driver finishes the work.
    is_newer = int(capability) > max(known)
    if not is_newer and int(capability) not in known:
        raise UsageError(
            f"NVRTC cannot compile for the compute capability {capability}, only {listed(map(str, known))}"
        )
    target = f"--gpu-architecture=compute_{max(known)}" if is_newer else f"--gpu-architecture=sm_{capability}"
    program = nvrtc.createProgram(source, f"{module}.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*_OPTIONS, target))
        return bytes(nvrtc.getPTX(program) if is_newer else nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        cause = nvrtc.getProgramLog(program).strip().partition("\n")[0]
        raise StorageError(f"cannot compile the kernels of {module}: {cause or error}") from error
    finally:
        nvrtc.destroyProgram(program)
