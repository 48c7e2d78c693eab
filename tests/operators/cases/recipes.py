import numpy as np

from tests.operators.case import DTYPES, Case, Pictures, as_dtype, in_layout, picture, sample_of
from tfdata import image
from tfdata.operators import Entry
from tfdata.transform.stages import gathered

# A picture in float16 may round to other levels, and a table may set neighbouring levels far apart.
_STEPPED = Pictures(levels_apart=None)
_CHAINED = Pictures(levels_apart=4)


def _batch(dtype, layout, **entries):
    rows = [in_layout(as_dtype(picture(seed=seed), dtype), layout) for seed in range(5)]
    return sample_of({"image": np.stack(rows), "label": np.arange(5)} | entries, layout="N" + layout)


_BATCHES = [_batch(dtype, layout) for dtype in DTYPES for layout in ("HWC", "CHW", "FCHW")]
_BATCHES.append(_batch("uint8", "HWC", __padding__=np.arange(5) > 2))


def _four(dtype, layout):
    sizes = (37, 53), (20, 9), (64, 64), (5, 40)
    return gathered(*(Pictures().sample(dtype, layout=layout, size=size) for size in sizes))


_BOXED = Pictures(entries={"boxes": [[3, 4, 20, 30]]}, declarations=(image.Boxes(),))

CASES = [
    Case(image.Equalize()),
    Case(image.AutoContrast(), Pictures(levels_apart=1.5)),
    Case(image.Invert()),
    Case(image.Solarize((50, 200)), bad=[{"threshold": 0.5}, {"threshold": (0.4, 0.6)}, {"threshold": 300}]),
    Case(image.Posterize((2, 6)), bad=[{"bits": 9}, {"bits": 1.5}]),
    Case(image.Sharpness((0, 2)), bad=[{"factor": -1}]),
    Case(image.Grayscale(), bad=[{"num_output_channels": 2}]),
    Case(image.Grayscale(1)),
    Case(image.Grayscale(3)),
    Case(
        image.ColorJitter(0.4, 0.4, 0.4, 0.1),
        _CHAINED,
        bad=[{"hue": 0.6}, {"contrast": -0.1}, {"brightness": (-1, 1)}, {"saturation": (2, 1)}],
    ),
    Case(image.ColorJitter(contrast=Entry("factor")), Pictures(entries={"factor": 1.6}, levels_apart=1.5)),
    Case(image.GaussianBlur(), Pictures(channels=(3, 1, 7)), bad=[{"sigma": 0}, {"kernel_size": 4}]),
    Case(image.GaussianBlur(9, kernel_size=(3, 129))),
    Case(image.RandomErasing(p=1), _STEPPED, bad=[{"value": "noise"}, {"area_fraction": (0.1, 2)}]),
    Case(image.RandomErasing(value="random", p=1), _STEPPED),
    Case(
        image.Pad((1, 2, 3, 4), 90), bad=[{"padding": -1}, {"padding": (1, 2, 3)}, {"padding_mode": "edge"}]
    ),
    Case(image.Pad((60, 2), padding_mode="reflect")),
    Case(
        image.RandomAffine(30, (0.1, 0.2), (0.8, 1.2), (-5, 5, 0, 9), interpolation="linear", fill=40),
        bad=[{"translate": (0.1,)}, {"translate": (0, 2)}, {"scale": 0}, {"shear": 90}, {"degrees": -3}],
    ),
    Case(image.Perspective(p=1), bad=[{"distortion_scale": 1.5}, {"interpolation": "cubic"}]),
    Case(image.Perspective(0.9, interpolation="nearest", fill=7, p=1)),
    Case(
        image.RandAugment(),
        _STEPPED,
        bad=[{"magnitude": 31}, {"magnitude": 1.5}, {"num_ops": -1}, {"magnitude_std": 1}, {"style": "tf"}],
    ),
    Case(image.RandAugment(3, style="timm"), _STEPPED, bad=[{"magnitude": 11}, {"num_magnitude_bins": 11}]),
    Case(image.TrivialAugment(), _STEPPED, bad=[{"num_magnitude_bins": 1}]),
    Case(image.AutoAugment("svhn"), _STEPPED, bad=[{"policy": "mnist"}]),
    Case(image.Compose(image.Flip(0.5), image.Invert(p=0.5), p=0.9), bad=[{"operators": ()}]),
    Case(image.Compose(image.RandomResizedCrop(20), image.OneOf(image.Invert(), image.Flip(1)), p=0.999)),
    Case(
        image.OneOf(image.Invert(), image.Compose(image.Flip(1), image.Gamma(2)), weights=(1, 2)),
        bad=[{"weights": (1,)}, {"weights": (0, 0)}, {"weights": (2, -1)}],
    ),
    Case(image.MixUp(classes=5), _BATCHES, bad=[{"alpha": 0}, {"smoothing": 2}, {"label": "image"}]),
    Case(image.CutMix(classes=7, smoothing=0.1), _BATCHES, bad=[{"classes": 0}]),
    Case(
        image.Mosaic((48, 61)),
        [_four(dtype, layout) for dtype in DTYPES for layout in ("HWC", "CHW", "FHWC")],
        bad=[{"size": 1}, {"x_fraction": 2}],
    ),
    Case(
        image.ConvertBoxes("cxcywh", True),
        [_BOXED.sample()],
        "float32",
        bad=[{"format": "xyxy"}, {"format": None, "normalized": None}, {"out": "others"}],
    ),
]
