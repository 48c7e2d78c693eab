"""The column parser against protobuf, which the record-by-record path uses."""

import io
import os
import random
import struct
from contextlib import nullcontext, suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tfrecord import example_pb2

from benchmarks.stages_table import chains
from tests.helpers import example_bytes, framed, write
from tests.oracles import in_new_process
from tests.pipeline.plans import plain
from tfdata import FeatureType, Field, Pipeline, Skip, StorageError, TFRecordReader
from tfdata.core.policy import SkipLimitError
from tfdata.core.samples import Samples
from tfdata.formats.tfrecord.column_parser import ColumnParser
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.formats.tfrecord.spans import Scattered, Spans
from tfdata.selection import ByKey, ByPrefix
from tfdata.transform import ID, ExampleSelections, Rename, TFExamplesToSamples

CHAINS = chains()
TYPES = {
    "n": Field(FeatureType.INT64, default=-1),
    "ints": Field(FeatureType.INT64_LIST, default=[]),
    "pair": Field(FeatureType.FLOAT32, shape=(2,), default=0.5),
    "floats": Field(FeatureType.FLOAT32_LIST, default=[9]),
    "b": Field(FeatureType.BYTES, default=b"none"),
    "words": Field(FeatureType.TEXT_LIST, default=[]),
}


def varint(value, padding=0):
    value, groups = value % 2**64, []
    while value or not groups:
        value, group = divmod(value, 128)
        groups.append(group)
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


class Speller:
    """Writes one Example in any of the ways that the wire format allows."""

    def __init__(self, draws):
        self.draws = draws
        self.oddness = draws.choice([0, 0.1, 0.4])

    def odd(self):
        return self.draws.random() < self.oddness

    def field(self, number, body):
        return self.unknown() + varint(number << 3 | 2, self.odd()) + varint(len(body), self.odd()) + body

    def unknown(self):
        fields = [b"\x48\x01", b"\x51" + bytes(8), b"\x5a\x02hi", b"\x65" + bytes(4), b"\x6b\x08\x01\x6c"]
        return self.draws.choice(fields) if self.odd() and self.odd() else b""

    def runs(self, items):
        cut = self.draws.randint(0, len(items))
        return [items[:cut], items[cut:]] if self.odd() else [items]

    def numbers(self, encoded, tag):
        runs = self.runs(encoded)
        return b"".join(
            b"".join(tag + v for v in run) if self.odd() else self.field(1, b"".join(run)) for run in runs
        )

    def feature(self, kind, values):
        overridden = self.field(kind % 3 + 1, b"") if self.odd() else b""
        lists = {
            1: lambda run: b"".join(self.field(1, value) for value in run),
            2: lambda run: self.numbers([struct.pack("<f", value) for value in run], b"\x0d"),
            3: lambda run: self.numbers([varint(value, self.odd()) for value in run], b"\x08"),
        }
        return overridden + b"".join(self.field(kind, lists[kind](run)) for run in self.runs(values))

    def entry(self, name):
        draws, count = self.draws, self.draws.randint(0, 4)
        ints = [draws.choice([0, 1, 300, -1, 2**63 - 1, -(2**63)]) for _ in range(4)]
        floats = [draws.choice([0.0, -1.5, float("inf"), 0.25]) for _ in range(4)]
        kind, values = {
            "n": (3, ints[:1]),
            "ints": (3, ints[:count]),
            "pair": (2, floats[:2]),
            "floats": (2, floats[:count]),
            "b": (1, [draws.randbytes(count * 50)]),
            "words": (1, ["é".encode(), b"", b"a\0"][:count]),
            "nx": (3, ints),
        }[name]
        halves = [b"\x0a" + varint(len(name)) + name.encode()]
        feature = b"" if self.odd() and self.odd() else self.feature(kind, values)
        halves.insert(not self.odd(), b"\x12" + varint(len(feature), self.odd()) + feature)
        return self.field(1, b"".join(halves))

    def example(self):
        names = self.draws.choices([*TYPES, "nx"], k=self.draws.randint(0, 9))
        return b"".join(self.field(1, b"".join(run)) for run in self.runs(list(map(self.entry, names))))


