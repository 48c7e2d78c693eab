"""Small inputs that between them reach every kernel of the CPU's operators, for `tfdata compile`."""

import numpy as np

from tfdata import audio, image, tensor
from tfdata.core.sample import Sample
from tfdata.kernels.cpu.jpeg import compile_decoder


def compile_images() -> None:
    compile_decoder()
    operators = [
        *(image.Resize(48, interpolation=each) for each in ("triangular", "bicubic", "nearest")),
        *(image.Rotate(30, interpolation=each) for each in ("linear", "nearest")),
        image.Flip(horizontal=1),
        image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW"),
        image.Convert("float32"),
        image.Blend("other"),
        image.Blur(3),
        image.Equalize(),
        image.Grayscale(),
        image.Sharpness(2),
        *(kind() for kind in (image.Gamma, image.Hue, image.Vignette, image.Fog, image.SnpNoise, image.Rain)),
    ]
    pixels = np.zeros((64, 80, 3), np.uint8)
    for operator in operators:
        operator(pixels, other=pixels)
    image.MixUp(classes=2)(np.stack([pixels, pixels]), label=[0, 1])


def compile_audio() -> None:
    sample = Sample(audio=np.ones(4000, np.float32))
    sample.describe("audio", sample_rate=16_000)
    audio.KaldiFbank().transform_sample(sample)
    for operator in (
        audio.Spectrogram(nfft=512, window_length=400, window_step=160),
        audio.MelFilterBank(nfilter=40),
        audio.ToDecibels(),
        tensor.Normalize(axes=1, key="audio"),
    ):
        sample = operator.transform_sample(sample)
