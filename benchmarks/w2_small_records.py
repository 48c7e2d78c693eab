"""W2: a tar of many small samples to TFRecord."""

import random

from benchmarks.conversion import SIDES, check, write_tar
from benchmarks.harness import Bench

SAMPLES = 100_000


def main(bench: Bench) -> None:
    draws = random.Random(0)
    write_tar(bench.folder / "in.tar", [draws.randbytes(784) for _ in range(1000)], SAMPLES)
    sides = {name: side for name, side in SIDES.items() if name != "file copy"}
    bench.compare(
        f"W2: tar to TFRecord, {SAMPLES:,} samples of 784 B and a label", SAMPLES, "samples", sides, check
    )
