"""JPEGs and PNGs whose flaws cost no pixels are read, and those flaws hide no loss."""

import re
import struct
import zlib
from collections import Counter
from itertools import pairwise

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tests.image.files import assert_within, decoded, encoded
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import Sample, TFDataError, image
from tfdata.core.notes import collecting_notes
from tfdata.layouts.pictures import encoded_image, is_plain_jpeg

PHOTO = picture(40, 56)
LARGE = picture(240, 321)
"""Enough bytes for the decoder of windows to be tried first."""
JPEGS = {
    "baseline": encoded(LARGE, quality=90),
    "restarts": encoded(LARGE, quality=90, restart_marker_rows=1),
    "grey restarts": encoded(PHOTO[..., 0], quality=90, restart_marker_blocks=2),
    "CMYK restarts": encoded(Image.fromarray(PHOTO).convert("CMYK"), quality=90, restart_marker_rows=1),
    "progressive": encoded(PHOTO, quality=90, progressive=True),
    "progressive restarts": encoded(PHOTO, quality=90, progressive=True, restart_marker_rows=2),
}
PADDINGS = {"fill": b"\xff" * 3, "zeros": bytes(20), "junk": b"what a camera left here"}


def markers(jpeg):
    return [found.start() for found in re.finditer(rb"\xff[\xc0-\xfe]", jpeg)]


def padded(jpeg, padding, places):
    bounds = [0, *places, len(jpeg)]
    return padding.join(jpeg[start:end] for start, end in pairwise(bounds))


def cropped(data, roi, mode="RGB"):
    return run([image.Decode(mode), image.CropRoi(roi)], {"image": data})["image"]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("name", JPEGS)
def test_padding_before_any_marker(name, padding):
    jpeg, whole = JPEGS[name], decoded(JPEGS[name])
    places = markers(jpeg)[2:]
    for at in places:
        data = padded(jpeg, PADDINGS[padding], [at])
        assert_within(image.Decode()(data), whole, "CMYK" in name)
        assert_within(cropped(data, (3, 20, 40, 18)), whole[20:38, 3:43], "CMYK" in name)
    everywhere = padded(jpeg, PADDINGS[padding], places)
    for decode in image.Decode("BGR"), image.Decode("GRAY", dtype="uint16"), image.Decode(max_size=30):
        for data in everywhere, everywhere[:-2], everywhere + jpeg:
            assert_within(decode(data), decode(jpeg), 0)


