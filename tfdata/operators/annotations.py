"""Entries that describe an image, such as boxes, and so must move whenever it does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.sample import EntryInfo, Sample
from tfdata.operators.base import Operator, check_name
from tfdata.operators.trace import Trace

Pixels = tuple[int, int]


class Move(NamedTuple):
    """How an image of size `old` becomes one of size `new`."""

    old: Pixels
    new: Pixels
    matrix: tuple[float, ...] | None
    """(a, b, c, d, e, f) takes (x, y) to (ax + by + c, dx + ey + f), with the image's corner at (0, 0).
    A perspective has three more, (g, h, i), and divides by gx + hy + i.
    It is `None` where straight lines bend."""
    primitive: Any
    """What does it to the pixels: a `View`, a `Resample`, a `Warp`, or `Take`s with negative axes."""


class Declaration(NamedTuple):
    """The `annotation` of an entry's info."""

    operator: "Annotation"
    image: str
    checked: bool = False
    """Whether it has been compared with the image, whose size is unknown until that is decoded."""
    is_batched: bool = False

    def in_batch(self, is_batched: bool) -> "Declaration":
        return self._replace(is_batched=is_batched)

    def renamed(self, old: str, new: str, keep: bool) -> "Declaration":
        """This, once the entry `old` is called `new`, or with `keep` has been copied there."""
        image = new if self.image == old and not keep else self.image
        return self._replace(operator=self.operator.renamed(old, new, keep), image=image)


@dataclass(frozen=True)
class Annotation(Operator):
    """Declares that an entry describes the entry `image`, so that geometric operators move it too."""

    image: str = field(default="image", kw_only=True)

    has_kernel = is_optional = False
    noun: ClassVar[str]

    def check(self) -> None:
        check_name("image", self.image)
        if self.image == self._target:
            raise UsageError(f"key must name the {self.noun}, and image the picture that they describe")

    @property
    def survives_scaling(self) -> bool:
        """Whether it still fits a picture that was only resized, or else is sure to be refused."""
        return True

    def check_earlier(self, earlier: Sequence[Any]) -> None:
        """Refuse to be declared after the image has moved, unless a stage since may have made the entry."""
        sources = (self.key,) if isinstance(self.key, str) else self.key
        if any(isinstance(stage, Annotation) and stage.target in sources for stage in earlier):
            return
        image = self.image
        for stage in reversed(earlier):
            if not isinstance(stage, Operator) or stage.target in sources:
                return
            if stage.target != image:
                continue
            if stage.geometry == "moves" or (stage.geometry == "scales" and not self.survives_scaling):
                raise UsageError(
                    f"the {self.noun} {self.target!r} are declared after {type(stage).__name__}, which would "
                    "leave them behind; declare them before it",
                    stage=type(self).__name__,
                )
            image = stage.key

    def declare(self, sample: Sample, value: Any, layout: str | None, ragged_axis: int | None) -> None:
        sample[self._target] = value
        declaration = Declaration(self, self.image)
        sample.set_info(
            self._target, EntryInfo(layout=layout, ragged_axis=ragged_axis, annotation=declaration)
        )

    def renamed(self, old: str, new: str, keep: bool) -> Self:
        return self

    def compare(self, sample: Sample, name: str, size: Pixels) -> None:
        """Check and tidy the entry `name`, now that the size of its image is known."""
        raise NotImplementedError

    def move(self, sample: Sample, name: str, move: Move) -> None:
        raise NotImplementedError


def followers(trace: Trace) -> list[tuple[str, Annotation]]:
    """The annotations that must move with `trace`, by the name of their entry."""
    sample, key, found = trace.sample, trace.key, []
    for name, info in sample.info.items():
        if info.annotation is None or name not in sample:
            continue
        operator, image, _, is_batched = info.annotation
        what = f"the {operator.noun} {name!r} follow {image!r}"
        if name == key:
            raise UsageError(f"{what}; transform that entry instead")
        if image not in sample:
            raise UsageError(f"{what}, which the sample lacks; declare them with image={key!r}")
        if image == key:
            if is_batched:
                raise UsageError(f"{what}, but cannot in a batch; put this operator before batch()")
            if trace.name != key:
                raise UsageError(f"{what}, and cannot follow {trace.name!r} as well; leave out `out`")
            found.append((name, operator))
    return found


def move_followers(trace: Trace, old: Pixels, move: Callable[[], Move]) -> None:
    """Move the annotations of an image whose size was `old`. Most have none, so `move` is made on demand."""
    if following := followers(trace):
        compare_annotations(trace.sample, trace.key, old)
        made = move()
        for name, annotation in following:
            annotation.move(trace.sample, name, made)


def refuse_followers(trace: Trace) -> None:
    """For an operator that moves pixels in a way that annotations cannot follow."""
    for name, operator in followers(trace):
        raise UsageError(f"the {operator.noun} {name!r} cannot follow this operator; use an image operator")


def compare_annotations(sample: Sample, image: str, size: Pixels) -> None:
    """Check against its size whatever describes the entry `image`, unless that has been done."""
    for name, info in sample.info.items():
        declaration = info.annotation
        if declaration is None or declaration.checked or declaration.image != image or name not in sample:
            continue
        try:
            declaration.operator.compare(sample, name, size)
        except TFDataError as error:
            raise error.at(field=name) from None
        sample.describe(name, annotation=declaration._replace(checked=True))
        if type(sample[name]) is Trace:
            sample[name].annotation = sample.info[name].annotation


def rename_image(sample: Sample, old: str, new: str) -> None:
    """Make what followed the entry `old` follow `new`."""
    for name, info in sample.info.items():
        if info.annotation is not None and info.annotation.image == old:
            sample.describe(name, annotation=info.annotation._replace(image=new))
