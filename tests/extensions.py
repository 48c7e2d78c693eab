"""A user's source, format and operators, written from `tfdata.extend` alone."""

import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tfdata import extend


class Lines(extend.Source):
    def __init__(self, pattern):
        self.pattern = Path(pattern)

    def files(self):
        return sorted(map(str, self.pattern.parent.glob(self.pattern.name)))

    def count(self, file):
        return len(Path(file).read_bytes().splitlines())

    def read(self, file, start, stop):
        return islice(Path(file).read_bytes().splitlines(), start, stop)

    def load(self, item):
        return json.loads(item)


class JsonLines(extend.Format):
    def encode(self, record):
        return json.dumps(record).encode() + b"\n"


@dataclass(frozen=True)
class Fade(extend.ImageAugmentation):
    amount: extend.Scalar = extend.scalar((0, 0.5), low=0, high=1)

    def lower(self, trace, random):
        (amount,) = self.draw(trace.sample, random)
        extend.scale_levels(trace, 1 - amount, 255 * amount)


@dataclass(frozen=True)
class Shear(extend.GeometricAugmentation):
    slope: extend.Scalar = extend.scalar((-0.3, 0.3))

    def lower(self, trace, random):
        (slope,) = self.draw(trace.sample, random)
        height, width = trace.shape[-3:-1]
        matrix, black = (1, slope, -slope * (height - 1) / 2, 0, 1, 0), extend.fill_values((0,), trace)
        extend.moves.warp(trace, extend.Warp("affine", matrix, height, width, linear=True, fill=black))
