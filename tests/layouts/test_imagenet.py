import os

import numpy as np
import pytest
from PIL import Image

from tests.datasets import picture, pixels, write_files
from tests.helpers import tar_bytes, visible_files, write
from tfdata import Pipeline, StorageError, TFDataError, TFRecordReader, UsageError, layouts

RED = (200, 40, 90)


def records(path):
    return list(Pipeline.from_tfrecord(path).to_samples(layouts.ImageNet.TYPES))


def test_a_record_has_the_imagenet_features(here):
    data = picture(mode="L")
    write_files("d", {"n2/b.JPEG": data, "n1/a.JPEG": data})
    layouts.write_imagenet(Pipeline.from_folder("d"), "out/train")
    assert list(next(iter(TFRecordReader("out/train")))) == sorted(layouts.ImageNet.TYPES)
    assert records("out/train")[1] == {
        "image/encoded": data,
        "image/format": b"JPEG",
        "image/colorspace": b"RGB",
        "image/filename": b"b.JPEG",
        "image/height": 16,
        "image/width": 24,
        "image/channels": 3,
        "image/class/label": 2,
        "image/class/synset": b"n2",
    }
    assert (here / "out/classes-train.txt").read_text() == "n1\nn2\n"


def test_other_formats_become_upright_rgb_jpegs(here):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "cmyk.jpg": picture(mode="CMYK"),
        "png.JPEG": picture(format="PNG"),
        "turned.png": picture(format="PNG", exif=exif),
    }
    report = layouts.write_imagenet(Pipeline.from_folder(write_files("d", files), labels=["a"] * 3), "out")
    assert report.notes["images re-encoded as RGB JPEG"] == 3
    for record, size in zip(records("out"), [(16, 24), (16, 24), (24, 16)], strict=True):
        found = pixels(record["image/encoded"])
        assert record["image/encoded"].startswith(b"\xff\xd8") and np.abs(found - np.array(RED)).max() <= 3
        assert found.shape == (record["image/height"], record["image/width"], 3) == (*size, 3)


def test_the_three_inputs_give_the_same_files(cli):
    images = {f"n{n // 2}_{n}.JPEG": picture((n * 50, 0, 0)) for n in range(4)}
    write_files("folders", {f"{name[:2]}/{name}": data for name, data in images.items()})
    write_files("flat", images)
    write("labels.txt", b"n0\nn0\nn1\nn1\n")
    inner = [
        (f"{n}.tar", tar_bytes([item for item in images.items() if item[0][:2] == n])) for n in ("n1", "n0")
    ]
    write("tars.tar", tar_bytes(inner))
    for output, source in {
        "a": ["folders"],
        "b": ["flat", "--labels", "labels.txt"],
        "c": ["tars.tar"],
    }.items():
        cli("convert", *source, "--layout", "imagenet", "--shards", 2, "-o", f"{output}/train")
    assert visible_files("a") == visible_files("b") == visible_files("c") and len(records("c/train-*")) == 4


def test_validation_takes_the_classes_of_training(cli):
    write_files(".", {"train/a/1.jpg": picture(), "train/b/1.jpg": picture(), "val/b/1.jpg": picture()})
    cli("convert", "train", "--layout", "imagenet", "-o", "out/train")
    cli(
        "convert",
        "val",
        "--layout",
        "imagenet",
        "-o",
        "out/val",
        "--classes",
        "out/classes-train.txt",
        "--label-offset",
        0,
    )
    assert [record["image/class/label"] for record in records("out/val*")] == [1]
    with pytest.raises(UsageError, match="pass classes= to the source"):
        layouts.write_imagenet(Pipeline.from_folder("val"), "x", classes=["a", "b"])


def test_a_manifest_names_its_classes_or_gives_their_positions(cli):
    write_files(
        ".", {"x/1.jpg": picture(), "m.csv": "file,label\nx/1.jpg,b\n", "l.txt": "x/1.jpg 1", "c": "a\nb"}
    )
    cli(
        "convert", "m.csv", "--file-column", "image=file", "--classes", "c", "--layout", "imagenet", "-o", "m"
    )
    cli("convert", "l.txt", "--classes", "c", "--layout", "imagenet", "-o", "l")
    (record,) = records("m")
    assert records("l") == [record] and (record["image/filename"], record["image/class/label"]) == (
        b"1.jpg",
        2,
    )
    assert "needs class names" in cli("convert", "l.txt", "--layout", "imagenet", "-o", "n", status=2).err
    with pytest.raises(TFDataError, match="1 is no position among 1 classes"):
        layouts.write_imagenet(Pipeline.from_manifest("l.txt"), "n", classes=["a"])


def test_a_manifests_classes_may_come_from_a_pipe(cli):
    write_files(".", {"x/1.jpg": picture(), "l.txt": "x/1.jpg 1"})
    readable, writable = os.pipe()
    os.write(writable, b"a\nb\n")
    os.close(writable)
    with open(readable):
        cli("convert", "l.txt", "--classes", f"/dev/fd/{readable}", "--layout", "imagenet", "-o", "out/l")
    assert [record["image/class/synset"] for record in records("out/l")] == [b"b"]
    assert visible_files("out")["classes-l.txt"] == b"a\nb\n"


def test_the_class_list_harms_nothing(here):
    source = Pipeline.from_folder(write_files("d", {"a/1.jpg": picture()}))
    layouts.write_imagenet(source, "out/c")
    assert [path.name for path in (here / "out").glob("c*")] == ["c"]
    write("classes-x.txt", b"mine\n")
    with pytest.raises(StorageError, match="lists other classes"):
        layouts.write_imagenet(source, "x")
    with pytest.raises(UsageError, match="line break"):
        layouts.write_imagenet(Pipeline.from_folder(write_files("e", {"a\nb/1.jpg": picture()})), "y")
    assert visible_files(here) == {"classes-x.txt": b"mine\n"}
