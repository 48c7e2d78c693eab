import copy
import warnings
from itertools import islice

import pytest

from tests.helpers import numbered_records, numbered_tar
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, plain, real_ids
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

from tfdata.integrations.torch import IterableDataset, MapDataset  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def uneven(here):
    return Pipeline.from_tfrecord(numbered_records(here, [17, 2, 10])).to_samples(ID)


def load(dataset, workers=0, **options):
    return DataLoader(dataset, **{"batch_size": None, "num_workers": workers} | options)


@pytest.mark.filterwarnings("ignore:each rank will make up")
@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("ranks, workers, buffer_size", [(1, 4, 5), (2, 0, None), (2, 3, 5), (4, 2, None)])
def test_ranks_and_workers_get_every_record_exactly_once(uneven, ranks, workers, buffer_size, even):
    pipeline = (
        uneven.shuffle(buffer_size).filter(lambda sample: sample["id"] > 5).transform(failing_on(20)).batch(3)
    )
    datasets = [
        IterableDataset(pipeline, rank=r, world_size=ranks, even=even, on_error=Skip()) for r in range(ranks)
    ]
    runs = [list(load(dataset, workers)) for dataset in datasets]
    assert sorted(n for run in runs for n in real_ids(run)) == [n for n in range(6, 29) if n != 20]
    assert sum(dataset.skipped for dataset in datasets) == 1
    if even and ranks > 1:
        assert {len(run) for run in runs} == {len(dataset) for dataset in datasets} == {-(-29 // (3 * ranks))}


def test_the_loaders_own_batching_stays_even(uneven):
    runs = [
        list(load(IterableDataset(uneven, rank=rank, world_size=3), 2, batch_size=4)) for rank in range(3)
    ]
    assert len(set(map(len, runs))) == 1 and sorted(n for run in runs for n in real_ids(run)) == list(
        range(29)
    )


def test_shard_size_is_a_ranks_and_not_a_workers(uneven):
    dataset = IterableDataset(uneven.batch(2, shard_size=6), rank=0, world_size=2)
    assert sorted(real_ids(load(dataset, 2))) == list(range(6))


def test_the_rank_comes_from_torchruns_environment(uneven, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [sample["id"] for sample in IterableDataset(uneven)] == list(range(14, 29))


def draws(loader):
    return {sample["id"]: sample["draw"] for sample in loader}


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "persistent_workers": True}])
def test_each_pass_is_a_new_epoch_until_set_epoch_decides(uneven, options):
    pipeline = uneven.shuffle(4).transform(DRAW)
    dataset = IterableDataset(pipeline, seed=3)
    loader = load(dataset, **options)
    found = [draws(loader), draws(loader)]
    dataset.set_epoch(7)
    assert [*found, draws(loader)] == [draws(pipeline.run(seed=3, epoch=epoch)) for epoch in (0, 1, 7)]


def test_repeating_a_set_epoch_warns(uneven):
    dataset = IterableDataset(uneven.shuffle())
    dataset.set_epoch(1)
    first = list(dataset)
    with pytest.warns(TFDataWarning, match="repeats epoch 1"):
        assert list(dataset) == first


def test_lambdas_reach_spawned_workers(uneven):
    dataset = IterableDataset(uneven.filter(lambda sample: sample["id"] < 2))
    assert list(load(dataset, 1, multiprocessing_context="spawn")) == [{"id": 0}, {"id": 1}]


def test_a_pass_resumes_from_its_state_and_the_next_is_a_new_epoch(uneven):
    pipeline = uneven.shuffle(4).batch(5)
    first, second = IterableDataset(pipeline), IterableDataset(pipeline)
    list(first)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert list(map(plain, second)) == list(map(plain, batches))
    assert list(map(plain, second)) == list(map(plain, first))


def test_plans_that_would_be_wrong_in_workers_are_refused():
    for sharded in numbered(4).shard(0, 2), Pipeline.concat([numbered(2), numbered(4).shard(0, 2)]):
        with pytest.raises(TFDataError, match="sharded already"):
            IterableDataset(sharded)
    with pytest.raises(TFDataError, match="take"):
        IterableDataset(numbered(4).batch(2).take(1))


