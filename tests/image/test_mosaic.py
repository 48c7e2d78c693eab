import numpy as np
import pytest

from tests.image.scenes import DECLARATIONS, assert_everything_sits_on_its_rectangle, scene
from tests.operators.case import picture
from tfdata import Pipeline, Skip, UsageError, extend, image
from tfdata.transform import SampleTransformer

MOSAIC = image.Mosaic((120, 150), interpolation="nearest")


def scenes(count):
    return Pipeline.from_samples(list(map(scene, range(count)))).transform(*DECLARATIONS)


@pytest.mark.parametrize("later", [(), (image.Flip(1), image.CenterCrop(100))], ids=["alone", "fused"])
def test_every_rectangle_is_found_under_its_box(later):
    shown = set()
    for seed in range(6):
        for sample in scenes(20).shuffle().transform(MOSAIC, *later).run(seed=seed, epoch=0):
            assert sample["image"].shape == ((100, 100, 3) if later else (120, 150, 3))
            assert "id" not in sample
            shown |= assert_everything_sits_on_its_rectangle(sample)
    assert shown == {label for number in range(20) for label in scene(number)["labels"]}


def test_the_pictures_meet_at_the_point():
    tiles = [{"image": np.full((10, 20, 1), n, np.uint8)} for n in (1, 2, 3, 4)]
    expected = np.full((40, 40), 114)
    expected[0:10, 10:30], expected[0:10, 30:], expected[10:20, 10:30], expected[10:20, 30:] = 1, 2, 3, 4
    np.testing.assert_array_equal(image.Mosaic(40, 0.75, 0.25)(tiles)["image"][..., 0], expected)


def test_the_point_lies_anywhere_in_the_middle_half():
    tiles = [{"image": np.full((8, 8), n, np.uint8)} for n in (1, 2, 3, 4)]
    corners = [np.argwhere(image.Mosaic(16)(tiles, seed=seed)["image"] == 4)[0] for seed in range(200)]
    assert [set(each.tolist()) for each in np.transpose(corners)] == [set(range(4, 13))] * 2


def test_uses_every_record_once_has_a_length_and_resumes():
    plan = scenes(10).transform(MOSAIC)
    assert len(plan) == 3
    assert [sample["__key__"] for sample in plan.run(epoch=0)] == ["0+1+2+3", "4+5+6+7", "8+9"]
    assert extend.check_resume(scenes(10).shuffle().transform(MOSAIC).batch(2)) == 3


def test_ranks_take_equal_steps():
    plans = [scenes(17).transform(MOSAIC).shard(rank, 2, even=True).batch(2) for rank in range(2)]
    batches = [list(plan.run(epoch=0)) for plan in plans]
    assert list(map(len, plans)) == list(map(len, batches)) == [2, 2]
    keys = [
        key
        for batch in sum(batches, [])  # noqa: RUF017
        for row, is_padding in zip(batch["__key__"], batch["__padding__"])
        for key in row.split("+") * (not is_padding)
    ]
    assert sorted(map(int, keys)) == list(range(17))


def test_a_bad_record_is_skipped_alone():
    files = [image.Encode("png")(picture(seed=n)) for n in range(5)]
    records = [{"__key__": str(n), "image": b"?" if n == 1 else file} for n, file in enumerate(files)]
    plan = Pipeline.from_samples(records).transform(image.Decode(), image.Mosaic(32))
    assert [sample["__key__"] for sample in plan.run(epoch=0, on_error=Skip(1))] == ["0+2+3+4"]


def test_refuses_what_it_cannot_join():
    with pytest.raises(UsageError, match="1 channels of uint8 and 3 channels"):
        MOSAIC([{"image": picture()}, {"image": picture(channels=1)}])
    with pytest.raises(UsageError, match="before batch"):
        list(scenes(4).batch(2).transform(MOSAIC))
    with pytest.raises(UsageError, match="use it in a Pipeline"):
        list(SampleTransformer([{"image": picture()}], MOSAIC))
    with pytest.raises(UsageError, match="a stage of its own"):
        image.Compose(MOSAIC, p=0.5)


def test_each_persons_keypoints_are_mirrored_by_themselves():
    person = image.Keypoints(flip_pairs=[(0, 1)])({"image": picture(10, 10), "keypoints": [[2, 5], [7, 5]]})
    mirrored = image.Flip(1)(image.Mosaic(20, 0.5, 0.5)([person] * 4))
    assert mirrored["keypoints"][..., 0].tolist() == [[13, 18], [3, 8]] * 2


@pytest.mark.parametrize(("count", "size"), [(20, 1), (17, 2), (23, 2)])
def test_loader_processes_share_whole_mosaics(count, size):
    pytest.importorskip("torch")
    from tfdata.integrations.torch.shares import sharded

    plan = scenes(count).transform(MOSAIC).batch(size)
    parts = [batch["__key__"] for worker in range(2) for batch in sharded(plan, None, worker, 2).run(epoch=0)]
    assert sorted(parts) == sorted(batch["__key__"] for batch in plan.run(epoch=0))
