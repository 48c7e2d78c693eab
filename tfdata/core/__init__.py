"""Records, types, readers and errors. Everything else builds on these."""

from tfdata.core.errors import StorageError, TFDataError, TFDataWarning, UsageError
from tfdata.core.example import TFExample, TFSequenceExample
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import Skip
from tfdata.core.random import Random
from tfdata.core.readers import SampleReader, TFExampleReader
from tfdata.core.sample import Sample

__all__ = [
    "FeatureType",
    "Field",
    "Random",
    "Sample",
    "SampleReader",
    "Skip",
    "StorageError",
    "TFDataError",
    "TFDataWarning",
    "TFExample",
    "TFExampleReader",
    "TFSequenceExample",
    "UsageError",
]
