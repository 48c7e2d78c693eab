"""What a TIFF's tags say of its first page, as tifffile reads them."""

import io
import struct
from typing import Any

from tfdata.core.errors import TFDataError

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, INKS, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
"""Photometric meanings."""
_LAYOUT_TAGS = {258, 273, 279, 320, 324, 325, 338, 339, 347, 529, 532}
"""Those that the pixels depend on, and whose values may lie elsewhere in the file."""


def first_page(data: bytes | bytearray | memoryview) -> Any:
    """A `tifffile.TiffPage`, none of whose pixels are read yet."""
    import tifffile

    try:
        # tifffile would walk through all the pages of these microscopes' files.
        file = tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
        page = file.pages.first
        # tifffile passes over a tag that it cannot read, which would leave its default in force.
        (count,) = struct.unpack_from(file.tiff.tagnoformat, data, page.offset)
        first, step = page.offset + file.tiff.tagnosize, file.tiff.tagsize
        listed = {struct.unpack_from(file.byteorder + "H", data, first + n * step)[0] for n in range(count)}
        if lost := [code for code in listed & _LAYOUT_TAGS if code not in page.tags]:
            raise ValueError(f"the value of tag {min(lost)} is missing")
        if not all(isinstance(n, int) and n > 0 for n in (*page.shaped, page.samplesperpixel)):
            raise ValueError("it gives no size")
        if not all(isinstance(n, int) for n in (page.photometric, page.compression, *page.extrasamples)):
            raise ValueError("a tag is not of its type")
    except MemoryError:
        raise
    except Exception as error:
        cause = "it has no page" if isinstance(error, IndexError) else error
        raise TFDataError(f"the TIFF header is damaged or cut short: {cause}") from error
    return page


def name_of(value: Any) -> str:
    """The name of a tag's value, or its number if it has none."""
    return str(getattr(value, "name", value))


def described(page: Any) -> str:
    bands = "1 band" if page.samplesperpixel == 1 else f"{page.samplesperpixel} bands"
    order = ", plane by plane" if page.planarconfig == 2 else ""
    return (
        f"{bands} of {page.bitspersample} bits{order}, photometric {name_of(page.photometric)}, "
        f"compression {name_of(page.compression)}"
    )
