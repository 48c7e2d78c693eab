"""Decoding a TIFF: a library reads the stored samples, and the tags say what they mean.

Pillow and OpenCV give other pixels for many layouts without a word, so each gets only those that it reads
right. tifffile reads any layout, but needs the large imagecodecs for LZW and for packed samples.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.kernels.cpu.arrays import view
from tfdata.kernels.cpu.pillow import load
from tfdata.kernels.decode import SEVERAL_FRAMES, upright_view
from tfdata.kernels.headers import ORIENTATION_TAG, Encoded, open_with_pillow, valid_orientation
from tfdata.kernels.tiff import (
    BLACK_IS_ZERO,
    INKS,
    LAB,
    PALETTE,
    RGB,
    WHITE_IS_ZERO,
    YCBCR,
    described,
    first_page,
)

Array = NDArray[Any]

_COLOUR_BANDS = {WHITE_IS_ZERO: 1, BLACK_IS_ZERO: 1, PALETTE: 1, RGB: 3, YCBCR: 3, LAB: 3, INKS: 4}
_MOST_BANDS, _LARGEST_TILE = 16, 4096 * 4096
"""`max_pixels` bounds the memory only if the bands, and the tiles of a small image, are bounded too."""
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_PREMULTIPLIED, _ALPHA = 1, 2
_RAW, _LZW, _OLD_JPEG, _PACKBITS, _ZSTD = 1, 5, 6, 32773, 50000
_OPENCV_COMPRESSIONS = {_RAW, _LZW, 8, 32946, _PACKBITS}
"""With Deflate's two numbers."""
_PILLOW_COMPRESSIONS = _OPENCV_COMPRESSIONS | {2, 3, 4, 32771, _OLD_JPEG, 7, 32809, 34925, _ZSTD}
"""With the four for faxes, JPEG, ThunderScan and LZMA."""
_PHOTOMETRIC_TAG, _INK_SET_TAG, _LUMA_WEIGHTS_TAG, _LEVELS_TAG = 262, 332, 529, 532
_FULL_LEVELS = (0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1)
_READ_IT_YOURSELF = "read it with tifffile.imread in a function of your own"


def decode_tiff(data: Encoded, indices: bool) -> Array:
    """The first page as stored, in RGB or one channel, of uint8 or uint16. `indices` are of any integers."""
    page = first_page(data)
    meaning = _meaning(page)
    _check_features(page, meaning, indices)
    _check_whole(page, len(data))
    with suppress(Exception):
        note(SEVERAL_FRAMES, page.parent.pages.is_multipage)
    if (image := _opened_if_right(page, data)) is not None:
        samples = _read_by_pillow(page, image)
        if _COLOUR_BANDS[meaning] > 1:
            return samples
    elif meaning == YCBCR:
        return _raw_ycbcr(page, data)
    elif _is_for_opencv(page):
        samples = _read_by_opencv(page, data)
    else:
        samples = _read_by_tifffile(page)
    return samples[..., :1] if indices else _colours(page, meaning, samples)


def check_pillow_keeps(data: Encoded) -> None:
    """Refuse a TIFF that would show something else once Pillow has loaded and saved it."""
    page = first_page(data)
    _check_whole(page, len(data))
    if (page.sampleformat, page.bitspersample) in ((_SIGNED, 16), (_SIGNED, 32), (_FLOAT, 32)):
        is_native = page.compression == _RAW or page.parent.byteorder == "<"
        is_kept = is_native and (page.photometric, page.samplesperpixel, page.planarconfig) == (1, 1, 1)
    else:
        is_kept = (
            page.sampleformat == _UNSIGNED
            and _meaning(page) == page.photometric
            and not (page.photometric == PALETTE and 0 < _colour_map(page).max() < 256)
            and _opened_if_right(page, data) is not None
        )
    if not is_kept:
        lost = "16-bit colour" if page.bitspersample == 16 and page.samplesperpixel > 1 else "pixels"
        raise TFDataError(f"re-encoding would lose this TIFF's {lost}: it has {described(page)}")


