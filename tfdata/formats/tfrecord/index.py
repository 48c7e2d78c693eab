"""Index files, as DALI and the tfrecord package use them: a line per record, with its offset and size."""

import io

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import StorageError
from tfdata.formats.tfrecord.framing import HEADER_BYTES, framed_size
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile

_SPOT_CHECKS = 32


def format_index(sizes: Ordinals) -> bytes:
    offsets = np.cumsum(sizes) - sizes
    return "".join(map("{} {}\n".format, offsets.tolist(), sizes.tolist())).encode()


def read_index(index: InputFile, records: InputFile, handle: Handle) -> Ordinals:
    """The record bounds that `index` lists, once they are seen to fit the file."""
    text = index.read_bytes()
    try:
        table = (
            np.loadtxt(io.BytesIO(text), np.int64, ndmin=2) if text.strip() else np.empty((0, 2), np.int64)
        )
        offsets, sizes = table.T
    except ValueError as error:
        raise StorageError(f"not an index of offsets and sizes: {error}", file=index.name) from error
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    if not np.array_equal(offsets, bounds[:-1]) or bounds[-1] != handle.length or (sizes <= 0).any():
        raise stale_index(index, records)
    checks = min(len(sizes), _SPOT_CHECKS if records.is_local else 2)
    for record in np.linspace(0, len(sizes) - 1, checks).astype(int):
        if framed_size(handle.read_at(int(offsets[record]), HEADER_BYTES)) != sizes[record]:
            raise stale_index(index, records)
    return bounds


def stale_index(index: InputFile, records: InputFile) -> StorageError:
    reason = f"the index {index.name} is stale: rebuild it with `tfdata index --overwrite`"
    return StorageError(reason, file=records.name)
