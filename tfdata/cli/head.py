"""tfdata head"""

import base64
import math
from typing import Annotated, Any

import numpy as np
import typer

from tfdata.cli.entries import Entry, content_of, entries_of
from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.terminal import Json, show, show_json, show_table
from tfdata.core.errors import shown
from tfdata.core.values import readable_text
from tfdata.sinks.report import readable_size

_SHOWN_VALUES = 8


@takes_source_flags
def head(
    sources: Sources,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many records.")] = 5,
    as_json: Json = False,
    *,
    flags: SourceFlags,
) -> None:
    """Show the first records. With --json, a line for each, in full."""
    with open_input(sources, flags).pipeline().take(count).run(workers=0) as records:
        for record in records:
            entries = list(entries_of(record))
            if as_json:
                show_json({e.name: in_full(e.values if e.is_list else e.values[0]) for e in entries})
            else:
                show(f"{record.origin.path}, record {record.origin.record}")
                show_table([("", entry.name, entry.type, _summary(entry)) for entry in entries])


def _summary(entry: Entry) -> str:
    return in_brief(entry.values[0] if len(entry.values) == 1 else entry.values)


def in_brief(value: Any) -> str:
    if isinstance(value, list):
        rest = f", ... {len(value):,} in all" if len(value) > _SHOWN_VALUES else ""
        return f"[{', '.join(map(in_brief, value[:_SHOWN_VALUES]))}{rest}]"
    if isinstance(value, bytes):
        content = content_of(value)
        return shown(value.decode()) if content == "text" else f"<{content}, {readable_size(len(value))}>"
    is_float32 = isinstance(value, float) and not abs(value) > 1e38 and float(np.float32(value)) == value
    return str(np.float32(value)) if is_float32 else shown(value)


def in_full(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(in_full, value))
    if isinstance(value, dict):
        return {name: in_full(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return in_full(value.tolist())
    if isinstance(value, bytes):
        text = readable_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    # JSON has no NaN and no infinity.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
