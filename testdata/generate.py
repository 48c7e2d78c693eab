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
    """`scenes/` has `images/`, their `masks/` and COCO's `instances.json`. The last scene is empty."""
    draws, images, objects = random.Random(2), [], []
    for number, count in enumerate((2, 3, 1, 3, 2, 0), start=1):
        image = Image.new("RGB", (160, 120), (20, 30, 50))
        mask = Image.new("L", image.size)
        for x in draws.sample((28, 80, 132), count):
            label, radius, y = draws.randrange(3), draws.randint(14, 24), draws.randint(26, 94)
            sides = (24, 4, 3)[label]
            angles = 2 * np.pi * (np.arange(sides) + 0.5) / sides
            points = np.round([x + radius * np.sin(angles), y + radius * np.cos(angles)]).T.astype(int)
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), tuple(draws.choices(range(150, 256), k=3)))
            ImageDraw.Draw(mask).polygon(points.ravel().tolist(), label + 1)
            ends = [
                points[pick(points[:, axis])]
                for pick, axis in ((np.argmin, 0), (np.argmax, 0), (np.argmin, 1))
            ]
            box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
            area = round(float(sides * radius**2 * np.sin(2 * np.pi / sides) / 2))
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": label + 1}
            objects.append(
                ids
                | {"bbox": box, "area": area, "iscrowd": 0, "segmentation": [points.ravel().tolist()]}
                | {"keypoints": [number for point in ends for number in (*point.tolist(), 2)]}
            )
        image.save(encoded := io.BytesIO(), "JPEG", quality=85)
        write_file(f"scenes/images/{number}.jpg", encoded.getvalue())
        mask.save(encoded_mask := io.BytesIO(), "PNG")
        write_file(f"scenes/masks/{number}.png", encoded_mask.getvalue())
        own = [each for each in objects if each["image_id"] == number]
        write_scene_as_voc_and_yolo(number, encoded.getvalue(), own)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": 120, "width": 160})
    categories = [
        {"id": label + 1, "name": shape, "keypoints": ["left", "right", "top"]}
        for label, shape in enumerate(SHAPES)
    ]
    document = {"images": images, "annotations": objects, "categories": categories}
    write_file("scenes/instances.json", json.dumps(document).encode() + b"\n")


def write_scene_as_voc_and_yolo(number: int, image: bytes, objects: list[dict]) -> None:
    """`scenes_voc/` and `scenes_yolo/`, in which the first four scenes are for training."""
    split, elements, lines = "train" if number <= 4 else "val", "", ""
    for each in objects:
        (x, y, width, height), label = each["bbox"], each["category_id"] - 1
        edges = {"xmin": x + 1, "ymin": y + 1, "xmax": x + width, "ymax": y + height}
        box = "".join(f"<{name}>{value}</{name}>" for name, value in edges.items())
        elements += f"  <object><name>{SHAPES[label]}</name><bndbox>{box}</bndbox></object>\n"
        fractions = np.divide([x + width / 2, y + height / 2, width, height], (160, 120) * 2)
        lines += f"{label} {' '.join(f'{value:.6f}' for value in fractions)}\n"
    size = "  <size><width>160</width><height>120</height></size>\n"
    write_file(
        f"scenes_voc/Annotations/{number}.xml", f"<annotation>\n{size}{elements}</annotation>\n".encode()
    )
    write_file(f"scenes_voc/JPEGImages/{number}.jpg", image)
    write_file("scenes_voc/ImageSets/Main/train.txt", b"1\n2\n3\n4\n")
    write_file("scenes_voc/ImageSets/Main/val.txt", b"5\n6\n")
    write_file(f"scenes_yolo/labels/{split}/{number}.txt", lines.encode())
    write_file(f"scenes_yolo/images/{split}/{number}.jpg", image)
    write_file(
        "scenes_yolo/data.yaml",
        f"train: images/train\nval: images/val\nnames: [{', '.join(SHAPES)}]\n".encode(),
    )


def write_concert() -> None:
    """`concert/` has one recording of three tunes, which Kaldi's, NeMo's and Lhotse's files cut apart."""
    draws, tunes = random.Random(4), ["do re", "mi fa sol", "sol do"]
    pieces = [soundfile.read(io.BytesIO(whistled(tune.split(), draws)))[0] for tune in tunes]
    pieces = [piece[: len(piece) // 160 * 160] for piece in pieces]
    soundfile.write(encoded := io.BytesIO(), np.concatenate(pieces), 16_000, format="FLAC")
    write_file("concert/concert.flac", encoded.getvalue())
    bounds = np.cumsum([0, *map(len, pieces)]).tolist()
    recording = {"id": "concert", "sources": [{"type": "file", "channels": [0], "source": "concert.flac"}]}
    recording |= {"sampling_rate": 16_000, "num_samples": bounds[-1], "duration": bounds[-1] / 16_000}
    files = {"kaldi/wav.scp": ["concert concert.flac"]}
    for number, tune in enumerate(tunes):
        name, start, duration = f"tune-{number}", bounds[number] / 16_000, len(pieces[number]) / 16_000
        place = {"id": name, "start": start, "duration": duration, "channel": 0}
        said = place | {"start": 0, "recording_id": "concert", "text": tune, "speaker": "whistler"}
        lines = {
            "kaldi/segments": f"{name} concert {start} {bounds[number + 1] / 16_000}",
            "kaldi/text": f"{name} {tune}",
            "kaldi/utt2spk": f"{name} whistler",
            "nemo.jsonl": {
                "audio_filepath": "concert.flac",
                "offset": start,
                "duration": duration,
                "text": tune,
            },
            "cuts.jsonl": place | {"supervisions": [said], "recording": recording, "type": "MonoCut"},
        }
        for file, line in lines.items():
            files.setdefault(file, []).append(line if isinstance(line, str) else json.dumps(line))
    for file, lines in files.items():
        write_file(f"concert/{file}", "".join(f"{line}\n" for line in lines).encode())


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
    write_concert()
