"""Runs the examples in the docstrings of a public module."""

import doctest
import inspect
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tfdata
from scripts.public_api import members_of, names_of

TESTDATA = Path(__file__).parent.parent / "testdata"


def examples_of(module):
    """The docstrings that have one, by name."""
    docs = {module: inspect.getdoc(import_module(module))}
    for name, value, doc in (each for each in names_of(module) if not inspect.ismodule(each.value)):
        docs |= {name: doc} | {f"{name}.{each.name}": each.doc for each in members_of(value)}
    return {name: doc for name, doc in docs.items() if ">>> " in (doc or "")}


def failures_in(examples):
    """What doctest says of those that fail. Each runs in a new folder that has only `testdata`."""
    assert examples
    report = []
    for name, doc in examples.items():
        names = {"__name__": "__main__", "np": np} | {each: getattr(tfdata, each) for each in tfdata.__all__}
        test = doctest.DocTestParser().get_doctest(doc, names, name, None, None)
        with TemporaryDirectory() as folder, chdir(folder):
            Path("testdata").symlink_to(TESTDATA)
            doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    return "".join(report)
