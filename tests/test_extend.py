import gzip
import itertools
import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.engines.inputs import Interrupted, finished_output, interrupt_at
from tests.extensions import Fade, JsonLines, Lines, Shear
from tests.helpers import visible_files
from tests.operators.case import picture
from tests.pipeline.plans import ids, numbered
from tfdata import Pipeline, Skip, TFDataError, UsageError, extend, image
from tfdata.transform import SampleTransformer


@pytest.fixture
def lines(here):
    for file in range(3):
        Path(f"{file}.jsonl").write_text(
            "".join(f'{{"id": {n}}}\n' for n in range(10 * file, 10 * file + 10))
        )
    return Pipeline.from_source(Lines(here / "*.jsonl"))


def test_a_source_has_a_length_shards_shuffles_and_resumes(lines):
    assert (len(lines), lines[17], ids(lines, processes=True, workers=2)) == (30, {"id": 17}, list(range(30)))
    assert [n for rank in range(4) for n in ids(lines.shard(rank, 4))] == list(range(30))
    for shuffled in lines.shuffle(), lines.shuffle(8):
        assert ids(shuffled) != sorted(ids(shuffled)) == list(range(30))
        assert extend.check_resume(shuffled.shard(1, 2).batch(4), workers=2) >= 4


def test_a_record_that_does_not_load_is_named_and_can_be_skipped(lines):
    Path("1.jsonl").write_text('{"id": 10}\n{\n')
    with pytest.raises(TFDataError, match=r"1\.jsonl, record 1.*JSONDecodeError"):
        ids(lines)
    assert len(ids(lines, on_error=Skip())) == 21


def test_a_state_from_other_files_is_refused(lines, here):
    with lines.run() as run:
        state = run.state()
    Path("1.jsonl").write_text('{"id": 10}\n')
    with pytest.raises(UsageError, match="other files"):
        Pipeline.from_source(Lines(here / "*.jsonl")).run(state=state)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"files": lambda self: "0.jsonl"}, r"files\(\) must return a list"),
        ({"files": lambda self: {"0.jsonl", "1.jsonl"}}, "in a fixed order"),
        ({"count": lambda self, file: None}, r"count\(\) must return a whole number"),
        ({"count": lambda self, file: 11}, "must give 11 items, but gave only 10"),
        ({"read": lambda self, file, start, stop: [b"{}"] * 11}, "but gave more"),
        ({"read": lambda self, file, start, stop: 1 / 0}, r"0\.jsonl, record 0.*ZeroDivisionError"),
        ({"load": lambda self, item: [1]}, r"load\(\) must return a dict"),
    ],
)
def test_a_wrong_source_fails_even_when_errors_are_skipped(methods, message, lines):
    with pytest.raises(TFDataError, match=message):
        list(Pipeline.from_source(type("Wrong", (Lines,), methods)("*.jsonl")).run(on_error=Skip()))


def test_a_format_gets_shards_compression_and_resuming(lines):
    class Framed(JsonLines):
        def header(self):
            return b"<\n"

        def trailer(self):
            return b">\n"

    options = {"shards": 3, "compression": "gzip"}
    assert lines.write("whole/x", Framed(), **options).records == [10] * 3
    texts = [gzip.decompress(data).decode() for data in visible_files("whole").values()]
    assert texts == [f"<\n{Path(f'{n}.jsonl').read_text()}>\n" for n in range(3)]
    with pytest.raises(Interrupted):
        lines.write("cut/x", Framed(), progress=interrupt_at(15), workers=0, **options)
    with pytest.raises(UsageError, match="option"):
        lines.write("cut/x", JsonLines(), resume=True, **options)
    assert lines.write("cut/x", Framed(), resume=True, processes=True, **options).resumed == 1
    assert finished_output("cut") == finished_output("whole")


def test_a_format_writes_a_stream_and_skips_what_it_cannot_encode(here):
    records = iter([{"id": 1}, {"id": {2}}, {"id": 3}])
    report = Pipeline.from_samples(records).write("x.jsonl", JsonLines(), on_error=Skip())
    assert list(map(json.loads, Path("x.jsonl").read_text().splitlines())) == [{"id": 1}, {"id": 3}]
    assert [error.record for error in report.errors] == [1]


