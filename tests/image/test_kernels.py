"""The paths that kernels and operators take only for speed."""

import numpy as np
import pytest

from tests.oracles import in_new_process
from tfdata import image


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 128, shape).astype(dtype)


def test_mirroring_stays_inside_rows_of_every_width():
    from tfdata.kernels.cpu.mirror import mirror_colours

    for width in range(1, 104):
        view, padded = noise(3, width + 2, 3)[:, -2:0:-1], np.full((5, width, 3), 255, np.uint8)
        mirror_colours(view, padded[1:4])
        assert np.array_equal(padded[1:4], view) and (padded[::4] == 255).all()


@pytest.mark.parametrize("operator", [image.Flip(1), image.Flip(0), image.Resize(shorter=6)], ids=repr)
def test_an_operator_that_is_called_again_follows_its_input(operator):
    calls = [
        (noise(3, 9, 3), None),
        (noise(3, 9, 3)[::-1], None),
        (noise(3, 9, 3), "CHW"),
        (noise(3, 9, 3, dtype=np.float32), "CHW"),
        (noise(3, 9, 3, dtype=">f4"), "CHW"),
        (noise(8, 4), None),
    ]
    for array, layout in calls * 2:
        found, wanted = operator(array, layout=layout), operator(array, layout=layout, unrelated=0)
        assert found.dtype == wanted.dtype and np.array_equal(found, wanted)


@pytest.mark.parametrize("seed", range(12))
def test_colours_are_picked_as_their_channels_are_alone(seed):
    draws = np.random.default_rng(seed)
    pixels = noise(*draws.integers(30, 100, 2), 3)[:: -1 if seed % 2 else 1, 2:]
    # Quarters put many positions exactly between two pixels, and on the border.
    matrix = np.array([1, 0, 0, 0, 1, 0]) + draws.integers(-2, 3, 6) / 4
    operator = image.WarpAffine(tuple(matrix), interpolation="nearest")
    assert np.array_equal(operator(pixels), np.dstack([operator(pixels[..., c]) for c in range(3)]))


def test_both_widths_of_register_give_the_same_bytes(tmp_path):
    """A machine runs only one of the two by itself."""
    code = """
        import os
        os.environ["NUMBA_CACHE_DIR"] = str(arguments[0])
        import numpy as np
        from tfdata import image
        from tfdata.kernels.cpu import vectors
        vectors.HAS_WIDE_REGISTERS = not vectors.HAS_WIDE_REGISTERS
        pixels = np.random.default_rng(0).integers(0, 128, (50, 70, 3)).astype(np.uint8)
        operators = image.Resize((37, 41)), image.Rotate(30), image.Rotate(30, interpolation="nearest")
        result = [operator(pixels).tobytes() for operator in operators]
    """
    operators = image.Resize((37, 41)), image.Rotate(30), image.Rotate(30, interpolation="nearest")
    assert in_new_process(code, tmp_path) == [each(noise(50, 70, 3)).tobytes() for each in operators]
