import os
from pathlib import Path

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
