"""A TIFF gives the right pixels, or a refusal that names the feature."""

import io
import pickle
import struct
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.image.files import assert_within, decoded, encoded
from tests.image.tiffs import Layout, layouts, upright, written
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import Pipeline, TFDataError, image
from tfdata.core.notes import collecting_notes
from tfdata.transform import SampleF

pytest.importorskip("imagecodecs", "2026.3.6", reason="needs an imagecodecs that packs samples")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

PHOTO = picture(32, 48)
DEEP = PHOTO.astype(np.uint16) * 256 + PHOTO[::-1]
GREY = PHOTO[..., :1]
DECODERS = {
    (mode, dtype): image.Decode(mode, dtype=dtype)
    for mode in ("RGB", "BGR", "GRAY", "INDEX")
    for dtype in ("uint8", "uint16")
}


def with_tag(data, code, value):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        tiff.pages[0].tags[code].overwrite(value)
    return file.getvalue()


def without_tag(data, code):
    """The tag becomes a private one."""
    at = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[code].offset
    return data[:at] + struct.pack("<H", 65100) + data[at + 2 :]


def some_layouts(count):
    every, draws = list(layouts()), np.random.default_rng(0)
    for n in draws.permutation(len(every))[:count]:
        yield every[n]._replace(bigtiff=draws.random() < 0.2, orientation=max(1, int(draws.integers(-4, 9))))


def assert_decodes(layout, mode, dtype, data, samples):
    top, rgb = np.iinfo(dtype).max, layout.rgb(samples)
    if mode == "INDEX" and (layout.colours > 1 or samples.max() > top):
        with pytest.raises(TFDataError, match=r'mode="RGB"|dtype="uint16"'):
            DECODERS[mode, dtype](data)
        return
    levels = {"RGB": rgb, "BGR": rgb[..., ::-1], "GRAY": rgb @ [[0.299], [0.587], [0.114]]}
    expected = samples[..., :1] if mode == "INDEX" else levels[mode] * top
    is_coarse = layout.bits <= 8 or layout.photometric == "palette" or 1 in layout.extras
    # OpenCV's weights of the luma have 14 bits.
    tolerance = 0 if mode == "INDEX" else 1.6 * top / 255 if is_coarse else 1 if top == 255 else 3
    found = DECODERS[mode, dtype](data)
    assert found.dtype == dtype and found.shape == upright(expected, layout.orientation).shape, layout
    assert np.abs(found - upright(expected.astype(float), layout.orientation)).max() <= tolerance, (
        layout,
        mode,
    )


def test_layouts_in_every_mode_and_dtype():
    for n, layout in enumerate(some_layouts(400)):
        samples = layout.samples()
        data = layout.file(samples)
        for mode, dtype in list(DECODERS)[n % 2 :: 2]:
            assert_decodes(layout, mode, dtype, data, samples)


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("planar", [False, True])
def test_16_bits_are_kept_exactly_plain_and_fused(photometric, compression, planar):
    data = written(DEEP, photometric, planar, compression=compression, extratags=[(274, "H", 1, 6)])
    assert_within(image.Decode(dtype="uint16", exif=False)(data), DEEP, 0)
    chain = [image.Decode(dtype="uint16"), image.CropRoi((3, 5, 20, 9))]
    assert_within(run(chain, {"image": data})["image"], np.rot90(DEEP, -1)[5:14, 3:23], 0)


