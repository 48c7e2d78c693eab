"""The CUDA back end.

A kernel is scheduled by `kernel(primitive, source, out, scheduler)`, which asks for launches of the
functions in the `.cu` file of its module. Scheduling needs no GPU. Only `runtime` touches one, and it is
imported when that is first used.
"""
