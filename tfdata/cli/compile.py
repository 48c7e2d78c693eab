"""tfdata compile"""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from tfdata.cli.terminal import show
from tfdata.core.errors import StorageError, UsageError, listed
from tfdata.core.kernel_cache import FOLDER_VARIABLE, announcement, failures, folders, writable_folder

_GPU_HELP = (
    "A GPU's compute capability, such as 9.0 for an H100; repeat it for several. Default: this machine's."
)


def compile_kernels(
    gpu: Annotated[list[str] | None, typer.Option("--gpu", metavar="CAPABILITY", help=_GPU_HELP)] = None,
) -> None:
    """Compile all the kernels now, as when an image is built, so that no run waits for them."""
    from tfdata.core.jit import processor
    from tfdata.formats.tfrecord.compiled import compile_reading, compile_writing
    from tfdata.pipeline.warming import compile_audio, compile_images
    from tfdata.runtime.packing_kernel import compile_packing

    capabilities = list(map(_capability, gpu)) if gpu else _capabilities_here()
    if (folder := writable_folder()) is None:
        tried = listed(map(str, folders()))
        raise StorageError(f"none of {tried} can be written; set {FOLDER_VARIABLE} to a folder that can")
    announcement.is_due = False
    # The GPU's come first, since a missing extra or a wrong capability should not take a minute to show.
    groups: dict[str, Callable[[], None]] = {
        **{
            f"GPUs of compute capability {each[:-1]}.{each[-1]}": partial(_compile_for, each)
            for each in capabilities
        },
        "reading TFRecords": compile_reading,
        "writing TFRecords": compile_writing,
        "packing": compile_packing,
        "images": compile_images,
        "audio and tensors": compile_audio,
    }
    for name, compile_group in groups.items():
        started = time.perf_counter()
        compile_group()
        show(f"{name}: {time.perf_counter() - started:.1f} s")
    if failures:
        raise StorageError(f"the kernels could not be kept: {failures[0]}", file=str(folder))
    show(f"The kernels are in {folder}. Those for the CPU serve only its kind, {processor()}.")


def _capability(text: str) -> str:
    if not (found := re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)", text.strip().lower())):
        raise UsageError(f"--gpu takes a compute capability, such as 9.0 for an H100, not {text!r}")
    return found[1] + found[2]


def _capabilities_here() -> list[str]:
    try:
        from tfdata.kernels.cuda.runtime import capabilities
    except ImportError:
        return []
    if not (found := capabilities()):
        show("There is no GPU here. To compile for one, name it, as in --gpu 9.0.")
    return found


def _compile_for(capability: str) -> None:
    from tfdata.kernels.cuda.compiler import machine_code, modules

    for module in modules():
        machine_code(module, capability)
