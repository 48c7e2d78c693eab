"""Stores that refuse, redirect, throttle and compress, met through their real clients."""

import gzip
import itertools
import random
import threading
import time
import zipfile
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

from tests.engines.inputs import noisy_tar, numbers_in
from tests.helpers import example_bytes, framed, visible_files, write
from tests.servers.handler import Handler, serving
from tests.servers.s3 import aim_at
from tfdata import (
    FolderReader,
    ManifestReader,
    Pipeline,
    Skip,
    StorageError,
    TarReader,
    TFDataError,
    TFDataWarning,
    TFRecordReader,
    TFRecordWriter,
)

RECORDS = framed(*(example_bytes(cls=[n], data=[random.Random(n).randbytes(70_000)]) for n in range(200)))
FEW = framed(*(example_bytes(cls=[n]) for n in range(5)))
NO_ACCESS = 403, "someone does not have storage.objects.get access to the Google Cloud Storage object."


def labels(records):
    return [example.get_int64("cls") for example in records]


def manifest_of(urls):
    return write("list.csv", "\n".join(["path", *urls]).encode())


class RefusingS3(Handler):
    """Lists six pictures, and refuses each with `code`. As on S3, the answer to a HEAD has no body."""

    def do_GET(self):
        site = self.server.site
        if "list-type" in self.path:
            rows = (f"<Contents><Key>a/b/{n}.jpg</Key><Size>9</Size></Contents>" for n in range(6))
            listed = f"<ListBucketResult><KeyCount>6</KeyCount>{''.join(rows)}</ListBucketResult>"
            return self.answer(200, listed.encode())
        if site.gate and self.command == "GET":
            site.gate()
        error = f"<Error><Code>{site.code}</Code><Message>Refused.</Message></Error>"
        return self.answer(site.status if ".jpg" in self.path else 404, error.encode())

    do_HEAD = do_GET


@pytest.fixture
def refusing_s3(monkeypatch, short_pauses, here):
    pytest.importorskip("s3fs")
    with serving(RefusingS3, SimpleNamespace(code="AccessDenied", status=403, gate=None)) as site:
        aim_at(site.url, monkeypatch)
        yield site


def s3_sources():
    manifest = manifest_of(f"s3://tests/a/b/{n}.jpg" for n in range(6))
    return Pipeline.from_folder("s3://tests/a"), Pipeline.from_manifest(manifest, file_columns="path")


@pytest.mark.parametrize(
    "code",
    ["InvalidAccessKeyId", "RequestTimeTooSkewed", "AllAccessDisabled", "AccountProblem", "NoSuchBucket"],
)
def test_s3_refusing_the_account_is_never_skipped(refusing_s3, code):
    refusing_s3.code, refusing_s3.status = code, 404 if code == "NoSuchBucket" else 403
    for pipeline in s3_sources()[: 1 if code == "NoSuchBucket" else 2]:
        skip = Skip()
        with pytest.raises(StorageError, match=code):
            list(pipeline.run(on_error=skip))
        with pytest.raises(StorageError, match=code):
            pipeline.write_tfrecord("out", shard_size=10, on_error=skip)
        assert skip.count == 0


def test_s3_denying_each_object_fails_at_the_end(refusing_s3):
    for pipeline in s3_sources():
        with pytest.raises(TFDataError, match=r"0\.jpg.*every record was skipped, 6 in all"):
            list(pipeline.run(on_error=Skip()))


def test_a_wrong_key_is_never_skipped_and_a_missing_object_is(bucket, here):
    manifest = manifest_of([f"{bucket.url}/absent.jpg", bucket.put("there.jpg", b"1")])
    assert [row["path"] for row in ManifestReader(manifest, file_columns="path", on_error=Skip())] == [b"1"]
    fsspec.config.conf["s3"]["key"] = "unknown"
    with pytest.raises(StorageError, match="InvalidAccessKeyId"):
        list(ManifestReader(manifest, file_columns="path", on_error=Skip()))


def test_s3_gets_32_requests_at_once(refusing_s3):
    together = threading.Barrier(32, timeout=10)
    arrivals = itertools.count()
    refusing_s3.gate = lambda: next(arrivals) < 32 and together.wait()
    tasks = [
        threading.Thread(target=list, args=[FolderReader("s3://tests/a", on_error=Skip())]) for _ in range(32)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, tasks))
    assert not together.broken


