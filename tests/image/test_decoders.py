import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from tests.image.files import assert_within, decoded, encoded, opened
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import Pipeline, Sample, Skip, TFDataError, UsageError, image
from tfdata.operators import Entry

PHOTO = picture(75, 107)
LARGE = picture(240, 321)
"""Enough bytes for the decoder of windows to be tried first."""
JPEG = encoded(PHOTO, quality=90)
KINDS_OF_JPEG = [
    {"subsampling": "4:4:4"},
    {"subsampling": "4:2:2"},
    {"subsampling": "4:2:0"},
    {"subsampling": "4:2:0", "restart_marker_blocks": 3},
    {"subsampling": "4:2:0", "progressive": True},
    {"keep_rgb": True},
]


@pytest.mark.parametrize(
    ("format", "options"),
    [("JPEG", each) for each in KINDS_OF_JPEG]
    + [(f, {}) for f in ("PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")],
)
def test_decodes_by_content_as_pillow_does(format, options):
    data = encoded(PHOTO, format, **options)
    sample = run([image.Decode(key="JPEG")], {"JPEG": data})
    assert list(sample) == ["image"]
    assert_within(sample["image"], decoded(data), 0)
    assert_within(image.Decode("BGR")(data), decoded(data)[..., ::-1], 0)
    assert_within(image.Decode(layout="CHW")(data), decoded(data).transpose(2, 0, 1), 0)
    luma = opened(data)
    luma.draft("L", None)
    assert_within(image.Decode("GRAY")(data), np.atleast_3d(luma.convert("L")))


def test_decodes_photographs_as_pillow_does(public_data):
    for path in sorted((public_data / "coco" / "images").iterdir()):
        data = path.read_bytes()
        assert np.array_equal(image.Decode()(data), decoded(data)), path.name


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_grey_files_give_the_channels_of_the_mode(format):
    data = encoded(PHOTO[..., :1], format)
    assert_within(image.Decode()(data), decoded(data, "L").repeat(3, axis=2), 0)
    assert_within(image.Decode("GRAY")(data), decoded(data, "L"), 0)


def test_rare_chroma_sampling():
    names = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440
    files = [cv2.imencode(".jpg", LARGE, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, n])[1].tobytes() for n in names]
    # Four units of three blocks, declared to be three units in which the second component has two.
    nameless = bytearray(encoded(PHOTO[:8, :32], keep_rgb=True))
    frame = nameless.index(b"\xff\xc0")
    nameless[frame + 8], nameless[frame + 14] = 48, 0x21
    for data in [*files, nameless]:
        assert_within(image.Decode()(data), decoded(data), 0)
    assert image.Decode(max_size=24)(nameless).shape == (4, 24, 3)


def _with_adobe_transform(jpeg, transform):
    at = jpeg.index(b"Adobe") + 11
    return jpeg[:at] + bytes([transform]) + jpeg[at + 1 :]


@pytest.mark.parametrize("stored", ["CMYK", "YCCK"])
def test_cmyk_and_ycck_give_the_right_colours(stored):
    black = np.full((*PHOTO.shape[:2], 1), 51, np.uint8)
    if stored == "CMYK":
        planes = 255 - PHOTO
    else:
        # Pillow inverts what it writes, as Adobe does, and YCCK is the YCbCr of the inverse of that.
        planes = 255 - np.asarray(Image.fromarray(255 - PHOTO).convert("YCbCr"))
    inks = Image.frombytes("CMYK", PHOTO.shape[1::-1], np.dstack([planes, black]).tobytes())
    data = _with_adobe_transform(encoded(inks, quality=100), 0 if stored == "CMYK" else 2)
    assert_within(image.Decode()(data), PHOTO * 0.8, 6)
    assert_within(image.Decode()(data), decoded(data))
    assert_within(image.Decode("BGR")(data), decoded(data)[..., ::-1])
    assert_within(image.Decode("GRAY")(data), decoded(data, "L"))
    assert_within(
        run([image.Decode(), image.CropRoi((5, 9, 20, 21))], {"image": data})["image"],
        decoded(data)[9:30, 5:25],
    )


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [(".png", 1), (".png", 3), (".png", 4), (".tiff", 1), (".tiff", 3), (".pgm", 1), (".ppm", 3)],
)
def test_16_bits_are_scaled_or_kept(suffix, channels):
    values = np.array([[0, 256, 32768, 65535]], np.uint16)[..., None]
    data = cv2.imencode(suffix, values.repeat(channels, axis=2))[1].tobytes()
    assert image.Decode()(data).tolist() == [[[level] * 3 for level in (0, 1, 128, 255)]]
    assert_within(image.Decode(dtype="uint16")(data), values.repeat(3, axis=2), 0)
    assert_within(image.Decode("GRAY", dtype="uint16")(data), values, 0)