def test_a_wrong_format_writes_nothing(here):
    text = type("Text", (extend.Format,), {"encode": lambda self, record: "text"})
    for format, message in (text(), r"encode\(\) must return bytes"), (text, "is a class"), ("csv", "Format"):
        with pytest.raises(UsageError, match=message):
            numbered(2).write("x", format, on_error=Skip())
    assert not visible_files(here)


def test_a_pixel_operator_and_a_geometric_one_agree_with_pillow():
    pixels = picture(40, 60)
    source = Image.fromarray(pixels)
    faded = Image.blend(source, Image.new("RGB", source.size, "white"), 0.3)
    assert np.abs(Fade(0.3)(pixels) - np.asarray(faded, int)).max() <= 1
    sheared = source.transform(source.size, Image.AFFINE, (1, 0.2, -4, 0, 1, 0), Image.BILINEAR)
    assert np.abs(Shear(0.2)(pixels) - np.asarray(sheared, int))[:, 6:-6].max() <= 1


def test_operators_fuse_draw_and_take_annotations_along(capsys):
    mask = np.zeros((40, 60), np.uint8)
    mask[4:16, 20:40] = 1
    sample = {"image": picture(40, 60), "mask": mask, "boxes": [[20, 4, 40, 16]]}
    plan = Pipeline.from_samples([sample] * 8).transform(image.Masks("mask"), image.Boxes(), Shear(), Fade())
    plan.explain()
    assert "Shear + Fade" in capsys.readouterr().out
    results = list(plan)
    for result in results:
        assert np.abs(result["boxes"][0] - Image.fromarray(result["mask"]).getbbox()).max() <= 1
    assert len({result["boxes"].tobytes() for result in results}) == 8
    assert extend.check_resume(plan.batch(3)) == 4


@pytest.mark.parametrize(
    ("lower", "message"),
    [
        (None, "needs the method lower"),
        (lambda self, trace, random: np.zeros(3), "returned ndarray, which would be ignored"),
        (lambda self, trace, random: trace.sample.update(image=1), "replaced the entry"),
        (lambda self, trace, random: trace.add(np.zeros(3)), "is no primitive"),
        (lambda self, trace, random: trace.add(extend.View.flipping(trace.shape, (1, 0, 0))), "left 'boxes'"),
        (lambda self, trace, random: [random.flag(0.5)].clear(), "always_draws"),
    ],
)
def test_a_wrong_operator_fails_loudly(lower, message):
    kind = dataclass(frozen=True)(type("Wrong", (extend.ImageOperator,), {"lower": lower} if lower else {}))
    sample = {"image": picture(8, 8), "boxes": [[1, 1, 4, 4]]}
    with pytest.raises(UsageError, match=message):
        list(SampleTransformer([sample], image.Boxes(), kind(), on_error=Skip()))


def operator_that(lowers):
    return type("Users", (extend.GeometricAugmentation,), {"lower": lambda self, trace, _: lowers(trace)})()