def _meaning(page: Any) -> int:
    """The photometric meaning. Only a fax that states none is white at zero, as in libtiff."""
    if _PHOTOMETRIC_TAG not in page.tags and page.bitspersample != 1 and page.compression != _OLD_JPEG:
        return BLACK_IS_ZERO
    return BLACK_IS_ZERO if (page.photometric, page.samplesperpixel) == (YCBCR, 1) else int(page.photometric)


def _bands(page: Any) -> int:
    """How many bands there are beside the alpha at their end."""
    alphas = 0
    while alphas < len(page.extrasamples) and page.extrasamples[-1 - alphas] in (_PREMULTIPLIED, _ALPHA):
        alphas += 1
    return max(1, int(page.samplesperpixel) - alphas)


def _check_features(page: Any, meaning: int, indices: bool) -> None:
    bits, bands, colours = page.bitspersample, _bands(page), _COLOUR_BANDS.get(meaning, 0)
    is_grey = meaning in (WHITE_IS_ZERO, BLACK_IS_ZERO)
    if not colours or (meaning in (YCBCR, LAB) and bits != 8):
        raise TFDataError(f"this TIFF's colour space cannot be decoded: it has {described(page)}")
    if meaning == INKS and page.tags.valueof(_INK_SET_TAG, 1) != 1:
        raise TFDataError(f"this TIFF has inks other than CMYK; {_READ_IT_YOURSELF}")
    if not isinstance(bits, int) or page.dtype is None:
        raise TFDataError(f"this TIFF's depth cannot be decoded: it has {described(page)}")
    if page.imagedepth != 1:
        raise TFDataError(f"this TIFF is a volume of {page.imagedepth} slices; {_READ_IT_YOURSELF}")
    if (is_grey and bands not in (1, 3)) or bands < colours or page.samplesperpixel > _MOST_BANDS:
        count = bands if is_grey else page.samplesperpixel
        raise TFDataError(f"this TIFF has {count} bands, which make no one picture; {_READ_IT_YOURSELF}")
    if page.dtype.kind not in "biu" or (not indices and (page.dtype.kind == "i" or bits > 16)):
        numbers = {"u": "integers", "i": "signed integers", "f": "floats"}.get(page.dtype.kind, "numbers")
        raise TFDataError(
            f"this TIFF holds {bits}-bit {numbers}, which have no black and white; {_READ_IT_YOURSELF}"
        )
    if indices and (colours > 1 or (is_grey and bands > 1)):
        raise TFDataError('this TIFF is in colour and has no palette indices; use mode="RGB"')
    note(
        "TIFFs with bands beside their colours and alpha, which were left out",
        not is_grey and bands > colours,
    )


def _check_whole(page: Any, size: int) -> None:
    """The libraries make up the pixels of a strip or tile that is not there."""
    if page.compression == _OLD_JPEG:
        return
    try:
        expected, offsets, counts = np.prod(page.chunked), page.dataoffsets, page.databytecounts
        # Some writers overstate the length of raw data, and a cut in that does not pass unseen.
        end = max(offsets if page.compression == _RAW else map(sum, zip(offsets, counts)), default=0)
        if page.tilewidth * page.tilelength > max(_LARGEST_TILE, 4 * page.imagewidth * page.imagelength):
            raise ValueError(f"it claims tiles of {page.tilelength:,} × {page.tilewidth:,} pixels")
    except Exception as error:
        raise TFDataError(f"the TIFF header is damaged: {error}") from error
    if len(offsets) < expected:
        raise TFDataError(f"the TIFF is damaged: it lists {len(offsets)} of its {expected} strips or tiles")
    if 0 in offsets or (len(counts) > 1 and 0 in counts):
        raise TFDataError(
            f"this TIFF is sparse or unfinished, with empty strips or tiles; {_READ_IT_YOURSELF}"
        )
    if end > size and len(counts) == len(offsets) and page.tags.valueof(279, page.tags.valueof(325)):
        raise TFDataError(f"the TIFF is cut short: it has {size:,} bytes, and its pixels reach {end:,}")


def _libtiff_reads(page: Any, compressions: set[int]) -> bool:
    # libtiff ignores a predictor under PackBits.
    return page.compression in compressions and (page.compression != _PACKBITS or page.predictor == 1)


