"""The CUDA back end.

A kernel is planned by `kernel(primitive, source, out, planner)`, which asks for launches of the functions in
the `.cu` file of its module. Planning needs no GPU. Only
`runtime` and `nvjpeg` touch one, and they are imported when it is first used.
"""