def without_the_column_parser():
    return mock.patch("tfdata.plan.rewrites.why_unparsable", return_value="this is a test")


def parsed(data, types=TYPES, columns=True, size=5, **options):
    pipeline, skip = Pipeline.from_tfrecord(io.BytesIO(data), **options).to_samples(types), Skip()
    batches = []
    with suppress(SkipLimitError):  # Every record was bad, which `skip` tells too.
        with nullcontext() if columns else without_the_column_parser():
            run = pipeline.batch(size).run(on_error=skip, workers=0)
        batches += run
    assert any("column parser" in name for name in run.stats()) == (columns and bool(data))
    dtypes = [{name: getattr(column, "dtype", None) for name, column in batch.items()} for batch in batches]
    return (
        list(map(plain, batches)),
        dtypes,
        [(error.record, error.field, error.reason) for error in skip.errors],
    )


def by_protobuf(payload):
    features = example_pb2.Example.FromString(payload).features.feature
    row = {"n": [-1], "ints": [], "pair": [0.5, 0.5], "floats": [9], "b": [b"none"], "words": []}
    for name in row.keys() & features.keys():
        if kind := features[name].WhichOneof("kind"):
            row[name] = list(getattr(features[name], kind).value)
    return row


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_any_valid_encoding_gives_what_protobuf_gives(seed):
    draws = random.Random(seed)
    payloads = [Speller(draws).example() for _ in range(12)]
    [batch], _, errors = parsed(framed(*payloads), size=12)
    rows = [
        {
            "n": [batch["n"][i]],
            "pair": batch["pair"][i],
            "b": [batch["b"][i]],
            "words": [word.encode() for word in batch["words"][i]],
            **{name: batch[name][i][: batch[f"{name}__length"][i]] for name in ("ints", "floats")},
        }
        for i in range(12)
    ]
    assert not errors and rows == list(map(by_protobuf, payloads))
    assert parsed(framed(*payloads)) == parsed(framed(*payloads), columns=False)


def test_unpacked_numbers():
    data = framed(bytes.fromhex("0a0d0a0b0a016112061a0408010802"))
    assert (
        parsed(data, {"a": "int"})[0]
        == parsed(data, {"a": "int"}, False)[0]
        == [{"a": [[1, 2]], "a__length": [2]}]
    )


@pytest.mark.parametrize(
    "type",
    [
        "int64",
        "text",
        "bytes_list",
        Field("int64", dtype="uint8"),
        Field("int64", shape=(None, 2)),
        Field("float32", (2, 2)),
    ],
)
def test_bad_records_give_the_errors_of_the_plain_path_and_batches_stay_full(type):
    values = [[1], [300], [1, 2], [0.5] * 4, [b"7"], [b"\xff"], [b"a", b"b"], [1, 2, 3, 4]]
    data = framed(*(example_bytes(x=value) for value in values * 3), b"", b"\xff")
    data = data[:20] + b"\xff" + data[21:] + b"cut"
    batches, _, errors = found = parsed(data, {"x": type}, size=2)
    assert found == parsed(data, {"x": type}, columns=False, size=2)
    assert errors and {len(batch["x"]) for batch in batches[:-1]} == {2}


def fuzz(rounds):
    """How many damaged records were refused. Their checksums are right, so the damage reaches the parser."""
    draws, refused = random.Random(0), 0
    for _ in range(rounds):
        payloads = [bytearray(Speller(draws).example()) for _ in range(10)]
        for payload in filter(None, payloads):
            at = draws.randrange(len(payload))
            patch = draws.choice([b"", draws.randbytes(1), b"\xff" * draws.randint(1, 11), b"\x7f", b"\x0b"])
            payload[at : draws.choice([at, at + 1, None])] = patch
        data = bytearray(framed(*map(bytes, payloads)))
        data[draws.randrange(len(data))] ^= draws.choice([0, 0, 1, 128])
        data = bytes(data[: draws.choice([None, draws.randrange(len(data))])])
        checksums = draws.random() < 0.5
        found = parsed(data, checksums=checksums)
        assert repr(found) == repr(parsed(data, columns=False, checksums=checksums))
        refused += len(found[2])
    return refused


