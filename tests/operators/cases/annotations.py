from tests.operators.case import Case, picture
from tfdata import image
from tfdata.core import Sample

_SAMPLES = [
    Sample(image=picture(), boxes=[[3, 4, 20, 30]], keypoints=[[5, 6], [7, 8]], mask=picture()[..., 0] // 64)
]

CASES = [
    Case(
        image.Boxes(),
        _SAMPLES,
        "float32",
        bad=[{"format": "xyxy"}, {"fields": "labels"}, {"key": ("a", "b")}],
    ),
    Case(image.Keypoints(), _SAMPLES, "float32", bad=[{"flip_pairs": [(0, 1), (1, 2)]}, {"per_object": 0}]),
    Case(image.Masks(), _SAMPLES, bad=[{"image": "mask"}]),
]