def test_the_users_own_client_options_stay(bucket):
    from tfdata.storage.inputs import filesystem_of

    fsspec.config.conf["s3"]["config_kwargs"] = {"read_timeout": 7}
    assert filesystem_of(bucket.url)[0].config_kwargs == {"read_timeout": 7, "max_pool_connections": 32}


class EvenPartsOnly(Handler):
    """An empty bucket that takes uploads as Cloudflare R2 does, and keeps only their sizes."""

    def do_GET(self):
        is_listing = "list-type" in self.path or "uploads" in self.path
        self.answer(*(200, b"<ListBucketResult/>") if is_listing else (404,))

    def do_PUT(self):
        number = int(self.path.partition("partNumber=")[2].partition("&")[0])
        self.server.site.parts[number] = len(self.body())
        self.answer(200, headers={"ETag": f'"{number}"'})

    def do_POST(self):
        self.body()
        *sizes, _ = [size for _, size in sorted(self.server.site.parts.items())] or [0]
        if len(set(sizes)) > 1:
            return self.answer(400, b"<Error><Code>InvalidPart</Code><Message>Uneven.</Message></Error>")
        return self.answer(200, b"<Result><UploadId>1</UploadId></Result>")

    def do_DELETE(self):
        self.answer(204)

    do_HEAD = do_GET


@pytest.mark.parametrize(("expected", "part"), [(None, 10), (110_000, 30)])
def test_the_parts_of_an_upload_are_even(monkeypatch, expected, part):
    pytest.importorskip("s3fs")
    from tfdata.storage.files import pending_file

    monkeypatch.setattr("tfdata.storage.files.PART_BYTES", 10)
    with serving(EvenPartsOnly, SimpleNamespace(parts={})) as site:
        aim_at(site.url, monkeypatch)
        with pending_file("s3://tests/out", **{"expected_bytes": expected} if expected else {}) as file:
            file.write([bytes(10_230)])
    assert list(site.parts.values()) == [part] * (10_230 // part)


def test_an_upload_of_unknown_size_has_the_documented_room():
    from tfdata.storage.uploads import S3Upload

    sizes = [S3Upload(None, "", "").part_bytes(number, 8 << 20, 0) for number in range(1, 10_001)]
    assert sizes.count(8 << 20) * (8 << 20) > 67e9 and sum(sizes) > 2.5e12 and max(sizes) <= 5 << 30


def test_a_conversion_tells_its_uploads_what_to_expect(bucket, here, monkeypatch):
    from tfdata.storage.uploads import S3Upload

    expected, part_bytes = set(), S3Upload.part_bytes
    monkeypatch.setattr(S3Upload, "part_bytes", lambda *given: expected.add(given[-1]) or part_bytes(*given))
    Pipeline.from_tfrecord(write("in", RECORDS)).write_tfrecord(f"{bucket.url}/out", shards=4)
    assert expected == {0, len(RECORDS) // 4}


def test_a_glob_keeps_a_chain_of_file_systems(site, here):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for n in range(3):
            archive.writestr(f"deep/er/{n}.tar", noisy_tar([n]))
            archive.writestr(f"classes/c{n}/{n}.jpg", b"%d" % n)
    for outer in (here / "all.zip", site.put("all.zip", Path("all.zip").read_bytes())):
        assert [each["cls"] for each in TarReader(f"zip://deep/er/1.tar::{outer}")] == [b"1"]
        for pattern in ("deep/er/*.tar", "*/*/[0-2].tar", "**/*.tar"):
            assert [each["cls"] for each in TarReader(f"zip://{pattern}::{outer}")] == [b"0", b"1", b"2"]
        assert [each["image"] for each in FolderReader(f"zip://classes::{outer}")] == [b"0", b"1", b"2"]


def test_a_glob_keeps_the_host_and_the_credentials(here):
    from fsspec.implementations.local import LocalFileSystem
    from fsspec.utils import infer_storage_options

    class Guarded(LocalFileSystem):
        """Takes its URLs apart as fsspec's FTP, SFTP, SMB and WebHDFS do."""

        protocol = "guarded"

        def __init__(self, host=None, port=None, username=None, password=None):
            super().__init__()
            assert (host, port, username, password) == ("store", 21, "me", "h*sh")

        @classmethod
        def _strip_protocol(cls, path):
            return infer_storage_options(path)["path"]

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {k: v for k, v in infer_storage_options(url).items() if k not in ("protocol", "path")}

    fsspec.register_implementation("guarded", Guarded, clobber=True)
    Pipeline.from_tfrecord(write("in", FEW)).write_tfrecord("out/data", shards=2)
    assert labels(TFRecordReader(f"guarded://me:h*sh@store:21{here}/o*t/data-*")) == [*range(5)]
    assert labels(TFRecordReader(f"guarded://me:h*sh@store:21{here}/in")) == [*range(5)]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/data?name=a%2Fb%3Bc&sig=%7E%41%3D", "/data?name=a%2Fb%3Bc&sig=%7E%41%3D"),
        ("/data?a b", "/data?a%20b"),
    ],
)
def test_a_redirect_is_followed_as_it_was_given(site, given, sent):
    site.put("data", FEW)
    site.redirects["/moved"] = site.url + given
    assert labels(TFRecordReader(f"{site.url}/moved")) == [*range(5)]
    assert set(site.paths) == {"/moved", sent}


