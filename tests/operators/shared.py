"""The cases of every operator, and the way to run them on a device.

Each file in `cases/` has a list `CASES` for one family.
"""

from collections import Counter
from importlib import import_module
from pathlib import Path

from tfdata.core import Sample
from tfdata.core.step import StepContext
from tfdata.core.table import Table
from tfdata.plan.fusion import fuse
from tfdata.transform.stages import name_stages

CASES = [
    case
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
    for case in import_module(f"tests.operators.cases.{path.stem}").CASES
]


def run(operators, sample, device="cpu", seed=0):
    """The sample after the operators, fused as a pipeline would fuse them, with its arrays on the host."""
    outcome = sample if isinstance(sample, Sample) else Sample(sample)
    for step in fuse(name_stages(operators, Counter()), device):
        try:
            (outcome,) = step.run(Table.of([outcome]), StepContext(seed)).rows()
            if isinstance(outcome, Exception):
                raise outcome
            on_device = {
                name for name, value in outcome.items() if hasattr(value, "__cuda_array_interface__")
            }
            outcome.update({name: outcome[name].get() for name in on_device})
        finally:
            step.close()
    return outcome