def test_the_map_style_dataset_works_with_a_sampler_and_follows_the_epoch(uneven):
    pipeline = uneven.transform(DRAW)
    dataset = MapDataset(pipeline, seed=3)
    loader = load(dataset, 2, batch_size=4, shuffle=True, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        found = {n: draw for batch in map(plain, loader) for n, draw in zip(batch["id"], batch["draw"])}
        assert found == draws(pipeline.run(seed=3, epoch=epoch))


def test_a_loaded_state_serves_one_pass_also_in_a_worker(uneven):
    first, second = IterableDataset(uneven.batch(5)), IterableDataset(uneven.batch(5))
    assert first.state_dict()["stream"] == {}
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()
    assert [len(real_ids(load(second, 1))) for _ in range(2)] == [24, 29]
    with pytest.raises(TFDataError, match="state of its own"):
        second.state_dict()
    second.load_state_dict(first.state_dict())
    second.set_epoch(1)
    assert len(real_ids(second)) == 29


def test_the_rank_is_looked_up_when_it_is_needed(uneven, here, monkeypatch):
    dataset = IterableDataset(uneven, even=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TFDataError, match="RANK is not"):
        iter(dataset)
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        as_spawned = copy.deepcopy(dataset)
        assert [sample["id"] for sample in dataset] == list(range(14, 29))
    finally:
        torch.distributed.destroy_process_group()
    assert len(as_spawned) == 15


def test_several_ranks_are_told_to_set_the_epoch(uneven):
    dataset = IterableDataset(uneven.shuffle(), rank=0, world_size=2)
    next(iter(dataset))
    with pytest.warns(TFDataWarning, match="agree on the epoch"):
        iter(dataset)


def test_a_copy_still_moves_on_from_epoch_to_epoch(uneven):
    loader = load(copy.deepcopy(IterableDataset(uneven.transform(DRAW))), 1)
    assert draws(loader) != draws(loader)


def test_forked_workers_do_not_share_an_open_files_position(here):
    with open(numbered_tar("in.tar", range(3000)), "rb") as file:
        dataset = IterableDataset(Pipeline.from_tar(file).shuffle().batch(500))
        pairs = [pair for batch in load(dataset, 2) for pair in zip(batch["__key__"], batch["cls"])]
    assert sorted(pairs) == [(f"{n:05d}", b"%d" % n) for n in range(3000)]


def test_a_torch_iterable_with_a_length_is_a_valid_source(uneven):
    assert len(list(Pipeline.from_samples(IterableDataset(uneven)))) == 29


def joined(runs):
    """The ranks' rows of each step."""
    return [[n for batch in step for n in plain(batch)["id"]] for step in zip(*runs, strict=True)]


@pytest.mark.parametrize("ranks, workers", [(1, 0), (2, 0), (3, 2)])
def test_distributed_batches_are_the_same_at_any_ranks_and_workers(uneven, ranks, workers):
    pipeline = uneven.shuffle(8).filter(lambda sample: sample["id"] % 5).batch(6)
    datasets = [IterableDataset(pipeline, rank=r, world_size=ranks, distribute=True) for r in range(ranks)]
    *full, short = ids(pipeline)
    assert joined([load(each, workers) for each in datasets]) == [*full, short + short[:1]]


def test_a_distributed_state_goes_to_any_rank_of_any_world_size(uneven):
    pipeline = uneven.shuffle().repeat().batch(6)
    first = IterableDataset(pipeline.distribute(1, 2), steps=9)
    list(islice(first, 4))
    later = [IterableDataset(pipeline, rank=r, world_size=3, distribute=True, steps=9) for r in range(3)]
    for each in later:
        each.load_state_dict(first.state_dict())
    assert joined(later) == ids(pipeline.take(9))[4:]
    for each in later:
        each.set_epoch(1)
    assert joined(later) == ids(pipeline.take(9), epoch=1)


@pytest.mark.parametrize("workers", [0, 3])
def test_an_endless_plan_gives_its_steps_with_no_padding(uneven, workers):
    pipeline = uneven.filter(lambda sample: sample["id"] % 2).repeat().batch(4)
    for rank in range(2):
        dataset = IterableDataset(pipeline, rank=rank, world_size=2, steps=10)
        assert len(real_ids(load(dataset, workers))) == 4 * len(dataset) == 40


def test_every_ranks_state_is_dealt_to_another_world_size(uneven):
    def datasets(ranks, states=None):
        made = [IterableDataset(uneven.shuffle(4).batch(2), rank=r, world_size=ranks) for r in range(ranks)]
        for each in made if states else ():
            each.load_state_dict(states)
        return made

    seen, states = [], None
    for ranks in (1, 3, 1, 2):
        current = datasets(ranks, states)
        seen += [n for each in current for n in real_ids(islice(each, 2))]
        states = [each.state_dict() for each in current]
    (last,) = datasets(1, states)
    seen += real_ids(islice(last, 1))
    (again,) = datasets(1, last.state_dict())
    assert sorted(seen + real_ids(again)) == list(range(29))


def test_a_filter_under_even_ranks_is_warned_of(uneven):
    pipeline = uneven.filter(lambda sample: sample["id"] % 2).batch(2)
    with pytest.warns(TFDataWarning, match="copies of one record.*distribute=True"):
        assert all(list(IterableDataset(pipeline, rank=0, world_size=2))[-1]["__padding__"])
    for options in ({"distribute": True}, {"even": False}):
        list(IterableDataset(pipeline, rank=0, world_size=2, **options))


@pytest.mark.parametrize(
    "pipeline, options, message",
    [
        (numbered(9).batch(4), {"steps": 2}, "add repeat"),
        (numbered(9).batch(4), {"distribute": True, "rank": 0, "world_size": 3}, "make it 3 or 6"),
        (numbered(9), {"distribute": True}, "right after batch"),
        (numbered(9).batch(4).distribute(0, 2), {"rank": 1, "world_size": 2}, "another rank"),
    ],
)
def test_wrong_options_are_refused_at_once(pipeline, options, message):
    with pytest.raises(TFDataError, match=message):
        IterableDataset(pipeline, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_fresh_draws_differ_for_a_repeated_position_and_are_reproducible(uneven, workers, monkeypatch):
    def epochs(*numbers):
        dataset = MapDataset(uneven.transform(DRAW), fresh_draws=True)
        loader = load(dataset, workers, batch_size=3, sampler=[5] * 12)
        return [n for e in numbers if not dataset.set_epoch(e) for b in loader for n in b["draw"].tolist()]

    drawn = epochs(0, 1)
    assert epochs(1) == drawn[12:]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len({*drawn, *epochs(0)}) == 36


def test_a_second_epoch_without_set_epoch_warns_if_anything_is_random(uneven):
    dataset = MapDataset(uneven.transform(DRAW))
    assert dataset[0] == dataset[0] == next(iter(list(load(dataset))))
    with pytest.warns(TFDataWarning, match="call set_epoch"):
        list(load(dataset))
    assert list(load(unchanging := MapDataset(uneven))) == list(load(unchanging))


@pytest.mark.parametrize(
    "plan",
    [
        lambda p: p.batch(6).repeat(2).map(dict),
        lambda p: p.repeat().batch(6).skip(1).take(4),
        lambda p: p.batch(6).shuffle(3),
        lambda p: Pipeline.concat([p.batch(6).take(3), p.batch(4).skip(2)]),
        lambda p: Pipeline.mix([p.batch(6).take(3), p.batch(4)], [1, 2]).map(dict),
    ],
)
def test_workers_give_the_same_distributed_batches_also_where_later_stages_count_them(uneven, plan):
    dataset = IterableDataset(plan(uneven), rank=1, world_size=2, distribute=True)
    wanted = list(map(plain, dataset))
    dataset = IterableDataset(plan(uneven), rank=1, world_size=2, distribute=True)
    with (
        pytest.raises(TFDataWarning, match="every DataLoader worker will make all"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error", TFDataWarning)
        list(load(copy.deepcopy(dataset), 2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TFDataWarning)
        assert list(map(plain, load(dataset, 2))) == wanted


def test_packed_plans_need_no_options():
    documents = Pipeline.from_samples([{"id": [n] * (1 + n % 4)} for n in range(1, 41)])
    packed = documents.pack("id", 6)
    for pipeline, steps in (packed, None), (Pipeline.mix([packed.repeat()] * 2, [1, 1]), 20):
        datasets = [IterableDataset(pipeline.batch(2), rank=r, world_size=3, steps=steps) for r in range(3)]
        runs = [list(load(each, 2)) for each in datasets]
        assert len(set(map(len, runs))) == 1
        assert {n for run in runs for batch in run for n in batch["id"].flatten().tolist()} == set(range(41))


@pytest.mark.parametrize("ranks, workers", [(1, 2), (2, 3), (3, 5)])
@pytest.mark.parametrize("stop, last_batch", [("all", "partial"), ("first", "partial"), ("all", "drop")])
def test_workers_give_the_batches_of_a_finite_mix_as_they_are_without_them(ranks, workers, stop, last_batch):
    other = Pipeline.from_samples([{"id": n} for n in range(100, 123)])
    pipeline = Pipeline.mix([numbered(27).shuffle(), other], [2, 1], stop).batch(4, last_batch=last_batch)
    runs = []
    for rank in range(ranks):
        alone, dataset = (IterableDataset(pipeline, rank=rank, world_size=ranks) for _ in range(2))
        runs.append(list(load(dataset, workers)))
        assert len(runs[-1]) == len(dataset) and real_ids(runs[-1]) == real_ids(alone)
    assert len(set(map(len, runs))) == 1


@pytest.mark.parametrize("ranks, workers", [(4, 0), (2, 2)])
def test_every_rank_and_worker_draws_from_a_source_with_fewer_records_than_they_are(ranks, workers):
    rare = Pipeline.from_samples([{"id": n} for n in (100, 101, 102)]).transform(DRAW)
    pipeline = Pipeline.mix([numbered(60).transform(DRAW).repeat(), rare.repeat()], [1, 1]).batch(4)
    drawn = []
    for rank in range(ranks):
        batches = list(
            map(plain, load(IterableDataset(pipeline, rank=rank, world_size=ranks, steps=30), workers))
        )
        drawn += [draw for batch in batches for draw in batch["draw"]]
        assert [real_ids(batches).count(n) for n in (100, 101, 102)] == pytest.approx([20] * 3, abs=4)
    assert len(set(drawn)) == len(drawn)
