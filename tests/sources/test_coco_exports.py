import json

import numpy as np
import pytest

from tests.datasets import picture, pixels, with_errors, write_coco, write_files, zip_bytes
from tfdata import CocoReader, Pipeline, TFDataError, TFDataWarning, UsageError, layouts
from tfdata.datasets.detection.objects import mirrored_pairs

BOX = {"bbox": [2, 4, 6, 8]}
SQUARE = [2, 4, 8, 4, 8, 12, 2, 12]
PAIRS = np.reshape(SQUARE, (4, 2)).tolist()


def rewritten(path, **lists):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | lists))
    return path


@pytest.mark.parametrize(
    "polygon", [SQUARE, [SQUARE], [[SQUARE]], PAIRS, [PAIRS], [[[each] for each in PAIRS]]]
)
def test_polygons_in_any_nesting(polygon, here):
    pytest.importorskip("pycocotools")
    (sample,) = CocoReader(write_coco(".", [{"bbox": [], "segmentation": polygon}]), masks=True)
    expected = np.zeros((16, 24))
    expected[4:12, 2:8] = 1
    assert np.array_equal(pixels(sample["masks"][0]), expected) and sample["boxes"].tolist() == [BOX["bbox"]]


def test_an_empty_mask_is_never_silent(here):
    pytest.importorskip("pycocotools")
    with pytest.warns(TFDataWarning, match='no annotation has "segmentation"'):
        CocoReader(write_coco(".", [BOX | {"segmentation": []}]), masks=True)
    path = write_coco(
        ".", [BOX | {"segmentation": each} for each in ([SQUARE], [], [[]], [[1, 1, 2, 2]], {})]
    )
    list(reader := CocoReader(path, masks=True))
    expected = {"masks are empty, since their segmentation covers no pixel": 4}
    assert reader.notes == expected == Pipeline.from_coco(path, masks=True).write_tfrecord("out").notes


@pytest.mark.parametrize("degrees", [0, 30, 90, 135, 180, 270.5, -20])
def test_a_box_that_cvat_has_turned_becomes_the_upright_one_around_it(degrees, here):
    import cv2

    reader = CocoReader(write_coco(".", [BOX | {"attributes": {"rotation": degrees}}]))
    corners = cv2.boxPoints(((5, 8), (6, 8), degrees))
    np.testing.assert_allclose(
        reader.read()["boxes"], [[*corners.min(0), *np.ptp(corners, axis=0)]], atol=1e-4
    )
    assert any("rotated" in what for what in reader.notes) == (degrees % 180 != 0)


def test_boxes_of_other_kinds(here):
    assert CocoReader(write_coco(".", [BOX | {"bbox_mode": 0}])).read()["boxes"].tolist() == [[2, 4, 4, 4]]
    with pytest.raises(TFDataError, match="rotated box"):
        CocoReader(write_coco(".", [{"bbox": [2, 4, 6, 8, 0.5]}])).read()
    with pytest.raises(TFDataError, match="panoptic"):
        CocoReader(write_coco(".", [{"segments_info": [BOX]}]))


def test_keys_in_another_case(here, cli):
    document = {
        "Images": [{"ID": 1, "fileName": "a.jpg", "Height": 16, "WIDTH": 24}],
        "Annotations": [{"imageId": 1, "Category_ID": 2, "BBox": [2, 4, 6, 8], "isCrowd": 1}],
        "Categories": [{"Id": 2, "Name": "cat"}],
    }
    write_files(".", {"c.json": json.dumps(document), "a.jpg": picture()})
    row = json.loads(cli("head", "c.json", "--json").out)
    assert [row[name] for name in ("boxes", "labels", "is_crowd", "height")] == [[2, 4, 6, 8], [2], [1], 16]


@pytest.mark.parametrize(
    ("image", "stored", "annotations", "images"),
    [
        ({"coco_url": "http://images.example/val2017/a.jpg"}, "val2017/a.jpg", ".", None),
        ({"coco_url": "http://images.example/val2017/a.jpg"}, "val2017/a.jpg", ".", "val2017"),
        ({"file_name": "/data/upload/1/a.jpg"}, "images/a.jpg", ".", None),
        ({"file_name": "../../label-studio/media/upload/1/a.jpg"}, "images/a.jpg", ".", "."),
        ({"file_name": "/data/local-files/?d=my%20photos/a%20b.jpg"}, "my photos/a b.jpg", ".", None),
        ({"file_name": "images\\1/a.jpg"}, "images/a.jpg", ".", None),
        ({"file_name": "D:\\work\\a.jpg"}, "images/a.jpg", ".", None),
        ({"file_name": "a.jpg"}, "images/default/a.jpg", "annotations", None),
        ({"file_name": "a.jpg"}, "val2017/a.jpg", "annotations", None),
        ({"file_name": "/media/upload/a.jpg"}, "x/a.jpg", ".", "all.zip"),
    ],
)
def test_an_image_is_found_by_the_ending_of_its_path(image, stored, annotations, images, here):
    write_files(".", {stored: b"right", "all.zip": zip_bytes({stored: b"right"})})
    path = write_coco(annotations, [BOX], [{"id": 7} | image], {"notes.txt": b""})
    assert CocoReader(path, images).read()["image"] == b"right"


