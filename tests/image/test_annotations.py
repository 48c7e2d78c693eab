import numpy as np
import pytest

from tests.image.files import assert_within, encoded
from tests.operators.shared import CASES, run
from tfdata import Pipeline, Sample, TFDataError, TFDataWarning, UsageError, image
from tfdata.transform import Rename, SampleF, SampleTransformer

BOXES = np.array([[20, 12, 56, 40], [64, 44, 100, 72], [104, 4, 116, 16]], np.float32)


def scene():
    """A red, a green and a blue rectangle, with all that can be said about them."""
    pixels, masks = np.zeros((80, 120, 3), np.uint8), np.zeros((3, 80, 120), np.uint8)
    for n, (left, top, right, bottom) in enumerate(BOXES.astype(int)):
        pixels[top:bottom, left:right, n], masks[n, top:bottom, left:right] = 255, 1
    centres = [[(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, 2] for box in BOXES]
    return Sample(image=pixels, boxes=BOXES, colours=[0, 1, 2], masks=masks, keypoints=centres)


DECLARATIONS = [
    image.Masks("masks"),
    image.Keypoints(format="xyv", per_object=1),
    image.Boxes(fields=["colours", "masks", "keypoints"]),
]
MOVES = [
    image.Flip(0.5, 0.5),
    image.CropRoi((30, -5, 50, 60)),
    image.Crop(),
    image.CropFixed(50, x_fraction=(0, 1)),
    image.CenterCrop((100, 70), fill=0),
    image.RandomCrop(),
    image.RandomResizedCrop(64),
    image.SsdRandomCrop(),
    image.Resize((50, 170)),
    image.ResizeOnnx((130, 70), coordinate_transformation_mode="align_corners"),
    image.Rotate((-180, 180), size=150),
    image.WarpAffine(size=220),
    image.CropResize(64),
    image.ResizeCropMirror(64, mirror=0.5),
    image.CropMirrorNormalize(60, mirror=0.5),
    image.ResizeMirrorNormalize(shorter=50, mirror=0.5),
]
BENDS = [image.FishEye(), image.LensCorrection()]


def outline(region):
    rows, columns = np.nonzero(region)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_every_geometric_operator_is_checked_here():
    families = {type(operator).__module__ for operator in MOVES + BENDS}
    geometric = {type(case.operator) for case in CASES if type(case.operator).__module__ in families}
    assert geometric == {type(operator) for operator in MOVES + BENDS}


@pytest.mark.parametrize("operator", MOVES, ids=lambda each: type(each).__name__)
def test_annotations_lie_on_the_coloured_rectangles(operator):
    for seed in range(8 if operator.is_random else 1):
        sample = run([*DECLARATIONS, operator], scene(), seed=seed)
        colours, height, width = sample["image"] > 127, *sample["image"].shape[:2]
        assert (
            len(sample["boxes"]) == len(sample["colours"]) == len(sample["masks"]) == len(sample["keypoints"])
        )
        if not isinstance(operator, image.SsdRandomCrop):
            assert set(np.flatnonzero(colours.any((0, 1)))) <= set(sample["colours"])
        for box, colour, mask, ((x, y, seen),) in zip(
            *map(sample.get, ["boxes", "colours", "masks", "keypoints"])
        ):
            region = colours[..., colour]
            if min(box[2:] - box[:2]) < 1.5:
                continue
            assert_within(
                box, outline(region), 1.6 if isinstance(operator, image.Rotate | image.WarpAffine) else 0.75
            )
            assert (mask.astype(bool) != region).sum() <= (box[2:] - box[:2]).sum()
            assert seen == 2 * (0 <= x <= width and 0 <= y <= height)
            if min(*box, width - box[2], height - box[3]) > 0.01:
                assert_within(np.array([y, x]), np.mean(np.nonzero(region), axis=1) + 0.5, 0.6)


@pytest.mark.parametrize("operator", BENDS, ids=str)
def test_bending_moves_masks_and_refuses_the_rest_by_name(operator):
    sample = run([DECLARATIONS[0], operator], scene())
    assert (sample["masks"].transpose(1, 2, 0) != (sample["image"] > 127)).sum() < 12
    for declaration in (image.Boxes(), image.Keypoints(format="xyv")):
        with pytest.raises(UsageError, match=f"'{declaration.key}' cannot follow"):
            run([declaration, operator], scene())


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("format", "before", "after"),
    [
        ("ltrb", [20, 12, 56, 40], [64, 12, 100, 40]),
        ("xywh", [20, 12, 36, 28], [64, 12, 36, 28]),
        ("cxcywh", [38, 26, 36, 28], [82, 26, 36, 28]),
        ("tlbr", [12, 20, 40, 56], [12, 64, 40, 100]),
    ],
)
def test_formats_in_a_mirror(format, before, after, normalized):
    unit = np.array(([80, 120] if format == "tlbr" else [120, 80]) * 2) if normalized else 1
    sample = run(
        [image.Boxes("boxes", format, normalized), image.Flip(1)],
        scene() | {"boxes": np.divide(before, unit)},
    )
    assert_within(sample["boxes"] * unit, np.array([after]), 1e-4)