def _opened_if_right(page: Any, data: Encoded) -> Any:
    """A Pillow image that is not loaded yet, if Pillow reads this layout right."""
    import PIL

    is_recent = int(PIL.__version__.split(".")[0]) >= 13
    if (page.parent.is_bigtiff and page.parent.byteorder == ">") or (
        page.compression == _ZSTD and not is_recent
    ):
        return None
    bits, samples, meaning = page.bitspersample, page.samplesperpixel, page.photometric
    colours, is_raw = _COLOUR_BANDS.get(meaning, 0), page.compression == _RAW
    if page.planarconfig == 2 and is_raw:
        is_right = bits == 8 and meaning in (RGB, INKS) and samples == colours and page.fillorder == 1
    elif samples == 1:
        is_right = bits in (1, 2, 4, 8) or (bits, meaning, page.sampleformat) == (
            16,
            BLACK_IS_ZERO,
            _UNSIGNED,
        )
    elif colours == 1:
        is_right = bits == 8 and page.extrasamples == (_ALPHA,)
    elif page.planarconfig == 2:
        extras = page.extrasamples
        is_known = extras in ((), (_PREMULTIPLIED,), (_ALPHA,)) or (is_recent and not any(extras))
        is_right = bits == 8 and is_known and samples == colours + len(extras) and meaning != LAB
    else:
        is_right = bits == 8 and not (meaning == YCBCR and is_raw)
    if is_right and _libtiff_reads(page, _PILLOW_COMPRESSIONS):
        # Which of these layouts Pillow knows depends on its version.
        with suppress(TFDataError):
            return open_with_pillow(data, "TIFF")
    return None


def _read_by_pillow(page: Any, image: Any) -> Array:
    """RGB if there are several colours, and else the stored samples without alpha."""
    with image:
        # Pillow also heeds an orientation in the XMP metadata.
        orientation = image.getexif().get(ORIENTATION_TAG)
        load(image)
        if image.mode in ("LA", "PA"):
            image = image.getchannel(0)
        elif image.mode in ("RGBA", "RGBX", "CMYK", "LAB"):
            image = image.convert("RGB")
        samples = _turned_back(np.atleast_3d(image), orientation)
    if samples.shape[2] > 1 or page.photometric == PALETTE:
        return samples
    top = 2**page.bitspersample - 1
    if page.bitspersample in (2, 4):
        samples = samples // (255 // top)
    samples = samples.astype(np.uint8 if page.bitspersample == 1 else page.dtype, copy=False)
    return top - samples if page.photometric == WHITE_IS_ZERO else samples


def _is_for_opencv(page: Any) -> bool:
    """Whether OpenCV reads this layout right, and tifffile only slowly or with imagecodecs."""
    bits, samples, meaning = page.bitspersample, page.samplesperpixel, page.photometric
    is_packed = bits in (10, 12, 14)
    if meaning not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) or _PHOTOMETRIC_TAG not in page.tags:
        return False
    if bits == 8:
        # Here it applies the alpha and the photometric meaning, and turns each tile on its own.
        is_right = (meaning, samples) in ((BLACK_IS_ZERO, 1), (RGB, 3)) and not page.is_tiled
    else:
        is_colour = page.planarconfig == 1 and samples in (3, 4) and _bands(page) >= 3
        keeps_alpha = meaning == RGB or _PREMULTIPLIED not in page.extrasamples
        is_right = (is_packed or bits in (16, 32)) and (samples == 1 or (is_colour and keeps_alpha))
    is_needed = is_packed or page.compression in (_LZW, _PACKBITS)
    return is_right and is_needed and _libtiff_reads(page, _OPENCV_COMPRESSIONS)


def _read_by_opencv(page: Any, data: Encoded) -> Array:
    """The stored samples, but RGB for YCbCr."""
    import cv2

    # Unless it is asked for colour, it mixes plain bands into one.
    has_plain_bands = page.samplesperpixel > 1 and page.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH if has_plain_bands else cv2.IMREAD_UNCHANGED
    samples = None
    with suppress(cv2.error):
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if samples is None or samples.dtype != page.dtype:
        raise TFDataError(f"the TIFF is damaged, or beyond OpenCV: it has {described(page)}")
    if samples.ndim == 3:
        samples = cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
    if page.bitspersample in (10, 12, 14):
        samples >>= 16 - page.bitspersample
    return _turned_back(np.atleast_3d(samples), page.tags.valueof(ORIENTATION_TAG))


