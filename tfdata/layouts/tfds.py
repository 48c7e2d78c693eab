"""Folders that `tensorflow_datasets.builder_from_directory` loads."""

import json
import posixpath
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tfdata.core.errors import StorageError, TFDataWarning, UsageError, listed
from tfdata.core.fields import Field, Types, as_fields
from tfdata.core.policy import Skip, SkipLimitError
from tfdata.core.schema import declared
from tfdata.formats.classes import LABEL
from tfdata.formats.companions import class_list, label_map
from tfdata.formats.split import SPLIT_NAME
from tfdata.formats.tfds import FEATURES_NAME, INFO_NAME, TEMPLATE, VERSION, read_json
from tfdata.formats.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES
from tfdata.layouts.tfds_features import Features, find_features, slimmed
from tfdata.pipeline.pipeline import Pipeline, plan_of
from tfdata.sinks.group import GroupOutput, OutputGroup
from tfdata.sinks.report import Report
from tfdata.storage.files import listing, remove, write_file
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.paths import PathLike

SAMPLED_RECORDS = 128
_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_DEFAULT_VERSION = "1.0.0"
_NAME = re.compile(r"[A-Za-z]\w*", re.A)
_LABELS_NAME = f"{LABEL}.labels.txt"
_LABEL_MAP_NAME = "label_map.pbtxt"


class TfdsOutput:
    """A dataset's folder. `output` is `<name>`, or `<name>/<version>`."""

    def __init__(self, output: PathLike) -> None:
        location = as_location(output).rstrip("/")
        has_version = VERSION.fullmatch(posixpath.basename(location))
        self.folder = location if has_version else posixpath.join(location, _DEFAULT_VERSION)
        parent, self.version = posixpath.split(self.folder)
        self.name = posixpath.basename(parent)
        if not _NAME.fullmatch(self.name):
            rule = "a letter and then letters, digits or _"
            reason = f"the folder gives the dataset's name, which is {rule}, not {self.name!r}"
            raise UsageError(reason, file=display_name(location))

    def prefix(self, split: str) -> str:
        if not SPLIT_NAME.fullmatch(split) or split == "all":
            raise UsageError(
                f"a split's name is letters, digits, _ and -, and not 'all'; {split!r} will not do"
            )
        return posixpath.join(self.folder, f"{self.name}-{split}.tfrecord")

    def stored(self) -> tuple[dict[str, Any], dict[str, Any], bytes]:
        """The splits, the features and the class list that are there already."""
        names = listing(self.folder)
        if INFO_NAME not in names:
            return {}, {}, b""
        try:
            splits = {split["name"]: split for split in read_json(self.folder, INFO_NAME)["splits"]}
            features = read_json(self.folder, FEATURES_NAME)["featuresDict"]["features"]
        except (KeyError, TypeError) as error:
            raise StorageError(
                "this holds a dataset of another kind", file=display_name(self.folder)
            ) from error
        labels = input_file(self._path(_LABELS_NAME)).read_bytes() if _LABELS_NAME in names else b""
        return splits, features, labels

    def describe(self, splits: Mapping[str, Any], features: dict[str, Any], labels: bytes) -> None:
        if labels:
            write_file(self._path(_LABELS_NAME), labels)
        else:
            remove(self._path(_LABELS_NAME))
        info = {"name": self.name, "version": self.version, "fileFormat": "tfrecord"}
        write_file(self._path(FEATURES_NAME), _json(features))
        write_file(self._path(INFO_NAME), _json(info | {"splits": [splits[name] for name in sorted(splits)]}))

    def _path(self, name: str) -> str:
        return posixpath.join(self.folder, name)


def _json(document: Any) -> bytes:
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"


def features_of(splits: Mapping[str, Pipeline], types: Types | None) -> Features:
    samples: list[Any] = []
    known: dict[str, Field] = {}
    for plan in splits.values():
        plan_of(plan).source.require_rereadable("the tfds layout")
        # Writing will meet the bad records, under the caller's policy.
        with (
            plan.take(SAMPLED_RECORDS).run(epoch=0, workers=0, on_error=Skip()) as first,
            suppress(SkipLimitError),
        ):
            samples += map(slimmed, first)
        known |= {name: declared(field) for name, field in plan_of(plan).source.fields.items()}
    return find_features(samples, as_fields(types), known)


