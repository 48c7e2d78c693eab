"""What `tfdata convert` writes: plain records or a layout, for one output or for each split."""

import os
import posixpath
import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfdata.cli.edits import Edits
from tfdata.cli.sources import Input
from tfdata.cli.suffixes import TABLE_FORMATS, WRITTEN, OutputFormat
from tfdata.core.errors import StorageError, TFDataWarning, UsageError
from tfdata.formats.companions import Companion, class_list_of, label_map_of
from tfdata.formats.side_files import SPLIT_NAMES
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.sinks.group import GroupOutput, OutputGroup
from tfdata.sinks.report import Report
from tfdata.sinks.tables import Form, csv_format, of_samples, write_table
from tfdata.storage.files import listing
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.naming import ShardNames

Layout = Literal["imagenet", "detection", "tfds"]
Plans = Mapping[str, Pipeline]
"""By split. A conversion without splits has one plan, under the empty name."""

_ENDING = re.compile(rf"(\.(tfrecords?|records?|tfrec|{'|'.join(WRITTEN)}))?(\.(gz|zlib))?$", re.I)


@dataclass(frozen=True)
class Target:
    output: str
    to: OutputFormat
    layout: Layout | None
    label_offset: int | None
    classes: str | None
    source: Input
    edits: Edits

    @property
    def is_table(self) -> bool:
        return self.to in TABLE_FORMATS

    def check(self) -> None:
        if self.layout is not None and (
            self.to != "tfrecord" or (self.layout == "tfds" and self.output == "-")
        ):
            raise UsageError(f"the {self.layout} layout is written to TFRecord files")
        if self.layout in ("imagenet", "detection"):
            if self.source.holds_examples:
                raise UsageError(f"the {self.layout} layout is made from images, not from TFRecords")
            if self.edits.fields and not self.source.is_manifest:
                raise UsageError(f"the {self.layout} layout has its own types; drop --type")
        if self.layout == "detection" and not self.source.has_objects:
            raise UsageError(
                f"the detection layout needs a COCO source, or VOC or YOLO, but this is {self.source.kind}"
            )

    def path(self, split: str) -> str:
        """`out/data.tfrecord` becomes `out/data-val.tfrecord`, and the folder `out/` becomes `out/val`."""
        if self.layout == "tfds":
            from tfdata.layouts.tfds import TfdsOutput

            return TfdsOutput(self.output).prefix(split or "train")
        if not split:
            return self.output
        if "{split}" in self.output:
            return self.output.replace("{split}", split)
        if self.output.endswith("/") or os.path.isdir(as_location(self.output)):
            return posixpath.join(self.output, split)
        return _ENDING.sub(lambda ending: f"-{split}{ending[0]}", self.output, count=1)

    def records(self, plans: Plans) -> Plans:
        """The plans up to the records that are written."""
        return self._records(plans, self._layout_for(plans))

    def _records(self, plans: Plans, layout: Any) -> Plans:
        if layout is not None:
            return {name: plan.transform(layout).to_examples() for name, plan in self._samples(plans).items()}
        if self.is_table:
            form: Form = "parquet" if self.to == "parquet" else "text"
            typed = {name: of_samples(plan_of(plan), self.edits.fields, form) for name, plan in plans.items()}
            return {name: Pipeline(plan.source, plan.stages) for name, plan in typed.items()}
        is_final = self.source.holds_examples or self.to == "tar"
        return {
            name: plan if is_final else plan.to_examples(self.edits.fields) for name, plan in plans.items()
        }

    def _layout_for(self, plans: Plans) -> Any:
        """The stage that makes the layout's features, or None. Making it may read the class list."""
        if self.layout is None:
            return None
        from tfdata.layouts.detection import detection_for
        from tfdata.layouts.imagenet import imagenet_for
        from tfdata.layouts.tfds import features_of

        first = next(iter(plans.values()))
        if self.layout == "tfds":
            return features_of(self._samples(plans), self.edits.fields)
        if self.layout == "imagenet":
            return imagenet_for(first, self.classes, 1 if self.label_offset is None else self.label_offset)
        return detection_for(first, None, self.label_offset)

    def _samples(self, plans: Plans) -> Plans:
        needs_decoding = self.source.holds_examples and not self.edits.reencodes
        return {name: plan.to_samples() if needs_decoding else plan for name, plan in plans.items()}

    def write(self, plans: Plans, **options: Any) -> dict[str, Report]:
        if self.layout == "tfds":
            from tfdata.layouts import write_tfds

            samples = self._samples(plans)
            # Unreadable records all go to the first name. If none is good, that must fail before the others.
            named = {name or "train": samples[name] for name in sorted(samples)}
            written = write_tfds(named, self.output, types=self.edits.fields, **options)
            return {name: written[name or "train"] for name in plans}
        replaces = len(plans) > 1 and self._check_splits(plans, options)
        outputs: dict[str, Any] = {name: self.path(name) for name in plans}
        if self.output == "-":
            outputs = dict.fromkeys(plans, sys.stdout.buffer)
        layout, overwrite = self._layout_for(plans), options["overwrite"]
        companions = [self._companion(plans[name], layout, outputs[name], overwrite) for name in plans]
        reports = {}
        with OutputGroup(replaces and overwrite) as group:
            for name, plan in self._records(plans, layout).items():
                output = GroupOutput(outputs[name], group) if len(plans) > 1 else outputs[name]
                reports[name] = self._write(plan, output, **options)
        for companion in companions:
            companion.write()
        return reports

    def _write(self, plan: Pipeline, output: Any, **options: Any) -> Report:
        if self.to not in ("csv", "tsv"):
            report: Report = getattr(plan, f"write_{self.to}")(output, **options)
            return report
        format = csv_format(plan_of(plan), options.pop("compression"), "," if self.to == "csv" else "\t")
        return write_table(plan_of(plan), output, lambda _: format, **options)

    def _check_splits(self, plans: Plans, options: Mapping[str, Any]) -> bool:
        """Whether any exists. The splits of two conversions share records, so they must not mix unnoticed."""

        def exists(split: str) -> bool:
            folder, name = posixpath.split(as_location(self.path(split)))
            belongs = ShardNames(name, options["name_template"]).belongs
            return any(size is not None and belongs(each) for each, size in listing(folder or ".").items())

        earlier = next(filter(exists, plans), None)
        if earlier is None:
            return False
        if not options["overwrite"] and not options["resume"]:
            reason = "the output exists; pass --overwrite to replace it, or --resume if it is unfinished"
            raise StorageError(reason, file=display_name(self.path(earlier)))
        for split in filter(exists, sorted(SPLIT_NAMES - plans.keys())):
            doubt = "this split stays from an earlier conversion, and may share records with the new ones"
            warnings.warn(f"{display_name(self.path(split))}: {doubt}", TFDataWarning, stacklevel=2)
        return True

    def _companion(self, plan: Pipeline, layout: Any, output: Any, overwrite: bool) -> Companion:
        if self.layout == "imagenet":
            return class_list_of(output, layout.classes, overwrite)
        if self.layout == "detection":
            return label_map_of(output, layout.label_map, overwrite)
        if self.source.kind in ("coco", "voc"):
            return label_map_of(output, plan.classes, overwrite)
        # The names that a TFRecord has stored go on into the new manifest.
        return class_list_of(output, () if self.source.holds_examples else plan.classes.values(), overwrite)
