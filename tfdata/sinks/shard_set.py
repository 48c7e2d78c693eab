"""An output: its shards, and its sidecars in `.tfdata/<name>/`.

A shard gets its final name as soon as it is complete, unless that would harm an earlier output or the number
of shards is still unknown. Then shards are *staged* in `.tfdata/<name>/work/` until all are complete.
The manifest comes last. `conversion.json` records what is being written, so that it can be resumed.
"""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Self

from tfdata.core.errors import StorageError, TFDataError, UsageError, listed
from tfdata.core.policy import ErrorTally
from tfdata.core.schema import FeatureTally, Schema
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.sinks.group import GroupOutput, publish_together
from tfdata.sinks.report import warn_of_mixed_kinds
from tfdata.sinks.shard import ShardFormat, ShardTarget
from tfdata.sinks.skip_list import SKIP_LIST_ENDING, SkipList
from tfdata.storage.files import (
    abort_uploads,
    check_writable,
    flush_folder,
    for_each,
    listing,
    move,
    remove,
    write_file,
)
from tfdata.storage.journal import (
    JOURNAL_NAME,
    JOURNAL_VERSION,
    RECEIPT_VERSION,
    WORK_FOLDER,
    Journal,
    Signature,
    State,
    read_journal,
    shards_of,
)
from tfdata.storage.locations import as_location, display_name, is_url
from tfdata.storage.lock import lock_output
from tfdata.storage.naming import ShardNames
from tfdata.storage.paths import PathLike
from tfdata.storage.sidecars import (
    MANIFEST_NAME,
    Manifest,
    ShardEntry,
    read_manifest,
    read_versioned,
    sidecar_folder,
)

_TYPED_FORMATS = "tfrecord", "jsonl"
"""Those whose readers take types from the manifest."""