def test_16_bit_colour_keeps_its_channel_order():
    data = cv2.imencode(".png", np.array([[[3, 2, 1]]], np.uint16))[1].tobytes()
    assert image.Decode(dtype="uint16")(data).tolist() == [[[1, 2, 3]]]
    assert image.Decode("BGR", dtype="uint16")(data).tolist() == [[[3, 2, 1]]]


def test_numbers_without_levels_are_refused():
    with pytest.raises(TFDataError, match="no black and white"):
        image.Decode()(encoded(np.ones((4, 4), np.float32), "TIFF"))


@pytest.mark.filterwarnings("error")
def test_alpha_is_dropped_and_a_palette_gives_colours_or_indices():
    rgba = np.dstack([PHOTO, PHOTO[..., 0] // 128 * 255])
    assert_within(image.Decode()(encoded(rgba, "PNG")), PHOTO, 0)
    indices, colours = PHOTO[..., 0] // 86, np.array([[9, 8, 7], [200, 0, 0], [0, 0, 250]], np.uint8)
    paletted = Image.fromarray(indices)
    paletted.putpalette(colours.tobytes())
    data = encoded(paletted, "PNG", transparency=b"\x00\x80\xff")
    assert_within(image.Decode()(data), colours[indices], 0)
    assert_within(image.Decode("INDEX")(data), indices[..., None], 0)
    with pytest.raises(TFDataError, match="no palette indices"):
        image.Decode("INDEX")(encoded(PHOTO, "PNG"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientations_come_upright_plain_and_fused(format, orientation):
    data = encoded(PHOTO, format, orientation)
    upright = np.asarray(ImageOps.exif_transpose(opened(data)))
    assert_within(image.Decode()(data), upright, 0)
    assert_within(image.Decode(exif=False)(data), decoded(encoded(PHOTO, format)), 0)
    chain = [image.CropRoi((7, 11, 40, 30)), image.Resize((20, 25)), image.Flip(1)]
    assert_within(
        run([image.Decode(), *chain], {"image": data})["image"], run(chain, {"image": upright})["image"]
    )


@pytest.mark.parametrize("options", KINDS_OF_JPEG)
@pytest.mark.parametrize("roi", [(0, 0, 20, 4), (50, 30, 9, 9), (80, 70, 999, 999)])
@pytest.mark.parametrize("pixels", [PHOTO, LARGE], ids=["small", "large"])
def test_a_cut_jpeg_is_an_error_wherever_the_crop_falls(pixels, options, roi):
    data = encoded(pixels, quality=90, **options)
    with pytest.raises(TFDataError, match="cut short") as caught:
        run([image.Decode(), image.CropRoi(roi)], {"__key__": "cat", "image": data[: len(data) * 6 // 10]})
    assert (caught.value.key, caught.value.field) == ("cat", "image")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_anywhere_is_an_error_or_whole(format):
    data = encoded(PHOTO[:20, :20], format)
    for length in [*range(40), *range(40, len(data), 13)]:
        try:
            pixels = image.Decode()(data[:length])
        except TFDataError:
            continue
        assert_within(pixels, decoded(data), 0)


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "it is empty"), (b"<!DOCTYPE html>404", "<!DOCTYPE html>")]
)
def test_what_is_no_image_is_named(data, cause):
    with pytest.raises(TFDataError, match=cause):
        image.Decode()(data)


def test_batches_stay_full_under_skip():
    files = [JPEG, JPEG[:1500], JPEG, b"", JPEG, b"<html>", JPEG] * 2
    samples = [{"__key__": str(n), "image": data} for n, data in enumerate(files)]
    plan = Pipeline.from_samples(samples).transform(image.Decode(), image.RandomResizedCrop(8)).batch(4)
    skip = Skip()
    with plan.run(on_error=skip) as batches:
        assert [batch["image"].shape for batch in batches] == [(4, 8, 8, 3)] * 2
    assert [error.key for error in skip.errors] == ["1", "3", "5", "8", "10", "12"]


def _flawed(jpeg):
    scan, tables = jpeg.index(b"\xff\xda"), jpeg.index(b"\xff\xdb")
    yield jpeg + b"bytes that a camera appended"
    yield jpeg[:-2] + b"\0" * 40 + jpeg[-2:]
    yield jpeg[:tables] + b"stray" + jpeg[tables:]
    yield (
        jpeg[:2] + b"\xff\xe0\x00\x10JFIF\0\x02\x01\0\0\x01\0\x01\0\0" + jpeg[2:] if b"JFIF" in jpeg else jpeg
    )
    yield jpeg[:tables] + b"\xff\xe2\x00\x12ICC_PROFILE\0\x05\x01ab" + jpeg[tables:]
    if b"\xff\xc2" not in jpeg[:scan]:
        yield jpeg[:-2]
        yield jpeg[: scan + 11] + b"\0\0\0" + jpeg[scan + 14 :]


@pytest.mark.parametrize("options", KINDS_OF_JPEG)
@pytest.mark.parametrize("pixels", [PHOTO, LARGE], ids=["small", "large"])
def test_harmless_flaws_pass_and_hide_no_damage(pixels, options):
    jpeg = encoded(pixels, quality=90, **options)
    for data in _flawed(jpeg):
        assert_within(image.Decode()(data), decoded(jpeg), 0)
        assert_within(
            run([image.Decode(), image.CropRoi((3, 5, 29, 9))], {"image": data})["image"],
            decoded(jpeg)[5:14, 3:32],
            0,
        )
        for ending in (b"", b"\xff\xd9"):
            with pytest.raises(TFDataError, match="cut short"):
                image.Decode()(data[: len(data) * 6 // 10] + ending)


def _claiming_60_000(format):
    data = bytearray(encoded(PHOTO, format))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    elif format == "PNG":
        struct.pack_into(">II", data, 16, 60_000, 60_000)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into("<II", data, 18, 60_000, 60_000)
    return data


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_a_huge_header_is_refused_by_an_adjustable_limit(format):
    settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    with pytest.raises(TFDataError, match="60,000 × 60,000 pixels, over max_pixels=268,435,456"):
        image.Decode()(_claiming_60_000(format))
    with pytest.raises(TFDataError, match="max_pixels=8,024"):
        image.Decode(max_pixels=8024)(encoded(PHOTO, format))
    assert image.Decode(max_pixels=8025)(encoded(PHOTO, format)).shape == PHOTO.shape
    assert settings == (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((108, 192), {"max_size": 100}, (54, 96)),
        ((108, 192), {"max_size": (41, 500)}, (41, 72)),
        ((30, 40), {"max_size": 100}, (30, 40)),
        ((30, 40), {"max_size": 100, "enlarge": True}, (60, 80)),
        ((30, 40), {"max_size": 50, "enlarge": True}, (38, 50)),
        ((100, 400), {"max_size": 20}, (5, 20)),
        ((1, 1), {"max_size": 20}, (1, 1)),
        ((2, 3), {"max_size": 2}, (2, 2)),
    ],
)
def test_size_policies(format, size, options, expected):
    data = encoded(picture(*size), format)
    pixels = image.Decode(**options)(data)
    assert pixels.shape == (*expected, 3)
    assert np.abs(pixels.mean((0, 1)) - decoded(data).mean((0, 1))).max() < 8


@pytest.mark.parametrize("divisor", [2, 4, 8])
def test_a_jpeg_shrinks_inside_the_decoder_as_in_pillow(divisor):
    data = encoded(picture(80, 112))
    draft = opened(data)
    draft.draft("RGB", (112 // divisor, 80 // divisor))
    assert_within(image.Decode(max_size=112 // divisor)(data), np.asarray(draft), 0)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("largest", [(32, 32), (32, 32), (32, 32), (64, 32), (32, 64)]),
        ("commonest", [(32, 32)] * 3 + [(32, 16), (16, 32)]),
    ],
)
def test_size_policies_from_a_scan(policy, expected):
    sizes = [(32, 32), (16, 16), (32, 32), (64, 32), (32, 64)]
    samples = [{"image": encoded(picture(*size))} for size in sizes] + [{"image": b"broken"}]
    decode = image.Decode(max_size=policy, enlarge=True)
    if policy == "largest":
        expected[0] = expected[2] = (64, 64)
    with Pipeline.from_samples(samples).transform(decode).run(on_error=Skip()) as results:
        assert [sample["image"].shape[:2] for sample in results] == expected
    with pytest.raises(UsageError, match="after_scan"):
        decode(JPEG)


@pytest.mark.parametrize("kind", [image.DecodeRandomCrop, image.DecodeSlice])
def test_a_random_crop_is_a_slice_of_the_whole(kind):
    decoder, whole, corners = kind(), decoded(JPEG), set()
    for seed in range(40):
        window = decoder(JPEG, seed=seed)
        height, width, _ = window.shape
        assert decoder.aspect[0] - 0.02 <= width / height <= decoder.aspect[1] + 0.02
        assert height * width >= 0.075 * 75 * 107
        top, left = np.unravel_index(
            cv2.matchTemplate(whole, window, cv2.TM_SQDIFF).argmin(), (76 - height, 108 - width)
        )
        assert_within(window, whole[top : top + height, left : left + width], 0)
        corners.add((top, left))
    assert len(corners) > 30


def test_a_given_window_replaces_the_random_one_and_is_scaled_not_cut():
    decoder = image.DecodeRandomCrop(window_fraction=Entry("window"))
    assert_within(decoder(JPEG, window=[0.25, 0.2, 0.5, 0.4]), decoded(JPEG)[15:45, 27:81], 0)
    scaled = image.DecodeSlice(window_fraction=Entry("window"), max_size=27)(
        JPEG, window=[0.25, 0.2, 0.5, 0.4]
    )
    assert_within(scaled, image.Resize((15, 27))(decoded(JPEG)[15:45, 27:81]))


def test_raw_pixels():
    assert_within(image.DecodeRaw((75, 107))(PHOTO.tobytes()), PHOTO, 0)
    sample = Sample(image=PHOTO.tobytes(), h=75, w=[107])
    planar = run([image.DecodeRaw((Entry("h"), Entry("w")), layout="CHW"), image.Flip(1)], sample)
    assert_within(planar["image"], PHOTO.reshape(3, 75, 107)[..., ::-1], 0)
    with pytest.raises(TFDataError, match="24,075 bytes, but there are 24,074"):
        image.DecodeRaw((75, 107))(PHOTO.tobytes()[1:])


def test_bytes_and_arrays_in_the_wrong_place_get_advice():
    with pytest.raises(TFDataError, match="put a Decode first"):
        image.Resize(8)(JPEG)
    with pytest.raises(TFDataError, match="decoded already"):
        image.Decode()(PHOTO)
