import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.datasets import write_files
from tests.sources.exports import as_voc_and_yolo, check_whole_source
from tfdata import Pipeline, StorageError, TFDataWarning, image, layouts
from tfdata.preview.overlays import PALETTE
from tfdata.preview.sheet import GAP

SOURCES = {
    "coco": (
        lambda: Pipeline.from_coco("scenes/instances.json", keypoints=True),
        "scenes/instances.json --keypoints",
    ),
    "voc": (lambda: Pipeline.from_voc("scenes_voc"), "scenes_voc"),
    "yolo": (lambda: Pipeline.from_yolo("scenes_yolo/data.yaml"), "scenes_yolo"),
    "folders": (lambda: Pipeline.from_folders(image="scenes/images", mask="scenes/masks"), "pairs"),
    "folder": (lambda: Pipeline.from_folder("described"), "described"),
    "kaldi": (lambda: Pipeline.from_kaldi("concert/kaldi"), "concert/kaldi"),
    "nemo": (lambda: Pipeline.from_nemo("concert/nemo.jsonl"), "concert/nemo.jsonl"),
    "lhotse": (lambda: Pipeline.from_lhotse("concert/cuts.jsonl"), "concert/cuts.jsonl"),
}


@pytest.fixture
def samples(testdata, here):
    for name in ("scenes", "scenes_voc", "scenes_yolo", "concert"):
        shutil.copytree(testdata / name, name)
    shutil.copytree("scenes", "pairs", ignore=shutil.ignore_patterns("*.json"))
    shutil.copytree("scenes/images", "described")
    write_files(
        "described", {"metadata.csv": "file_name,text\n" + "".join(f"{n}.jpg,a {n}\n" for n in range(1, 7))}
    )


@pytest.mark.parametrize("kind", SOURCES)
def test_each_source_does_all_that_a_source_does(kind, samples, here):
    check_whole_source(SOURCES[kind][0](), here)


@pytest.mark.parametrize("kind", SOURCES)
def test_the_command_line_recognises_each(kind, samples, cli):
    make, arguments = SOURCES[kind]
    assert json.loads(cli("inspect", *arguments.split(), "--json").out)["format"] == kind
    make().write_tfrecord("python.tfrecord")
    for more in ([], ["--from", kind]):
        cli("convert", *arguments.split(), *more, "-o", "command.tfrecord", "--overwrite")
        cli("diff", "python.tfrecord", "command.tfrecord")
    for command in ("verify", "schema", "head", "preview"):
        cli(command, *arguments.split())
    for ending in ("tar", "jsonl"):
        cli("convert", *arguments.split(), "--from", kind, "-o", f"out.{ending}")
    assert len(Pipeline.from_tar("out.tar")) == len(Pipeline.from_manifest("out.jsonl")) == len(make())


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("voc", "scenes_voc/Annotations/1.xml"),
        ("yolo", "scenes_yolo/labels/val/5.txt"),
        ("folders", "scenes/masks/2.png"),
        ("folder", "described/metadata.csv"),
        ("kaldi", "concert/kaldi/text"),
        ("lhotse", "concert/cuts.jsonl"),
    ],
)
def test_a_state_is_refused_once_an_annotation_has_changed(kind, changed, samples):
    with SOURCES[kind][0]().run() as run:
        next(run)
        state = run.state()
    with open(changed, "ab") as file:
        file.write(b"\n")
    with pytest.raises((StorageError, ValueError), match="state"):
        list(SOURCES[kind][0]().run(state=state))


def detection_records(path):
    return {
        row["image/filename"]: row for row in Pipeline.from_tfrecord(path).to_samples(layouts.Detection.TYPES)
    }


def test_coco_voc_and_yolo_give_the_same_detection_records(public_data, cli, here):
    document = json.loads((public_data / "coco/instances.json").read_bytes())
    document["categories"].sort(key=lambda each: each["name"])
    used = {each["category_id"] for each in document["annotations"]}
    document["categories"] = [each for each in document["categories"] if each["id"] in used]
    labels = {each["id"]: label for label, each in enumerate(document["categories"], start=1)}
    document["categories"] = [each | {"id": labels[each["id"]]} for each in document["categories"]]
    document["annotations"] = [
        each | {"category_id": labels[each["category_id"]]} for each in document["annotations"]
    ]
    voc, yolo = as_voc_and_yolo(document, lambda name: (public_data / "coco/images" / name).read_bytes())
    write_files("voc", voc), write_files("yolo", yolo), write_files(".", {"c.json": json.dumps(document)})
    cli(
        "convert",
        "c.json",
        "--images",
        public_data / "coco/images",
        "--layout",
        "detection",
        "-o",
        "coco.record",
    )
    expected = detection_records("coco.record")
    assert len(expected) == 27
    for kind, pixels in (("voc", 0.501), ("yolo", 0.002)):
        cli("convert", kind, "--layout", "detection", "-o", f"{kind}.record")
        assert (here / f"label_map-{kind}.record.pbtxt").read_text() == (
            here / "label_map-coco.record.pbtxt"
        ).read_text()
        found = detection_records(f"{kind}.record")
        assert found.keys() == expected.keys()
        for name, row in found.items():
            for same in ("encoded", "height", "width", "object/class/label", "object/class/text"):
                np.testing.assert_equal(row[f"image/{same}"], expected[name][f"image/{same}"])
            for edge, side in zip(layouts.Detection.BOXES, ("image/width", "image/height") * 2):
                np.testing.assert_allclose(row[edge], expected[name][edge], atol=pixels / row[side], rtol=0)


