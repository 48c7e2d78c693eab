"""Each image operator alone, beside OpenCV and DALI, on one thread.

Each side gets the same 640 × 480 uint8 RGB photographs. The three share one process and take turns, since a
process for each side of each row would take longer to start than to time. TFDATA_OPERATORS=Hue,Resize limits
the table to the rows whose names start so.
"""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from nvidia.dali import Pipeline, fn, types

from benchmarks.harness import Bench
from tfdata import image, tensor
from tfdata.operators import Entry

HEIGHT, WIDTH, SMALL = 480, 640, 224
PICTURES = 8
SECONDS_A_TURN = 0.01
MEAN, STD = image.IMAGENET_MEAN, image.IMAGENET_STD

Run = Callable[[], Sequence[Any]]
"""Does every picture, and returns what came of the last."""


class Row(NamedTuple):
    detail: str
    operator: Any
    opencv: Callable[..., Any] | None = None
    dali: Callable[..., Any] | None = None
    apart: float | None = 1.0
    """The most that a peer's values may differ on average. `None` where they are random, or by another
    definition; the shapes and dtypes must still agree."""
    inputs: tuple[str, ...] = ("image",)

    @property
    def name(self) -> str:
        return f"{type(self.operator).__name__} {self.detail}".strip()


def coding_rows() -> Iterator[Row]:
    yield Row(
        "JPEG",
        image.Decode(key="jpeg"),
        lambda data: cv2.imdecode(data, cv2.IMREAD_COLOR_RGB),
        lambda data: fn.decoders.image(data, jpeg_fancy_upsampling=True),
        inputs=("jpeg",),
    )
    yield Row(
        "PNG",
        image.Decode(key="png"),
        lambda data: cv2.imdecode(data, cv2.IMREAD_COLOR_RGB),
        fn.decoders.image,
        inputs=("png",),
    )
    yield Row(
        "half the area",
        image.DecodeRandomCrop(key="jpeg", area_fraction=0.5, aspect=1),
        dali=lambda data: fn.decoders.image_random_crop(
            data, random_area=(0.5, 0.5), random_aspect_ratio=(1, 1), jpeg_fancy_upsampling=True
        ),
        apart=None,
        inputs=("jpeg",),
    )
    yield Row(
        "the middle 3/4 of each side",
        image.DecodeSlice(key="jpeg", window_fraction=Entry("window")),
        dali=lambda data: fn.decoders.image_slice(
            data, rel_start=(0.125, 0.125), rel_shape=(0.75, 0.75), jpeg_fancy_upsampling=True
        ),
        inputs=("jpeg",),
    )
    yield Row("", image.DecodeRaw((HEIGHT, WIDTH), key="raw"), inputs=("raw",))
    for format, options in (
        ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, 90]),
        ("png", []),
        ("webp", [cv2.IMWRITE_WEBP_QUALITY, 90]),
    ):
        yield Row(
            format,
            image.Encode(format),
            lambda x, f=format, o=options: (
                cv2.imencode(f".{f}", cv2.cvtColor(x, cv2.COLOR_RGB2BGR), o)[1].data
            ),
        )


def resize_rows() -> Iterator[Row]:
    def resize(size: tuple[int, int], flag: int | None, kind: Any, antialias: bool) -> tuple[Any, Any]:
        return (
            None if flag is None else lambda x: cv2.resize(x, size[::-1], interpolation=flag),
            lambda x: fn.resize(x, size=size, interp_type=kind, antialias=antialias),
        )

    small, large = (SMALL, SMALL), (720, 960)
    for name, size, flag, kind, apart in (
        ("nearest", small, cv2.INTER_NEAREST_EXACT, types.INTERP_NN, 1),
        ("linear", small, cv2.INTER_LINEAR, types.INTERP_LINEAR, 1),
        ("linear", large, cv2.INTER_LINEAR, types.INTERP_LINEAR, 1),
        ("cubic", small, cv2.INTER_CUBIC, types.INTERP_CUBIC, 2),
        ("triangular", small, None, types.INTERP_LINEAR, 1),
        ("lanczos", small, None, types.INTERP_LANCZOS3, 1),
        ("gaussian", small, None, types.INTERP_GAUSSIAN, 2),
    ):
        operator = image.Resize(size, interpolation=name)
        yield Row(
            f"{name} to {size[0]} × {size[1]}", operator, *resize(size, flag, kind, flag is None), apart
        )
    yield Row(
        "cubic to 224 × 224",
        image.ResizeOnnx(SMALL, mode="cubic"),
        lambda x: cv2.resize(x, small, interpolation=cv2.INTER_CUBIC),
    )


