import hashlib

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, text_format
from PIL import Image

from tests.datasets import picture, pixels, write_coco
from tfdata import Pipeline, TFDataError, image, layouts
from tfdata.formats.companions import label_map
from tfdata.layouts import Detection

BOX = {"bbox": [6, 4, 12, 4], "area": 40, "segmentation": [[6, 4, 18, 4, 18, 8, 6, 8]]}


def records(path, **more):
    found = Pipeline.from_tfrecord(path).to_samples({**Detection.TYPES, **more})
    return [
        {name: getattr(value, "tolist", lambda value=value: value)() for name, value in r.items()}
        for r in found
    ]


def edges(record):
    return np.array([record[name] for name in Detection.BOXES]).T.tolist()


def test_a_record_has_the_object_detection_features(here):
    objects = [
        BOX,
        {"bbox": [5, 5, 0, 3]},
        {"bbox": [-1, 8, 26, 8.05], "category_id": 18, "iscrowd": 1, "area": 9},
    ]
    report = layouts.write_detection(Pipeline.from_coco(write_coco(here, objects)), "out")
    assert records("out") == [
        {
            "image/encoded": picture(),
            "image/format": b"jpeg",
            "image/filename": b"a.jpg",
            "image/source_id": b"7",
            "image/key/sha256": hashlib.sha256(picture()).hexdigest().encode(),
            "image/height": 16,
            "image/width": 24,
            "image/object/bbox/xmin": [0.25, 0],
            "image/object/bbox/ymin": [0.25, 0.5],
            "image/object/bbox/xmax": [0.75, 1],
            "image/object/bbox/ymax": [0.5, 1],
            "image/object/area": [40, 9],
            "image/object/class/label": [3, 18],
            "image/object/class/text": [b"cat", "dög".encode()],
            "image/object/is_crowd": [0, 1],
        }
    ]
    assert report.features == sorted(Detection.TYPES)
    assert report.notes == {
        "empty boxes dropped": 1,
        "boxes clipped to their image": 1,
        'annotations\' "segmentation" left out, without masks=True (--masks)': 1,
    }
    assert (here / "label_map-out.pbtxt").read_text().startswith('item {\n  id: 3\n  name: "cat"\n}\n')


def test_any_name_stays_text_in_the_label_map():
    classes = {2: 'a" }\nitem { id: 9 \\', 1: "猫 it's"}
    # A message that protobuf ships with, and that has the same shape.
    text = (
        label_map(classes)
        .decode()
        .replace("\nitem {\n  id:", "\nvalue {\n  number:")
        .replace("item {\n  id:", "value {\n  number:")
    )
    parsed = text_format.Parse(text, descriptor_pb2.EnumDescriptorProto())
    assert {item.number: item.name for item in parsed.value} == classes


def test_an_image_of_another_size_than_annotated_is_refused(here):
    path = write_coco(here, [BOX], files={"a.jpg": picture(size=(12, 8))})
    with pytest.raises(TFDataError, match=r"key 'a'.*for an image of 16 × 24, not 8 × 12"):
        layouts.write_detection(Pipeline.from_coco(path), "out")


def test_an_image_annotated_upright_is_stored_upright(here):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write_coco(here, [BOX], files={"a.jpg": picture(size=(16, 24), exif=exif)})
    layouts.write_detection(Pipeline.from_coco(path), "out")
    (record,) = records("out")
    assert pixels(record["image/encoded"]).shape == (16, 24, 3) and edges(record) == [[0.25, 0.25, 0.75, 0.5]]


def test_boxes_and_masks_follow_a_resize(cli, here):
    pytest.importorskip("pycocotools")
    cli("convert", write_coco(here, [BOX]), "--masks", "--resize", 8, "--layout", "detection", "-o", "out")
    (record,) = records("out", **{"image/object/mask": "bytes_list"})
    assert (record["image/height"], record["image/width"], record["image/object/area"]) == (8, 12, [10])
    assert edges(record) == [[0.25, 0.25, 0.75, 0.5]]
    expected = np.zeros((8, 12))
    expected[2:4, 3:9] = 1
    assert np.array_equal(pixels(record["image/object/mask"][0]), expected)


def test_augmented_samples_can_be_written(here):
    declared = image.Boxes(format="xywh", fields=["labels", "areas", "is_crowd"])
    stages = declared, image.Decode(), image.Flip(vertical=1), image.Resize((32, 48)), image.Encode()
    layouts.write_detection(Pipeline.from_coco(write_coco(here, [BOX])).transform(*stages), "out")
    (record,) = records("out")
    assert edges(record) == [[0.25, 0.5, 0.75, 0.75]] and record["image/object/area"] == [24 * 8]


@pytest.mark.parametrize("layout", [(), ("--layout", "detection")])
def test_resizing_stored_records_equals_resizing_their_source(cli, here, layout):
    source = write_coco(here, [BOX])
    cli("convert", source, *layout, "-o", "full")
    cli("convert", source, *layout, "--resize", 8, "-o", "direct")
    assert "no longer fit" not in cli("convert", "full", "--resize", 8, "-o", "later").err
    full, direct, later = (Pipeline.from_tfrecord(name)[0] for name in ("full", "direct", "later"))
    assert later == direct != full


def test_a_resize_updates_sizes_in_text_and_reports_what_it_cannot_follow(cli):
    photo = image.Encode()(np.zeros((16, 24, 3), np.uint8))
    samples = [
        {"__key__": "a", "jpg": photo, "height": b"16", "width": b"24", "bbox": b"[6, 4, 12, 4]"},
        {"__key__": "b", "jpg": photo, "height": b"180", "width": b"tall"},
        {"__key__": "c", "raw": bytes(9)},
    ]
    Pipeline.from_samples(samples).write_tar("in.tar")
    report = "".join(cli("convert", "in.tar", "--resize", 8, "-o", "out"))
    assert "1 records keep 'bbox' as it was" in report and "1 records have no encoded image" in report
    first, second, _ = Pipeline.from_tfrecord("out").to_samples()
    assert (first["height"], first["width"], second["height"]) == ([b"8"], [b"12"], [b"180"])
