import numpy as np
import pytest
from scipy import stats

from tests.image.files import assert_within
from tests.operators.case import as_dtype, picture
from tests.operators.shared import run
from tfdata import TFDataError, image
from tfdata.operators import Choice, Entry

PHOTO = picture(60, 100)
PLACES = np.arange(60 * 100, dtype=np.int32).reshape(60, 100)


def windows(operator, count=300, places=PLACES):
    """The (top, left, height, width) that `operator` cuts out for each of `count` records."""
    crops = operator(np.broadcast_to(places, (count, *places.shape)), layout="NHW")
    return np.array([(*divmod(crop[0, 0], places.shape[1]), *crop.shape) for crop in crops])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize(
    ("operator", "index"),
    [
        (image.Flip(1), np.s_[:, ::-1]),
        (image.Flip(vertical=1), np.s_[::-1]),
        (image.Flip(True, True), np.s_[::-1, ::-1]),
        (image.CropRoi((10, 20, 30, 5)), np.s_[20:25, 10:40]),
        (image.CropRoi((10, 20, 30, 25), "ltrb"), np.s_[20:26, 10:31]),
        (image.CropRoi((-10, 50, 30, 500)), np.s_[50:, :20]),
        (image.Crop(0.5, 0.29, 1, 0.25), np.s_[7:37, 71:]),
        (image.Crop(width_fraction=0.5, x_fraction=0, y_fraction=0), np.s_[:, :50]),
        (image.CropFixed((20, 30)), np.s_[20:40, 35:65]),
        (image.CropFixed(20, x_fraction=1, y=3), np.s_[3:23, 80:]),
        (image.CenterCrop((55, 93)), np.s_[2:57, 4:97]),
        (image.RandomCrop(0.25, 15, 0, 1), np.s_[27:33]),
        (image.RandomCrop(1, 100 / 60, 0, 0), np.s_[:]),
    ],
    ids=str,
)
def test_is_a_slice(operator, index, dtype):
    pixels = as_dtype(PHOTO, dtype)
    found = operator(pixels)
    assert_within(found, pixels[index], 0)
    assert found.flags.c_contiguous and not np.shares_memory(found, pixels)


def test_a_window_outside_is_an_error_or_is_padded():
    with pytest.raises(TFDataError, match="misses the 60 × 100 image"):
        image.CropRoi((100, 0, 5, 5))(PHOTO)
    with pytest.raises(TFDataError, match="pass fill=0 to pad"):
        image.CenterCrop(64)(PHOTO)
    padded = image.CenterCrop(64, fill=(255, 0, 51))(as_dtype(PHOTO, "float32"))
    assert_within(padded[2:62], PHOTO[:, 18:82] / 255, 1e-6)
    assert_within(padded[[0, 1, 62, 63]], np.broadcast_to([1, 0, 0.2], (4, 64, 3)), 1e-6)


def test_flags_are_probabilities_or_entries():
    corners = windows(image.Flip(0.5, 0.2), 1000)
    assert 450 < (corners[:, 1] > 0).sum() < 550 and 160 < (corners[:, 0] > 0).sum() < 240
    assert not windows(image.Flip())[:, 0].any()
    assert_within(image.Flip(Entry("flip"))(PHOTO, flip=1), PHOTO[:, ::-1], 0)
    with pytest.raises(TFDataError, match="field 'flip'"):
        image.Flip(Entry("flip"))(PHOTO, flip=0.5)


def test_whole_number_ranges_include_both_ends():
    corners = windows(image.CropFixed(5, x=(2, 4), y=Choice([1, 9])))
    assert set(corners[:, 1]) == {2, 3, 4} and set(corners[:, 0]) == {1, 9}


def test_default_ranges():
    _, _, heights, widths = windows(image.Crop()).T
    assert stats.kstest((widths + 0.5) / 100, "uniform", (0.55, 0.4)).pvalue > 0.01
    assert heights.min() == 33 and heights.max() == 56
    _, _, heights, widths = windows(image.RandomCrop()).T
    assert 0.07 < (heights * widths).min() / 6000 < 0.1
    assert 0.7 < (widths / heights).min() < 0.8 and 1.3 < (widths / heights).max() < 1.4


