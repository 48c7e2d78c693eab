"""Whole pipelines with device="cuda"."""

import json
import sys
import threading
import time
from unittest import mock

import numpy as np
import psutil
import pytest

from tests.extensions import Fade, Shear
from tests.gpu.comparing import assert_alike, fetched
from tests.image.files import encoded
from tests.image.scenes import DECLARATIONS, scene
from tests.operators.case import picture
from tfdata import FeatureType, Field, Pipeline, Skip, TFDataError, TFRecordReader, audio, image, tensor
from tfdata.core.columns import is_on_gpu
from tfdata.extend import check_resume
from tfdata.runtime.cuda import helpers as gpu_helpers
from tfdata.runtime.cuda.crew import Crew
from tfdata.selection import ByKey
from tfdata.transform import Rename, SampleF, SampleSelections

TYPES = {"jpg": FeatureType.BYTES, "cls": FeatureType.INT64}
FILES = [encoded(picture(40 + 3 * n, 90 - 2 * n, seed=n), "PNG" if n == 4 else "JPEG") for n in range(9)]
CROP = image.Decode(key="jpg"), image.RandomResizedCrop(16), image.Flip(horizontal=0.5)
NORMALIZE = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW", dtype="float16")


def records(folder, count=50, bad=(), **entries):
    samples = [
        {
            "__key__": f"k{n}",
            "jpg": FILES[0][:-200] + b"\xff\xd9" * (n % 2) if n in bad else FILES[n % len(FILES)],
            "cls": n,
            **entries,
        }
        for n in range(count)
    ]
    Pipeline.from_samples(samples).to_examples(TYPES, infer=True).write_tfrecord(folder / "in.tfrecord")
    return Pipeline.from_tfrecord(folder / "in.tfrecord")


@pytest.fixture
def samples(tmp_path):
    return records(tmp_path).to_samples(TYPES)


def batches_of(plan, device="cuda", workers=2, **options):
    with plan.run(seed=3, epoch=1, device=device, workers=workers, **options) as run:
        batches = list(run)
    arrays = [value for batch in batches for value in batch.values() if hasattr(value, "shape")]
    assert arrays and all(is_on_gpu(array) == (device != "cpu") for array in arrays)
    return list(map(fetched, batches))


def assert_same_as_on_cpu(plan, tolerance=None, **options):
    found = batches_of(plan, **options)
    for batch, expected in zip(found, batches_of(plan, "cpu", **options), strict=True):
        assert_alike(batch, expected, tolerance)
    return found


def as_bytes(batches):
    return b"".join(batch["image"].tobytes() for batch in batches)


def invert(sample):
    assert type(sample["image"]) is np.ndarray
    return sample | {"image": 255 - sample["image"]}


def pass_on(reader):
    return map(invert, reader)


def mixed(*pipelines):
    return Pipeline.mix([each.repeat() for each in pipelines], [2, 1])


def views(*sizes):
    return [
        image.Compose(image.RandomResizedCrop(n, interpolation="bicubic"), CROP[2], out=f"view {n}")
        for n in sizes
    ]


MIXING = image.OneOf(*(kind(classes=50, label="cls") for kind in (image.MixUp, image.CutMix)), p=0.8)
# Its pixels are the CPU's exactly, where a level's difference could grow in a later operator.
EXACT_CROP = CROP[0], image.RandomResizedCrop(16, interpolation="bilinear")

