"""Reading over HTTP from a server that misbehaves, and from a file system with no reader of its own."""

import gzip
import itertools
import pickle
import random
import socket
import threading
import uuid

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.inputs import noisy_tar, numbers_in
from tests.helpers import example_bytes, framed, visible_files
from tfdata import Pipeline, Skip, StorageError, TarReader, TFRecordReader, TFRecordWriter, UsageError
from tfdata.storage.inputs import input_file
from tfdata.storage.remote import handles, retries

DATA = random.Random(0).randbytes(3 << 20)
RECORDS = framed(*(example_bytes(cls=[n], data=[DATA[n : n + 2000]]) for n in range(300)))
SERVERS = {
    "ranges": {},
    "no ranges": {"ranges": False},
    "no ranges or length": {"ranges": False, "lengths": False},
    "no etag": {"etags": False},
}


def labels(records):
    return [example.get_int64("cls") for example in records]


@pytest.mark.parametrize("manner", SERVERS)
def test_any_reads_give_the_files_bytes(site, manner):
    vars(site).update(SERVERS[manner])
    url = site.put("data", DATA)
    steps = st.tuples(st.integers(-300_000, 900_000), st.integers(0, 600) | st.integers(0, 700_000))

    @settings(max_examples=15)
    @given(st.lists(steps, max_size=10))
    def check(reads):
        offset = 0
        with input_file(url).open() as handle:
            for step, size in [(0, 12), *reads]:
                offset = max(offset + step, 0)
                assert handle.read_at(offset, size) == DATA[offset : offset + size]

    check()


@pytest.mark.parametrize("manner", SERVERS)
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_conversions_equal_those_of_local_files(site, here, manner, packed):
    vars(site).update(SERVERS[manner], cut_after=20_000, cuts_left=3)
    for name, data, start in (
        ("a", noisy_tar(range(90)), Pipeline.from_tar),
        ("b", RECORDS, Pipeline.from_tfrecord),
    ):
        (here / name).write_bytes(packed(data))
        for folder, source in (("local", name), ("web", site.put(name, packed(data)))):
            start(source).write_tfrecord(f"{folder}/{name}", shards=3)
            start(source).shuffle().take(25).write_tfrecord(f"{folder}/{name}-mixed", shard_size="20kB")
    assert site.cuts_left == 0
    assert visible_files("web") == visible_files("local")
    assert numbers_in({name: data for name, data in visible_files("web").items() if name[:3] == "a-0"}) == [
        *range(90)
    ]


def test_a_cut_transfer_goes_on_from_where_it_stopped(site):
    site.cut_after = 400_000
    assert input_file(site.put("data", DATA)).read_bytes() == DATA
    starts = [start for start, _ in site.asked]
    assert starts == sorted(starts) and len(set(starts)) >= len(DATA) / 400_000


@pytest.mark.parametrize("manner", SERVERS)
def test_attempts_are_bounded_and_the_failure_is_never_skipped(site, manner):
    vars(site).update(SERVERS[manner], cut_after=700)
    with pytest.raises(
        StorageError, match=f"offset .*cannot read after {retries.MAX_ATTEMPTS} attempts"
    ) as caught:
        list(TFRecordReader(site.put("data", RECORDS), on_error=Skip()))
    assert caught.value.file == f"{site.url}/data"
    assert len(site.asked) <= retries.MAX_ATTEMPTS + 2


def test_a_busy_server_is_asked_again_and_a_refusal_is_final(site):
    url = site.put("data", RECORDS)
    site.statuses = [503, 429]
    assert labels(TFRecordReader(url)) == list(range(300))
    for status, cause in ((403, "403 Forbidden"), (404, "no such file"), (400, "400 Bad Request")):
        site.statuses = [status, status]
        with pytest.raises(StorageError, match=f"data: cannot read: .*{cause}"):
            list(TFRecordReader(url))
        assert site.statuses == [status]


