from tests.operators.case import Case, Pictures
from tfdata import image
from tfdata.operators import Entry

CASES = [
    Case(image.Flip(0.5, 0.5), bad=[{"horizontal": 1.5}, {"vertical": -1}, {"p": 2}]),
    Case(image.CropRoi((-3, 4, 20, 50)), bad=[{"roi": (0, 0, 0, 5)}, {"roi": (1, 2, 3)}, {"format": "xyxy"}]),
    Case(image.CropRoi(Entry("roi"), "ltrb"), Pictures(entries={"roi": [2, 3, 20, 30]})),
    Case(image.Crop(), bad=[{"width_fraction": 1.1}, {"height_fraction": (0.9, 0.5)}]),
    Case(image.CropFixed((20, 30), x_fraction=(0, 1)), bad=[{"size": 0}, {"size": (1, 2, 3)}, {"x": 3}]),
    Case(image.CenterCrop((48, 21), fill=77), bad=[{"size": 2.5}]),
    Case(image.RandomCrop(), bad=[{"attempts": 0}, {"area_fraction": (0, 2)}]),
    Case(image.RandomResizedCrop((16, 24)), bad=[{"area_fraction": (0, 1)}, {"interpolation": "area"}]),
]
