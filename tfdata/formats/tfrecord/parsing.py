"""The step that loads Examples and makes samples of them a column at a time."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Column, Ordinals, joined, taken
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field
from tfdata.core.sample import Sample
from tfdata.core.samples import Samples
from tfdata.core.step import NamesStep, StepContext, run_steps
from tfdata.core.table import Table
from tfdata.formats.loading import LoadStep
from tfdata.formats.source import Loader
from tfdata.formats.tfrecord.column_parser import ColumnParser
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.steps import ToSamplesStep

Pattern: TypeAlias = tuple[bool, ...]
"""Which of the names that the edits mention a record has. That settles where each field comes from."""

_MOST_VALUES = 1 << 20
"""In a table. An absent feature takes no input, so the bytes that were read do not bound this."""
_BYTES_PER_FIELD, _MOST_BYTES = 4 << 10, 32 << 20
"""Each column of each table costs some Python. With tables of a fixed size, that would grow as the square."""
_MOST_PATTERNS = 64


class ParseStep(LoadStep):
    """Does the work of loading, of `edits` to the names of the features, and of `to_samples`.

    The kernel takes the usual records. For any other those three steps are run, and have the last word.
    """

    takes_columns = True

    def __init__(
        self, loader: Loader, checksums: bool, edits: Sequence[NamesStep], to_samples: ToSamplesStep
    ) -> None:
        super().__init__(loader, is_light=True)
        self.name = " + ".join([*(edit.name for edit in edits), "to_samples (column parser)"])
        self.borrows = False
        """Whether byte strings are left in the input, for a GPU."""
        self.waits_for_kernels = True
        """If not, protobuf gives rows until they have been compiled."""
        self.packs_strings = False
        self._fields: Mapping[str, Field] = to_samples.fields or {}
        self.most_slots = max(1, min(self.most_slots, _MOST_VALUES // len(self._fields)))
        self.wanted_bytes = min(_BYTES_PER_FIELD * len(self._fields), _MOST_BYTES)
        self._checksums = checksums
        self._edits = edits
        self._by_record = [LoadStep(loader, is_light=True), *edits, to_samples]
        self._info = to_samples.decoder.info
        self._probes = list(dict.fromkeys(name for edit in edits for name in edit.mentions))
        given = {name: each for name, each in to_samples.decoder.defaults.items() if each is not None}
        stored = ExampleEncoder({name: self._fields[name] for name in given})(Sample(given))
        defaults = {name: stored.get_feature(name).SerializeToString() for name in stored}
        self._defaults = {name: default for name, default in defaults.items() if default}
        self._parsers: dict[Pattern | None, ColumnParser] = {}
        self._usual: Pattern = (False,) * len(self._probes)

    @cached_property
    def _encode(self) -> ExampleEncoder:
        return ExampleEncoder(self._fields)

    def run(self, table: Table, context: StepContext) -> Table:
        if not self.waits_for_kernels:
            from tfdata.formats.tfrecord.compiled import READING

            if not READING.is_ready():
                return self._plainly(table, context)
        try:
            return table.with_items(self._samples(table, self._usual, context))
        except (TFDataError, UnicodeDecodeError) as error:
            if isinstance(error, TFDataError) and not error.skippable:
                raise
            # A value does not convert, such as text that is not UTF-8. This finds out whose it is.
            return self._plainly(table, context)

    def _samples(self, table: Table, pattern: Pattern, context: StepContext, regroups: bool = True) -> Column:
        assert table.items is not None
        parse = self._parser(pattern)
        columns, rejected, present = parse(table.items, self._checksums, self.borrows, self.packs_strings)
        samples = Samples(columns, len(table), self.loader.origins(table), self._info)
        differs = (present != pattern).any(axis=1) if regroups and pattern else np.zeros_like(rejected)
        mended: list[tuple[Ordinals, Column]] = []
        if differs.any():
            others = np.flatnonzero(differs)
            patterns, which, counts = _distinct(present[others])
            for number, other in enumerate(patterns):
                slots = others[which == number]
                mended.append((slots, self._samples(table.take(slots), other, context, regroups=False)))
            if 2 * counts.max() > len(table):
                self._usual = patterns[counts.argmax()]
        if self._edits and not (rejected | differs).all():
            self._edited(pattern, context)  # A selection reports which of its names it has met.
        if len(slots := np.flatnonzero(rejected & ~differs)):
            mended.append(self._decided(table.take(slots), slots, samples, context))
        return _replaced(samples, [(slots, column) for slots, column in mended if len(slots)])

    def _decided(
        self, rejects: Table, slots: Ordinals, samples: Samples, context: StepContext
    ) -> tuple[Ordinals, Column]:
        """Make gaps of the bad ones among `rejects`, and give the slots and the columns of the others."""
        rejects = self._plainly(rejects, context)
        gaps = rejects.gaps()
        samples.gaps = {int(slots[row]): error for row, error in gaps.items()}
        good = np.array([row for row in range(len(rejects)) if row not in gaps], np.int64)
        if not len(good):
            return good, []
        # Written again, a valid record is in an encoding that the kernel accepts.
        rejects, encode = rejects.take(good), TFRecordFormat().encode
        written = [encode(self._encode(sample))[0] for sample in rejects.rows()]
        records = [each if isinstance(each, bytes) else b"".join(each) for each in written]
        columns, rejected, _ = self._parser(None)(records, False, self.borrows, self.packs_strings)
        assert not rejected.any(), "the column parser rejects a record that it wrote itself"
        return slots[good], Samples(columns, len(good), self.loader.origins(rejects), self._info)

    def _plainly(self, table: Table, context: StepContext) -> Table:
        apart = StepContext(context.seed, context.epoch)
        table = run_steps(self._by_record, table, apart)
        for named, is_found in apart.stats.names_found.items():
            context.stats.look_for(*named, is_found)
        return table

    def _parser(self, pattern: Pattern | None) -> ColumnParser:
        """For records with this pattern, or with `None` for those that have been edited already."""
        if (parser := self._parsers.get(pattern)) is None:
            if len(self._parsers) >= _MOST_PATTERNS:
                self._parsers.clear()
            if pattern is None:
                parser = ColumnParser(self._fields, {name: name for name in self._fields}, self._defaults)
            else:
                keys = self._edited(pattern, StepContext())
                parser = ColumnParser(self._fields, keys, self._defaults, self._probes)
            self._parsers[pattern] = parser
        return parser

    def _edited(self, pattern: Pattern, context: StepContext) -> Sample:
        """The stored name of each feature that such a record has after the edits."""
        has = dict.fromkeys(self._fields, True) | dict(zip(self._probes, pattern))
        names = Sample({name: name for name, is_present in has.items() if is_present})
        for edit in self._edits:
            names = edit.edit(names, context)
        return names


def _distinct(present: NDArray[np.bool_]) -> tuple[list[Pattern], Ordinals, Ordinals]:
    """The distinct rows, which of them each row is, and how often each occurs."""
    packed = np.packbits(present, axis=1)
    keys = packed.ravel() if packed.shape[1] == 1 else packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, which, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return list(map(tuple, present[firsts].tolist())), which, counts


def _replaced(samples: Samples, mended: Sequence[tuple[Ordinals, Column]]) -> Column:
    """`samples`, with each of the columns in its slots."""
    if not mended:
        return samples
    if len(mended[0][0]) == len(samples):
        return mended[0][1]
    sources, slots = np.arange(len(samples)), np.concatenate([slots for slots, _ in mended])
    sources[slots] = np.arange(len(samples), len(samples) + len(slots))
    return taken(joined([samples, *(column for _, column in mended)]), sources)
