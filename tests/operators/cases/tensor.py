import numpy as np

from tests.operators.case import DTYPES, Case, sample_of
from tfdata import tensor
from tfdata.operators import Entry, Uniform


def arrays(shape, layout=None, **entries):
    values = np.random.default_rng(0).uniform(0, 120, shape)
    dtypes = (*DTYPES, "int32", "int64", "float64")
    return [sample_of({"image": values.astype(dtype), **entries}, layout=layout) for dtype in dtypes]


BLOCKS = arrays((5, 6, 7))
VOLUMES = arrays((5, 6, 7, 3), "DHWC") + arrays((2, 5, 6, 7), "CDHW") + BLOCKS
ROWS = arrays((5, 6, 7), row=np.linspace(-3, 3, 7), number=2.5, start=[1, 2])

CASES = [
    Case(tensor.Copy(), BLOCKS + arrays(())),
    Case(tensor.Nop(), BLOCKS),
    Case(tensor.Transpose((2, 0, 1)), BLOCKS, bad=[{"axes": (0, 0, 1)}, {"axes": (0.5, 1)}]),
    Case(tensor.Reshape((-1, 7)), BLOCKS, bad=[{"shape": (-1, -1)}, {"shape": (-2, 3)}, {"layout": "HWC"}]),
    Case(
        tensor.SequenceRearrange((4, 0, 0, 2)),
        arrays((5, 6, 7, 3), "FHWC") + BLOCKS,
        bad=[{"new_order": ()}, {"new_order": (0, -1)}],
    ),
    Case(
        tensor.Slice((1, Uniform(0, 3)), (3, 2)),
        BLOCKS,
        bad=[{"shape": (3,)}, {"shape": (3, -1)}, {"anchor": (0.5, 1)}, {"policy": "wrap"}, {"axes": 1}],
    ),
    Case(tensor.Slice((-2, 4), (4, 6), (0, 2), "pad", 9), BLOCKS, bad=[{"anchor_fraction": (0, 1)}]),
    Case(tensor.Slice(Entry("start"), (9, 2), policy="trim_to_shape"), ROWS),
    Case(
        tensor.SliceVoxel((1, 2, -1, 4, 9, 3)),
        VOLUMES,
        bad=[{"roi": (1, 2, 3, 4)}, {"roi": (0, 0, 0, 1, 0, 1)}, {"format": "xywh"}],
    ),
    Case(tensor.FlipVoxel(0.5, 0.5, 0.5), VOLUMES, bad=[{"depth": 2}, {"roi": (1, 2, 3)}]),
    Case(tensor.TensorMulScalar((-3, 3)), BLOCKS + arrays(()) + arrays((9,)), "float32", tolerance=1e-4),
    Case(tensor.TensorAddTensor("row"), ROWS, "float32", bad=[{"out": "row"}], tolerance=1e-4),
    Case(tensor.TensorAddTensor("number"), ROWS, "float32", tolerance=1e-4),
    Case(tensor.Normalize(), BLOCKS, "float32", bad=[{"std": 0}, {"mean": [[1], [2, 3]]}], tolerance=1e-4),
    Case(tensor.Normalize(1, scale=2, shift=(0, 1)), BLOCKS, "float32", tolerance=1e-4),
    Case(tensor.Normalize((0, 2), mean=np.arange(6)), BLOCKS, "float32", tolerance=1e-4),
    Case(tensor.Normalize(std=np.arange(1, 8)), BLOCKS, "float32", tolerance=1e-4),
    Case(tensor.UniformDistribution(), BLOCKS[:1], "float32", bad=[{"low": 1}, {"high": 1e39}]),
    Case(tensor.NormalDistribution(), BLOCKS[:1], "float32", bad=[{"std": -1}]),
]
