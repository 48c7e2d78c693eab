from tests.operators.case import Case, Pictures
from tfdata import image
from tfdata.operators import Choice, Entry

RGB = Pictures(channels=(3,))
PAIR = Pictures(keys=("image", "second"))

CASES = [
    Case(image.Brightness(), bad=[{"alpha": (2, 1)}, {"beta": "10"}]),
    Case(image.Brightness(Entry("gain"), -20), Pictures(entries={"gain": 1.3})),
    Case(image.Contrast(), bad=[{"center": 300}]),
    Case(image.Exposure(), bad=[{"factor": 1e4}]),
    Case(image.Gamma((0.5, 3)), bad=[{"gamma": 0}, {"gamma": -1}]),
    Case(image.ColorTemp(), RGB, bad=[{"adjustment": 1.5}, {"adjustment": 256}]),
    Case(image.Hue(), RGB),
    Case(image.Saturation(), RGB, bad=[{"factor": -0.5}]),
    Case(image.ColorTwist(), RGB, bad=[{"saturation": (-1, 1)}]),
    Case(image.Blend("second"), PAIR, bad=[{"ratio": 1.1}, {"out": "second"}]),
    Case(image.Phase("second"), PAIR),
    Case(image.Vignette(), bad=[{"intensity": -1}]),
    Case(image.Blur(), bad=[{"kernel_size": size} for size in (0, 4, (4, 4), Choice([3, 4]), 257)]),
    Case(image.Jitter(), bad=[{"kernel_size": 0}, {"kernel_size": 2.5}]),
    Case(image.Pixelate(70), bad=[{"percentage": 101}]),
    Case(image.SnpNoise(), bad=[{"noise_prob": 2}, {"salt_val": 255}]),
    Case(image.Fog(), bad=[{"amount": 1.5}]),
    Case(image.Snow(), bad=[{"amount": -1}, {"amount": 1e9}]),
    Case(image.Rain(), bad=[{"width": 0}, {"height": 1.5}, {"opacity": -1}]),
]
