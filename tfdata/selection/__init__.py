"""Which entries of a record to keep. Pass selections to `SampleSelections` or `ExampleSelections`.

Each has `select_sample(sample)` or `select_example(example)`, or both, which list the names that it picks.

>>> selection.ByPrefix("image/").select_sample({"image/height": 2, "label": 1})
['image/height']
"""

from tfdata.selection.selections import (
    ByExampleF,
    ByKey,
    ByKeyValue,
    ByPrefix,
    BySampleF,
    BySubstring,
    BySuffix,
)

__all__ = [
    "ByExampleF",
    "ByKey",
    "ByKeyValue",
    "ByPrefix",
    "BySampleF",
    "BySubstring",
    "BySuffix",
]
