"""The command line: a file per command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from tfdata.cli.compile import compile_kernels
from tfdata.cli.convert import convert
from tfdata.cli.diff import diff
from tfdata.cli.head import head
from tfdata.cli.index import index
from tfdata.cli.inspect import inspect
from tfdata.cli.preview import preview
from tfdata.cli.schema import schema
from tfdata.cli.terminal import tell
from tfdata.cli.verify import verify
from tfdata.core.errors import TFDataError, UsageError, as_error
from tfdata.core.version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (convert, inspect, head, schema, diff, verify, index, preview):
    app.command()(command)
app.command("compile")(compile_kernels)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _tfdata(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Convert datasets to and from TFRecord, and look inside them."""
    if version or context.invoked_subcommand is None:
        print(f"tfdata {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status: 1 for bad data or storage, 2 for a wrong call."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        try:
            status = app(list(arguments), prog_name="tfdata", standalone_mode=False)
            sys.stdout.flush()
        except TFDataError as error:
            if isinstance(error.__cause__, BrokenPipeError):
                return 128 + signal.SIGPIPE
            tell(f"error: {error}")
            return 2 if isinstance(error, UsageError) else 1
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except (OSError, MemoryError) as error:
            # Inputs and outputs report their own failures, so this is stdout's or the machine's.
            tell(f"error: {getattr(error, 'strerror', None) or as_error(error)}")
            return 1
        except (KeyboardInterrupt, typer.Abort):
            return 128 + signal.SIGINT
        except Exception as error:
            if not hasattr(error, "format_message"):
                raise
            tell(f"error: {error.format_message()}")
            return 2
    return int(status or 0)


def main() -> NoReturn:
    # A scheduler's SIGTERM gets the same tidy exit as Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # That has been dealt with, and Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