CHAINS = {
    "views": lambda p: p.transform(CROP[0], *views(8, 12, 20)).drop("image").batch(8),
    "views and the whole": lambda p: p.transform(CROP[0], *views(8), CROP[1]).batch(8),
    "choices": lambda p: p.transform(
        *EXACT_CROP, image.OneOf(image.Equalize(), image.Compose(image.Invert(), image.Posterize(3)), p=0.8)
    ).batch(8),
    "mixed rows": lambda p: p.transform(*EXACT_CROP).batch(8, last_batch="fill").transform(MIXING),
    "mixed rows of a rank": lambda p: p.transform(*EXACT_CROP).batch(12).distribute(1, 2).transform(MIXING),
    "mosaic": lambda p: p.transform(CROP[0], image.Mosaic(40), CROP[2]).batch(4),
    "training": lambda p: p.shuffle(20).transform(*CROP, NORMALIZE).batch(8),
    "global shuffle": lambda p: p.shuffle().transform(*CROP).batch(8, last_batch="fill"),
    "even shards": lambda p: p.shard(2, 3, even=True).transform(*CROP).batch(4, pad_last_batch=False),
    "renamed": lambda p: p.transform(*CROP, Rename("x", "image")).batch(8),
    "two views": lambda p: p.transform(*CROP, image.Flip(1, out="mirror")).batch(8),
    "padded": lambda p: p.transform(CROP[0]).batch(8, pad=["image"], pad_value=7),
    "function first": lambda p: p.transform(SampleF(lambda s: s | {"jpg": s["jpg"] + b""}), *CROP).batch(8),
    "function between": lambda p: p.transform(CROP[0], SampleF(invert), *CROP[1:]).batch(8),
    "function last": lambda p: p.transform(*CROP, SampleF(invert)).batch(8),
    "filter": lambda p: (
        p.transform(*CROP).filter(lambda s: np.asarray(s["image"]).size and s["cls"] % 3).batch(8)
    ),
    "pipe": lambda p: p.transform(*CROP).pipe(pass_on).transform(image.Flip(0.5)).batch(8),
    "after the batch": lambda p: p.transform(*CROP).batch(8).transform(SampleF(invert), NORMALIZE),
    "pipe of batches": lambda p: p.transform(*CROP).batch(8).pipe(pass_on),
    "filter first": lambda p: p.filter(lambda s: s["cls"] % 3).transform(*CROP).batch(8),
    "own operators": lambda p: p.transform(*CROP[:2], Shear(0.0), Fade()).batch(8),
    "operators after the batch": lambda p: p.transform(*CROP[:2]).batch(8).transform(CROP[2], Fade()),
    "decoded after the batch": lambda p: p.batch(8).transform(*CROP),
    "unbatched": lambda p: p.transform(*CROP).batch(8, last_batch="fill").unbatch().batch(5),
    "repeated": lambda p: p.shuffle().transform(*CROP).repeat().batch(8).take(15),
    "repeated batches": lambda p: p.shuffle().transform(*CROP).batch(8).repeat(3),
    "cut and joined": lambda p: Pipeline.concat([p.transform(*CROP).batch(8).repeat().take(9)] * 2),
    "sparse": lambda p: (
        p.filter(lambda s: s["cls"] % 20 == 3).transform(*CROP, Rename("x", "image")).batch(2)
    ),
    "joined": lambda p: Pipeline.concat([p.transform(*CROP), p.transform(*CROP[:2])]).shuffle().batch(8),
    "joined first": lambda p: Pipeline.concat([p, p]).shuffle(30).transform(*CROP).batch(8),
    "flat_map": lambda p: p.flat_map(lambda s: [s] * (s["cls"] % 3)).transform(*CROP).batch(8),
    "windows": lambda p: p.transform(*CROP).map_windows(lambda w: map(invert, w[::-1]), 6).batch(8),
    "selected": lambda p: p.transform(*CROP).select("image").skip(3).batch(8),
    "no operators": lambda p: p.batch(8),
    "mixed first": lambda p: mixed(p.shuffle(9), p.take(7).shuffle()).transform(*CROP).batch(8).take(9),
    "mixed": lambda p: mixed(p.transform(*CROP), p.take(7).transform(*CROP[:2])).batch(8).take(9),
    "mixed after a filter": lambda p: (
        mixed(p.filter(lambda s: s["cls"] % 3).transform(*CROP), p.transform(*CROP[:2])).batch(8).take(9)
    ),
    "distributed": lambda p: p.shuffle(9).transform(*CROP).batch(12).distribute(2, 3),
    "mixed and distributed": lambda p: (
        mixed(p.shuffle(), p.take(7).shuffle()).transform(*CROP).batch(12).distribute(1, 2).take(9)
    ),
    "decoded after distribute": lambda p: (
        p.batch(max_total=200, bucket_by="cls").distribute(1, 2).transform(*CROP)
    ),
    "grouped": lambda p: p.transform(*CROP).batch(4, group_by=lambda s: s["cls"] % 3).distribute(0, 2),
    "padded to a multiple": lambda p: p.transform(CROP[0]).batch(4, pad_multiple=32),
    "packed": lambda p: p.map(lambda s: {"t": [7] * (s["cls"] % 5)}).pack("t", 8).batch(4).distribute(1, 2),
}


@pytest.mark.parametrize("name", CHAINS)
def test_changing_the_device_changes_only_where_the_arrays_are(gpu, samples, name):
    is_normalised = name in ("training", "after the batch")
    assert_same_as_on_cpu(CHAINS[name](samples), 1.15 / min(image.IMAGENET_STD) if is_normalised else 1)


