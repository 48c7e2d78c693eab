"""The examples in the docstrings run. Those for Keras, JAX and Ray do so beside their other tests."""

import re
from pathlib import Path

import pytest

import tfdata
from scripts import reference
from scripts.public_api import MODULES, OWN_MODULES
from tests.docstrings import examples_of, failures_in

EXAMPLES = {name: doc for module in OWN_MODULES for name, doc in examples_of(module).items()}
NEEDS = dict.fromkeys(["Pipeline.from_table", "Pipeline.to_arrow", "Pipeline.write_parquet"], "pyarrow")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    assert not (report := failures_in({name: EXAMPLES[name]})), report


def test_the_examples_for_torch_run():
    pytest.importorskip("torch")
    assert not (report := failures_in(examples_of("tfdata.integrations.torch"))), report


def test_a_wrong_example_fails():
    assert "Got:\n    24" in failures_in({"wrong": '>>> len(Pipeline.from_tar("testdata/shapes.tar"))\n25'})


def test_every_way_to_start_or_to_write_a_pipeline_has_an_example():
    ways = [f"Pipeline.{name}" for name in dir(tfdata.Pipeline) if name.startswith(("from_", "write"))]
    assert ways and [name for name in ways if name not in EXAMPLES] == []


def test_the_reference_has_every_module_that_has_an_all():
    root = Path(tfdata.__file__).parent
    files = [path for path in root.rglob("*.py") if re.search("^__all__ =", path.read_text("utf-8"), re.M)]
    found = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in files]
    assert sorted(name.removesuffix(".__init__") for name in found) == sorted(MODULES)


def test_the_check_finds_a_stale_page_and_a_missing_docstring(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "FOLDER", tmp_path)
    monkeypatch.setattr(reference, "MODULES", OWN_MODULES)
    assert reference.main([]) is None
    monkeypatch.setattr(tfdata.Run.state, "__doc__", None)
    assert reference.main(["--check"]).splitlines() == [
        "docs/reference/tfdata.md is stale; run python -m scripts.reference",
        "tfdata.Run.state has no description",
    ]