def test_a_datasets_own_splits_are_kept_apart_on_request(samples, cli):
    for kind in ("voc", "yolo"):
        assert "--split with their names" in cli("convert", f"scenes_{kind}", "-o", f"{kind}/all").err
        cli("convert", f"scenes_{kind}", "--split", "train,val", "-o", f"{kind}/")
        cli("convert", f"scenes_{kind}", "--subset", "valid", "-o", f"{kind}/one")
        keys = [
            [row.key for row in Pipeline.from_tfrecord(f"{kind}/{n}").to_samples()]
            for n in ("train", "val", "one")
        ]
        assert keys == [list("1234"), list("56"), list("56")]
        assert (
            "the splits are 'train', 'val'" in cli("head", f"scenes_{kind}", "--subset", "test", status=2).err
        )


@pytest.fixture
def dot(here):
    """A white square on black, off the centre, whose mask and one keypoint lie on it."""
    pytest.importorskip("pycocotools")
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[30:66, 36:72] = 255
    Image.fromarray(pixels).save("a.png")
    thing = {
        "bbox": [30, 24, 48, 48],
        "segmentation": [[36, 30, 72, 30, 72, 66, 36, 66]],
        "keypoints": [46, 48, 2],
    }
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 96, "width": 128}],
        "annotations": [thing | {"image_id": 1, "category_id": 1}],
        "categories": [{"id": 1, "name": "", "keypoints": ["spot"]}],
    }
    write_files(".", {"c.json": json.dumps(document)})


@pytest.mark.parametrize("layout", [None, [], ["--layout", "detection"], ["--resize", "64"]])
@pytest.mark.parametrize("seed", range(3))
def test_keypoints_and_masks_sit_on_their_object_after_a_crop_and_a_flip(layout, seed, dot, cli):
    source = ["c.json", "--masks", "--keypoints"]
    if layout is not None:
        cli("convert", *source, *layout, "-o", "out.tfrecord")
        source = ["out.tfrecord"]
    cli("preview", *source, "--crop", "--flip", "--seed", seed)
    tile = np.array(Image.open("preview.png").convert("RGB"), int)[GAP : GAP + 224, GAP : GAP + 224]
    tint = np.multiply(PALETTE[0], 110 / 255)
    on_white, on_black, bare = ((abs(tile - each) < 8).all(axis=2) for each in (tint + 145, tint, 255))
    assert on_white.sum() > 2000 and on_black.sum() + bare.sum() < on_white.sum() / 8
    rows, columns = np.nonzero((tile == PALETTE[2]).all(axis=2))
    square = np.nonzero(on_white)
    # The point was left of the square's middle.
    assert square[0].min() < rows.mean() < square[0].max()
    assert square[1].mean() < columns.mean() < square[1].max()


def test_a_flip_swaps_the_left_and_right_points_also_after_a_conversion(samples):
    scenes = SOURCES["coco"][0]()
    scenes.write_tfrecord("scenes.tfrecord")
    stages = (
        image.Keypoints(format="xyv"),
        image.Boxes(format="xywh", fields=["labels", "keypoints"]),
        image.Decode(),
        image.Flip(horizontal=1.0),
    )
    for source in (scenes, Pipeline.from_tfrecord("scenes.tfrecord").to_samples("auto")):
        flipped = source.transform(*stages)
        for sample in flipped:
            boxes, points = sample["boxes"], sample["keypoints"]
            np.testing.assert_allclose(points[:, 0, 0], boxes[:, 0])
            np.testing.assert_allclose(points[:, 1, 0], boxes[:, 0] + boxes[:, 2])
        assert next(iter(flipped.batch(6)))["keypoints"].shape == (6, 3, 3, 3)
    forgetful = scenes.transform(
        image.Boxes(format="xywh", fields=["labels"]), image.Decode(), image.CenterCrop(30)
    )
    with pytest.warns(TFDataWarning, match="'keypoints' keeps all its rows"):
        list(forgetful)
