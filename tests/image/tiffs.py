"""TIFFs that tifffile writes from known samples, and the pixels that the TIFF specification gives those."""

import io
import itertools
from typing import NamedTuple

import numpy as np
import tifffile

BANDS = {
    "miniswhite": [(), (2,), (0, 0)],
    "minisblack": [(), (1,), (2,), (0, 0), (0, 0, 2)],
    "palette": [()],
    "rgb": [(), (0,), (1,), (2,), (0, 0), (2, 0), (0, 1)],
    "separated": [(), (0,), (2,)],
}
"""By photometric meaning: the extra samples, where 0 is a plain band, 1 premultiplied alpha and 2 alpha."""
COMPRESSIONS = [(None, None), *itertools.product(["lzw", "zlib", "packbits", "lzma", "zstd"], [None, 2])]


def written(samples, photometric="minisblack", planar=False, **options):
    """(H, W, C) samples as a file."""
    file, bands = io.BytesIO(), samples.shape[2]
    stored = samples[..., 0] if bands == 1 else samples.transpose(2, 0, 1) if planar else samples
    order = None if bands == 1 else "separate" if planar else "contig"
    tifffile.imwrite(file, stored, photometric=photometric, planarconfig=order, metadata=None, **options)
    return file.getvalue()


class Layout(NamedTuple):
    photometric: str
    extras: tuple = ()
    bits: int = 8
    planar: bool = False
    tiled: bool = False
    byteorder: str = "<"
    bigtiff: bool = False
    compression: tuple = (None, None)
    orientation: int = 1

    @property
    def colours(self):
        return {"rgb": 3, "separated": 4}.get(self.photometric, 3 if self.extras[:2] == (0, 0) else 1)

    def samples(self, height=21, width=37):
        bands = {"rgb": 3, "separated": 4}.get(self.photometric, 1) + len(self.extras)
        values = np.random.default_rng(self.bits).integers(0, 2**self.bits, (height, width, bands))
        if 1 in self.extras:
            alpha = values[..., self.extras.index(1) - len(self.extras), None]
            values[..., : self.colours] = values[..., : self.colours] * alpha // (2**self.bits - 1)
        return values.astype(np.uint8 if self.bits <= 8 else np.uint16)

    def palette(self):
        colours = np.zeros((3, 256 if self.bits <= 8 else 65536), np.uint16)
        colours[:, : 2**self.bits] = np.random.default_rng(0).integers(0, 256, (3, 2**self.bits)) * 257
        return colours

    def file(self, samples):
        if self.byteorder == ">" and 8 < self.bits < 16:
            # Packed samples have no byte order, but tifffile swaps them before it packs them.
            samples = samples.byteswap()
        return written(
            samples.astype(bool) if self.bits == 1 and self.photometric != "palette" else samples,
            self.photometric,
            self.planar,
            extrasamples=self.extras or None,
            bitspersample=self.bits,
            colormap=self.palette() if self.photometric == "palette" else None,
            tile=(16, 16) if self.tiled else None,
            rowsperstrip=8,
            byteorder=self.byteorder,
            bigtiff=self.bigtiff,
            compression=self.compression[0],
            predictor=self.compression[1],
            extratags=[(274, "H", 1, self.orientation)],
        )

    def rgb(self, samples):
        """From 0 to 1, as stored."""
        if self.photometric == "palette":
            return self.palette().T[samples[..., 0]] / 65535
        levels = samples / (2**self.bits - 1)
        colours = levels[..., : self.colours]
        if 1 in self.extras:
            colours = colours / np.maximum(levels[..., self.extras.index(1) - len(self.extras), None], 1e-9)
        if self.photometric == "separated":
            return (1 - colours[..., :3]) * (1 - colours[..., 3:])
        colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
        return 1 - colours if self.photometric == "miniswhite" else colours


def layouts():
    """All that tifffile writes."""
    flags = False, True
    for photometric, bits, planar, tiled, order, compression in itertools.product(
        BANDS, (1, 2, 4, 8, 10, 12, 16), flags, flags, "<>", COMPRESSIONS
    ):
        for extras in BANDS[photometric]:
            is_single = not extras and photometric not in ("rgb", "separated")
            is_bilevel = bits == 1 and is_single and photometric != "palette"
            if (planar and is_single) or (bits == 1 and not is_single):
                continue
            if bits in (8, 16) or compression[0] is None or (is_bilevel and compression[1] is None):
                yield Layout(photometric, extras, bits, planar, tiled, order, False, compression)


def upright(pixels, orientation):
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
