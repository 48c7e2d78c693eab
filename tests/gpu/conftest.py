"""Tests that take `gpu` run on the real GPU if there is one, and otherwise on the emulator."""

import shutil

import pytest

from tests.gpu import emulator
from tfdata.core.errors import UsageError
from tfdata.kernels.cuda import backend, card


@pytest.fixture(scope="session")
def found_card():
    """The card of cuda:0, or the reason why there is none."""
    try:
        return card.find_card("cuda:0")
    except UsageError as error:
        return str(error)


@pytest.fixture
def real_gpu(found_card):
    if isinstance(found_card, str):
        pytest.skip(f"needs a GPU: {found_card}")
    return found_card


@pytest.fixture(scope="session")
def emulated_runtime(tmp_path_factory):
    compiler = shutil.which("c++")
    if not emulator.can_emulate(compiler):
        pytest.skip("needs a GPU, or a C++ compiler that has _Float16")
    return emulator.Runtime(compiler, tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def emulated_gpu(emulated_runtime, monkeypatch):
    emulated = card.Card("cuda:0", emulated_runtime)
    emulated_runtime.launches.clear()
    for module in (card, backend):
        monkeypatch.setattr(module, "find_card", lambda device: emulated)
    return emulated


@pytest.fixture
def gpu(found_card, request):
    found = request.getfixturevalue("emulated_gpu") if isinstance(found_card, str) else found_card
    found.decoded_images = 0
    return found
