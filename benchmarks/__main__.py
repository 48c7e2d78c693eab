"""Runs benchmarks, after installing tfdata and its peers in an environment of their own."""

import argparse
import functools
import importlib
import subprocess
import tempfile
import venv
from pathlib import Path

from benchmarks.harness import Bench

ROOT = Path(__file__).parent.parent
MODULES = {
    path.stem.partition("_")[0]: path.stem
    for path in sorted(ROOT.glob("benchmarks/*_*.py"))
    if path.stem[0] != "_"
}
NEED_A_GPU = {"w6", "w7", "w9gpu"}
# tfx-bsl pins other versions of TensorFlow, protobuf and pyarrow than the other peers have.
ENVIRONMENTS = {"w8": (".venv-benchmarks-tfx", f"{ROOT}[parquet]", "tfx-bsl")}
ENVIRONMENTS |= dict.fromkeys(
    NEED_A_GPU, (".venv-benchmarks-gpu", f"{ROOT}[gpu]", "nvidia-dali-cuda130", "torchvision")
)
USUAL_ENVIRONMENT = ".venv-benchmarks", f"{ROOT}[peers]"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(MODULES)}; default: all for the CPU"
    )
    parser.add_argument("--images", type=Path, help="a folder of JPEG photographs; default: generated ones")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each side")
    parser.add_argument("--here", action="store_true", help="use this environment as it is")
    options = parser.parse_args()
    names = [name.lower() for name in options.names] or [name for name in MODULES if name not in NEED_A_GPU]
    if unknown := set(names) - set(MODULES):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    for name in names:
        if not options.here:
            flags = [
                "--rounds",
                str(options.rounds),
                *(["--images", options.images] if options.images else []),
            ]
            python = installed(*ENVIRONMENTS.get(name, USUAL_ENVIRONMENT))
            subprocess.run([python, "-m", "benchmarks", "--here", name, *flags], check=True)
            continue
        # Files go to memory, so that no disk is measured.
        with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
            importlib.import_module(f"benchmarks.{MODULES[name]}").main(
                Bench(Path(folder), options.images, options.rounds)
            )


@functools.cache
def installed(environment: str, *requirements: str) -> Path:
    python = ROOT / environment / "bin" / "python"
    if not python.exists():
        venv.create(ROOT / environment, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", *requirements], check=True)
    return python


if __name__ == "__main__":
    main()
