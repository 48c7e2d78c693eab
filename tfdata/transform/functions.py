"""What the steps share that call a user's function and take any record back."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

from tfdata.core.adoption import with_origin
from tfdata.core.columns import FileList, Origins
from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.example import TFExample
from tfdata.core.origin import Origin
from tfdata.core.random import descendant
from tfdata.core.sample import Sample
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.transform.stages import Draws, inherit


class FunctionStep(Step):
    def __init__(self, name: str, function: Callable[..., Any], draws: Draws | None) -> None:
        self.name = name
        self.draws = draws is not None
        self._function = function
        self._draws = draws

    def call(self, argument: Any, origin: Origin, context: StepContext) -> Any:
        argument = bytes(argument) if type(argument) is _Payload else argument
        if self._draws is None:
            return self._function(argument)
        return self._function(argument, self._draws.random(context.seed, context.epoch, origin))


class Window(list[Outcome]):
    """Several records in one slot."""


class ExpandingStep(FunctionStep):
    """Its function gives any number of records for a record, or for a `Window` of them."""

    expands = True

    def run(self, table: Table, context: StepContext) -> Table:
        def children(given: Outcome) -> list[Outcome]:
            parents = list(given) if type(given) is Window else [given]
            results = self.call(
                list(map(_bare, given)) if type(given) is Window else given, parents[0].origin, context
            )
            # An empty slot stands for a record that gave none, so that it is counted.
            return _children(results, parents) or [None]

        outcomes = apply_to_each(children, with_origins(table, context), self.name)
        families = [each if type(each) is list else [each] for each in outcomes]
        return table.expanded([child for family in families for child in family], list(map(len, families)))


def _children(results: Any, parents: Sequence[Outcome]) -> list[Outcome]:
    if not isinstance(results, Iterable) or isinstance(results, Mapping | str | bytes | TFExample):
        found = "None" if results is None else f"one {type(results).__name__}"
        raise UsageError(f"the function returned {found}; yield records, or return a list of them")
    by_origin = {parent.origin: parent for parent in parents}
    counts: Counter[Origin] = Counter()
    children = []
    for result in results:
        # A record that is only passed on is still named by its own place.
        parent: Outcome = by_origin.get(getattr(result, "origin", None), parents[0])
        origin, number = parent.origin, counts[parent.origin]
        counts[origin] += 1
        origin = descendant(origin, number) if origin.child else origin._replace(child=number)
        children.append(_adopted(result, origin, parent))
    return children


def made_of(record: Outcome, result: Any, origin: Origin) -> Outcome:
    """What a function returned for `record`, as a record. It may be of another kind."""
    if result is None or (isinstance(record, Sample) and isinstance(result, Mapping)):
        return inherit(result, record)
    return result if result is record and type(record) is not _Payload else _adopted(result, origin, record)


def _adopted(result: Any, origin: Origin, parent: Outcome) -> Outcome:
    record = with_origin(_bare(result), origin, getattr(parent, "info", None))
    if isinstance(record, TFDataError):
        raise UsageError(f"the function gave {type(result).__name__}, not a dict or a TFExample")
    return record


class _Payload(bytes):
    """A raw record, for as long as a step has to know where it came from."""

    origin: Origin

    @classmethod
    def at(cls, data: bytes, origin: Origin) -> Self:
        payload = cls(data)
        payload.origin = origin
        return payload


def _bare(record: Outcome) -> Outcome:
    return bytes(record) if type(record) is _Payload else record


def with_origins(table: Table, context: StepContext) -> list[Outcome]:
    """The outcomes of `table`, of which raw records too have an `origin`."""
    outcomes = table.rows()
    if bytes not in set(map(type, outcomes)):
        return outcomes
    files = context.files or FileList(["<records>"] * (int(table.files.max()) + 1))
    places = groupby(Origins(table.files, table.records, files, table.offset))
    origins = [origin._replace(child=child) for origin, same in places for child, _ in enumerate(same)]
    return [
        _Payload.at(each, origin) if type(each) is bytes else each for each, origin in zip(outcomes, origins)
    ]
