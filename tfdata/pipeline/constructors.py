"""The ways to start a pipeline."""

from collections.abc import Iterable
from typing import Any, Self, Unpack

from tfdata.core.fields import Types
from tfdata.datasets.detection.coco import coco_source
from tfdata.formats.classes import Names
from tfdata.formats.custom import Source as UsersSource
from tfdata.formats.custom import users_source
from tfdata.formats.folder import folder_source
from tfdata.formats.iterable import iterable_source
from tfdata.formats.librispeech import librispeech_source
from tfdata.formats.manifest.reader import ManifestOptions, manifest_source
from tfdata.formats.media import Media
from tfdata.formats.source import Source
from tfdata.formats.table_source import table_source
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.reader import tar_source
from tfdata.formats.tfrecord.reader import TFRecordType, tfrecord_source
from tfdata.formats.zip import zip_source
from tfdata.storage.paths import Path, PathLike, Paths


class Constructors:
    """The `from_` methods of `Pipeline`. Each makes a source, and adds no stage."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @classmethod
    def from_tar(cls, paths: Paths, *, split: Split = "first", spool: bool = False) -> Self:
        """Samples of bytes from tars, as `TarReader` gives them.

        >>> sorted(Pipeline.from_tar("testdata/shapes.tar")[0])
        ['__key__', 'cls', 'jpg', 'txt']
        """
        return cls(tar_source(paths, split=split, spool=spool))

    @classmethod
    def from_tfrecord(
        cls,
        paths: Paths,
        *,
        record_type: TFRecordType = "example",
        checksums: bool = True,
        index: Paths | None = None,
        spool: bool = False,
    ) -> Self:
        """Examples, as `TFRecordReader` gives them. `spool=True` first copies a pipe or URL to disk.

        >>> report = Pipeline.from_tar("testdata/shapes.tar").write_tfrecord("shapes.tfrecord")
        >>> Pipeline.from_tfrecord("shapes.tfrecord")[0].get_bytes("txt")
        b'circle'
        """
        return cls(
            tfrecord_source(paths, record_type=record_type, checksums=checksums, index=index, spool=spool)
        )

    @classmethod
    def from_samples(cls, samples: Iterable[Any]) -> Self:
        """Your own dicts or Examples. A list can be shuffled and resumed; a generator can be run once.

        >>> len(Pipeline.from_samples([{"n": 1}, {"n": 2}]))
        2
        """
        return cls(iterable_source(samples))

    @classmethod
    def from_zip(cls, paths: Paths, *, split: Split = "first") -> Self:
        """Samples of bytes from zips, as `ZipReader` gives them.

        >>> import shutil
        >>> archive = shutil.make_archive("circles", "zip", "testdata/shapes/circle")
        >>> sorted(Pipeline.from_zip(archive)[0])
        ['__key__', 'jpg']
        """
        return cls(zip_source(paths, split=split))

    @classmethod
    def from_folder(
        cls,
        path: Path,
        *,
        classes: Names | None = None,
        labels: Names | None = None,
        media: Media | None = None,
        metadata: bool | None = None,
        types: Types | None = None,
    ) -> Self:
        """Samples of `image` or `audio` bytes and an int `label`, from a subfolder for each class.

        A Hugging Face folder gives the columns of its `metadata.csv` too. The options are `FolderReader`'s.

        >>> shapes = Pipeline.from_folder("testdata/shapes")
        >>> shapes.classes, shapes[0]["label"]
        ({0: 'circle', 1: 'square', 2: 'triangle'}, 0)
        """
        return cls(
            folder_source(path, classes=classes, labels=labels, media=media, metadata=metadata, types=types)
        )

    @classmethod
    def from_folders(cls, **folders: PathLike) -> Self:
        """Files paired by their stems, as in `from_folders(image="images", mask="masks")`.

        Each is a folder, an archive, or a pattern such as "masks/*_mask.png", where `*` is the stem. The key
        is the stem. A file without its partner is a bad record.

        >>> sorted(Pipeline.from_folders(image="testdata/scenes/images", mask="testdata/scenes/masks")[0])
        ['__key__', 'image', 'mask']
        """
        from tfdata.datasets.paired import paired_source

        return cls(paired_source(folders))

    @classmethod
    def from_manifest(cls, paths: Paths, **options: Unpack[ManifestOptions]) -> Self:
        """The rows of CSV, JSON, Parquet or text files, or of a folder of them. See `ManifestReader`.

        >>> rows = Pipeline.from_manifest("testdata/shapes.csv", types={"weight": "float32"})
        >>> rows[1]["shape"], rows[1]["weight"]
        ('circle', 0.25)
        """
        return cls(manifest_source(paths, **options))

    @classmethod
    def from_table(cls, data: Any, *, spool: bool = False) -> Self:
        """The rows of a table of pyarrow, pandas, Polars, DuckDB or Hugging Face, or of a dict of arrays.

        The samples are typed by its schema, and have `None` for a null. A struct's members are entries such
        as "image/path". A `RecordBatchReader` can be run once, unless `spool` first copies it to disk.

        >>> Pipeline.from_table({"id": np.array([7, 8]), "name": ["a", "b"]})[1]["name"]
        'b'
        """
        return cls(table_source(data, spool))

    @classmethod
    def from_coco(
        cls,
        path: Path,
        images: PathLike | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        captions: bool = False,
    ) -> Self:
        """Images with their objects, from a COCO annotation file, as `CocoReader` gives them.

        >>> scene = Pipeline.from_coco("testdata/scenes/instances.json")[0]
        >>> scene["boxes"].shape == (len(scene["labels"]), 4)
        True
        """
        return cls(coco_source(path, images, masks=masks, keypoints=keypoints, captions=captions))

    @classmethod
    def from_voc(
        cls,
        root: PathLike,
        split: str | None = None,
        *,
        classes: Names | None = None,
        difficult: bool = False,
    ) -> Self:
        """The entries of `from_coco`, from a folder or archive of images and Pascal VOC's XML files.

        - `split`: a list in `ImageSets`, or a folder, such as "train". By default, every annotated image.
        - `classes`: the names of the labels from 1 on, or a file of them. By default those of `labelmap.txt`,
          or else the sorted names of all the splits.
        - `difficult`: whether to add `difficult`, with 0 or 1 for each object.

        >>> scene = Pipeline.from_voc("testdata/scenes_voc")[0]
        >>> scene["boxes"].shape == (len(scene["labels"]), 4)
        True
        """
        from tfdata.datasets.detection.voc import voc_source

        return cls(voc_source(root, split, classes=classes, difficult=difficult))

    @classmethod
    def from_yolo(
        cls,
        root: PathLike,
        split: str | None = None,
        *,
        classes: Names | None = None,
        masks: bool = False,
        keypoints: bool = False,
    ) -> Self:
        """The entries of `from_coco`, from a YOLO dataset's `data.yaml`, folder or archive.

        The labels are YOLO's, from 0. An image without a label file has no objects.

        - `split`: one that `data.yaml` names, or a folder or list, such as "train". By default, all of them.
        - `classes`: the names of the labels, or a file of them, where the dataset has none.
        - `masks`, `keypoints`: as for `from_coco`, from the polygons or the poses in the label files.

        >>> scene = Pipeline.from_yolo("testdata/scenes_yolo/data.yaml")[0]
        >>> scene["boxes"].shape == (len(scene["labels"]), 4)
        True
        """
        from tfdata.datasets.detection.yolo import yolo_source

        return cls(yolo_source(root, split, classes=classes, masks=masks, keypoints=keypoints))

    @classmethod
    def from_kaldi(cls, folder: PathLike, *, root: PathLike | None = None) -> Self:
        """The utterances of a Kaldi data folder, each with its id as the key.

        `audio` is a file of the segment alone, and `offset` and `duration` are its seconds in the recording.
        The other entries are `recording_id` and, if the folder has them, `text`, `speaker`, `gender` and
        `language`. A command in `wav.scp` is a bad record, and is never run.

        - `root`: the folder or archive of the recordings, if they are not where `wav.scp` says.

        >>> {"audio", "duration", "text"} <= Pipeline.from_kaldi("testdata/concert/kaldi")[0].keys()
        True
        """
        from tfdata.datasets.speech.kaldi import kaldi_source

        return cls(kaldi_source(folder, root))

    @classmethod
    def from_nemo(cls, paths: Paths, *, root: PathLike | None = None) -> Self:
        """The rows of NeMo manifests, with `audio`, `offset` and `duration` as for `from_kaldi`.

        The key is the file's path, and the segment's start and end in milliseconds if the row has an offset.

        >>> {"audio", "duration", "text"} <= Pipeline.from_nemo("testdata/concert/nemo.jsonl")[0].keys()
        True
        """
        from tfdata.datasets.speech.nemo import nemo_source

        return cls(nemo_source(paths, root))

    @classmethod
    def from_lhotse(
        cls, paths: Paths, recordings: Path | None = None, *, root: PathLike | None = None
    ) -> Self:
        """Lhotse's cuts, supervisions or recordings in JSON Lines, with the entries of `from_kaldi`.

        Supervisions need `recordings`, which by default is the file of that name beside them.

        >>> {"audio", "duration", "text"} <= Pipeline.from_lhotse("testdata/concert/cuts.jsonl")[0].keys()
        True
        """
        from tfdata.datasets.speech.lhotse import lhotse_source

        return cls(lhotse_source(paths, recordings, root))

    @classmethod
    def from_librispeech(cls, paths: Paths) -> Self:
        """Utterances with their text, as `LibriSpeechReader` gives them.

        >>> sorted(Pipeline.from_librispeech("testdata/whistling")[0])
        ['__key__', 'audio', 'chapter_id', 'speaker_id', 'text']
        """
        return cls(librispeech_source(paths))

    @classmethod
    def from_source(cls, source: UsersSource) -> Self:
        """The records of your own `extend.Source`.

        >>> class Squares(extend.Source):
        ...     def files(self):
        ...         return ["all"]
        ...
        ...     def count(self, file):
        ...         return 100
        ...
        ...     def read(self, file, start, stop):
        ...         return ({"square": n * n} for n in range(start, stop))
        >>> Pipeline.from_source(Squares())[12]["square"]
        144
        """
        return cls(users_source(source))
