"""The file that lists skipped records."""

import json
import posixpath
import re
from typing import Self

from tfdata.core.errors import StorageError, TFDataError
from tfdata.storage.files import PendingFile, listing, pending_file, remove
from tfdata.storage.inputs import input_file, peek
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.paths import PathLike

REJECTS_VERSION = 1
_START = re.compile(rb'\{"version": \d+, "(file|record|row|offset|key|field|stage|reason)": |\Z')


class Rejects:
    """Writes a line of JSON for each skipped record, with its place and the reason. Pass it as `on_skip`.

    The file appears when the `with` block ends, in place of an earlier list. If nothing was skipped,
    there is none.

    >>> numbers = Pipeline.from_samples([{"n": b"1"}, {"n": b"one"}]).to_examples({"n": "int64"})
    >>> with Rejects("rejects.jsonl") as rejects:
    ...     numbers.write_tfrecord("numbers.tfrecord", on_error=Skip(on_skip=rejects)).skipped
    1
    """

    def __init__(self, path: PathLike) -> None:
        self._location = as_location(path)
        self._file: PendingFile | None = None
        folder, name = posixpath.split(self._location)
        if name in listing(folder or ".") and not _START.match(peek(input_file(self._location), 64)):
            reason = "this file is no list of rejects, so it is not replaced; name another"
            raise StorageError(reason, file=display_name(self._location))

    def __call__(self, error: TFDataError) -> None:
        self._file = self._file or pending_file(self._location)
        self._file.write([json.dumps({"version": REJECTS_VERSION, **error.to_json()}).encode(), b"\n"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._file is not None:
            # Also after a failure: the rejects so far are what explains a limit that was passed.
            with self._file:
                self._file = None
        elif kind is None:
            remove(self._location)
