"""What an encoded image says of itself, read without decoding it."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from tfdata.core.errors import TFDataError, shown
from tfdata.kernels.tiff import first_page

Encoded = bytes | bytearray | memoryview

# Only these readers are tried: Pillow's own search includes formats that start other programs.
_PILLOW_READERS = {name.upper(): name for name in ("Jpeg", "Png", "WebP", "Bmp", "Tiff", "Gif", "Ppm")}
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_PPM_TOP = re.compile(rb"P[2356](?:(?:\s|#.*\n)+(\d+)){3}\s")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
START_OF_SCAN, END_OF_IMAGE, _RESTART_INTERVAL, _APP1 = 0xDA, 0xD9, 0xDD, 0xE1
_WITHOUT_A_LENGTH = frozenset([0x00, 0xFF, 0x01, *range(0xD0, 0xD8)])
"""What may follow 0xFF and start no segment: data, padding, and the markers that stand alone."""
_AFTER_A_SCAN = re.compile(rb"\xff[^\x00\xff\x01\xd0-\xd7]")
LOSSLESS = 0xC3
"""The frame marker of such a JPEG."""
ORIENTATION_TAG = 0x0112
END_OF_PNG = b"\0\0\0\0IEND\xaeB`\x82"
END_OF_JPEG = b"\xff\xd9"
_unpack_frame = struct.Struct(">BHHB").unpack_from
_unpack_chunk = struct.Struct(">I4s").unpack_from


class JpegFrame(NamedTuple):
    marker: int
    """0xC0 for baseline, 0xC1 for extended sequential, 0xC2 for progressive, and so on."""
    precision: int
    components: int
    sampling: bytes
    """For each component, 16 * horizontal + vertical sampling factor: 4:2:0 is 0x22, 0x11, 0x11."""
    height_offset: int
    """Where the two bytes of the height stand in the file."""
    single_scan: bool
    """Whether the file is sequential with all components in one scan, so that rows come in order."""
    restarts: int
    """The units of blocks from one restart marker to the next, or 0."""
    ends_properly: bool
    """Whether the last bytes are the end-of-image marker. If not, only strict decoding can tell a file
    that was cut short from one with bytes appended."""


class ImageHeader(NamedTuple):
    format: str
    """One of JPEG, PNG, WEBP, BMP, TIFF, GIF and PPM."""
    height: int
    width: int
    """As stored, before the orientation is applied."""
    orientation: int
    """The EXIF orientation, from 1 (upright) to 8."""
    jpeg: JpegFrame | None = None

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def image_format(data: Encoded) -> str | None:
    """The format that `data` starts like, if it is one that can be decoded."""
    start = bytes(data[:18])
    if start.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if start.startswith(b"\x89PNG\r\n\x1a\n"):
        return "PNG"
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "WEBP"
    if start.startswith((b"GIF87a", b"GIF89a")):
        return "GIF"
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "TIFF"
    if start.startswith(b"BM") and int.from_bytes(start[14:18], "little") in _BMP_HEADER_SIZES:
        return "BMP"
    if start[:1] == b"P" and b"1" <= start[1:2] <= b"6" and start[2:3].isspace():
        return "PPM" if start[3:].lstrip()[:1] in b"#0123456789" else None
    return None


def read_header(data: Encoded) -> ImageHeader:
    if data[:3] == b"\xff\xd8\xff":
        try:
            return _jpeg_header(data)
        except (IndexError, struct.error) as error:
            raise TFDataError("the JPEG is cut short inside its header") from error
    kind = image_format(data)
    if kind is None:
        found = f"it starts with {shown(bytes(data[:24]))}" if len(data) else "it is empty"
        raise TFDataError(f"not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image: {found}")
    if kind == "PNG":
        return _png_header(data)
    if kind == "TIFF":
        page = first_page(data)
        orientation = valid_orientation(page.tags.valueof(ORIENTATION_TAG))
        return ImageHeader(kind, page.imagelength, page.imagewidth, orientation)
    with open_with_pillow(data, kind) as image:
        return ImageHeader(kind, image.height, image.width, _orientation(image.info.get("exif", b"")))


def open_with_pillow(data: Encoded, kind: str) -> Any:
    """A Pillow image that is not loaded yet. Unlike `Image.open`, this applies no global size limit."""
    name = _PILLOW_READERS[kind]
    reader = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    try:
        return reader(io.BytesIO(data))
    except MemoryError:
        raise
    except Exception as error:
        raise TFDataError(f"the {kind} header is damaged or cut short: {error}") from error


def has_deep_colour(data: Encoded, kind: str) -> bool:
    """Whether the file has several channels of 16 bits."""
    if kind == "PNG":
        return data[24] == 16 and data[25] != 0
    if kind != "TIFF":
        return data[:2] == b"P6" and top_level(data, kind) == 65535
    page = first_page(data)
    return bool(page.samplesperpixel > 1 and page.bitspersample == 16)


def top_level(data: Encoded, kind: str) -> int | None:
    """The stored value of white in a PPM or a grey PNG."""
    if kind == "PNG":
        return 2 ** int(data[24]) - 1 if data[25] == 0 else None
    found = _PPM_TOP.match(data)
    return int(found[1]) if found else None


def png_chunks(data: Encoded) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and end of each chunk before IEND. The last may reach past the end of the data."""
    start = 8
    while start + 8 <= len(data):
        length, name = _unpack_chunk(data, start)
        if name == b"IEND" or not name.isalpha():
            return
        yield name, start, start + 12 + length
        start += 12 + length


