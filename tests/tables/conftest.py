import os
import sys

import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(here):
    return here


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    """These tests write thousands of small files. A bad descriptor is still an error."""
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture(params=["compiled", "in Python"])
def either_way(request, monkeypatch):
    """Small inputs take the kernels too, or no input does."""
    threshold = 0 if request.param == "compiled" else sys.maxsize
    for module in ("plan.rewrites", "formats.tfrecord.column_serializer", "formats.tfrecord.survey"):
        monkeypatch.setattr(f"tfdata.{module}.WORTH_COMPILING", threshold)
    return request.param
