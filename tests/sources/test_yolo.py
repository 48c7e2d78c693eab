import json

import numpy as np
import pytest
from PIL import Image

from tests.datasets import CONTAINERS, packed, picture, pixels, with_errors, write_files
from tests.sources.exports import PICTURE
from tfdata import Pipeline, TFDataError, UsageError, layouts

ROW, NAMES = "1 0.25 0.5 0.1 0.5\n", "names: [cat, dog]\n"
BOX = [8, 5, 4, 10]


def two(train, val):
    """An image in each of two folders, with its label where YOLO looks for it."""
    images = {f"{train}/a.jpg": PICTURE, f"{val}/b.jpg": PICTURE}
    return images | {name.replace("images", "labels")[:-3] + "txt": ROW for name in images}


USUAL = two("images/train", "images/val")
LAYOUTS = {
    "ultralytics": USUAL
    | {
        "data.yaml": "path: ../datasets/gone\ntrain: images/train\nval: images/val\ntest:\n"
        "names:\n  0: cat\n  1: dog"
    },
    "roboflow": two("train/images", "valid/images")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n" + NAMES},
    "colab": USUAL
    | {"data.yaml": "train: /content/set/images/train\nval: [C:\\set\\images\\val\\]\n" + NAMES},
    "lists": USUAL
    | {"data.yaml": "Train: train.txt\nValidation: v.txt\n" + NAMES}
    | {"train.txt": "./images/train/a.jpg\n", "v.txt": "data/images/val/b.jpg\r\n"},
    "darknet": two("obj_train_data", "obj_valid_data")
    | {
        "obj.names": "cat\ndog\n",
        "train.txt": "data/obj_train_data/a.jpg",
        "valid.txt": "data/obj_valid_data/b.jpg",
    },
    "no yaml": USUAL | {"classes.txt": "cat\ndog"},
    "labelimg": two("train", "val") | {"train/classes.txt": "cat\ndog", "val/classes.txt": "cat\ndog\n"},
}


def only(rows, config=NAMES, image=PICTURE, **options):
    files = {"images/a.jpg": image, "labels/a.txt": rows, "data.yaml": config}
    run = Pipeline.from_yolo(write_files("yolo", files), **options).run()
    (sample,) = run
    return sample, run.notes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, here, cli):
    write_files("yolo", LAYOUTS[layout])
    for path in ["yolo", *["yolo/data.yaml"] * ("data.yaml" in LAYOUTS[layout])]:
        (train,), (val,) = (Pipeline.from_yolo(path, split) for split in ("train", "val"))
        assert (train.key, val.key, val["labels"].tolist(), val["boxes"].tolist()) == ("a", "b", [1], [BOX])
        assert Pipeline.from_yolo(path).classes == {0: "cat", 1: "dog"}
        found = json.loads(cli("inspect", path, "--json").out)
        assert (found["format"], found["records"]) == ("yolo", 2)
        assert not [what for what in found["notes"] if "files left out" in what]
    with pytest.raises(UsageError, match="read it with from_yolo"):
        Pipeline.from_folder("yolo")


@pytest.mark.parametrize(
    "config",
    [
        "path: ../set\ntrain: images/train",
        "train: ../set/images/train",
        "path: {here}/set\ntrain: images/train/",
    ],
)
def test_a_yaml_file_away_from_its_images(config, here):
    write_files("set", USUAL), write_files("configs", {"x.yaml": config.format(here=here) + "\n" + NAMES})
    assert [
        (sample.key, len(sample["boxes"])) for sample in Pipeline.from_yolo("configs/x.yaml", "train")
    ] == [("a", 1)]


@pytest.mark.parametrize("container", CONTAINERS)
def test_archives_and_urls(container, here, cli):
    path = packed(container, LAYOUTS["roboflow"], here)
    assert [sample.key for sample in Pipeline.from_yolo(path, "val")] == ["b"]
    assert json.loads(cli("inspect", path, "--json").out)["format"] == "yolo"


def test_a_split_that_is_not_there_is_not_taken_for_the_others(here):
    write_files("yolo", USUAL | {"data.yaml": "train: images/train\ntest: /x/test/images\n" + NAMES})
    with pytest.raises(UsageError, match="no such images"):
        Pipeline.from_yolo("yolo", "test")


@pytest.mark.parametrize(
    "rows", ["\ufeff" + ROW, "\n" + ROW.replace(" ", "\t").strip() + " \r\n\r\n", "1.0 2.5e-1 .5 0.10 0.5"]
)
def test_rows_as_tools_write_them(rows, here):
    assert only(rows)[0]["boxes"].tolist() == [BOX]


def test_fractions_are_of_the_upright_image(here):
    exif = Image.Exif()
    exif[274] = 6
    sample, _ = only(ROW, image=picture(size=(20, 40), exif=exif))
    assert (sample["height"], sample["width"], sample["boxes"].tolist()) == (20, 40, [BOX])


