"""What an open audio file offers, whichever library decodes it."""

from typing import Any, NamedTuple, Self

from numpy.typing import NDArray


class AudioHeader(NamedTuple):
    format: str
    sample_rate: int
    channels: int
    samples: int | None
    """In each channel. `None` where only decoding can tell."""


class Recording:
    """An open file, to be read once. One that is damaged or cut short is a `TFDataError`.

    Samples come as (samples, channels), in float32 or as a read-only view of bytes that hold int16.
    """

    header: AudioHeader
    exact_length: int | None = None
    """The samples that reading will give, unless the header has none or only an estimate."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        raise NotImplementedError

    def read(self, limit: int) -> NDArray[Any]:
        """All the samples. Where the length is not known beforehand, this stops soon after `limit`."""
        raise NotImplementedError

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        """`count` samples from `start` on, or as many of them as there are."""
        raise NotImplementedError
