"""Keeping an entry's layout true when a user's function reorders, adds or drops axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfdata.core.sample import EntryInfo, Sample

Described = Mapping[str, tuple[Any, EntryInfo]]


def described_arrays(sample: Sample) -> Described:
    """The arrays of whose axes something is known, before a function can replace them."""
    return {
        name: (sample[name], info)
        for name, info in sample.info.items()
        if (info.layout or info.ragged_axis is not None) and isinstance(sample.get(name), np.ndarray)
    }


def follow_axes(before: Described, sample: Sample) -> None:
    """Update the layouts and ragged axes in what a function returned, unless it described them itself."""
    for name, (old, info) in before.items():
        new = sample.get(name)
        if new is old or not hasattr(new, "shape") or sample.info.get(name) is not info or info.annotation:
            continue
        sources = _sources(old, new)
        if None in sources and len(sources) == old.ndim:
            continue
        layout, ragged = None, info.ragged_axis
        if info.layout and len(info.layout) == old.ndim and None not in sources:
            # An image that was turned on its side still has its rows first.
            layout = "".join([info.layout[axis] for axis in sources]).replace("WH", "HW") or None
        if ragged is not None and (ragged in sources or None not in sources):
            ragged = sources.index(ragged) if ragged in sources else None
        if (layout, ragged) != (info.layout, info.ragged_axis):
            sample.describe(name, layout=layout, ragged_axis=ragged)


def _sources(old: Any, new: Any) -> list[Any]:
    """For each axis of `new`, the axis of `old` that has its length, or `None`."""
    olds, news = list(old.shape), list(new.shape)
    if isinstance(new, np.ndarray) and np.may_share_memory(old, new):
        # In a transposed view, the strides tell apart axes of one length.
        strided = [list(zip(array.shape, array.strides)) for array in (old, new)]
        if sorted(strided[0]) == sorted(strided[1]):
            olds, news = strided
    sources: list[Any] = []
    for wanted in news:
        matches = (axis for axis, have in enumerate(olds) if have == wanted and axis not in sources)
        sources.append(next(matches, None))
    return sources
