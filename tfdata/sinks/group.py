"""Publishing outputs, alone or together, and refusing to where that would lose records."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, Self

from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.policy import SkipLimitError
from tfdata.storage.sidecars import ShardEntry


class Complete(Protocol):
    """A `ShardSet` whose shards have all been written."""

    name: str
    shards: list[ShardEntry]
    receipts: list[dict[str, Any]]
    errors: list[TFDataError]

    @property
    def can_undo(self) -> bool: ...

    def replaces_records(self) -> bool: ...

    def undo(self) -> None: ...

    def withdraw_earlier(self, wholly: bool) -> None: ...

    def give_names(self) -> None: ...

    def close(self) -> None: ...


def publish_together(outputs: Sequence[Complete]) -> None:
    """Every earlier output is withdrawn before any new one appears, so that no crash can mix the two."""
    if not any(shard.records for each in outputs for shard in each.shards):
        unpublished = [each for each in outputs if each.can_undo]
        if (refusal := _refusal_of_nothing(unpublished)) is not None:
            for output in unpublished:
                output.undo()
            raise refusal
    for output in outputs:
        output.withdraw_earlier(wholly=len(outputs) > 1)
    for output in outputs:
        output.give_names()


def _refusal_of_nothing(outputs: Sequence[Complete]) -> TFDataError | None:
    """Why outputs with no record at all must not be published, if they must not."""
    errors = [error for each in outputs for error in each.errors]
    replacing = next((each for each in outputs if each.replaces_records()), None)
    if replacing is not None and errors:
        why = "no record is left after skipping, so the earlier output is kept"
        return SkipLimitError.instead_of(errors[0], why)
    if replacing is not None:
        reason = "there are no records to write, so the earlier output is kept; to empty it, delete it first"
        return StorageError(reason, file=replacing.name)
    receipts = [receipt for each in outputs for receipt in each.receipts]
    if errors and receipts and all(receipt["skipped"] == receipt["read"] for receipt in receipts):
        return SkipLimitError.for_all(errors[0], sum(receipt["read"] for receipt in receipts))
    return None


class OutputGroup:
    """Outputs that belong together, such as splits. They are published when the `with` block succeeds."""

    def __init__(self, replaces: bool) -> None:
        self.replaces = replaces
        """Whether any of them has an earlier output, beside which no new shard may be seen."""
        self.complete: list[Complete] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        outputs, self.complete = self.complete, []
        with ExitStack() as stack:
            for output in outputs:
                stack.callback(output.close)
            if kind is None:
                publish_together(outputs)


@dataclass(frozen=True)
class GroupOutput:
    """The path of one of a group's outputs."""

    path: str
    group: OutputGroup

    def __fspath__(self) -> str:
        return self.path
