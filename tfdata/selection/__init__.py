"""Which entries of a record. Pass selections to `SampleSelections` or `ExampleSelections`."""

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
