"""The saved state of a run: small, versioned JSON."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfdata.core.errors import UsageError
from tfdata.formats.source import Source
from tfdata.pipeline.planner import Segment
from tfdata.pipeline.stages import PlanStage
from tfdata.plan.identity import fingerprint
from tfdata.stream.cursor import Cursor

STATE_VERSION = 1


@dataclass(frozen=True)
class Resumption:
    seed: int
    epoch: int
    cursor: Cursor


class States:
    """Saves and restores the states of one plan."""

    def __init__(self, source: Source, stages: Sequence[PlanStage], segments: Sequence[Segment]) -> None:
        self._source = source
        self._stages = stages
        self._segments = segments

    @cached_property
    def _identity(self) -> dict[str, str]:
        if len(self._segments) > 1:
            stage = self._segments[1].barrier
            cause = "a pipe may hold" if stage == "pipe" else f"the stages after {stage} hold"
            raise UsageError(
                f"the state would not be exact: {cause} records that it cannot save", stage=stage
            )
        for part in self._source.parts:
            if part.one_shot:
                reason = "the state would not be exact: this source can be read only once"
                raise UsageError(
                    reason, file=part.name, stage=f"from_{self._source.description.partition('(')[0]}"
                )
        return {"plan": fingerprint(self._stages), "files": fingerprint(self._source.identity())}

    def save(self, at: Resumption) -> dict[str, Any]:
        place = {"seed": at.seed, "epoch": at.epoch, **_stored(at.cursor)}
        state = {"version": STATE_VERSION, **self._identity, **place}
        return state | {"check": fingerprint(state)}

    def restore(self, state: Mapping[str, Any], seed: int | None, epoch: int | None) -> Resumption:
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("state must be a dict that state() returned; if it is JSON text, parse it first")
        if state["version"] != STATE_VERSION:
            raise UsageError(f"this state has version {state['version']!r}; upgrade tfdata to restore it")
        given = {name: value for name, value in state.items() if name != "check"}
        check, state = state.get("check"), _DEFAULTS | given
        # A field is missing if the state is older than it, or if a store has dropped the empty ones.
        if check not in (fingerprint(given), fingerprint(state)):
            raise UsageError("this state is damaged: it is not as state() returned it")
        if state["files"] != self._identity["files"]:
            raise UsageError("this state was saved from other files, or the files have changed")
        if state["plan"] != self._identity["plan"]:
            raise UsageError(
                "this state was saved from another plan: the stages, the rank or an option differ"
            )
        for name, wanted in (("seed", seed), ("epoch", epoch)):
            if wanted not in (None, state[name]):
                raise UsageError(f"this state was saved with {name}={state[name]}, not {wanted}")
        return Resumption(state["seed"], state["epoch"], _cursor_in(state))


def _stored(cursor: Cursor) -> dict[str, Any]:
    return {
        "position": deepcopy(list(cursor.position)),
        "rows": cursor.rows,
        "batches": cursor.batches,
        "skipped": cursor.skipped,
        "padded": cursor.padded,
        "last": copy(cursor.last),
        # As text, since many JSON readers round large numbers.
        "pool_consumed": f"{cursor.pool_consumed:x}",
        "pool_rows": cursor.pool_rows,
    }


def _cursor_in(state: Mapping[str, Any]) -> Cursor:
    return Cursor(
        position=tuple(state["position"]),
        rows=state["rows"],
        batches=state["batches"],
        skipped=state["skipped"],
        padded=state["padded"],
        last=state["last"],
        pool_consumed=int(state["pool_consumed"], 16),
        pool_rows=state["pool_rows"],
    )


_DEFAULTS = {"seed": 0, "epoch": 0, **_stored(Cursor())}
