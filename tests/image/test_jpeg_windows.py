"""The decoder of JPEG windows gives libjpeg-turbo's pixels, as Pillow has them, or declines the file."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.image.files import decoded, encoded, opened
from tests.operators.case import picture
from tfdata import TFDataError
from tfdata.kernels.cpu.jpeg import decode_window
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import read_header
from tfdata.kernels.program import UINT8


def window_of(data, window=None, mode="RGB"):
    header = read_header(data)
    return decode_window(
        DecodeImage(header, mode, UINT8, 8, *(window or (0, 0, header.height, header.width))), data
    )


def random_window(draws, height, width):
    rows, columns = int(draws.integers(1, height + 1)), int(draws.integers(16, width + 1))
    return int(draws.integers(height - rows + 1)), int(draws.integers(width - columns + 1)), rows, columns


def assert_windows_are_pillows(data, draws):
    luma = opened(data)
    luma.draft("L", None)
    wholes = {"RGB": decoded(data), "BGR": decoded(data)[..., ::-1], "GRAY": np.atleast_3d(luma)}
    for mode, whole in wholes.items():
        height, width, _ = whole.shape
        for window in [(0, 0, height, width), *(random_window(draws, height, width) for _ in range(3))]:
            top, left, rows, columns = window
            expected = whole[top : top + rows, left : left + columns]
            assert np.array_equal(window_of(data, window, mode), expected), (mode, window)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(16, 90), st.sampled_from([3, 3, 3, 1])),
    content=st.sampled_from(["waves", "noise", "extremes", "flat"]),
    quality=st.sampled_from([1, 10, 50, 75, 90, 98, 100]),
    subsampling=st.integers(0, 2),
    optimize=st.booleans(),
    restart_marker_blocks=st.sampled_from([0, 0, 1, 5, 64]),
)
def test_any_window_of_any_ordinary_file(size, content, **options):
    draws = np.random.default_rng(size)
    noise = draws.integers(0, 256, size, np.uint8)
    pixels = {"waves": picture(*size), "noise": noise, "extremes": noise // 128 * 255, "flat": noise * 0 + 77}
    assert_windows_are_pillows(encoded(pixels[content], **options), draws)


def test_photographs(public_data):
    draws = np.random.default_rng(0)
    for path in sorted((public_data / "coco" / "images").iterdir()):
        assert_windows_are_pillows(path.read_bytes(), draws)


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}, {"qtables": [[300] * 64]}])
def test_unusual_files_are_declined(options):
    assert window_of(encoded(picture(), **options)) is None


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"optimize": True}, {"restart_marker_blocks": 2}])
def test_a_cut_file_is_declined_and_a_damaged_one_stays_in_bounds(options):
    data, draws = encoded(picture(40, 48), quality=90, **options), np.random.default_rng(0)
    for length in range(data.index(b"\xff\xda") + 14, len(data) - 3):
        assert window_of(data[:length], (0, 0, 1, 16)) is None
        assert window_of(data[:length] + b"\xff\xd9") is None
    declined = 0
    for _ in range(3000):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[draws.integers(2, len(data), 2)] = draws.integers(0, 256, 2)
        try:
            header = read_header(damaged.data)
        except TFDataError:
            continue
        if header.height * header.width < 10**6:
            pixels = window_of(damaged.data)
            declined += pixels is None
            assert pixels is None or pixels.shape == (header.height, header.width, 3)
    assert declined > 500
