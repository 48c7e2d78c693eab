"""Convert datasets to TFRecord, and feed training from them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfdata import audio, extend, image, layouts, selection, tensor, transform
    from tfdata.core import (
        FeatureType,
        Field,
        Random,
        Sample,
        SampleReader,
        Skip,
        StorageError,
        TFDataError,
        TFDataWarning,
        TFExample,
        TFExampleReader,
        TFSequenceExample,
        UsageError,
    )
    from tfdata.core.channel import Channel
    from tfdata.core.version import __version__ as __version__
    from tfdata.datasets.detection.coco import CocoReader
    from tfdata.formats.folder import FolderReader
    from tfdata.formats.librispeech import LibriSpeechReader
    from tfdata.formats.manifest.reader import ManifestReader
    from tfdata.formats.rejects import Rejects
    from tfdata.formats.tar.reader import TarReader
    from tfdata.formats.tfrecord.reader import TFRecordReader
    from tfdata.formats.zip import ZipReader
    from tfdata.pipeline import Pipeline, Run, infer_types
    from tfdata.sinks.report import Report
    from tfdata.sinks.writers import TarWriter, TFRecordWriter

__all__ = [
    "Channel",
    "CocoReader",
    "FeatureType",
    "Field",
    "FolderReader",
    "LibriSpeechReader",
    "ManifestReader",
    "Pipeline",
    "Random",
    "Rejects",
    "Report",
    "Run",
    "Sample",
    "SampleReader",
    "Skip",
    "StorageError",
    "TFDataError",
    "TFDataWarning",
    "TFExample",
    "TFExampleReader",
    "TFRecordReader",
    "TFRecordWriter",
    "TFSequenceExample",
    "TarReader",
    "TarWriter",
    "UsageError",
    "ZipReader",
    "audio",
    "extend",
    "image",
    "infer_types",
    "layouts",
    "selection",
    "tensor",
    "transform",
]

# Each name loads at first use, so that a program waits only for what it needs. The rest are in `core`.
_HOMES = {
    "Channel": "core.channel",
    "CocoReader": "datasets.detection.coco",
    "FolderReader": "formats.folder",
    "LibriSpeechReader": "formats.librispeech",
    "ManifestReader": "formats.manifest.reader",
    "Pipeline": "pipeline",
    "Rejects": "formats.rejects",
    "Report": "sinks.report",
    "Run": "pipeline",
    "TFRecordReader": "formats.tfrecord.reader",
    "TFRecordWriter": "sinks.writers",
    "TarReader": "formats.tar.reader",
    "TarWriter": "sinks.writers",
    "ZipReader": "formats.zip",
    "__version__": "core.version",
    "infer_types": "pipeline",
}

if not TYPE_CHECKING:  # Type checkers would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in __all__ and name not in _HOMES:
            raise AttributeError(f"module 'tfdata' has no attribute {name!r}")
        if name.islower() and name not in _HOMES:
            return import_module(f"tfdata.{name}")
        found = globals()[name] = getattr(import_module(f"tfdata.{_HOMES.get(name, 'core')}"), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
