"""Writing declared boxes in another format."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from tfdata.core.errors import UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image.annotations import BOX_FORMATS, Boxes
from tfdata.image.base import size_of
from tfdata.operators.annotations import compare_annotations
from tfdata.operators.base import Operator


@tagged("ConvertBoxes")
@dataclass(frozen=True)
class ConvertBoxes(Operator):
    """Rewrites the boxes that `Boxes` declared in `format`, and as fractions of the image or as pixels.

    What is left as `None` stays as it is. The boxes go on following their image.

    >>> for_detr = image.ConvertBoxes("cxcywh", normalized=True)
    """

    format: str | None = None
    normalized: bool | None = None
    key: str = field(default="boxes", kw_only=True)

    has_kernel = is_optional = False

    def check(self) -> None:
        check_choice("format", self.format, (*BOX_FORMATS, None))
        check_choice("normalized", self.normalized, (False, True, None))
        if self.format is None and self.normalized is None:
            raise UsageError("give a format, normalized, or both")
        if self.key != self._target:
            raise UsageError("out would leave two sets of boxes with the same fields; use Rename afterwards")

    def apply(self, sample: Sample, random: Random) -> None:
        declared = sample.info_of(self.key).annotation
        if self.key not in sample or declared is None or not isinstance(declared.operator, Boxes):
            raise UsageError(f"nothing says what format {self.key!r} has now; put Boxes(...) before this")
        old, size = declared.operator, size_of(sample, declared.image)
        new = _converted(old, self.format, self.normalized)
        if size is not None:
            compare_annotations(sample, declared.image, size)
        elif new.normalized != old.normalized:
            raise UsageError(f"the size of {declared.image!r} is unknown; put this after its Decode")
        sample[self.key] = new.written(old.corners(sample[self.key], size or (1, 1)), size or (1, 1))
        sample.describe(self.key, annotation=sample.info[self.key].annotation._replace(operator=new))


@lru_cache(maxsize=64)
def _converted(boxes: Boxes, format: str | None, normalized: bool | None) -> Boxes:
    """The declaration of the result. Making one checks all its arguments anew."""
    normalized = boxes.normalized if normalized is None else normalized
    return replace(boxes, format=format or boxes.format, normalized=normalized)
