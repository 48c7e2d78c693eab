"""Whether some files are all the shards of their outputs, by their names and by their sidecars."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice

from tfdata.core.errors import LossWarning, StorageError, listed
from tfdata.storage.files import for_each
from tfdata.storage.inputs import InputFile
from tfdata.storage.journal import (
    read_journal,
    shards_of,
)
from tfdata.storage.locations import (
    display_name,
    folder_and_name,
    is_web,
    joined,
)
from tfdata.storage.sidecars import (
    FEW_OUTPUTS,
    SHARD_NAME,
    Sidecars,
    names_in,
    outputs_in,
    sidecar_folder,
)

_ADVICE = "to read these files as they are, list them one by one"


def check_whole_sets(pattern: str, files: Sequence[InputFile], would_match: Callable[[str], bool]) -> None:
    """Refuse what a crash or an old conversion has left of a set. `would_match` takes a file's name."""
    problem = next(_gaps(file.name for file in files), None) or next(unfinished_sets(files), None)
    if problem is not None:
        raise StorageError(f"{problem}; {_ADVICE}", file=display_name(pattern))
    if absent := list(filter(would_match, _listed_but_absent(files))):
        reason = f"{display_name(pattern)}: the manifest lists shards that are missing: {listed(absent)}"
        warnings.warn(LossWarning(reason), stacklevel=2)


def _gaps(names: Iterable[str]) -> Iterator[str]:
    """Sets named `-of-N` that lack a shard, or that have mixed N."""
    sets: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for name in names:
        if match := SHARD_NAME.fullmatch(name):
            sets[match["name"], match["suffix"]].append((int(match["index"]), int(match["count"])))
    for (name, _), shards in sets.items():
        counts = sorted({count for _, count in shards})
        indexes = {index for index, _ in shards}
        first = 1 if max(indexes) == counts[0] else 0  # Some tools count shards from 1.
        missing = list(islice((i for i in range(first, counts[0] + first) if i not in indexes), 100))
        if len(counts) > 1:
            yield f"shards of {name} come from sets of different sizes ({listed(counts)})"
        elif missing:
            yield f"of the {counts[0]} shards of {name}, these are missing: {listed(missing)}"


def _by_folder(files: Iterable[InputFile]) -> dict[str, dict[str, InputFile]]:
    folders: dict[str, dict[str, InputFile]] = defaultdict(dict)
    for file in files:
        if file.location is not None and not is_web(file.location):
            folder, name = folder_and_name(file.location)
            folders[folder][name] = file
    return folders


def unfinished_sets(files: Iterable[InputFile]) -> Iterator[str]:
    """A sentence for each conversion that has not ended, and that some of `files` belong to."""
    for folder, names in _by_folder(files).items():
        outputs = outputs_in(folder)
        if len(outputs) > FEW_OUTPUTS:
            outputs -= names_in(folder)  # An output of one file is whole if it is there.
        verdicts = for_each(partial(_is_unfinished, folder, names), sorted(outputs), folder)
        for output in compress(sorted(outputs), verdicts):
            yield (
                f"the conversion into {display_name(joined(folder, output))} is unfinished, so "
                "records are missing; finish it with resume=True (--resume)"
            )


def _is_unfinished(folder: str, names: Collection[str], output: str) -> bool:
    sidecars = sidecar_folder(folder, output)
    with suppress(StorageError):  # It may have nothing to do with these files.
        journal = read_journal(sidecars)
        return (
            journal is not None and journal.shows_part_of_a_set and bool(shards_of(journal, sidecars, names))
        )
    return False


def _listed_but_absent(files: Sequence[InputFile]) -> Iterator[str]:
    sidecars = Sidecars()
    for folder, present in _by_folder(files).items():
        outputs = outputs_in(folder)
        accounted_for = outputs & present.keys()  # Each of these is an output of one file.
        for name, file in present.items() if outputs else ():
            with suppress(StorageError):  # The reader will say so.
                if name not in accounted_for and (manifest := sidecars.manifest_of(file)) is not None:
                    accounted_for.update(shard.name for shard in manifest.shards)
                    yield from (shard.name for shard in manifest.shards if shard.name not in present)
