"""Lists as programs print them into a cell: `[1 2]`, `('a', 'b')`, `array([1.], dtype=float32)`, `{1,2}`.

Python's own parser would refuse the first, and would take NumPy's `['a' 'b']` for one string.
"""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tfdata.core import values
from tfdata.core.errors import TFDataError, shown

_MAX_DEPTH = 64
_WRAPPER = r"(?:(?:np|numpy|torch)\.)?(?:array|tensor|list|(?:u?int|float)\d+|str_|bytes_)\("
_COLLECTION = r"(?:WrappedArray|ArraySeq|c)\("
_START = re.compile(rf"[\[({{]|{_WRAPPER}|{_COLLECTION}")
_ESCAPE = r"""\\[\\'"abfnrtvxuU0-3]"""
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<text>[bu]?(?:'(?:[^'\\\n]++|{_ESCAPE})*+'|"(?:[^"\\\n]++|{_ESCAPE})*+"))
      | (?P<wrapper>{_WRAPPER})
      | (?P<opening>[\[({{]|{_COLLECTION})
      | (?P<closing>[\])}}])
      | (?P<keyword>,\s*+(?:dtype|shape|device|grad_fn|requires_grad)=(?:\([\d, ]*+\)|[^\s,()]++))
      | (?P<comma>,)
      | (?P<word>[^\s,\[\](){{}}]++)
    )""",
    re.X,
)
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,4})?|nan|inf|infinity)", re.I | re.A)
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_FLAGS = {"true": True, "false": False, "np.true_": True, "np.false_": False}
_NULLS = ("none", "null", "<na>", "na")


class Abbreviated(TFDataError):
    """The list was printed with `...` in place of most of its items."""


def is_printed_list(cell: str) -> bool:
    return _START.match(cell) is not None


def numbers_in(cell: str) -> Any:
    """Of a cell that is a printed list, JSON, or numbers between spaces or commas."""
    if not is_printed_list(cell := cell.strip()):
        return values.parse_numbers(cell)
    if cell[0] == "[":
        with suppress(TFDataError):  # The two commonest forms have a quicker way.
            is_flat = cell[-1] == "]" and "," not in cell and cell.count("[") == 1
            return values.parse_numbers(cell[1:-1] if is_flat else cell)
    return _parsed(cell, _number)


def texts_in(cell: str) -> Any:
    """Of a printed list of strings."""
    return _parsed(cell, _unquoted_text)


def _number(word: str) -> Any:
    if _NUMBER.fullmatch(word):
        return Decimal(word)
    if word.lower() in _FLAGS:
        return _FLAGS[word.lower()]
    raise ValueError(f"{shown(word)} is not a number")


def _unquoted_text(word: str) -> Any:
    if word == "nan":  # So pandas marks a missing string.
        return None
    if _NUMBER.fullmatch(word):
        return word
    raise ValueError(f"{shown(word)} has no quotes to show where an item ends; write the column as JSON")


def _parsed(cell: str, value_of: Callable[[str], Any]) -> Any:
    tokens = ((match.lastgroup or "", match[0].lstrip()) for match in _TOKEN.finditer(cell.rstrip()))
    try:
        value = _value(*next(tokens), tokens, value_of, 0)
        if (extra := next(tokens, None)) is not None:
            raise ValueError(f"{shown(extra[1])} follows its end")
    except Abbreviated as error:
        raise Abbreviated(f"{shown(cell)} {error.reason}") from None
    except (ValueError, SyntaxError) as error:
        raise TFDataError(f"{shown(cell)} is not a list: {error}") from error
    return value


def _value(
    kind: str, token: str, tokens: Iterator[tuple[str, str]], value_of: Callable[[str], Any], depth: int
) -> Any:
    if kind == "text":
        return ast.literal_eval(token)
    if kind == "word":
        if token.endswith(("...", "…")):
            advice = "write the table again as Parquet, or with each array's tolist()"
            raise Abbreviated(f"was printed with '...' in place of items, which are lost; {advice}")
        return None if token.lower() in _NULLS else value_of(token)
    if kind not in ("opening", "wrapper"):
        raise ValueError(f"an item is missing before {shown(token)}")
    if depth == _MAX_DEPTH:
        raise ValueError(f"it is nested over {_MAX_DEPTH} deep")
    items: list[Any] = []
    commas, follows_item = 0, False
    for next_kind, next_token in tokens:
        if next_token == _CLOSING[token[-1]]:
            break
        if next_kind == "comma" and follows_item:
            commas, follows_item = commas + 1, False
        elif next_kind != "keyword" or kind != "wrapper":
            items.append(_value(next_kind, next_token, tokens, value_of, depth + 1))
            follows_item = True
    else:
        raise ValueError(f"its {token[-1]!r} does not close")
    if commas and commas - (not follows_item) != len(items) - 1:
        raise ValueError("some items have a comma between them, and some only a space")
    if kind == "wrapper":
        if len(items) != 1:
            raise ValueError(f"{token}) holds {len(items)} values")
        return items[0]
    # An accountant's (5) is -5, and Spark's sparse vector is (size,[indices],[values]).
    if token == "(" and ((items and not commas) or len({type(item) is list for item in items}) > 1):
        raise ValueError("its parentheses hold no tuple of like items")
    return items