def test_damaged_bytes_give_an_error_and_never_a_read_out_of_bounds(tmp_path, monkeypatch):
    # Compiled afresh with bounds checks, a stray read raises instead of passing unseen.
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.fspath(tmp_path))
    code = "import tests.helpers; from tests.runtime.test_column_parser import fuzz; result = fuzz(600)"
    assert in_new_process(code) > 1500


@pytest.mark.parametrize(
    ("files", "records", "width", "is_compiled"),
    [(1, 60_000, 1, True), (4, 15_000, 1, True), (1, 40_000, 1, False), (1, 500, 9_000, False)],
)
def test_many_short_records_take_the_column_parser_though_rows_are_wanted(
    tmp_path, files, records, width, is_compiled
):
    data = framed(example_bytes(n=[7], padding=[b"x" * width])) * records
    paths = [write(tmp_path / f"{number}.tfrecord", data) for number in range(files)]
    with Pipeline.from_tfrecord(paths).to_samples({"n": "int64"}).run() as run:
        assert sum(sample["n"] for sample in run) == 7 * files * records
    assert ("to_samples (column parser)" in run.stats()) == is_compiled


@pytest.mark.filterwarnings("ignore::tfdata.TFDataWarning")
@pytest.mark.parametrize("start", [b"", b"\x1f\x8b\x08\x00"], ids=["plain", "gzip"])
def test_a_damaged_start_is_left_to_the_error_policy_when_the_records_are_guessed_at(tmp_path, start):
    bad = write(tmp_path / "bad.tfrecord", start + b"\xff" * (1 << 20))
    good = write(tmp_path / "good.tfrecord", framed(example_bytes(n=[7])))
    skip = Skip()
    run = Pipeline.from_tfrecord([bad, good]).to_samples({"n": "int64"}).run(on_error=skip)
    assert [sample["n"] for sample in run] == [7]
    assert [error.file for error in skip.errors] == [os.fspath(bad)]


@given(st.integers(0, 2**32))
def test_samples_from_blocks_are_those_of_the_plain_reader(seed):
    draws = random.Random(seed)
    payloads = [Speller(draws).example() for _ in range(12)] + [b"\xff", example_bytes(n=[1, 2], small=[1])]
    data = framed(*draws.sample(payloads, len(payloads)))
    types = TYPES | {"small": Field("int64", dtype="uint8", default=3), "x": Field("float32", default=0.1)}

    def described(reader, skip):
        samples = [(repr(sample), sample.origin, sample.info) for sample in reader]
        return samples, sorted((error.record, error.reason) for error in skip.errors)

    ours, theirs = Skip(), Skip()
    with mock.patch("tfdata.plan.rewrites.WORTH_COMPILING", 0):
        run = Pipeline.from_tfrecord(io.BytesIO(data)).to_samples(types).run(on_error=ours)
    reader = TFExamplesToSamples(TFRecordReader(io.BytesIO(data), on_error=theirs), types, on_error=theirs)
    assert described(run, ours) == described(reader, theirs)
    assert "to_samples (column parser)" in run.stats()


