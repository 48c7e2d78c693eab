"""W1: a tar of photographs and labels to TFRecord."""

from benchmarks.conversion import SIDES, check, write_tar
from benchmarks.harness import Bench

INPUT_BYTES = 200e6


def main(bench: Bench) -> None:
    photographs = bench.photographs()
    mean = sum(map(len, photographs)) / len(photographs)
    write_tar(bench.folder / "in.tar", photographs, round(INPUT_BYTES / mean))
    megabytes = (bench.folder / "in.tar").stat().st_size / 1e6
    bench.compare(
        f"W1: tar to TFRecord, JPEGs of {mean / 1e3:.0f} kB and a label", megabytes, "MB", SIDES, check
    )
