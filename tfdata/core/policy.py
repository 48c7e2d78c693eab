"""The one error policy: raise, or skip and keep count."""

import traceback
from collections.abc import Callable
from typing import Self

from tfdata.core.errors import TFDataError, UsageError, check_count

MAX_LISTED_ERRORS = 1_000


class Skip:
    """Skip bad records instead of raising. Pass it as `on_error`.

    `limit` is the most that one reader or one run may skip; `None` allows any number. `count` says how
    many were skipped, and `errors` lists the first 1,000. `on_skip` is called with every one.

    >>> skip = Skip(limit=10)
    >>> numbers = Pipeline.from_samples([{"n": b"1"}, {"n": b"one"}]).to_examples({"n": "int64"})
    >>> len(list(numbers.run(on_error=skip))), skip.count, skip.errors[0].field
    (1, 1, 'n')
    """

    def __init__(
        self, limit: int | None = None, *, on_skip: Callable[[TFDataError], object] | None = None
    ) -> None:
        self.limit = None if limit is None else check_count("limit", limit, minimum=0)
        self.on_skip = on_skip
        self.count = 0
        self.errors: list[TFDataError] = []

    def __repr__(self) -> str:
        return f"Skip(limit={self.limit})"


class SkipLimitError(TFDataError):
    """More records were bad than `Skip` allows."""

    skippable = False

    @classmethod
    def instead_of(cls, error: TFDataError, why: str) -> Self:
        """With the place and reason of `error`, and why skipping it will not do."""
        place = error.to_json()
        fatal = cls(f"{place.pop('reason')} ({why})", **place)
        fatal.__cause__ = error
        return fatal

    @classmethod
    def for_all(cls, first: TFDataError, count: int) -> Self:
        """What spoils every record is a fault of the plan, the store or the whole input."""
        return cls.instead_of(first, f"every record was skipped, {count:,} in all")

    @classmethod
    def over(cls, limit: int, error: TFDataError) -> Self:
        return cls.instead_of(error, f"over the limit of {limit} skipped records")


class ErrorTally:
    """Applies an `on_error` argument for one reader or run."""

    def __init__(self, on_error: Skip | None, count: int = 0) -> None:
        if on_error is not None and not isinstance(on_error, Skip):
            raise UsageError(f"on_error must be None (raise) or Skip(...), not {on_error!r}")
        self.policy = on_error
        self.count = count
        self.errors: list[TFDataError] = []

    def handle(self, error: TFDataError) -> None:
        """Raise `error`, or count it as skipped."""
        policy = self.policy
        if policy is None or not error.skippable:
            raise error
        if policy.limit is not None and self.count >= policy.limit:
            raise SkipLimitError.over(policy.limit, error) from error
        _release_frames(error)
        self.count += 1
        policy.count += 1
        for errors in (self.errors, policy.errors):
            if len(errors) < MAX_LISTED_ERRORS:
                errors.append(error)
        if policy.on_skip is not None:
            policy.on_skip(error)


class Ignoring(ErrorTally):
    """For a second look at records, whose errors count where they are read in earnest."""

    def __init__(self) -> None:
        super().__init__(None)

    def handle(self, error: TFDataError) -> None:
        if not error.skippable:
            raise error


def _release_frames(error: BaseException | None) -> None:
    """A listed error must not keep its record's bytes alive through a traceback."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
