"""The cache of compiled code, and failures of the machine, which are no record's fault."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tfdata
from tests.oracles import in_new_process
from tfdata import FolderReader, Pipeline, Skip, StorageError, TFDataError
from tfdata.transform import SampleF, SampleTransformer

# The kernel is in one module, and the constant that masks a checksum in another.
FRAMING = """
import tfdata.formats.tfrecord.framing_kernel as kernel
from tests.helpers import framed
bounds = kernel.find_records(framed(b"a", b"b", b"c"))
print(len(bounds) - 1, sum(kernel._find_records.stats.cache_hits.values()))
"""
# This operator's kernel is among the quickest to compile.
CORRECTING = """
import numpy as np
from tfdata import Pipeline, Skip, image
records = Pipeline.from_samples([{"image": np.zeros((9, 70, 3), np.uint8)}] * 40)
result = len(list(records.transform(image.Gamma(1.1)).run(on_error=Skip())))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_upgrade_of_any_module_compiles_the_kernels_anew(here, cache):
    def records_and_hits(opening=""):
        paths = {"PYTHONPATH": os.pathsep.join([str(here), str(Path(__file__).parents[2])])}
        printed = subprocess.check_output([sys.executable, "-Bc", opening + FRAMING], env=os.environ | paths)
        return tuple(map(int, printed.split()))

    shutil.copytree(Path(tfdata.__file__).parent, "tfdata", ignore=shutil.ignore_patterns("__pycache__"))
    assert [records_and_hits(), records_and_hits()] == [(3, 0), (3, 1)]
    framing = Path("tfdata/formats/tfrecord/framing.py")
    framing.write_text(framing.read_text().replace("0xA282EAD8", "0xA282EAD9"))
    # There is room for the new index, but not for the code that it then points at.
    assert records_and_hits(FULL_DISK.format(4000)) == (0, 0)
    assert [records_and_hits(), records_and_hits()] == [(0, 0), (0, 1)]


def test_a_cache_that_is_full_or_damaged_costs_no_record(cache):
    assert in_new_process(FULL_DISK.format(0) + CORRECTING) == 40
    assert in_new_process(CORRECTING) == 40
    for ending in ("nbi", "nbc"):
        files = list(cache.rglob(f"*.{ending}"))
        for path in files:
            path.write_bytes(b"")
        assert in_new_process(CORRECTING) == 40
        assert files and all(path.stat().st_size for path in files)


def test_a_failing_compiler_is_never_skipped(cache):
    breaking = "from numba.core.dispatcher import Dispatcher; Dispatcher.compile = lambda *_: 1 / 0\n"
    with pytest.raises(AssertionError, match=r"StorageError: .*cannot compile the kernel"):
        in_new_process(breaking + CORRECTING)


def raising(error):
    def function(sample):
        raise error

    return function


def wrapping(sample):
    try:
        raise MemoryError
    except MemoryError as error:
        raise TFDataError("damaged") from error


def importing(sample):
    import broken_library  # noqa: F401


def exhausting_opencv(sample):
    import cv2
    import numpy as np

    cv2.resize(np.zeros((2, 2, 4)), (2**30, 2**20))


MACHINE_FAULTS = {
    **{
        errno.errorcode[n]: raising(OSError(n, os.strerror(n)))
        for n in (errno.ENOSPC, errno.EMFILE, errno.EIO)
    },
    "threads": raising(RuntimeError("can't start new thread")),
    "missing library": raising(ModuleNotFoundError("No module named 'cv2'")),
    "broken library": importing,
    "wrapped": wrapping,
    "opencv": exhausting_opencv,
}


@pytest.mark.parametrize("fault", MACHINE_FAULTS)
def test_a_fault_of_the_machine_is_never_skipped(here, monkeypatch, fault):
    Path("broken_library.py").write_text("raise OSError('cannot load library')")
    monkeypatch.syspath_prepend(here)
    samples, stage = [{"__key__": "a"}], SampleF(MACHINE_FAULTS[fault])
    for reader in (
        SampleTransformer(samples, stage, on_error=Skip()),
        Pipeline.from_samples(samples).transform(stage).run(on_error=Skip()),
    ):
        with pytest.raises(StorageError, match="record 0, key 'a', in SampleF"):
            list(reader)


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(errno.ENOENT, "gone", "out of memory.txt"),
        ValueError("not a number: 'out of memory'"),
        ConnectionError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_what_may_be_the_records_own_fault_is_still_skipped(error):
    reader = SampleTransformer([{"a": 1}], SampleF(raising(error)), on_error=Skip())
    assert (list(reader), reader.skipped) == ([], 1)


def test_a_disk_that_fails_while_a_folder_is_listed_is_never_skipped(testdata, monkeypatch):
    def failing(path, **options):
        if str(path).endswith("1.jpg"):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return stat(path, **options)

    stat = os.stat
    monkeypatch.setattr(os, "stat", failing)
    with pytest.raises(StorageError, match=r"1\.jpg: cannot read: Stale"):
        list(FolderReader(testdata / "shapes", on_error=Skip()))


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/a.slice/job", {"a.slice/cpu.max": "500000 100000", "a.slice/job/cpu.max": "max 100000"}, 5),
        (
            "2:cpuset:/\n1:cpu:/job",
            {"cpu/job/cpu.cfs_quota_us": "600000", "cpu/job/cpu.cfs_period_us": "100000"},
            6,
        ),
        ("1:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_cores_are_counted_within_any_quota(memberships, files, cores):
    files = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "/proc/self/cgroup": memberships
    }
    code = f"""
        import builtins, io, os
        from tfdata.runtime.options import RunOptions
        files, real_open, exists = {files!r}, open, os.path.exists
        def opened(path, *arguments, **options):
            if "cgroup" not in str(path):
                return real_open(path, *arguments, **options)
            return io.StringIO(files[str(path)]) if str(path) in files else real_open("/no/such/file")
        builtins.open = io.open = opened
        os.path.exists = lambda path: path in files if "cgroup" in str(path) else exists(path)
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: range(64)
        result = RunOptions.checked(0, 0, None, "cpu", False).workers
    """
    assert in_new_process(code) == cores


def test_without_posix_calls_everything_imports_and_files_are_refused_in_one_line(testdata, here):
    code = """
        import contextlib, io, os
        sys.modules["fcntl"] = None
        del os.pread, os.writev
        import tfdata, tfdata.cli
        [getattr(tfdata, name) for name in tfdata.__all__]
        with contextlib.redirect_stderr(io.StringIO()) as said:
            status = tfdata.cli.run(["convert", arguments[0], "-o", "out"])
        try:
            tfdata.TFRecordWriter("out")
        except tfdata.UsageError as error:
            result = status, said.getvalue(), str(error), len(list(tfdata.Pipeline.from_samples([{"a": 1}])))
    """
    line = "tfdata reads and writes files on Linux and macOS only; on Windows, use WSL"
    assert in_new_process(code, testdata / "shapes.tar") == (2, f"error: {line}\n", line, 1)