def test_without_imagecodecs_the_pixels_are_the_same_or_the_extra_is_asked_for():
    usual = [
        *(Layout("rgb", (), bits, compression=("lzw", 2)) for bits in (8, 16)),
        *(Layout("minisblack", extras, 16, compression=("lzw", 2)) for extras in ((), (0, 0))),
        *(Layout("minisblack", (), bits) for bits in (1, 4, 12)),
        Layout("rgb", (), 16, planar=True, compression=("zlib", 2)),
    ]
    files = [layout.file(layout.samples()) for layout in [*usual, *some_layouts(100)]]
    program = """
import pickle, sys
sys.modules["imagecodecs"] = None
from tfdata import TFDataError, image
assert "tifffile" not in sys.modules
def outcome(file):
    try:
        return image.Decode(dtype="uint16")(file)
    except TFDataError as error:
        return str(error)
pickle.dump([outcome(file) for file in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(files), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    outcomes = pickle.loads(done.stdout)
    assert {type(outcome) for outcome in outcomes[: len(usual)]} == {np.ndarray}
    assert str in map(type, outcomes)
    for file, outcome in zip(files, outcomes, strict=True):
        with_the_extra = DECODERS["RGB", "uint16"](file)
        if isinstance(outcome, str):
            assert "install tfdata's 'tiff' extra" in outcome and "compression" in outcome
        else:
            assert_within(outcome, with_the_extra, 0)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", name) for name in ("group3", "group4", "tiff_ccitt")]
    + [(mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")]
    + [(mode, name) for mode in ("P", "PA", "LA", "CMYK", "LAB") for name in ("raw", "tiff_lzw")],
)
def test_what_pillow_writes(mode, compression):
    source = Image.fromarray(PHOTO)
    source = source.quantize().convert(mode) if mode == "PA" else source.convert(mode)
    data = encoded(source, "TIFF", compression=compression)
    assert_within(image.Decode()(data), decoded(data), 0)
    assert_within(image.Decode("GRAY")(data), np.atleast_3d(Image.fromarray(decoded(data)).convert("L")), 0)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_ycbcr_and_lab(compression, planar, tile, orientation):
    options = {"compression": compression, "tile": tile, "extratags": [(274, "H", 1, orientation)]}
    ycbcr = np.asarray(Image.fromarray(PHOTO).convert("YCbCr"))
    data = written(ycbcr, "ycbcr", planar, subsampling=(1, 1), **options)
    assert_within(image.Decode()(data), upright(PHOTO, orientation), 3)
    lab = Image.fromarray(PHOTO).convert("LAB")
    data = written(tifffile.imread(io.BytesIO(encoded(lab, "TIFF"))), "cielab", planar, **options)
    assert_within(image.Decode()(data), upright(np.asarray(lab.convert("RGB")), orientation), 0)


def test_raw_ycbcr_heeds_its_subsampling_and_levels():
    red = written(np.full((16, 16, 3), (81, 90, 240), np.uint8), "ycbcr", subsampling=(1, 1))
    video_levels = with_tag(red, 532, (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1))
    assert_within(image.Decode()(video_levels), np.full((16, 16, 3), (255, 0, 0)), 2)
    # Each unit is four lumas, and one of each chroma.
    units = np.resize(np.uint8([10, 20, 30, 40, 128, 128]), (16, 16, 3))
    subsampled = with_tag(written(units, "ycbcr", subsampling=(1, 1)), 530, (2, 2))
    assert_within(image.Decode("GRAY")(subsampled)[..., 0], np.tile([[10, 20], [30, 40]], (8, 8)), 0)


@pytest.mark.parametrize("compression", ["jpeg", "webp", "png", "jpeg2000"])
def test_tiles_that_are_images(compression):
    data = written(PHOTO, "rgb", compression=compression, tile=(16, 16))
    assert_within(image.Decode()(data), tifffile.imread(io.BytesIO(data)), 2)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("byteorder", "<>")
def test_any_integers_are_indices(dtype, compression, byteorder):
    labels, options = (GREY // 2).astype(dtype), {"compression": compression, "byteorder": byteorder}
    assert_within(image.Decode("INDEX")(written(labels, **options)), labels, 0)
    with pytest.raises(TFDataError, match="beyond uint16"):
        image.Decode("INDEX")(written(~labels, **options))


@pytest.mark.parametrize(
    ("samples", "options", "feature"),
    [
        (GREY.astype(np.int8), {}, "8-bit signed integers"),
        (PHOTO.astype(np.int16), {"photometric": "rgb"}, "16-bit signed integers"),
        (GREY.astype(np.uint32), {}, "32-bit integers"),
        (GREY.astype(np.float16), {}, "16-bit floats"),
        (PHOTO.astype(np.float64), {"photometric": "rgb", "planar": True}, "64-bit floats"),
        (PHOTO[..., :2], {}, "2 bands"),
        (DEEP[..., [0, 1, 2, 0]], {"extrasamples": (0, 0, 0)}, "4 bands"),
        (GREY.repeat(13, 2), {"planar": True, "compression": "zlib"}, "13 bands"),
        (GREY.repeat(4, 2), {"photometric": "separated", "extratags": [(332, "H", 1, 2)]}, "inks other"),
    ],
)
def test_what_is_no_picture_is_refused_by_name_and_the_advice_reads_it(samples, options, feature):
    data = written(samples, **options)
    with pytest.raises(TFDataError, match=f"{feature}.*tifffile.imread") as caught:
        image.Decode()(data)
    assert "damaged" not in str(caught.value)

    def read(sample):
        return {"image": tifffile.imread(io.BytesIO(sample["image"]))}

    (sample,) = Pipeline.from_samples([{"image": data}]).transform(SampleF(read))
    stored = samples.transpose(2, 0, 1) if options.get("planar") else samples.squeeze()
    assert_within(sample["image"], stored, 0)


def test_other_features_are_refused_by_name():
    volume = io.BytesIO()
    tifffile.imwrite(volume, GREY[None, ..., 0].repeat(2, 0), volumetric=True, tile=(16, 16))
    strips = written(GREY, rowsperstrip=16)
    for data, feature in [
        (written(DEEP, "cielab"), "16 bits, photometric CIELAB"),
        (written(GREY, "cfa"), "photometric CFA"),
        (with_tag(written(PHOTO, "rgb"), 258, (8, 8, 16)), r"\(8, 8, 16\) bits"),
        (with_tag(written(GREY), 259, 12345), "compression 12345 cannot be decoded"),
        (with_tag(written(GREY), 259, 34661), "compression JBIG cannot be decoded"),
        (with_tag(written(GREY, tile=(16, 16)), 322, 2**24), "claims tiles"),
        (volume.getvalue(), "volume of 2 slices"),
        (with_tag(with_tag(strips, 273, (0, 0)), 279, (0, 0)), "sparse"),
    ]:
        with pytest.raises(TFDataError, match=feature):
            image.Decode()(data)


def test_the_liberties_that_writers_take():
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="3"/></x:xmpmeta>'
    one_plane = with_tag(encoded(DEEP[..., :1], "TIFF"), 284, 2)
    for data, expected in [
        (written(GREY, "palette", colormap=colours), colours.T[GREY[..., 0]]),
        (written(PHOTO, "rgb", extratags=[(700, "B", len(xmp), xmp)]), PHOTO),
        (without_tag(written(GREY), 262), GREY.repeat(3, 2)),
        (without_tag(written(PHOTO, "rgb"), 279), PHOTO),
        (without_tag(written(PHOTO, "rgb", compression="lzw"), 279), PHOTO),
        (with_tag(written(PHOTO, "rgb"), 279, 10**4), PHOTO),
        (without_tag(written(PHOTO[..., [0, 1, 2, 0]], "rgb", True, compression="lzw"), 338), PHOTO),
        (one_plane, np.round(DEEP[..., :1] / 257).repeat(3, 2)),
    ]:
        assert_within(image.Decode()(data), expected, 0)


def test_pages_and_bands_that_are_left_out_are_counted():
    pages, notes = io.BytesIO(), Counter()
    tifffile.imwrite(pages, np.stack([DEEP, ~DEEP]), photometric="rgb")
    with collecting_notes(notes):
        for data in (
            pages.getvalue(),
            written(DEEP[..., [0, 1, 2, 0]], "rgb", extrasamples=[0]),
            written(DEEP),
        ):
            assert_within(image.Decode(dtype="uint16")(data), DEEP, 0)
    assert [count for what, count in notes.items() if "frames" in what or "bands" in what] == [1, 1]


@pytest.mark.parametrize(
    "data",
    [
        *(layout.file(layout.samples(17, 6)) for layout in some_layouts(12)),
        # libtiff puts the tags last.
        encoded(Image.fromarray(PHOTO[:6, :6]).quantize(), "TIFF", compression="tiff_lzw"),
        encoded(PHOTO[:16, :8], "TIFF", compression="jpeg"),
        encoded(PHOTO[:6, :6], "TIFF", compression="tiff_adobe_deflate", strip_size=40),
    ],
    ids=lambda data: len(data),
)
def test_a_cut_file_is_an_error_or_whole(data):
    chain = [image.Decode(), image.CropRoi((0, 0, 2, 2))]
    whole = run(chain, {"image": data})["image"]
    for length in [*range(0, len(data), len(data) // 30), *range(len(data) - 12, len(data))]:
        try:
            run(chain, {"image": data[:length]})
        except TFDataError:
            continue
        assert_within(image.Decode()(data[:length]), image.Decode()(data), 0)
        assert_within(run(chain, {"image": data[:length]})["image"], whole, 0)


def test_a_tiff_that_lists_too_few_strips_is_damaged():
    with pytest.raises(TFDataError, match="lists 4 of its 8 strips"):
        image.Decode()(with_tag(written(PHOTO, "rgb", rowsperstrip=8), 257, 64))


def test_pillows_limit_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(TFDataError, match=r"is over PIL\.Image\.MAX_IMAGE_PIXELS"):
        image.Decode()(written(PHOTO, "rgb"))


def test_reencoding_keeps_the_picture_or_refuses():
    kept = 0
    for layout in some_layouts(150):
        data = layout.file(layout.samples(1, 1).repeat(16, 0).repeat(16, 1))
        try:
            smaller = run([image.Reencode(8)], {"image": data})["image"]
        except TFDataError as error:
            assert "re-encoding would lose" in str(error), layout
            continue
        kept += 1
        assert_within(image.Decode()(smaller), image.Decode()(data)[:8, :8], 2)
    assert kept > 20
