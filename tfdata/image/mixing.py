"""MixUp and CutMix, which mix the rows of a batch and their labels."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.batches import LENGTH_SUFFIX, PADDING, origins_in, stacked_info
from tfdata.core.errors import TFDataError, UsageError, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import NO_INFO, Sample
from tfdata.image.base import guess_layout
from tfdata.kernels.patches import MixRows
from tfdata.kernels.requirements import check_has_levels
from tfdata.operators.base import Augmentation, Operator, check_name
from tfdata.operators.parameters import Scalar, check_number, on_host, scalar
from tfdata.operators.trace import Trace


@dataclass(frozen=True)
class _Mixing(Augmentation):
    alpha: Scalar = scalar(1.0, low=1e-6)
    _: KW_ONLY
    classes: int | None = None
    label: str = "label"
    smoothing: float = 0.0

    always_draws = takes_batches = starts_step = ends_step = True

    def check(self) -> None:
        check_name("label", self.label)
        if self.label in (self.key, self._target):
            raise UsageError(f"label must name the labels, but {self.label!r} is the images")
        if self.classes is not None:
            check_count("classes", self.classes)
        check_number("smoothing", self.smoothing, 0, 1)

    def check_earlier(self, earlier: Sequence[Any]) -> None:
        for stage in (
            leaf for each in earlier if isinstance(each, Operator) for leaf in each.innermost_operators
        ):
            if isinstance(stage, _Mixing) and stage.label == self.label and stage.target != self.key:
                raise UsageError(
                    f"{self.label!r} has been mixed for {stage.target!r} already, and would then fit neither "
                    f"that nor {self.key!r}; give each its own copy of the labels",
                    stage=type(self).__name__,
                )

    def open(self, sample: Sample) -> Trace:
        rows, trace = sample.info_of(self.key).rows, Trace.of(sample, self.key, self._target)
        trace.rows = rows
        if not (trace.layout.startswith("N") if trace.layout else rows is not None or len(trace.shape) > 3):
            raise UsageError(
                'it mixes the rows of a batch; put it after batch(), or call it with a layout such as "NHW"'
            )
        check_has_levels(trace.dtype)
        if _differ_in_size(sample, self.key):
            raise UsageError(
                "the rows differ in size, so their padding would be mixed in; give them one size"
            )
        for name, info in sample.info.items():
            if info.annotation is not None and info.annotation.image == self.key and name in sample:
                raise UsageError(
                    f"the {info.annotation.operator.noun} {name!r} cannot follow; drop them first"
                )
        return trace

    def pass_over(self, sample: Sample) -> None:
        if type(sample[self._target]) is not Trace:
            self.open(sample)
        self._set_labels(sample, self._labels(sample, sample[self._target].shape[0]))

    def lower(self, trace: Trace, random: Random) -> None:
        # Imported late, since only these two operators need it.
        from scipy.special import betaincinv

        sample, count = trace.sample, trace.shape[0]
        labels, (alpha,) = self._labels(sample, count), self.draw(sample, random)
        partners = np.arange(count)
        real = np.flatnonzero(on_host(sample[PADDING]) == 0) if PADDING in sample else partners.copy()
        partners[real] = np.roll(real, 1)
        ratio = float(betaincinv(alpha, alpha, random.uniform()))
        mixing = self.mixing(trace, MixRows(tuple(partners.tolist()), ratio), random)
        trace.add(mixing)
        # In place, since a thousand classes make a batch's labels a megabyte.
        change = labels[partners]
        change -= labels
        change *= 1 - mixing.ratio
        labels += change
        self._set_labels(sample, labels)

    def mixing(self, trace: Trace, whole: MixRows, random: Random) -> MixRows:
        """What is done, given the blend of whole rows. Its `ratio` is the weight of a row's own label."""
        return whole

    def _labels(self, sample: Sample, count: int) -> NDArray[np.float32]:
        """As a new array of (rows, classes), smoothed."""
        given = on_host(sample[self.label])
        if given.dtype.kind not in "biuf" or given.ndim not in (1, 2) or len(given) != count:
            advice = "; make numbers of them first" * (given.dtype.kind in "SU")
            wanted = f"a class or a row of weights for each of the {count} images"
            raise UsageError(
                f"expected {wanted}, found {shown(sample[self.label])}{advice}", field=self.label
            )
        if given.ndim == 1 or (given.shape[1] == 1 and (self.classes or 0) > 1):
            labels = self._one_hot(given.ravel(), sample)
        elif _differ_in_size(sample, self.label) or (
            given.dtype.kind != "f" and not np.isin(given, (0, 1)).all()
        ):
            reason = (
                "these look like lists of classes; give one class for each image, or a weight for each class"
            )
            raise UsageError(reason, field=self.label)
        elif self.classes in (None, given.shape[1]):
            labels = given.astype(np.float32)
        else:
            raise UsageError(
                f"each row has {given.shape[1]} weights, but classes={self.classes}", field=self.label
            )
        if self.smoothing:
            labels *= 1 - self.smoothing
            labels += self.smoothing / labels.shape[1]
        return labels

    def _one_hot(self, numbers: NDArray[Any], sample: Sample) -> NDArray[np.float32]:
        if self.classes is None:
            raise UsageError("the labels are numbers of classes; say how many there are, as in classes=1000")
        for row in np.flatnonzero(~((numbers >= 0) & (numbers < self.classes) & (numbers % 1 == 0))):
            advice = "; if they start at 1, subtract that" * bool(numbers[row] == self.classes)
            reason = f"the label {numbers[row]} is none of the classes 0 to {self.classes - 1}{advice}"
            known = origins_in(sample.info)
            is_known = known is not None and len(known.rows) == len(numbers)
            raise TFDataError(reason, field=self.label).at(known.rows[row] if known and is_known else None)
        labels = np.zeros((len(numbers), self.classes), np.float32)
        labels[np.arange(len(numbers)), numbers.astype(np.int64)] = 1
        return labels

    def _set_labels(self, sample: Sample, labels: NDArray[np.float32]) -> None:
        sample[self.label], rows = labels, sample.info_of(self.label).rows
        sample.pop(self.label + LENGTH_SUFFIX, None)
        plain = rows and replace(rows, infos=[NO_INFO], shape=labels.shape, lengths=None, were_lists=False)
        sample.set_info(self.label, stacked_info(plain) if plain else NO_INFO)