def test_four_lists_declared_before_decoding():
    lists = dict(zip(["xmin", "ymin", "xmax", "ymax"], (BOXES / [120, 80, 120, 80]).T.tolist()))
    chain = [
        image.Boxes(list(lists), normalized=True, image="png"),
        image.Decode(key="png"),
        image.CropRoi((0, 0, 60, 80)),
    ]
    sample = run(chain, lists | {"png": encoded(scene()["image"], "PNG")})
    assert set(sample) == {"image", "boxes"}
    assert_within(sample["boxes"], BOXES[:1] / [60, 80, 60, 80], 1e-6)


def test_boxes_are_clipped_and_empty_ones_dropped_and_counted():
    boxes = [[0.5, 0.5, 1.003, 0.9], [0.2, 0.2, 0.2, 0.6], [0.1, 0.1, 0.3, 0.3]]
    reader = SampleTransformer([scene() | {"boxes": boxes}], image.Boxes(normalized=True, fields=["colours"]))
    (sample,) = reader
    assert_within(sample["boxes"], np.array([[0.5, 0.5, 1, 0.9], boxes[2]]), 1e-6)
    assert sample["colours"] == [0, 2]
    assert reader.notes == {"boxes clipped to their image": 1, "empty boxes dropped": 1}


@pytest.mark.parametrize(
    ("boxes", "changes", "cause"),
    [
        (image.Boxes(normalized=True), {}, "are they pixels"),
        (image.Boxes(), {"boxes": BOXES / 120}, "normalized=True"),
        (image.Boxes(), {"boxes": [[50, 50, 10, 10]]}, "is that its format"),
        (image.Boxes(), {"boxes": [1, 2, 3]}, "four numbers"),
        (image.Boxes(), {"boxes": [[1, 2, 3, np.nan]]}, "finite"),
        (image.Boxes(fields=["colours"]), {"colours": [0]}, "a row for each of the 3 boxes"),
        (image.Boxes(), {"height": 160, "width": 240}, "for an image of 160 × 240"),
    ],
)
def test_bad_boxes(boxes, changes, cause):
    with pytest.raises(TFDataError, match=cause):
        run([boxes], scene() | changes)


def test_annotations_that_ignore_the_exif_orientation_are_flagged():
    sample = scene() | {"image": encoded(scene()["image"], orientation=6), "height": 80, "width": 120}
    with pytest.raises(TFDataError, match="exif=False"):
        run([image.Decode(), image.Boxes()], sample)
    with pytest.raises(TFDataError, match="its image is 120 × 80"):
        run([image.Masks("masks"), image.Decode()], sample)
    assert_within(run([image.Decode(exif=False), image.Boxes()], sample)["boxes"], BOXES, 0)


def test_a_crop_that_removes_every_box_leaves_empty_rows():
    sample = run([*DECLARATIONS, image.CropRoi((0, 50, 30, 30)), image.Resize(16), image.Rotate(9)], scene())
    assert [np.shape(sample[name]) for name in ("boxes", "colours", "masks", "keypoints")] == [
        (0, 4),
        (0,),
        (0, 16, 16),
        (0, 1, 3),
    ]


def test_min_visible_fraction():
    chain = [image.Boxes(fields=["colours"], min_visible_fraction=0.5), image.CropRoi((38, 0, 40, 80))]
    assert run(chain, scene())["colours"] == [0]


def test_flip_pairs_trade_places_in_a_mirror_only():
    eyes = image.Keypoints(flip_pairs=[(0, 1)], pixel_indices=True)
    sample = scene() | {"keypoints": [10, 5, 20, 6, 15, 9]}
    assert run([eyes, image.Flip(1)], sample)["keypoints"].tolist() == [[99, 6], [109, 5], [104, 9]]
    assert run([eyes, image.Flip(1, 1)], sample)["keypoints"].tolist() == [[109, 74], [99, 73], [104, 70]]


def test_an_encoded_mask_keeps_its_values_and_gets_its_own_fill():
    labels = (scene()["masks"] * np.uint8([7, 100, 200])[:, None, None]).sum(0, np.uint8)
    chain = [image.Masks(fill=255), image.Resize((33, 47)), image.Rotate(30)]
    mask = run(chain, scene() | {"mask": encoded(labels, "PNG")})["mask"]
    assert mask.shape == (33, 47) and {0, 7, 100, 255} <= set(mask.ravel()) <= {0, 7, 100, 200, 255}


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_annotations_follow_decoders_that_crop_or_shrink(format):
    sample = scene() | {"image": encoded(scene()["image"], format, subsampling=0, quality=95)}
    for decoder in (image.Decode(max_size=60), image.DecodeRandomCrop(area_fraction=(0.5, 0.6), max_size=60)):
        after = run([*DECLARATIONS, decoder], sample)
        assert after["masks"].shape[1:] == after["image"].shape[:2]
        assert_within(after["boxes"][0], outline(after["image"][..., 0] > 127), 0.75)