def test_a_users_geometric_operator_runs_on_the_gpu(gpu, samples):
    assert_same_as_on_cpu(samples.transform(CROP[0], Shear()).batch(8, pad="image"), 1)


@pytest.mark.parametrize(
    "name",
    [
        "unbatched",
        "repeated",
        "repeated batches",
        "filter first",
        "joined",
        "flat_map",
        "operators after the batch",
        "mixed",
        "mixed and distributed",
        "grouped",
    ],
)
def test_streams_resume_on_the_gpu(gpu, samples, name):
    assert check_resume(CHAINS[name](samples), limit=3, device="cuda", workers=2) == 4


def test_samples_without_a_batch_stay_on_the_gpu(gpu, samples):
    assert len(assert_same_as_on_cpu(samples.transform(*CROP))) == 50


def test_a_sink_writes_what_the_gpu_made(gpu, samples, tmp_path):
    plan = samples.transform(*CROP).to_examples({"cls": FeatureType.INT64})
    plan.write_tfrecord(tmp_path / "out.tfrecord", device="cuda", seed=3, epoch=1)
    assert len(list(TFRecordReader(tmp_path / "out.tfrecord"))) == 50
    back = Pipeline.from_tfrecord(tmp_path / "out.tfrecord").to_samples(
        {"image": Field(FeatureType.BYTES, encoding="npy")}
    )
    assert as_bytes(back) == as_bytes(batches_of(samples.transform(*CROP)))


def test_masks_and_boxes_follow_the_image(gpu):
    mask, boxes = np.arange(40 * 90, dtype=np.int32).reshape(40, 90), np.array([[5, 5, 80, 35]], np.float32)
    plan = Pipeline.from_samples([{"jpg": FILES[0], "mask": mask, "boxes": boxes}] * 6)
    declared = plan.transform(CROP[0], image.Masks("mask"), image.Boxes("boxes", "ltrb", normalized=False))
    assert_same_as_on_cpu(declared.transform(*CROP[1:], image.Rotate()).batch(4))


def test_a_mosaic_has_the_annotations_that_it_has_on_the_cpu(gpu):
    scenes = Pipeline.from_samples(list(map(scene, range(14)))).transform(*DECLARATIONS, image.Flip(0.5))
    plan = scenes.transform(image.Mosaic((120, 150), interpolation="nearest"), image.Pad(3, 0, "edge"))
    assert_same_as_on_cpu(plan.batch(2), 0)


def test_a_bad_image_costs_its_views_and_no_others(gpu, tmp_path):
    plan = records(tmp_path, bad={3, 4}).to_samples(TYPES).transform(CROP[0], *views(8, 12)).drop("image")
    assert sum(len(batch["cls"]) for batch in assert_same_as_on_cpu(plan.batch(8), 0, on_error=Skip())) == 48


@pytest.mark.parametrize("bucket_by", [None, "audio"])
def test_ragged_spectrograms_are_padded(gpu, bucket_by):
    draws = np.random.default_rng(0)
    clips = [{"audio": draws.normal(0, 0.1, 3000 + 700 * n).astype(np.float32)} for n in range(7)]
    chain = (
        audio.PreemphasisFilter(),
        audio.Spectrogram(nfft=512, window_length=400, window_step=160),
        audio.MelFilterBank(nfilter=80, sample_rate=16_000),
        audio.ToDecibels(),
        tensor.Normalize(axes=1, key="audio"),
    )
    plan = Pipeline.from_samples(clips).transform(*chain).batch(3, bucket_by=bucket_by)
    assert "audio__length" in assert_same_as_on_cpu(plan, tolerance=1e-3)[0]


def test_bytes_depend_on_neither_workers_nor_batch_size(gpu, samples):
    plan = samples.transform(*CROP, NORMALIZE)
    runs = [
        as_bytes(batches_of(plan.batch(size), workers=n)) for size, n in ((8, 0), (8, 4), (8, 4), (13, 3))
    ]
    assert len(set(runs)) == 1


def test_a_run_resumes_with_the_same_bytes(gpu, samples):
    plan = CHAINS["training"](samples)
    with plan.run(seed=3, epoch=1, device="cuda") as run:
        batches, states = zip(*[(fetched(batch), json.dumps(run.state())) for batch in run])
    for done in (1, 4, 6):
        assert as_bytes(batches_of(plan, state=json.loads(states[done - 1]))) == as_bytes(batches[done:])


