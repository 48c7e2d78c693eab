"""The CPU back end.

A kernel is called as `kernel(primitive, source, out)`. `out` is `None`, or an unset contiguous array that the
kernel may fill and return. A kernel may also return a view of `source`.
"""