def test_an_image_renamed_away_from_its_boxes_is_an_error():
    sample = run([image.Boxes()], scene())
    sample["picture"] = sample.pop("image")
    with pytest.raises(UsageError, match="image='picture'"):
        run([image.Flip(1, key="picture")], sample)


def test_batches_pad_every_field_of_the_boxes():
    plan = Pipeline.from_samples([scene() for _ in range(6)]).transform(
        *DECLARATIONS, image.RandomResizedCrop(32)
    )
    with plan.run(seed=1) as results, plan.batch(6).run(seed=1) as batches:
        samples, (batch,) = list(results), batches
    assert len(set(batch["boxes__length"])) > 1
    for name in ("boxes", "colours", "masks", "keypoints"):
        for sample, row, length in zip(samples, batch[name], batch[f"{name}__length"]):
            np.testing.assert_array_equal(row[:length], sample[name])


@pytest.mark.parametrize("keep", [False, True])
def test_renamed_fields_still_lose_their_rows(keep):
    stages = *DECLARATIONS, Rename("labels", "colours", keep), image.CropRoi((60, 0, 60, 80))
    (after,) = SampleTransformer([scene()], *stages)
    assert after["labels"] == after.get("colours", [1, 2]) == [1, 2] and len(after["boxes"]) == 2


def test_annotations_follow_a_renamed_image():
    (after,) = SampleTransformer([scene()], *DECLARATIONS, Rename("x", "image"), image.Flip(1, key="x"))
    assert after["boxes"][0].tolist() == [64, 12, 100, 40]
    np.testing.assert_array_equal(after["masks"][0] * 255, after["x"][..., 0])


def test_an_operator_after_batch_does_not_leave_boxes_behind():
    batches = Pipeline.from_samples([scene(), scene()]).transform(image.Boxes()).batch(2)
    (flipped,), (alone,) = (
        batches.transform(image.Flip(1)),
        SampleTransformer([scene()], image.Boxes(), image.Flip(1)),
    )
    np.testing.assert_array_equal(flipped["boxes"], [alone["boxes"]] * 2)
    assert not np.array_equal(alone["boxes"], scene()["boxes"])
    (batch,) = batches.transform(image.Convert("float32"))
    assert batch["image"].max() == 1 and batch["boxes"].shape == (2, 3, 4)


def test_a_mask_of_16_bits_keeps_its_values():
    mask = np.arange(80 * 120, dtype=np.uint16).reshape(80, 120)
    sample = {"image": scene()["image"], "mask": image.Encode("png")(mask)}
    (after,) = SampleTransformer([sample], image.Masks(), image.Flip(1))
    np.testing.assert_array_equal(after["mask"], mask[:, ::-1], strict=True)


@pytest.mark.parametrize("fill", [-1, 256, 0.5])
def test_a_fill_that_the_mask_cannot_hold_is_refused(fill):
    with pytest.raises(UsageError, match="uint8 cannot hold"):
        list(SampleTransformer([scene()], image.Masks("masks", fill), image.Rotate(30)))


@pytest.mark.parametrize(
    "operator",
    [*MOVES, *BENDS, image.DecodeRandomCrop(), image.Decode(max_size=32)],
    ids=lambda each: type(each).__name__,
)
def test_boxes_declared_after_the_image_moved_are_refused(operator):
    cause = f"declared after {type(operator).__name__}"
    with pytest.raises(UsageError, match=cause):
        SampleTransformer([scene()], operator, image.Brightness(), image.Boxes())
    with pytest.raises(UsageError, match=cause):
        Pipeline.from_samples([scene()]).transform(operator).shuffle(4).transform(image.Boxes())


@pytest.mark.parametrize("declaration", [image.Masks("masks"), image.Keypoints(normalized=True)])
def test_masks_and_fractions_declared_after_a_flip_are_refused(declaration):
    with pytest.raises(UsageError, match="declared after Flip"):
        SampleTransformer([scene()], image.Flip(), image.Resize(32), declaration)


@pytest.mark.parametrize(
    "earlier",
    [
        [image.Resize(40)],
        [image.Flip(1, out="other")],
        [image.CenterCrop(40), SampleF(lambda sample: sample | {"boxes": [[0, 0, 0.5, 1]]})],
        [image.Boxes(normalized=True), image.Flip(vertical=1)],
    ],
)
def test_a_late_declaration_that_fits_is_taken(earlier):
    sample = {"image": np.zeros((80, 120, 3), np.uint8), "boxes": [[0, 0, 0.5, 1]]}
    (after,) = SampleTransformer([sample], *earlier, image.Boxes(normalized=True), image.Flip(1))
    assert after["boxes"].tolist() == [[0.5, 0, 1, 1]]


def test_dropping_a_box_with_no_fields_warns_of_what_looks_like_one():
    sample = {"image": scene()["image"], "boxes": BOXES, "labels": [0, 1, 2], "size": [80, 120]}
    with pytest.warns(TFDataWarning, match="'labels' keeps all its rows") as caught:
        run([image.Boxes(), image.CropRoi((0, 0, 60, 80))], sample)
    assert len(caught) == 1
