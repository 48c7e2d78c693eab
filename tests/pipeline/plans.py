"""Small plans over records that hold their own number."""

import io

from tests.helpers import example_bytes, framed
from tfdata import FeatureType, Pipeline
from tfdata.transform import SampleF

ID = {"id": FeatureType.INT64}
DRAW = SampleF(lambda sample, random: {**sample, "draw": random.integer(0, 2**40)}, random=True)


def numbered(*counts):
    """Samples with an `id`, from a TFRecord file of each count."""
    firsts = [sum(counts[:number]) for number in range(len(counts))]
    files = [
        framed(*(example_bytes(id=[n]) for n in range(first, first + count)))
        for first, count in zip(firsts, counts)
    ]
    return Pipeline.from_tfrecord(list(map(io.BytesIO, files))).to_samples(ID)


def failing_on(*ids):
    def check(sample):
        if sample["id"] in ids:
            raise ValueError("bad")
        return sample

    return SampleF(check)


def ids(pipeline, **options):
    """A number for each record, or a list of them for each batch."""
    return [plain(item)["id"] for item in pipeline.run(**{"epoch": 0} | options)]


def plain(item):
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in item.items()}


def real_ids(batches):
    """The ids of the rows that are not padding."""
    return [
        n
        for b in map(plain, batches)
        for n, pads in zip(b["id"], b.get("__padding__", [False] * len(b["id"])))
        if not pads
    ]
