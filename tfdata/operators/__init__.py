"""What every operator is made of: the base class, parameters, and the steps that run fused operators."""

from tfdata.operators.containers import Compose, OneOf
from tfdata.operators.parameters import Choice, Entry, LogUniform, Normal, Uniform

__all__ = ["Choice", "Compose", "Entry", "LogUniform", "Normal", "OneOf", "Uniform"]