def test_padding_among_the_pixels_is_counted_since_damage_can_look_the_same():
    jpeg, notes = JPEGS["grey restarts"], Counter()
    with collecting_notes(notes):
        image.Decode()(padded(jpeg, bytes(20), markers(jpeg)[-3:-2]))
    assert ["padding" in what for what in notes] == [True]


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_without_its_end_marker_is_whole_but_any_shorter_one_is_cut(name):
    jpeg = JPEGS[name]
    for ending in b"", b"\xff", bytes(100):
        assert_within(image.Decode()(jpeg[:-2] + ending), decoded(jpeg), "CMYK" in name)
    for source in jpeg, padded(jpeg, bytes(20), markers(jpeg)[2:-1]):
        between_markers = {at + step for at in markers(source)[:-1] for step in (0, 2, 5)}
        for length in {*between_markers, *range(0, len(source) - 5, len(source) // 20), len(source) - 5}:
            with pytest.raises(TFDataError):
                cropped(source[:length], (0, 0, 20, 4))


@pytest.mark.parametrize("name", JPEGS)
def test_a_download_that_broke_off_in_a_file_of_zeros(name):
    for share in 0.7, 0.9, 0.98:
        with pytest.raises(TFDataError, match="cut short"):
            cropped(JPEGS[name][: int(len(JPEGS[name]) * share)] + bytes(50_000), (0, 0, 20, 4))


@pytest.mark.parametrize("name", ["restarts", "grey restarts", "CMYK restarts"])
def test_padding_hides_no_later_loss(name):
    jpeg = JPEGS[name]
    data = padded(jpeg, bytes(20), [jpeg.index(b"\xff\xd0")])
    restarts = [at for at in markers(data) if 0xD0 <= data[at + 1] <= 0xD7]
    holes = [(at, len(data) - 2) for at in restarts] + [(at - 12, at) for at in restarts[1:]]
    holes += [pair for gap in (1, 8) for pair in zip(restarts, restarts[gap:])]
    for start, end in holes:
        with pytest.raises(TFDataError, match="damaged or cut short"):
            image.Decode()(data[:start] + data[end:])


@pytest.mark.parametrize("name", ["baseline", "progressive"])
def test_the_layouts_add_the_end_marker_that_tensorflow_needs_only_to_a_whole_file(name):
    jpeg = JPEGS[name]
    assert encoded_image(Sample(image=jpeg[:-2]))[0] == jpeg
    for data in jpeg, jpeg + b"appended", jpeg[:-100]:
        assert encoded_image(Sample(image=data))[0] == data


def test_what_cameras_put_in_and_after_a_jpeg():
    jpeg = JPEGS["baseline"]
    pair = encoded(LARGE, "MPO", quality=90, save_all=True, append_images=[Image.fromarray(PHOTO)])
    without_codes = jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]
    lone_markers = jpeg[:2] + b"\xff\xd0\xff\x01" + jpeg[2:]
    for data in pair, pair[:-100], without_codes, lone_markers, jpeg + b"ftypmp42" + jpeg[:900]:
        assert_within(image.Decode()(data), decoded(jpeg), 0)
        assert_within(cropped(data, (3, 20, 40, 18)), decoded(jpeg)[20:38, 3:43], 0)


@pytest.mark.parametrize(
    ("offset", "value", "feature"), [(1, 0xC5, "hierarchical"), (4, 12, "has 12"), (9, 2, "2 components")]
)
def test_other_kinds_of_jpeg_are_refused_by_name(offset, value, feature):
    data = bytearray(JPEGS["baseline"])
    data[data.index(b"\xff\xc0") + offset] = value
    with pytest.raises(TFDataError, match=feature):
        image.Decode()(data)


def chunk(name, body, checksum=None):
    return (
        struct.pack(">I4s", len(body), name) + body + struct.pack(">I", checksum or zlib.crc32(name + body))
    )


@pytest.mark.parametrize("name", ["grey restarts", "progressive"])
def test_any_length_of_a_segment_gives_pixels_or_an_error_of_ours(name):
    jpeg, refused = JPEGS[name], 0
    for marker in re.finditer(rb"\xff[\xc0-\xcf\xda-\xfe]", jpeg):
        for length in [*range(18), 2**16 - 1]:
            data = jpeg[: marker.end()] + length.to_bytes(2) + jpeg[marker.end() + 2 :]
            try:
                assert image.Decode()(data).shape == PHOTO.shape
            except TFDataError:
                refused += 1
    assert refused > 50


BULK = zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))
METADATA = {
    "large profile": chunk(b"iCCP", b"printer\0\0" + BULK),
    "large text": chunk(b"zTXt", b"Raw profile type 8bim\0\0" + BULK),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + BULK),
    "bad checksum": chunk(b"tEXt", b"Title\0edited in place", checksum=1),
    "short chunk": chunk(b"pHYs", b"\0"),
}
DEEP = PHOTO.astype(np.uint16) * 256 + PHOTO[::-1]
PALETTED = Image.fromarray(PHOTO).quantize(9)
PNGS = {
    "RGB": (encoded(PHOTO, "PNG"), "RGB", "uint8", PHOTO),
    "deep": (cv2.imencode(".png", DEEP)[1].tobytes(), "BGR", "uint16", DEEP),
    "palette": (encoded(PALETTED, "PNG"), "INDEX", "uint8", np.atleast_3d(PALETTED)),
}


@pytest.mark.parametrize("name", PNGS)
def test_a_pngs_metadata_and_end_do_not_matter(name):
    png, mode, dtype, expected = PNGS[name]
    decode = image.Decode(mode, dtype=dtype)
    files = [png[:at] + extra + png[at:] for extra in METADATA.values() for at in (33, -12)]
    files += [png[:-12], png[:-5], png + b"appended", png[:-12] + METADATA["large text"][:50]]
    for data in files:
        assert_within(decode(data), expected, 0)
    for length in range(0, len(png) - 30, 61):
        with pytest.raises(TFDataError):
            decode(png[:length])
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20


def test_a_png_with_large_metadata_is_reencoded():
    png = encoded(PHOTO, "PNG")
    smaller, expected = (
        run([image.Reencode(20)], {"image": data})["image"]
        for data in (png[:33] + METADATA["large profile"] + png[33:], png)
    )
    assert smaller == expected != png


