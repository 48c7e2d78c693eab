"""Counts of things that were left out or corrected, which are no errors but must not go unseen."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_notes: ContextVar[Counter[str] | None] = ContextVar("tfdata_notes", default=None)


def note(what: str, count: int = 1) -> None:
    """Count `what`, a plural phrase such as "empty boxes dropped", for the current reader or run."""
    notes = _notes.get()
    if notes is not None and count:
        notes[what] += count


def note_all(notes: Counter[str]) -> None:
    """Count what another thread or process collected."""
    for what, count in notes.items():
        note(what, count)


@contextmanager
def collecting_notes(notes: Counter[str]) -> Iterator[None]:
    """Count in `notes` whatever this thread notes meanwhile."""
    token = _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)
