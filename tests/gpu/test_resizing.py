"""Pillow's resizing, and images of many channels, on the GPU."""

import numpy as np
import pytest

from tests.gpu.comparing import assert_devices_agree
from tests.image.test_many_channels import FORMS, OPERATORS
from tests.operators.case import Pictures, picture
from tfdata import image
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cuda.backend import CudaBackend
from tfdata.kernels.program import Program
from tfdata.kernels.resample import Axis, Resample
from tfdata.operators import Entry


def assert_results_agree(operators, samples, tolerance=None):
    outcomes = assert_devices_agree(operators, samples, tolerance)
    assert [each for each in outcomes if isinstance(each, Exception)] == []


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_pillows_filters_give_the_very_bytes_of_the_cpu(gpu, interpolation):
    draws = np.random.default_rng(0)
    resize = image.Resize(height=(1, 90), width=(1, 90), interpolation=interpolation)
    samples = [
        {"image": draws.integers(0, 2, (*draws.integers(1, 90, 2), 3), np.uint8) * 255} for _ in range(60)
    ]
    samples.append(Pictures().sample(layout="FCHW"))
    assert_results_agree([resize], samples, 0)
    assert_results_agree(
        [resize, image.Crop(), image.Flip(0.5, 0.5), image.Normalize(100, 2, "CHW")], samples, 0
    )


@pytest.mark.parametrize("filter", ["tent", "cubic", "lanczos", "gaussian"])
def test_fixed_point_is_near_floating_point_inside_and_outside_the_image(gpu, filter):
    draws, programs = np.random.default_rng(0), []
    for n in range(40):
        # Greys leave room for what a filter overshoots, which only fixed point would clamp halfway.
        source = picture(*draws.integers(1, 40, 2), channels=n % 6 + 1, seed=n) // 2 + 64
        axes = [
            Axis(9, draws.uniform(-6, 6), draws.uniform(-9, 40), 1, draws.choice([1, 1.7, 5])) for _ in "yx"
        ]
        excludes = n % 3 == 0 and filter in ("tent", "gaussian")
        primitive = Resample(*axes, filter, -0.75, excludes, first_pass=("across", "down")[n % 2])
        programs.append(
            Program(source, [primitive], *primitive.output(source.shape, source.dtype), "image", n)
        )
    backend = CudaBackend("cuda:0")
    for (source, (primitive,), *_), result in zip(programs, backend.download(backend.run(programs, None))):
        expected = evaluate(source.astype(np.float32), [primitive])
        for found in result, evaluate(source, [primitive]):
            np.testing.assert_allclose(found, expected, atol=1.3)
    backend.close()


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_any_number_of_channels(gpu, operator):
    assert_results_agree(
        [operator], [Pictures().sample(dtype, channels, layout) for channels, dtype, layout in FORMS]
    )


def test_each_image_of_a_batch_has_its_own_mean_for_each_of_many_channels(gpu):
    samples = [Pictures(entries={"mean": np.arange(18) * 5 + 20 * n}).sample(channels=18) for n in range(4)]
    assert_results_agree([image.Resize(20), image.Normalize(Entry("mean"), 40, "CHW")], samples)
