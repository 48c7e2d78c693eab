"""Output for people and scripts. Data goes to stdout; progress and messages go to stderr."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from tfdata.sinks.report import Progress

Json = Annotated[bool, typer.Option("--json", help="Write JSON to stdout, for scripts.")]


def printable(text: str) -> str:
    """One line in which a file's own text cannot act on the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(line: str) -> None:
    print(printable(line))


def tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[Progress], None] | None]:
    """A function that moves a bar on stderr, or `None` if that is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = label, progress.BarColumn(), "{task.completed:,} records", progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda reached: bar.update(task, completed=reached.done, total=reached.total)
