"""An output: its shards, and its sidecars in `.tfdata/<name>/`.

A shard gets its final name as soon as it is complete, unless that would harm an earlier output or the number
of shards is still unknown. Then shards are *staged* in `.tfdata/<name>/work/` until all are complete.
The manifest comes last. `conversion.json` records what is being written, so that it can be resumed.
"""

import json
import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from tfdata.core.errors import StorageError, UsageError, listed
from tfdata.formats.output.files import listing, move, remove, write_file
from tfdata.formats.output.lock import OutputLock
from tfdata.formats.output.naming import ShardNames
from tfdata.formats.output.shard import RECEIPT_VERSION, ShardFormat, ShardTarget
from tfdata.formats.paths import PathLike
from tfdata.formats.sidecars import (
    MANIFEST_NAME,
    Manifest,
    Shard,
    index_location,
    read_manifest,
    read_versioned,
    sidecar_folder,
)
from tfdata.formats.storage import as_location, display_name, is_url

JOURNAL_VERSION = 1


class ShardSet:
    """Holds the output's lock from construction until `close`."""

    def __init__(self, output: PathLike, format: ShardFormat, template: str | None, overwrite: bool) -> None:
        location = as_location(output)
        self.name = display_name(location)
        folder, name = posixpath.split(location)
        if name in ("", ".", "..") or (template is None and os.path.isdir(location)):
            example = posixpath.join(self.name, "train")
            raise UsageError(
                f"this is a folder; name the output inside it, such as {example!r}", file=self.name
            )
        if not is_url(location) and os.path.exists(location) and not os.path.isdir(location):
            if not os.path.isfile(location):
                raise UsageError(
                    "this is a device or a pipe; pass an open file, or - for stdout", file=self.name
                )
        self._shown_folder = folder
        self._folder = folder if is_url(location) else os.path.abspath(folder)
        self._format = format
        self._names = ShardNames(name, template)
        self._overwrite = overwrite
        self.sidecars = sidecar_folder(self._folder, name)
        self._work = posixpath.join(self.sidecars, "work")
        self._journal_location = posixpath.join(self.sidecars, "conversion.json")
        self._journal: dict[str, Any] = {}
        self._lock = OutputLock(posixpath.join(self.sidecars, "lock"), location)

    def check(self, inputs: Iterable[str] = (), resume: bool = False) -> None:
        """Refuse, before any work is done, to touch an input or an earlier output."""
        earlier = self._earlier_shards()
        locations = {_canonical(posixpath.join(self._folder, name)) for name in earlier}
        for location in inputs if locations else ():
            if _canonical(location) in locations:
                raise UsageError(
                    "this input is also the output; write elsewhere", file=display_name(location)
                )
        journal = read_versioned(self._journal_location, JOURNAL_VERSION)
        if self._overwrite or not earlier or (resume and journal):
            return
        advice = "pass overwrite=True (--overwrite) to replace it"
        if journal and journal["signature"] and journal["state"] != "done":
            advice = (
                f"it is unfinished: pass resume=True (--resume) to go on, or {advice.removeprefix('pass ')}"
            )
        raise StorageError(f"the output exists ({listed(sorted(earlier)[:3])}); {advice}", file=self.name)

    def begin(self, count: int | None, signature: dict[str, str] | None = None) -> None:
        """Start afresh. `signature` digests each thing that a resumed conversion must find unchanged."""
        self._clear_work()
        earlier = sorted(self._earlier_shards())
        staged = bool(earlier) or count is None
        self._journal = {"count": count, "signature": signature, "staged": staged, "earlier": earlier}
        self._set_state("writing")

    def resume(self, count: int, signature: dict[str, str]) -> dict[int, dict[str, Any]]:
        """Go on with an earlier conversion, if there is one. Returns the receipts of its finished shards."""
        journal = read_versioned(self._journal_location, JOURNAL_VERSION)
        if journal is None:
            self.begin(count, signature)
            return {}
        changed = [what for what in signature if (journal["signature"] or {}).get(what) != signature[what]]
        if changed:
            if self._overwrite and journal["state"] == "done":
                self.begin(count, signature)
                return {}
            advice = "to start again, pass overwrite=True (--overwrite) without resuming"
            raise UsageError(f"cannot resume: the {' and '.join(changed)} changed; {advice}", file=self.name)
        self._journal = journal
        return self._finished()

    def _finished(self) -> dict[int, dict[str, Any]]:
        journal, work, finals = self._journal, listing(self._work), listing(self._folder)
        for name in work:
            if name.endswith(".tmp"):
                remove(posixpath.join(self._work, name))
        finished = {}
        for number in range(journal["count"]):
            target = self.target(number)
            receipt = journal["receipts"][number] if journal["state"] != "writing" else None
            if receipt is None and f"{number}.json" in work:
                receipt = read_versioned(target.receipt_location, RECEIPT_VERSION)
            size = work.get(f"{number}.shard")
            if size is None and (not journal["staged"] or journal["state"] != "writing"):
                size = finals.get(target.name)
            if receipt is not None and size == receipt["shard"]["bytes"]:
                finished[number] = receipt
        return finished

    def target(self, number: int) -> ShardTarget:
        name = self._names.shard(number, self._journal["count"] or 0)
        final, staged = posixpath.join(self._folder, name), posixpath.join(self._work, f"{number}.shard")
        return ShardTarget(
            self._format, name, staged if self._journal["staged"] else final, self._work, number
        )

    def publish(self, shards: Sequence[Shard], receipts: Sequence[dict[str, Any]] = ()) -> list[str]:
        """Give everything its final name, and return the shards' paths. Safe to repeat after a crash."""
        shards = [replace(shard, name=self._names.shard(i, len(shards))) for i, shard in enumerate(shards)]
        names = [shard.name for shard in shards]
        self._journal["receipts"] = list(receipts)
        self._set_state("publishing")
        remove(posixpath.join(self.sidecars, MANIFEST_NAME))
        work = listing(self._work)
        wanted_indexes = {f"{name}.index" for name in names} if self._format.index else set()
        for name in listing(self.sidecars).keys() - wanted_indexes:
            if name.endswith(".index"):
                remove(posixpath.join(self.sidecars, name))
        if len(names) > 1 and f"{len(names) - 1}.shard" in work:
            # With its last shard gone, a half-replaced set has a gap, which readers refuse.
            remove(posixpath.join(self._folder, names[-1]))
        for number, name in enumerate(names):
            if f"{number}.index" in work:
                move(posixpath.join(self._work, f"{number}.index"), index_location(self.sidecars, name))
            if f"{number}.shard" in work:
                move(posixpath.join(self._work, f"{number}.shard"), posixpath.join(self._folder, name))
        for name in self._earlier_shards() - set(names):
            remove(posixpath.join(self._folder, name))
        manifest = Manifest(self._format.records.name, self._format.compression, shards)
        write_file(posixpath.join(self.sidecars, MANIFEST_NAME), manifest.serialize(), self._work)
        self._set_state("done")
        self._clear_work()
        return [posixpath.join(self._shown_folder, name) for name in names]

    def _earlier_shards(self) -> set[str]:
        manifest = read_manifest(self.sidecars)
        known = {shard.name for shard in manifest.shards} if manifest else set()
        known.update(self._journal.get("earlier", ()) if self._journal.get("state") != "done" else ())
        files = (name for name, size in listing(self._folder).items() if size is not None)
        return {name for name in files if name in known or self._names.belongs(name)}

    def _set_state(self, state: str) -> None:
        self._journal |= {"version": JOURNAL_VERSION, "state": state}
        write_file(self._journal_location, json.dumps(self._journal).encode(), self._work)

    def _clear_work(self) -> None:
        for name in listing(self._work):
            remove(posixpath.join(self._work, name))

    def close(self) -> None:
        """Release the lock. A conversion that finished no shard leaves nothing behind."""
        try:
            with suppress(StorageError):
                has_receipts = any(name.endswith(".json") for name in listing(self._work))
                if self._journal.get("state") == "writing" and not has_receipts:
                    self._clear_work()
                    remove(self._journal_location)
        finally:
            self._lock.release()
        for folder in (self._work, self.sidecars, posixpath.dirname(self.sidecars)):
            with suppress(OSError):  # It is not empty, or not local.
                os.rmdir(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _canonical(location: str) -> str:
    return location if is_url(location) else os.path.realpath(location)
