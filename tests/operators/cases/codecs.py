from tests.image.files import encoded
from tests.operators.case import Case, picture
from tfdata import image
from tfdata.core import Sample

_FILES = [
    Sample(image=encoded(picture(75, 107, channels), format, **options))
    for format, channels, options in [
        ("JPEG", 3, {"subsampling": "4:4:4"}),
        ("JPEG", 3, {"subsampling": "4:2:0"}),
        ("JPEG", 1, {}),
        ("PNG", 3, {}),
    ]
]

CASES = [
    Case(image.Decode(), _FILES, "uint8", bad=[{"mode": "rgb"}, {"enlarge": True}, {"dtype": "float32"}]),
    Case(image.Decode("GRAY", layout="CHW", max_size=60), _FILES, "uint8", bad=[{"max_size": "biggest"}]),
    Case(image.DecodeRandomCrop("BGR"), _FILES, "uint8", bad=[{"aspect": (2, 1)}, {"attempts": 0}]),
    Case(image.DecodeSlice(), _FILES, "uint8"),
    Case(image.DecodeRaw((37, 53)), [Sample(image=picture().tobytes())], "uint8", bad=[{"channels": 0}]),
    Case(
        image.Encode(quality=80), dtype=bytes, bad=[{"quality": 101}, {"format": "gif"}, {"lossless": True}]
    ),
    Case(image.Encode("png"), dtype=bytes, bad=[{"quality": 80}]),
    Case(image.Encode("webp"), dtype=bytes),
]