def _turned_back(pixels: Array, orientation: Any) -> Array:
    """Pillow and OpenCV turn a TIFF upright unasked. 6 and 8 undo each other, and the rest themselves."""
    turn = valid_orientation(orientation)
    return (
        pixels if turn == 1 else view(upright_view(pixels.shape, {6: 8, 8: 6}.get(turn, turn)), pixels, None)
    )


def _read_by_tifffile(page: Any) -> Array:
    try:
        planes = page.asarray(squeeze=False, maxworkers=1)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) or "imagecodecs' package" in str(error):
            raise TFDataError(
                f"a TIFF of {described(page)} needs imagecodecs; install tfdata's 'tiff' extra"
            ) from error
        if isinstance(error, NotImplementedError) or any(
            words in str(error) for words in ("not supported", "not a known")
        ):
            raise TFDataError(f"a TIFF of {described(page)} cannot be decoded: {error}") from error
        raise TFDataError(f"the TIFF is damaged or cut short: {error}") from error
    samples: Array = planes[0, 0] if len(planes) == 1 else np.moveaxis(planes[:, 0, ..., 0], 0, -1)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _raw_ycbcr(page: Any, data: Encoded) -> Array:
    """Pillow heeds the tags on subsampling and levels only in compressed files."""
    if page.compression != _RAW or page.samplesperpixel != 3:
        raise TFDataError(f"this TIFF's colour space cannot be decoded: it has {described(page)}")
    has_full_levels = page.tags.valueof(_LEVELS_TAG, _FULL_LEVELS) == _FULL_LEVELS
    if has_full_levels and page.subsampling == (1, 1) and _LUMA_WEIGHTS_TAG not in page.tags:
        return _converted("YCbCr", _read_by_tifffile(page))
    return _read_by_opencv(page, data)


def _converted(space: str, samples: Array) -> Array:
    from PIL import Image

    return np.asarray(Image.frombytes(space, samples.shape[1::-1], samples.tobytes()).convert("RGB"))


def _colours(page: Any, meaning: int, samples: Array) -> Array:
    if meaning == PALETTE:
        colours = _colour_map(page)
        if samples[..., 0].max() >= len(colours):
            raise TFDataError("the TIFF is damaged: its palette is too short")
        # The colours should have 16 bits, but some writers give them 8.
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8).take(samples[..., 0], 0)
    count = _bands(page) if meaning in (WHITE_IS_ZERO, BLACK_IS_ZERO) else _COLOUR_BANDS[meaning]
    samples = _in_full_range(samples, page.bitspersample)
    colours, top = samples[..., :count], np.iinfo(samples.dtype).max
    if _PREMULTIPLIED in page.extrasamples and samples.shape[2] == page.samplesperpixel:
        alpha = samples[..., page.extrasamples.index(_PREMULTIPLIED) - len(page.extrasamples), None]
        colours = np.minimum(colours * np.uint32(top) // np.maximum(alpha, 1), top).astype(samples.dtype)
    if meaning == LAB:
        return _converted("LAB", colours)
    if meaning == INKS:
        light = ~colours[..., :3] * (~colours[..., 3:]).astype(np.uint32)
        colours = ((light + top // 2) // top).astype(samples.dtype)
    return ~colours if meaning == WHITE_IS_ZERO else colours


def _colour_map(page: Any) -> Array:
    if page.colormap is None or np.ndim(page.colormap) != 2:
        raise TFDataError("the TIFF is damaged: its palette is missing")
    return np.transpose(page.colormap)


def _in_full_range(samples: Array, bits: int) -> Array:
    top, full = 2**bits - 1, np.iinfo(samples.dtype).max
    if top == full:
        return samples
    levels: Array = ((np.arange(top + 1) * full + top // 2) // top).astype(samples.dtype)
    return levels.take(samples, mode="clip")
