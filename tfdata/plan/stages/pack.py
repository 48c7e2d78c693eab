"""`pack`: several sequences in each row of a fixed length."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals, Ragged
from tfdata.core.errors import TFDataError, UsageError, check_count, listed, shown
from tfdata.core.identity import Setting, tagged
from tfdata.core.notes import note
from tfdata.core.sample import KEY, Sample, make_sample
from tfdata.core.samples import Samples
from tfdata.core.schema import Schema
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.order.arrange import Ordering, Shard, Slice
from tfdata.plan.growing import with_step
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import Foresee, Needs, Node, Over, Planning, Stage
from tfdata.runtime.gather import gather, regrouped, reopened
from tfdata.runtime.packing import POSITION_SUFFIX, SEGMENT_SUFFIX, as_samples, first_fit, joined_and_cut
from tfdata.runtime.stream import Context, State, Stream

MOST_LENGTH = 1 << 24
_WINDOW_SLOTS = 1 << 22
_FEWEST_WINDOW_ROWS, _MOST_WINDOW_ROWS = 16, 128
_MOST_WINDOW_RECORDS = 1 << 14
"""Fitting takes time for each pair of a row and a record, so very short ones count as longer."""


@tagged("Pack")
@dataclass(frozen=True)
class Pack(Stage):
    lengths: Mapping[str, int]
    split: bool = False

    @classmethod
    def checked(cls, key: Any, length: Any, split: bool) -> "Pack":
        keys = [key] if isinstance(key, str) else list(key) if isinstance(key, list | tuple) else []
        if not keys or not all(isinstance(each, str) for each in keys) or len(set(keys)) < len(keys):
            raise UsageError(f"pack takes an entry's name or a list of different names, not {shown(key)}")
        if isinstance(length, list | tuple) and len(length) == len(keys):
            length = dict(zip(keys, length))
        given = length if isinstance(length, Mapping) else dict.fromkeys(keys, length)
        if given.keys() != set(keys):
            raise UsageError(
                f"length must be one number, or have one for each of {listed(keys)}", stage="pack"
            )
        lengths = {name: check_count("length", given[name]) for name in keys}
        if max(lengths.values()) > MOST_LENGTH:
            raise UsageError(f"length must be at most {MOST_LENGTH:,}", stage="pack")
        if split and len(set(lengths.values())) > 1:
            raise UsageError("split=True cuts all the entries alike, so they need one length", stage="pack")
        return cls(lengths, bool(split))

    def settings(self) -> dict[str, Setting]:
        return {"lengths": Setting(self.lengths), "split": Setting(self.split, False)}

    def onto(self, node: Node, planning: Planning) -> Node:
        if node.gives_batches:
            raise UsageError("pack takes records, not batches; put it before batch(), or after unbatch()")
        return Packed(with_step(node, _SequencesStep(self)), self)

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        return {
            key + suffix: None for key in self.lengths for suffix in ("", SEGMENT_SUFFIX, POSITION_SUFFIX)
        }


class _SequencesStep(Step):
    """Leaves each record only the arrays to pack. It drops empty records, and fails any that cannot fit."""

    name = "pack"
    filters = takes_columns = is_light = is_portable = True
    causes_padding = False

    def __init__(self, options: Pack) -> None:
        self._lengths, self._split = options.lengths, options.split

    def run(self, table: Table, context: StepContext) -> Table:
        samples = table.items
        if type(samples) is not Samples or not all(
            _has_numbers(samples.entries.get(k)) for k in self._lengths
        ):
            return table.with_items(apply_to_each(self._sequences, table.rows(), self.name))
        entries: dict[str, Any] = {key: _as_ragged(samples.entries[key]) for key in self._lengths}
        self._note_others(samples.entries, len(samples) - len(samples.gaps))
        sizes = np.array([column.lengths for column in entries.values()])
        limits = sizes[0] if self._split else np.array(list(self._lengths.values()))[:, None]
        is_odd = (sizes != limits if self._split else sizes > limits).any(axis=0) | ~sizes.any(axis=0)
        odd = np.flatnonzero(is_odd)
        gaps = dict(zip(odd.tolist(), apply_to_each(self._checked, samples.take(odd), self.name)))
        return table.with_items(Samples(entries, len(samples), samples.origins, {}, {**gaps, **samples.gaps}))

    def _note_others(self, names: Mapping[str, Any], records: int) -> None:
        for name in names:
            if name != KEY and name not in self._lengths:
                note(f"values of {name!r} that pack left out", records)

    def _sequences(self, record: Outcome) -> Sample | None:
        if not isinstance(record, Sample):
            raise UsageError(f"pack takes samples, not {type(record).__name__}s; put to_samples() before it")
        self._note_others(record, 1)
        return self._checked(record)

    def _checked(self, record: Sample) -> Sample | None:
        arrays = {key: _as_array(record, key) for key in self._lengths}
        sizes = {key: len(array) for key, array in arrays.items()}
        if self._split and len(set(sizes.values())) > 1:
            raise TFDataError(f"split=True needs entries of one length, but this record has {sizes}")
        for key, size in sizes.items():
            if size > self._lengths[key] and not self._split:
                reason = f"its length is {size:,}, and a row holds {self._lengths[key]:,}"
                raise TFDataError(f"{reason}; cut it first, or pass split=True", field=key)
        return make_sample(arrays, record.origin, {}) if any(sizes.values()) else None


def _has_numbers(column: Any) -> bool:
    values = column.values if type(column) is Ragged else column
    is_array = type(values) is np.ndarray and (values is not column or values.ndim > 1)
    return is_array and values.dtype.kind in "biuf"


def _as_ragged(column: Any) -> Ragged:
    if type(column) is Ragged:
        return column
    count, length, *others = column.shape
    return Ragged(column.reshape(count * length, *others), np.arange(count + 1) * length)


def _as_array(record: Sample, key: str) -> NDArray[Any]:
    value = record[key]
    array = np.asarray(value, np.int64 if isinstance(value, list | tuple) and not value else None)
    if not array.ndim or array.dtype.kind not in "biuf":
        advice = "; tokenise it first" if isinstance(value, str | bytes) else ""
        raise TFDataError(f"{shown(value)} is no list or array of numbers{advice}", field=key)
    return array


@dataclass(frozen=True, eq=False)
class Packed(Over):
    name = "pack"

    options: Pack

    @property
    def _window_rows(self) -> int:
        rows = _WINDOW_SLOTS // max(self.options.lengths.values())
        return min(max(rows, _FEWEST_WINDOW_ROWS), _MOST_WINDOW_ROWS)

    def text(self) -> str:
        entries = ", ".join(f"{key!r} into {length:,}" for key, length in self.options.lengths.items())
        how = "joined and cut" if self.options.split else f"first fit in windows of {self._window_rows} rows"
        return f"pack {entries}: {how}"

    def placed(self, needs: Needs) -> Node:
        return super().placed(Needs(needs.options, "host", columns=True))

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Slice)

    @property
    def holds_records(self) -> bool:
        return True

    def is_open(self, state: State) -> bool:
        return "given" in state or "used" in state

    def finishing(self, state: State) -> State:
        return state | {"finishing": "used" in state}

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        return {"from": self.input.redealt(context, beneath(states), handover)}

    def stream(self, context: Context, state: State) -> Stream:
        stream, lengths = reopened(partial(self.input.stream, context), state), self.options.lengths
        keys, longest = list(lengths), max(lengths.values())
        if self.options.split:
            return joined_and_cut(stream, keys, longest, state, context.tally)
        capacity = self._window_rows * longest

        def weigh(records: Table) -> Ordinals:
            columns: Any = as_samples(records, keys).entries
            sizes = [columns[key].lengths * longest // lengths[key] for key in keys]
            weights: Ordinals = np.max(sizes, axis=0).clip(min=max(capacity // _MOST_WINDOW_RECORDS, 1))
            return weights

        windows = gather(stream, capacity, context.tally, weigh)
        return regrouped(windows, lambda window, _: first_fit(window, lengths), state)
