"""Folders, archives and annotation files for the tests of sources and layouts, made without tfdata."""

import io
import json
import zipfile
from pathlib import Path

import fsspec
import numpy as np
from PIL import Image

from tests.helpers import tar_bytes
from tfdata import Skip


def picture(colour=(200, 40, 90), size=(24, 16), format="JPEG", mode="RGB", **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).convert(mode).save(file, format, **options)
    return file.getvalue()


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)))


def _as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def write_files(folder, files):
    """`folder` is a path or a URL."""
    for name, data in files.items():
        with fsspec.open(f"{folder}/{name}", "wb", auto_mkdir=True) as file:
            file.write(_as_bytes(data))
    return folder


def zip_bytes(files, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


CONTAINERS = ("folder", "url", "zip", "tar", "tar.gz", "zip at a url")


def packed(container, files, folder):
    """The files in one of `CONTAINERS`. An archive wraps them in a folder, and has them out of order."""
    place = f"memory://{folder}" if "url" in container else str(folder)
    if container in ("folder", "url"):
        return write_files(f"{place}/set", files)
    members = {f"set/{name}": _as_bytes(files[name]) for name in sorted(files, reverse=True)}
    mode = "w:gz" if container == "tar.gz" else "w"
    data = zip_bytes(members) if "zip" in container else tar_bytes(members.items(), mode=mode)
    return f"{write_files(place, {'archive': data})}/archive"


def with_errors(make_reader):
    """The samples and the errors of the reader that `make_reader(on_error)` makes."""
    skip = Skip()
    return list(make_reader(skip)), skip.errors


def write_coco(folder, objects, images=None, files=None):
    """An annotation file, by default of one image of 24 × 16 that has all the objects."""
    document = {
        "annotations": [{"image_id": 7, "category_id": 3} | each for each in objects],
        "images": images or [{"id": 7, "file_name": "a.jpg", "height": 16, "width": 24}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 18, "name": "dög"}],
    }
    write_files(
        folder, {"coco.json": json.dumps(document, ensure_ascii=False)} | (files or {"a.jpg": picture()})
    )
    return Path(folder) / "coco.json"
