"""Several sources as one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfdata.core.origin import BRANCH_SHIFT
from tfdata.formats.source import Source


def joined_source(sources: Sequence[Source]) -> Source:
    """The records of each keep their origins, apart from a branch number. It loads as the first does."""
    numbers, branches, first = [], 0, sources[0]
    for source in sources:
        own = np.arange(len(source.parts)) if source.numbers is None else source.numbers
        numbers.append(own + (branches << BRANCH_SHIFT))
        branches += (int(own.max(initial=0)) >> BRANCH_SHIFT) + 1
    return replace(
        first,
        description=f"concat({', '.join(source.description for source in sources)})",
        parts=[part for source in sources for part in source.parts],
        fields={
            name: field
            for name, field in first.fields.items()
            if all(s.fields.get(name) == field for s in sources)
        },
        slow_to_load=any(source.slow_to_load for source in sources),
        classes=first.classes if all(source.classes == first.classes for source in sources) else {},
        counts_from_zero=all(source.counts_from_zero for source in sources),
        numbers=np.concatenate(numbers),
        schema=None,
        unreadable={name: error for source in sources for name, error in source.unreadable.items()},
        gives_columns=all(source.gives_columns for source in sources),
        definition=[source.definition for source in sources if source.definition is not None] or None,
    )


def conflict_of_classes(sources: Sequence[Source]) -> str | None:
    known: dict[int, str] = {}
    for label, name in (pair for source in sources for pair in source.classes.items()):
        if known.setdefault(label, name) != name:
            return (
                f"the label {label} is {known[label]!r} in one of these pipelines and {name!r} in another; "
                "give their sources the same classes, or map the labels"
            )
    return None


def sources_within(whole: Source, sources: Sequence[Source]) -> Iterator[Source]:
    """The `sources` that were joined, with the parts and the numbers that they have in `whole`."""
    assert whole.numbers is not None
    first = 0
    for source in sources:
        own = slice(first, first := first + len(source.parts))
        yield replace(source, parts=whole.parts[own], numbers=whole.numbers[own])
