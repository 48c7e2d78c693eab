"""Makes the files in this folder: `python testdata/generate.py`. It uses no tfdata code."""

import io
import json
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


def write_file(name: str, data: bytes) -> None:
    (HERE / name).parent.mkdir(parents=True, exist_ok=True)
    (HERE / name).write_bytes(data)


def write_shapes_folder() -> None:
    """`shapes/<class>/<n>.jpg`, and `shapes.csv` with a row for each."""
    draws, rows = random.Random(1), ["path,shape,corners,weight"]
    for shape, corners in zip(SHAPES, (0, 4, 3)):
        for number in range(4):
            write_file(path := f"shapes/{shape}/{number}.jpg", picture(shape, draws))
            rows.append(f"{path},{shape},{corners},{draws.randint(1, 8) / 4}")
    write_file("shapes.csv", "".join(f"{row}\n" for row in rows).encode())


def write_scenes() -> None:
    """`scenes/images/` and COCO's `scenes/instances.json`. The last scene is empty."""
    draws, images, objects = random.Random(2), [], []
    for number, count in enumerate((2, 3, 1, 3, 2, 0), start=1):
        image = Image.new("RGB", (160, 120), (20, 30, 50))
        for x in draws.sample((28, 80, 132), count):
            label, radius, y = draws.randrange(3), draws.randint(14, 24), draws.randint(26, 94)
            sides = (24, 4, 3)[label]
            angles = 2 * np.pi * (np.arange(sides) + 0.5) / sides
            points = np.round([x + radius * np.sin(angles), y + radius * np.cos(angles)]).T.astype(int)
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), tuple(draws.choices(range(150, 256), k=3)))
            box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
            area = round(float(sides * radius**2 * np.sin(2 * np.pi / sides) / 2))
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": label + 1}
            objects.append(
                ids | {"bbox": box, "area": area, "iscrowd": 0, "segmentation": [points.ravel().tolist()]}
            )
        image.save(encoded := io.BytesIO(), "JPEG", quality=85)
        write_file(f"scenes/images/{number}.jpg", encoded.getvalue())
        images.append({"id": number, "file_name": f"{number}.jpg", "height": 120, "width": 160})
    categories = [{"id": label + 1, "name": shape} for label, shape in enumerate(SHAPES)]
    document = {"images": images, "annotations": objects, "categories": categories}
    write_file("scenes/instances.json", json.dumps(document).encode() + b"\n")


def write_whistling() -> None:
    """`whistling/`, laid out as LibriSpeech is."""
    draws = random.Random(3)
    for speaker, chapter in ((1, 10), (2, 20)):
        folder, lines = f"whistling/{speaker}/{chapter}", []
        for number in range(2):
            notes, name = draws.choices(list(NOTES), k=2 + number), f"{speaker}-{chapter}-{number:04d}"
            write_file(f"{folder}/{name}.flac", whistled(notes, draws))
            lines.append(f"{name} {' '.join(notes).upper()}\n")
        write_file(f"{folder}/{speaker}-{chapter}.trans.txt", "".join(lines).encode())


if __name__ == "__main__":
    write_shapes_tar()
    write_tunes_tar()
    write_shapes_folder()
    write_scenes()
    write_whistling()
