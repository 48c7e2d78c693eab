import io
import json

import numpy as np
import pytest
from PIL import Image

from tfdata import FeatureType, Pipeline, Skip, TFDataError, TFDataWarning, UsageError, audio, image
from tfdata.preview.options import TileOptions
from tfdata.preview.overlays import PALETTE
from tfdata.preview.sheet import CAPTION_HEIGHT, GAP
from tfdata.preview.text import FONT, fitted
from tfdata.preview.tiles import tile_of
from tfdata.transform import SampleF

BLUE, RED = (20, 40, 90), (140, 0, 0)
SCENE = np.full((64, 128, 3), BLUE, np.uint8)
SCENE[24:56, 16:48] = RED


def encoded(orientation=1):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(SCENE).save(file, "PNG", exif=exif)
    return file.getvalue()


def shown(pipeline, size=(64, 128), **options):
    """The picture in the first tile, at its own size."""
    return np.asarray(pipeline.preview(None, tile_size=size[1], **options))[GAP:, GAP:][: size[0], : size[1]]


def of(**entries):
    return Pipeline.from_samples([entries])


def extent(pixels, *colours):
    """(left, top, right, bottom) of the pixels that have one of `colours`."""
    rows, columns = np.nonzero((pixels[:, :, None] == colours).all(axis=-1).any(axis=-1))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def caption(pipeline, labels=None):
    (record,) = pipeline.take(1)
    return tile_of(record, TileOptions(32, None, labels, None))[1:]


