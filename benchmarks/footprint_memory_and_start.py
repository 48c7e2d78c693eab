"""Peak memory of a conversion at one and ten times the input, and start-up times."""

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

CONVERT = """
import sys
from benchmarks.harness import peak_megabytes
from tfdata.cli import run
assert not run(["convert", *sys.argv[1:], *"--type cls=int64 --shards 8 --overwrite".split()])
print(peak_megabytes())
"""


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
                plain, shuffled = (_megabytes(folder, flags) for flags in ([], ["--shuffle"]))
            print(f"  {name} × {times:<2} {plain:4.0f} MB, with --shuffle {shuffled:4.0f} MB", flush=True)


def _seconds(arguments: list[str | Path]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def _megabytes(folder: str, flags: list[str]) -> float:
    command = [sys.executable, "-c", CONVERT, f"{folder}/in.tar", "-o", f"{folder}/out", *flags]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)
