"""tfdata convert --dry-run"""

from collections import defaultdict
from typing import Any

from tfdata.cli.entries import entries_of
from tfdata.cli.inspect import FeatureSummary
from tfdata.cli.targets import Plans, Target
from tfdata.cli.terminal import show, show_json, show_table, tell
from tfdata.core.policy import Skip
from tfdata.pipeline.pipeline import plan_of
from tfdata.storage.locations import display_name

RECORDS = 100


def dry_run(target: Target, plans: Plans, on_error: Skip | None, seed: int, as_json: bool) -> None:
    """Convert the first records of each split, describe them, and write nothing."""
    features: dict[str, FeatureSummary] = defaultdict(FeatureSummary)
    outputs: list[dict[str, Any]] = []
    notes: dict[str, int] = {}
    count = 0
    for split, plan in target.records(plans).items():
        with plan.take(RECORDS).run(seed=seed, epoch=0, workers=0, on_error=on_error) as records:
            for record in records:
                count += 1
                for entry in entries_of(record):
                    features[entry.name].add(entry)
            notes |= records.notes
        counts = [part.known_count() for part in plan_of(plan).source.parts]
        total = None if None in counts else sum(filter(None, counts))
        outputs.append({"split": split or None, "output": display_name(target.path(split)), "records": total})
    names = sorted(features)
    if as_json:
        described = {name: features[name].to_json() for name in names}
        show_json(
            {"format": target.source.kind, "outputs": outputs, "examined": count, "features": described}
        )
    else:
        for each in outputs:
            amount = "the" if each["records"] is None else f"{each['records']:,}"
            show(f"would write {amount} records of this {target.source.kind} source to {each['output']}")
        show(f"the first {count:,} have these features:")
        header = ["feature", "type", "records", "length", "size", "content"]
        show_table([header, *([name, *features[name].cells()] for name in names)])
    for what, number in notes.items():
        tell(f"{number:,} {what}")
    for error in on_error.errors if on_error else ():
        tell(f"would skip {error}")
