from tests.operators.case import Case, Pictures
from tfdata import image
from tfdata.operators import Entry

_NORMALIZED = Pictures(levels_apart=None)
_ROUNDED_TWICE = Pictures(levels_apart=1.5)

CASES = [
    Case(image.Flip(0.5, 0.5), bad=[{"horizontal": 1.5}, {"vertical": -1}, {"p": 2}]),
    Case(image.CropRoi((-3, 4, 20, 50)), bad=[{"roi": (0, 0, 0, 5)}, {"roi": (1, 2, 3)}, {"format": "xyxy"}]),
    Case(image.CropRoi(Entry("roi"), "ltrb"), Pictures(entries={"roi": [2, 3, 20, 30]})),
    Case(image.Crop(), bad=[{"width_fraction": 1.1}, {"height_fraction": (0.9, 0.5)}]),
    Case(image.CropFixed((20, 30), x_fraction=(0, 1)), bad=[{"size": 0}, {"size": (1, 2, 3)}, {"x": 3}]),
    Case(image.CenterCrop((48, 21), fill=77), bad=[{"size": 2.5}]),
    Case(image.RandomCrop(), bad=[{"attempts": 0}, {"area_fraction": (0, 2)}]),
    Case(image.RandomResizedCrop((16, 24)), bad=[{"area_fraction": (0, 1)}, {"interpolation": "area"}]),
    Case(
        image.SsdRandomCrop(),
        Pictures(entries={"boxes": [[0.1, 0.1, 0.8, 0.9]]}, declarations=(image.Boxes(normalized=True),)),
        bad=[{"thresholds": ()}, {"thresholds": (1.5,)}, {"side_fraction": (0.5, 2)}],
    ),
    Case(
        image.Resize(width=31),
        bad=[{"width": None}, {"width": 0}, {"shorter": 5}, {"scaling_mode": "min_max"}, {"max_size": 0}],
    ),
    Case(image.Resize(shorter=(20, 60), interpolation="lanczos"), bad=[{"longer": 70}]),
    *(
        Case(image.Resize((61, 22), interpolation=each))
        for each in ("nearest", "linear", "cubic", "gaussian")
    ),
    Case(
        image.Resize(shorter=(20, 60), interpolation="bicubic", rounding="floor"),
        _ROUNDED_TWICE,
        bad=[{"rounding": "ceil"}],
    ),
    Case(image.RandomResizedCrop((9, 40), interpolation="bilinear"), _ROUNDED_TWICE),
    Case(
        image.ResizeOnnx((20, 70)),
        bad=[{"scale": 2}, {"size": None}, {"size": (1, 2, 20, 70)}, {"size": 1.5}],
    ),
    Case(
        image.ResizeOnnx(
            20,
            antialias=True,
            keep_aspect_ratio_policy="not_larger",
            coordinate_transformation_mode="half_pixel_symmetric",
        ),
        bad=[{"mode": "nearest"}, {"size": None, "scale": 2}, {"keep_aspect_ratio_policy": "fit"}],
    ),
    Case(
        image.ResizeOnnx(scale=(0.7, 1.3), mode="cubic", exclude_outside=True),
        bad=[{"scale": 0}, {"scale": (2, 1, 1)}],
    ),
    Case(image.ResizeOnnx(25, mode="nearest", coordinate_transformation_mode="align_corners")),
    Case(image.WarpAffine(), bad=[{"matrix": (1, 0, 0)}, {"interpolation": "cubic"}, {"size": 0}]),
    Case(
        image.WarpAffine([[0.9, 0.21, 3], [-0.13, 1.2, -2]], size=(30, 60), interpolation="nearest", fill=9)
    ),
    Case(image.Rotate(fill=200), bad=[{"angle": (10, -10)}]),
    Case(image.FishEye()),
    Case(image.LensCorrection(), bad=[{"zoom": 0}, {"strength": -1}]),
    Case(image.CropResize((16, 24)), bad=[{"area_fraction": 2}]),
    Case(image.ResizeCropMirror((16, 24), mirror=0.5), bad=[{"mirror": 2}]),
    Case(image.ResizeCropMirror(16, roi=(0, 0, 30, 20), mirror=1), bad=[{"width_fraction": 0.5}]),
    Case(
        image.ResizeCropMirror(Entry("size"), mirror=0.5),
        Pictures(entries={"size": [16, 24]}),
        bad=[{"size": (0, Entry("size"))}],
    ),
    Case(
        image.CropMirrorNormalize((20, 30), 100, 50, mirror=0.5, layout="CHW"),
        _NORMALIZED,
        "float32",
        bad=[{"std": 0}],
    ),
    Case(
        image.ResizeMirrorNormalize(shorter=20, mean=100, std=50, mirror=0.5, dtype="float16"),
        _NORMALIZED,
        "float16",
        bad=[{"std": 0}],
    ),
    Case(
        image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, "CHW"),
        Pictures(channels=(3,), levels_apart=None),
        "float32",
        bad=[{"std": (1, 0, 1)}, {"mean": (1, 2)}, {"layout": "WHC"}, {"dtype": "float64"}],
    ),
    Case(
        image.Normalize(Entry("mean"), Entry("std")),
        Pictures(entries={"mean": [90, 100, 110], "std": 50}, channels=(3,), levels_apart=None),
        "float32",
    ),
    Case(image.Convert("float16", "CHW"), dtype="float16", bad=[{"dtype": None, "layout": None}]),
    Case(image.Convert("int8"), dtype="int8"),
]
