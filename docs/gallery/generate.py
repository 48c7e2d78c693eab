"""Draws a scene, and the manual's pictures: python docs/gallery/generate.py"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfdata import Sample, image
from tfdata.cli import run
from tfdata.preview.options import TileOptions
from tfdata.preview.sheet import arrange
from tfdata.preview.tiles import Tile, tile_of
from tfdata.transform import SampleTransformer

HEIGHT, WIDTH, COLUMNS = 132, 176, 5
BOXES = {"house": (20, 50, 82, 114), "tree": (122, 58, 162, 118)}
INTERPOLATIONS = ("nearest", "linear", "cubic", "triangular", "lanczos", "gaussian")

GEOMETRY = [
    image.Flip(horizontal=1),
    image.Flip(vertical=1),
    image.Rotate(20),
    image.WarpAffine((1, 0.3, 0, 0, 1.2, 0)),
    image.CropRoi((10, 30, 130, 90)),
    image.Crop(width_fraction=0.7),
    image.CropFixed(100, x=-15, fill=128),
    image.CenterCrop(100),
    image.RandomCrop(0.5),
    image.RandomResizedCrop(132),
    image.CropResize(132),
    image.ResizeCropMirror(132, mirror=1),
    image.SsdRandomCrop((0.1,)),
    image.Resize(shorter=80),
    image.Resize((132, 100)),
    image.ResizeOnnx(scale=(0.5, 1)),
    image.FishEye(),
    image.LensCorrection(2, 1.3),
    image.Rotate(90, size=(132, 132)),
    image.RandomAffine(20, shear=15),
    image.Perspective(p=1),
    image.Pad((0, 20), padding_mode="edge"),
    image.RandomErasing(p=1),
    image.RandAugment(3, 15),
]
COLOUR = [
    image.Brightness(0.6, 10),
    image.Contrast(1.7),
    image.Gamma(2.2),
    image.Exposure(0.6),
    image.ColorTemp(45),
    image.Hue(120),
    image.Saturation(0.3),
    image.Saturation(2),
    image.ColorTwist(0.9, hue=-40),
    image.Blend("mirror", 0.6),
    image.Phase("mirror"),
    image.Vignette(3),
    image.Blur(5),
    image.Jitter(5),
    image.Pixelate(80),
    image.SnpNoise(0.08),
    image.Fog(0.3),
    image.Snow(0.2),
    image.Rain(0.5, opacity=1),
    image.ColorJitter(0.5, 0.5, 0.5, 0.2),
    image.Grayscale(),
    image.Equalize(),
    image.AutoContrast(),
    image.Invert(),
    image.Solarize(),
    image.Posterize(2),
    image.Sharpness(5),
    image.GaussianBlur(2),
    image.AutoAugment(),
]


def scene() -> np.ndarray:
    """A house, a tree and the sun, drawn four times too large so that the edges come out smooth."""
    sky = np.linspace((50, 110, 200), (190, 220, 240), 4 * HEIGHT)
    picture = Image.fromarray(np.repeat(sky[:, None], 4 * WIDTH, axis=1).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    for shape, points, colour in (
        (draw.ellipse, (136, 10, 164, 38), "#ffd23c"),
        (draw.polygon, (50, 100, 104, 44, 156, 100), "#6f7791"),
        (draw.polygon, (104, 44, 115, 56, 104, 61, 93, 56), "#f4f6fa"),
        (draw.ellipse, (-70, 88, 130, 190), "#58a044"),
        (draw.ellipse, (60, 96, 250, 190), "#3f8a3a"),
        (draw.rectangle, (26, 76, 76, 114), "#ead9b5"),
        (draw.polygon, (20, 78, 51, 50, 82, 78), "#c23b2e"),
        (draw.rectangle, (33, 91, 45, 114), "#35508f"),
        (draw.rectangle, (54, 86, 69, 100), "#2a2f3a"),
        (draw.rectangle, (139, 90, 145, 118), "#5d3c22"),
        (draw.ellipse, (122, 58, 162, 100), "#1f5c34"),
        *((draw.rectangle, (x, 108, x + 1.5, 122), "#ffffff") for x in range(84, 124, 5)),
        *((draw.ellipse, (x, y, x + 5, y + 5), "#f07c28") for x, y in ((130, 72), (147, 66), (144, 85))),
    ):
        shape([4 * n for n in points], colour)
    draw.text((40, 30), "tfdata", "white", ImageFont.load_default(96))
    return np.asarray(picture.reduce(4))


def tile(sample: Sample, name: str, label: str = "") -> Tile:
    own_size = TileOptions(max(sample["image"].shape), "image", (), None)
    return Tile(tile_of(sample, own_size).picture, name, label)


def tiles(operators: list, with_boxes: bool) -> list[Tile]:
    plain = Sample(image=scene(), mirror=scene()[:, ::-1], boxes=list(BOXES.values()), labels=list(BOXES))
    boxed = image.Boxes(fields=["labels"]).transform_sample(plain) if with_boxes else plain
    made = [tile(boxed, "the source")]
    for operator in operators:
        bends_lines = isinstance(operator, image.FishEye | image.LensCorrection)
        (result,) = SampleTransformer([plain if bends_lines else boxed], operator, seed=4)
        name, _, arguments = repr(operator).removesuffix(")").partition("(")
        made.append(tile(result, name, arguments))
    return made


def interpolations() -> list[Tile]:
    """Rings that grow finer outwards show aliasing; a patch made large shows each filter's shape."""
    y, x = np.mgrid[-256:256, -256:256]
    rings = np.uint8(127.5 + 127 * np.cos((x * x + y * y) * np.pi / 760))[..., None]
    return [
        tile(Sample(image=image.Resize(128, interpolation=name)(source)), name, label)
        for source, label in ((rings, "512 to 128"), (scene()[100:116, 70:86], "16 to 128"))
        for name in INTERPOLATIONS
    ]


def main(folder: Path) -> None:
    sheets = {
        "geometry": arrange(tiles(GEOMETRY, with_boxes=True), COLUMNS, WIDTH),
        "colour": arrange(tiles(COLOUR, with_boxes=False), COLUMNS, WIDTH),
        "interpolation": arrange(interpolations(), len(INTERPOLATIONS), 128),
    }
    for name, sheet in sheets.items():
        sheet.save(folder / f"{name}.jpg", quality=88, subsampling=0, optimize=True)
    scenes = Path(__file__).parents[2] / "testdata/scenes/instances.json"
    flags = "--keypoints --crop --flip -n 5 --columns 5 --tile-size 160 --overwrite"
    assert run(["preview", str(scenes), *flags.split(), "-o", str(folder / "preview.png")]) == 0


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