def _png_header(data: Encoded) -> ImageHeader:
    if data[12:16] == b"CgBI":
        raise TFDataError("this PNG is in Apple's CgBI form, which cannot be decoded")
    if data[12:16] != b"IHDR" or data[29:33] != zlib.crc32(data[12:29]).to_bytes(4, "big"):
        raise TFDataError("the PNG header is damaged or cut short")
    width, height = struct.unpack_from(">II", data, 16)
    if not height or not width:
        raise TFDataError(f"the PNG header gives a size of {height} × {width}")
    # Some writers put it after the pixels.
    exif = next((data[start + 8 : end - 4] for name, start, end in png_chunks(data) if name == b"eXIf"), b"")
    return ImageHeader("PNG", height, width, _orientation(exif))


def jpeg_segments(data: Encoded) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to and with the header of the first scan."""
    start, marker = 2, 0
    while marker != START_OF_SCAN:
        # Like libjpeg, pass over stray bytes and padding between segments.
        if data[start] != 0xFF or (marker := data[start + 1]) in _WITHOUT_A_LENGTH:
            start += 1
        elif marker == END_OF_IMAGE:
            raise TFDataError("the JPEG has no picture in it")
        else:
            end = start + 2 + (data[start + 2] << 8 | data[start + 3])
            yield marker, start, end
            start = end


def later_jpeg_segments(data: Encoded, start: int) -> Iterator[tuple[int, int, int]]:
    """As `jpeg_segments`, from the data of a scan at `start` up to and with any end marker."""
    while found := _AFTER_A_SCAN.search(data, start):
        at, marker = found.start(), found[0][1]
        if marker == END_OF_IMAGE:
            yield marker, at, at + 2
            return
        start = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        yield marker, at, start


def _jpeg_header(data: Encoded) -> ImageHeader:
    orientation, restarts, frame_at = 0, 0, 0
    for marker, position, end in jpeg_segments(data):
        if marker in _FRAME_MARKERS:
            frame_at = frame_at or position
        elif marker == _RESTART_INTERVAL:
            restarts = data[position + 4] << 8 | data[position + 5]
        elif marker == _APP1 and not orientation and data[position + 4 : position + 10] == b"Exif\0\0":
            orientation = _orientation(data[position + 10 : end])
    if not frame_at:
        raise TFDataError("the JPEG has no picture in it")
    precision, height, width, components = _unpack_frame(data, frame_at + 4)
    if not height or not width:
        raise TFDataError(f"the JPEG header gives a size of {height} × {width}")
    kind = data[frame_at + 1]
    frame = JpegFrame(
        kind,
        precision,
        components,
        bytes(data[frame_at + 11 : frame_at + 10 + 3 * components])[::3],
        frame_at + 5,
        kind <= 0xC1 and data[position + 4] == components,
        restarts,
        data[-2:] == END_OF_JPEG,
    )
    return ImageHeader("JPEG", height, width, orientation or 1, frame)


def _orientation(tiff: Encoded) -> int:
    """The orientation in an EXIF block. Viewers show a picture with a damaged block as stored; so do we."""
    if not tiff:
        return 1
    tiff = tiff[6:] if tiff[:6] == b"Exif\0\0" else tiff
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return valid_orientation(value)
    except struct.error:
        pass
    return 1


def valid_orientation(value: Any) -> int:
    return int(value) if value in range(1, 9) else 1
