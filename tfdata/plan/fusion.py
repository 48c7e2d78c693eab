"""Turns a run of operators into as few steps as will do their work."""

from collections.abc import Sequence

from tfdata.core.step import Step
from tfdata.kernels.cpu.backend import CpuBackend
from tfdata.operators.steps import OperatorStep, group_stages, is_fusable
from tfdata.transform.stages import Named
from tfdata.transform.steps import step_for


def fuse(stages: Sequence[Named], device: str) -> list[Step]:
    """Steps that do the work of `stages`, with their operators on `device`."""
    return [
        _operator_step(group, device) if is_fusable(group[0]) else step_for(group[0])
        for group in group_stages(stages)
    ]


def _operator_step(stages: Sequence[Named], device: str) -> Step:
    if device == "cpu":
        return OperatorStep(stages, CpuBackend())
    from tfdata.runtime.cuda.steps import GpuStep

    return GpuStep(stages, device)