def test_an_orientation_after_a_pngs_pixels():
    png, exif = encoded(PHOTO, "PNG"), Image.Exif()
    exif[0x0112] = 6
    data = png[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + png[-12:]
    assert_within(image.Decode()(data), np.rot90(PHOTO, -1), 0)


@pytest.mark.parametrize("default_image", [False, True])
def test_an_animated_png_gives_its_first_picture(default_image):
    later = [Image.fromarray(~PHOTO), Image.fromarray(PHOTO // 2)]
    data = encoded(PHOTO, "PNG", save_all=True, append_images=later, default_image=default_image)
    with collecting_notes(notes := Counter()):
        assert_within(image.Decode()(data), PHOTO, 0)
    assert ["several frames" in what for what in notes] == [True]


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_the_indices_of_shallow_grey_are_its_stored_values(bits):
    values = PHOTO[..., :1] >> 8 - bits
    rows = np.packbits(np.unpackbits(values, axis=2)[..., -bits:].reshape(40, -1), axis=1)
    header = chunk(b"IHDR", struct.pack(">IIB4x", 56, 40, bits))
    data = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)])))
    assert_within(image.Decode("INDEX")(data), values, 0)
    assert_within(image.Decode("GRAY")(data), values * (255 // (2**bits - 1)), 0)


def test_the_indices_of_a_pgm_are_its_stored_values():
    for top, dtype in (20, "u1"), (254, "u1"), (1000, ">u2"), (65534, ">u2"):
        values = np.arange(top + 1).astype(dtype)
        data = b"P5 %d 1 %d\n" % (top + 1, top) + values.tobytes()
        assert_within(image.Decode("INDEX", dtype="uint16")(data).ravel(), values, 0)


def test_a_png_whose_rows_are_missing_or_changed_is_damaged():
    start = encoded(PHOTO, "PNG")[:33]
    rows = np.pad(PHOTO.reshape(40, -1), [(0, 0), (1, 0)])
    with pytest.raises(TFDataError, match="ends before its pixels"):
        image.Decode()(start + chunk(b"IDAT", zlib.compress(rows[:30])))
    stream = zlib.compress(rows, 0)
    pixels, checksum = chunk(b"IDAT", stream[:-4]), chunk(b"IDAT", stream[-4:])
    assert_within(image.Decode()(start + pixels[:-4] + bytes(4) + checksum), PHOTO, 0)
    with pytest.raises(TFDataError, match="damaged"):
        image.Decode()(start + pixels[:500] + bytes([pixels[500] ^ 128]) + pixels[501:] + checksum)


@pytest.mark.parametrize("size", [(1, 9), (9, 1), (8, 8), (41, 3), (5, 30)])
def test_an_interlaced_png_needs_every_row_of_every_pass(size):
    pixels = picture(*size) | 1
    passes = [pixels[::8, ::8], pixels[::8, 4::8], pixels[4::8, ::4], pixels[::4, 2::4]]
    passes += [pixels[2::4, ::2], pixels[::2, 1::2], pixels[1::2]]
    rows = [b"\0" + row.tobytes() for each in passes for row in each if row.size]
    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBB2xB", *size[::-1], 8, 2, 1))
    assert_within(image.Decode()(start + chunk(b"IDAT", zlib.compress(b"".join(rows)))), pixels, 0)
    for count in range(len(rows)):
        with pytest.raises(TFDataError, match="damaged or cut short"):
            image.Decode()(start + chunk(b"IDAT", zlib.compress(b"".join(rows[:count]))))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_lossless_jpeg(channels):
    pixels = np.ascontiguousarray(PHOTO[..., :channels])
    data = pytest.importorskip("imagecodecs").jpeg8_encode(pixels.squeeze(), lossless=True)
    assert not is_plain_jpeg(encoded_image(Sample(image=data))[1])
    assert_within(image.Decode("BGR")(data), np.broadcast_to(pixels, PHOTO.shape)[..., ::-1], 0)
    assert_within(image.Decode("GRAY")(data), decoded(encoded(pixels, "PNG"), "L"), 0)
    assert_within(image.Decode(max_size=28)(data), image.Decode(max_size=28)(encoded(pixels, "PNG")), 1)