def test_random_resized_crop_draws_as_dali_does():
    dali = pytest.importorskip("nvidia.dali")

    @dali.pipeline_def(batch_size=1500, num_threads=1, device_id=None, seed=1)
    def reference():
        return tuple(
            dali.fn.random_crop_generator(
                np.int32([120, 200]), random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
            )
        )

    expected = np.hstack([output.as_array() for output in reference().run()])
    places = np.arange(120 * 200, dtype=np.int32).reshape(120, 200)
    crops = image.RandomResizedCrop((120, 200), interpolation="nearest")(
        np.broadcast_to(places, (600, 120, 200)), layout="NHW"
    )
    first, last = (np.column_stack(divmod(crops[:, end, end], 200)) for end in (0, -1))
    for ours, theirs in zip(np.hstack([first, last - first + 1]).T, expected.T):
        assert stats.ks_2samp(ours, theirs).pvalue > 0.005


def test_a_thin_image_gets_a_window_of_the_nearest_allowed_shape():
    strip = np.arange(12 * 500, dtype=np.int32).reshape(12, 500)
    crop = image.RandomResizedCrop((12, 16), interpolation="nearest")(strip)
    assert_within(crop, strip[:, crop[0, 0] : crop[0, 0] + 16], 0)


@pytest.mark.parametrize(
    ("operator", "chain"),
    [
        (
            image.CropResize((20, 30), 0.25, 1, 0.3, 0.6),
            [image.CropRoi((18, 13, 38, 38)), image.Resize((20, 30))],
        ),
        (
            image.ResizeCropMirror(24, 0.5, 0.7, 0, 1, mirror=1, interpolation="lanczos"),
            [image.CropRoi((0, 30, 70, 30)), image.Resize(24, interpolation="lanczos"), image.Flip(1)],
        ),
        (image.ResizeCropMirror(24, roi=(0, 0, 50, 40)), [image.CropRoi((0, 0, 50, 40)), image.Resize(24)]),
        (
            image.CropMirrorNormalize((20, 30), (1, 2, 3), (4, 5, 6), x_fraction=0.1, mirror=1, layout="CHW"),
            [image.CropRoi((7, 20, 30, 20)), image.Flip(1), image.Normalize((1, 2, 3), (4, 5, 6), "CHW")],
        ),
        (
            image.ResizeMirrorNormalize(shorter=30, mean=128, std=(4, 5, 6), mirror=1, dtype="float16"),
            [image.Resize((30, 50)), image.Flip(1), image.Normalize(128, (4, 5, 6), dtype="float16")],
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_composition_is_its_chain(operator, chain):
    expected = PHOTO
    for step in chain:
        expected = step(expected)
    np.testing.assert_array_equal(operator(PHOTO), expected, strict=True)


@pytest.mark.parametrize("all_boxes", [True, False])
def test_ssd_crop_keeps_its_promises(all_boxes):
    boxes = np.array([[10, 5, 70, 50], [25, 15, 95, 58]] + [[1, 1, 9, 9]] * (not all_boxes), float)
    chain = [image.Boxes(fields=["ids"]), image.SsdRandomCrop(thresholds=[0.3], all_boxes=all_boxes)]
    for seed in range(60):
        sample = run(chain, {"image": PLACES, "boxes": boxes, "ids": np.arange(len(boxes))}, seed=seed)
        (top, left), (height, width) = divmod(sample["image"][0, 0], 100), sample["image"].shape
        assert min(height / 60, width / 100) >= 0.29 and 0.47 < (width / 100) / (height / 60) < 2.1
        window = np.zeros((60, 100), bool)
        window[top : top + height, left : left + width] = True
        overlaps, centred = [], []
        for x0, y0, x1, y1 in boxes.astype(int):
            box = np.zeros_like(window)
            box[y0:y1, x0:x1] = True
            overlaps.append((box & window).sum() / (box | window).sum())
            centred.append(left <= (x0 + x1) / 2 <= left + width and top <= (y0 + y1) / 2 <= top + height)
        assert (min if all_boxes else max)(overlaps) >= 0.3
        assert sample["ids"].tolist() == np.flatnonzero(centred).tolist() != []
        assert_within(
            sample["boxes"], np.clip(boxes[centred] - [left, top] * 2, 0, [width, height] * 2), 1e-4
        )


def test_ssd_crop_leaves_the_image_whole_where_no_window_can_pass():
    for boxes in ([], [[0, 0, 2, 2]]):
        sample = run([image.Boxes(), image.SsdRandomCrop(thresholds=[0.9])], {"image": PHOTO, "boxes": boxes})
        assert_within(sample["image"], PHOTO, 0)
    with pytest.raises(TFDataError, match=r"put image\.Boxes"):
        image.SsdRandomCrop()(PHOTO)


def test_mirrors_rows_of_every_width():
    for width in range(14, 50):
        pixels = picture(101, 60)[::-1, 3 : 3 + width]
        assert_within(image.Flip(1)(pixels), pixels[:, ::-1], 0)
