"""What a release stored opens today, and goes on with the same orders and draws."""

import dataclasses
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from tests.released import programs
from tests.released.contents import contents
from tests.released.programs import summary
from tests.released.record import FIXTURES
from tfdata import Pipeline, StorageError, TarReader, UsageError, audio, image, tensor
from tfdata.core import identity
from tfdata.plan import identity as fingerprint
from tfdata.plan.stages.batch import Batch

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("*.json"))}


def recorded(section):
    return [
        pytest.param(release, name, id=f"{release} {name}")
        for release in RELEASES
        for name in RELEASES[release][section]
    ]


@pytest.fixture
def stored(release, here):
    with tarfile.open(FIXTURES / f"{release}.tar.gz") as archive:
        archive.extractall(filter="data")
    return RELEASES[release]


def assert_alike(found, wanted):
    """Another processor or codec may round otherwise, and another draw changes far more than that."""
    if isinstance(wanted, dict) and "dtype" in wanted:
        assert (found["shape"], found["dtype"]) == (wanted["shape"], wanted["dtype"])
        apart = {"uint8": 1, "float32": 0.02}.get(wanted["dtype"], 0)
        assert found["values"] == pytest.approx(wanted["values"], abs=apart, rel=1e-3 * bool(apart))
    elif isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        assert_alike([found[name] for name in wanted], list(wanted.values()))
    elif isinstance(wanted, list):
        assert len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_alike(*pair)
    else:
        assert found == wanted


def assert_goes_on(plan, saved):
    assert_alike(list(map(summary, plan.run(state=saved["state"]))), saved["records"][saved["after"] :])


@pytest.mark.parametrize(("release", "name"), recorded("plans"))
def test_a_plan_gives_the_same_records_and_goes_on_from_its_state(stored, name):
    plan, saved = programs.PLANS[name](), stored["plans"][name]
    assert_alike(list(map(summary, plan.run(seed=7, epoch=2))), saved["records"])
    assert_goes_on(plan, saved)


def assert_operators_alike(stored, plans):
    for name, saved in stored["operators"].items():
        plan, entry = plans[name]
        found = [summary(record[entry]) for record in plan.run(state=saved["state"], workers=0)]
        assert_alike({name: found}, {name: saved["records"]})


@pytest.mark.parametrize("release", RELEASES)
def test_every_operator_takes_its_state_and_draws_as_it_did(stored):
    assert len(stored["operators"]) > 70
    assert_operators_alike(stored, programs.operator_plans())


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_torch_dataset_goes_on_from_its_state(stored):
    pytest.importorskip("torch")
    dataset, saved = programs.torch_dataset(), stored["torch"]
    dataset.load_state_dict(saved["alone"]["state"])
    assert_alike(list(map(summary, dataset)), saved["alone"]["rest"])
    loader = programs.torch_workers()
    loader.dataset.states = saved["workers"]["states"]
    assert_alike([batch for batch, _ in loader], saved["workers"]["rest"])


def can_resume(stored, name):
    """A user's function counts by its bytecode, which differs between versions of Python."""
    return name != "function" or stored["python"] == list(sys.version_info[:2])


def assert_resumes(stored, name, kind):
    [first] = [
        path
        for path in Path(kind, name).rglob("*")
        if path.name.endswith(("00000-of-00003", "-0.tar", "0.shard"))
    ]
    kept = first.stat().st_ino
    programs.CONVERSIONS[name](f"{kind}/{name}", True)
    assert contents(f"{kind}/{name}") == stored["conversions"][name]
    assert kept in {path.stat().st_ino for path in Path(kind, name).rglob("data*")}


@pytest.mark.parametrize("kind", ["unfinished", "finished"])
@pytest.mark.parametrize(("release", "name"), recorded("conversions"))
def test_a_conversion_is_resumed_and_keeps_its_shards(stored, name, kind):
    if not can_resume(stored, name):
        pytest.skip("it was recorded with another version of Python")
    assert_resumes(stored, name, kind)


