import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.image.files import assert_within, decoded, encoded, opened
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import TFDataError, UsageError, image
from tfdata.transform import SampleTransformer

PHOTO = picture(60, 90)


def reencoded(data, **options):
    return image.Reencode(**options).transform_sample({"file": data})["file"]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("operator", [image.Encode("png"), image.Encode("WebP", lossless=True)], ids=str)
def test_lossless_formats(operator, channels):
    pixels = picture(20, 30, channels) | 1
    data = operator(pixels)
    assert opened(data).format == operator.format.upper()
    assert_within(decoded(data, {1: "L", 3: "RGB", 4: "RGBA"}[channels]), pixels, 0)


@pytest.mark.parametrize("subsampling", ["420", "422", "444"])
@pytest.mark.parametrize("quality", [30, 90])
def test_jpeg_is_pillows(quality, subsampling):
    expected = encoded(PHOTO, quality=quality, subsampling=":".join(subsampling))
    assert_within(decoded(image.Encode("jpg", quality, subsampling=subsampling)(PHOTO)), decoded(expected), 0)


def test_webp_quality():
    low, high = (image.Encode("webp", quality)(PHOTO) for quality in (10, 95))
    assert len(low) < len(high) / 2 and np.abs(decoded(high) - PHOTO.astype(int)).mean() < 5


def test_png_keeps_16_bits():
    deep = np.random.default_rng(0).integers(0, 65536, (9, 7, 3), np.uint16)
    assert_within(image.Decode(dtype="uint16")(image.Encode("png")(deep)), deep, 0)


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_bgr_planes_and_normalisation_are_undone(format):
    chain = [image.Decode("BGR", layout="CHW"), image.Normalize(100, (50, 60, 70)), image.Encode(format)]
    assert run(chain, {"image": encoded(PHOTO, "PNG")})["image"] == image.Encode(format)(PHOTO)


def test_what_a_format_cannot_hold_is_refused():
    with pytest.raises(TFDataError, match="fourth channel"):
        image.Encode()(picture(8, 8, 4))
    with pytest.raises(TFDataError, match="at most 16,383"):
        image.Encode("webp")(np.zeros((1, 16_384), np.uint8))
    with pytest.raises(UsageError, match="values of a mask"):
        run([image.Masks(), image.Encode(key="mask")], {"image": PHOTO, "mask": PHOTO[..., 0]})


@pytest.mark.parametrize("orientation", [None, 6])
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {}),
        ("PNG", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("TIFF", {}),
        ("BMP", {}),
        ("PPM", {}),
    ],
)
def test_reencode_keeps_the_format_and_the_picture(format, options, orientation):
    data = encoded(PHOTO, format, orientation, **options)
    smaller = opened(reencoded(data, size=40))
    assert smaller.format == format
    upright = ImageOps.exif_transpose(opened(data))
    expected = np.asarray(upright.resize([side * 2 // 3 for side in upright.size], Image.Resampling.BILINEAR))
    error = np.abs(np.asarray(ImageOps.exif_transpose(smaller)) - expected.astype(int)).mean()
    assert error < (0.3 if options or format not in ("JPEG", "WEBP") else 7)


def test_reencode_touches_only_what_it_must():
    jpeg, png = encoded(PHOTO, quality=95), encoded(PHOTO, "PNG")
    sample = {
        "__key__": "a",
        "jpg": jpeg,
        "png": png,
        "frames": [jpeg, b"no"],
        "cls": b"7",
        "txt": b"BM is text",
    }
    assert image.Reencode(size=60).transform_sample(sample) == sample
    (after,) = SampleTransformer([sample], image.Reencode(quality=30))
    assert after == sample | {"jpg": after["jpg"], "frames": [after["jpg"], b"no"]}
    assert len(after["jpg"]) < len(jpeg) / 2
    assert opened(reencoded(encoded(PHOTO[..., :1]), size=30)).mode == "L"


@pytest.mark.parametrize(
    ("mode", "format"),
    [("P", "PNG"), ("P", "GIF"), ("L", "PNG"), ("RGB", "PNG"), ("RGBA", "PNG"), ("I;16", "PNG")],
)
def test_reencode_never_mixes_the_values_of_a_mask(mode, format):
    mask = Image.fromarray(PHOTO[..., 0] // 100 * 100).convert(mode)
    smaller = opened(reencoded(encoded(mask, format, optimize=False), size=25))
    assert smaller.size == (38, 25) and (smaller.mode == mode or format == "GIF")
    assert set(np.unique(smaller)) == set(np.unique(mask))


def test_reencode_moves_declared_annotations():
    sample = {"image": encoded(PHOTO), "boxes": [[10, 20, 30, 40]], "mask": PHOTO[..., 0]}
    (after,) = SampleTransformer([sample], image.Boxes(), image.Masks(), image.Reencode(30))
    assert after["boxes"].tolist() == [[5, 10, 15, 20]]
    assert after["mask"].shape == image.Decode()(after["image"]).shape[:2] == (30, 45)


def test_reencode_refuses_to_lose_anything():
    animation = encoded(PHOTO, "GIF", save_all=True, append_images=[Image.fromarray(PHOTO[::-1])])
    deep = cv2.imencode(".png", PHOTO.astype(np.uint16))[1].tobytes()
    for data, cause in [(animation, "later frames"), (deep, "16-bit"), (encoded(PHOTO)[:900], "cut short")]:
        with pytest.raises(TFDataError, match=f"field 'file'.*{cause}"):
            reencoded(data, size=30)
    for options in ({}, {"size": 0}, {"quality": 101}):
        with pytest.raises(UsageError):
            image.Reencode(**options)
