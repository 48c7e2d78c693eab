"""Running operators on both devices, and comparing what they give."""

from collections import Counter

import numpy as np

from tfdata.core import Sample
from tfdata.core.columns import is_on_gpu
from tfdata.core.origin import Origin
from tfdata.core.step import StepContext
from tfdata.core.table import Table
from tfdata.plan.node import Needs
from tfdata.plan.rewrites import build_steps
from tfdata.runtime.options import RunOptions
from tfdata.transform.stages import name_stages
from tfdata.transform.steps import step_for


def run_chunk(operators, samples, device, seed=0):
    """The outcomes of `samples`, which go through the operators together, with their arrays on the host."""
    outcomes = [sample.copy() if isinstance(sample, Sample) else Sample(sample) for sample in samples]
    for record, sample in enumerate(outcomes):
        sample.origin = Origin(0, record)
    asked = list(map(step_for, name_stages(operators, Counter())))
    for step in build_steps(asked, None, None, Needs(RunOptions(device=device), "host"))[0]:
        try:
            outcomes = step.run(Table.of(outcomes), StepContext(seed)).rows()
        finally:
            step.close()
    return outcomes


def fetched(batch):
    return {name: value.get() if is_on_gpu(value) else value for name, value in batch.items()}


def one_level(array, normalization):
    """A 255th of the range of an image. Where nothing says what that is, it is the range of its values."""
    if array.dtype.kind != "f":
        return 257 if array.dtype == np.uint16 else 1
    spread = max(1, float(np.nanmax(array)) - float(np.nanmin(array))) if array.size else 1
    return (1 / min(normalization[0]) if normalization else spread / 255) + float(
        np.spacing(np.abs(array).max(initial=0))
    )


def assert_alike(found, expected, tolerance=None):
    """For two outcomes or batches. `tolerance` is absolute, and one level by default."""
    if isinstance(expected, Exception):
        assert (type(found), str(found)) == (type(expected), str(expected))
        return
    assert not isinstance(found, Exception), found
    assert list(found) == list(expected)
    assert getattr(found, "info", None) == getattr(expected, "info", None)
    for name, wanted in expected.items():
        value = found[name]
        if not isinstance(wanted, np.ndarray):
            assert value == wanted, name
            continue
        assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), name
        normalization = expected.info_of(name).normalization if isinstance(expected, Sample) else None
        is_exact = wanted.dtype.kind != "f" and wanted.dtype.itemsize > 2
        atol = 0 if is_exact else one_level(wanted, normalization) if tolerance is None else tolerance
        np.testing.assert_allclose(value.astype(float), wanted.astype(float), rtol=0, atol=atol, err_msg=name)


def assert_devices_agree(operators, samples, tolerance=None, seed=0):
    on_gpu, on_cpu = (run_chunk(operators, samples, device, seed) for device in ("cuda:0", "cpu"))
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert_alike(found, expected, tolerance)
    return on_gpu
