"""A set of photographs that are as mixed as ImageNet's, made by resizing and encoding a few.

73% are 4:4:4, 21% 4:2:0, 2% grey and 4% have restart markers. Most are about 500 × 375 and 110 kB, and one
in a hundred has over 800,000 pixels.
"""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image

ENCODINGS = {"4:4:4": 73, "4:2:0": 21, "grey": 2, "restarts": 4}
USUAL_SIZES = {(500, 375): 52, (500, 333): 20, (375, 500): 12, (333, 500): 5, (640, 480): 5, (300, 225): 6}
LARGE_SIZES = (1280, 960), (1600, 1200), (2048, 1536), (2272, 1704)
QUALITIES = {98: 25, 97: 50, 94: 15, 85: 6, 75: 4}


def mixed(originals: list[bytes], count: int) -> list[bytes]:
    pictures = [Image.open(io.BytesIO(each)).convert("RGB") for each in originals]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_photograph, pictures), range(count)))


def _photograph(pictures: list[Image.Image], number: int) -> bytes:
    draws = random.Random(number)
    encoding, size, quality = (
        draws.choices(list(weights), list(weights.values()))[0]
        for weights in (ENCODINGS, USUAL_SIZES, QUALITIES)
    )
    picture = draws.choice(pictures).resize(
        draws.choice(LARGE_SIZES) if number % 100 == 50 else size, Image.Resampling.LANCZOS
    )
    options = {
        "4:4:4": {"subsampling": 0},
        "4:2:0": {"subsampling": 2},
        "grey": {},
        "restarts": {"subsampling": draws.choice((0, 2)), "restart_marker_rows": 1},
    }[encoding]
    encoded = io.BytesIO()
    picture = picture.convert("L") if encoding == "grey" else picture
    picture.save(encoded, "JPEG", quality=quality, optimize=draws.random() < 0.5, **options)
    return encoded.getvalue()
