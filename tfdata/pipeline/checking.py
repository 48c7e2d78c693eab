"""`check_resume`: a test of a plan that has stages or a source of the user's own."""

import json
from collections.abc import Mapping
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from tfdata.core.columns import is_on_gpu
from tfdata.core.errors import UsageError, check_count
from tfdata.core.policy import Skip
from tfdata.pipeline.pipeline import Pipeline

_COMPARED_AFTER_EACH = 32


def check_resume(
    pipeline: Pipeline,
    *,
    limit: int = 256,
    seed: int = 0,
    epoch: int = 0,
    workers: int = 0,
    device: str = "cpu",
    on_error: Skip | None = None,
) -> int:
    """Run `pipeline`, then resume it from every position, through JSON, and compare what follows.

    It raises `UsageError` at the first difference, and otherwise returns the number of positions. It tries
    the first `limit` records or batches, which it holds in memory, and compares up to 32 after each position.
    The other options are those of `Pipeline.run`.

    >>> extend.check_resume(Pipeline.from_tar("testdata/shapes.tar").shuffle().take(3))
    4
    """
    check_count("limit", limit)
    options: dict[str, Any] = {"seed": seed, "epoch": epoch, "workers": workers, "device": device}
    with pipeline.run(on_error=on_error, **options) as run:
        states, records = [json.dumps(run.state())], []
        for record in islice(run, limit + _COMPARED_AFTER_EACH):
            records.append(record)
            states.append(json.dumps(run.state()))
    for position, state in enumerate(states[: limit + 1]):
        with pipeline.run(state=json.loads(state), on_error=on_error, **options) as resumed:
            wanted = records[position : position + _COMPARED_AFTER_EACH]
            pairs = zip_longest(islice(resumed, _COMPARED_AFTER_EACH), wanted)
            for number, (found, expected) in enumerate(pairs, start=position):
                if (difference := _difference(found, expected)) is not None:
                    raise UsageError(
                        f"resumed after {position:,}, result {number:,} {difference}; a function or source "
                        "may keep something between calls, or draw from a generator of its own"
                    )
    return min(len(states), limit + 1)


def _difference(found: Any, expected: Any) -> str | None:
    if found is None or expected is None:
        return "is missing" if found is None else "is one too many"
    if not isinstance(found, Mapping) or not isinstance(expected, Mapping):
        return None if _are_equal(found, expected) else "differs"
    for name in {**expected, **found}:
        if name not in found or name not in expected or not _are_equal(found[name], expected[name]):
            return f"differs in {name!r}"
    return None


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return _difference(one, other) is None
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if not hasattr(one, "shape") and not isinstance(one, float):
        return bool(one == other)
    one, other = (np.asarray(each.get() if is_on_gpu(each) else each) for each in (one, other))
    return one.dtype == other.dtype and np.array_equal(one, other, equal_nan=one.dtype.kind in "fc")
