import gc
import os
import random
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

# No test may look for cloud credentials, report usage or download anything.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
# Or it would depend on the cache whether a test meets a kernel or what stands in for it.
os.environ["TFDATA_WAIT_FOR_KERNELS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.servers.fixtures"]
pytest.register_assert_rewrite("tests.helpers", "tests.oracles")

# The default has the collector walk the objects of torch, Ray and the others again and again.
gc.set_threshold(20_000)

# These start first, so that no worker is left with one when the others have finished. The first compiles
# every kernel, and the next few need hardly any, so that two workers seldom compile the same.
LONG_FILES = [
    "cli/test_compile.py",
    "faults/test_limits.py",
    "integrations/test_keras_and_jax.py",
    "faults/test_interrupts.py",
    "integrations/test_trainers.py",
    "tables/test_round_trips.py",
    "pipeline/test_chains.py",
    "pipeline/test_other_ranks.py",
    "runtime/test_column_parser.py",
    "tables/test_types.py",
    "tables/test_keys.py",
    "test_examples.py",
]


def pytest_configure(config):
    # Or xdist would start with the files that have the most tests, and those are the quick ones.
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(autouse=True)
def repeatable_calls():
    """An operator that is called with no seed draws from the system, so a test could fail by chance."""
    with patch("tfdata.operators.base.os", SimpleNamespace(urandom=random.Random(0).randbytes)):
        yield


@pytest.fixture(scope="session")
def public_data():
    """A folder of files written by other people and tools; docs/development.md lists them."""
    folder = os.environ.get("TFDATA_PUBLIC_DATA")
    if not folder:
        pytest.skip("TFDATA_PUBLIC_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def testdata():
    return Path(__file__).parent.parent / "testdata"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(here, capsys):
    """`cli("convert", ...)` runs a command in an empty folder, and checks its exit status."""
    from tfdata.cli import run

    def call(*arguments, status=0):
        capsys.readouterr()
        found = run(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call
