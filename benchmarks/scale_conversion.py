"""A re-encoding conversion with one worker, with two and on Ray, and the rates of a single core."""

import hashlib
import io
import multiprocessing
import os
import tarfile
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.harness import Bench

IMAGES = 1200
FILES = 4
SHARDS = 12
_KEPT_OPEN = ExitStack()


def main(bench: Bench) -> None:
    photographs = cycle(bench.photographs())
    for file in range(FILES):
        with tarfile.open(bench.folder / f"{file}.tar", "w") as archive:
            for number in range(file, IMAGES, FILES):
                for field, data in (("jpg", next(photographs)), ("cls", b"%d" % (number % 1000))):
                    member = tarfile.TarInfo(f"{number:06d}.{field}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    megabytes = sum(path.stat().st_size for path in bench.folder.glob("*.tar")) / 1e6

    def check(results: dict[str, str]) -> None:
        assert len(set(map(_digest, results.values()))) == 1, "the shards differ"

    title = f"Re-encode {IMAGES:,} JPEGs ({megabytes:.0f} MB) to a shorter side of 256, into {SHARDS} shards"
    two = {"2 workers": partial(side, workers=2)}
    others = {"1 worker": partial(side, workers=1), "2 processes, half each": separate_processes}
    bench.compare(title, IMAGES, "images", two | others, check)
    # A second comparison, so that Ray's idle processes take nothing from the first.
    bench.compare(
        "The same on Ray",
        IMAGES,
        "images",
        {"Ray, 2 CPUs": partial(side, workers=2, engine="ray")} | two,
        check,
    )

    one_core = partial(side, workers=0, pinned=True)
    sides = {"copy": partial(one_core, reencode=False), "re-encode": one_core}
    if "TFDATA_S3_ENDPOINT" in os.environ:  # See .ci/s3-server.
        sides |= {
            "copy, S3": partial(one_core, reencode=False, s3=True),
            "copy, S3, shuffled": partial(one_core, reencode=False, s3=True, shuffle=True, workers=1),
            "re-encode, S3": partial(one_core, s3=True),
        }
    bench.compare("One core, counting included", megabytes, "input MB", sides, lambda _: None)


def side(
    folder: Path,
    workers: int,
    engine: str = "local",
    reencode: bool = True,
    shuffle: bool = False,
    pinned: bool = False,
    s3: bool = False,
):
    if pinned:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from tfdata.sinks.cluster import connected

    if engine == "ray":
        _KEPT_OPEN.enter_context(connected("local", workers))
    place = _uploaded(folder) if s3 else str(folder)
    output = f"{place}/{uuid.uuid4().hex}/train"

    def run() -> str:
        _plan(f"{place}/*.tar", reencode, shuffle).write_tfrecord(
            f"{output}{uuid.uuid4().hex}" if s3 else output,
            shards=SHARDS,
            workers=workers,
            engine=engine,
            overwrite=True,
        )
        return output

    return run


def separate_processes(folder: Path):
    """Two conversions that share nothing, which shows what this machine's second core can give."""
    output, links = f"{folder}/halves/train", []
    for half in (0, 1):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(
            target=_serve_half, args=(folder, output, half, theirs)
        ).start()
        links.append(ours)

    def run() -> str:
        for link in links:
            link.send(True)
        for link in links:
            link.recv()
        return output

    return run


def _serve_half(folder: Path, output: str, half: int, link: Connection) -> None:
    files = sorted(folder.glob("*.tar"))[half * FILES // 2 : (half + 1) * FILES // 2]
    with suppress(EOFError):
        while link.recv():
            _plan(files).write_tfrecord(f"{output}-{half}", shards=SHARDS // 2, workers=0, overwrite=True)
            link.send(True)


def _plan(files, reencode: bool = True, shuffle: bool = False):
    from tfdata import FeatureType, Pipeline, image

    pipeline = Pipeline.from_tar(files)
    pipeline = pipeline.shuffle() if shuffle else pipeline
    pipeline = pipeline.transform(image.Reencode(size=256, quality=90)) if reencode else pipeline
    return pipeline.to_examples({"cls": FeatureType.INT64})


def _uploaded(folder: Path) -> str:
    import fsspec

    fsspec.config.conf["s3"] = {
        "endpoint_url": os.environ["TFDATA_S3_ENDPOINT"],
        "key": "tests",
        "secret": "tests",
    }
    store = fsspec.filesystem("s3")
    if not store.exists("benchmarks"):
        store.mkdir("benchmarks")
        for path in folder.glob("*.tar"):
            store.put_file(str(path), f"benchmarks/{path.name}")
    return "s3://benchmarks"


def _digest(output: str) -> str:
    paths = sorted(Path(output).parent.glob("train-*"))
    assert len(paths) == SHARDS
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