def test_no_message_shows_a_password_or_a_signature(site):
    site.statuses = [503] * 9
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for place in (site.url.removeprefix("http://"), f"127.0.0.1:{closed.getsockname()[1]}"):
            with pytest.raises(StorageError, match="after 4 attempts") as caught:
                list(TFRecordReader(f"http://me:hush@{place}/data?signature=hush"))
            assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    "replacement", [DATA[::-1], DATA[:1000], DATA + b"more"], ids=["other", "shorter", "longer"]
)
def test_a_file_that_changes_mid_read_is_an_error(site, replacement):
    memory = f"memory://{uuid.uuid4().hex}/data"
    for url, put in (
        (f"{site.url}/data", lambda data: site.put("data", data)),
        (memory, lambda data: fsspec.filesystem("memory").pipe_file(memory, data)),
    ):
        put(DATA)
        with input_file(url).open() as handle:
            assert handle.read_at(0, 5000) == DATA[:5000]
            put(replacement)
            with pytest.raises(StorageError, match="changed while it was in use"):
                handle.read_at(2 << 20, 5000)


def test_sequential_reads_are_fetched_ahead_several_at_a_time(site, monkeypatch):
    monkeypatch.setattr(handles, "AHEAD_BYTES", 1 << 20)
    together = threading.Barrier(3, timeout=20)
    arrivals = itertools.count()
    site.gate = lambda start, _: start > 1_500_000 and next(arrivals) < 3 and together.wait()
    with input_file(site.put("data", DATA)).open() as handle:
        assert b"".join(handle.chunks(50_000)) == DATA
    assert not together.broken
    assert len(site.asked) < 20
    assert sum(size for _, size in site.asked) == len(DATA) + 1


def test_a_shuffle_fetches_each_record_once_and_many_at_a_time(site):
    urls = [site.put(f"{n}.tar", noisy_tar(range(n * 10, n * 10 + 10), 400_000)) for n in range(4)]
    pipeline = Pipeline.from_tar(urls).shuffle()
    assert len(pipeline) == 40
    scanned, together = len(site.asked), threading.Barrier(8, timeout=20)
    arrivals = itertools.count()
    site.gate = lambda *_: next(arrivals) < 8 and together.wait()
    assert sorted(int(sample["cls"]) for sample in pipeline.run(workers=1)) == list(range(40))
    assert not together.broken
    assert len(site.asked) - scanned == 40
    assert sum(size for _, size in site.asked[scanned:]) < 1.5 * sum(map(len, site.files.values()))


def test_a_saved_state_resumes_a_remote_shuffle(site):
    pipeline = Pipeline.from_tfrecord(site.put("data", RECORDS)).shuffle().take(60)
    with pipeline.run(epoch=1, workers=2) as run:
        first = [run.read().get_int64("cls") for _ in range(23)]
        state, rest = run.state(), labels(run)
    assert labels(pickle.loads(pickle.dumps(pipeline)).run(state=state, workers=2)) == rest
    assert labels(pipeline.run(epoch=1, workers=0)) == first + rest


def test_files_are_counted_several_at_a_time(site):
    urls = [site.put(f"{n}.tar", noisy_tar(range(5))) for n in range(4)]
    together = threading.Barrier(4, timeout=20)
    site.gate = lambda _, size: size > 512 and together.wait()
    assert len(Pipeline.from_tar(urls)) == 20
    assert not together.broken


@pytest.mark.parametrize("manner", SERVERS)
def test_an_empty_file_has_no_records(site, manner):
    vars(site).update(SERVERS[manner])
    assert list(TFRecordReader(site.put("empty", b""))) == []


def test_a_url_is_escaped_only_if_it_needs_to_be(site):
    site.put("a%20b", RECORDS)
    site.put("c%2Bd%3A", RECORDS)
    assert len(list(TFRecordReader([f"{site.url}/a b", f"{site.url}/c%2Bd%3A"]))) == 600


def test_a_web_server_cannot_be_written_to(site):
    with pytest.raises(UsageError, match="can only be read"):
        TFRecordWriter(f"{site.url}/out")


def test_any_fsspec_file_system_takes_and_gives_shards(here, monkeypatch):
    monkeypatch.setattr("tfdata.storage.files.PART_BYTES", 3000)
    memory, folder = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    (here / "in.tar").write_bytes(noisy_tar(range(30)))
    for shards in (2, 3):
        Pipeline.from_tar("in.tar").write_tar(f"{folder}/out", shards=shards, overwrite=True)
    assert [int(sample["cls"]) for sample in TarReader(f"{folder}/out-*")] == list(range(30))
    assert len(memory.find(folder)) == 3 + 2
    with pytest.raises(StorageError, match="this is a folder"):
        list(TarReader(folder))
