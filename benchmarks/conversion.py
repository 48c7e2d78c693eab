"""Tar to TFRecord: what the large-record and small-record workloads share."""

import hashlib
import io
import shutil
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import OUTPUT_FOLDER


def write_tar(path: Path, values: Sequence[bytes], count: int) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(count):
            for extension, data in (("cls", b"%d" % (number % 1000)), ("jpg", values[number % len(values)])):
                member = tarfile.TarInfo(f"{number:08d}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            archive.members.clear()


def with_tfdata(folder: Path) -> Callable[[], Path]:
    from tfdata import FeatureType, Pipeline

    output = folder / OUTPUT_FOLDER / "tfdata.tfrecord"

    def run() -> Path:
        Pipeline.from_tar(folder / "in.tar").to_examples({"cls": FeatureType.INT64}).write_tfrecord(output)
        return output

    return run


def with_readers(folder: Path) -> Callable[[], Path]:
    from tfdata import FeatureType, TarReader, TFRecordWriter
    from tfdata.transform import SamplesToTFExample

    output = folder / OUTPUT_FOLDER / "readers.tfrecord"

    def run() -> Path:
        with TFRecordWriter(output) as writer:
            writer.write_all(SamplesToTFExample(TarReader(folder / "in.tar"), {"cls": FeatureType.INT64}))
        return output

    return run


def with_webdataset(folder: Path) -> Callable[[], Path]:
    import webdataset
    from tfrecord import TFRecordWriter

    output = folder / OUTPUT_FOLDER / "peer.tfrecord"

    def run() -> Path:
        writer = TFRecordWriter(str(output))
        for sample in webdataset.WebDataset(str(folder / "in.tar"), shardshuffle=False):
            key, label = sample["__key__"].encode(), int(sample["cls"])
            writer.write({"__key__": (key, "byte"), "cls": (label, "int"), "jpg": (sample["jpg"], "byte")})
        writer.close()
        return output

    return run


def with_a_copy(folder: Path) -> Callable[[], None]:
    def run() -> None:
        shutil.copyfile(folder / "in.tar", folder / OUTPUT_FOLDER / "copy")

    return run


def check(outputs: dict[str, Any]) -> None:
    from tfrecord.reader import tfrecord_loader

    digests = set()
    for path in filter(None, outputs.values()):
        digest = hashlib.sha256()
        for record in tfrecord_loader(str(path), None):
            digest.update(b"%d" % record["cls"][0] + bytes(record["__key__"]) + bytes(record["jpg"]))
        digests.add(digest.hexdigest())
    if len(digests) != 1:
        raise AssertionError("the sides wrote different records")


SIDES = {
    "tfdata Pipeline": with_tfdata,
    "tfdata readers": with_readers,
    "webdataset + tfrecord": with_webdataset,
    "file copy": with_a_copy,
}
