import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tfrecord import example_pb2

from tests.helpers import example_bytes, framed
from tfdata import FeatureType, Field, Pipeline, TFDataError, TFExample
from tfdata.transform import SamplesToTFExample, TFExamplesToSamples

INT64, INT64_LIST, FLOAT32_LIST = FeatureType.INT64, FeatureType.INT64_LIST, FeatureType.FLOAT32_LIST


def stored(value, type=None, **options):
    """The kind and values that protobuf finds for one entry."""
    [example] = SamplesToTFExample([{"x": value}], type and {"x": type}, **options)
    feature = example_pb2.Example.FromString(example.serialize()).features.feature["x"]
    kind = feature.WhichOneof("kind")
    return kind.removesuffix("_list"), list(getattr(feature, kind).value)


def loaded(type, **features):
    return TFExamplesToSamples([TFExample.parse(example_bytes(**features))], {"x": type}).read()["x"]


def test_an_entry_without_a_type_becomes_bytes():
    assert stored(b"\xff") == ("bytes", [b"\xff"])
    assert stored("é") == ("bytes", ["é".encode()])
    assert stored(3) == ("bytes", [b"3"])
    assert json.loads(stored({"a": [1, None]})[1][0]) == {"a": [1, None]}
    assert np.load(io.BytesIO(stored(np.eye(2, dtype="f2"))[1][0])).tolist() == [[1, 0], [0, 1]]


def test_infer_makes_number_features():
    found = [
        stored(value, infer=True) for value in (3, True, np.float32(0.5), [1, 2], [1, 0.5], np.arange(2), "3")
    ]
    assert found == [
        ("int64", [3]),
        ("int64", [1]),
        ("float", [0.5]),
        ("int64", [1, 2]),
        ("float", [1, 0.5]),
        ("int64", [0, 1]),
        ("bytes", [b"3"]),
    ]


@pytest.mark.parametrize(
    "value, type, expected",
    [
        (b"486\n", INT64, [486]),
        (b"\xef\xbb\xbf 007\r\n", INT64, [7]),
        (b"9223372036854775807", INT64, [2**63 - 1]),
        (b"1e3", INT64, [1000]),
        (b"[1, 2]", INT64_LIST, [1, 2]),
        (b"1 2\n3", INT64_LIST, [1, 2, 3]),
        (b"0.5, -2", FLOAT32_LIST, [0.5, -2]),
        (b"", INT64_LIST, []),
        (b"\1\0\2\0", Field(INT64_LIST, dtype="uint16", encoding="raw"), [1, 2]),
        (b"[[1], [2]]", Field(INT64_LIST, encoding="json"), [1, 2]),
    ],
)
def test_bytes_declared_as_numbers(value, type, expected):
    assert stored(value, type)[1] == expected


@pytest.mark.parametrize(
    "value", [b"cat", b"\xe6\x03", b"1.5", 1.5, 2**63, b"9223372036854775808", b"1 2", b"", b"1_0"]
)
def test_what_is_not_one_int64_is_an_error_that_names_the_field(value):
    with pytest.raises(TFDataError, match="record 0, field 'x'"):
        stored(value, INT64)


def test_shape_comes_from_the_type_and_never_from_the_count():
    assert loaded(INT64, x=[7]) == 7
    assert loaded(INT64_LIST, x=[7]).tolist() == loaded("int", x=[7]).tolist() == [7]
    assert loaded(Field(INT64, shape=(None, 2)), x=[1, 2]).tolist() == [[1, 2]]
    assert (loaded(FeatureType.TEXT, x=["é".encode()]), loaded(FeatureType.BYTES_LIST, x=[b"a"])) == (
        "é",
        [b"a"],
    )
    assert list(TFExamplesToSamples([TFExample.parse(example_bytes(x=[7], y=[b"a"]))])) == [
        {"x": [7], "y": [b"a"]}
    ]
    with pytest.raises(TFDataError, match="one value, but there are 2"):
        loaded(INT64, x=[1, 2])


def test_an_absent_feature_needs_a_default_in_reading_and_stays_absent_in_writing():
    with pytest.raises(TFDataError, match=r"field 'x'.*missing; the record has 'y'"):
        loaded(INT64, y=[1])
    assert loaded(Field(INT64, default=-1), y=[1]) == -1
    assert list(SamplesToTFExample([{"y": b""}], {"x": Field(INT64, default=-1)}).read()) == ["y"]


def test_the_four_kinds_of_nothing_each_round_trip():
    theirs = example_pb2.Example()
    theirs.features.feature["empty list"].int64_list.SetInParent()
    theirs.features.feature["no kind"].SetInParent()
    theirs.features.feature["empty bytes"].bytes_list.value.append(b"")
    example = TFExample.parse(theirs.SerializeToString())
    [again] = SamplesToTFExample(TFExamplesToSamples([example]))
    assert example_pb2.Example.FromString(again.serialize()) == theirs
    types = {name: Field(INT64_LIST, default=[9]) for name in ("empty list", "no kind", "absent")}
    sample = TFExamplesToSamples([example], types).read()
    assert {name: value.tolist() for name, value in sample.items()} == {
        "empty list": [],
        "no kind": [9],
        "absent": [9],
    }


def test_an_npy_entry_cannot_run_pickle():
    pickled = io.BytesIO()
    np.save(pickled, np.array([print], object), allow_pickle=True)
    with pytest.raises(TFDataError, match="not valid npy"):
        loaded(Field(FeatureType.BYTES, encoding="npy"), x=[pickled.getvalue()])


VALUES = [
    st.binary(max_size=300),
    st.text(max_size=5),
    st.integers(-9, 9),
    st.lists(st.integers(0, 9), max_size=2),
]
COLUMNS = st.sampled_from([*VALUES, st.one_of(VALUES)])


@given(st.data(), st.booleans())
def test_converting_in_bulk_gives_the_bytes_of_converting_one_by_one(data, infer):
    # With `infer`, a whole output settles the kind of an empty list, and refuses mixed kinds.
    kinds = st.sampled_from([*VALUES[:-1], VALUES[-1].filter(len)]) if infer else COLUMNS
    columns = data.draw(st.dictionaries(st.sampled_from("abc"), kinds))
    label = st.integers(0, 999).map(b"%d".__mod__) | data.draw(st.sampled_from([st.nothing(), st.none()]))
    samples = data.draw(st.lists(st.fixed_dictionaries({**columns, "cls": label}), min_size=20, max_size=20))
    with tempfile.TemporaryDirectory() as folder:
        Pipeline.from_samples(samples).to_examples({"cls": INT64}, infer=infer).write_tfrecord(
            f"{folder}/out", workers=0
        )
        singly = SamplesToTFExample(samples, {"cls": INT64}, infer=infer)
        assert Path(folder, "out").read_bytes() == framed(*(example.serialize() for example in singly))
