"""Image files made and read by Pillow."""

import io

import numpy as np
from PIL import Image


def encoded(pixels, format="JPEG", orientation=None, **options):
    """An array or a Pillow image as a file."""
    if isinstance(pixels, np.ndarray):
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    pixels.save(file, format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def decoded(data, mode="RGB"):
    return np.atleast_3d(opened(data).convert(mode))


def assert_within(found, expected, levels=1):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=levels)