@pytest.mark.parametrize(
    ("primitive", "message"),
    [
        (extend.PixelMap("invert", ()), "function must be one of 'gamma'"),
        (extend.PixelMap("hsv", (10,)), "'hsv' must be 4 numbers"),
        (extend.Warp("affine", (1, 0, 0, 1), 8, 8, True), "must be 6 numbers"),
        (extend.Warp("affine", tuple(np.eye(3).ravel()), 8, 8, True), "must be 6 numbers"),
        (extend.Warp("affine", np.eye(3)[:2], 8, 8, True), "must be 6 numbers"),
        (extend.Warp("swirl", (), 8, 8, True), "mapping must be one of"),
        (extend.Warp("perspective", (1,) * 8, 8, 8, True), "must be 9 numbers"),
        (extend.Lookup(bytes(255)), "table must be 256 bytes"),
        (extend.AutoLevels("gamma"), "function must be one of 'stretch'"),
        (extend.ColourMatrix(((1, 0, 0),)), "a row must be 4 numbers"),
        (extend.Smooth((0.5, 0.5), (1,)), "rows must be of an odd length"),
        (extend.Erase(4, 0, 5, 2, (0,)), "leaves the 8 × 8 image"),
        (extend.Warp("fish_eye", (), 8, 8, True, (0, 0)), "fill must be 1 or 3 numbers"),
        (extend.BoxBlur(3.0), "size must be whole"),
        (extend.BoxBlur(4), "size must be odd"),
        (extend.Take((8,), 0), "indices must be at most 7"),
        (extend.Reshape((8, 8)), "cannot become"),
        (extend.View.window((-2, 0, 0), (4, 4, 3)), "leaves the shape"),
        (extend.View((8, 8, 3), (0, 0, 2), (0, 0, 0), (1, 1, 1)), "a permutation"),
        (extend.Store((1, 1), (0, 0), np.dtype("uint8")), "scale must be 1 or 3 numbers"),
        (extend.Store((1,), (0,), "uint8"), "numpy.dtype"),
        (extend.Combine("add", np.zeros((2, 3))), "does not broadcast"),
        (extend.Combine("blend", np.zeros(3)), "must be uint8"),
        (extend.Standardize((3,), None, None, 1, 0), "axes must be at most 2"),
        (extend.Resample((4, 2, 0, 1), (4, 2, 0, 1), "tent"), "an Axis each"),
        (extend.Scatter(1, 0, 2, 2, b"1", (1, 1, 1)), "4 bytes"),
        (extend.Preemphasis(0.9, "zero"), "expected float32"),
        (extend.Decibels(0, None, -80), "positive"),
        (extend.Mix(np.zeros(3, np.float32), 1), "noise must be"),
        (extend.Blank(0, ((2, 9),), 0), "span must be at most 8"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_wrong_primitive_is_named_before_a_kernel_sees_it(primitive, message):
    with pytest.raises(TFDataError, match=f"{type(primitive).__name__}: .*{message}"):
        operator_that(lambda trace: trace.add(primitive))(picture(8, 8))


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda trace: extend.moves.crop(trace, 5, 5, 4, 4), "leaves the shape"),
        (lambda trace: extend.moves.resize(trace, 0, 5, "triangular"), "the size must be"),
        (lambda trace: extend.moves.resize(trace, 5, 5, "area"), "interpolation must be one of"),
        (
            lambda trace: (
                extend.moves.flip(trace, True, False) or trace.add(extend.Warp("fish_eye", (), 8, 8, False))
            ),
            "left 'boxes' behind",
        ),
    ],
)
def test_a_wrong_move_fails(move, message):
    sample = {"image": picture(8, 8), "boxes": [[1, 1, 4, 4]]}
    with pytest.raises(TFDataError, match=message):
        list(SampleTransformer([sample], image.Boxes(), operator_that(move)))


def test_swapping_channels_moves_no_annotation():
    sample = {"image": picture(8, 8), "boxes": [[1, 1, 4, 4]]}
    swap = operator_that(lambda trace: trace.add(extend.Take((2, 1, 0), 2)))
    (result,) = SampleTransformer([sample], image.Boxes(), swap)
    assert np.array_equal(result["image"], sample["image"][..., ::-1])


def test_a_source_may_list_its_classes(lines):
    named = type("Named", (Lines,), {"classes": ["no", "ok"]})("*.jsonl")
    assert Pipeline.from_source(named).classes == {0: "no", 1: "ok"}


def test_an_operator_with_fields_must_be_a_dataclass():
    class Forgetful(Fade):
        more: extend.Scalar = extend.scalar(1)

    with pytest.raises(UsageError, match="@dataclass"):
        Forgetful()


def test_check_resume_finds_a_function_that_keeps_something():
    calls = itertools.count()
    for function in (lambda sample: {"n": next(calls)}), (lambda sample: {"n": random.random()}):
        with pytest.raises(UsageError, match="resumed after 0, result 0 differs in 'n'"):
            extend.check_resume(numbered(5).map(function))
    with pytest.raises(UsageError, match="pipe"):
        extend.check_resume(numbered(5).pipe(iter))


def test_the_imports_that_the_first_release_documented_are_the_same_things():
    from tfdata.image import moves
    from tfdata.image.base import ImageAugmentation
    from tfdata.operators.parameters import Scalar, scalar

    assert (moves, ImageAugmentation) == (extend.moves, extend.ImageAugmentation)
    assert (Scalar, scalar) == (extend.Scalar, extend.scalar)
