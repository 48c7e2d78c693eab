"""Reading tars."""

from tfdata.core.errors import check_choice
from tfdata.core.policy import Skip
from tfdata.formats.source import Source, SourceReader, place_sample
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.part import TarPart
from tfdata.storage.inputs import SpooledFile
from tfdata.storage.paths import Paths, expand
from tfdata.storage.sidecars import Sidecars


class TarReader(SourceReader):
    """Reads tars, plain or compressed, as samples of bytes.

    `dir/a.left.png` becomes the entry `left.png` of the sample whose `__key__` is `dir/a`; with
    `split="last"`, the entry `png` of `dir/a.left`. A sample's members need not be adjacent in a local
    file. `spool=True` copies a pipe or URL to a temporary file, so that the same holds there.

    >>> with TarReader("testdata/shapes.tar") as reader:
    ...     sample = reader.read()
    >>> sample.key, sample["txt"]
    ('000', b'circle')
    """

    def __init__(
        self, paths: Paths, *, split: Split = "first", spool: bool = False, on_error: Skip | None = None
    ) -> None:
        super().__init__(tar_source(paths, split=split, spool=spool), on_error)


def tar_source(paths: Paths, *, split: Split = "first", spool: bool = False) -> Source:
    check_choice("split", split, ("first", "last"))
    files = [SpooledFile(file) if spool and not file.is_local else file for file in expand(paths)]
    sidecars = Sidecars()
    return Source(f"tar(split={split})", [TarPart(file, split, sidecars) for file in files], place_sample)
