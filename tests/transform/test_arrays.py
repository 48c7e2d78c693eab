"""NumPy arrays come back from a declared Field bit for bit."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tfdata import FeatureType, Field, Pipeline, TFDataError

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
DTYPES = (
    arrays.scalar_dtypes()
    | arrays.byte_string_dtypes(max_len=3)
    | arrays.unicode_string_dtypes(max_len=3)
    | arrays.array_dtypes(max_size=2, allow_subarrays=True)
    | st.sampled_from([np.dtype(np.longdouble), np.dtype("V3")])
)


def read_back(values, field):
    file = io.BytesIO()
    Pipeline.from_samples([{"x": value} for value in values]).to_examples({"x": field}).write_tfrecord(
        file, workers=0
    )
    return Pipeline.from_tfrecord(io.BytesIO(file.getvalue())).to_samples({"x": field})


def random_bits(dtype, shape):
    """Unlike drawn values, these include NaNs with payloads."""
    data = np.random.default_rng(0).bytes(dtype.itemsize * int(np.prod(shape)))
    return np.frombuffer(data, dtype).reshape(shape)


def assert_same(found, array):
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@given(DTYPES, SHAPES, st.booleans())
def test_any_array_as_npy(dtype, shape, transposed):
    array = random_bits(dtype, shape).T if transposed else random_bits(dtype, shape)
    assert_same(read_back([array], Field(FeatureType.BYTES, encoding="npy"))[0]["x"], array)


@given(DTYPES, SHAPES, st.booleans())
def test_any_array_as_raw_bytes(dtype, shape, transposed):
    array = random_bits(dtype, shape).T if transposed else random_bits(dtype, shape)
    assert_same(read_back([array], Field(FeatureType.BYTES, array.shape, dtype))[0]["x"], array)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "int64", "float16", "float32"])
def test_arrays_as_number_lists_singly_and_in_batches(dtype):
    if dtype.startswith("float"):
        kind, limits = FeatureType.FLOAT32_LIST, np.finfo(dtype)
        values = [limits.min, limits.smallest_subnormal, -0.0, np.inf, np.nan, 1]
    else:
        kind = FeatureType.INT64_LIST
        values = [0, 1] * 3 if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max] * 3
    array = np.array(values, dtype).reshape(3, 2)
    stored = read_back([array, array[:0], array[:1]], Field(kind, (None, 2), dtype))
    for sample, rows in zip(stored, (3, 0, 1), strict=True):
        assert_same(sample["x"], array[:rows])
    (batch,) = stored.batch(3)
    assert_same(batch["x"][0], array)


@pytest.mark.parametrize(
    ("array", "field"),
    [
        (np.array([0.1]), Field(FeatureType.BYTES, dtype="float32")),
        (np.array([2**63], np.uint64), Field(FeatureType.INT64_LIST, dtype="uint64")),
        (np.zeros((3, 2)), Field(FeatureType.BYTES, (2, 3), "float64")),
        (np.array([{}]), Field(FeatureType.BYTES, encoding="npy")),
    ],
)
def test_what_would_not_come_back_is_refused(array, field):
    with pytest.raises(TFDataError, match="field 'x'"):
        read_back([array], field)
