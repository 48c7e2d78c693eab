import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parent.parent.glob("examples/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_runs(example, testdata, here):
    shutil.copytree(testdata, "testdata")
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    if missing := re.search(r"No module named '(?!tfdata)(\w+)'", done.stderr):
        pytest.skip(f"{missing[1]} is not installed")
    assert done.returncode == 0 and done.stdout, done.stderr
    if example.name == "train_with_torch.py":
        assert float(re.findall(r"accuracy (\S+)%", done.stdout)[-1]) > 80
