"""The Pipeline builder."""

from tfdata.pipeline.pipeline import Pipeline as Pipeline
from tfdata.pipeline.pipeline import infer_types as infer_types
from tfdata.runtime.run import Run as Run
