import bz2
import contextlib
import gzip
import io
import lzma
import os
import random
import tarfile
import tracemalloc
import warnings
from collections import defaultdict

import psutil
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import Pipe, tar_bytes, write, write_tar
from tfdata import Pipeline, Skip, TarReader, TFDataError, TFDataWarning
from tfdata.transform import SampleF, SampleTransformer

pytestmark = pytest.mark.usefixtures("here")

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
SCATTERED = [("0.a", b"0a"), ("1.a", b"1a"), ("0.b", b"0b"), ("1.b", b"1b")]
REGROUPED = [{"__key__": "0", "a": b"0a", "b": b"0b"}, {"__key__": "1", "a": b"1a", "b": b"1b"}]
CODECS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstandard.compress}


@pytest.fixture(params=["file", "pipe"])
def opened(request):
    """Archive bytes as each kind of input: one is scanned first, the other streamed."""
    return lambda data: write("in.tar", data) if request.param == "file" else Pipe(data)


def special(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


def by_tarfile(path):
    samples = defaultdict(dict)
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            folder, slash, base = member.name.removeprefix("./").rpartition("/")
            stem, _, field = base.partition(".")
            samples[folder + slash + stem][field.lower()] = archive.extractfile(member).read()
    return [{"__key__": key, **entries} for key, entries in samples.items()]


def test_names_split_at_the_first_dot_of_the_base_name(opened):
    data = tar_bytes([("a.left.png", b"l"), ("a.right.png", b"r"), ("v1.0/b.jpg", b"b"), ("./c.jpg", b"c")])
    assert list(TarReader(opened(data))) == [
        {"__key__": "a", "left.png": b"l", "right.png": b"r"},
        {"__key__": "v1.0/b", "jpg": b"b"},
        {"__key__": "c", "jpg": b"c"},
    ]
    assert [sample.key for sample in TarReader(opened(data), split="last")] == [
        "a.left",
        "a.right",
        "v1.0/b",
        "c",
    ]


def test_the_field_is_lower_case_and_the_key_keeps_its_case(opened):
    assert list(TarReader(opened(tar_bytes([("Ab.JPEG", b"x")])))) == [{"__key__": "Ab", "jpeg": b"x"}]


def test_litter_is_left_out_before_grouping_and_counted(opened):
    members = [special("d", tarfile.DIRTYPE), ("d/a.jpg", b"1"), ("d/._a.jpg", b"x"), (".DS_Store", b"x")]
    members += [("__MACOSX/d/a.jpg", b"x"), ("d/README", b"x"), ("d/a.cls", b"2")]
    reader = TarReader(opened(tar_bytes(members)))
    assert list(reader) == [{"__key__": "d/a", "jpg": b"1", "cls": b"2"}]
    assert reader.notes == {
        "directory entries left out": 1,
        "hidden files left out": 3,
        "files without an extension left out": 1,
    }


@pytest.mark.parametrize("format", FORMATS)
def test_every_tar_dialect_gives_the_same_samples(opened, format):
    keys = ["short", "d" * 70 + "/" + "n" * 75, "größe/日本語", "new\nline"]
    data = tar_bytes([(f"{key}.txt", key.encode()) for key in keys], format)
    assert list(TarReader(opened(data))) == [{"__key__": key, "txt": key.encode()} for key in keys]


def test_base_256_sizes(opened):
    data = bytearray(tar_bytes([("a.bin", b"12345")], tarfile.GNU_FORMAT))
    data[124:136], data[148:156] = b"\x80" + (5).to_bytes(11, "big"), b" " * 8
    data[148:155] = b"%06o\0" % sum(data[:512])
    assert list(TarReader(opened(bytes(data)))) == by_tarfile(write("oracle.tar", data))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_scattered_members_are_regrouped_from_a_local_file(compress):
    assert list(TarReader(write("in.tar", compress(tar_bytes(SCATTERED))))) == REGROUPED


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_regrouping_takes_bounded_memory(compress):
    data = random.Random(0).randbytes(100_000)
    write("in.tar", compress(tar_bytes([(f"{n}.{field}", data) for field in "ab" for n in range(150)])))
    tracemalloc.start()
    sizes = [len(sample["a"]) + len(sample["b"]) for sample in TarReader("in.tar")]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sizes == [200_000] * 150
    assert peak < 10e6


def test_scattered_members_from_a_pipe_or_url_name_the_spool_option():
    import fsspec

    data = tar_bytes(SCATTERED)
    fsspec.filesystem("memory").pipe_file("/scattered.tar", data)
    for source in (lambda: Pipe(data), lambda: "memory://scattered.tar"):
        with pytest.raises(TFDataError, match=r"key '0'.*not adjacent.*spool=True"):
            list(TarReader(source()))
        assert list(TarReader(source(), spool=True)) == REGROUPED


def test_a_repeated_member_is_an_error_that_skip_can_skip(opened):
    data = tar_bytes([("a.jpg", b"1"), ("a.JPG", b"2"), ("b.jpg", b"3")])
    with pytest.raises(TFDataError, match=r"key 'a', field 'jpg'.*twice"):
        list(TarReader(opened(data)))
    assert list(TarReader(opened(data), on_error=Skip())) == [{"__key__": "b", "jpg": b"3"}]


def test_the_same_key_in_two_tars_is_two_samples():
    samples = list(TarReader([write_tar(f"{n}.tar", [("a.jpg", b"%d" % n)]) for n in range(2)]))
    assert [(sample["jpg"], sample.origin) for sample in samples] == [
        (b"0", (0, 0, 0, "0.tar")),
        (b"1", (1, 0, 0, "1.tar")),
    ]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_links_give_their_targets_bytes(compress):
    links = [
        special("e/b.jpg", tarfile.LNKTYPE, "d/a.jpg"),
        special("e/c.jpg", tarfile.SYMTYPE, "../e/b.jpg"),
    ]
    write("in.tar", compress(tar_bytes([("d/a.jpg", b"pixels"), *links])))
    assert [sample["jpg"] for sample in TarReader("in.tar")] == [b"pixels"] * 3


def test_links_never_give_the_hosts_files_or_empty_bytes(opened, here):
    write("secret.txt", b"secret")
    targets = [str(here / "secret.txt"), "secret.txt", "2.txt"]
    data = tar_bytes([special(f"{n}.txt", tarfile.SYMTYPE, target) for n, target in enumerate(targets)])
    skip = Skip()
    assert list(TarReader(opened(data), on_error=skip)) == []
    assert [(error.key, "link" in error.reason) for error in skip.errors] == [
        ("0", True),
        ("1", True),
        ("2", True),
    ]


@pytest.mark.parametrize("count", [2, 300])
def test_a_cut_inside_a_member_is_an_error_after_the_whole_samples(opened, count):
    data = tar_bytes([(f"{n}.{field}", bytes(300)) for n in range(count) for field in "ab"])
    skip = Skip()
    samples = list(TarReader(opened(data[: count * 2048 - 400]), on_error=skip))
    assert [sample.key for sample in samples] == [str(n) for n in range(count - 1)]
    assert [(error.key, "cut short" in error.reason) for error in skip.errors] == [(str(count - 1), True)]


def test_a_cut_between_members_warns(opened):
    with pytest.warns(TFDataWarning, match="no end mark"):
        assert len(list(TarReader(opened(tar_bytes([("a.x", b"1"), ("b.x", b"2")])[:1024])))) == 1


@pytest.mark.parametrize(
    "data", [b"", b"hello", b"\xff\xd8\xff" + bytes(range(256)) * 9, gzip.compress(b"x" * 999, mtime=0)]
)
def test_what_is_no_tar_is_called_so(opened, data):
    with pytest.raises(TFDataError, match="not a tar archive"):
        list(TarReader(opened(data)))


@pytest.mark.parametrize("codec", CODECS)
def test_compression_is_recognised_by_content(opened, codec):
    assert list(TarReader(opened(CODECS[codec](tar_bytes(sorted(SCATTERED)))))) == REGROUPED


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_compressed_archive_is_an_error(opened, codec):
    data = CODECS[codec](tar_bytes([(f"{n}.bin", random.Random(n).randbytes(999)) for n in range(20)]))
    for cut in (len(data) // 2, len(data) - 2):
        with pytest.raises(TFDataError, match="cut short"):
            list(TarReader(opened(data[:cut])))


def test_archives_joined_with_cat_give_all_their_samples(opened):
    data = tar_bytes([("a.x", b"1")]) + tar_bytes([("b.x", b"2")])
    assert [sample.key for sample in TarReader(opened(data))] == ["a", "b"]


def test_a_missing_field_is_an_error_that_lists_those_present():
    reader = TarReader(write_tar("in.tar", [("a.png", b""), ("a.cls", b"1")]))
    with pytest.raises(TFDataError, match=r"in.tar, record 0, key 'a', field 'jpg'.*'png', 'cls'"):
        list(SampleTransformer(reader, SampleF(lambda sample: {"image": sample["jpg"]})))


@pytest.mark.parametrize("name", ["small-10.tar", "small-10.tar.gz", "small-mnist-21.tar", "sample.tgz"])
def test_real_tars_read_as_tarfile_reads_them(public_data, name):
    path = public_data / "tar" / name
    assert list(TarReader(path)) == [
        sample for sample in by_tarfile(path) if sample["__key__"][-1:] not in ("", "/")
    ]


STEMS = st.text("abAB日 -_", min_size=1, max_size=40)
KEYS = st.builds(
    lambda folders, stem: "/".join([*folders, stem]), st.lists(STEMS | st.just("v1.0"), max_size=1), STEMS
)


@given(
    st.lists(KEYS, unique=True, max_size=12),
    st.sampled_from(FORMATS[1:]),
    st.integers(0, 2**32),
    st.booleans(),
)
def test_any_archive_reads_as_tarfile_reads_it(keys, format, seed, scattered):
    draws = random.Random(seed)
    nested = tar_bytes([("inner.x", b"1")], tarfile.USTAR_FORMAT)
    # Enough ordinary members that headers are parsed in bulk too, with the odd ones among them.
    keys = [f"{n:04d}" for n in range(draws.choice([0, 150]))] + keys
    draws.shuffle(keys)
    values = [nested, *map(draws.randbytes, (0, 1, 511, 512, 513, 513, 40, 40, draws.choice([40, 90_000])))]
    fields = ["jpg", "cls", "seg.PNG"]
    members = [
        (f"{key}.{field}", draws.choice(values))
        for key in keys
        for field in draws.sample(fields, draws.randint(1, 3))
    ]
    if scattered:
        draws.shuffle(members)
    expected = by_tarfile(write_tar("in.tar", members, format=format))
    pipeline = Pipeline.from_tar("in.tar")
    assert list(TarReader("in.tar")) == [pipeline[i] for i in range(len(pipeline))] == expected
    assert scattered or list(TarReader(Pipe(tar_bytes(members, format)))) == expected


@pytest.mark.parametrize("long_names, size", [(False, 1), (False, 12_000), (True, 1)])
def test_damaged_headers_give_an_error_and_never_a_wrong_sample(long_names, size):
    draws = random.Random(1)
    members = [(f"{'k' * 110 * long_names}{n}.bin", b"%d" % n * size) for n in range(100)]
    whole = tar_bytes(members)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        headers = [member.offset_data - 512 for member in archive]
    good = [{"__key__": name[:-4], "bin": data} for name, data in members]
    for _ in range(150):
        data, number = bytearray(whole), draws.randrange(100)
        data[headers[number] + draws.choice([*range(154), *range(156, 512)])] ^= 1 << draws.randrange(8)
        for source in (write("in.tar", data), Pipe(data)):
            skip = Skip()
            assert list(TarReader(source, on_error=skip)) == good[:number]
            assert skip.count == 1


def test_fuzzed_archives_never_crash_or_hang():
    draws = random.Random(2)
    members = [(f"{'ü' * (n % 9 == 8)}{n}.bin", b"%d" % n) for n in range(80)]
    whole = tar_bytes([*members, special("l.bin", tarfile.SYMTYPE, "1.bin")])
    refused = 0
    for _ in range(400):
        data = bytearray(whole[: draws.choice([None, draws.randrange(len(whole))])])
        for _ in range(draws.randint(1, 4) if len(data) >= 512 else 0):
            block = draws.randrange(len(data) // 512) * 512
            at = block + draws.choice([0, 1, 3, 124, 125, 130, 134, 135, 156, 157, 257, 345])
            data[at] = draws.choice(b"\0\x80\xff/.-019xgLKS \n")
            # With its checksum made right, the damage reaches the code behind that check.
            data[block + 148 : block + 156] = b" " * 8
            data[block + 148 : block + 155] = b"%06o\0" % sum(data[block : block + 512])
        with warnings.catch_warnings(action="ignore", category=TFDataWarning):
            for source in (io.BytesIO(data), Pipe(data)):
                skip = Skip()
                assert len(list(TarReader(source, on_error=skip))) <= len(members) + 4
                assert all(error.__cause__ is None for error in skip.errors)
                refused += bool(skip.count)
    assert refused > 400


def test_a_sample_cut_between_its_members_does_not_pass_as_whole(opened):
    data, skip = tar_bytes([(f"{n}.{field}", b"x") for n in range(2) for field in "ab"]), Skip()
    assert [sample.key for sample in TarReader(opened(data[: 3 * 1024 + 99]), on_error=skip)] == ["0"]
    assert skip.errors[0].key == "1"


def test_a_zeroed_stretch_is_noted_also_through_a_wrapper(opened):
    data = tar_bytes([(f"{n}.x", b"x") for n in range(5)])
    reader = SampleTransformer(TarReader(opened(data[:1024] + bytes(2048) + data[3072:])))
    assert len(list(reader)) == 3 and "zeroed" in str(reader.notes)


@pytest.mark.parametrize("counted", [False, True])
def test_a_replaced_tar_is_never_read_with_its_old_listing(counted):
    pipeline = Pipeline.from_tar(write_tar("in.tar", [("a.txt", b"a")]))
    assert len(pipeline if counted else list(pipeline.run())) == 1
    os.utime(write_tar("in.tar", [("x.txt", b"x")]), (0, 0))
    with pytest.raises(TFDataError, match="has changed") if counted else contextlib.nullcontext():
        assert list(pipeline.run()) == [{"__key__": "x", "txt": b"x"}]


@pytest.mark.parametrize("shuffled", [False, True])
def test_many_compressed_tars_share_a_descriptor_for_their_spools(shuffled):
    pipeline = Pipeline.from_tar([write_tar(f"{n}.tgz", SCATTERED, mode="w:gz") for n in range(50)])
    before = psutil.Process().num_fds()
    samples = list((pipeline.shuffle() if shuffled else pipeline).run())
    assert sorted(samples, key=str) == sorted(REGROUPED * 50, key=str)
    assert psutil.Process().num_fds() <= before + 2
