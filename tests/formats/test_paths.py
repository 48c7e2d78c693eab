import io
import os
from pathlib import Path

import fsspec
import pytest

from tests.helpers import framed, write
from tfdata import TFDataError, TFRecordReader

pytestmark = pytest.mark.usefixtures("here")


def make(*names):
    for name in names:
        write(name, framed(name.encode()))


def read(paths):
    return [payload.decode() for payload in TFRecordReader(paths, record_type="raw")]


def test_globs_brace_ranges_and_lists():
    make("a-08", "a-09", "a-10", "b[1]")
    assert read("a-*") == read("a-{08..10}") == read([Path("a-08"), "a-{09,10}"]) == ["a-08", "a-09", "a-10"]
    assert read(["a-10", "a-08"]) == ["a-10", "a-08"]
    assert read("b[1]") == ["b[1]"]
    with pytest.raises(TFDataError, match="a-11: cannot read: no such file"):
        read("a-{08..11}")


def test_open_files_and_urls():
    fsspec.filesystem("memory").pipe({f"/paths/{name}": framed(name.encode()) for name in "xy"})
    assert read("memory://paths/*") == read("memory://paths/{x,y}") == ["x", "y"]
    stream = io.BytesIO(framed(b"z"))
    assert read(stream) == ["z"] and not stream.closed
    make("a")
    with open("a") as text, pytest.raises(TFDataError, match='"rb"'):
        read(text)


def test_a_pattern_refuses_gaps_and_mixed_sets_but_a_list_does_not():
    make("t-00000-of-00003", "t-00002-of-00003")
    with pytest.raises(TFDataError, match="missing: 1"):
        read("t-*")
    assert len(read(["t-00000-of-00003", "t-00002-of-00003"])) == 2
    make("t-00001-of-00003", "t-00000-of-00001")
    with pytest.raises(TFDataError, match="different sizes"):
        read("t-*")


def test_a_path_never_reaches_a_shell():
    with pytest.raises(TFDataError, match="no such file"):
        read("pipe:touch ran")
    assert not os.listdir()


def test_a_huge_brace_range_is_refused():
    with pytest.raises(TFDataError, match="over 1,000,000 files"):
        read("a{0..99999999999}")
