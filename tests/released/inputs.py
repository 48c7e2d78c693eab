"""The small inputs of the released fixtures, made without tfdata. The fixtures keep a copy of their own."""

import csv
import io
import json
import wave
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import example_bytes, framed, write, write_tar
from tests.operators.case import picture

COUNT = 12


def encoded_picture(seed, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(picture(20 + seed % 3, 24, seed=seed)).save(file, format)
    return file.getvalue()


def encoded_sound(seed):
    times = np.arange(900 + 60 * seed)
    samples = 9000 * np.sin(times * 0.02 * (seed + 2)) + np.random.default_rng(seed).normal(
        0, 900, len(times)
    )
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def write_inputs():
    """Into `in/`."""
    numbers = range(COUNT)
    pictures = [
        pair
        for n in numbers
        for pair in ((f"{n:02}.png", encoded_picture(n)), (f"{n:02}.cls", b"%d" % n if n != 1 else b"one"))
    ]
    for folder in ("classes/cat", "classes/dog", "speech/1/2"):
        Path("in", folder).mkdir(parents=True)
    write_tar("in/pictures-0.tar", pictures[:14])
    write_tar("in/pictures-1.tar", pictures[14:])
    write_tar("in/sounds.tar", [(f"{n:02}.wav", encoded_sound(n)) for n in numbers])
    with zipfile.ZipFile("in/pictures.zip", "w") as archive:
        for name, data in pictures:
            archive.writestr(zipfile.ZipInfo(name), data)
    examples = (example_bytes(__key__=[b"%02d" % n], cls=[b"%d" % n], id=[n]) for n in numbers)
    write("in/numbers.tfrecord", framed(*examples))

    paths = [f"classes/{('cat', 'dog')[n % 2]}/{n:02}.jpg" for n in numbers]
    for n, path in enumerate(paths):
        write(f"in/{path}", encoded_picture(n, "JPEG"))
    with open("in/list.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *zip(paths, numbers)])
    coco = {
        "images": [
            {"id": n, "file_name": path, "height": 20 + n % 3, "width": 24} for n, path in enumerate(paths)
        ],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [2, 3, 15, 5 + n]} for n in numbers
        ],
        "categories": [{"id": 1, "name": "wave"}],
    }
    Path("in/coco.json").write_text(json.dumps(coco))
    for n in range(6):
        write(f"in/speech/1/2/1-2-{n:04}.wav", encoded_sound(n))
    Path("in/speech/1/2/1-2.trans.txt").write_text("".join(f"1-2-{n:04} NOTE {n}\n" for n in range(6)))
