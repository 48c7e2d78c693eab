"""Transformations, and the readers that apply them, convert records and filter them."""

from tfdata.transform.readers import (
    FilterEmptyExamples,
    FilterEmptySamples,
    SamplesToTFExample,
    SampleTransformer,
    TFExamplesToSamples,
    TFExampleTransformer,
)
from tfdata.transform.stages import SampleTransformation, TFExampleTransformation
from tfdata.transform.transformations import (
    ID,
    ExampleF,
    ExampleSelections,
    Rename,
    SampleF,
    SampleSelections,
)

__all__ = [
    "ID",
    "ExampleF",
    "ExampleSelections",
    "FilterEmptyExamples",
    "FilterEmptySamples",
    "Rename",
    "SampleF",
    "SampleSelections",
    "SampleTransformation",
    "SampleTransformer",
    "SamplesToTFExample",
    "TFExampleTransformation",
    "TFExampleTransformer",
    "TFExamplesToSamples",
]
