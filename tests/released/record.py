"""Usage: python -m tests.released.record COMMIT

Has the tfdata of a released COMMIT run `programs.py`, and keeps what it stored and gave in
`testdata/released/`. It needs the `test` and `torch` extras.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "testdata" / "released"
MODIFIED = 1_700_000_000
"""A conversion's signature holds its inputs' modification times, which the archive keeps."""


def main(commit):
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as work:
        archive = subprocess.run(
            ["git", "archive", commit, "tfdata"], cwd=ROOT, check=True, stdout=subprocess.PIPE
        )
        subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
        script = f"from tests.released.record import record; record({code!r}, {commit!r})"
        paths = {"PYTHONPATH": os.pathsep.join([code, str(ROOT)])}
        subprocess.run([sys.executable, "-c", script], cwd=work, env=os.environ | paths, check=True)


def record(code, commit):
    import tfdata
    from tests.released import inputs, programs

    assert tfdata.__file__.startswith(code)
    inputs.write_inputs()
    for path in Path("in").rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))
    found = {
        "python": list(sys.version_info[:2]),
        "plans": {name: _stopped(plan(), 2) for name, plan in programs.PLANS.items()},
        "operators": {
            name: _stopped(plan, 0, entry) for name, (plan, entry) in programs.operator_plans().items()
        },
        "torch": _torch(programs),
        "conversions": {name: _interrupted(name, each) for name, each in programs.CONVERSIONS.items()},
    }
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / f"{commit}.json").write_text(_a_line_each(found))
    _archive(FIXTURES / f"{commit}.tar.gz")


def _stopped(plan, after, entry=None):
    from tests.released.programs import summary

    records = []
    with plan.run(seed=7, epoch=2) as run:
        state = run.state()
        for record in run:
            records.append(summary(record if entry is None else record[entry]))
            state = run.state() if len(records) == after else state
    assert len(records) > after
    return {"state": state, "after": after, "records": records}


def _torch(programs):
    dataset = programs.torch_dataset()
    dataset.set_epoch(3)
    batches = iter(dataset)
    next(batches)
    state, in_workers = dataset.state_dict(), list(programs.torch_workers())
    return {
        "alone": {"state": state, "rest": list(map(programs.summary, batches))},
        "workers": {
            "states": [state for _, state in in_workers[:2]],
            "rest": [batch for batch, _ in in_workers[2:]],
        },
    }


def _interrupted(name, convert):
    """Leaves `finished/<name>`, and `unfinished/<name>` as a kill during the second shard would."""
    from tests.released.contents import contents

    def copying(source, target):
        is_second = "00001-of" in target or target.endswith(("-1.tar", "/1.shard"))
        if is_second and not os.path.exists(f"unfinished/{name}"):
            shutil.copytree(f"finished/{name}", f"unfinished/{name}")
        replace(source, target)

    replace = os.replace
    with patch("os.replace", copying):
        convert(f"finished/{name}", False)
    assert os.path.exists(f"unfinished/{name}")
    return contents(f"finished/{name}")


def _a_line_each(found):
    def section(entries):
        if not isinstance(entries, dict):
            return json.dumps(entries)
        return (
            "{\n" + ",\n".join(f'  "{name}": {json.dumps(each)}' for name, each in entries.items()) + "\n }"
        )

    return "{\n" + ",\n".join(f' "{name}": {section(each)}' for name, each in found.items()) + "\n}\n"


def _archive(path):
    def plain(member):
        return member.replace(mtime=MODIFIED, uid=0, gid=0, uname="", gname="", deep=False)

    with gzip.GzipFile(path, "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for folder in ("in", "finished", "unfinished"):
            archive.add(folder, filter=plain)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
