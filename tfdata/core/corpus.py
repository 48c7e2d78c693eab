"""Records that an operator draws from, such as noises."""

from typing import Protocol, runtime_checkable

from tfdata.core.sample import Sample


@runtime_checkable
class GivesCorpus(Protocol):
    """A `Pipeline`, by the one method of it that operators use."""

    def __corpus__(self) -> "Corpus": ...


class Corpus:
    """Samples by position, the same in every process. It can be pickled, and its settings identify it."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, position: int) -> Sample:
        raise NotImplementedError

    def __corpus__(self) -> "Corpus":
        return self
