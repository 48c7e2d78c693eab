"""Random Arrow tables, and what protobuf finds in files."""

import datetime
import decimal
import math

import pytest
from hypothesis import strategies as st
from tfrecord import example_pb2

from tfdata import TFRecordReader

pa = pytest.importorskip("pyarrow")

MOMENTS = st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1))
NUMBERS = {
    **{getattr(pa, f"int{n}")(): st.integers(-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{n}")(): st.integers(0, min(2**n, 2**63) - 1) for n in (8, 16, 32, 64)},
    pa.bool_(): st.booleans(),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(width=32),
}
OTHERS = {
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], st.text(max_size=20)),
    **dict.fromkeys([pa.binary(), pa.large_binary()], st.binary(max_size=200)),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.date32(): st.dates(),
    pa.timestamp("us"): MOMENTS,
    pa.timestamp("us", "Europe/Amsterdam"): st.integers(-(2**52), 2**52),
    pa.time64("us"): st.times(),
    pa.duration("ms"): st.integers(-(10**9), 10**9),
    pa.decimal128(12, 3): st.integers(-(10**11), 10**11).map(lambda n: decimal.Decimal(n).scaleb(-3)),
}
LEAVES = st.sampled_from(list((NUMBERS | OTHERS).items()))


def _lists(pair):
    return pa.list_(pair[0]), st.lists(pair[1], max_size=3)


def _large_lists(pair):
    return pa.large_list(pair[0]), st.lists(pair[1], max_size=3)


def _pairs(pair):
    return pa.list_(pair[0], 2), st.lists(pair[1], min_size=2, max_size=2)


def _structs(pairs):
    kinds, values = zip(*pairs)
    return pa.struct(zip("ab", kinds)), st.fixed_dictionaries(dict(zip("ab", values)))


def _maps(pair):
    entries = st.dictionaries(st.text(max_size=3), pair[1], max_size=2).map(lambda each: list(each.items()))
    return pa.map_(pa.string(), pair[0]), entries


def _around(inner):
    wrapped = [inner.map(wrap) for wrap in (_lists, _large_lists, _pairs, _maps)]
    return st.one_of(*wrapped, st.lists(inner, min_size=1, max_size=2).map(_structs))


COLUMNS = st.one_of(LEAVES, _around(LEAVES), _around(_around(LEAVES)), _around(_around(_around(LEAVES))))


@st.composite
def tables(draw, columns=COLUMNS):
    """With nulls and empty lists, cut into chunks that do not start where their buffers do."""
    count = draw(st.integers(1, 12))
    arrays = {}
    for name in draw(st.lists(st.sampled_from(["n", "é", "two words", "x=1"]), min_size=1, unique=True)):
        kind, values = draw(columns)
        values = values | st.none() if draw(st.booleans()) else values
        array = pa.array(draw(st.lists(values, min_size=count + 1, max_size=count + 1)), kind)[1:]
        if kind == pa.string() and draw(st.booleans()):
            array = array.dictionary_encode()
        cut = draw(st.integers(0, count))
        arrays[name] = pa.chunked_array([array[:cut], array[cut:]])
    return pa.table(arrays)


def comparable(value):
    """So that a NaN equals a NaN."""
    if isinstance(value, dict):
        return {name: comparable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def assert_same(found, wanted):
    assert found.schema.types == wanted.schema.types and found.schema.names == wanted.schema.names
    assert comparable(found.to_pylist()) == comparable(wanted.to_pylist())


def payloads(paths):
    return list(TFRecordReader(paths, record_type="raw"))


def features(paths):
    """For each record, the kind and the values of each feature, by the tfrecord package's messages."""

    def plain(feature):
        kind = feature.WhichOneof("kind")
        return kind, comparable(list(getattr(feature, kind).value)) if kind else None

    records = []
    for message in map(example_pb2.SequenceExample.FromString, payloads(paths)):
        lists = message.feature_lists.feature_list
        steps = {name: list(map(plain, lists[name].feature)) for name in lists}
        records.append({name: plain(each) for name, each in message.context.feature.items()} | steps)
    return records
