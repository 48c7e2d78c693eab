"""Which decoder gets which file, and that damage never passes for a picture."""

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from tests.gpu.comparing import assert_devices_agree, run_chunk
from tests.image.files import assert_within, decoded, encoded, opened
from tests.image.tiffs import written
from tests.operators.case import picture
from tfdata import image
from tfdata.core.errors import TFDataError, UsageError
from tfdata.kernels.cuda.backend import CPU_FRACTION_VARIABLE, KERNEL_FRACTION_VARIABLE
from tfdata.operators.parameters import Entry

PIXELS = picture(203, 301)
JPEG = encoded(PIXELS, quality=92)
LARGE = (picture(900, 1100) // 2 + np.random.default_rng(0).integers(0, 60, (900, 1100, 3))).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(96, 160, (500, 700, 3), np.uint8)
SCAN = JPEG.index(b"\xff\xda") + 14


def with_one_pair_of_tables(grey):
    """Three blocks of a grey file make a unit of a colour one that is a third as wide."""
    file = encoded(128 + grey[:896, :1080] // 16 - 8, quality=100)
    frame, scan = file.index(b"\xff\xc0"), file.index(b"\xff\xda")
    size = file[frame + 4 : frame + 7] + (360).to_bytes(2, "big")
    return b"".join(
        [
            file[:frame] + b"\xff\xc0\x00\x11" + size + b"\x03\x01\x11\x00\x02\x11\x00\x03\x11\x00",
            file[frame + 13 : scan] + b"\xff\xda\x00\x0c\x03\x01\x00\x02\x00\x03\x00",
            file[scan + 7 :],
        ]
    )


FOR_THE_GPU = {
    **{
        name: simplejpeg.encode_jpeg(PIXELS, 90, colorsubsampling=name)
        for name in ("444", "422", "420", "440")
    },
    "grey": encoded(PIXELS[..., 0]),
    "optimised tables": encoded(PIXELS, optimize=True),
    "quality 100": encoded(PIXELS, quality=100, subsampling=0),
    "quality 3": encoded(PIXELS, quality=3),
    "noise": encoded(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8), quality=98),
    "flat": encoded(np.full((700, 900), 90, np.uint8), optimize=True),
    "restart each unit": encoded(PIXELS, restart_marker_blocks=1),
    "restart each row": encoded(PIXELS, restart_marker_rows=1),
    "restart unevenly": encoded(PIXELS, restart_marker_blocks=7),
    "a JPEG inside a comment": encoded(PIXELS, comment=encoded(PIXELS[:9, :9])),
    "many sections": encoded(LARGE, quality=97, subsampling=2),
    "many sections, with restarts": encoded(LARGE, quality=95, restart_marker_rows=9),
    "grey, with restarts": encoded(PIXELS[..., 0], restart_marker_blocks=5),
    "slow to fall into step": encoded(NOISE, quality=99, subsampling=2),
    "a flat half": encoded(np.where(np.arange(900)[:, None, None] < 450, 255, LARGE).astype(np.uint8)),
    "one pair of tables": with_one_pair_of_tables(LARGE[..., 1]),
    "smallest": encoded(PIXELS[:16, :17]),
}
FOR_THE_CPU = {
    "progressive": encoded(PIXELS, progressive=True),
    "CMYK": encoded(Image.fromarray(PIXELS).convert("CMYK")),
    "stored as RGB": encoded(PIXELS, keep_rgb=True),
    "411": simplejpeg.encode_jpeg(PIXELS, 90, colorsubsampling="411"),
    "bytes after the end": JPEG + b"\0\0\0",
    "bytes before the end": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "1 × 1": encoded(PIXELS[:1, :1]),
    "1 × 5000": encoded(picture(1, 5000)),
    "too wide": encoded(picture(16, 16_400)),
    "RGBA": encoded(picture(30, 40, 4), "PNG"),
    "palette": encoded(Image.fromarray(PIXELS).quantize(16), "PNG", transparency=3),
    **{name: encoded(PIXELS, name) for name in ("PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")},
}
DAMAGED = {
    "cut to 60%": JPEG[: len(JPEG) * 6 // 10],
    "cut, with an end marker": JPEG[: len(JPEG) * 6 // 10] + JPEG[-2:],
    "a hole": JPEG[: SCAN + 2000] + JPEG[SCAN + 6000 :],
    "no scan": JPEG[:SCAN] + JPEG[-2:],
    "empty": b"",
    "HTML": b"<!doctype html><title>404</title>",
    "60,000 × 60,000": JPEG.replace(b"\x08\x00\xcb\x01\x2d", b"\x08\xea\x60\xea\x60"),
    "a PNG cut short": FOR_THE_CPU["PNG"][:9000],
}


def is_real(gpu):
    return gpu.runtime.__module__.startswith("tfdata")


def samples_of(files):
    return [{"__key__": f"k{n}", "image": file} for n, file in enumerate(files)]


@pytest.mark.parametrize("name", FOR_THE_GPU)
def test_the_gpu_decodes_plain_jpegs(gpu, name):
    (outcome,) = run_chunk([image.Decode()], samples_of([FOR_THE_GPU[name]]), "cuda:0")
    assert gpu.decoded_images == 1
    assert_within(outcome["image"], decoded(FOR_THE_GPU[name]), 0)


def test_the_cpu_decodes_the_rest(gpu):
    outcomes = assert_devices_agree([image.Decode()], samples_of(FOR_THE_CPU.values()), tolerance=0)
    assert gpu.decoded_images == 0
    for outcome, file in zip(outcomes, FOR_THE_CPU.values()):
        assert_within(outcome["image"], decoded(file), 2)


@pytest.mark.parametrize("mode", ["RGB", "BGR", "GRAY"])
def test_windows_of_a_mixed_chunk_match_the_cpu(gpu, mode):
    files = [*FOR_THE_GPU.values(), *FOR_THE_CPU.values()][::-1]
    assert_devices_agree([image.DecodeRandomCrop(mode)], samples_of(files * 2), tolerance=0)


@pytest.mark.parametrize("sampling", ["444", "422", "420", "440"])
def test_no_window_shows_anything_of_the_images_before_it(gpu, sampling):
    draws, samples = np.random.default_rng(1), []
    for _ in range(1500 if is_real(gpu) else 60):
        height, width = draws.integers(16, 100, 2).tolist()
        noise = draws.integers(0, 256, (height, width, 3), np.uint8)
        (top, bottom), (left, right) = (
            np.sort(draws.integers(-9, n + 9, 2).clip(0, n - 1)) for n in (height, width)
        )
        file = simplejpeg.encode_jpeg(noise, 90, colorsubsampling=sampling)
        samples.append({"image": file, "roi": [left, top, right, bottom]})
    chain = [image.Decode(), image.CropRoi(Entry("roi"), "ltrb")]
    first, again = assert_devices_agree(chain, samples, tolerance=0), run_chunk(chain, samples[:49], "cuda:0")
    assert gpu.decoded_images == len(samples) + 49
    assert all(np.array_equal(a["image"], b["image"]) for a, b in zip(first, again))


def test_deep_pngs_palettes_and_scaled_decoding(gpu):
    deep = encoded(np.array([[0, 256, 32768, 65535]], np.uint16), "PNG")
    for dtype, expected in (("uint8", [0, 1, 128, 255]), ("uint16", [0, 256, 32768, 65535])):
        (outcome,) = run_chunk([image.Decode("GRAY", dtype=dtype)], samples_of([deep]), "cuda:0")
        assert outcome["image"].ravel().tolist() == expected
    assert_devices_agree([image.Decode("INDEX")], samples_of([FOR_THE_CPU["palette"]]), tolerance=0)
    assert_devices_agree([image.Decode(max_size=80), image.Convert(layout="CHW")], samples_of([JPEG]))


def test_flawed_jpegs_and_odd_tiffs_give_the_cpus_pixels(gpu):
    restarts, progressive = FOR_THE_GPU["restart each row"], FOR_THE_CPU["progressive"]
    at, deep = restarts.index(b"\xff\xd3"), PIXELS.astype(np.uint16) * 257
    files = {
        **{restarts[:at] + padding + restarts[at:]: restarts for padding in (b"\xff", bytes(20), b"junk")},
        progressive[:-2]: progressive,
        written(deep, "rgb", planar=True): FOR_THE_CPU["PNG"],
        written(deep): FOR_THE_CPU["PNG"],
    }
    for outcome, sound in zip(run_chunk([image.Decode()], samples_of(files), "cuda:0"), files.values()):
        assert_within(outcome["image"], decoded(sound), 0)
    cut = restarts[:at] + bytes(20) + restarts[-2:]
    for mode in ("RGB", "BGR", "GRAY"):
        outcomes = assert_devices_agree(
            [image.DecodeRandomCrop(mode)], samples_of([*files, cut]), tolerance=0
        )
        assert [isinstance(outcome, TFDataError) for outcome in outcomes] == [False] * len(files) + [True]


def test_every_exif_orientation_comes_out_upright(gpu):
    files = [encoded(PIXELS, orientation=orientation, subsampling=0) for orientation in range(1, 9)]
    outcomes = run_chunk([image.Decode(), image.CropRoi((20, 30, 90, 70))], samples_of(files), "cuda:0")
    for outcome, file in zip(outcomes, files):
        assert_within(outcome["image"], np.asarray(ImageOps.exif_transpose(opened(file)))[30:100, 20:110], 2)


def test_a_damaged_file_is_an_error_with_its_key_and_spares_the_others(gpu):
    files = [file for damaged in DAMAGED.values() for file in (JPEG, damaged)]
    outcomes = assert_devices_agree([image.Decode()], samples_of(files), tolerance=2)
    for n, outcome in enumerate(outcomes):
        assert isinstance(outcome, TFDataError) == bool(n % 2)
    assert [error.key for error in outcomes[1::2]] == [f"k{n}" for n in range(1, len(files), 2)]


@pytest.mark.parametrize("roi", [(0, 0, 20, 20), (250, 180, 20, 20)])
def test_a_cut_is_noticed_wherever_the_crop_falls(gpu, roi):
    (outcome,) = run_chunk(
        [image.Decode(), image.CropRoi(roi)], samples_of([DAMAGED["cut to 60%"]]), "cuda:0"
    )
    assert isinstance(outcome, TFDataError) and outcome.key == "k0"


def flipped_bits(file, count):
    for at in np.random.default_rng(0).integers(2, len(file), count).tolist():
        yield file[:at] + bytes([file[at] ^ 1 << at % 8]) + file[at + 1 :]


def mutations(file, count):
    draws = np.random.default_rng(len(file))
    for _ in range(count):
        at, span = int(draws.integers(2, len(file) - 2)), int(draws.choice([1, 2, 30, 900]))
        at = at % 600 + 2 if draws.random() < 0.25 else at
        patch = (b"", bytes(span), draws.bytes(span), b"\xff" * span)[draws.integers(4)]
        yield (file[:at] + patch + file[at + span :])[:-2] + file[-2:]


@pytest.mark.parametrize("name", ["420", "grey", "restart unevenly", "restart each unit"])
def test_the_gpu_never_decodes_what_strict_libjpeg_complains_of(gpu, name):
    suspects = []
    for file in mutations(FOR_THE_GPU[name], 120):
        try:
            simplejpeg.decode_jpeg(file, strict=True)
        except ValueError:
            suspects.append(file)
    assert len(suspects) > 50
    assert_devices_agree([image.Decode(max_pixels=10**6)], samples_of(suspects), tolerance=0)
    assert gpu.decoded_images == 0


@pytest.mark.parametrize("name", ["444", "420", "grey", "restart unevenly", "quality 100", "noise"])
def test_damage_that_leaves_valid_codes_gives_the_cpus_pixels(gpu, name):
    # Readers of these two are slow to fall into step, and the emulator has one thread for them all.
    count = 60 if name in ("quality 100", "noise") and not is_real(gpu) else 200
    files = [*mutations(FOR_THE_GPU[name], count), *flipped_bits(FOR_THE_GPU[name], 2 * count)]
    assert_devices_agree([image.DecodeRandomCrop(max_pixels=10**6)], samples_of(files), tolerance=0)
    assert 20 < gpu.decoded_images < len(files)


@pytest.mark.parametrize("fraction", ["0", "0.6", "1"])
def test_the_kernels_fraction_is_accepted_and_changes_nothing(gpu, monkeypatch, fraction):
    monkeypatch.setenv(KERNEL_FRACTION_VARIABLE, fraction)
    assert_devices_agree([image.DecodeRandomCrop()], samples_of(FOR_THE_GPU.values()), tolerance=0)
    assert gpu.decoded_images == len(FOR_THE_GPU)


def test_a_refused_file_leaves_the_others_of_a_long_chain_unharmed(gpu):
    files = [JPEG, FOR_THE_CPU["stored as RGB"], FOR_THE_GPU["420"], FOR_THE_CPU["bytes before the end"]]
    chain = [image.Decode(), image.Flip(1), image.Gamma(1.0), image.Blur(3), image.Flip(vertical=1)]
    assert_devices_agree(chain, samples_of(files))
    assert gpu.decoded_images == 2


def test_the_cpu_takes_its_fraction(gpu, monkeypatch):
    monkeypatch.setenv(CPU_FRACTION_VARIABLE, "0.25")
    run_chunk([image.DecodeRandomCrop()], samples_of([encoded(PIXELS[:64, :64])] * 400), "cuda:0")
    assert 270 < gpu.decoded_images < 330


@pytest.mark.parametrize("text", ["half", "2", "-0.1", "nan"])
@pytest.mark.parametrize("variable", [CPU_FRACTION_VARIABLE, KERNEL_FRACTION_VARIABLE])
def test_a_bad_fraction_is_refused(monkeypatch, variable, text):
    monkeypatch.setenv(variable, text)
    with pytest.raises(UsageError, match=variable):
        run_chunk([image.Decode()], [], "cuda:0")


def test_photographs_decode_as_on_the_cpu(gpu, public_data):
    files = [path.read_bytes() for path in sorted((public_data / "coco/images").iterdir())]
    for decoder in (image.Decode(), image.DecodeRandomCrop()):
        assert_devices_agree([decoder], samples_of(files), tolerance=0)
    assert gpu.decoded_images == 2 * len(files)
