import gzip
import io
import os
import random
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tfrecord.tools.tfrecord2idx import create_index

from tests.helpers import Pipe, example_bytes, framed, numbered_records, write
from tfdata import Pipeline, Skip, TFDataError, TFExample, TFRecordReader, TFRecordWriter, TFSequenceExample

pytestmark = pytest.mark.usefixtures("here")

PAYLOADS = [b"first", b"second record", b"third"]
WHOLE = framed(*PAYLOADS)
SECOND, THIRD = 21, 50


def raw(source, **options):
    return list(TFRecordReader(source, record_type="raw", **options))


def until_error(source):
    good = []
    with pytest.raises(TFDataError) as raised:
        good.extend(TFRecordReader(source, record_type="raw"))
    return good, raised.value


@pytest.fixture(params=["file", "pipe", "gzip"])
def opened(request):
    if request.param == "pipe":
        return Pipe
    return lambda data: write("in.tfrecord", gzip.compress(data) if request.param == "gzip" else data)


def test_a_cut_at_any_byte_gives_the_good_records_and_then_an_error(opened):
    for cut in range(SECOND + 1, THIRD):
        good, error = until_error(opened(WHOLE[:cut]))
        assert (good, error.record, error.offset) == (PAYLOADS[:1], 1, SECOND)
        assert "cut short" in error.reason


def test_any_flipped_bit_gives_the_good_records_and_then_an_error(opened):
    for bit in range(SECOND * 8, THIRD * 8):
        data = bytearray(WHOLE)
        data[bit // 8] ^= 1 << bit % 8
        good, error = until_error(opened(bytes(data)))
        assert (good, error.record, error.offset) == (PAYLOADS[:1], 1, SECOND)


def test_damage_to_the_gzip_stream_itself_is_never_silent():
    payloads = [b"record " + random.Random(n).randbytes(9) for n in range(20)]
    data = gzip.compress(framed(*payloads))
    for at in range(11, len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x01]) + data[at + 1 :]):
            good, error = until_error(write("in", damaged))
            assert good == payloads[: len(good)] and error.record == len(good)
    assert until_error(write("in", data[:-1]))[0] == payloads


def test_skip_passes_over_a_bad_payload(opened):
    skip = Skip()
    assert raw(opened(WHOLE.replace(b"second", b"sec0nd")), on_error=skip) == [b"first", b"third"]
    assert [error.record for error in skip.errors] == [1]


def test_skip_leaves_a_file_at_a_bad_length_and_says_what_went_unread(opened):
    skip = Skip()
    damaged = opened(WHOLE[:SECOND] + b"\xff" + WHOLE[SECOND + 1 :])
    assert raw([damaged, write("next", framed(b"next"))], on_error=skip) == [b"first", b"next"]
    assert f"{len(WHOLE) - SECOND} " in skip.errors[0].reason and "unread" in skip.errors[0].reason


def test_checksums_can_be_turned_off():
    assert raw(io.BytesIO(WHOLE.replace(b"second", b"sec0nd")), checksums=False)[1] == b"sec0nd record"


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_compression_is_recognised_by_content(compress):
    assert raw(write("in.tfrecord", compress(WHOLE))) == raw(Pipe(compress(WHOLE))) == PAYLOADS


@pytest.mark.parametrize("size", [35_615, 40_056, 0x088B1F])
def test_plain_files_that_start_like_gzip_or_zlib(size):
    assert raw(write("in", framed(bytes(size)))) == [bytes(size)]


def test_joined_gzip_files_give_all_records():
    assert raw(write("in", gzip.compress(WHOLE) * 2)) == PAYLOADS * 2


def test_nothing_one_empty_record_and_no_file():
    assert list(TFRecordReader(write("nothing", b""))) == []
    assert list(TFRecordReader(write("one", framed(b"")))) == [TFExample()]
    with pytest.raises(TFDataError, match="no file matches"):
        TFRecordReader("absent-*")
    with pytest.raises(TFDataError, match="absent: cannot read: no such file"):
        TFRecordReader("absent")


def test_a_sequence_example_never_loses_its_feature_lists():
    sequence = TFSequenceExample()
    sequence.add_int64("id", 1)
    sequence.add_float_steps("steps", [[1.0], [2.0, 3.0]])
    path = write("in", framed(sequence.serialize()))
    with pytest.raises(TFDataError, match='record_type="sequence"'):
        list(TFRecordReader(path))
    assert TFRecordReader(path, record_type="sequence").read().get_feature_list("steps") == [
        [1.0],
        [2.0, 3.0],
    ]


