"""Times tfdata beside its peers.

A benchmark is a module `<name>_<subject>.py` with `main(bench)`. It writes its input into `bench.folder` and
calls `bench.compare`. Each side runs in a process of its own, since some peers cannot share one.
"""

import io
import multiprocessing
import os
import re
import shutil
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

OUTPUT_FOLDER = "written"
"""Emptied before each timed run."""
Side = Callable[[Path], Callable[[], Any]]
"""A module-level function of the folder. It imports and prepares, and returns the function to be timed."""


class Figures(NamedTuple):
    rate: float
    first_seconds: float
    """Imports, preparation and the first run, with any compiling."""
    peak_megabytes: float
    rates: list[float]
    """Of each round."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    images: Path | None
    rounds: int

    def photographs(self) -> list[bytes]:
        """JPEGs from --images, or else generated ones of about 640 × 480 and 110 kB."""
        if self.images is None:
            return [_generated_photograph(seed) for seed in range(24)]
        return [
            path.read_bytes()
            for path in sorted(self.images.iterdir())
            if path.suffix.lower() in (".jpg", ".jpeg")
        ]

    def compare(
        self,
        title: str,
        amount: float | Mapping[str, float],
        unit: str,
        sides: Mapping[str, Side],
        check: Callable[[dict[str, Any]], None],
    ) -> dict[str, Figures]:
        """Print and return each side's median rate, where one run does `amount` of `unit`. Ours comes first.

        `amount` may be given by side. `check` gets what each side's untimed first run returned, and raises
        unless the sides agree.
        """
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        (self.folder / OUTPUT_FOLDER).mkdir(exist_ok=True)
        context = multiprocessing.get_context("spawn")
        links, processes, firsts = {}, [], {}
        try:
            for name, side in sides.items():
                links[name], theirs = context.Pipe()
                processes.append(context.Process(target=_serve, args=(side, self.folder, theirs)))
                processes[-1].start()
                theirs.close()
                firsts[name] = links[name].recv()
            check({name: result for name, (_, result) in firsts.items()})
            runs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
            for _ in range(self.rounds):
                for name, link in links.items():
                    # Freeing the last run's output is no part of the job.
                    shutil.rmtree(self.folder / OUTPUT_FOLDER, ignore_errors=True)
                    (self.folder / OUTPUT_FOLDER).mkdir()
                    link.send(True)
                    runs[name].append(link.recv())
        finally:
            for process in processes:
                process.kill()
                process.join()
        figures = {}
        for name, found in runs.items():
            rates = [(amount[name] if isinstance(amount, Mapping) else amount) / each for each, _ in found]
            figures[name] = Figures(statistics.median(rates), firsts[name][0], found[-1][1], rates)
        _print(title, unit, figures)
        return figures


def peak_megabytes() -> float:
    # Unlike getrusage, this does not inherit the parent's peak.
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def _serve(side: Side, folder: Path, link: Connection) -> None:
    started = time.perf_counter()
    run = side(folder)
    result = run()
    link.send((time.perf_counter() - started, result))
    while link.recv():
        started = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - started
        del result
        link.send((seconds, peak_megabytes()))


def _print(title: str, unit: str, figures: Mapping[str, Figures]) -> None:
    ours, width = next(iter(figures.values())).rate, max(map(len, figures))
    print(f"\n{title}\n  {'':{width}}  {unit + '/s':>14}  tfdata is  first run   peak RSS  range")
    for name, (rate, first, peak, rates) in figures.items():
        print(
            f"  {name:{width}}  {rate:14,.0f}  {ours / rate:8.2f}×  {first:7.1f} s  {peak:6,.0f} MB",
            f" {min(rates):,.0f} to {max(rates):,.0f}",
            flush=True,
        )


def _generated_photograph(seed: int) -> bytes:
    """Noise at several scales, which compresses about as a photograph does."""
    import numpy as np
    from PIL import Image

    draws = np.random.default_rng(seed)
    size = (640, 480) if seed % 4 else (480, 640)
    pixels = np.full((size[1], size[0], 3), 128.0)
    for cells, strength in ((4, 90), (24, 50), (120, 30), (400, 25)):
        noise = Image.fromarray(draws.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        pixels += (np.asarray(noise.resize(size, Image.Resampling.BICUBIC)) / 128 - 1) * strength
    encoded = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
