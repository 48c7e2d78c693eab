"""What our classes are called in saved states, unfinished conversions and random draws.

A tag is a stored format: it never changes, whatever becomes of the name of its class.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)

_TAGS: dict[type, str] = {}


class Setting(NamedTuple):
    """A value that tells one stage from another of its class."""

    value: Any
    default: Any = MISSING
    """At this value it is left out, so a new option does not change what has been stored."""
    since: int = 1
    """The first version of a conversion's journal that counts it."""


def tagged(tag: str) -> Callable[[Class], Class]:
    """Gives a class, but not its subclasses, the name under which it is stored.

    Its method `settings` gives its `Setting`s by their stored names. A public dataclass needs none, since
    the arguments of its constructor are fixed already.
    """

    def register(kind: Class) -> Class:
        _TAGS[kind] = tag
        return kind

    return register


def is_tagged(kind: type) -> bool:
    return kind in _TAGS


def tag_of(kind: type) -> str:
    """A user's class goes by its name."""
    return _TAGS.get(kind, kind.__name__)


def settings_of(value: Any) -> dict[str, Setting]:
    kind = type(value)
    if is_tagged(kind) and hasattr(kind, "settings"):
        settings: dict[str, Setting] = value.settings()
        return settings
    return {
        field.name: Setting(getattr(value, field.name, None), field.default)
        for field in (fields(value) if hasattr(kind, "__dataclass_fields__") else ())
        if field.compare and (field.init or not is_tagged(kind))
    }
