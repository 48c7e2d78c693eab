"""Compose and OneOf, and views of one image."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.image.scenes import DECLARATIONS, assert_everything_sits_on_its_rectangle, scene
from tests.operators.case import picture
from tfdata import Pipeline, TFDataError, UsageError, audio, extend, image, tensor
from tfdata.kernels.cpu import backend
from tfdata.kernels.decode import DecodeImage
from tfdata.operators import Compose, Entry, OneOf
from tfdata.transform import Rename, SampleTransformer

FILES = [{"jpg": image.Encode()(picture(60 + n, 80, seed=n))} for n in range(6)]
DECODE = image.Decode(key="jpg")


def results(*operators, records=FILES):
    return list(Pipeline.from_samples(records).transform(*operators).run(seed=4, epoch=0))


def explained(capsys, *operators):
    Pipeline.from_samples(FILES).transform(*operators).explain()
    return [line[8:] for line in capsys.readouterr().out.splitlines()[1:]]


def test_a_plain_compose_is_its_operators_everywhere():
    chain = DECODE, image.RandomResizedCrop(20), image.Flip(0.5), image.Flip(0.5), image.Encode("png")
    nested = Compose(chain[0], Compose(list(chain[1:3])), Compose(*chain[3:]))
    expected = results(*chain)
    assert results(nested) == expected == list(SampleTransformer(FILES, nested, seed=4))
    assert nested(FILES[0]["jpg"], seed=4) == expected[0]["image"]


def test_they_nest_and_fuse(capsys):
    inner = OneOf(image.Invert(), Compose(image.Flip(1), image.Posterize(1)), p=0.8)
    chain = DECODE, Compose(image.CenterCrop(40), inner, p=0.9), image.Resize(20)
    assert explained(capsys, *chain) == ["fused: Decode + Compose + Resize"]
    paths = [], [image.CenterCrop(40)], [image.CenterCrop(40), image.Invert()]
    paths += ([image.CenterCrop(40), image.Flip(1), image.Posterize(1)],)
    possible = [Compose(DECODE, *path, image.Resize(20))(FILES[0]["jpg"]).tobytes() for path in paths]
    assert {each["image"].tobytes() for each in results(*chain, records=FILES[:1] * 80)} == set(possible)


def test_operators_that_cannot_fuse_still_work_inside():
    recompressed = Compose(image.Encode(quality=5), image.Decode(), image.Flip(1), p=0.5)
    possible = [DECODE(FILES[0]["jpg"])]
    possible.append(image.Decode()(image.Encode(quality=5)(possible[0]))[:, ::-1])
    found = results(DECODE, recompressed, records=FILES[:1] * 20)
    assert {each["image"].tobytes() for each in found} == {each.tobytes() for each in possible}


def test_views_decode_once_in_one_step_and_draw_apart(capsys, monkeypatch):
    views = [Compose(image.RandomResizedCrop(16), image.Flip(0.5), out=f"view {n}") for n in range(3)]
    views.append(Compose(image.Invert(), out="untouched", p=0))
    chain = DECODE, *views, image.Resize(8, out="small"), image.Flip(1, key="small")
    assert len(explained(capsys, *chain)) == 1
    expected, kernels, find = list(SampleTransformer(FILES, *chain, seed=4)), [], backend.kernel_for
    monkeypatch.setattr(
        backend, "kernel_for", lambda device, kind: kernels.append(kind) or find(device, kind)
    )
    found = results(*chain)
    assert kernels.count(DecodeImage) == len(FILES)
    np.testing.assert_equal(found, expected)
    assert len({found[0][f"view {n}"].tobytes() for n in range(3)}) == 3
    np.testing.assert_array_equal(found[0]["untouched"], DECODE(FILES[0]["jpg"]))


def test_an_operator_that_reads_a_view_waits_for_its_values():
    @dataclass(frozen=True)
    class Subtract(extend.ImageOperator):
        def lower(self, trace, random):
            extend.scale_levels(trace, 1, -float(trace.sample["dot"].item()))

    dot = Compose(image.Grayscale(1), image.Resize(1), out="dot")
    for reader in (Subtract(), image.Brightness(1, Entry("dot")), tensor.Nop(key="dot", out="same")):
        np.testing.assert_equal(
            results(DECODE, dot, reader), list(SampleTransformer(FILES, DECODE, dot, reader))
        )


def test_key_moves_all_the_operators_to_an_entry_of_any_kind():
    louder = Compose(OneOf(audio.Gain(20)), audio.Gain(20), key="clip")
    np.testing.assert_allclose(louder({"clip": np.full(9, 0.001, np.float32)})["clip"], 0.1, rtol=1e-5)


@pytest.mark.parametrize(
    "operator",
    [
        OneOf(image.Flip(1), image.Pad((3, 9)), Compose(image.Flip(0, 1), image.CropRoi((4, 2, 50, 50)))),
        image.RandomAffine(0, (0.1, 0.2), (0.8, 1.3)),
    ],
    ids=repr,
)
def test_annotations_follow_what_each_sample_chose(operator):
    for sample in results(*DECLARATIONS, operator, records=list(map(scene, range(20)))):
        assert_everything_sits_on_its_rectangle(sample)


def test_boxes_follow_the_moves_of_a_policy():
    pixels = np.zeros((60, 80, 3), np.uint8)
    sample = {
        "image": pixels,
        "boxes": [[30, 20, 50, 36]],
        "mask": np.pad(np.ones((16, 20)), ((20, 24), (30, 30))),
    }
    chain, boxes = Compose(image.Boxes(), image.Masks(), image.RandAugment(1)), set()
    for seed in range(100):
        after = chain(sample, seed=seed)
        rows, columns = np.nonzero(after["mask"])
        around = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(after["boxes"][0], around, atol=1.1)
        boxes.add(after["boxes"].tobytes())
    assert len(boxes) == 11


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Compose(image.Flip), r"write Flip\(...\)"),
        (lambda: Compose(Rename("a", "b")), "none of tfdata's operators"),
        (lambda: Compose(DECODE, image.Flip(1), out="view"), "put it before"),
        (lambda: Compose(DECODE, p=0.5), "some records would lack 'image'"),
        (lambda: Compose(image.Flip(1), image.Boxes()), "declared after Flip"),
        (lambda: Compose(OneOf(image.Invert(), image.Flip(1)), image.Boxes()), "declared after OneOf"),
        (lambda: OneOf(image.Flip(1), image.Flip(1, key="other")), "the same entry"),
        (lambda: Compose(image.Boxes(), image.Invert(), p=0.5), "every record needs Boxes"),
        (
            lambda: OneOf(Compose(image.ConvertBoxes("xywh"), image.Invert()), image.Invert()),
            "put it outside",
        ),
        (lambda: Compose(image.Invert(key="a"), image.Flip(1, key="b"), out="view"), "another entry"),
        (lambda: Compose(image.MixUp(), image.MixUp(key="view")), "its own copy of the labels"),
        (lambda: Pipeline.from_samples(FILES).map(image.Rotate()), r"pass it to transform\(\)"),
        (lambda: results(image.Boxes(), Rename("a", "b"), image.Boxes(format="xywh")), "ConvertBoxes"),
        (lambda: OneOf(image.Flip(1), image.MixUp()), "keep them apart"),
        (
            lambda: Compose(*DECLARATIONS, Compose(image.Flip(1), out="view"))(scene(1)),
            "cannot follow 'view'",
        ),
        (lambda: Compose(image.Boxes(), image.Flip(1), image.Boxes(format="xywh")), r"ConvertBoxes\('xywh'"),
        (lambda: Compose(image.Boxes(), image.ConvertBoxes(normalized=True), image.Boxes()), "ConvertBoxes"),
        (lambda: image.ConvertBoxes("xywh")(scene(1)), r"put Boxes\(...\) before"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_boxes_may_be_declared_again_as_they_are_or_after_a_function():
    records = [{"image": picture(), "boxes": [[2, 3, 10, 20]]}]
    again = image.Boxes(), image.ConvertBoxes("xywh"), image.Boxes(format="xywh", min_visible_fraction=0.5)
    assert results(*again, records=records)[0]["boxes"].tolist() == [[2, 3, 8, 17]]
    plan = (
        Pipeline.from_samples(records)
        .transform(image.Boxes())
        .map(lambda each: each | {"boxes": [[2, 3, 8, 17]]})
    )
    assert plan.transform(image.Boxes(format="xywh"), image.Flip(1))[0]["boxes"].tolist() == [[43, 3, 8, 17]]


def test_a_view_of_floats_from_0_to_255_is_refused():
    with pytest.raises(TFDataError, match="divide by 255"):
        results(image.Resize(8), image.Gamma(2, out="view"), records=[{"image": picture().astype("float32")}])


def test_a_view_may_hold_containers_that_name_its_entry():
    view = Compose(OneOf(image.Invert(key="left")), image.Flip(1, key="left"), out="view")
    np.testing.assert_array_equal(view(picture()), 255 - picture()[:, ::-1])
