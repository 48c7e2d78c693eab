"""The CUDA back end.

The primitive `tfdata.kernels.family.SomeName` is planned by `tfdata.kernels.cuda.family.some_name(primitive,
source, out, planner)`, which asks for launches of the kernels in `family.cu`. Planning needs no GPU. Only
`runtime` and `nvjpeg` touch one, and they are imported when it is first used.
"""
