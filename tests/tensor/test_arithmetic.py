import numpy as np
import pytest
from scipy import stats

from tests.operators.dali import dali
from tests.operators.shared import run
from tfdata import tensor
from tfdata.core import Random, Sample, TFDataError
from tfdata.operators import Entry
from tfdata.transform import SampleTransformer

VALUES = np.random.default_rng(0).normal(50, 20, (7, 150, 3)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "float16", "float32", "float64", "bool"])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[2], np.s_[::2, ::-1], np.s_[:0], np.s_[1, 2, 0]], ids=str)
def test_multiplying_gives_unclamped_float32(dtype, index):
    values = np.abs(VALUES).astype(dtype)[index]
    expected = np.asarray(values.astype(np.float32) * np.float32(-7.5))
    np.testing.assert_array_equal(tensor.TensorMulScalar(-7.5)(values), expected, strict=True)


@pytest.mark.parametrize("other", [2.5, [2.5], [1, 2, 3], VALUES[:, :1], VALUES])
def test_adding_broadcasts(other):
    found = tensor.TensorAddTensor("other")(VALUES, other=other)
    np.testing.assert_array_equal(found, VALUES + np.float32(other), strict=True)


def test_adding_bytes_does_not_wrap_and_each_sample_of_a_batch_has_its_number():
    found = tensor.TensorAddTensor("other")(np.uint8([[200], [250]]), layout="NT", other=np.uint8([100, 10]))
    assert found.tolist() == [[300], [260]]


def test_an_addend_that_does_not_fit_is_named():
    with pytest.raises(TFDataError, match=r"'other'.*\(2,\) does not broadcast to \(7, 150, 3\)"):
        tensor.TensorAddTensor("other")(VALUES, other=[1, 2])


@pytest.mark.parametrize("axes", [None, (), 0, 1, -1, (0, 1), (1, 2), (2, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_normalize_is_scipys_z_score(axes, dtype):
    values = VALUES.astype(dtype)
    expected = 2 * stats.zscore(values.astype(float), axis=None if axes == () else axes) + 1
    found = tensor.Normalize(axes, scale=2, shift=1)(values)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("given", [{}, {"mean": 40}, {"std": 3}], ids=str)
def test_normalize_computes_what_is_not_given_as_dali_does(given):
    theirs = {name.replace("std", "stddev"): value for name, value in given.items()}
    expected = dali(lambda fn, x: fn.normalize(x, axes=(1,), **theirs), VALUES)
    np.testing.assert_allclose(tensor.Normalize(1, **given)(VALUES), expected, atol=2e-5)


def test_given_statistics_have_the_shape_of_the_other_axes_or_broadcast():
    square, mean = VALUES[:, :7, 0], np.arange(7, dtype=np.float32)
    np.testing.assert_array_equal(tensor.Normalize(1, mean, 1)(square), square - mean[:, None])
    np.testing.assert_array_equal(tensor.Normalize(mean=mean, std=1)(square), square - mean)
    with pytest.raises(TFDataError, match=r"mean has the shape \(7,\)"):
        tensor.Normalize(mean=mean)(VALUES)


@pytest.mark.parametrize("axes", [None, (0, 2)])
def test_equal_values_normalize_to_the_shift(axes):
    assert (tensor.Normalize(axes, shift=3)(np.full((33, 5, 1001), 0.1, np.float32)) == 3).all()


def test_a_large_offset_does_not_drown_the_deviation():
    values = 1e6 + np.tile(np.float32([-1, 1]), 50_000)
    np.testing.assert_array_equal(tensor.Normalize()(values), values - 1e6)


def draws(*operators):
    return list(SampleTransformer([{}] * 1000, *operators, seed=1))


def test_the_distributions_pass_the_kolmogorov_smirnov_test_and_are_independent():
    samples = draws(
        tensor.UniformDistribution(2, 5, out="a"),
        tensor.UniformDistribution(out="b"),
        tensor.NormalDistribution(10, 3, out="c"),
    )
    a, b, c = (np.array([sample[name] for sample in samples]) for name in "abc")
    assert a.dtype == c.dtype == np.float32
    assert stats.kstest(a, stats.uniform(2, 3).cdf).pvalue > 0.001
    assert stats.kstest(b, stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.kstest(c, stats.norm(10, 3).cdf).pvalue > 0.001
    assert stats.pearsonr(a, b).pvalue > 0.001


def test_rounding_never_takes_a_uniform_draw_to_its_top():
    class Highest(Random):
        def bits(self):
            return 2**64 - 1

    assert tensor.UniformDistribution(0, 1).transform_random(Sample(), Highest(0))["random"] < 1


def test_a_draw_serves_later_operators():
    operators = [
        tensor.Copy(),
        tensor.NormalDistribution(out="z"),
        tensor.TensorMulScalar(Entry("z")),
        tensor.TensorAddTensor("z"),
    ]
    found = run(operators, {"image": VALUES})
    np.testing.assert_array_equal(found["image"], VALUES * found["z"] + found["z"])