@pytest.mark.parametrize(("release", "name"), recorded("conversions"))
def test_a_conversion_writes_the_same_records(stored, name):
    programs.CONVERSIONS[name]("anew", False)
    assert contents("anew") == stored["conversions"][name]


@pytest.mark.parametrize("kind", ["unfinished", "finished"])
@pytest.mark.parametrize("release", RELEASES)
def test_resuming_lists_what_the_release_had_skipped(stored, kind):
    wanted = Path("finished/skipping/rejects-data.jsonl").read_text()
    Path(kind, "skipping/rejects-data.jsonl").unlink(missing_ok=True)
    for _ in range(2):
        programs.CONVERSIONS["skipping"](f"{kind}/skipping", True)
        assert Path(kind, "skipping/rejects-data.jsonl").read_text() == wanted != ""


@pytest.mark.parametrize("release", RELEASES)
def test_manifests_and_indexes_fit_their_shards(stored, cli):
    for pattern in ("skipping/data-*", "replacing/data-*", "tars/data-*"):
        assert "ok: 1" in (said := cli("verify", f"finished/{pattern}").out) and "3 compared" in said
    pipeline = Pipeline.from_tfrecord("finished/skipping/data-*")
    assert (len(pipeline), pipeline[7].get_int64("cls")) == (11, 8)
    shutil.copy(*(f"finished/skipping/.tfdata/data/data-0000{n}-of-00003.index" for n in (0, 1)))
    assert "stale" in cli("verify", "finished/skipping/data-*", status=1).out


@pytest.mark.parametrize("release", RELEASES)
def test_a_pattern_refuses_what_the_release_left_unfinished(stored):
    with pytest.raises(StorageError, match="unfinished/tars/data is unfinished"):
        TarReader("unfinished/tars/*.tar")


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_stored_depends_on_the_name_of_a_class(stored):
    plans = programs.operator_plans()
    names = {kind: kind.__name__ for kind in _our_classes()}
    try:
        for kind in names:
            kind.__name__ = f"Renamed{kind.__name__}"
        for name, saved in stored["plans"].items():
            assert_goes_on(programs.PLANS[name](), saved)
        for name in stored["conversions"]:
            if can_resume(stored, name):
                assert_resumes(stored, name, "unfinished")
        assert_operators_alike(stored, plans)
    finally:
        for kind, name in names.items():
            kind.__name__ = name


def _our_classes():
    import tfdata.layouts.reencoding  # noqa: F401

    modules = [module for name, module in sys.modules.items() if name.startswith("tfdata.")]
    found = (value for module in modules for value in vars(module).values() if isinstance(value, type))
    return {kind for kind in found if str(kind.__module__).startswith("tfdata.")}


def test_every_operator_has_a_tag():
    public = [getattr(module, name) for module in (audio, image, tensor) for name in module.__all__]
    assert [kind for kind in public if isinstance(kind, type) and not identity.is_tagged(kind)] == []


@pytest.mark.parametrize("release", RELEASES)
def test_a_new_field_changes_nothing_that_is_stored(stored, monkeypatch):
    @identity.tagged("Batch")
    @dataclasses.dataclass(frozen=True)
    class WiderBatch(Batch):
        remembered: list = dataclasses.field(default_factory=list)

    monkeypatch.setattr("tfdata.pipeline.pipeline.Batch", WiderBatch)
    assert_goes_on(programs.PLANS["folder"](), stored["plans"]["folder"])


@pytest.mark.parametrize("release", RELEASES)
def test_the_missing_fields_of_a_state_get_their_defaults(stored):
    plan, saved = programs.PLANS["folder"](), stored["plans"]["folder"]
    bare = {name: value for name, value in saved["state"].items() if value not in (0, "0")}
    assert len(bare) < len(saved["state"])
    older = {name: value for name, value in bare.items() if name not in ("check", "about")}
    for each in (bare, older | {"check": fingerprint.fingerprint(older)}):
        assert_goes_on(plan, saved | {"state": each})
    with pytest.raises(UsageError, match="damaged"):
        plan.run(state={name: value for name, value in bare.items() if name not in ("rows", "stream")})
