"""The Pipeline builder, and the planner that fuses its stages."""

from tfdata.pipeline.pipeline import Pipeline as Pipeline
from tfdata.pipeline.run import Run as Run
