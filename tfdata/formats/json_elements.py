"""The elements of a large JSON document's lists, one at a time. `json.load` needs 7 times the file's size."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.storage.handles import Handle

MAX_ELEMENT_BYTES = 64 << 20
_READ_BYTES = 4 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_BYTE_ORDER_MARK = "\xef\xbb\xbf"
_decode = json.JSONDecoder().raw_decode


def list_elements(
    handle: Handle, lists: Collection[str] = (), respell: Callable[[str], str] = str
) -> Iterator[tuple[str, Any, int, int]]:
    """For each element of each list in the top object: the list's name, the element, its start and its stop.

    Bytes are taken as Latin-1, so that places are offsets. For true text, parse those bytes again.
    What `lists` names may be nothing else, unless it is empty.
    """
    text = _Text(handle, "COCO JSON")
    text.expect("{")
    for _ in text.items("}"):
        name = respell(str(text.value()[0]))
        text.expect(":")
        if text.take("["):
            for _ in text.items("]"):
                yield name, *text.value()
        elif text.value()[0] and name in lists:
            raise TFDataError(f'not valid COCO JSON: "{name}" must be a list')
    if text.next_character():
        raise text.error("more follows the document")


def array_elements(handle: Handle) -> Iterator[tuple[int, int]]:
    """The start and the stop of each element of a document that is one list."""
    text = _Text(handle, "JSON")
    text.expect("[")
    for _ in text.items("]"):
        yield text.value()[1:]
    if text.next_character():
        raise text.error("more follows the document")


class _Text:
    def __init__(self, handle: Handle, kind: str) -> None:
        self._kind = kind
        self._handle = handle
        self._buffer = ""
        self._start = self._at = 0
        self._extend()
        self._at = len(_BYTE_ORDER_MARK) * self._buffer.startswith(_BYTE_ORDER_MARK)

    def _extend(self) -> bool:
        rest = self._buffer[self._at :]
        more = self._handle.read_at(self._start + len(self._buffer), max(_READ_BYTES, len(rest)))
        self._buffer, self._start, self._at = rest + more.decode("latin-1"), self._start + self._at, 0
        return bool(more)

    def error(self, problem: str, ahead: int = 0) -> TFDataError:
        return TFDataError(f"not valid {self._kind}: {problem}", offset=self._start + self._at + ahead)

    def next_character(self) -> str:
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._extend():
                return self._buffer[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.next_character() == character
        self._at += found
        return found

    def expect(self, character: str) -> None:
        if not self.take(character):
            found = self.next_character()
            raise self.error(f"expected {character!r}, found {found!r}" if found else "it is cut short")

    def items(self, closing: str) -> Iterator[None]:
        if not self.take(closing):
            yield
            while self.take(","):
                yield
            self.expect(closing)

    def value(self) -> tuple[Any, int, int]:
        self.next_character()
        while True:
            try:
                value, stop = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                ahead = error.pos - self._at
                if len(self._buffer) - self._at > MAX_ELEMENT_BYTES:
                    raise self.error(f"{error.msg}, or an element is over 64 MiB", ahead) from error
                if not self._extend():
                    raise self.error(error.msg, ahead) from error
            except (RecursionError, ValueError) as error:
                raise self.error("it is nested too deeply, or a number is too long") from error
            else:
                # A number at the very end of what has been read may go on.
                length = stop - self._at
                if stop < len(self._buffer) - 2 or not self._extend():
                    self._at += length
                    return value, self._start + self._at - length, self._start + self._at
