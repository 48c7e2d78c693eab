"""Conversions, and Ray Data, on a real cluster of a head and two nodes."""

import gzip
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest

from tests import extensions
from tests.docstrings import examples_of, failures_in
from tests.engines import sources
from tests.engines.inputs import all_files, examples_in, finished_output, numbers_in, write_inputs
from tests.helpers import example_bytes, framed, tar_bytes, visible_files, write
from tests.servers.ray import listening_addresses, ray_cluster
from tests.servers.s3 import aim_at, cutting_relay
from tfdata import FeatureType, Pipeline, Skip, StorageError, TFDataError, TFDataWarning, UsageError, image
from tfdata.transform import SampleF

ray = pytest.importorskip("ray")
# The nodes cannot import the tests.
for module in sys.modules[__name__], extensions:
    cloudpickle.register_pickle_by_value(module)
    ray.cloudpickle.register_pickle_by_value(module)


class Interrupted(Exception):
    pass


def refuse_sevens(sample):
    if int(sample["cls"]) % 7 == 0:
        raise ValueError("a seven")
    return sample


def same_on_ray(pipeline, name, sink="write_tfrecord", **options):
    """Returns both reports."""
    reports = [
        getattr(pipeline, sink)(f"{name}-{engine}/train", engine=engine, **options)
        for engine in ("ray", "local")
    ]
    assert finished_output(f"{name}-ray") == finished_output(f"{name}-local")
    different = {"paths": None, "seconds": None, "retried": None}
    assert reports[0].to_json() | different == reports[1].to_json() | different
    assert reports[0].written
    return reports


