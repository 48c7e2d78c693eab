"""Convert datasets to TFRecord, and feed training from them."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from tfdata import selection, transform
from tfdata.core import (
    FeatureType,
    Field,
    Origin,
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
from tfdata.core.version import __version__ as __version__
from tfdata.engines.report import Report
from tfdata.formats.coco.reader import CocoReader
from tfdata.formats.folder import FolderReader
from tfdata.formats.librispeech import LibriSpeechReader
from tfdata.formats.manifest.reader import ManifestReader
from tfdata.formats.rejects import Rejects
from tfdata.formats.tar.reader import TarReader
from tfdata.formats.tar.writer import TarWriter
from tfdata.formats.tfrecord.reader import TFRecordReader
from tfdata.formats.tfrecord.writer import TFRecordWriter
from tfdata.formats.zip import ZipReader
from tfdata.pipeline import Pipeline, Run
from tfdata.stream.channel import Channel

if TYPE_CHECKING:
    from tfdata import audio, image, layouts, tensor

__all__ = [
    "Channel",
    "CocoReader",
    "FeatureType",
    "Field",
    "FolderReader",
    "LibriSpeechReader",
    "ManifestReader",
    "Origin",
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
    "image",
    "layouts",
    "selection",
    "tensor",
    "transform",
]


def __getattr__(name: str) -> ModuleType:
    # The operators load at first use, so that a plain conversion starts quickly.
    if name in ("audio", "image", "layouts", "tensor"):
        return import_module(f"tfdata.{name}")
    raise AttributeError(f"module 'tfdata' has no attribute {name!r}")
