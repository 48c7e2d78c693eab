"""Parameters that are drawn for each sample or read from it, and operators that hold other operators.

>>> from tfdata.operators import Choice, Entry
>>> quarter_turns = image.Rotate(Choice([0, 90, 180, 270]))
>>> image.Flip(horizontal=Entry("mirror"))(np.array([[1, 2, 3]], np.uint8), mirror=1)
array([[3, 2, 1]], dtype=uint8)
"""

from tfdata.operators.containers import Compose, OneOf
from tfdata.operators.parameters import Choice, Entry, LogUniform, Normal, Uniform

__all__ = ["Choice", "Compose", "Entry", "LogUniform", "Normal", "OneOf", "Uniform"]