def warp_rows() -> Iterator[Row]:
    yield Row("", image.Flip(1), lambda x: cv2.flip(x, 1), fn.flip)
    turn = cv2.getRotationMatrix2D(((WIDTH - 1) / 2, (HEIGHT - 1) / 2), 30, 1)
    for name, flag, kind in (
        ("linear", cv2.INTER_LINEAR, types.INTERP_LINEAR),
        ("nearest", cv2.INTER_NEAREST, types.INTERP_NN),
    ):
        yield Row(
            name,
            image.Rotate(30, interpolation=name),
            lambda x, flag=flag: cv2.warpAffine(x, turn, (WIDTH, HEIGHT), flags=flag),
            lambda x, kind=kind: fn.rotate(x, angle=30, keep_size=True, fill_value=0, interp_type=kind),
        )
    # The same map, about the first pixel's centre for OpenCV and about its corner for DALI.
    matrix = np.array([[0.9, 0.1, 13], [-0.1, 0.8, 77]])
    yield Row(
        "",
        image.WarpAffine((0.9, 0.1, 5, -0.1, 0.8, -3)),
        lambda x: cv2.warpAffine(x, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP),
        lambda x: fn.warp_affine(x, matrix=(0.9, 0.1, 13, -0.1, 0.8, 77.15), fill_value=0),
    )
    yield Row("", image.FishEye())
    yield Row("", image.LensCorrection(1.5))


def crop_rows() -> Iterator[Row]:
    def middle(x: Any) -> Any:
        return fn.crop(x, crop=(360, 480))

    for operator in (
        image.CropRoi((80, 60, 480, 360)),
        image.Crop(0.75, 0.75, 0.5, 0.5),
        image.CropFixed((360, 480)),
        image.CenterCrop((360, 480)),
        image.RandomCrop(0.5625, 4 / 3, 0.5, 0.5),
    ):
        yield Row("to 360 × 480", operator, dali=middle)
    for operator in (image.RandomResizedCrop(SMALL, 0.5, 1), image.CropResize(SMALL, 0.5, 1)):
        yield Row(
            "half the area to 224",
            operator,
            dali=lambda x: fn.random_resized_crop(x, size=SMALL, random_area=0.5, random_aspect_ratio=1.0),
            apart=None,
        )
    yield Row(
        "to 224",
        image.ResizeCropMirror(SMALL, roi=(80, 60, 480, 360), mirror=1),
        dali=lambda x: fn.resize(x, size=(SMALL, SMALL), roi_start=(60, 560), roi_end=(420, 80)),
    )


def conversion_rows() -> Iterator[Row]:
    def normalize(x: Any, layout: str = "CHW", **options: Any) -> Any:
        return fn.crop_mirror_normalize(x, mean=MEAN, std=STD, output_layout=layout, **options)

    yield Row(
        "to 224, CHW",
        image.CropMirrorNormalize(SMALL, MEAN, STD, mirror=1, layout="CHW"),
        dali=lambda x: normalize(x, crop=(SMALL, SMALL), mirror=1),
        apart=0.01,
    )
    yield Row(
        "to 224, CHW",
        image.ResizeMirrorNormalize(SMALL, MEAN, STD, mirror=1, layout="CHW"),
        dali=lambda x: normalize(fn.resize(x, size=(SMALL, SMALL)), mirror=1),
        apart=0.01,
    )
    for layout in ("HWC", "CHW"):
        operator = image.Normalize(MEAN, STD, layout)
        yield Row(layout, operator, dali=lambda x, layout=layout: normalize(x, layout), apart=0.01)
    yield Row(
        "to float32",
        image.Convert("float32"),
        lambda x: cv2.addWeighted(x, 1 / 255, x, 0, 0, dtype=cv2.CV_32F),
        lambda x: x * np.float32(1 / 255),
        0.001,
    )
    yield Row("to CHW", image.Convert(layout="CHW"), dali=lambda x: fn.transpose(x, perm=(2, 0, 1)))