@pytest.fixture
def pauses(monkeypatch):
    """What retries would wait for, which they then do not."""
    from tfdata.storage.remote import retries

    asked = []
    init = retries._Attempts.__init__
    recorder = SimpleNamespace(wait=asked.append)
    monkeypatch.setattr(retries._Attempts, "__init__", lambda *given: init(*given[:-1], recorder))
    return asked


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), (40, 40), ("86400", 60), ("soon", 0)])
def test_retry_after_is_obeyed_up_to_a_minute(site, pauses, header, seconds):
    site.statuses = [429]
    site.retry_after = header if isinstance(header, str) else formatdate(time.time() + header, usegmt=True)
    assert labels(TFRecordReader(site.put("data", FEW))) == [*range(5)]
    assert pauses == [pytest.approx(seconds, rel=0.25)]


def test_gcs_is_asked_again_when_it_says(gcs, pauses):
    refusals = [(503, "Busy.", {"Retry-After": 9})]
    gcs.refusal = lambda name: name == "data" and refusals and refusals.pop()
    assert labels(TFRecordReader(gcs.put("data", FEW))) == [*range(5)]
    assert pauses == [9]


def test_gcs_takes_and_gives_shards(gcs, here, monkeypatch):
    monkeypatch.setattr("tfdata.storage.files.PART_BYTES", 1 << 20)
    Pipeline.from_tfrecord(write("in", RECORDS)).shuffle().write_tfrecord("out/train", shards=2)
    for shards in (3, 2):
        plan = Pipeline.from_tfrecord(gcs.put("in/a b+c", RECORDS)).shuffle()
        plan.write_tfrecord("gs://tests/out/train", shards=shards, index=True, overwrite=True)
    shards = {name[4:]: each.data for name, each in gcs.objects.items() if name.startswith("out/train")}
    assert shards == visible_files("out") and not gcs.uploads
    assert labels(TFRecordReader("gs://tests/out/train-*")) == numbers_in(shards)
    for url, cause in (
        ("tests/out", "a folder"),
        ("tests/none", "no such file"),
        ("other/a", "bucket does not"),
    ):
        with pytest.raises(StorageError, match=cause):
            list(TFRecordReader(f"gs://{url}"))


def test_a_shuffle_on_gcs_takes_a_request_for_each_record(gcs):
    pipeline = Pipeline.from_tfrecord(gcs.put("data", RECORDS)).shuffle()
    assert len(pipeline) == 200
    gcs.requests, gcs.bytes_sent = [], 0
    assert sorted(labels(pipeline)) == [*range(200)]
    assert (len(gcs.requests), gcs.bytes_sent) == (200, pytest.approx(len(RECORDS), rel=0.01))


def test_a_shuffle_on_the_hub_takes_a_request_for_each_record(hub):
    hub.put("data", RECORDS)
    pipeline = Pipeline.from_tfrecord("hf://datasets/tests/data/da*").shuffle()
    assert len(pipeline) == 200
    hub.requests = hub.bytes_sent = 0
    assert sorted(labels(pipeline)) == [*range(200)]
    assert (hub.requests, hub.bytes_sent) == (200, pytest.approx(len(RECORDS), rel=0.01))


