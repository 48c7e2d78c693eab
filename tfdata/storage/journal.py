"""`conversion.json`: what is being written to an output, and how far that has got."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tfdata.storage.locations import folder_and_name, joined, storage_errors
from tfdata.storage.naming import ShardNames
from tfdata.storage.sidecars import names_in, read_versioned

JOURNAL_VERSION = 3
RECEIPT_VERSION = 3
JOURNAL_NAME = "conversion.json"
WORK_FOLDER = "work"

Signature: TypeAlias = dict[str, str]
"""A digest of each thing that a resumed conversion must find unchanged."""
State: TypeAlias = Literal["clearing", "writing", "publishing", "done"]


@dataclass(frozen=True)
class Journal:
    state: State
    count: int | None = None
    """The number of shards, if it is known beforehand."""
    signature: Signature | None = None
    staged: bool = False
    """Whether the shards wait in the work folder until all are complete."""
    template: str | None = None
    earlier: Sequence[str] = ()
    """The shards that were there before."""
    earlier_is_whole: bool = True
    """False if those were left by a conversion that never ended."""
    receipts: Sequence[dict[str, Any]] = ()
    version: int = JOURNAL_VERSION

    @property
    def shows_part_of_a_set(self) -> bool:
        """Whether the files that have final names may be fewer than a whole output, or of two outputs."""
        if self.state == "writing" and not self.staged:
            return self.count != 1
        return self.state == "publishing" or (self.state != "done" and not self.earlier_is_whole)

    def serialize(self) -> bytes:
        document = {
            "version": self.version,
            "state": self.state,
            "count": self.count,
            "signature": self.signature,
            "staged": self.staged,
            "template": self.template,
            "earlier": self.earlier,
            "earlier_is_whole": self.earlier_is_whole,
            "receipts": self.receipts,
        }
        return json.dumps(document).encode()


def read_journal(sidecars: str) -> Journal | None:
    """Version 1 has neither `template` nor `earlier_is_whole`."""
    location = joined(sidecars, JOURNAL_NAME)
    if (stored := read_versioned(location, JOURNAL_VERSION)) is None:
        return None
    with storage_errors("understand the journal", location):
        return Journal(
            state=stored["state"],
            count=stored.get("count"),
            signature=stored.get("signature"),
            staged=stored.get("staged", False),
            template=stored.get("template"),
            earlier=stored.get("earlier", ()),
            earlier_is_whole=stored.get("earlier_is_whole", True),
            receipts=stored.get("receipts", ()),
            version=stored["version"],
        )


def shards_of(journal: Journal, sidecars: str, names: Collection[str]) -> set[str]:
    """Those of `names` that a conversion which has not ended has written, or was replacing."""
    known = set(journal.earlier)
    if journal.version == 1:  # It has no template, but each receipt names its shard.
        work = joined(sidecars, WORK_FOLDER)
        stored = (
            read_versioned(joined(work, name), RECEIPT_VERSION)
            for name in names_in(work)
            if name.endswith(".json")
        )
        known.update(receipt["shard"]["name"] for receipt in stored if receipt)
    belongs = ShardNames(folder_and_name(sidecars)[1], journal.template).belongs
    return {name for name in names if name in known or belongs(name)}
