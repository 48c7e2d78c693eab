"""Every operator gives on the GPU what it gives on the CPU."""

import numpy as np
import pytest

from tests.gpu.comparing import assert_devices_agree, run_chunk
from tests.operators.case import Pictures, picture, sample_of
from tests.operators.shared import CASES
from tfdata import audio, image, tensor
from tfdata.core.errors import UsageError
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cuda.backend import CudaBackend
from tfdata.kernels.program import Program
from tfdata.kernels.resample import Axis, Resample

AWKWARD_SIZES = [(1, 1), (1, 300), (300, 1), (2, 3), (101, 67)]


def assert_no_errors(outcomes):
    assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matches_the_cpu(gpu, case):
    samples = case.samples
    awkward = (
        [case.inputs.sample(size=size) for size in AWKWARD_SIZES] if isinstance(case.inputs, Pictures) else []
    )
    outcomes = assert_devices_agree([case.operator], samples + awkward, case.tolerance, seed=5)
    assert_no_errors(outcomes[: len(samples)])


def test_chains_that_differ_between_samples_run_together(gpu):
    chain = [
        image.RandomCrop(p=0.5),
        image.Flip(0.5, 0.5),
        image.Rotate(interpolation="nearest", p=0.5),
        image.Jitter(p=0.5),
        image.Resize(width=31, height=17, interpolation="nearest"),
        image.Convert(layout="CHW"),
    ]
    samples = [{"image": picture(20 + 7 * n, 90 - 3 * n, seed=n)} for n in range(24)]
    assert_no_errors(assert_devices_agree(chain, samples, tolerance=0))


def test_any_strides_and_dtype_may_come_in(gpu):
    values = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    arrays = [values.astype(dtype)[::-1, :, ::2] for dtype in ("?", "i2", "u4", "i8", "f2", "f8")]
    for outcome, array in zip(
        run_chunk([tensor.Transpose((2, 0, 1))], [{"image": a} for a in arrays], "cuda:0"), arrays
    ):
        np.testing.assert_array_equal(outcome["image"], array.transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize("nfft", [1, 2, 30, 400, 512, 521, 2048, 2050, 4096])
def test_spectra_of_any_length_match_numpy(gpu, nfft):
    clip = np.random.default_rng(nfft).normal(size=nfft * 10).astype(np.float32)
    operator = audio.Spectrogram(
        nfft=nfft, window_length=nfft, window_step=nfft, window_fn=[1.0] * nfft, center_windows=False, power=1
    )
    (outcome,) = run_chunk([operator], [sample_of({"audio": clip})], "cuda:0")
    expected = np.abs(np.fft.rfft(clip.reshape(10, nfft).astype(float))).T
    np.testing.assert_allclose(outcome["audio"], expected, rtol=0, atol=1e-5 * expected.max())


def test_a_transform_that_would_take_minutes_is_refused(gpu):
    with pytest.raises(UsageError, match="prime factor"):
        run_chunk(
            [audio.Spectrogram(nfft=65537)], [sample_of({"audio": np.ones(70_000, np.float32)})], "cuda:0"
        )


@pytest.mark.parametrize("filter", ["tent", "cubic", "lanczos", "gaussian", "floor", "round_prefer_floor"])
def test_resampling_at_random_positions_inside_and_outside_the_image(gpu, filter):
    draws, programs = np.random.default_rng(0), []
    for n in range(40):
        source = picture(*draws.integers(1, 40, 2), channels=n % 4 + 1, seed=n)
        axes = [
            Axis(9, draws.uniform(-6, 6), draws.uniform(-9, 40), 1, draws.choice([1, 1.7, 5])) for _ in "yx"
        ]
        primitive = Resample(
            *axes, filter, -0.75, exclude_outside=n % 3 == 0 and filter in ("tent", "gaussian")
        )
        programs.append(
            Program(source, [primitive], *primitive.output(source.shape, source.dtype), "image", n)
        )
    backend = CudaBackend("cuda:0")
    for program, result in zip(programs, backend.download(backend.run(programs, None))):
        np.testing.assert_allclose(result, evaluate(program.source, program.primitives).astype(float), atol=1)
    backend.close()


@pytest.mark.parametrize(
    "policy",
    [image.RandAugment(1), image.RandAugment(1, style="timm"), image.TrivialAugment(interpolation="linear")],
    ids=repr,
)
def test_each_sample_of_a_chunk_takes_its_own_operation(gpu, policy):
    samples = [{"image": picture(30 + n % 7, 150 - n, seed=n) // (1 + n % 2)} for n in range(120)]
    assert_no_errors(assert_devices_agree([policy], samples))


def test_levels_are_measured_over_the_whole_of_a_large_image(gpu):
    pixels = picture(700, 900) // 2 + 40
    pixels[-1, -1] = 3, 250, 9
    for operator in (image.Equalize(), image.AutoContrast(), image.ColorJitter(contrast=(0.1, 0.1))):
        assert_no_errors(assert_devices_agree([operator], [{"image": pixels}]))
