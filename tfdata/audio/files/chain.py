"""An Ogg file of several streams in a row, as a radio capture or `cat` makes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.files.recording import Recording
from tfdata.core.errors import TFDataError
from tfdata.core.notes import note


class ChainRecording(Recording):
    def __init__(self, data: bytes, links: Sequence[Callable[[bytes], Recording]]) -> None:
        self._data, self._links = data, links
        headers = []
        for link in links:
            with link(data) as file:
                headers.append(file.header)
        if len({(each.sample_rate, each.channels) for each in headers}) > 1:
            raise TFDataError("the Ogg file changes its rate or its channels: it is several files joined")
        self._lengths = [each.samples for each in headers if each.samples is not None]
        if len(self._lengths) < len(links):
            raise TFDataError("the Ogg file is damaged: one of its streams has no length")
        self.exact_length = sum(self._lengths)
        self.header = headers[0]._replace(samples=self.exact_length)
        note("Ogg files whose streams were read one after another")

    def close(self) -> None:
        """Each stream is open only while it is read."""

    def read(self, limit: int) -> NDArray[Any]:
        return self.read_segment(0, limit + 1)

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        pieces, stop = [np.empty((0, self.header.channels), np.float32)], start + count
        for link, length in zip(self._links, self._lengths):
            if start < length and stop > 0:
                with link(self._data) as file:
                    pieces.append(file.read_segment(max(start, 0), stop - max(start, 0)))
            start, stop = start - length, stop - length
        return np.concatenate(pieces)
