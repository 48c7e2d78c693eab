"""Choosing between the CPU's and the GPU's way of doing one thing. Nothing of the GPU's is loaded unasked."""

from tfdata.runtime.collate import Collate
from tfdata.runtime.options import Ending


def collate_on(device: str, collate: Collate, ending: Ending = "anywhere") -> Collate:
    if device == "cpu":
        return collate
    from tfdata.runtime.cuda.collate import GpuCollate

    return GpuCollate(collate, device, ending)