def colour_rows() -> Iterator[Row]:
    def scaled(alpha: float, beta: float) -> tuple[Any, Any]:
        return (
            lambda x: cv2.addWeighted(x, alpha, x, 0, beta),
            lambda x: fn.brightness(x, brightness=alpha, brightness_shift=beta / 255),
        )

    def through_hsv(degrees: int, factor: float) -> Any:
        steps = np.arange(256)
        table = np.dstack([(steps + degrees // 2) % 180, np.minimum(steps * factor, 255), steps]).astype(
            np.uint8
        )
        return lambda x: cv2.cvtColor(cv2.LUT(cv2.cvtColor(x, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)

    yield Row("", image.Brightness(1.2, 10), *scaled(1.2, 10))
    yield Row("", image.Contrast(1.5), scaled(1.5, -64)[0], lambda x: fn.contrast(x, contrast=1.5))
    yield Row("", image.Exposure(0.5), *scaled(2**0.5, 0))
    powers = np.rint(255 * (np.arange(256) / 255) ** 2.2).astype(np.uint8)
    yield Row("", image.Gamma(2.2), lambda x: cv2.LUT(x, powers))
    warmer = np.column_stack([np.eye(3), (30, 0, -30)])
    yield Row("", image.ColorTemp(30), lambda x: cv2.transform(x, warmer))
    # DALI turns colours in YIQ, which is a cheaper job than HSV, and gives other values.
    yield Row("", image.Hue(40), through_hsv(40, 1), lambda x: fn.hue(x, hue=40), None)
    yield Row(
        "", image.Saturation(1.3), through_hsv(0, 1.3), lambda x: fn.saturation(x, saturation=1.3), None
    )
    twist = through_hsv(40, 1.3)
    yield Row(
        "",
        image.ColorTwist(1.2, 0, 40, 1.3),
        lambda x: cv2.convertScaleAbs(twist(x), alpha=1.2),
        lambda x: fn.color_twist(x, brightness=1.2, hue=40, saturation=1.3),
        None,
    )
    pair = ("image", "other")
    yield Row("", image.Blend("other", 0.3), lambda x, y: cv2.addWeighted(x, 0.3, y, 0.7, 0), inputs=pair)
    yield Row(
        "",
        image.Phase("other"),
        lambda x, y: cv2.convertScaleAbs(cv2.phase(np.float32(y), np.float32(x)), alpha=510 / np.pi),
        inputs=pair,
    )


def effect_rows() -> Iterator[Row]:
    for size in (3, 5, 9):
        yield Row(
            f"{size} × {size}",
            image.Blur(size),
            lambda x, size=size: cv2.blur(x, (size, size), borderType=cv2.BORDER_REPLICATE),
        )
    yield Row("", image.SnpNoise(0.05), dali=lambda x: fn.noise.salt_and_pepper(x, prob=0.05), apart=None)
    yield Row(
        "",
        image.Pixelate(),
        lambda x: cv2.resize(
            cv2.resize(x, (WIDTH // 2, HEIGHT // 2)), (WIDTH, HEIGHT), None, 0, 0, cv2.INTER_NEAREST
        ),
    )
    for operator in (image.Vignette(), image.Jitter(), image.Fog(), image.Snow(), image.Rain()):
        yield Row("", operator)
    yield Row(
        "per channel", tensor.Normalize((0, 1)), dali=lambda x: fn.normalize(x, axes=(0, 1)), apart=0.001
    )


def inputs_of(bench: Bench) -> dict[str, list[Any]]:
    photographs = itertools.islice(itertools.cycle(bench.photographs()), PICTURES)
    decoded = (cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) for data in photographs)
    stored = [cv2.resize(each, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for each in decoded]
    pictures = [cv2.cvtColor(each, cv2.COLOR_BGR2RGB) for each in stored]
    return {
        "image": pictures,
        "other": pictures[::-1],
        "jpeg": [cv2.imencode(".jpg", each, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].ravel() for each in stored],
        "png": [cv2.imencode(".png", each)[1].ravel() for each in stored],
        "raw": [each.tobytes() for each in pictures],
    }


def one_by_one(function: Callable[..., Any], columns: list[list[Any]]) -> Run:
    def run() -> Any:
        for arguments in zip(*columns):
            result = function(*arguments)
        return result

    return run


def with_tfdata(row: Row, columns: list[list[Any]]) -> Run:
    operator, seeds = row.operator, itertools.cycle(range(64))
    if len(columns) == 2:
        return one_by_one(lambda value, other: operator(value, other=other), columns)
    if isinstance(operator, image.DecodeSlice):
        return one_by_one(lambda value: operator(value, window=(0.125, 0.125, 0.75, 0.75)), columns)
    return one_by_one(
        (lambda value: operator(value, seed=next(seeds))) if operator.is_random else operator, columns
    )


def with_dali(build: Callable[..., Any], column: list[Any], batch_size: int) -> Run:
    batches = [column[start : start + batch_size] for start in range(0, len(column), batch_size)]
    pipeline = Pipeline(
        batch_size, 1, None, seed=1, exec_pipelined=False, exec_async=False, prefetch_queue_depth=1
    )
    with pipeline:
        layout = "HWC" if column[0].ndim == 3 else None
        pipeline.set_outputs(build(fn.external_source(batches, cycle=True, no_copy=True, layout=layout)))
    return one_by_one(lambda _: pipeline.run()[0][batch_size - 1], [batches])


def check(row: Row, peer: str, ours: Any, theirs: Any) -> None:
    if isinstance(ours, bytes):
        ours, theirs = (
            cv2.imdecode(np.frombuffer(each, np.uint8), cv2.IMREAD_COLOR) for each in (ours, theirs)
        )
    theirs = np.asarray(theirs)
    # Rounding may leave a random window a pixel larger on one side than on the other.
    slack = 1 if row.apart is None else 0
    if ours.dtype != theirs.dtype or np.abs(np.subtract(ours.shape, theirs.shape)).max() > slack:
        raise AssertionError(
            f"{row.name}: {ours.dtype} {ours.shape}, but {peer} {theirs.dtype} {theirs.shape}"
        )
    if row.apart is not None and (apart := np.abs(ours.astype(float) - theirs).mean()) > row.apart:
        raise AssertionError(f"{row.name}: {peer} differs by {apart:.3f} on average")


def seconds_each(run: Run) -> float:
    run()  # Otherwise each side would start with the caches as the one before left them.
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < SECONDS_A_TURN:
        run()
        count += PICTURES
    return elapsed / count


def measure(row: Row, inputs: dict[str, list[Any]], rounds: int) -> dict[str, float]:
    """Each side's median microseconds for a picture. DALI gets the better of two batch sizes."""
    columns = [inputs[name] for name in row.inputs]
    sides = [("tfdata", with_tfdata(row, columns))]
    if row.opencv is not None:
        sides.append(("OpenCV", one_by_one(row.opencv, columns)))
    if row.dali is not None:
        sides += [("DALI", with_dali(row.dali, columns[0], size)) for size in (1, PICTURES)]
    ours = sides[0][1]()
    for name, run in sides[1:]:
        check(row, name, ours, run())
    turns = [[seconds_each(run) for _, run in sides] for _ in range(rounds)]
    best: dict[str, float] = {}
    for (name, _), seconds in zip(sides, zip(*turns)):
        best[name] = min(best.get(name, np.inf), statistics.median(seconds) * 1e6)
    return best


def main(bench: Bench) -> None:
    cv2.setNumThreads(1)
    inputs, wanted = inputs_of(bench), tuple(os.environ.get("TFDATA_OPERATORS", "").split(","))
    families = coding_rows, resize_rows, warp_rows, crop_rows, conversion_rows, colour_rows, effect_rows
    print("\n| Operator | tfdata, µs | OpenCV, µs | DALI, µs | Speed against the faster |")
    print("|---|--:|--:|--:|--:|")
    for row in itertools.chain.from_iterable(family() for family in families):
        if row.name.startswith(wanted):
            found = measure(row, inputs, bench.rounds)
            times = [f"{found[side]:,.0f}" if side in found else "" for side in ("tfdata", "OpenCV", "DALI")]
            ours = found.pop("tfdata")
            ratio = f"{min(found.values()) / ours:.2f}×" if found else ""
            print(f"| {' | '.join([row.name, *times, ratio])} |", flush=True)