@pytest.mark.parametrize(
    ("names", "stored", "message"),
    [
        (["/up/a.jpg"], ["x/a.jpg", "y/a.jpg"], "could be 'x/a.jpg' or 'y/a.jpg'"),
        (["/one/a.jpg", "/two/a.jpg"], ["a.jpg"], "may as well be"),
        (["val/a.jpg"], ["train/a.jpg"], "does not exist"),
        (["x/a.jpg"], ["x/b.jpg", "y/a.jpg"], "does not exist"),
    ],
)
def test_a_namesake_is_never_taken_for_the_image(names, stored, message, here):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    path = write_coco(".", [], images, {name: name for name in stored})
    samples, errors = with_errors(lambda skip: CocoReader(path, on_error=skip))
    assert not samples and all(message in str(error) for error in errors)
    if "could be" in message:
        assert CocoReader(path, "y").read()["image"] == b"y/a.jpg"


def test_a_url_that_is_no_file_name_is_not_fetched(here):
    with pytest.raises(TFDataError, match="there is no copy of"):
        CocoReader(write_coco(".", [BOX], [{"id": 7, "coco_url": "http://images.invalid/b.jpg"}])).read()


def test_keypoints_of_several_skeletons(here):
    categories = [
        {"id": 3, "name": "cat", "keypoints": ["nose", "left_ear", "right_ear"]},
        {"id": 18, "name": "dog", "keypoints": ["tail", "Nose "]},
    ]
    objects = [
        BOX | {"keypoints": [1, 1, 2, 2, 2, 1, 0, 0, 0]},
        BOX | {"category_id": 18, "keypoints": ["4", 4, 2, 6, 8, 2]},
    ]
    path = rewritten(write_coco(".", [*objects, BOX]), categories=categories)
    sample = CocoReader(path, keypoints=True).read()
    assert sample["keypoints"][..., 0].tolist() == [[1, 2, 0, 0], [6, 0, 0, 4], [0, 0, 0, 0]]
    assert sample["keypoints_flip_pairs"].tolist() == [[1, 2]]
    layouts.write_detection(Pipeline.from_coco(path, keypoints=True), "out")
    (row,) = Pipeline.from_tfrecord("out").to_samples()
    assert row["image/object/keypoint/num"] == [2, 2, 0]
    assert (row["image/object/keypoint/x"][4], row["image/object/keypoint/y"][4]) == (0.25, 0.5)
    with pytest.raises(TFDataError, match="for 3 points, not 6 numbers"):
        CocoReader(
            rewritten(write_coco(".", [BOX | {"keypoints": [1] * 6}]), categories=categories), keypoints=True
        ).read()
    assert CocoReader(write_coco(".", [BOX | {"keypoints": [1] * 6}]), keypoints=True).read()[
        "keypoints"
    ].shape == (1, 2, 3)
    with pytest.raises(UsageError, match='no annotation has "keypoints"'):
        CocoReader(write_coco(".", [BOX]), keypoints=True)


def test_flip_pairs_by_name():
    sided = [
        ("left_eye", "right_eye"),
        ("LHip", "RHip"),
        ("L_F_Paw", "R_F_Paw"),
        ("ear_l", "ear_r"),
        ("topLeft", "topRight"),
    ]
    names = ["leg", "reg", "left_only", *(name for pair in sided for name in pair[::-1])]
    assert [(names[one], names[other]) for one, other in mirrored_pairs(names)] == sided


def test_captions(here):
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "a.jpg"}]
    path = write_coco(".", [{"caption": "A cat."}, {"caption": "Ein Kätzchen."}], images)
    first, second = CocoReader(path, captions=True)
    assert (first["captions"], second["captions"]) == (
        ["A cat.", "Ein Kätzchen."],
        [],
    ) and "boxes" not in first
    with pytest.raises(UsageError, match="pass captions=True"):
        CocoReader(path)
    both = CocoReader(write_coco(".", [BOX, {"caption": "A cat."}]), captions=True).read()
    assert (len(both["boxes"]), both["captions"]) == (1, ["A cat."])


def test_what_is_left_out_is_named(here):
    more = {"keypoints": [1, 1, 2], "segmentation": [SQUARE], "track_id": 0, "attributes": {}}
    path = write_coco(
        ".", [BOX | more, {"caption": "a"}], [{"id": 7, "file_name": "a.jpg", "neg_category_ids": [18]}]
    )
    assert CocoReader(rewritten(path, videos=[{}, {}], licenses=[{}])).notes == {
        'annotations\' "caption" left out, without captions=True (--captions)': 1,
        'annotations\' "keypoints" left out, without keypoints=True (--keypoints)': 1,
        'annotations\' "segmentation" left out, without masks=True (--masks)': 1,
        "annotations' 'track_id' left out": 1,
        "images' 'neg_category_ids' left out": 1,
        "elements of 'videos' left out": 2,
    }


def test_the_name_of_the_file_tells_the_split_of_its_images(here):
    path = write_coco("annotations", [BOX], files={"x": b""}).rename("annotations/instances_val.json")
    write_files("images", {"train/a.jpg": b"train"})
    with pytest.raises(TFDataError, match="does not exist"):
        CocoReader(path).read()
    write_files("images", {"valid/a.jpg": b"valid"})
    assert CocoReader(path).read()["image"] == b"valid"
