"""Turns a run of transformations into steps, fusing the operators among them."""

from collections.abc import Sequence

from tfdata.kernels.program import backend_for
from tfdata.operators.steps import OperatorStep, group_stages, is_fusable
from tfdata.transform.steps import Stage, Step, TransformStep


def fuse(stages: Sequence[Stage], device: str) -> list[Step]:
    """Steps that do the work of `stages`, with their operators on `device`."""
    return [
        OperatorStep(group, backend_for(device)) if is_fusable(group[0]) else TransformStep(group[0])
        for group in group_stages(stages)
    ]
