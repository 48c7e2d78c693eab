import io
import math
import pickle

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tfrecord import example_pb2

from tfdata import TFDataError, TFExample, TFSequenceExample

INT64 = st.integers(-(2**63), 2**63 - 1)
FEATURES = st.one_of(
    st.tuples(st.just("int64"), st.lists(INT64, max_size=5)),
    st.tuples(st.just("float"), st.lists(st.floats(width=32, allow_nan=False), max_size=5)),
    st.tuples(st.just("bytes"), st.lists(st.binary(max_size=200), max_size=3)),
)


@given(st.dictionaries(st.text(max_size=8), FEATURES, max_size=5))
def test_any_features_serialize_as_protobuf_reads_them_in_a_fixed_order(features):
    example, backwards = TFExample(), TFExample()
    for target, items in ((example, features.items()), (backwards, reversed(features.items()))):
        for name, (kind, values) in items:
            getattr(target, f"add_{kind}_list")(name, values)
    assert example.serialize() == backwards.serialize()
    theirs = example_pb2.Example.FromString(example.serialize())
    ours = TFExample.parse(theirs.SerializeToString())
    assert set(theirs.features.feature) == set(ours) == set(features)
    for name, (kind, values) in features.items():
        assert theirs.features.feature[name].WhichOneof("kind") == f"{kind}_list"
        assert list(getattr(theirs.features.feature[name], f"{kind}_list").value) == values
        assert getattr(ours, f"get_{kind}_list")(name) == values


def test_extreme_values_are_exact():
    example = TFExample()
    example.add_int64_list("i", [-1, -(2**63), 2**63 - 1])
    example.add_float_list("f", [math.inf, -math.inf, math.nan])
    example.add_bytes("b", b"ends\0\0")
    example = TFExample.parse(example.serialize())
    assert example.get_int64_list("i") == [-1, -(2**63), 2**63 - 1]
    assert str(example.get_float_list("f")) == "[inf, -inf, nan]"
    assert example.get_bytes("b") == b"ends\0\0"


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, 1.5, math.nan, np.uint64(2**63), "1"])
def test_what_int64_cannot_hold_is_an_error(value):
    with pytest.raises(TFDataError):
        TFExample().add_int64("n", value)


def test_getters_name_what_is_wrong():
    example = TFExample()
    example.add_int64_list("pair", [1, 2])
    assert example.has_feature("pair") and not example.has_feature("other")
    for get, name, message in (
        (example.get_int64, "pair", "expected one value, found 2"),
        (example.get_float_list, "pair", "expected float_list, found int64_list"),
        (example.get_bytes, "other", "missing; the record has 'pair'"),
    ):
        with pytest.raises(TFDataError, match=f"field '{name}'.*{message}"):
            get(name)
    assert list(example) == ["pair"]


def test_features_can_be_set_from_another_package():
    example = TFExample()
    example.set_feature("x", example_pb2.Feature(float_list={"value": [0.5]}))
    assert example.get_float("x") == example.get_feature("x").float_list.value[0] == 0.5


def test_images_round_trip():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    example = TFExample()
    example.add_image("array", pixels)
    example.add_image("pillow", Image.fromarray(pixels))
    assert np.array_equal(example.get_image("array"), pixels) and np.array_equal(
        example.get_image("pillow"), pixels
    )


def test_sequence_examples_match_protobuf_and_survive_pickling():
    sequence = TFSequenceExample()
    sequence.add_bytes("id", "a")
    sequence.add_int64_steps("tokens", [[1, 2], [], [3]])
    theirs = example_pb2.SequenceExample.FromString(pickle.loads(pickle.dumps(sequence)).serialize())
    assert theirs.context.feature["id"].bytes_list.value == [b"a"]
    assert [step.int64_list.value for step in theirs.feature_lists.feature_list["tokens"].feature] == [
        [1, 2],
        [],
        [3],
    ]


def test_get_image_refuses_a_tiff_that_pillow_would_scramble():
    planes = np.arange(3 * 4 * 5, dtype=np.uint16).reshape(3, 4, 5) * 1000
    tifffile.imwrite(file := io.BytesIO(), planes, photometric="rgb", planarconfig="separate")
    example = TFExample()
    example.add_bytes("image", file.getvalue())
    with pytest.raises(TFDataError, match=r"use image\.Decode"):
        example.get_image("image")
