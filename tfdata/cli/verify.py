"""tfdata verify"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.terminal import Json, progress_bar, show, show_json, tell
from tfdata.core.errors import LossWarning, TFDataError
from tfdata.core.policy import MAX_LISTED_ERRORS
from tfdata.formats.verification import Verification
from tfdata.pipeline.pipeline import plan_of
from tfdata.sinks.report import Progress


@takes_source_flags
def verify(sources: Sources, as_json: Json = False, *, flags: SourceFlags) -> None:
    """Read every record, check its checksums, and compare shards with their manifest and indexes."""
    count, listed = 0, []
    with progress_bar("verifying") as progress, _losses_collected() as losses:
        source = plan_of(open_input(sources, flags).pipeline("raw")).source
        source.check_readable()
        verification = Verification(source, lambda done: progress and progress(Progress(done, None)))
        for count, problem in enumerate(_with_losses(verification.problems(), losses), start=1):
            if count <= MAX_LISTED_ERRORS:
                listed.append(problem)
    files, records, compared = len(source.parts), verification.records, verification.with_manifest
    if as_json:
        totals = {"ok": not count, "files": files, "records": records, "with_manifest": compared}
        show_json(totals | {"problem_count": count, "problems": [problem.to_json() for problem in listed]})
    elif not count:
        manifest = f"{compared:,} compared with a manifest" if compared else "no manifest to compare with"
        show(f"ok: {records:,} records in {files:,} {'file' if files == 1 else 'files'}; {manifest}")
    else:
        for problem in listed:
            show(str(problem))
    if count:
        tell(f"error: {count:,} {'problem' if count == 1 else 'problems'}, first {listed[0]}")
        raise typer.Exit(1)


@contextmanager
def _losses_collected() -> Iterator[list[LossWarning]]:
    """Other warnings are shown as usual."""
    losses: list[LossWarning] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", LossWarning)
        show_warning = warnings.showwarning

        def collect(message: Any, *details: Any, **more: Any) -> None:
            losses.append(message) if isinstance(message, LossWarning) else show_warning(
                message, *details, **more
            )

        warnings.showwarning = collect
        yield losses


def _with_losses(problems: Iterable[TFDataError], losses: list[LossWarning]) -> Iterator[TFDataError]:
    """A loss is a problem too, unless its file has one already. Missing shards belong to no file."""
    explained = set()
    for problem in problems:
        explained.add(problem.file)
        yield problem
    for loss in losses:
        if loss.file not in explained and (loss.file is not None or not explained):
            explained.add(loss.file)
            yield TFDataError(loss.reason, file=loss.file)
