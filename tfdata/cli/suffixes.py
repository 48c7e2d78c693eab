"""The format and the compression that the name of an output asks for."""

import posixpath
from typing import Literal, TypeAlias

from tfdata.core.errors import UsageError

OutputFormat: TypeAlias = Literal["tfrecord", "tar", "parquet", "jsonl", "csv", "tsv"]

TABLE_FORMATS = ("parquet", "jsonl", "csv", "tsv")
WRITTEN: dict[str, OutputFormat] = {
    **dict.fromkeys(("tar", "tgz"), "tar"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
    "csv": "csv",
    "tsv": "tsv",
}
_COMPRESSIONS_NOT_WRITTEN = ("zst", "zstd", "xz", "bz2", "lz4", "br", "zip", "7z", "rar")
_NOT_WRITTEN = {
    "array_record", "arrayrecord", "arrow", "arrows", "avro", "beton", "db", "duckdb", "feather", "h5", "hdf",
    "hdf5", "html", "ipc", "json", "lance", "lmdb", "mat", "mds", "msgpack", "nc", "npy", "npz", "ods", "orc",
    "pickle", "pkl", "pt", "pth", "recordio", "riegeli", "safetensors", "sql", "sqlite", "sqlite3", "txt",
    "xls", "xlsb", "xlsm", "xlsx", "xml", "yaml", "yml", "zarr",
}  # fmt: skip


def output_format(
    output: str, to: OutputFormat | None, compression: str | None
) -> tuple[OutputFormat, str | None]:
    """What `--to` and `--compression` say, or else the ending of the name, or else plain TFRecord."""
    name = posixpath.basename(output).lower()
    _, *endings = name.removesuffix(".gz").split(".")
    if compression is None and endings and endings[-1] in _COMPRESSIONS_NOT_WRITTEN:
        raise UsageError("OUTPUT's ending names a compression that tfdata does not write; use .gz")
    if to is None and endings and endings[-1] in _NOT_WRITTEN:
        written = "use .tfrecord, .tar, .parquet, .jsonl, .csv or .tsv, or name one of those with --to"
        raise UsageError(
            f"OUTPUT's ending, .{endings[-1]}, names a format that tfdata does not write; {written}"
        )
    to = to or WRITTEN.get(endings[-1] if endings else "", "tfrecord")
    usual = "gzip" if name.endswith((".gz", ".tgz")) else "snappy" if to == "parquet" else "none"
    return to, None if (compression or usual) == "none" else compression or usual
