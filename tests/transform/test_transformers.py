import itertools

import pytest

from tests.helpers import example_bytes, numbered_tar
from tfdata import SampleReader, Skip, TarReader, TFDataError, TFExample
from tfdata.selection import ByKey, ByPrefix
from tfdata.transform import (
    ID,
    ExampleF,
    ExampleSelections,
    FilterEmptyExamples,
    FilterEmptySamples,
    Rename,
    SampleF,
    SampleSelections,
    SampleTransformer,
    TFExampleTransformer,
)

DRAW = SampleF(
    lambda sample, random: {**sample, "draws": [*sample.get("draws", []), random.bits()]}, random=True
)


def example(entries):
    return TFExample.parse(example_bytes(**{name: [value] for name, value in entries.items()}))


@pytest.mark.parametrize(
    "transformation, expected",
    [
        (ID(), {"a": 1, "b": 2}),
        (Rename("x", "a"), {"x": 1, "b": 2}),
        (Rename("x", ["a", "b", "c"]), {"a": 1, "x": 2}),
        (Rename("x", "a", keep=True), {"a": 1, "b": 2, "x": 1}),
        (Rename("x", ["c"]), {"a": 1, "b": 2}),
        (Rename("a", "a"), {"a": 1, "b": 2}),
        (Rename("a", "b"), {"a": 2}),
    ],
)
def test_both_kinds_of_record_transform_alike(transformation, expected):
    entries = {"a": 1, "b": 2}
    assert list(SampleTransformer([entries], transformation)) == [expected]
    assert list(TFExampleTransformer([example(entries)], transformation)) == [example(expected)]
    assert entries == {"a": 1, "b": 2}


def test_selections_keep_their_union_and_the_key_only_if_asked():
    entries, kept = {"__key__": b"k", "a1": 1, "a2": 2, "b": 3, "c": 4}, {"a1": 1, "a2": 2, "b": 3}
    selections = ByPrefix("a"), ByKey("b")
    assert list(SampleTransformer([entries], SampleSelections(*selections))) == [kept]
    assert list(TFExampleTransformer([example(entries)], ExampleSelections(*selections))) == [example(kept)]


def test_a_function_that_returns_none_is_told_so_even_under_skip():
    with pytest.raises(TFDataError, match=r"in SampleF.*returned None"):
        list(SampleTransformer([{}], SampleF(lambda sample: None), on_error=Skip()))
    with pytest.raises(TFDataError, match=r"in ExampleF.*returned None"):
        list(TFExampleTransformer([TFExample()], ExampleF(lambda example: None)))


def test_a_bare_function_or_a_class_gets_advice():
    for wrong, advice in ((lambda sample: sample, "wrap a function"), (ID, "pass an instance")):
        with pytest.raises(TFDataError, match=advice):
            SampleTransformer([], wrong)


def test_a_record_with_only_its_key_is_empty():
    records = [{}, {"__key__": b"k"}, {"__key__": b"k", "a": 0}, {"a": 0}]
    assert list(FilterEmptySamples(records)) == records[2:]
    assert list(FilterEmptyExamples(map(example, records))) == list(map(example, records[2:]))


def test_one_record_is_pulled_for_each_read():
    numbers = itertools.count()
    reader = SampleTransformer(({"n": n} for n in numbers), ID())
    assert (reader.read(), reader.read(), next(numbers)) == ({"n": 0}, {"n": 1}, 2)


def test_errors_name_the_place_and_keep_their_cause(here):
    invert = SampleF(lambda sample: {"x": 1 / int(sample["cls"])})
    with pytest.raises(TFDataError) as raised:
        list(SampleTransformer(TarReader(numbered_tar("in.tar", [1, 0])), invert))
    assert (
        str(raised.value) == "in.tar, record 1, key '00000', in SampleF: ZeroDivisionError: division by zero"
    )
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_skip_counts_lists_and_stops_at_its_limit():
    samples, invert = [{"n": n} for n in (0, 1, 0, 2)], SampleF(lambda sample: {"x": 1 / sample["n"]})
    skip = Skip(limit=2)
    assert list(SampleTransformer(samples, invert, on_error=skip)) == [{"x": 1}, {"x": 0.5}]
    assert (skip.count, [error.record for error in skip.errors]) == (2, [0, 2])
    with pytest.raises(TFDataError, match=r"record 2.*limit of 1"):
        list(SampleTransformer(samples, invert, on_error=Skip(limit=1)))


def test_origin_and_info_survive_new_dicts_and_generators(here):
    def described(sample):
        sample.describe("bin", sample_rate=8000)
        return sample

    def twice(reader):
        for sample in reader:
            yield {"bin": sample["bin"]}
            yield {"bin": sample["bin"]}

    inner = SampleTransformer(
        TarReader(numbered_tar("in.tar", range(2))),
        SampleF(described),
        SampleF(dict),
        SampleSelections(ByKey("bin")),
    )
    samples = list(SampleTransformer(twice(inner), ID()))
    assert [sample.origin for sample in samples] == [
        (0, n, child, "in.tar") for n in range(2) for child in range(2)
    ]
    assert {sample.info_of("bin").sample_rate for sample in samples} == {8000}


def test_draws_follow_seed_epoch_and_stage_but_not_other_stages():
    def draws(*transformations, **options):
        return [sample["draws"] for sample in SampleTransformer([{}, {}], *transformations, **options)]

    assert draws(DRAW) == draws(ID(), SampleF(dict), DRAW)
    runs = [draws(DRAW, DRAW), draws(DRAW, seed=1), draws(DRAW, epoch=1)]
    assert len({draw for run in runs for sample in run for draw in sample}) == 8
    assert [sample["draws"] for sample in SampleTransformer(SampleTransformer([{}, {}], DRAW), DRAW)] == runs[
        0
    ]


def test_a_custom_reader_needs_only_read_and_is_closed_by_its_wrapper():
    class Countdown(SampleReader):
        left, closed = 2, False

        def read(self):
            self.left -= 1
            return {"n": self.left} if self.left >= 0 else None

        def close(self):
            self.closed = True

    inner = Countdown()
    with SampleTransformer(inner, ID()) as reader:
        assert list(reader) == [{"n": 1}, {"n": 0}]
    assert inner.closed


def test_the_records_of_chained_readers_draw_apart(here):
    readers = [TarReader(numbered_tar(f"{n}.tar", range(3))) for n in range(3)]
    samples = list(SampleTransformer(itertools.chain(*readers), DRAW))
    assert [sample.origin.file for sample in samples] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert len({sample["draws"][0] for sample in samples}) == 9
