"""The real consumers read what we write. TensorFlow starts slowly, so one process does all its reading."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from tfrecord.reader import tfrecord_loader

from tests.datasets import picture, write_files
from tests.oracles import in_new_process, with_tensorflow
from tfdata import FeatureType, Field, Pipeline, layouts
from tfdata.cli import run

RED = (200, 40, 90)
ODD_IMAGES = {
    "a/cmyk.JPEG": picture(mode="CMYK"),
    "a/grey.JPEG": picture(mode="L"),
    "b/png.JPEG": picture(format="PNG"),
    "b/.DS_Store": b"\0\0\0\1Bud1",
}
TABLE = "path,id,count,weight,note\nodd/a/grey.JPEG,007,1,0.5,é\nodd/b/png.JPEG,8,,-2,\n"
ARRAYS = [
    {
        "grid": np.arange(6.0).reshape(2, 3) / 7,
        "ragged": np.ones((2, n), np.int16),
        "ids": [2**62] * n,
        "words": ["w"] * n,
        "objects/boxes": np.full((n, 4), 0.5, np.float32),
    }
    for n in (1, 2)
]

READING = """
import numpy as np, tensorflow_datasets as tfds
from tensorflow.io import FixedLenFeature as One, VarLenFeature as Many
folder = arguments[0]

def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    value = np.asarray(tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else value)
    return [list(value.shape), value[8, 8].tolist()] if value.dtype == np.uint8 else value.tolist()

def parsed(name, spec):
    for record in tf.data.TFRecordDataset(tf.io.gfile.glob(f"{folder}/{name}*")):
        features = tf.io.parse_single_example(record, spec)
        features["image/encoded"] = tf.io.decode_jpeg(features["image/encoded"], channels=3)
        if "image/object/mask" in features:
            masks = features["image/object/mask"].values
            features["image/object/mask"] = [tf.io.decode_png(mask).shape.as_list() for mask in masks]
        yield plain(features)

def spec(kind, dtype, names):
    return {f"image/{name}": kind(dtype) if kind is Many else kind([], dtype) for name in names.split()}

common = spec(One, tf.string, "encoded format filename") | spec(One, tf.int64, "height width")
imagenet = spec(One, tf.string, "colorspace class/synset") | spec(One, tf.int64, "channels class/label")
detection = (
    spec(One, tf.string, "source_id key/sha256")
    | spec(Many, tf.float32, "object/bbox/xmin object/bbox/xmax object/bbox/ymin object/bbox/ymax")
    | spec(Many, tf.float32, "object/area")
    | spec(Many, tf.int64, "object/class/label object/is_crowd")
    | spec(Many, tf.string, "object/class/text object/mask")
)
result = {"imagenet": list(parsed("imagenet", common | imagenet))}
result["detection"] = list(parsed("coco", common | detection))

for name in ("table", "pets", "arrays"):
    builder = tfds.builder_from_directory(f"{folder}/{name}/1.0.0")
    result[name] = {
        split: (info.num_examples, list(map(plain, tfds.as_numpy(builder.as_dataset(split=split)))))
        for split, info in builder.info.splits.items()
    }
    if name == "pets":
        result["names"] = builder.info.features["label"].names

