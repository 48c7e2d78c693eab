"""Small text files, read whole."""

from tfdata.core.errors import TFDataError


def lines_in(data: bytes, file: str) -> list[str]:
    try:
        return [line.decode("utf-8-sig") for line in data.splitlines()]
    except UnicodeDecodeError as error:
        raise TFDataError("this is not UTF-8 text; save it as UTF-8", file=file) from error
