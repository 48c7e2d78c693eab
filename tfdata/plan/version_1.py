"""The states of version 1, which had one flat set of counters for a plan of one source and one `batch`."""

from collections.abc import Mapping
from typing import Any

from tfdata.plan.counted import Counted
from tfdata.plan.node import Node
from tfdata.plan.padding import Padded
from tfdata.plan.read import Read
from tfdata.plan.stages.batch import Batched
from tfdata.runtime.stream import State

DEFAULTS = {
    "seed": 0,
    "epoch": 0,
    "position": [None, 0],
    "rows": 0,
    "batches": 0,
    "skipped": 0,
    "padded": 0,
    "last": None,
    "pool_consumed": "0",
    "pool_rows": 0,
}


def migrated(old: Mapping[str, Any], node: Node) -> State:
    """The nested state that `node` has at the point where `old` was saved."""
    if isinstance(node, Read):
        return {} if list(old["position"]) == DEFAULTS["position"] else {"position": list(old["position"])}
    if isinstance(node, Batched):
        counters = {name: old[name] for name in ("batches", "padded", "last")}
        if old["pool_rows"]:
            # The position is that of the open pool's start, but the rows have been counted up to now.
            pool = (node.options.size or 0) * node.options.bucket_batches
            counters |= {"consumed": old["pool_consumed"], "left": old["pool_rows"]}
            old = {**old, "rows": old["rows"] // pool * pool}
        return counters | {"from": migrated(old, node.input)}
    beneath = migrated(old, node.inputs[0])
    if isinstance(node, Counted):
        return {"from": beneath, "seen": old["batches" if node.gives_batches else "rows"]}
    if isinstance(node, Padded):
        return {"from": beneath, "given": old["rows"] + old["padded"], "last": old["last"]}
    return beneath
