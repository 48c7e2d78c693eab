"""The kernels that read and parse TFRecords. Importing this loads Numba."""

import tempfile

import numpy as np

from tfdata.core.aside import CompiledAside
from tfdata.core.fields import FeatureType, Field
from tfdata.formats.tfrecord import column_kernel, fetching_kernel, framing_kernel
from tfdata.formats.tfrecord.column_parser import ColumnParser, key_table
from tfdata.formats.tfrecord.framing import OVERHEAD
from tfdata.formats.tfrecord.spans import Spans


def compile_reading() -> None:
    nothing, none = Spans(bytes(OVERHEAD), np.zeros(1, np.int64)), np.zeros(0, np.int64)
    framing_kernel.find_records(nothing.buffer)
    ColumnParser({"n": Field(FeatureType.INT64)}, {"n": "n"}, {})(nothing, True)
    framing_kernel.copy_together(none, nothing.bounds)
    with tempfile.TemporaryFile() as file:
        fetching_kernel.step_over(file.fileno(), 0, 0, 0, 0)
        fetching_kernel.read_together(file.fileno(), none, nothing.bounds)
    if fetching_kernel.HAS_LINUX_CALLS:
        fetching_kernel.ask_for(0, 0, 0)
        fetching_kernel.map_pages(0, none, none)
        fetching_kernel.read_from_files(np.zeros((0, 3), np.int64), none, none, nothing.bounds, none)


def compile_writing() -> None:
    """With the scan for types, which conversions make."""
    from tfdata.formats.tfrecord.serializer_kernel import serialize_block

    serialize_block(np.zeros((0, 0), np.int64), 0)
    data = np.frombuffer(bytes(OVERHEAD), np.uint8)
    column_kernel.survey_block(data, np.zeros(1, np.int64), True, *key_table(["n"]))


READING = CompiledAside(
    compile_reading, *framing_kernel.KERNELS, *fetching_kernel.KERNELS, *column_kernel.PARSING_KERNELS
)