@pytest.mark.filterwarnings("ignore::tfdata.TFDataWarning")
@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_edits_of_the_examples_names_give_what_they_give_record_by_record(seed):
    draws, names = random.Random(seed), ["a", "ab", "b", "c"]
    features = (
        {
            name: [draws.randint(0, 99)] * draws.choice([1, 1, 1, 1, 2])
            for name in names
            if draws.random() < 0.7
        }
        for _ in range(12)
    )
    pipeline = Pipeline.from_tfrecord(io.BytesIO(framed(*(example_bytes(**each) for each in features))))
    for _ in range(draws.randint(1, 3)):
        some = draws.sample(names, draws.randint(1, 2))
        edits = [
            pipeline.transform(Rename(draws.choice(names), some, keep=draws.random() < 0.3)),
            pipeline.transform(ID(), ExampleSelections(ByPrefix("a"), *map(ByKey, some))),
            pipeline.select(*some, "b"),
            pipeline.drop(*some),
        ]
        pipeline = draws.choice(edits)
    types = {name: Field("int64", default=-1) for name in draws.sample(names, 2)}
    types |= {draws.choice(names): "int64"} if draws.random() < 0.3 else {}

    def outcome():
        skip, batches = Skip(), []
        with suppress(SkipLimitError), pipeline.to_samples(types).batch(5).run(on_error=skip) as run:
            batches += map(plain, run)
        return batches, list(map(str, skip.errors))

    found = outcome()
    with without_the_column_parser():
        assert found == outcome()


@pytest.mark.parametrize("files", [1, 40])
@pytest.mark.parametrize("name", [name for name in CHAINS if name != "map, of records"])
def test_no_stage_that_keeps_records_makes_a_row(name, files, tmp_path, monkeypatch):
    lists = {"dense": [0.5] * 13, "sparse": list(range(26))}
    for file in range(files):
        numbers = range(file, 2000, files)
        payloads = (example_bytes(label=[n], id=[b"%d" % n], **lists) for n in numbers)
        (tmp_path / f"{file}.tfrecord").write_bytes(framed(*payloads))

    def refuse(*_):
        pytest.fail("a record was handled by itself")

    for kind, method in (
        (Samples, "rows"),
        (ParseStep, "_plainly"),
        (Spans, "__iter__"),
        (Scattered, "__iter__"),
    ):
        monkeypatch.setattr(kind, method, refuse)
    with CHAINS[name](Pipeline.from_tfrecord(f"{tmp_path}/*.tfrecord")).run(epoch=0, workers=0) as run:
        assert len({each for batch in run for each in batch["id"]}) >= 900
    assert any("column parser" in stage for stage in run.stats())


def test_five_thousand_features_go_through_the_kernel(monkeypatch):
    names = [f"feature/{number}" for number in range(5000)]
    data = framed(*(example_bytes(**{name: [n + k] for k, name in enumerate(names)}) for n in range(3)))
    monkeypatch.delattr(ParseStep, "_plainly")
    [batch] = Pipeline.from_tfrecord(io.BytesIO(data)).to_samples(dict.fromkeys(names, "int64")).batch(3)
    assert plain(batch) == {name: [k, k + 1, k + 2] for k, name in enumerate(names)}


def test_a_kernel_that_cannot_be_compiled_ends_the_run(monkeypatch):
    broken = mock.Mock(side_effect=StorageError("cannot compile the kernel"))
    monkeypatch.setattr("tfdata.formats.tfrecord.column_kernel.parse_block", broken)
    with pytest.raises(StorageError, match="cannot compile"):
        parsed(framed(example_bytes(n=[1])))


def test_records_of_many_features_are_still_parsed_many_at_a_time(tmp_path, monkeypatch):
    """Each table costs Python for each feature, so tables that shrank would make the time quadratic."""
    values = {f"feature/{number}": [number] for number in range(4000)}
    path = write(tmp_path / "wide.tfrecord", framed(example_bytes(**values)) * 400)
    lengths, parse = [], ColumnParser.__call__
    monkeypatch.setattr(
        ColumnParser,
        "__call__",
        lambda self, spans, *rest: lengths.append(len(spans)) or parse(self, spans, *rest),
    )
    batches = list(Pipeline.from_tfrecord(path).to_samples(dict.fromkeys(values, "int64")).batch(128))
    assert all((batch[name] == value).all() for batch in batches for name, value in values.items())
    assert sum(lengths) == 400 and len(lengths) <= 4
