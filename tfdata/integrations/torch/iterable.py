"""The dataset that shares a pipeline out among ranks and DataLoader workers."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
import torch.utils.data

from tfdata.core.cores import usable_cores
from tfdata.core.errors import TFDataWarning, UsageError, check_count
from tfdata.core.policy import Skip
from tfdata.integrations.torch import shares
from tfdata.integrations.torch.processes import (
    MAX_LOADER_WORKERS,
    TravelsToWorkers,
    has_process_group,
    is_in_a_worker,
    plain,
    shared,
    this_worker,
)
from tfdata.integrations.torch.trainers import Caller, caller
from tfdata.order.arrange import Shard
from tfdata.pipeline import Pipeline, Run
from tfdata.pipeline.pipeline import plan_of, planned
from tfdata.plan.stages.distribute import makes_batches_in_vain
from tfdata.plan.state import STATE_VERSION
from tfdata.runtime.options import RunOptions

_MOST_AHEAD = 1 << 14
_PADS_WHOLE_BATCHES = (
    "each rank will make up for the records that are filtered out by ending its epoch with copies of one "
    "record, marked in __padding__. To have none, pass distribute=True, or repeat() the plan and pass steps="
)
_WORKS_IN_VAIN = (
    "every DataLoader worker will make all of this rank's batches, and give only some; put repeat(), mix(), "
    "concat() and shuffle() before batch(), pass steps= in place of take(), or use num_workers=0"
)
_GLOBAL_BATCHES = (
    "Accelerate will give each rank whole batches of this plan, not its rows of them; leave this loader "
    "out of accelerator.prepare, or do without distribute"
)
_LOSES_A_BATCH = (
    "Lightning had read one batch ahead of this checkpoint, and that is left out; to resume exactly with "
    "DataLoader workers, give the dataset a length, as with repeat() and steps="
)


@dataclass
class _Pass:
    number: int
    run: Run
    turn: int
    """Which worker's share it is."""
    steps: int
    """How many it has given, also before a resume."""
    recent: deque[Callable[[], dict[str, Any]]]
    """The states before each of the last ones, for a trainer that reads ahead."""


