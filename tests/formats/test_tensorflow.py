"""Real TensorFlow reads what we write, and we read what it reads."""

import hashlib
import tarfile
import textwrap

import pytest

from tests.oracles import QUICK_TENSORFLOW, in_new_process, with_tensorflow
from tfdata import Pipeline, TFRecordReader
from tfdata.core.example import feature_values

READ_WITH_TENSORFLOW = """
import hashlib

def plain(feature):
    kind = feature.WhichOneof("kind")
    values = [] if kind is None else getattr(feature, kind).value
    return kind, [hashlib.md5(v).hexdigest() if isinstance(v, bytes) else repr(v) for v in values]

def read(path):
    compression = {"gz": "GZIP", "zz": "ZLIB"}.get(path[-2:], "")
    for record in tf.data.TFRecordDataset(path, compression).as_numpy_iterator():
        if "sequence" in path.rpartition("/")[2]:
            message = tf.train.SequenceExample.FromString(record)
            lists = message.feature_lists.feature_list
            lists = {name: list(map(plain, lists[name].feature)) for name in lists}
            yield {n: plain(f) for n, f in message.context.feature.items()}, lists
        else:
            yield {n: plain(f) for n, f in tf.train.Example.FromString(record).features.feature.items()}, {}

result = [list(read(path)) for path in arguments]
"""


def plain(feature):
    values = feature_values(feature) or []
    return feature.WhichOneof("kind"), [
        hashlib.md5(v).hexdigest() if isinstance(v, bytes) else repr(v) for v in values
    ]


def read_with_tfdata(path):
    is_sequence = "sequence" in path.name
    for example in TFRecordReader(path, record_type="sequence" if is_sequence else "example"):
        lists = example.feature_lists if is_sequence else {}
        steps = {name: list(map(plain, lists[name].feature)) for name in lists}
        yield {name: plain(example.get_feature(name)) for name in example}, steps


def test_real_files_both_ways(public_data, cli, here):
    from tfrecord.reader import tfrecord_loader

    tar = public_data / "tar" / "small-10.tar"
    theirs = sorted((public_data / "tfrecord").iterdir())
    ours = [here / name for name in ("out.tfrecord", "out.gz", "out.zz", "sequences")]
    for path, compression in zip(ours, ("none", "gzip", "zlib")):
        cli("convert", tar, "-o", path, "--type", "cls=int64", "--compression", compression)
    Pipeline.from_tfrecord(public_data / "tfrecord/taxi-sequences.gz", record_type="sequence").write_tfrecord(
        ours[3]
    )
    found = dict(zip(theirs + ours, with_tensorflow(READ_WITH_TENSORFLOW, *theirs, *ours)))

    assert [len(found[path]) for path in theirs] == [4, 4, 424, 4500, 7, 1]
    for path in theirs:
        assert list(read_with_tfdata(path)) == found[path], path.name
    assert found[ours[3]] == found[public_data / "tfrecord/taxi-sequences.gz"]
    labels = [486, 320, 62, 159, 427, 509, 510, 448, 180, 180]
    with tarfile.open(tar) as archive:
        jpegs = [archive.extractfile(member).read() for member in archive if member.name.endswith(".jpg")]
    for path in ours[:3]:
        assert [features["cls"] for features, _ in found[path]] == [("int64_list", [str(n)]) for n in labels]
        assert [features["jpg"][1] for features, _ in found[path]] == [
            [hashlib.md5(j).hexdigest()] for j in jpegs
        ]
    assert [(r["cls"][0], r["jpg"]) for r in tfrecord_loader(str(ours[0]), None)] == list(zip(labels, jpegs))


@pytest.mark.parametrize("first", ["tfdata", "other"])
@pytest.mark.parametrize(
    "other, messages", [("tensorflow", "tensorflow.train"), ("tfrecord", "tfrecord.example_pb2")]
)
def test_one_process_with_either_package_in_either_order(here, other, messages, first):
    code = f"""
        import {f"tfdata, {other}" if first == "tfdata" else f"{other}, tfdata"}
        theirs = {messages}.Example()
        theirs.features.feature["id"].int64_list.value.append(7)
        with tfdata.TFRecordWriter("out") as writer:
            writer.write(theirs)
        ours = tfdata.TFRecordReader("out").read()
        result = ours.get_int64("id"), {messages}.Example.FromString(ours.serialize()) == theirs
    """
    assert in_new_process(QUICK_TENSORFLOW + textwrap.dedent(code), needs=[other]) == (7, True)
