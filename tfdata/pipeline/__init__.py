"""The Pipeline builder."""

from tfdata.pipeline.pipeline import Pipeline as Pipeline
from tfdata.runtime.run import Run as Run
