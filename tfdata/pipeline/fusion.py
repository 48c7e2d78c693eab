"""Turns a run of transformations into steps, fusing the operators among them."""

from collections.abc import Sequence

from tfdata.kernels.cpu import CpuBackend
from tfdata.operators.steps import OperatorStep, group_stages, is_fusable
from tfdata.transform.steps import Stage, Step, TransformStep


def fuse(stages: Sequence[Stage], device: str) -> list[Step]:
    """Steps that do the work of `stages`, with their operators on `device`."""
    return [
        _operator_step(group, device) if is_fusable(group[0]) else TransformStep(group[0])
        for group in group_stages(stages)
    ]


def _operator_step(stages: Sequence[Stage], device: str) -> Step:
    if device == "cpu":
        return OperatorStep(stages, CpuBackend())
    from tfdata.pipeline.gpu import GpuStep

    return GpuStep(stages, device)