def test_polygons_and_confidences(here):
    pytest.importorskip("pycocotools")
    polygon = "0 0.2 0.25 0.3 0.25 0.3 0.75 0.2 0.75\n"
    sample, notes = only(polygon + ROW.strip() + " 0.9")
    np.testing.assert_allclose(sample["boxes"], [BOX, BOX])
    assert notes == {
        "confidences left out": 1,
        "polygons reduced to their boxes, without masks=True (--masks)": 1,
    }
    mask = pixels(only(polygon, masks=True)[0]["masks"][0])
    assert mask[5:15, 8:12].all() and mask.sum() == 40


@pytest.mark.parametrize(
    ("numbers", "points"), [(3, "0.2 0.5 2 0.3 0.25 2 0 0 0"), (2, "0.2 0.5 0.3 0.25 0 0")]
)
def test_poses(numbers, points, here):
    config, row = NAMES + f"kpt_shape: [3, {numbers}]\nflip_idx: [1, 0, 2]", f"{ROW.strip()} {points}"
    sample, _ = only(row, config, keypoints=True)
    assert sample["keypoints"].tolist() == [[[8, 10, 2], [12, 5, 2], [0, 0, 0]]]
    assert (sample["keypoints_flip_pairs"].tolist(), sample["boxes"].tolist()) == ([[0, 1]], [BOX])
    assert only(row, config)[1] == {"poses left out, without keypoints=True (--keypoints)": 1}


def test_names_stay_text_and_nothing_in_the_yaml_runs(here):
    config = "names: [no, 007, 1.0, null]\ndownload: !!python/object/apply:os.mkdir [ran]"
    assert only(ROW, config)[1] == {"settings of the YAML file left out: 'download'": 1}
    assert list(Pipeline.from_yolo("yolo").classes.values()) == ["no", "007", "1.0", "null"]
    assert not (here / "ran").exists()


def test_backgrounds_strays_and_unnamed_classes(here):
    files = {"images/a.jpg": PICTURE, "labels/a.txt": ROW, "images/b.jpg": PICTURE, "labels/c.txt": ROW}
    pipeline = Pipeline.from_yolo(write_files("yolo", files | {"runs/plot.png": PICTURE}))
    run = pipeline.run()
    assert [sample["boxes"].shape for sample in run] == [(1, 4), (0, 4)]
    assert run.notes == {
        "images without a label file taken to have no objects": 1,
        "files left out: 'labels/c.txt'": 1,
        "files left out: 'runs/plot.png'": 1,
    }
    assert pipeline.classes == {0: "0", 1: "1"}
    for offset, label in ((None, 2), (5, 6)):
        layouts.write_detection(pipeline, "out", label_offset=offset, overwrite=True)
        assert next(iter(Pipeline.from_tfrecord("out").to_samples()))["image/object/class/label"] == [label]
    with pytest.raises(UsageError, match=r"no image has a \.txt file"):
        Pipeline.from_yolo("yolo/images")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 10 10 4 10", "are they pixels"),
        ("2 0.5 0.5 0.1 0.1", "not among the 2 classes"),
        ("cat 0.5 0.5 0.1 0.1", "must be numbers"),
        ("1 0,5 0,5 0,1 0,1", "must be numbers"),
        ("1 0.5 nan 0.1 0.1", "must be numbers"),
        ("1 0.5 0.5 0.1", "3 numbers follow"),
        ("1 0.5 0.5 0.1 0.1 0.5 0.5 2", "poses need `kpt_shape`"),
        ("1 0.5 0.5 -0.1 0.1", "negative size"),
    ],
)
def test_a_bad_row_is_named(row, message, here):
    with pytest.raises(TFDataError, match=rf"key 'a': 'labels/a\.txt': line 2.*{message}"):
        only(ROW + row)


def test_a_bad_image_is_a_bad_record(here):
    write_files("yolo", USUAL | {"images/val/b.jpg": b"<html>"})
    samples, (error,) = with_errors(lambda skip: Pipeline.from_yolo("yolo").run(on_error=skip))
    assert (len(samples), error.key, error.field) == (1, "val/b", "image")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [a", "not valid YAML"),
        ("nc: 3\n" + NAMES, "`nc` is 3, but there are 2"),
        ("names: {a: b}", "not a whole number"),
        ("a: &a [x, x]\nnames: [*a, *a]", "plain values"),
        (NAMES + "kpt_shape: [2, 3]\nflip_idx: [1, 1]", "mirror image"),
        ("train: images", "no `names`"),
    ],
)
def test_a_bad_yaml_file_is_named(config, message, here):
    with pytest.raises(TFDataError, match=rf"data\.yaml.*{message}"):
        only(ROW, config)