def test_a_bad_image_raises_with_its_key_or_is_skipped_from_full_batches(gpu, tmp_path):
    plan = records(tmp_path, bad={5, 6, 20}).to_samples(TYPES).transform(*CROP).batch(8)
    with pytest.raises(TFDataError, match=r"in\.tfrecord, record 5, key 'k5', field 'jpg'"):
        batches_of(plan)
    batches = assert_same_as_on_cpu(plan, on_error=Skip(3))
    assert [len(batch["cls"]) for batch in batches] == [8, 8, 8, 8, 8, 7]


def test_a_distributed_batch_fills_the_rows_of_bad_images(gpu, tmp_path):
    plan = records(tmp_path, bad={0, 5, 6, 20}).to_samples(TYPES).transform(*CROP).batch(8).distribute(1, 2)
    batches = assert_same_as_on_cpu(plan, on_error=Skip())
    assert batches[0]["cls"].tolist() == [4, 1, 1, 7] and batches[0]["__padding__"].tolist() == [0, 1, 1, 0]


def test_the_rest_of_an_epoch_is_dealt_to_other_ranks(gpu, samples):
    def plan(rank, ranks):
        return (
            samples.shard(rank, ranks, even=True).transform(*CROP).batch(4, bucket_by="cls", bucket_batches=4)
        )

    states = []
    for rank in range(2):
        with plan(rank, 2).run(seed=3, epoch=1, device="cuda") as run:
            next(run), next(run)
            states.append(run.state())
    assert len({len(assert_same_as_on_cpu(plan(rank, 3), state=states)) for rank in range(3)}) == 1


@pytest.fixture
def helped(gpu, monkeypatch):
    """`helped(plan)` has a helper ready. Its list then says of each chunk whether a helper took it."""
    if gpu in Crew.all:
        Crew.all[gpu].users.release_if_unused()
    children, taken, ask = psutil.Process().children(), [], gpu_helpers.Helped._helped
    run = gpu_helpers.Helped.run

    def running(*arguments):
        taken.append(False)
        return run(*arguments)

    def asking(*arguments):
        taken[-1] = (outcomes := ask(*arguments)) is not None
        return outcomes

    def start(plan):
        for name in ("LEAST_RECORDS", "LEAST_WORKERS"):
            monkeypatch.setattr(gpu_helpers, name, 1)
        monkeypatch.setattr(gpu_helpers.Helped, "run", running)
        monkeypatch.setattr(gpu_helpers.Helped, "_helped", asking)
        batches_of(plan, workers=1, on_error=Skip())
        for thread in threading.enumerate():
            if thread.name == "tfdata-helper":
                thread.join()
        taken.clear()
        return taken

    yield start
    Crew.all[gpu].users.release_if_unused()
    assert set(psutil.Process().children()) <= set(children)


def everything_of(plan):
    with plan.run(epoch=0, device="cuda", workers=1, on_error=(skip := Skip())) as run:
        batches = [{name: value.get().tobytes() for name, value in batch.items()} for batch in run]
        counts = {name: (stage.records_in, stage.records_out) for name, stage in run.stats().items()}
        return batches, list(map(str, skip.errors)), run.notes, counts


@pytest.mark.skipif(sys.platform != "linux", reason="helpers run on Linux only")
def test_helper_processes_change_nothing_even_when_one_dies(helped, tmp_path, testdata):
    types = TYPES | {"boxes": Field(FeatureType.FLOAT32_LIST, shape=(None, 4))}
    plan = records(tmp_path, bad={30, 31}, boxes=[5.0, 5.0, 500.0, 35.0]).to_samples(types)
    boxes = image.Boxes("boxes", "ltrb", normalized=False)
    plan = plan.transform(Rename("x", "jpg"), image.Decode(key="x"), boxes, *CROP[1:], NORMALIZE).batch(8)
    damaged = bytearray((tmp_path / "in.tfrecord").read_bytes())
    damaged[99] ^= 1
    (tmp_path / "in.tfrecord").write_bytes(damaged)
    tar = Pipeline.from_tar(testdata / "shapes.tar").transform(SampleSelections(ByKey("jpg")), *CROP).batch(8)
    alone, tar_alone, others = everything_of(plan), everything_of(tar), psutil.Process().children()
    assert len(alone[1]) == 3 and alone[2]
    taken = helped(plan)
    assert everything_of(plan) == alone and taken == [True] * 7
    assert everything_of(tar) == tar_alone and taken[7:] == [True] * 3
    (helper,) = set(psutil.Process().children()) - set(others)
    helper.kill()
    batches, errors, notes, _ = everything_of(plan)
    assert (batches, errors) == alone[:2] and not any(taken[10:])
    assert "helper processes that failed" in "".join(notes - alone[2])


