import json

import numpy as np
import pytest

from tests.datasets import CONTAINERS, packed, with_errors, write_files
from tests.sources.exports import PICTURE, voc_object, voc_xml
from tfdata import Pipeline, TFDataError, UsageError, layouts

CAT, DOG = voc_xml(voc_object()), voc_xml(voc_object("dog"))
CHALLENGE = {
    "Annotations/a.xml": DOG,
    "Annotations/b.xml": CAT,
    "JPEGImages/a.jpg": PICTURE,
    "JPEGImages/b.jpg": PICTURE,
    "ImageSets/Main/train.txt": "a\r\n",
    "ImageSets/Main/val.txt": "b\n",
    "ImageSets/Main/dog_train.txt": "a  1\n",
    "ImageSets/Segmentation/train.txt": "b\n",
}
LAYOUTS = {
    "challenge": CHALLENGE,
    "devkit": {f"VOCdevkit/VOC2012/{name}": data for name, data in CHALLENGE.items()},
    "roboflow": {"train/a.xml": DOG, "train/a.jpg": PICTURE, "valid/b.xml": CAT, "valid/b.JPG": PICTURE},
    "by split": {"annotations/train/a.xml": DOG, "images/train/a.png": PICTURE}
    | {"annotations/val/b.xml": CAT, "images/val/b.png": PICTURE},
    "renamed": {"train/xml/1.xml": voc_xml(voc_object("dog"), file="C:\\old\\a.jpg"), "photos/a.jpg": PICTURE}
    | {"val/xml/2.xml": voc_xml(voc_object(), file="b.jpg"), "photos/b.jpg": PICTURE},
}


def only(xml, **options):
    run = Pipeline.from_voc(write_files("voc", {"a.xml": xml, "a.jpg": PICTURE}), **options).run()
    (sample,) = run
    return sample, run.notes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_labels_that_agree_between_splits(layout, here, cli):
    write_files("voc", LAYOUTS[layout])
    (train,), (val,) = (Pipeline.from_voc("voc", split) for split in ("train", "val"))
    assert (train.key, train["labels"].tolist(), val.key, val["labels"].tolist()) == ("a", [2], "b", [1])
    assert train["boxes"].tolist() == [[4, 2, 10, 8]] and train["image"] == PICTURE
    assert Pipeline.from_voc("voc").classes == {1: "cat", 2: "dog"}
    if layout != "renamed":
        assert json.loads(cli("inspect", "voc", "--json").out)["format"] == "voc"
        with pytest.raises(UsageError, match="read it with from_voc"):
            Pipeline.from_folder("voc")
        assert (
            len(
                Pipeline.from_folder(
                    "voc/" + "train" * (layout == "roboflow"), metadata=False, media="image"
                ).take(1)
            )
            == 1
        )


@pytest.mark.parametrize("container", CONTAINERS)
def test_archives_and_urls(container, here, cli):
    path = packed(container, LAYOUTS["devkit"], here)
    assert [sample.key for sample in Pipeline.from_voc(path, "val")] == ["b"]
    assert json.loads(cli("inspect", path, "--json").out)["format"] == "voc"


@pytest.mark.parametrize(
    "xml",
    [
        "\ufeff" + CAT,
        '\n<?xml version="1.0" encoding="utf-8"?>' + CAT,
        ('<?xml version="1.0" encoding="utf-16"?>' + CAT).encode("utf-16"),
        CAT.replace("<annotation>", '<annotation verified="yes" xmlns="urn:x">').replace(
            "object>", "Object>"
        ),
        voc_xml(voc_object(" cat\n", ("5.0", " 3 ", "14.00", 10))),
        voc_xml(voc_object(box=(14, 10, 5, 3))),
        voc_xml(voc_object(more=voc_object("paw", (1, 1, 2, 2)).replace("object>", "part>"))),
    ],
)
def test_xml_as_tools_write_it(xml, here):
    sample, _ = only(xml)
    assert (sample["boxes"].tolist(), sample["labels"].tolist(), sample["width"]) == (
        [[4, 2, 10, 8]],
        [1],
        40,
    )


def test_edges_sizes_and_turned_boxes(here):
    sample, _ = only(voc_xml(voc_object(box=(0, 1, 40, 20)), size=(0, 0)))
    assert sample["boxes"].tolist() == [[0, 0, 40, 20]] and "width" not in sample
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    other = f"<robndbox><cx>9</cx><cy>6</cy><w>10</w><h>8</h><angle>{np.pi / 2}</angle></robndbox>"
    sample, notes = only(voc_xml(voc_object(more=turn), f"<object><name>cat</name>{other}</object>"))
    assert sample["boxes"].tolist() == [[5, 1, 8, 10]] * 2
    assert notes["rotated boxes replaced by the upright boxes around them"] == 2


def test_class_lists(here):
    write_files(
        "voc", {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncat:::\n"}
    )
    assert only(CAT)[0]["labels"].tolist() == [2]
    assert only(CAT, classes=["a", "b", "cat"])[0]["labels"].tolist() == [3]
    with pytest.raises(TFDataError, match=r"a\.xml': the class list lacks 'cat'"):
        only(CAT, classes=["dog"])


def test_what_is_left_out_is_named(here):
    write_files(
        "voc", {"SegmentationClass/a.png": b"1", "SegmentationClass/b.png": b"1", "lone.jpg": PICTURE}
    )
    xml = voc_xml(voc_object(more="<difficult>1</difficult><pose>Left</pose><truncated>0</truncated>"))
    assert only(xml)[1] == {
        "files left out: 'SegmentationClass/*.png'": 2,
        "files left out: 'lone.jpg'": 1,
        "objects' <difficult> left out, without difficult=True (--difficult)": 1,
        "objects' <pose> left out": 1,
    }
    layouts.write_detection(Pipeline.from_voc("voc", difficult=True), "out")
    assert next(iter(Pipeline.from_tfrecord("out").to_samples()))["image/object/difficult"] == [1]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (CAT[:-9], "not valid XML"),
        ("", "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "b.xml">]>' + voc_xml(voc_object("&e;")), "declares entities"),
        ("<annotations><image/></annotations>", "export the task from CVAT"),
        (voc_xml(voc_object(box=("5,5", 3, 14, 10))), "<xmin> in <bndbox> must be a number, not '5,5'"),
        (voc_xml("<object><name>cat</name></object>"), "has no <bndbox>"),
        (voc_xml(voc_object("")), "has no <name>"),
        (voc_xml(f"<objects>{voc_object()}</objects>"), "not in an <object>"),
    ],
)
def test_a_bad_file_spoils_only_its_image(xml, message, here):
    write_files("voc", {"a.xml": xml, "a.jpg": PICTURE, "b.xml": CAT, "b.jpg": PICTURE})
    samples, (error,) = with_errors(lambda skip: Pipeline.from_voc("voc").run(on_error=skip))
    assert [sample.key for sample in samples] == ["b"]
    assert "key 'a': 'a.xml': " in str(error) and message in str(error)


def test_missing_files_are_bad_records(here):
    files = CHALLENGE | {"ImageSets/Main/train.txt": "a\nc\nd\n", "Annotations/d.xml": CAT}
    samples, errors = with_errors(
        lambda skip: Pipeline.from_voc(write_files("voc", files), "train").run(on_error=skip)
    )
    assert len(samples) == 1 and [error.key for error in errors] == ["c", "d"]
    assert "no XML file" in errors[0].reason and "is missing" in errors[1].reason
