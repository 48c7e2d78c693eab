"""Every primitive, and the kernel that each back end has for it."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Literal

from tfdata.kernels.arrays import Combine, Reshape, Standardize, Store, Take, View
from tfdata.kernels.audio import Blank, Convolve, Decibels, Mix, Preemphasis, Project, Spectrum
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.patches import Erase, MixRows, Paste
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.resample import Resample
from tfdata.kernels.tones import AutoLevels, ColourMatrix, Lookup, Smooth
from tfdata.kernels.warp import Warp

KERNELS: dict[type, tuple[str, str]] = {
    View: ("arrays", "view"),
    Reshape: ("arrays", "reshape"),
    Take: ("arrays", "take"),
    Store: ("arrays", "store"),
    Combine: ("arrays", "combine"),
    Standardize: ("arrays", "standardize"),
    Preemphasis: ("audio", "preemphasis"),
    Project: ("audio", "project"),
    Decibels: ("audio", "decibels"),
    Spectrum: ("audio", "spectrum"),
    Mix: ("audio", "mix"),
    Convolve: ("audio", "convolve"),
    Blank: ("audio", "blank"),
    DecodeImage: ("decode", "decode_image"),
    PixelMap: ("pixels", "pixel_map"),
    BoxBlur: ("pixels", "box_blur"),
    Scatter: ("pixels", "scatter"),
    Lookup: ("tones", "look_up"),
    AutoLevels: ("tones", "auto_levels"),
    ColourMatrix: ("tones", "colour_matrix"),
    Smooth: ("tones", "smooth"),
    Erase: ("patches", "erase"),
    Paste: ("patches", "paste"),
    MixRows: ("patches", "mix_rows"),
    Resample: ("resample", "resample"),
    Warp: ("warp", "warp"),
}
"""A module and a function, in `cpu` and in `cuda`. The GPU's scheduler does `Reshape` and `DecodeImage`."""


@cache
def kernel_for(backend: Literal["cpu", "cuda"], primitive: type) -> Callable[..., Any]:
    """Its module is imported only now, so that a run compiles no kernel that it does not use."""
    module, name = KERNELS[primitive]
    kernel: Callable[..., Any] = getattr(import_module(f"tfdata.kernels.{backend}.{module}"), name)
    return kernel
