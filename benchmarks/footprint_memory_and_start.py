"""Start-up times, and the peak memory of conversions: of ten times the input, and of large files."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.conversion import write_tar
from benchmarks.harness import Bench

COMMAND = """
import sys
from benchmarks.harness import peak_megabytes
from tfdata.cli import run
assert not run(sys.argv[1:])
print(peak_megabytes())
"""
SHARDS = "--shards 8 --overwrite"


def main(bench: Bench) -> None:
    print("\nStart-up, as the median of 9 new processes")
    sample = Path(__file__).parent.parent / "testdata" / "shapes.tar"
    convert = ["-m", "tfdata", "convert", sample, "-o", bench.folder / "small", "--overwrite"]
    # As after an ordinary install, Python's bytecode is cached; the first process does that.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name, arguments in (
        ("python alone", ["-c", ""]),
        ("import tfdata", ["-c", "import tfdata"]),
        ("import its Pipeline", ["-c", "from tfdata import Pipeline"]),
        ("a small conversion", convert),
    ):
        print(f"  {name:20} {statistics.median(_seconds(arguments) for _ in range(9)):.2f} s")
    print("\nPeak RSS of tfdata convert")
    for name, values, count in (("W1", bench.photographs(), 1_800), ("W2", [random.randbytes(784)], 100_000)):
        for times in (1, 10):
            # On disk: ten times the input, and its output, may not fit in memory.
            with tempfile.TemporaryDirectory() as folder:
                write_tar(Path(folder, "in.tar"), values, times * count)
                plain, shuffled = (
                    _megabytes(f"convert {folder}/in.tar -o {folder}/out --type cls=int64 {SHARDS} {flag}")
                    for flag in ("", "--shuffle")
                )
            print(f"  {name} × {times:<2} {plain:4.0f} MB, with --shuffle {shuffled:4.0f} MB", flush=True)
    print("\nPeak RSS for a folder of 64 files of 40 MB, and 500 of 2 kB")
    in_order = [2_000] * 500 + [40_000_000] * 64
    for name, sizes in (
        ("large last", in_order),
        ("mixed", random.Random(0).sample(in_order, len(in_order))),
    ):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").mkdir()
            for number, size in enumerate(sizes):
                Path(folder, "in", f"{number:03}.jpg").write_bytes(os.urandom(size))
            conversion = f"convert {folder}/in -o {folder}/out {SHARDS}"
            checked, plain, shuffled = map(
                _megabytes, (f"verify {folder}/in", conversion, f"{conversion} --shuffle")
            )
        print(f"  {name:10} verify {checked:4.0f} MB, convert {plain:4.0f} MB, shuffled {shuffled:4.0f} MB")


def _seconds(arguments: list[str | Path]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def _megabytes(arguments: str) -> float:
    command = [sys.executable, "-c", COMMAND, *arguments.split()]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