def _differ_in_size(batch: Sample, name: str) -> bool:
    lengths = batch.get(name + LENGTH_SUFFIX)
    return lengths is not None and bool(np.ptp(on_host(lengths), 0).any())


@tagged("MixUp")
@dataclass(frozen=True)
class MixUp(_Mixing):
    """After `batch`, blends each row with the one before it, by one ratio from Beta(alpha, alpha).

    The entry `label` holds numbers from 0 to `classes` - 1, or a row of weights for each image. It becomes
    float32 of (rows, classes), mixed by the same ratio, also where `p` leaves a batch unmixed. `smoothing` is
    the share of each label that is spread over all classes. Rows that `__padding__` marks are left out of the
    mixing.

    >>> mix_up = image.MixUp(0.2, classes=10)
    >>> images, labels = mix_up(np.zeros((4, 3, 8, 8), np.float32), label=[1, 2, 3, 4])
    >>> labels.shape
    (4, 10)
    """


@tagged("CutMix")
@dataclass(frozen=True)
class CutMix(_Mixing):
    """After `batch`, gives each row a rectangle of the one before it. The arguments are those of `MixUp`.

    The rectangle's share of the area is drawn from Beta(alpha, alpha), and its centre lies anywhere. The
    labels are weighed by what is left of it inside the image.
    """

    def mixing(self, trace: Trace, whole: MixRows, random: Random) -> MixRows:
        layout = trace.layout or "N" + guess_layout(trace.shape[1:])
        if "H" not in layout or "W" not in layout:
            raise UsageError(f"expected images, but the layout is {layout!r}")
        spans, share = [], 1.0
        for axis in map(layout.index, "HW"):
            length = trace.shape[axis]
            centre, reach = random.integer(0, length - 1), int(math.sqrt(1 - whole.ratio) * length / 2)
            start, stop = max(centre - reach, 0), min(centre + reach, length)
            spans.append((axis, start, stop))
            share *= (stop - start) / length
        return MixRows(whole.partners, 1 - share, (spans[0], spans[1]))
