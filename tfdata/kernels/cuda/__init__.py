"""The CUDA back end.

A kernel is scheduled by `kernel(primitive, source, out, scheduler)`, which asks for launches of the
functions in the `.cu` file of its module. Scheduling needs no GPU. Only `runtime` and `nvjpeg` touch one,
and they are imported when it is first used.
"""
