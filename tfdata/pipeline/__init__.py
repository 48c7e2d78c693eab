"""The Pipeline builder, and the planner that fuses its stages."""

from tfdata.pipeline.pipeline import Pipeline
from tfdata.pipeline.run import Run

__all__ = ["Pipeline", "Run"]
