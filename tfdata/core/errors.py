"""The error types. Each says where it happened, as far as that is known."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Self

from tfdata.core.faults import is_machine_fault
from tfdata.core.origin import Origin

_LISTED_NAMES = 20
_SHOWN_CHARACTERS = 60
_CAUSES_FOLLOWED = 8


class TFDataError(Exception):
    """Something is wrong with a record or a file.

    The arguments are also attributes, which are `None` where unknown. `record` counts from 0 within `file`,
    `offset` is in bytes, `field` names the entry or feature, and `reason` says what is wrong.
    """

    skippable = True

    def __init__(
        self,
        reason: str,
        *,
        file: str | None = None,
        record: int | None = None,
        row: int | None = None,
        offset: int | None = None,
        key: str | None = None,
        field: str | None = None,
        stage: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.file = file
        self.record = record
        self.row = row
        self.offset = offset
        self.key = key
        self.field = field
        self.stage = stage

    def at(self, origin: Origin | None = None, **place: Any) -> Self:
        """Fill in the parts of the place that are still unknown."""
        if origin is not None:
            place = {"file": origin.path, "record": origin.record} | place
        for name, value in place.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        return self

    def to_json(self) -> dict[str, Any]:
        """The reason, and the parts of the place that are known."""
        names = ("file", "record", "row", "offset", "key", "field", "stage", "reason")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle drops the cause, and some exceptions cannot be rebuilt in another process at all.
        try:
            cause = copy.deepcopy(self.__cause__)
        except Exception:
            cause = None
        return type(self), (self.reason,), vars(self) | {"__cause__": cause}

    def __str__(self) -> str:
        labelled = (
            ("{}", self.file),
            ("record {}", self.record),
            ("row {}", self.row),
            ("offset {}", self.offset),
            ("key {!r}", self.key),
            ("field {!r}", self.field),
            ("in {}", self.stage),
        )
        place = ", ".join(label.format(value) for label, value in labelled if value is not None)
        return f"{place}: {self.reason}" if place else self.reason


class UsageError(TFDataError, ValueError):
    """The call is wrong, whatever the record. `Skip` does not skip it."""

    skippable = False


class StorageError(TFDataError):
    """A file or store could not be read or written, or the machine has failed. `Skip` does not skip it."""

    skippable = False


class MissingEntryError(TFDataError, KeyError):
    """A record lacks an entry or a feature."""

    @classmethod
    def among(cls, name: str, present: Iterable[str]) -> Self:
        return cls(f"missing; the record has {listed(present) or 'no fields'}", field=name)


class TFDataWarning(UserWarning):
    """Something that is probably, but not surely, a mistake."""


class LossWarning(TFDataWarning):
    """Records have probably been lost, though the file can be read. `tfdata verify` fails on it."""

    def __init__(self, message: str, file: str | None = None) -> None:
        super().__init__(f"{file}: {message}" if file else message)
        self.reason = message
        self.file = file


def as_error(error: Exception) -> TFDataError:
    """`error` itself if it is ours, or else a `TFDataError` that has it as its cause.

    A fault of the machine, also one that has been wrapped as a record's, becomes a `StorageError`.
    """
    if isinstance(error, TFDataError) and not error.skippable:
        return error
    fault = next(filter(is_machine_fault, _foreign_causes(error)), None)
    if fault is None and isinstance(error, TFDataError):
        return error
    cause = error if fault is None else fault
    reason = f"{type(cause).__name__}: {cause}".removesuffix(": ")
    wrapped = (TFDataError if fault is None else StorageError)(reason)
    wrapped.__cause__ = cause
    return wrapped


def _foreign_causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and what it was raised from, without our own errors."""
    for _ in range(_CAUSES_FOLLOWED):
        if error is None:
            return
        if not isinstance(error, TFDataError):
            yield error
        error = error.__cause__


def forked_away(what: str) -> UsageError:
    reason = f"this {what} was started before the process forked, and its threads stayed in the parent"
    return UsageError(f"{reason}; start a new one here")


def listed(names: Iterable[object]) -> str:
    """Names for a message, quoted and cut short."""
    quoted = [repr(name) for name in names]
    rest = len(quoted) - _LISTED_NAMES
    return ", ".join(quoted[:_LISTED_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def shown(value: object) -> str:
    """A user's value for a message, quoted and cut short."""
    text = repr(value[: _SHOWN_CHARACTERS + 1] if isinstance(value, bytes | str | list) else value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    if value not in (allowed := list(choices)):
        raise UsageError(f"{name} must be one of {listed(allowed)}, not {value!r}")
