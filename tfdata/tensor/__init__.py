"""Operators on arrays with any number of axes. Like image operators, they work on "image" by default.

Those that move elements keep the dtype, and those that do arithmetic give float32.

>>> tensor.Transpose((2, 0, 1))(np.zeros((4, 6, 3), np.uint8)).shape
(3, 4, 6)
"""

from tfdata.tensor.arithmetic import Normalize, TensorAddTensor, TensorMulScalar
from tfdata.tensor.distributions import NormalDistribution, UniformDistribution
from tfdata.tensor.shapes import Copy, Nop, Reshape, SequenceRearrange, Transpose
from tfdata.tensor.slices import Slice
from tfdata.tensor.voxels import FlipVoxel, SliceVoxel

__all__ = [
    "Copy",
    "FlipVoxel",
    "Nop",
    "NormalDistribution",
    "Normalize",
    "Reshape",
    "SequenceRearrange",
    "Slice",
    "SliceVoxel",
    "TensorAddTensor",
    "TensorMulScalar",
    "Transpose",
    "UniformDistribution",
]
