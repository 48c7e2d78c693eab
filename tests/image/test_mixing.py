"""MixUp and CutMix in pipelines. tests/vision compares their arithmetic and draws with torchvision's."""

import threading

import numpy as np
import pytest

from tfdata import Pipeline, TFDataError, UsageError, extend, image

CLASSES = 11


def flat(count=10, **entries):
    """Every pixel of a picture is its label."""
    return Pipeline.from_samples(
        [{"image": np.full((12, 16, 3), n, np.float32), "label": n} | entries for n in range(count)]
    )


def either(**options):
    return image.OneOf(image.MixUp(classes=CLASSES), image.CutMix(classes=CLASSES), **options)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_a_label_says_how_much_of_each_picture_a_row_shows(layout):
    plan = flat().transform(image.Normalize(layout=layout)).batch(5).transform(either()).repeat(20)
    kinds = set()
    for batch in plan.run(seed=3, epoch=0):
        assert (batch["label"].shape, batch["label"].dtype) == ((5, CLASSES), np.float32)
        np.testing.assert_allclose(batch["label"].sum(axis=1), 1, atol=1e-6)
        np.testing.assert_allclose(batch["label"] @ range(CLASSES), batch["image"].mean((1, 2, 3)), atol=1e-4)
        kinds.add(len(np.unique(batch["image"][0])))
    assert kinds == {1, 2}


def test_padding_rows_are_never_mixed_in():
    plan = flat(5).batch(4, last_batch="fill", pad_last_batch=False).transform(either())
    lonely = flat(6).batch(4, last_batch="fill", pad_last_batch=False).transform(either())
    for seed in range(10):
        batch = list(plan.run(seed=seed, epoch=0))[-1]
        assert batch["__padding__"].tolist() == [False, True, True, True]
        assert batch["image"].max((1, 2, 3)).tolist() == batch["label"].argmax(1).tolist() == [4, 0, 1, 2]
        batch = list(lonely.run(seed=seed, epoch=0))[-1]
        assert batch["image"][:2].min() >= 4 - 1e-5 and not batch["label"][:2, :4].any()


@pytest.mark.parametrize(
    "never",
    [
        image.MixUp(classes=CLASSES, smoothing=0.11, p=0),
        image.OneOf(*(kind(classes=CLASSES, smoothing=0.11) for kind in (image.CutMix, image.MixUp)), p=0),
    ],
)
def test_an_unmixed_batch_has_labels_of_the_same_form(never):
    (batch,) = flat(3).batch(3).transform(never)
    np.testing.assert_allclose(batch["label"], 0.01 + 0.89 * np.eye(CLASSES)[:3], atol=1e-6)
    assert batch["image"][:, 0, 0, 0].tolist() == [0, 1, 2]


def test_mixes_weights_again_and_leaves_rows_that_later_stages_can_use():
    twice = flat().batch(4).transform(image.MixUp(classes=CLASSES), image.CutMix(), image.Flip(1))
    rows = list(twice.unbatch().run(seed=1, epoch=0))
    assert [(row["image"].shape, row["label"].shape) for row in rows] == [((12, 16, 3), (CLASSES,))] * 10
    for row in rows:
        assert row["label"] @ range(CLASSES) == pytest.approx(row["image"].mean(), abs=1e-4)


def test_is_the_same_with_any_workers_and_resumes():
    plan = flat().shuffle().batch(3).transform(either(p=0.8))
    expected = list(plan.run(seed=5, epoch=1, workers=0))
    np.testing.assert_equal(list(plan.run(seed=5, epoch=1, workers=4)), expected)
    assert extend.check_resume(plan) == 5


def test_mixes_off_the_callers_thread_and_leaves_the_users_transformation_on_it(capsys):
    class Where:
        def transform_sample(self, batch):
            return batch | {"thread": threading.get_ident()}

    plan = flat().batch(5).transform(either(), Where())
    plan.explain()
    assert "\ncpu     OneOf, on each whole batch" in capsys.readouterr().out
    assert {batch["thread"] for batch in plan.run(workers=2, epoch=0)} == {threading.get_ident()}


def test_a_label_past_the_last_class_names_its_record():
    with pytest.raises(
        TFDataError, match="label 9 is none of the classes 0 to 8; if they start at 1"
    ) as caught:
        list(flat().batch(4).transform(image.MixUp(classes=9)))
    assert (caught.value.record, caught.value.field) == (9, "label")


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (flat().transform(image.MixUp(classes=CLASSES)), "put it after batch"),
        (flat().batch(2).transform(image.MixUp()), "classes=1000"),
        (flat(label=[3, 7]).batch(2).transform(image.MixUp()), "lists of classes"),
        (
            flat().map(lambda s: s | {"label": [1] * (1 + s["label"])}).batch(3).transform(image.MixUp()),
            "lists of classes",
        ),
        (flat(label=b"3").batch(2).transform(image.MixUp(classes=5)), "make numbers of them"),
        (flat(label=[0.5, 0.5]).batch(2).transform(image.MixUp(classes=5)), "2 weights, but classes=5"),
        (flat(boxes=[[1, 1, 5, 5]]).transform(image.Boxes()).batch(2).transform(either()), "cannot follow"),
        (
            flat().transform(image.Resize(height=(5, 50))).batch(5, pad="image").transform(either()),
            "one size",
        ),
    ],
)
def test_refuses_what_it_would_get_wrong(plan, message):
    with pytest.raises(UsageError, match=message):
        list(plan.run(epoch=0))


def test_a_batch_that_is_held_is_never_overwritten():
    plan = flat().repeat(30).batch(5).transform(either())
    copies = [batch["image"].copy() for batch in plan.run(seed=2, epoch=0)]
    views = [batch["image"][1:] for batch in plan.run(seed=2, epoch=0)]
    np.testing.assert_equal(views, [each[1:] for each in copies])
