"""The saved state of a run: small, versioned JSON."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tfdata.core.errors import UsageError
from tfdata.formats.source import Source
from tfdata.order.arrange import Shard
from tfdata.order.leftovers import Deal
from tfdata.plan import version_1
from tfdata.plan.differences import about, difference_of_files, difference_of_plans
from tfdata.plan.handover import Handover
from tfdata.plan.identity import fingerprint
from tfdata.plan.inheriting import with_heirs
from tfdata.plan.node import Node, PlanStage
from tfdata.plan.planner import place, plan
from tfdata.plan.stages.combining import every_stage, rewritten
from tfdata.plan.stages.distribute import ranks_sharing
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context, State, pruned

STATE_VERSION = 3
_DEFAULTS: dict[int, dict[str, Any]] = {
    1: version_1.DEFAULTS,
    **{version: {"seed": 0, "epoch": 0, "skipped": 0, "stream": {}} for version in (2, 3)},
}
_UNCHECKED = "check", "about", "loader"
"""The last two have no say in what a run gives. A torch dataset keeps its own counters in "loader"."""


class Resumption(NamedTuple):
    seed: int
    epoch: int
    stream: State
    skipped: int
    deals: Sequence[Deal] = ()


class States:
    """Saves and restores the states of one plan."""

    def __init__(self, source: Source, stages: Sequence[PlanStage], tree: Node) -> None:
        self._source = source
        self._stages = stages
        self._tree = tree

    @cached_property
    def _files(self) -> Any:
        self._tree.require_state()
        return self._source.identity()

    @cached_property
    def _identity(self) -> dict[str, str]:
        return {"plan": fingerprint(self._stages), "files": fingerprint(self._files)}

    @cached_property
    def _about(self) -> dict[str, Any]:
        return about(self._stages, self._files)

    def save(self, start: Resumption, stream: State, skipped: int) -> dict[str, Any]:
        """Of a run that began at `start`."""
        state = {"version": STATE_VERSION, **self._identity, "seed": start.seed, "epoch": start.epoch}
        # Ranks that share their batches have one state, though each skips records of its own.
        state |= {"skipped": 0 if ranks_sharing(self._tree) else skipped, "stream": pruned(stream)}
        state |= {"deals": [deal._asdict() for deal in start.deals]} if start.deals else {}
        state |= {"check": fingerprint(state), "about": pruned(self._about)}
        copy: dict[str, Any] = json.loads(json.dumps(state))  # The run still uses some of its lists.
        return copy

    def restore(self, state: Any, seed: int | None, epoch: int | None, options: RunOptions) -> Resumption:
        """`state` may be a list of every rank's. The seed and the epoch of `options` do not count."""
        if not isinstance(state, list | tuple):
            return self._restored(self._verified(state), seed, epoch)
        if not (states := list(map(self._verified, state))):
            raise UsageError("state is an empty list; pass every rank's state, or None to start anew")
        shards = {each for each in every_stage(self._stages) if isinstance(each, Shard)}
        if len(shards) != 1:
            if any(each["check"] != states[0]["check"] for each in states):
                raise UsageError(
                    "these states differ, and only a plan with one shard() deals several out anew"
                )
            return self._restored(states[0], seed, epoch)
        (shard,) = shards
        old, states = self._by_rank(states, shard)
        if (
            replace(old, rank=0) == replace(shard, rank=0)
            and states[shard.rank]["plan"] == self._identity["plan"]
        ):
            return self._restored(states[shard.rank], seed, epoch)
        return self._redealt(states, old, shard, seed, epoch, options)

    def _verified(self, state: Any) -> dict[str, Any]:
        """With the fields that it leaves out. It is whole, and of these files."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("state must be a dict that state() returned; if it is JSON text, parse it first")
        if state["version"] not in tuple(_DEFAULTS):
            raise UsageError(f"this state has version {state['version']!r}; upgrade tfdata to restore it")
        given = {name: value for name, value in state.items() if name not in _UNCHECKED}
        whole = _DEFAULTS[state["version"]] | given
        # A field is missing if the state is older than it, or if a store has dropped the empty ones.
        if state.get("check") not in (fingerprint(given), fingerprint(whole)):
            raise UsageError("this state is damaged: it is not as state() returned it")
        whole |= {"check": state["check"], "about": state.get("about", {})}
        if whole["files"] != self._identity["files"]:
            difference = difference_of_files(whole["about"], self._about, self._source)
            raise UsageError(f"this state was saved from other files, {difference}")
        return whole

    def _restored(self, state: Mapping[str, Any], seed: int | None, epoch: int | None) -> Resumption:
        if state["plan"] != self._identity["plan"]:
            raise _of_another_plan(difference_of_plans(state["about"], self._about, self._stages))
        return self._resumption(state, seed, epoch)

    def _resumption(self, state: Mapping[str, Any], seed: int | None, epoch: int | None) -> Resumption:
        for name, wanted in (("seed", seed), ("epoch", epoch)):
            if wanted not in (None, state[name]):
                raise UsageError(f"this state was saved with {name}={state[name]}, not {wanted}")
        stream = version_1.migrated(state, self._tree) if state["version"] == 1 else state["stream"]
        deals = [Deal(**deal) for deal in state.get("deals", ())]
        return Resumption(state["seed"], state["epoch"], pruned(stream), state["skipped"], deals)

    def _with_shard(self, shard: Shard | None) -> list[PlanStage]:
        return rewritten(self._stages, lambda stage: shard if isinstance(stage, Shard) else stage)

    def _by_rank(self, states: list[dict[str, Any]], shard: Shard) -> tuple[Shard, list[dict[str, Any]]]:
        """How the ranks that saved `states` were sharded, and the states in the order of those ranks."""
        by_plan, count = {state["plan"]: state for state in states}, len(states)
        for old in (Shard(0, count, even, shard.by) for even in (shard.even, not shard.even)):
            plans = [fingerprint(self._with_shard(replace(old, rank=rank))) for rank in range(count)]
            if by_plan.keys() == set(plans):
                return old, [by_plan[each] for each in plans]
        if list(by_plan) == [fingerprint(self._with_shard(None))] and count == 1:
            return Shard(0, 1), states
        places = [state["about"].get("shard") or [0, 1] for state in states]
        if sorted(places) != [[rank, count] for rank in range(count)] and states[0]["about"]:
            found = ", ".join(f"{rank} of {ranks}" for rank, ranks in sorted(places))
            raise UsageError(f"the list must have one state of every rank, but has those of ranks {found}")
        stages = self._with_shard(replace(shard, rank=places[0][0], world_size=count))
        raise _of_another_plan(difference_of_plans(states[0]["about"], about(stages, self._files), stages))

    def _redealt(
        self,
        states: list[dict[str, Any]],
        old: Shard,
        shard: Shard,
        seed: int | None,
        epoch: int | None,
        options: RunOptions,
    ) -> Resumption:
        seeds = [state["seed"] for state in states]
        seeds = seeds[:1] if len(set(seeds)) == 1 else seeds
        epoch = states[0]["epoch"] if epoch is None else epoch
        starts = [self._resumption(state, None if len(seeds) > 1 else seed, epoch) for state in states]
        if any(start.deals != starts[0].deals for start in starts):
            raise UsageError("these states are not of one run")
        was_sharded = states[0]["plan"] == fingerprint(self._with_shard(old))
        old_tree = plan(self._source, self._with_shard(old if was_sharded else None))
        if list(map(type, old_tree.walk())) != list(map(type, self._tree.walk())):
            raise _of_another_plan("it differs in having shard(), or in even=")
        deal = Deal(old.world_size, old.even, old.by, seeds, {})
        handover = Handover(deal, starts[0].deals, shard.rank, shard.world_size, self._tree.is_endless)
        options = replace(options, seed=seeds[shard.rank % len(seeds)] if seed is None else seed, epoch=epoch)
        with closing(with_heirs(place(self._tree, options))) as tree:
            stream = tree.redealt(Context.of(options), [start.stream for start in starts], handover)
        skipped = sum(start.skipped for start in starts[shard.rank :: shard.world_size])
        return Resumption(options.seed, epoch, pruned(stream), skipped, [*handover.earlier, deal])


def _of_another_plan(difference: str) -> UsageError:
    return UsageError(f"this state was saved from another plan: {difference}")
