"""tfdata verify"""

import typer

from tfdata.cli.sources import SourceFlags, Sources, open_input, takes_source_flags
from tfdata.cli.terminal import Json, progress_bar, show, show_json, tell
from tfdata.core.policy import MAX_LISTED_ERRORS
from tfdata.engines.report import Progress
from tfdata.formats.verification import Verification


@takes_source_flags
def verify(sources: Sources, as_json: Json = False, *, flags: SourceFlags) -> None:
    """Read every record, check its checksums, and compare shards with their manifest and indexes."""
    source = open_input(sources, flags).pipeline("raw")._source
    count, listed = 0, []
    with progress_bar("verifying") as progress:
        verification = Verification(source, lambda done: progress and progress(Progress(done, None)))
        for count, problem in enumerate(verification.problems(), start=1):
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