def test_other_messages_are_pointed_to_raw_reading():
    with pytest.raises(TFDataError, match=r'record 0.*record_type="raw"'):
        list(TFRecordReader(write("in", framed(b"\xff\xff"))))


def test_a_70_mb_record():
    value = os.urandom(1000) * 70_000
    with TFRecordWriter("big") as writer:
        writer.write(TFExample.parse(example_bytes(data=[value])))
    assert [example.get_bytes("data") == value for example in TFRecordReader("big")] == [True]


def test_a_file_over_4_gib():
    size, count = 64 << 20, 65
    record = framed(bytes(size))
    with open("sparse", "wb") as file:
        for _ in range(count):
            file.write(record[:12])
            file.seek(size, os.SEEK_CUR)
            file.write(record[-4:])
        file.write(framed(b"last"))
    pipeline = Pipeline.from_tfrecord("sparse", record_type="raw")
    assert (len(pipeline), pipeline[-1]) == (count + 1, b"last")
    assert [len(payload) for payload in pipeline.shard(count, count + 1)] == [4]


def test_an_example_over_2_gib_is_refused_when_written():
    half = bytes(1 << 30)
    with pytest.raises(TFDataError, match="over 2 GiB"):
        Pipeline.from_samples([{"a": half, "b": half}]).write_tfrecord("out")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "data, clue",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\xff\xd8\xff\xe0" + bytes(99), "JPEG"),
    ],
)
def test_other_files_are_not_a_tfrecord(data, clue):
    with pytest.raises(TFDataError, match=f"not a TFRecord.*{clue}"):
        raw(write("in", data))


def test_a_huge_length_with_a_right_checksum_allocates_nothing(opened):
    from tfrecord.writer import TFRecordWriter as Theirs

    length = struct.pack("<Q", 1 << 40)
    source = opened(length + Theirs.masked_crc(length) + bytes(3 << 20))
    tracemalloc.start()
    _, error = until_error(source)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "1,099,511,627,7" in error.reason and peak < 20e6


def test_an_index_for_a_compressed_file_is_refused():
    create_index(write("plain", WHOLE), "index")
    with pytest.raises(TFDataError, match="cannot address a gzip file"):
        TFRecordReader(write("packed", gzip.compress(WHOLE)), index="index")
    with pytest.raises(TFDataError, match="cannot address a compressed file"):
        TFRecordWriter("out", compression="gzip", index=True)


@pytest.mark.parametrize(
    "payloads", [[*PAYLOADS, b"more"], PAYLOADS[:2], [PAYLOADS[1], PAYLOADS[0], PAYLOADS[2]]]
)
def test_a_stale_index_is_detected(payloads):
    create_index(write("in", WHOLE), "index")
    assert Pipeline.from_tfrecord("in", index="index", record_type="raw")[2] == b"third"
    write("in", framed(*payloads))
    with pytest.raises(TFDataError, match="stale"):
        Pipeline.from_tfrecord("in", index="index", record_type="raw")[0]


def test_read_gives_none_at_the_end_and_records_know_their_origin(here):
    paths = numbered_records(here, [1, 2])
    with TFRecordReader(paths) as reader:
        origins = [reader.read().origin for _ in range(3)]
        assert reader.read() is None and reader.read() is None
    assert origins == [(0, 0, 0, paths[0]), (1, 0, 0, paths[1]), (1, 1, 0, paths[1])]


@given(st.lists(st.binary(max_size=300), max_size=20), st.sampled_from([None, "gzip", "zlib"]))
def test_any_payloads_are_framed_as_the_tfrecord_package_frames_them(payloads, compression):
    stream = io.BytesIO()
    with TFRecordWriter(stream, compression=compression) as writer:
        writer.write_all(payloads)
    data = stream.getvalue()
    if compression:
        # One decompressor takes it all, so there is one member.
        member = zlib.decompressobj(31 if compression == "gzip" else 15)
        assert member.decompress(data) == framed(*payloads) and member.eof and not member.unused_data
    assert compression or data == framed(*payloads)
    assert raw(io.BytesIO(data)) == payloads