kinds = tfds.features
objects = kinds.Sequence({"label": kinds.ClassLabel(num_classes=3), "box": kinds.BBoxFeature()})
raw = kinds.Tensor(shape=(2,), dtype=np.float64, encoding="bytes")
features = kinds.FeaturesDict({"text": kinds.Text(), "flag": np.bool_, "objects": objects, "raw": raw})
tf.io.gfile.makedirs(f"{folder}/theirs/1.0.0")
identity = tfds.core.DatasetIdentity("theirs", tfds.core.Version("1.0.0"), f"{folder}/theirs/1.0.0", "theirs")
writer = tfds.core.SequentialWriter(tfds.core.DatasetInfo(builder=identity, features=features), 10)
writer.initialize_splits(["train"])
box = tfds.features.BBox(0.0, 0.25, 0.5, 1.0)
example = {"text": "é", "flag": True, "objects": [{"label": 2, "box": box}], "raw": np.array([0.1, 0.2])}
writer.add_examples({"train": [example]})
writer.close_all()
"""


def convert(*arguments):
    assert run(["convert", *map(str, arguments)]) == 0


@pytest.fixture(scope="module")
def coco(testdata):
    public = os.environ.get("TFDATA_PUBLIC_DATA")
    return Path(public).resolve() / "coco" if public else testdata / "scenes"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consumers")
    write_files(folder / "odd", ODD_IMAGES)
    convert(folder / "odd", "--layout", "imagenet", "--index", "--shards", 2, "-o", folder / "imagenet")
    return folder


@pytest.fixture(scope="module")
def found(folder, coco):
    pytest.importorskip("pycocotools")
    convert(
        coco / "instances.json",
        "--images",
        coco / "images",
        "--masks",
        "--layout",
        "detection",
        "-o",
        folder / "coco",
    )
    write_files(folder, {"table.csv": TABLE})
    types = "--type", "count=int64", "--type", "weight=float32"
    convert(folder / "table.csv", "--file-column", "path", *types, "--layout", "tfds", "-o", folder / "table")
    convert(
        folder / "odd",
        "--layout",
        "tfds",
        "--split",
        "train=0.5,test=0.5",
        "--shards",
        3,
        "-o",
        folder / "pets",
    )
    types = {"objects/boxes": Field(FeatureType.FLOAT32_LIST, (None, 4))}
    layouts.write_tfds(Pipeline.from_samples(ARRAYS), folder / "arrays", types=types)
    return with_tensorflow(READING, folder, needs=["tensorflow_datasets"])


def test_tensorflow_decodes_every_imagenet_image(found):
    records = sorted(found["imagenet"], key=lambda record: record["image/filename"])
    assert [record["image/class/label"] for record in records] == [1, 1, 2]
    for record, colour in zip(records, [RED, (94, 94, 94), RED], strict=True):
        shape, pixel = record["image/encoded"]
        assert (
            shape == [record["image/height"], record["image/width"], record["image/channels"]] == [16, 24, 3]
        )
        assert pixel == pytest.approx(colour, abs=4)


def test_tensorflow_parses_the_detection_records(found, coco):
    document = json.loads((coco / "instances.json").read_text())
    names = {category["id"]: category["name"].encode() for category in document["categories"]}
    for record, picture_entry in zip(found["detection"], document["images"], strict=True):
        height, width = picture_entry["height"], picture_entry["width"]
        objects = [each for each in document["annotations"] if each["image_id"] == picture_entry["id"]]
        assert record["image/encoded"][0] == [height, width, 3]
        assert record["image/source_id"] == b"%d" % picture_entry["id"]
        assert record["image/object/class/text"] == [names[each["category_id"]] for each in objects]
        assert record["image/object/mask"] == [[height, width, 1]] * len(objects)
        left, top, right, bottom = (np.array(record[name]) for name in layouts.Detection.BOXES)
        boxes = np.stack([left, top, right - left, bottom - top], axis=1) * [width, height, width, height]
        assert boxes.ravel().tolist() == pytest.approx(
            [n for each in objects for n in each["bbox"]], abs=0.02
        )


def test_the_public_coco_sample_gives_27_records_with_149_objects(public_data, found):
    assert len(found["detection"]) == 27
    assert sum(len(record["image/object/class/label"]) for record in found["detection"]) == 149
    assert sum(sum(record["image/object/is_crowd"]) for record in found["detection"]) == 1


def test_tfds_loads_a_table(found):
    count, rows = found["table"]["train"]
    grey, png = sorted(rows, key=lambda row: row["id"])
    assert count == 2 and grey.pop("path") == [[16, 24, 3], [94, 94, 94]]
    assert grey == {"__key__": b"odd/a/grey", "id": b"007", "count": 1, "weight": 0.5, "note": "é".encode()}
    # This is how TFDS gives an optional feature that is absent.
    absent = {"count": -(2**63), "note": b""}
    assert (
        png == {"__key__": b"odd/b/png", "path": [[16, 24, 3], list(RED)], "id": b"8", "weight": -2} | absent
    )


def test_tfds_loads_splits_with_class_names(found):
    assert found["names"] == ["a", "b"] and set(found["pets"]) == {"train", "test"}
    assert all(count == len(rows) > 0 for count, rows in found["pets"].values())
    labels = {row["__key__"]: row["label"] for _, rows in found["pets"].values() for row in rows}
    assert labels == {b"a/cmyk": 0, b"a/grey": 0, b"b/png": 1}


def test_tfds_loads_arrays_exactly(found):
    rows = sorted(found["arrays"]["train"][1], key=lambda row: len(row["ids"]))
    expected = [{name: np.asarray(value).tolist() for name, value in row.items()} for row in ARRAYS]
    assert rows == [row | {"words": [b"w"] * len(row["words"])} for row in expected]


def test_we_read_a_folder_that_tfds_wrote(found, folder):
    (sample,) = Pipeline.from_tfds(folder / "theirs")
    assert {name: np.asarray(value).tolist() for name, value in sample.items()} == {
        "text": "é",
        "flag": True,
        "objects/label": [2],
        "objects/box": [[0, 0.25, 0.5, 1]],
        "raw": [0.1, 0.2],
    }


def shards_and_indexes(folder):
    shards = sorted(folder.glob("imagenet-*"))
    return list(map(str, shards)), [
        str(folder / ".tfdata/imagenet" / f"{shard.name}.index") for shard in shards
    ]


def test_the_tfrecord_package_reads_our_shards_by_our_indexes(folder):
    description = {"image/filename": "byte", "image/class/label": "int"}
    shard, index = (paths[1] for paths in shards_and_indexes(folder))
    halves = [list(tfrecord_loader(shard, index, description, shard=(n, 2))) for n in range(2)]
    found = [[(bytes(r["image/filename"]), r["image/class/label"].item()) for r in half] for half in halves]
    assert found == [[(b"grey.JPEG", 1)], [(b"png.JPEG", 2)]]


def test_dali_reads_our_shards_by_our_indexes(folder):
    pytest.importorskip("nvidia.dali")
    code = """
    from nvidia.dali import fn, pipeline_def, tfrecord

    @pipeline_def(batch_size=3, num_threads=1, device_id=None)
    def reading():
        features = {
            "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
        }
        record = fn.readers.tfrecord(path=arguments[:2], index_path=arguments[2:], features=features)
        return fn.decoders.image(record["image/encoded"]), record["image/class/label"]

    images, labels = reading().run()
    result = images.as_array().shape, labels.as_array().ravel().tolist()
    """
    shards, indexes = shards_and_indexes(folder)
    assert in_new_process(code, *shards, *indexes) == ((3, 16, 24, 3), [1, 1, 2])
