"""The power spectra of sixteen frames at once, one in each lane.

A block holds row after row of `LANES` floats. Read in pairs, the rows of a real frame are a complex signal of
half its length. That is transformed in place, by decimation in frequency, and then untangled. Lanes never
meet, so a loud frame adds no rounding noise to a quiet one.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.cpu.lanes import LANES, get, put, spread

Floats = NDArray[np.float32]

_POINT = 2 * LANES
"""The floats of one complex point: its real parts, then its imaginary parts."""
_RADICES = (4, 2, 3, 5, 7, 11, 13)

helper = compiled(error_model="numpy", fastmath={"contract"}, no_cpython_wrapper=True)


class Factorization(NamedTuple):
    radices: NDArray[np.int64]
    """Their product is nfft / 2."""
    places: NDArray[np.int64]
    """Where each complex bin lies after the last pass, and then bin 0 again."""
    roots: Floats
    """The real and imaginary parts of exp(-2 pi i k / nfft), as (nfft, 2)."""


@lru_cache(maxsize=16)
def factorized(nfft: int) -> Factorization | None:
    """`None` for an odd length, or one with a large prime factor."""
    radices, rest = [], nfft // 2
    for radix in _RADICES:
        while rest > 1 and rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if nfft % 2 or rest != 1:
        return None
    places = np.arange(nfft // 2).reshape(radices).T.ravel() * _POINT
    angles = np.arange(nfft) * (-2 * np.pi / nfft)
    roots = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    return Factorization(np.array(radices, np.int64), np.append(places, 0), roots)


@helper
def power_spectra(block: Floats, factors: Factorization, powers: Floats) -> None:
    """Fill nfft / 2 + 1 rows of `powers` from nfft rows of `block`, which are overwritten."""
    radices, places, roots = factors
    size = len(roots) // 2
    length = size
    for radix in radices:
        if radix == 4:
            _pass_of_four(block, size, length, roots)
        else:
            _pass_of_any(block, size, length, radix, roots, powers)
        length //= radix
    quarter = spread(0.25)
    for k in range(size // 2 + 1):
        ar, ai = get(block, places[k]), get(block, places[k] + LANES)
        br, bi = get(block, places[size - k]), get(block, places[size - k] + LANES)
        even_r, even_i, odd_r, odd_i = ar + br, ai - bi, ai + bi, br - ar
        wr, wi = spread(roots[k, 0]), spread(roots[k, 1])
        tr, ti = odd_r * wr - odd_i * wi, odd_r * wi + odd_i * wr
        xr, xi, yr, yi = even_r + tr, even_i + ti, even_r - tr, even_i - ti
        put(powers, k * LANES, (xr * xr + xi * xi) * quarter)
        put(powers, (size - k) * LANES, (yr * yr + yi * yi) * quarter)


@helper
def _put_turned(block: Floats, at: int, real: Any, imaginary: Any, wr: Any, wi: Any) -> None:
    put(block, at, real * wr - imaginary * wi)
    put(block, at + LANES, real * wi + imaginary * wr)


@helper
def _pass_of_four(block: Floats, size: int, length: int, roots: Floats) -> None:
    """Split each transform of `length` points into four."""
    gap, turn = length // 4 * _POINT, 2 * size // length
    for j in range(length // 4):
        k = j * turn
        w1r, w1i = spread(roots[k, 0]), spread(roots[k, 1])
        w2r, w2i = spread(roots[2 * k, 0]), spread(roots[2 * k, 1])
        w3r, w3i = spread(roots[3 * k, 0]), spread(roots[3 * k, 1])
        a = j * _POINT
        while a < size * _POINT:
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            ar, ai, cr, ci = get(block, a), get(block, a + LANES), get(block, c), get(block, c + LANES)
            br, bi, dr, di = get(block, b), get(block, b + LANES), get(block, d), get(block, d + LANES)
            pr, pi, qr, qi = ar + cr, ai + ci, ar - cr, ai - ci
            sr, si, tr, ti = br + dr, bi + di, br - dr, bi - di
            put(block, a, pr + sr)
            put(block, a + LANES, pi + si)
            _put_turned(block, b, qr + ti, qi - tr, w1r, w1i)
            _put_turned(block, c, pr - sr, pi - si, w2r, w2i)
            _put_turned(block, d, qr - ti, qi + tr, w3r, w3i)
            a += 4 * gap


@helper
def _pass_of_any(block: Floats, size: int, length: int, radix: int, roots: Floats, scratch: Floats) -> None:
    """Split each transform of `length` points into `radix`. `scratch` holds as many points."""
    gap, turn, sector = length // radix * _POINT, 2 * size // length, 2 * size // radix
    for j in range(length // radix):
        at = j * _POINT
        while at < size * _POINT:
            first_r, first_i = get(block, at), get(block, at + LANES)
            total_r, total_i = first_r, first_i
            for n in range(1, radix):
                xr, xi = get(block, at + n * gap), get(block, at + n * gap + LANES)
                put(scratch, n * _POINT, xr)
                put(scratch, n * _POINT + LANES, xi)
                total_r, total_i = total_r + xr, total_i + xi
            put(block, at, total_r)
            put(block, at + LANES, total_i)
            # Bins m and radix - m have the same cosines and opposite sines.
            for m in range(1, radix // 2 + 1):
                cr, ci, sr, si, angle = first_r, first_i, spread(0.0), spread(0.0), 0
                for n in range(1, radix):
                    angle += m * sector
                    angle -= 2 * size if angle >= 2 * size else 0
                    cosine, sine = spread(roots[angle, 0]), spread(roots[angle, 1])
                    xr, xi = get(scratch, n * _POINT), get(scratch, n * _POINT + LANES)
                    cr, ci, sr, si = cr + xr * cosine, ci + xi * cosine, sr + xr * sine, si + xi * sine
                up, down = j * m * turn, j * (radix - m) * turn
                wr, wi = spread(roots[up, 0]), spread(roots[up, 1])
                _put_turned(block, at + m * gap, cr - si, ci + sr, wr, wi)
                wr, wi = spread(roots[down, 0]), spread(roots[down, 1])
                _put_turned(block, at + (radix - m) * gap, cr + si, ci - sr, wr, wi)
            at += radix * gap
