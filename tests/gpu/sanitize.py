"""Launches every kernel, for `compute-sanitizer --tool memcheck python -m tests.gpu.sanitize`.

Blocks are neither rounded up nor reused here, since the tool sees only the bounds of whole allocations.
"""

import re
from pathlib import Path

from tests.gpu.comparing import run_chunk
from tests.gpu.test_decoding import DAMAGED, FOR_THE_GPU, mutations, samples_of
from tests.gpu.test_operators import AWKWARD_SIZES
from tests.operators.case import Pictures, picture, sample_of
from tests.operators.shared import CASES
from tfdata import audio, image
from tfdata.kernels.cuda import memory, runtime


def main():
    launched, launch = set(), runtime.CudaStream.launch

    def noting(stream, what, tables):
        launched.add(what.name)
        launch(stream, what, tables)

    def take(pool, size):
        owner = pool._allocate(max(size, 1))
        return memory.Allocation(owner.ptr, size, owner)

    runtime.CudaStream.launch, memory.Pool.take = noting, take
    for case in CASES:
        run_chunk([case.operator], case.samples, "cuda:0")
        for size in AWKWARD_SIZES[:4] if isinstance(case.inputs, Pictures) else ():
            run_chunk([case.operator], [case.inputs.sample(size=size)], "cuda:0")
    clip = sample_of({"audio": picture(100, 100, 1).ravel().astype("float32")})
    run_chunk([audio.Spectrogram(nfft=2050)], [clip], "cuda:0")
    files = [*FOR_THE_GPU.values(), *DAMAGED.values()] * 4
    files += [file for name in ("420", "restart unevenly") for file in mutations(FOR_THE_GPU[name], 60)]
    for decoder in (image.Decode(max_pixels=10**6), image.DecodeRandomCrop(max_pixels=10**6)):
        run_chunk([decoder], samples_of(files), "cuda:0")
    sources = "".join(path.read_text() for path in Path(runtime.__file__).parent.glob("*.cu"))
    assert launched == set(re.findall(r"^KERNEL\((\w+)", sources, re.MULTILINE)), launched
    print(f"launched all {len(launched)} kernels")


if __name__ == "__main__":
    main()