def test_with_no_address_a_private_ray_is_started_and_stopped(here, cli, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (here / "mine.py").write_text("def keep(sample):\n    return int(sample['cls']) % 2\n")
    monkeypatch.syspath_prepend(here)
    pipeline = Pipeline.from_tar(write_inputs(here / "in")).filter(__import__("mine").keep)
    earlier, environment, seen = set(psutil.Process().children(recursive=True)), dict(os.environ), {}

    def look(reached):
        if reached.done == reached.total:
            seen["processes"] = set(psutil.Process().children(recursive=True)) - earlier
            seen["commands"] = [
                " ".join(process.cmdline()) for process in seen["processes"] if process.is_running()
            ]
            seen["addresses"] = listening_addresses(psutil.Process())

    pipeline.write_tfrecord("out/train", shards=3, engine="ray", workers=1, progress=look)
    assert numbers_in(visible_files("out")) == list(range(1, 120, 2))
    assert seen["addresses"] == {"127.0.0.1"}
    assert any("raylet" in command for command in seen["commands"])
    # That is the process which would ask the clouds' metadata services.
    assert not any("dashboard/dashboard.py" in command for command in seen["commands"])
    alive = psutil.wait_procs(seen["processes"], timeout=20)[1]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not ray.is_initialized()
    assert {name for name in os.environ.keys() - environment.keys() if name[:4] in ("RAY_", "PYTH")} <= {
        "RAY_CLIENT_MODE"
    }


def test_wrong_calls_are_refused_before_ray_starts(here, cli):
    inputs = write_inputs(here / "in", 1, 2)
    for pipeline, options, message in (
        (Pipeline.from_tar(inputs), {"engine": "spark"}, "engine must be one of"),
        (Pipeline.from_tar(inputs), {"address": "auto"}, 'an address needs engine="ray"'),
        (Pipeline.from_tar(inputs).pipe(iter), {"engine": "ray"}, "Ray tasks: pipe has to see"),
        (Pipeline.from_samples(iter([])), {"engine": "ray"}, "Ray tasks: the source can be read only once"),
    ):
        with pytest.raises(UsageError, match=message):
            pipeline.write_tfrecord("out", **options)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        printed = cli("convert", inputs, "-o", "out", "--engine", "ray", "--address", address, status=1)
    assert printed.err == f"error: cannot connect to Ray at {address}: Connection refused\n"
    assert os.listdir() == ["in"]


@pytest.fixture(scope="class")
def nodes():
    with ray_cluster(workers=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(nodes, here):
    if not ray.is_initialized():
        ray.init(nodes.address, logging_level="error", log_to_driver=False)
    return nodes


class TestOnACluster:
    def test_the_command_line_connects_and_leaves(self, nodes, here, cli):
        ray.shutdown()
        flags = ["convert", write_inputs(here / "in"), "--shards", 5, "--shuffle", "--index"]
        cli(*flags, "-o", "local/train")
        printed = cli(*flags, "-o", "ray/train", "--engine", "ray", "--address", nodes.address)
        assert printed.err.startswith("read 120, wrote 120, skipped 0")
        assert visible_files("ray") == visible_files("local")
        assert (
            sorted(numbers_in(visible_files("ray"))) == list(range(120)) != numbers_in(visible_files("ray"))
        )
        assert listening_addresses(psutil.Process()) == {"127.0.0.1"}
        assert not ray.is_initialized()

    def test_flat_map_concat_and_a_users_source_and_format(self, cluster, here):
        tars = Pipeline.from_tar(write_inputs(here / "in", 2, 10)).map(
            lambda sample: {"id": int(sample["cls"])}
        )
        (here / "more.jsonl").write_text('{"id": 21}\n{"id": 22}\n')
        both = Pipeline.concat([tars, Pipeline.from_source(extensions.Lines(here / "*.jsonl"))]).shuffle()
        copies = both.flat_map(
            lambda sample, random: [sample | {"n": random.integer(0, 99)}] * 2, random=True
        )
        assert same_on_ray(copies.to_examples(infer=True), "records", shards=3)[0].written == 44
        same_on_ray(copies, "lines", "write", format=extensions.JsonLines(), shards=3)

    def test_every_kind_of_plan_gives_the_local_bytes_and_report(self, cluster, here):
        tars = Pipeline.from_tar(write_inputs(here / "in"))
        skipping = tars.transform(SampleF(refuse_sevens)).filter(lambda sample: int(sample["cls"]) % 5)
        on_ray, _ = same_on_ray(skipping, "skipping", shard_size="10kB", on_error=Skip(), compression="gzip")
        assert (on_ray.skipped, type(on_ray.errors[0].__cause__)) == (18, ValueError)
        same_on_ray(tars.shuffle(30).shard(1, 2).take(50), "windows", shards=3, seed=4)
        same_on_ray(tars.shuffle(), "tars", "write_tar", shards=2, epoch=2)
        same_on_ray(tars.take(2), "sparse", shards=4)
        same_on_ray(tars, "whole", index=True)
        records = Pipeline.from_tfrecord("skipping-ray/train-*")
        same_on_ray(records.shuffle(), "compressed", shards=3)
        same_on_ray(Pipeline.from_tfrecord("whole-ray/train"), "counted", shards=5)
        same_on_ray(
            Pipeline.from_samples([{"n": n} for n in range(9)]).to_examples(infer=True), "listed", shards=2
        )

    def test_tables_and_joins(self, cluster, here):
        pyarrow = pytest.importorskip("pyarrow")
        labels = pyarrow.table({"cls": range(60), "weight": [None] * 50 + [0.1] * 10})
        tars = Pipeline.from_tar(write_inputs(here / "in"))
        joined = tars.join(Pipeline.from_table(labels.to_reader(), spool=True), "cls", "left").map(dict)
        for format in ("parquet", "jsonl"):
            assert same_on_ray(joined, format, f"write_{format}", shards=4)[0].written
        same_on_ray(Pipeline.from_manifest("parquet-ray").shuffle(), "back", shards=2)
        late = Pipeline.from_samples([{"x": 1}] * 4 + [{"x": 0.5}]).to_examples(infer=True)
        same_on_ray(late, "inferred", shards=5)

    @pytest.mark.parametrize("kind", sources.COMMANDS)
    def test_every_source_and_layout(self, cluster, here, cli, testdata, kind):
        command = sources.arguments(kind, sources.copy_of(testdata, here / "in"))
        for engine in ("ray", "local"):
            cli(*command, "-o", f"{engine}/data", "--engine", engine)
        assert finished_output("ray") == finished_output("local") != {}

    def test_random_operators_draw_the_same(self, cluster, testdata):
        crops = image.Decode(key="jpg"), image.RandomResizedCrop(16), image.Encode("png")
        same_on_ray(Pipeline.from_tar(testdata / "shapes.tar").transform(*crops), "crops", shards=2, seed=3)

    def test_notes_and_warnings_reach_the_driver(self, cluster):
        unended = tar_bytes([("a.cls", b"1"), (".DS_Store", b""), ("b.cls", b"2")])[:2560]
        for shards in (None, 2):
            with pytest.warns(TFDataWarning, match="no end mark"):
                report = Pipeline.from_tar(write("in.tar", unended)).write_tfrecord(
                    f"{shards}", shards=shards, engine="ray"
                )
            assert sum(report.notes.values()) == 1

    def test_a_bad_record_ends_the_run_as_it_does_locally(self, cluster, here):
        pipeline = Pipeline.from_tar(write_inputs(here / "in", 1, 14)).transform(SampleF(refuse_sevens))
        with pytest.raises(TFDataError, match=r"0.tar, record [07], key '0000[07]'.*ValueError: a seven"):
            pipeline.write_tfrecord("out", shards=2, engine="ray")
        with pytest.raises(TFDataError, match=r"record 7.*over the limit of 1 skipped"):
            pipeline.write_tfrecord("out", shards=2, engine="ray", on_error=Skip(1))

    def test_either_engine_resumes_the_other(self, cluster, here):
        def interrupt(reached):
            if reached.done >= 40:
                raise Interrupted

        pipeline = Pipeline.from_tar(write_inputs(here / "in")).shuffle()
        pipeline.write_tfrecord("whole/train", shards=8)
        for first, second in (("ray", "local"), ("local", "ray")):
            with pytest.raises(Interrupted):
                pipeline.write_tfrecord(
                    f"{first}/train", shards=8, engine=first, workers=1, progress=interrupt
                )
            assert (
                2
                <= pipeline.write_tfrecord(f"{first}/train", shards=8, engine=second, resume=True).resumed
                < 8
            )
            assert visible_files(first) == visible_files("whole")

    def test_what_the_nodes_cannot_see_is_named(self, cluster, here, monkeypatch):
        pipeline = Pipeline.from_tar(write_inputs(here / "in", 1, 2))
        with pytest.raises(UsageError, match="does not see the driver's output folder"):
            pipeline.write_tfrecord("memory://driver/train", shards=2, engine="ray")
        (here / "only_here.py").write_text("def keep(sample):\n    return True\n")
        monkeypatch.syspath_prepend(here)
        with pytest.raises(UsageError, match=r"cannot load this pipeline \(No module named 'only_here'\)"):
            pipeline.filter(__import__("only_here").keep).write_tfrecord("out", engine="ray")
        with open("in/0.tar", "rb") as file, pytest.raises(UsageError, match="cannot be sent"):
            Pipeline.from_tar(file).write_tfrecord("out", shards=2, engine="ray")

    def test_a_task_whose_conversion_was_replaced_commits_nothing(self, cluster, here):
        def remove_the_beacon(_):
            [beacon] = here.glob("out/.tfdata/train/work/*.beacon.tmp")
            beacon.unlink()
            return True

        pipeline = Pipeline.from_tar(write_inputs(here / "in", 1, 1)).filter(remove_the_beacon)
        with pytest.raises(UsageError, match="does not see the driver's output folder"):
            pipeline.write_tfrecord("out/train", engine="ray")
        assert all_files(here / "out") == []

    def test_a_task_that_always_dies_ends_the_run(self, cluster, here, monkeypatch):
        monkeypatch.setattr("tfdata.sinks.tasks.MAX_ATTEMPTS", 2)
        dying = Pipeline.from_tar(write_inputs(here / "in", 1, 2)).filter(lambda _: os._exit(1))
        with pytest.raises(StorageError, match="train: cannot finish on Ray, after 2 attempts"):
            dying.write_tfrecord("out/train", engine="ray")
        assert all_files(here / "out") == []

    def test_ray_data_reads_any_pipeline(self, cluster, here):
        from tfdata.integrations.ray import PipelineDatasource

        def rows(pipeline, **options):
            return ray.data.read_datasource(
                PipelineDatasource(pipeline, **options), override_num_blocks=3
            ).take_all()

        def numbers(pipeline, **options):
            return sorted(int(row["cls"]) for row in rows(pipeline, **options))

        tars = Pipeline.from_tar(write_inputs(here / "in", 2, 10))
        shuffled = tars.shuffle().take(9)
        assert sorted(rows(shuffled, seed=5), key=str) == sorted(map(dict, shuffled.run(seed=5)), key=str)
        assert numbers(tars.transform(SampleF(refuse_sevens)), on_error=Skip()) == [
            n for n in range(20) if n % 7
        ]
        assert numbers(
            tars.pipe(lambda samples: (sample for sample in samples for _ in "12")).batch(3)
        ) == sorted([*range(20)] * 2)
        assert numbers(Pipeline.from_samples({"cls": n} for n in range(5))) == list(range(5))
        assert rows(tars.take(0)) == []

    def test_the_examples_in_the_docstrings_run(self, cluster):
        assert not (report := failures_in(examples_of("tfdata.integrations.ray"))), report

    def test_ray_data_writes_what_it_reads(self, cluster):
        from tfdata.integrations.ray import PipelineDatasource, TFRecordDatasink

        features = [
            {"cls": [n], "data": [b"x\0"] * (n % 3 + 1), "score": [n / 2] * (n + 1)} for n in range(12)
        ]
        features[3].pop("score")
        write("in", gzip.compress(framed(*(example_bytes(**each) for each in features))))
        sink = TFRecordDatasink("out/train", index=True)
        ray.data.read_datasource(
            PipelineDatasource(Pipeline.from_tfrecord("in")), override_num_blocks=3
        ).write_datasink(sink)
        assert list(visible_files("out")) == [f"train-0000{n}-of-00003" for n in range(3)]
        written = sorted(
            examples_in(visible_files("out")), key=lambda example: example["cls"].int64_list.value[0]
        )
        assert list(map(dict, written)) == list(
            map(dict, examples_in({"in": gzip.decompress(Path("in").read_bytes())}))
        )
        assert (sink.report.written, sink.report.missing) == (12, {"score": 1})
        assert len(all_files(Path("out/.tfdata"))) == 3 + 2
        with pytest.raises(StorageError, match="the output exists"):
            TFRecordDatasink("out/train")

    def test_ray_data_columns_become_features(self, cluster):
        from tfdata.integrations.ray import TFRecordDatasink

        row = {"cls": "486", "name": "é", "pixels": np.arange(4, dtype=np.uint8).reshape(2, 2), "weight": 0.5}
        ray.data.from_items([row]).write_datasink(TFRecordDatasink("out/train", {"cls": FeatureType.INT64}))
        wanted = framed(example_bytes(cls=[486], name=["é".encode()], pixels=[0, 1, 2, 3], weight=[0.5]))
        before = visible_files("out")
        assert dict(examples_in(before)[0]) == dict(examples_in({"": wanted})[0])
        with pytest.raises(TFDataError, match="field 'name'"):
            ray.data.from_items([row]).write_datasink(
                TFRecordDatasink("out/train", {"name": "int"}, overwrite=True)
            )
        assert visible_files("out") == before
        with pytest.raises(TFDataError, match="no records to write, so the earlier output is kept"):
            ray.data.from_items([]).write_datasink(TFRecordDatasink("out/train", overwrite=True))
        assert visible_files("out") == before
        with pytest.warns(TFDataWarning, match="no records were written"):
            ray.data.from_items([]).write_datasink(TFRecordDatasink("none/train"))
        assert visible_files("none") == {"train-00000-of-00001": b""}

    def test_bucket_to_bucket_over_cut_connections(self, cluster, bucket, here, monkeypatch):
        Pipeline.from_tar(write_inputs(here / "in", size=20_000)).shuffle().write_tfrecord(
            "local/train", shards=4
        )
        inputs = bucket.put_folder(here / "in", "in")
        with cutting_relay(bucket.endpoint, down=300_000) as relay:
            aim_at(relay.url, monkeypatch)
            Pipeline.from_tar(f"{inputs}/*").shuffle().write_tfrecord(
                f"{bucket.url}/out/train", shards=4, engine="ray"
            )
        assert relay.cuts >= 3
        assert bucket.visible_files("out") == visible_files("local")

    def test_a_node_is_killed_part_way(self, cluster, here):
        """The last test of this cluster, which it leaves with one node."""
        doomed, marker, steps = cluster.workers[0], here / "stalled", []
        doomed_id = doomed.node_id

        def stall_on_the_doomed_node(sample):
            if ray.get_runtime_context().get_node_id() != doomed_id:
                time.sleep(0 if marker.exists() else 0.05)
            elif int(sample["cls"]) % 10 == 5:  # Half of the shard has been written.
                marker.with_suffix(".new").write_text(str(os.getpid()))
                marker.with_suffix(".new").rename(marker)
                time.sleep(600)
            return True

        def kill(reached):
            steps.append(reached.done)
            if marker.exists() and doomed in cluster.worker_nodes:
                worker = psutil.Process(int(marker.read_text()))
                cluster.remove_node(doomed, allow_graceful=False)
                with suppress(psutil.NoSuchProcess):
                    worker.kill()

        tars = Pipeline.from_tar(write_inputs(here / "in", each=80))
        tars.write_tfrecord("local/train", shards=24)
        report = tars.filter(stall_on_the_doomed_node).write_tfrecord(
            "ray/train", shards=24, engine="ray", progress=kill
        )
        assert doomed not in cluster.worker_nodes and report.retried >= 1
        assert visible_files("ray") == visible_files("local")
        assert numbers_in(visible_files("ray")) == list(range(240))
        assert steps == list(range(0, 241, 10))
        assert len(all_files(here / "ray")) == 24 + 2