class IterableDataset(TravelsToWorkers, torch.utils.data.IterableDataset[Any]):
    """Gives each record to exactly one rank and one DataLoader worker, so `pipeline` must not be sharded.

    `rank` and `world_size` default to those of `torch.distributed`, or of torchrun's environment. With
    `even`, several ranks all give the same number of batches, and `__padding__` marks the extra rows. With
    `distribute`, the plan's batches are global and each rank gets its rows, as by `Pipeline.distribute`.
    `steps` is the length of a pass over an endless plan. `workers` threads are shared among the DataLoader's
    workers. Each pass is a new epoch until `set_epoch` is first called; from then on that decides.

    >>> from torch.utils.data import DataLoader
    >>> from tfdata.integrations.torch import IterableDataset
    >>> batches = Pipeline.from_folder("testdata/shapes").select("label").shuffle().batch(8)
    >>> next(iter(DataLoader(IterableDataset(batches), batch_size=None)))["label"].shape
    torch.Size([8])
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        seed: int = 0,
        even: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        device: str = "cpu",
        on_error: Skip | None = None,
        distribute: bool = False,
        steps: int | None = None,
    ) -> None:
        shares.check_unsharded(pipeline)
        if (rank is None) != (world_size is None):
            raise UsageError("give both rank and world_size, or neither")
        if (own := shares.own_distribution(pipeline)) is not None:
            if rank is not None and (rank, world_size) != (own.rank, own.world_size):
                raise UsageError("the pipeline's distribute() has another rank or world_size; give them once")
            rank, world_size, distribute = own.rank, own.world_size, True
        if steps is not None and not plan_of(pipeline).tree.is_endless:
            raise UsageError("steps= needs a plan that has no end, or a rank could run short; add repeat()")
        self._given_shard = None if rank is None or world_size is None else Shard(rank, world_size, even)
        self._even, self._distributes = even, distribute
        self._steps = None if steps is None else check_count("steps", steps)
        self._pipeline = pipeline
        local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        cores = max(usable_cores() // local_ranks, 1) if workers is None else workers
        self._options = RunOptions.checked(seed, 0, cores, device, False)
        self._on_error = on_error
        self._epoch_set = shared(1).fill_(-1)
        self._passes, self._skipped = shared(MAX_LOADER_WORKERS), shared(MAX_LOADER_WORKERS)
        self._begun, self._loads = shared(MAX_LOADER_WORKERS), shared(MAX_LOADER_WORKERS)
        self._current: _Pass | None = None
        self._saved: tuple[int, list[Mapping[str, Any]]] | None = None
        """The number of the pass that it is for, and this rank's state or every rank's."""
        self._saved_is_of_all = False
        self._spawner: Caller | None = None
        self._passes_in_this_worker = 0
        self._refuse_a_wrong_plan()
        source = plan_of(pipeline).source
        for part in () if source.one_shot else source.parts:
            part.count()  # Here once, not in every worker in every epoch.

    def _refuse_a_wrong_plan(self) -> None:
        if self._distributes:
            planned(self._plan())
        else:
            shares.sharded(self._pipeline, None, 0, 1)

    def set_epoch(self, epoch: int) -> None:
        """Have the next passes give the order and the draws of `epoch`."""
        self._epoch_set.fill_(check_count("epoch", epoch, minimum=0))
        self._passes.zero_()

    @property
    def skipped(self) -> int:
        """How many records `on_error` has skipped, in all workers and passes."""
        return int(self._skipped.sum())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_spawner": caller()}

    def _caller(self) -> Caller:
        if not is_in_a_worker():
            return caller()
        found = (self._spawner or caller())._replace(saves=False, ahead=0)
        # A persistent worker goes on seeing the calls that started it.
        is_past = found.setup is not None and self._passes_in_this_worker >= found.setup.passes
        return found._replace(setup=None) if is_past else found

    def _shard(self) -> Shard:
        if not self._caller().deals:
            return self._given_shard or Shard(*self._rank(), self._even)
        if self._given_shard is not None and self._given_shard.world_size > 1:
            raise UsageError(
                "Accelerate would deal this rank's share to all the ranks, and the other shares would be "
                "lost; give no rank and world_size, or leave this loader out of accelerator.prepare"
            )
        return Shard(0, 1)

    def _plan(self, worker: int = 0, workers: int = 1, takes_over: bool = False) -> Pipeline:
        """With `takes_over`, it can go on with what other ranks have left."""
        shard = self._shard()
        if self._distributes:
            return shares.distributed(self._pipeline, shard, worker, workers)
        alone = Shard(0, 1) if takes_over else None
        return shares.sharded(self._pipeline, shard if shard.world_size > 1 else alone, worker, workers)

    def __iter__(self) -> Iterator[Any]:
        (worker, workers), calling = this_worker(), self._caller()
        if is_in_a_worker() and self._options.device != "cpu":
            raise UsageError("a GPU pipeline has threads of its own; use DataLoader(num_workers=0)")
        epoch, saved, turn = self._start(worker, workers, calling)
        is_void = calling.setup is not None and calling.setup.is_void
        # Between them the workers advance every counter once, so their number may change between passes.
        self._passes[worker::workers] += not is_void
        self._begun[worker::workers] += 1
        self._passes_in_this_worker += is_in_a_worker()
        counters = [each.get("loader", {}) for each in saved]
        steps, rank = min((each.get("steps", 0) for each in counters), default=0), self._shard().rank
        # Lightning keeps only the states of rank 0's workers, so those of other ranks find their places anew.
        replays = (
            calling.fits and not self._distributes and any(it.get("rank", rank) != rank for it in counters)
        )
        run = self._run(turn, workers, epoch, [] if replays else saved)
        deque(islice(run, steps * replays), maxlen=0)
        self._current = _Pass(
            int(self._begun[worker]), run, turn, steps, deque(maxlen=_MOST_AHEAD * calling.fits)
        )
        wanted = None if self._steps is None else max(len(range(turn, self._steps, workers)) - steps, 0)
        return self._records(self._current, 0 if is_void else wanted, worker)

    def _start(self, worker: int, workers: int, calling: Caller) -> tuple[int, list[Mapping[str, Any]], int]:
        """The epoch of the pass that begins, the states that it goes on from, and this worker's turn."""
        saved, epoch, setup = self._pending_states(worker), self._next_epoch(worker), calling.setup
        saved = [] if setup and setup.is_void else saved
        if self._epoch_set < 0:
            if saved:
                epoch = saved[0]["epoch"] + bool(setup and setup.epoch_was_over)
            elif setup:
                epoch = setup.epoch
            self._passes[worker::workers] = epoch
        for message in () if worker else self._warnings(epoch, calling, bool(saved), workers):
            warnings.warn(message, TFDataWarning, stacklevel=3)
        if saved and saved[0]["epoch"] < epoch:
            return epoch, [], (worker - calling.first_worker * bool(setup)) % workers
        return epoch, saved, saved[0].get("loader", {}).get("turn", worker) if saved else worker

    def _run(self, worker: int, workers: int, epoch: int, saved: list[Mapping[str, Any]]) -> Run:
        is_of_all = bool(saved) and self._saved_is_of_all and (len(saved) > 1 or self._shard().world_size > 1)
        plan = self._plan(worker, workers, takes_over=is_of_all or any("deals" in each for each in saved))
        threads = self._options.workers // workers
        return plan.run(
            seed=self._options.seed,
            epoch=epoch,
            workers=0 if is_in_a_worker() and threads < 2 else threads,
            device=self._options.device,
            on_error=self._on_error,
            state=saved if is_of_all else saved[0] if saved else None,
        )

    def _next_epoch(self, worker: int) -> int:
        return int(self._passes[worker] if self._epoch_set < 0 else self._epoch_set)

    def _warnings(self, epoch: int, calling: Caller, resumes: bool, workers: int) -> Iterator[str]:
        tree, has_peers = plan_of(self._pipeline).tree, self._shard().world_size > 1
        if not self._begun[0]:
            is_padded = has_peers and self._even and not self._distributes and not tree.is_endless
            if is_padded and shares.leaves_records_out(self._pipeline):
                yield _PADS_WHOLE_BATCHES
            if self._distributes and makes_batches_in_vain(plan_of(self._plan(0, workers)).tree):
                yield _WORKS_IN_VAIN
            if self._distributes and calling.deals and self._rank()[1] > 1:
                yield _GLOBAL_BATCHES
        if (setup := calling.setup) is not None:
            if resumes and is_in_a_worker() and setup.is_unsized and not setup.epoch_was_over:
                yield _LOSES_A_BATCH
        elif self._passes[0] and tree.is_random:
            if self._epoch_set >= 0:
                yield f"this pass repeats epoch {epoch}; call set_epoch before each"
            elif has_peers and not calling.fits and not resumes:
                yield "ranks must agree on the epoch, and one extra pass would break that; call set_epoch"

    def _pending_states(self, worker: int) -> list[Mapping[str, Any]]:
        upcoming = int(self._begun[worker]) + 1
        if self._loads[worker] != upcoming:
            return []
        if self._saved is None or self._saved[0] != upcoming:
            raise UsageError("load_state_dict was called after this persistent worker had started")
        return self._saved[1]

    def _records(self, current: _Pass, wanted: int | None, worker: int) -> Iterator[Any]:
        with current.run as run:
            counted, before = run.skipped, run.bookmark()
            for record in islice(run, wanted):
                if run.skipped > counted:
                    self._skipped[worker] += run.skipped - counted
                    counted = run.skipped
                if current.recent.maxlen:
                    current.recent.append(before)
                    before = run.bookmark()
                current.steps += 1
                yield plain(record)
            self._skipped[worker] += run.skipped - counted

    def __len__(self) -> int:
        return self._steps or plan_of(self._plan()).length(max(int(self._epoch_set), 0))

    def state_dict(self) -> dict[str, Any]:
        """Where this process stands in its pass."""
        (worker, workers), calling = this_worker(), self._caller()
        if saved := self._pending_states(worker):
            return _of_all(saved) if self._saved_is_of_all else dict(saved[0])
        state = self._own_state(worker, workers, calling)
        if not calling.saves or self._distributes or not has_process_group():
            return state
        if (ranks := self._shard().world_size) != torch.distributed.get_world_size():
            return state
        states = [state] * ranks
        torch.distributed.all_gather_object(states, state)
        return _of_all(states)

    def _own_state(self, worker: int, workers: int, calling: Caller) -> dict[str, Any]:
        if (current := self._current) is not None and current.number == self._begun[worker]:
            if calling.ahead and current.recent:
                return current.recent[-1 - (current.steps - 1) % calling.ahead]()
            loader = {"steps": current.steps}
            if calling.fits and is_in_a_worker():
                return current.run.state() | {
                    "loader": loader | {"rank": self._shard().rank, "turn": current.turn}
                }
            return current.run.state() | ({"loader": loader} if self._steps else {})
        if self._begun[worker]:
            raise UsageError("the last pass ran in DataLoader workers, and each has a state of its own")
        with self._plan(worker, workers).run(seed=self._options.seed, epoch=self._next_epoch(worker)) as run:
            return run.state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Have the next pass go on from `state`, unless `set_epoch` has moved past it by then.

        From a list of every rank's state, what is left of their epoch is dealt to this world size.
        """
        worker, workers = this_worker()
        given: Any = state.get("ranks", state) if isinstance(state, Mapping) else state
        self._saved_is_of_all = not isinstance(given, Mapping)
        self._saved = int(self._begun[worker]) + 1, list(given) if self._saved_is_of_all else [given]
        self._loads[worker::workers] = self._saved[0]


def _of_all(states: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"version": STATE_VERSION, "ranks": list(states)}