def write_tfds(
    splits: Pipeline | Mapping[str, Pipeline],
    output: PathLike,
    *,
    types: Types | None = None,
    **options: Any,
) -> dict[str, Report]:
    """Write a TensorFlow Datasets folder, and return each split's `Report`.

    `splits` maps names to pipelines of samples; a lone pipeline is "train". `output` is the folder `<name>`,
    for version 1.0.0, or `<name>/<version>`. Splits that it has already are kept. Features not in `types`
    follow the source and the first 128 samples of each split. `options` are `write_tfrecord`'s.
    """
    plans = dict(splits) if isinstance(splits, Mapping) else {"train": splits}
    if not plans or options.get("compression") or options.get("name_template"):
        raise UsageError("a TFDS folder needs a split, and takes neither compression nor a name template")
    if options.get("shards") is None and options.get("shard_size") is None:
        options["shards"] = 1
    dataset = TfdsOutput(output)
    prefixes = {name: dataset.prefix(name) for name in plans}
    features = features_of(plans, types)
    classes, *others = (plan.classes for plan in plans.values())
    if any(other != classes for other in others):
        raise UsageError("the splits have different classes; give their sources the same classes=")
    has_names = LABEL in features.fields and list(classes) == list(range(len(classes)))
    labels = class_list(classes.values()) if has_names else b""

    described, stored_features, stored_labels = dataset.stored()
    kept, replaced = described.keys() - plans.keys(), described.keys() & plans.keys()
    if replaced and not options.get("overwrite") and not options.get("resume"):
        reason = (
            f"the output exists ({listed(sorted(replaced))}); pass overwrite=True (--overwrite) to replace it"
        )
        raise StorageError(reason, file=display_name(dataset.folder))
    written: set[str] = set()
    optional: set[str] = set()
    if kept:
        if labels != stored_labels:
            raise UsageError(
                f"the classes differ from those of {listed(sorted(kept))}; "
                f"pass the folder's {_LABELS_NAME} as classes= (--classes)",
                file=display_name(dataset.folder),
            )
        written, optional = _agree(features, stored_features, len(classes) * has_names, dataset.folder)
    if kept and replaced and options.get("overwrite"):
        doubt = f"the earlier {listed(sorted(kept))} stays, and may share records with what is written now"
        warnings.warn(f"{display_name(dataset.folder)}: {doubt}", TFDataWarning, stacklevel=2)
    with OutputGroup(bool(replaced and options.get("overwrite"))) as group:
        reports = {
            name: plan.transform(features).write_tfrecord(GroupOutput(prefixes[name], group), **options)
            for name, plan in plans.items()
        }
    has_records = bool(kept)
    for name in plans:
        report = reports[name]
        if report.written:
            optional |= set(report.missing) | (written ^ set(report.features) if has_records else set())
            written, has_records = written | set(report.features), True
        described[name] = {
            "name": name,
            "filepathTemplate": TEMPLATE,
            "numBytes": str(report.bytes - _FRAME_BYTES * report.written),
            "shardLengths": list(map(str, report.records)),
        }
    dataset.describe(described, features.describe(written, optional, len(classes) * has_names), labels)
    if classes and not has_names:
        write_file(posixpath.join(dataset.folder, _LABEL_MAP_NAME), label_map(classes))
    return reports


def _agree(
    features: Features, stored: dict[str, Any], classes: int, folder: str
) -> tuple[set[str], set[str]]:
    """The features that the folder's other splits have, and those among them that some records lack."""
    optional = {name for name, feature in stored.items() if feature.get("tensor", {}).get("optional")}
    shared = stored.keys() & features.fields.keys()
    ours = features.describe(shared, optional, classes)["featuresDict"]["features"]
    if differing := sorted(name for name in stored if ours.get(name) != stored[name]):
        reason = (
            f"the splits that are here have {listed(differing)}, which this one lacks or has as another type"
        )
        raise UsageError(
            f"{reason}; declare the types, or write all the splits at once", file=display_name(folder)
        )
    return set(stored), optional
