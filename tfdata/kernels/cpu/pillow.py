"""Loading a file with Pillow."""

from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.kernels.headers import Encoded, open_with_pillow


def loaded(data: Encoded, kind: str) -> Any:
    return load(open_with_pillow(data, kind))


def load(image: Any) -> Any:
    from PIL.Image import DecompressionBombError

    try:
        image.load()
    except MemoryError:
        raise
    except DecompressionBombError as error:
        raise TFDataError(f"the {image.format} is over PIL.Image.MAX_IMAGE_PIXELS: {error}") from error
    except Exception as error:
        raise TFDataError(f"the {image.format} is damaged or cut short: {error}") from error
    return image
