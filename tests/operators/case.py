"""What a family of operators tells the shared test about each of them, and inputs to tell it with."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfdata.core import Sample
from tfdata.core.sample import EntryInfo

DTYPES = ("uint8", "int8", "uint16", "float16", "float32")
_BLACK_AND_WHITE = {"uint8": (0, 255), "int8": (-128, 127), "uint16": (0, 65535)}


def picture(height=37, width=53, channels=3, seed=0):
    """Smooth waves with a little noise, as uint8 (H, W, C). No flip or turn leaves it the same."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    speeds, phases = generator.uniform(0.05, 0.25, (2, channels)), generator.uniform(0, 6, (2, channels))
    waves = np.sin(x * speeds[0] + phases[0]) + np.sin(y * speeds[1] + phases[1])
    return np.clip(128 + 62 * waves + generator.normal(0, 5, waves.shape), 0, 255).astype(np.uint8)


def as_dtype(pixels, dtype):
    """The uint8 `pixels` as the same picture in `dtype`."""
    black, white = _BLACK_AND_WHITE.get(str(dtype), (0, 1))
    return (pixels.astype(np.float64) * (white - black) / 255 + black).astype(dtype)


def levels(pixels):
    """A picture of any dtype as floats from 0 to 255."""
    black, white = _BLACK_AND_WHITE.get(str(pixels.dtype), (0, 1))
    return (pixels.astype(np.float64) - black) * 255 / (white - black)


def in_layout(pixels, layout):
    """(H, W, C) as "HWC", "CHW", or three equal frames in "FHWC" or "FCHW"."""
    pixels = pixels.transpose(2, 0, 1) if layout.endswith("CHW") else pixels
    return np.stack([pixels] * 3) if layout.startswith("F") else pixels.copy()


def sample_of(entries, **info):
    """A sample whose first entry has this `EntryInfo`, such as `sample_rate=16_000`."""
    sample = Sample(entries)
    sample.set_info(next(iter(entries)), EntryInfo(**info))
    return sample


@dataclass(frozen=True)
class Pictures:
    """Stands for the inputs of an image operator: a picture in every dtype, channel count and layout."""

    dtypes: tuple[str, ...] = DTYPES
    channels: tuple[int, ...] = (3, 1)
    keys: tuple[str, ...] = ("image",)
    """The entries that hold a picture; each has another."""
    entries: dict[str, Any] = field(default_factory=dict)
    """Further entries, the same in every sample."""
    declarations: tuple[Any, ...] = ()
    """Operators such as `Boxes` that every sample has been through."""
    levels_apart: float | None = 1.0
    """How far the results for two dtypes may lie apart. `None` if they do not show the same picture."""

    def sample(self, dtype=None, channels=None, layout="HWC", size=(37, 53)):
        sample = Sample(self.entries)
        for seed, key in enumerate(self.keys):
            pixels = picture(*size, channels or self.channels[0], seed)
            sample[key] = in_layout(as_dtype(pixels, dtype or self.dtypes[0]), layout)
            sample.describe(key, layout=layout)
        for declaration in self.declarations:
            sample = declaration.transform_sample(sample)
        return sample

    def samples(self):
        return [
            self.sample(dtype, channels, layout)
            for dtype in self.dtypes
            for channels in self.channels
            for layout in ("HWC", "CHW", "FHWC", "FCHW")
        ]


@dataclass(frozen=True)
class Case:
    """One operator, with arguments that make it do something. A class may have several cases."""

    operator: Any
    inputs: Pictures | list[Sample] = field(default_factory=Pictures)
    dtype: str | type | None = None
    """Of the result: a dtype's name, or `bytes`. By default it is that of the input."""
    bad: list[dict[str, Any]] = field(default_factory=list)
    """Changes to the arguments, each of which must be refused with a message that names a changed one."""
    tolerance: float | None = None
    """How far another device's values may lie from the CPU's, where one level of 255 is not the measure."""

    @property
    def name(self):
        return f"{type(self.operator).__module__.split('.')[1]}.{type(self.operator).__name__}"

    @property
    def samples(self):
        return self.inputs.samples() if isinstance(self.inputs, Pictures) else self.inputs