class ShardSet:
    """Holds the output's lock from construction until `close`."""

    def __init__(self, output: PathLike, format: ShardFormat, template: str | None, overwrite: bool) -> None:
        location = as_location(output)
        self.name = display_name(location)
        check_writable(location)
        folder, name = posixpath.split(location)
        if name in ("", ".", "..") or (template is None and os.path.isdir(location)):
            example = posixpath.join(self.name, "train")
            raise UsageError(
                f"this is a folder; name the output inside it, such as {example!r}", file=self.name
            )
        if os.path.exists(location) and not (os.path.isdir(location) or os.path.isfile(location)):
            raise UsageError("this is a device or a pipe; pass an open file, or - for stdout", file=self.name)
        self._shown_folder = folder
        self.is_remote = is_url(location)
        self._folder = folder if self.is_remote else os.path.abspath(folder)
        self._format = format
        self._template = template
        self._names = ShardNames(name, template)
        self._overwrite = overwrite
        self.sidecars = sidecar_folder(self._folder, name)
        self._work = posixpath.join(self.sidecars, WORK_FOLDER)
        self._journal_location = posixpath.join(self.sidecars, JOURNAL_NAME)
        self._journal = Journal("done")
        """Until `begin` or `resume`, it says that there is nothing to clean up."""
        self._finished_journal: Journal | None = None
        """The earlier output's, which comes back if this conversion leaves nothing."""
        self._left_over: set[str] = set()
        """By a conversion that never ended, and whose shards may have other names."""
        self._group = output.group if isinstance(output, GroupOutput) else None
        self.shards: list[ShardEntry] = []
        self.receipts: list[dict[str, Any]] = []
        self.errors: list[TFDataError] = []
        self._types: Schema | None = None
        self._numbers: Sequence[int] = ()
        """Of the shards' targets. These five are set once all the shards are complete."""
        self._lock = lock_output(self.sidecars, location)

    def check(self, inputs: Iterable[str] = (), resume: bool = False) -> None:
        """Refuse, before any work is done, to touch an input or an earlier output."""
        journal = read_journal(self.sidecars)
        if journal is not None and journal.shows_part_of_a_set:
            self._left_over = shards_of(journal, self.sidecars, listing(self._folder))
        earlier = self._earlier_shards()
        locations = {_canonical(posixpath.join(self._folder, name)) for name in earlier}
        for location in inputs if locations else ():
            if _canonical(location) in locations:
                raise UsageError(
                    "this input is also the output; write elsewhere", file=display_name(location)
                )
        if self._overwrite or not earlier or (resume and journal):
            return
        advice = "pass overwrite=True (--overwrite) to replace it"
        if journal and journal.signature and journal.state != "done":
            advice = (
                f"it is unfinished: pass resume=True (--resume) to go on, or {advice.removeprefix('pass ')}"
            )
        raise StorageError(f"the output exists ({listed(sorted(earlier)[:3])}); {advice}", file=self.name)

    def can_resume(self, signature_in: Callable[[int], Signature]) -> bool:
        """Whether there is a conversion to go on with. Raises if it was another one.

        `signature_in` gives this conversion's signature as a version of the journal would have it.
        """
        journal = read_journal(self.sidecars)
        if journal is None:
            return False
        signature = signature_in(journal.version)
        changed = [what for what in signature if (journal.signature or {}).get(what) != signature[what]]
        if not changed:
            return True
        if self._overwrite and (journal.state == "done" or not journal.signature):
            return False
        cause = f"the {' and '.join(changed)} changed"
        if not journal.signature:
            if not self._earlier_shards():
                return False
            cause = "this output was written without a record of its inputs"
        advice = "to start again, pass overwrite=True (--overwrite) without resuming"
        raise UsageError(f"cannot resume: {cause}; {advice}", file=self.name)

    def begin(self, count: int | None, signature: Signature | None = None) -> None:
        """Start afresh."""
        # An interrupted overwrite may have removed the manifest that listed the old shards.
        found = read_journal(self.sidecars)
        self._journal = found or self._journal
        earlier = sorted(self._earlier_shards())
        is_whole = not (earlier and self._journal.shows_part_of_a_set)
        self._journal = Journal(
            "clearing", template=self._template, earlier=earlier, earlier_is_whole=is_whole
        )
        if found is not None:
            self._finished_journal = found if found.state == "done" else None
            self._set_state("clearing")  # It must not outlive the work that it describes.
            if not earlier:
                remove(posixpath.join(self.sidecars, MANIFEST_NAME))  # Its shards have been deleted.
        self._clear_work()
        staged = bool(earlier) or count is None or (self._group is not None and self._group.replaces)
        self._journal = replace(self._journal, count=count, signature=signature, staged=staged)
        self._set_state("writing")

    def resume(self, count: int, signature: Signature | None) -> dict[int, dict[str, Any]]:
        """Go on with what `can_resume` has found. Returns the receipts of its finished shards."""
        journal = read_journal(self.sidecars)
        if journal is None or journal.count != count:
            raise StorageError("cannot resume: the inputs now make another number of shards", file=self.name)
        self._journal = replace(
            journal, version=JOURNAL_VERSION, signature=signature, template=self._template
        )
        work = listing(self._work)
        self._remove(self._work, [name for name in work if name.endswith(".tmp")])
        sizes = self._stored_sizes(range(count), [self.target(number).name for number in range(count)])

        def receipt_of(number: int) -> dict[str, Any] | None:
            if f"{number}.json" in work:
                receipt = read_versioned(self.target(number).receipt_location, RECEIPT_VERSION)
            else:
                receipt = None if journal.state == "writing" else journal.receipts[number]
            if receipt is None or sizes[number] != receipt["shard"]["bytes"]:
                return None
            return receipt if "skipped" in receipt else self._from_version_1(number, receipt)

        receipts = for_each(receipt_of, range(count), self._work)
        lists = self.skip_lists()
        return {
            number: receipt
            for number, receipt in enumerate(receipts)
            if receipt is not None and (not receipt["skipped"] or number in lists)
        }

    def _from_version_1(self, number: int, receipt: dict[str, Any]) -> dict[str, Any]:
        """That version's receipts hold their errors."""
        with closing(SkipList(self.target(number).skip_list_location)) as skipped:
            for error in receipt["errors"]:
                skipped.add(error)
            skipped.finish()
        return receipt | {"skipped": skipped.count}

    def skip_lists(self) -> dict[int, str]:
        """Where each shard of this conversion that has a list of skipped records has it now."""
        work, final = listing(self._work), {} if self._journal.state == "writing" else listing(self.sidecars)
        lists = {}
        for target in map(self.target, range(self._journal.count or 0)):
            if f"{target.number}{SKIP_LIST_ENDING}" in work:
                lists[target.number] = target.skip_list_location
            elif target.name + SKIP_LIST_ENDING in final:
                lists[target.number] = posixpath.join(self.sidecars, target.name + SKIP_LIST_ENDING)
        return lists

    def _stored_sizes(self, numbers: Sequence[int], names: Sequence[str]) -> list[int | None]:
        """The size of each shard that this conversion has completed, staged or under its final name."""
        work = listing(self._work)
        finals_are_ours = not self._journal.staged or self._journal.state != "writing"
        finals = listing(self._folder) if finals_are_ours else {}
        return [work.get(f"{number}.shard", finals.get(name)) for number, name in zip(numbers, names)]

    def confirm_lock(self) -> None:
        self._lock.confirm()

    def target(self, number: int, expected_bytes: int = 0) -> ShardTarget:
        name = self._names.shard(number, self._journal.count or 0)
        location = posixpath.join(self._folder, name)
        target = ShardTarget(self._format, name, location, self._work, number, expected_bytes)
        return target.staged_as(number) if self._journal.staged else target

    def publish(
        self,
        shards: Sequence[ShardEntry],
        features: FeatureTally,
        errors: ErrorTally,
        receipts: Sequence[dict[str, Any]] = (),
        numbers: Sequence[int] = (),
    ) -> list[str]:
        """Give everything its final name, and return the shards' paths. Safe to repeat after a crash.

        `numbers` are those of the shards' targets, if they do not simply count from 0. The member of a group
        gets its names, and is closed, with the others.
        """
        shards = [replace(shard, name=self._names.shard(i, len(shards))) for i, shard in enumerate(shards)]
        names, numbers = [shard.name for shard in shards], numbers or range(len(shards))
        for shard, size in zip(shards, self._stored_sizes(numbers, names)):
            if size != shard.bytes:
                reason = "this shard was removed or changed before the conversion had ended"
                raise StorageError(reason, file=display_name(posixpath.join(self._shown_folder, shard.name)))
        self.shards, self.receipts, self.errors, self._numbers = (
            shards,
            list(receipts),
            errors.errors,
            numbers,
        )
        paths, holds = [posixpath.join(self._shown_folder, name) for name in names], self._format.records.name
        self._types = (
            features.types(self._format.foreseen, keeps_float64=holds == "jsonl")
            if holds in _TYPED_FORMATS
            else None
        )
        if holds == TFRecordFormat.name:
            warn_of_mixed_kinds(features, paths)
        if self._group is None:
            publish_together([self])
        else:
            self._group.complete.append(self)
        return paths

    def withdraw_earlier(self, wholly: bool) -> None:
        """From here on there is no way back. Unless `wholly`, the old shards go as the new ones come."""
        self._journal = replace(self._journal, receipts=self.receipts)
        self._set_state("publishing")
        remove(posixpath.join(self.sidecars, MANIFEST_NAME))
        if wholly:
            work = listing(self._work)
            ours = {
                shard.name
                for number, shard in zip(self._numbers, self.shards)
                if f"{number}.shard" not in work
            }
            self._remove(self._folder, self._earlier_shards() - ours)

    def give_names(self) -> None:
        names = [shard.name for shard in self.shards]
        endings = {name: [".index"] * self._format.index for name in names}
        for name, receipt in zip(names, self.receipts):
            endings[name] += [SKIP_LIST_ENDING] * bool(receipt["skipped"])
        others = listing(self.sidecars).keys() - {name + each for name in names for each in endings[name]}
        self._remove(self.sidecars, [name for name in others if name.endswith((".index", SKIP_LIST_ENDING))])
        self._unstage(list(zip(self._numbers, names)), endings)
        self._remove(self._folder, self._earlier_shards() - set(names))
        flush_folder(self._folder)
        format = self._format
        manifest = Manifest(format.records.name, format.compression, self.shards, self._types, format.classes)
        write_file(posixpath.join(self.sidecars, MANIFEST_NAME), manifest.serialize(), self._work)
        self._set_state("done")
        self._clear_work()
        work = self._work.removeprefix(self._folder).lstrip("/") + "/"
        abort_uploads(self._folder, lambda name: self._names.belongs(name) or name.startswith(work))

    def _unstage(self, shards: list[tuple[int, str]], endings: dict[str, list[str]]) -> None:
        """`endings` are those of each shard's sidecars."""
        work = listing(self._work)

        def unstage(shard: tuple[int, str]) -> None:
            number, name = shard
            for ending in endings[name]:
                if (staged := f"{number}{ending}") in work:
                    move(posixpath.join(self._work, staged), posixpath.join(self.sidecars, name + ending))
            if f"{number}.shard" in work:
                move(posixpath.join(self._work, f"{number}.shard"), posixpath.join(self._folder, name))

        *others, last = shards
        if others and f"{last[0]}.shard" in work:
            # With its last shard gone, a half-replaced set has a gap, which readers refuse.
            remove(posixpath.join(self._folder, last[1]))
        for_each(unstage, others, self._folder)
        unstage(last)

    def _earlier_shards(self) -> set[str]:
        manifest = read_manifest(self.sidecars)
        known = self._left_over.union(manifest.by_name if manifest else ())
        known.update(self._journal.earlier if self._journal.state != "done" else ())
        files = (name for name, size in listing(self._folder).items() if size is not None)
        return {name for name in files if name in known or self._names.belongs(name)}

    def _set_state(self, state: State) -> None:
        self._lock.confirm()
        journal = replace(self._journal, state=state)
        write_file(self._journal_location, journal.serialize(), self._work)
        self._journal = journal

    def _clear_work(self) -> None:
        self._remove(self._work, listing(self._work))

    def _remove(self, folder: str, names: Iterable[str]) -> None:
        for_each(remove, [posixpath.join(folder, name) for name in names], folder)

    def has_finished_shards(self) -> bool:
        """Whether resuming would keep anything."""
        if not self._journal.signature:
            return False
        if self._journal.state != "writing":
            return True
        if self._journal.staged:
            return any(name.endswith(".shard") for name in listing(self._work))
        return bool(self._earlier_shards())

    def replaces_records(self) -> bool:
        """Whether any earlier shard holds records. One that no manifest vouches for is taken to."""
        manifest, sizes = read_manifest(self.sidecars), listing(self._folder)
        empty = {
            (shard.name, shard.bytes) for shard in (manifest.shards if manifest else ()) if not shard.records
        }
        return any(sizes.get(name) and (name, sizes[name]) not in empty for name in self._journal.earlier)

    @property
    def can_undo(self) -> bool:
        return self._journal.state == "writing"

    def undo(self) -> None:
        self._lock.confirm()
        if not self._journal.staged:
            self._remove(self._folder, [shard.name for shard in self.shards])
        self._clear_work()
        if self._finished_journal is not None:
            self._journal = self._finished_journal
            self._set_state("done")
        elif self._journal.earlier_is_whole:
            remove(self._journal_location)
            self._journal = Journal("done")
        else:  # Readers must still be told that the shards which are there are no whole set.
            self._journal = replace(self._journal, signature=None)
            self._set_state("clearing")

    def close(self) -> None:
        """Release the lock. A conversion that finished no shard leaves nothing behind."""
        if self._group is not None and self in self._group.complete:
            return
        try:
            with suppress(StorageError):
                if self.can_undo and not self.has_finished_shards():
                    self.undo()
        finally:
            self._lock.release()
        for folder in (
            () if is_url(self._work) else (self._work, self.sidecars, posixpath.dirname(self.sidecars))
        ):
            with suppress(OSError):  # It is not empty.
                os.rmdir(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _canonical(location: str) -> str:
    return location if is_url(location) else os.path.realpath(location)
