"""Makes the files in this folder: `python testdata/generate.py`. It uses no tfdata code."""

import io
import random
import tarfile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
SHAPES = ("circle", "square", "triangle")
SAMPLES = 24
NOTES = {"do": 523, "re": 587, "mi": 659, "fa": 698, "sol": 784}


def picture(shape: str, draws: random.Random) -> bytes:
    width, height = draws.randint(80, 112), draws.randint(64, 96)
    image = Image.new("RGB", (width, height), tuple(draws.randint(0, 70) for _ in range(3)))
    colour = tuple(draws.randint(150, 255) for _ in range(3))
    radius = draws.randint(20, 28)
    x, y = draws.randint(radius, width - radius), draws.randint(radius, height - radius)
    box = (x - radius, y - radius, x + radius, y + radius)
    pen = ImageDraw.Draw(image)
    if shape == "triangle":
        pen.regular_polygon((x, y, radius), 3, fill=colour)
    else:
        (pen.ellipse if shape == "circle" else pen.rectangle)(box, fill=colour)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def write_shapes_tar() -> None:
    """Samples of `jpg`, `cls` (0 to 2, as text) and `txt` (the shape's name)."""
    draws = random.Random(0)
    with tarfile.open(HERE / "shapes.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(SAMPLES):
            label = number % len(SHAPES)
            entries = {
                "cls": b"%d" % label,
                "jpg": picture(SHAPES[label], draws),
                "txt": SHAPES[label].encode(),
            }
            for extension, data in entries.items():
                member = tarfile.TarInfo(f"{number:03d}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def whistled(notes: list[str], draws: random.Random) -> bytes:
    """The notes in turn, between two silences, as FLAC at 16 kHz."""
    pieces = [np.zeros(draws.randint(1000, 4000))]
    for note in notes:
        time = np.arange(draws.randint(2500, 4000)) / 16_000
        overtones = sum(np.sin(2 * np.pi * n * NOTES[note] * time) / n**2 for n in (1, 2, 3))
        pieces.append(0.5 * overtones * np.hanning(len(time)))
    encoded = io.BytesIO()
    soundfile.write(encoded, np.concatenate([*pieces, np.zeros(3000)]), 16_000, format="FLAC")
    return encoded.getvalue()


def write_tunes_tar() -> None:
    """Samples of `flac` and `txt` (the names of its notes)."""
    draws = random.Random(0)
    with tarfile.open(HERE / "tunes.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(8):
            notes = draws.choices(list(NOTES), k=draws.randint(1, 6))
            for extension, data in {"flac": whistled(notes, draws), "txt": " ".join(notes).encode()}.items():
                member = tarfile.TarInfo(f"{number:03d}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    write_shapes_tar()
    write_tunes_tar()