@pytest.mark.skipif(sys.platform != "linux", reason="helpers run on Linux only")
def test_chains_give_the_same_with_helper_processes(helped, tmp_path):
    types = TYPES | {"__key__": FeatureType.TEXT, "tags": FeatureType.INT64_LIST}
    samples = records(tmp_path, bad={21}, tags=[1, 2]).to_samples(types)
    taken = helped(CHAINS["training"](samples))
    names = "training", "global shuffle", "even shards", "renamed", "two views", "padded", "filter"
    names += (
        "views",
        "choices",
        "mixed rows",
        "mosaic",
        "filter first",
        "function first",
        "sparse",
        "own operators",
        "repeated",
        "joined first",
        "flat_map",
        "mixed first",
        "mixed after a filter",
        "distributed",
        "mixed and distributed",
    )
    for name in names:
        taken.clear()
        assert_same_as_on_cpu(CHAINS[name](samples), 1, workers=1, on_error=Skip())
        assert any(taken), name
    with pytest.raises(TFDataError, match=r"record 1, key 'k1'.*does not stack"):
        batches_of(samples.transform(CROP[0]).batch(8), workers=1)


@pytest.mark.skipif(sys.platform != "linux", reason="helpers run on Linux only")
def test_helper_processes_draw_the_same_from_a_corpus(helped, testdata):
    tunes = Pipeline.from_tar(testdata / "tunes.tar").select("flac")
    decode = audio.Decode(key="flac", downmix=True, duration=0.5)
    plan = tunes.transform(decode, audio.Reverb(tunes), audio.AddNoise(noise=tunes))
    taken = helped(plan.batch(4))
    assert_same_as_on_cpu(plan.batch(4), 1e-4, workers=1)
    assert taken == [True] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="helpers run on Linux only")
def test_a_filtered_run_with_helpers_resumes_and_counts_as_without(helped, tmp_path):
    plan = CHAINS["filter first"](records(tmp_path, bad={22}).shuffle(9).to_samples(TYPES))
    alone = everything_of(plan)
    taken = helped(plan)
    assert everything_of(plan) == alone and all(taken)
    assert check_resume(plan, device="cuda", workers=1, on_error=Skip()) == len(alone[0]) + 1


def test_memory_waits_for_the_next_epoch_and_is_then_freed(emulated_gpu, samples):
    plan, runtime = samples.transform(*CROP).batch(8), emulated_gpu.runtime
    with mock.patch.object(emulated_gpu.users, "_seconds", 600):
        batches_of(plan, workers=0)
        allocated = runtime.allocated
        batches_of(plan, workers=0)
        assert runtime.allocated == allocated
    with mock.patch.object(emulated_gpu.users, "_seconds", 0):
        batches_of(plan, workers=0)
        while not emulated_gpu.users.is_released:
            time.sleep(0.01)
    batches_of(plan, workers=0)
    assert runtime.allocated > allocated


@pytest.mark.parametrize("passes", [None, 2])
def test_leaving_a_run_stops_its_workers_though_the_next_batch_is_far_off(gpu, tmp_path, passes):
    def keeps(sample):
        if sample["cls"] >= 16:
            time.sleep(0.05)
        return sample["cls"] < 16

    plan = records(tmp_path, count=900).to_samples(TYPES).filter(keeps).transform(*CROP).batch(8)
    before = set(threading.enumerate())
    with (plan.repeat(passes) if passes else plan).run(epoch=0, device="cuda", workers=2) as run:
        next(run), next(run)
    assert [each.name for each in set(threading.enumerate()) - before if each.name != "tfdata-idle"] == []


def test_a_batch_stays_valid_while_any_view_of_it_is_held(gpu, samples):
    plan = samples.transform(*CROP).batch(2)
    with plan.run(seed=3, epoch=1, device="cuda", workers=1) as run:
        held = [batch["image"][1] for batch in run][::3]
    expected = batches_of(plan)[::3]
    assert [row.get().tobytes() for row in held] == [batch["image"][1].tobytes() for batch in expected]


def test_a_batch_takes_few_launches_and_memory_is_reused(emulated_gpu):
    samples = [{"jpg": FILES[n % 9]} for n in range(180)]
    plan = Pipeline.from_samples(samples).transform(CROP[0], image.Resize(16), NORMALIZE).batch(18)
    with plan.run(device="cuda", workers=0) as run:
        allocated = [emulated_gpu.runtime.allocated for _ in run]
    assert len(emulated_gpu.runtime.launches) <= 13 * len(allocated)
    assert allocated[-1] == allocated[3]
