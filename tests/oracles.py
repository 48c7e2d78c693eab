"""Running code in a process of its own: TensorFlow and the tfrecord package cannot share one."""

import ast
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A framework's import makes a million objects, which the collector would walk again and again.
COLLECTING_SELDOM = "import gc; gc.set_threshold(200_000)\n"
# TensorFlow imports these where it finds them, which doubles its time.
QUICK_TENSORFLOW = COLLECTING_SELDOM + "sys.modules |= dict.fromkeys(['jax', 'keras', 'pandas', 'scipy'])\n"


def in_new_process(code, *arguments, needs=()):
    """The literal that `code` leaves in `result`. It finds `arguments`, as text, in `arguments`."""
    for module in needs:
        if find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    opening = f"import sys; sys.path.insert(0, {str(ROOT)!r}); arguments = sys.argv[1:]"
    script = f"{opening}\n{textwrap.dedent(code)}\nprint(); print(repr(result))"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return ast.literal_eval(done.stdout.splitlines()[-1])


def with_tensorflow(code, *arguments, needs=()):
    """As `in_new_process`, with `tf` imported. That takes seconds, so ask for much at once."""
    opening = (COLLECTING_SELDOM if needs else QUICK_TENSORFLOW) + "import tensorflow as tf\n"
    return in_new_process(opening + textwrap.dedent(code), *arguments, needs=("tensorflow", *needs))