def test_records_fill_the_grid_in_order(tmp_path):
    greys = [{"image": np.full((8, 8, 1), 30 * n, np.uint8)} for n in range(9)]
    sheet = Pipeline.from_samples(greys).preview(tmp_path / "new/a.png", count=5, columns=3, tile_size=40)
    with Image.open(tmp_path / "new/a.png") as written:
        assert written.tobytes() == sheet.tobytes()
    across, down = (sheet.width - GAP) // 3, (sheet.height - GAP) // 2
    found = [sheet.getpixel((25 + n % 3 * across, 25 + n // 3 * down)) for n in range(6)]
    assert found == [(30 * n,) * 3 for n in range(5)] + [sheet.getpixel((0, 0))]


@pytest.mark.parametrize(
    "operators",
    [
        [],
        [image.Decode("BGR", layout="CHW")],
        [image.Decode(), image.Convert("int8")],
        [image.Decode(dtype="uint16")],
        [image.Decode(), image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, "CHW", "float16")],
        [image.Decode(), SampleF(lambda sample: {"clip": np.stack([sample["image"] / 255] * 2)})],
    ],
    ids=["encoded", "bgr", "int8", "uint16", "normalized", "frames"],
)
def test_the_picture_keeps_its_colours_however_it_is_held(operators):
    np.testing.assert_array_equal(shown(of(image=encoded()).transform(*operators).batch(4)), SCENE)


def test_numbers_with_no_known_range_are_stretched():
    depth = np.where(SCENE[..., 0] == RED[0], 7.5, -2)
    depth[0, 0] = np.nan
    assert extent(shown(of(depth=depth)), (255, 255, 255)) == (16, 24, 48, 56)


def test_the_sheet_shows_what_the_run_gives():
    pipeline = of(image=SCENE).transform(image.RandomResizedCrop((64, 128)), image.Hue())
    (sample,) = pipeline.run(seed=3, epoch=2)
    np.testing.assert_array_equal(shown(pipeline, seed=3, epoch=2), sample["image"])


def test_declared_boxes_stay_around_their_object():
    operators = image.Boxes(format="xywh"), image.Flip(1), image.Resize(height=128, interpolation="nearest")
    pixels = shown(of(image=SCENE, boxes=[16, 24, 32, 32]).transform(*operators), (128, 256))
    assert extent(pixels, *PALETTE) == (160, 48, 224, 112)
    assert extent(pixels, RED) == (162, 50, 222, 110)


def detection(**more):
    edges = {"xmin": 16 / 128, "ymin": 24 / 64, "xmax": 48 / 128, "ymax": 56 / 64}
    entries = {f"image/object/bbox/{edge}": [value] for edge, value in edges.items()}
    entries |= {"image/encoded": encoded(), "image/height": 64, "image/width": 128} | more
    return of(**entries).to_examples(dict.fromkeys(more, FeatureType.BYTES), infer=True)


@pytest.mark.parametrize(
    "pipeline",
    [
        detection(),
        detection(**{"image/encoded": encoded(orientation=6)}),
        of(image=encoded(), boxes=np.float32([[16, 24, 32, 32]]), is_crowd=[0]),
        of(**{"image": encoded(), "objects/bbox": [24 / 64, 16 / 128, 56 / 64, 48 / 128]}),
    ],
    ids=["detection", "drawn before EXIF", "coco", "tfds"],
)
def test_the_boxes_of_known_layouts_are_drawn_unasked(pipeline):
    assert extent(shown(pipeline), *PALETTE) == (16, 24, 48, 56)
    assert caption(pipeline) == ("record 0  1 box", "")


def test_a_box_carries_its_label_and_an_image_may_have_no_boxes():
    cat, dog = (shown(detection(**{"image/object/class/text": name})) for name in (b"cat", b"dog"))
    assert extent(cat, *PALETTE)[1] < 24
    assert (cat[:24] != dog[:24]).any()
    none = {f"image/object/bbox/{edge}": [] for edge in ("xmin", "ymin", "xmax", "ymax")}
    np.testing.assert_array_equal(shown(of(**{"image/encoded": encoded()}, **none)), SCENE)


def test_masks_are_tinted_and_visible_keypoints_marked():
    entries = {"mask": (SCENE[..., 0] == RED[0]).astype(np.uint8), "keypoints": [[100, 20, 2], [70, 50, 0]]}
    pixels = shown(of(**entries, image=SCENE).transform(image.Masks(), image.Keypoints(format="xyv")))
    assert tuple(pixels[40, 30]) != RED
    assert extent(pixels, pixels[40, 30]) == (16, 24, 48, 56)
    assert extent(pixels, *PALETTE) == (98, 18, 103, 23)


def test_captions_name_the_record_and_its_labels(testdata):
    assert caption(Pipeline.from_tar(testdata / "shapes.tar")) == ("000", "cls: 0  txt: circle")
    imagenet = {
        "image/filename": "a.JPEG",
        "image/class/label": 7,
        "image/class/synset": "n01",
        "image/width": 128,
    }
    examples = of(**imagenet, **{"image/encoded": encoded()}).to_examples(infer=True)
    assert caption(examples) == ("a.JPEG", "label: 7  synset: n01")
    assert caption(examples, ("image/width",)) == ("a.JPEG", "width: 128")
    assert caption(of(image=SCENE, age=3.14159, notes=b"x" * 999)) == ("record 0", "age: 3.142")


def test_any_text_becomes_one_line_that_fits():
    assert fitted("é\n\x1b", 200) == r"\xe9 \x1b"
    line = fitted("folder/" * 100_000 + "name", 90, keep_end=True)
    assert line.startswith("...") and line.endswith("/name") and 80 < FONT.getlength(line) <= 90


def test_audio_is_drawn_from_files_examples_and_arrays(testdata):
    tunes = Pipeline.from_tar(testdata / "tunes.tar")
    forms = tunes, tunes.to_examples(), tunes.transform(audio.Decode(key="flac"))
    assert len({each.preview(None, count=2).tobytes() for each in forms}) == 1
    assert "kHz" in caption(tunes)[0]


def test_a_bad_record_is_named_or_skipped():
    pipeline = Pipeline.from_samples(
        [{"__key__": "cut", "png": encoded()[:150]}, {"cls": 1}, {"png": encoded()}]
    )
    with pytest.raises(TFDataError, match="key 'cut', field 'png', in preview"):
        pipeline.preview(None)
    skip = Skip()
    np.testing.assert_array_equal(shown(pipeline, count=1, on_error=skip), SCENE)
    assert skip.count == 2 and "no image or audio in 'cls'" in str(skip.errors[1])
    with pytest.raises(TFDataError, match="no records"):
        Pipeline.from_samples([]).preview(None)


def test_stages_after_the_batch_are_not_left_out_silently():
    with pytest.warns(TFDataWarning, match="after batch"):
        of(image=SCENE).batch(1).transform(SampleF(dict)).preview(None)


@pytest.mark.parametrize(
    "options",
    [{"count": 0}, {"count": 10**9}, {"columns": 0}, {"tile_size": 4}, {"labels": [1]}, {"boxes": "boxes"}],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        of(image=SCENE).preview(None, **options)


def test_the_command_writes_a_sheet_and_replaces_nothing_unasked(cli, here, testdata):
    arguments = "preview", testdata / "shapes.tar", "-n", 6, "--tile-size", 64, "-o", "sheet.jpg"
    report = json.loads(cli(*arguments, "--json").out)
    with Image.open("sheet.jpg") as sheet:
        assert (sheet.format, sheet.size) == ("JPEG", (report["width"], report["height"]))
    before = (here / "sheet.jpg").read_bytes()
    assert "--overwrite" in cli(*arguments, "--shuffle", status=2).err
    assert (here / "sheet.jpg").read_bytes() == before
    cli(*arguments, "--shuffle", "--overwrite")
    assert (here / "sheet.jpg").read_bytes() != before
    assert ".png" in cli("preview", testdata / "shapes.tar", "-o", "train.tar", status=2).err
    assert [path.name for path in here.iterdir()] == ["sheet.jpg"]


def test_the_command_reads_boxes_from_a_tar(cli):
    of(__key__="a", png=encoded(), json=b"[[32, 40, 32, 32]]").write_tar("a.tar")
    cli("preview", "a.tar", "--tile-size", 128, "--boxes", "json", "--box-format", "cxcywh")
    with Image.open("preview.png") as sheet:
        assert extent(np.asarray(sheet)[GAP : GAP + 64, GAP:], *PALETTE) == (16, 24, 48, 56)
    assert "need --boxes" in cli("preview", "a.tar", "--normalized", status=2).err


def test_a_coco_dataset_looks_the_same_before_and_after_conversion(cli, testdata):
    source = testdata / "scenes/instances.json", "--images", testdata / "scenes/images"
    cli("convert", *source, "--layout", "detection", "-o", "scenes.tfrecord")
    cli("preview", *source, "-n", 1, "-o", "before.png")
    cli("preview", "scenes.tfrecord", "-n", 1, "-o", "after.png")
    before, after = (
        np.asarray(Image.open(f"{name}.png"))[: -CAPTION_HEIGHT - GAP] for name in ("before", "after")
    )
    np.testing.assert_array_equal(before, after)
    assert extent(before, *PALETTE)


def test_boxes_that_were_left_behind_get_advice(testdata):
    scenes = Pipeline.from_coco(testdata / "scenes/instances.json", testdata / "scenes/images")
    with pytest.raises(TFDataError, match=r"field 'boxes'.*declare image\.Boxes"):
        scenes.transform(image.Decode(), image.Resize(20)).preview(None)
