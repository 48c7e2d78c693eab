"""A few dozen bytes about a plan and its files, from which a refused state can say what differs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from tfdata.core.identity import tag_of
from tfdata.formats.source import Source
from tfdata.order.arrange import Shard
from tfdata.plan.identity import fingerprint
from tfdata.plan.node import PlanStage
from tfdata.plan.stages.batch import Batch
from tfdata.plan.stages.combining import Combining, every_stage
from tfdata.plan.stages.transform import Transform

_DIGITS = 3
_PRIME = 2**31 - 1


def about(stages: Sequence[PlanStage], files: Sequence[Any]) -> dict[str, Any]:
    """`files` is a source's `identity()`."""
    description, parts = files
    digests = [int(fingerprint(part), 16) for part in parts]
    # If one file changes, the second sum changes by its position times as much as the first.
    sums = [sum(digests) % _PRIME, sum(number * each for number, each in enumerate(digests)) % _PRIME]
    shard = next((each for each in every_stage(stages) if isinstance(each, Shard)), None)
    return {
        "stages": "".join(_digest(stage) for _, stage in _labelled(stages)),
        "shard": shard and [shard.rank, shard.world_size],
        "batches": [each.size or 0 for each in every_stage(stages) if isinstance(each, Batch)],
        "source": fingerprint(description)[:_DIGITS],
        "files": [len(parts), *sums],
    }


def _digest(stage: PlanStage) -> str:
    """Of a `concat` or a `mix` apart from its pipelines."""
    own = (
        replace(stage, sources=(), chains=[()] * len(stage.chains)) if isinstance(stage, Combining) else stage
    )
    return fingerprint(own)[:_DIGITS]


def _labelled(stages: Sequence[PlanStage], place: str = "") -> Iterator[tuple[str, PlanStage]]:
    for number, stage in enumerate(stages, start=1):
        name = re.sub(r"\B([A-Z])", r"_\1", tag_of(type(stage))).lower()
        shown = type(stage.transformation).__name__ if isinstance(stage, Transform) else name
        yield f"stage {number}{place}, {shown}", stage
        for branch, chain in enumerate(stage.chains if isinstance(stage, Combining) else (), start=1):
            yield from _labelled(chain, f" of pipeline {branch} of the {name}{place}")


def difference_of_files(saved: Mapping[str, Any], own: Mapping[str, Any], source: Source) -> str:
    if "files" not in saved:
        return "or the files have changed"
    (count, *old), (total, *new) = saved["files"], own["files"]
    if saved["source"] != own["source"]:
        return f"or with other options than those of {source.description}"
    if count != total:
        return f"which were {count:,} in number, not {total:,}"
    change, weighted = (after - before for before, after in zip(old, new))
    if change % _PRIME and (position := weighted * pow(change, -1, _PRIME) % _PRIME) < total:
        return f"or {source.parts[position].name} has changed"
    names = f"{source.parts[0].name} to {source.parts[-1].name}"
    return f"or {'several have changed' if change else 'they are in another order'} among {names}"


def difference_of_plans(saved: Mapping[str, Any], own: Mapping[str, Any], stages: Sequence[PlanStage]) -> str:
    if "files" not in saved:
        return "the stages, the rank or an option differ"
    if saved.get("shard") and own["shard"] and saved["shard"] != own["shard"]:
        (rank, ranks), (this_rank, these_ranks) = saved["shard"], own["shard"]
        if ranks != these_ranks:
            advice = "to go on with another, pass a list of every rank's state"
            return f"its world size was {ranks}, not {these_ranks}; {advice}"
        return f"it is that of rank {rank}, not {this_rank}; with shard(), each rank has a state of its own"
    for size, this_size in zip(saved.get("batches", ()), own["batches"]):
        if size != this_size:
            return f"its batch size was {size or None}, not {this_size or None}"
    old = re.findall("." * _DIGITS, saved.get("stages", ""))
    count = len(own["stages"]) // _DIGITS
    for digest, (label, stage) in zip_longest(old[:count], _labelled(stages)):
        if digest != _digest(stage):
            return f"{label}, " + ("was not in it" if len(old) < count else "differs")
    return "it had more stages" if len(old) > count else "an option differs"