@pytest.mark.parametrize("globbed", [False, True])
@pytest.mark.parametrize("store", ["gcs", "hub"])
def test_a_file_replaced_by_one_of_its_size_is_an_error(request, store, globbed):
    store = request.getfixturevalue(store)
    pipeline = Pipeline.from_tfrecord(
        store.put("data", framed(b"a" * 600, b"b" * 600)) + "*" * globbed, record_type="raw"
    ).shuffle()
    assert len(pipeline) == 2
    store.put("data", framed(b"c" * 600, b"d" * 600))
    with pytest.raises(StorageError, match="changed while it was in use"):
        list(pipeline)


def test_the_hub_refusing_a_token_is_never_skipped(hub):
    for name in ("0.jpg", "1.jpg"):
        hub.put(name, b"picture")
    reader = FolderReader("hf://datasets/tests/data", on_error=Skip())
    assert reader.read()["image"] == b"picture"
    hub.refusal = 401
    with pytest.raises(StorageError, match="401"):
        reader.read()


@pytest.mark.parametrize("status", [401, 403])
def test_gcs_sidecars_that_may_not_be_read_are_done_without(gcs, status):
    with TFRecordWriter("gs://tests/out") as writer:
        writer.write_all([b"1", b"2"])
    for forbidden in (".tfdata", ".tfdata/out/"):
        gcs.refusal = lambda name, start=forbidden: name.startswith(start) and (status, NO_ACCESS[1])
        assert len(Pipeline.from_tfrecord("gs://tests/ou*", record_type="raw").shuffle()) == 2


def test_one_forbidden_file_on_gcs_is_a_bad_record_at_once(gcs, here):
    urls = [gcs.put(f"pictures/billing/{n}.jpg", b"%d" % n) for n in range(3)]
    gcs.refusal = lambda name: name.endswith("1.jpg") and (403, f"{NO_ACCESS[1]} ({name})")
    for reader, entry in (
        (FolderReader("gs://tests/pictures", on_error=Skip()), "image"),
        (ManifestReader(manifest_of(urls), file_columns="path", on_error=Skip()), "path"),
    ):
        gcs.requests = []
        assert [each[entry] for each in reader] == [b"0", b"2"]
        assert gcs.requests.count(("GET", "pictures/billing/1.jpg")) == 1


@pytest.mark.parametrize(
    "refusal", [(401, "Invalid Credentials"), (403, "The billing account for the owning project is disabled")]
)
def test_gcs_refusing_the_account_is_never_skipped(gcs, refusal):
    gcs.put("pictures/a/0.jpg", b"0")
    reader = FolderReader("gs://tests/pictures", on_error=Skip())
    gcs.refusal = lambda _: refusal
    with pytest.raises(StorageError, match=refusal[1]):
        list(reader)


def test_objects_that_gcs_keeps_gzipped_are_read(gcs):
    url = gcs.put("data", gzip.compress(RECORDS), "gzip")
    assert (
        labels(TFRecordReader(url)) == sorted(labels(Pipeline.from_tfrecord(url).shuffle())) == [*range(200)]
    )
    gcs.put("pictures/a/0.jpg", gzip.compress(b"a picture"), "gzip")
    assert FolderReader("gs://tests/pictures").read()["image"] == b"a picture"


def test_a_file_that_s3_keeps_gzipped_comes_as_it_was_uploaded(bucket, here):
    packed = gzip.compress(b"a picture")
    for name in ("0.jpg", "1.nii.gz"):
        bucket.client.put_object(
            Bucket="tests", Key=f"{bucket.prefix}/{name}", Body=packed, ContentEncoding="gzip"
        )
    manifest = manifest_of([f"{bucket.url}/0.jpg", f"{bucket.url}/1.nii.gz"])
    assert [row["path"] for row in ManifestReader(manifest, file_columns="path")] == [b"a picture", packed]


def test_a_remote_shard_is_compared_with_its_manifest(gcs, here):
    Pipeline.from_tfrecord(write("in", FEW)).write_tfrecord("gs://tests/out")
    url = gcs.put("out", FEW[: len(FEW) * 3 // 5])
    with pytest.warns(TFDataWarning, match="the manifest lists"):
        assert labels(TFRecordReader(url)) == [0, 1, 2]
