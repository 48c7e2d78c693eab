"""The few primitives that touch pixels and samples.

Each module here describes a family of primitives as plain data. `cpu/` and `cuda/` implement them.
"""
