"""Random chains of every stage, beside a model that works on plain lists.

The model does not know which permutation a shuffle makes, or which records a rank gets. There it checks that
nothing is lost or doubled, and goes on from the order that it was shown.
"""

import io
import json
import os
import random
from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.helpers import example_bytes, framed
from tfdata import Pipeline, Skip, UsageError
from tfdata.selection import ByKey, ByPrefix
from tfdata.transform import ID, Rename, SampleF, SampleSelections

pytestmark = pytest.mark.filterwarnings("ignore::tfdata.TFDataWarning")

CHAINS = int(os.environ.get("TFDATA_TEST_CHAINS", 240))
TYPES = {"id": "int64", "tokens": "int64_list", "name": "bytes"}
FIRST, LATER = 12, 8
"""A chain resumes from its first positions, and from this many of the later ones."""


@pytest.fixture(autouse=True)
def _few_records_may_all_be_bad(monkeypatch):
    monkeypatch.setattr("tfdata.plan.plan.Plan.refuse_if_all_skipped", lambda *_: None)


class Chain(NamedTuple):
    pipeline: Pipeline
    model: Callable[[int], list]
    """From an epoch to its records, or to its batches as lists of records."""
    text: str
    batched: bool = False
    resumes: bool = True

    def then(self, text, pipeline, function, **changes):
        model = self.model
        return self._replace(
            pipeline=pipeline,
            model=lambda epoch: function(model(epoch)),
            text=f"{self.text}.{text}",
            **changes,
        )

    def each(self, text, pipeline, function):
        if self.batched:
            return self.then(text, pipeline, lambda batches: [list(map(function, each)) for each in batches])
        return self.then(text, pipeline, lambda records: list(map(function, records)))


def source(draws, first=0):
    counts = [draws.randint(0, 7) for _ in range(draws.randint(1, 3))]
    records = [
        {"id": n, "tokens": list(range(n, n + 1 + n % 3)), "name": b"r%d" % n}
        for n in range(first, first + sum(counts))
    ]
    if draws.random() < 0.25:
        return Chain(Pipeline.from_samples(records), lambda epoch: records, f"list{len(records)}")
    payloads = iter(example_bytes(id=[r["id"]], tokens=r["tokens"], name=[r["name"]]) for r in records)
    files = [io.BytesIO(framed(*(next(payloads) for _ in range(count)))) for count in counts]
    return Chain(Pipeline.from_tfrecord(files).to_samples(TYPES), lambda epoch: records, f"files{counts}")


def plain(item):
    """A record, or a batch as the list of its real rows."""
    item = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in item.items()}
    if not isinstance(item["id"], list):
        return item
    lengths = item.pop("tokens__length")
    padding = item.pop("__padding__", [False] * len(lengths))
    rows = [dict(zip(item, values)) for values in zip(*item.values(), strict=True)]
    return [row | {"tokens": row["tokens"][:n]} for row, n, pads in zip(rows, lengths, padding) if not pads]


def undrawn(item):
    return list(map(undrawn, item)) if isinstance(item, list) else without(item, "draw")


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def results(pipeline, epoch):
    return [undrawn(plain(item)) for item in pipeline.run(seed=3, epoch=epoch, workers=0, on_error=Skip())]


def bag(items):
    return sorted(
        repr([sorted(r.items()) for r in each] if isinstance(each, list) else sorted(each.items()))
        for each in items
    )


def pieces(items, size):
    return [items[first : first + size] for first in range(0, len(items), size)]


def shuffle(chain, draws):
    size = draws.choice([None, 2, 5, 100])
    try:
        shuffled = chain.pipeline.shuffle(size, interleave=2)
        next(iter(shuffled.run(epoch=0, workers=0, on_error=Skip())), None)
    except UsageError as error:
        assert size is None and "a global shuffle needs" in str(error)
        return chain

    def model(epoch):
        found = results(shuffled, epoch)
        assert bag(found) == bag(chain.model(epoch))
        return found

    return chain._replace(pipeline=shuffled, model=model, text=f"{chain.text}.shuffle({size})")


def shard(chain, draws):
    if "pack(" in chain.text:  # Each rank would pack its own records, into other rows.
        return chain
    ranks = draws.randint(1, 3)
    shares, rank = [chain.pipeline.shard(rank, ranks) for rank in range(ranks)], draws.randrange(ranks)

    def model(epoch):
        found = [results(share, epoch) for share in shares]
        assert bag(item for share in found for item in share) == bag(chain.model(epoch))
        return found[rank]

    return chain._replace(pipeline=shares[rank], model=model, text=f"{chain.text}.shard({rank}, {ranks})")


def take(chain, draws):
    count = draws.randint(0, 12)
    return chain.then(f"take({count})", chain.pipeline.take(count), lambda items: items[:count])


def skip(chain, draws):
    count = draws.randint(0, 4)
    return chain.then(f"skip({count})", chain.pipeline.skip(count), lambda items: items[count:])


def repeat(chain, draws):
    count = draws.choice([0, 1, 2, 2, 2, 3])
    return chain._replace(
        pipeline=chain.pipeline.repeat(count),
        model=lambda epoch: [item for k in range(count) for item in chain.model(epoch * count + k)],
        text=f"{chain.text}.repeat({count})",
    )


def repeat_for_ever(chain, draws):
    if any(word in chain.text for word in ("shuffle", "shard", "bucket", "mix")) or not chain.model(0):
        return chain  # One of its passes might be empty.
    count = draws.randint(1, 20)
    pipeline = chain.pipeline.repeat().take(count)
    return chain.then(f"repeat().take({count})", pipeline, lambda items: (items * count)[:count])


def concat(chain, draws):
    other = chain if draws.random() < 0.3 else grown(source(draws, 100), draws, draws.randint(0, 3))
    # The turns of the buckets are draws, which a later pipeline of a concat has anew.
    other = source(draws, 100) if "bucket" in other.text or "mix" in other.text else other
    chains = [select(unbatch(each, draws) if each.batched else each, draws) for each in (chain, other)]
    return Chain(
        Pipeline.concat([each.pipeline for each in chains]),
        lambda epoch: [record for each in chains for record in each.model(epoch)],
        f"concat([{chains[0].text}, {chains[1].text}])",
        resumes=all(each.resumes for each in chains),
    )


def mix(chain, draws):
    other = chain if draws.random() < 0.3 else grown(source(draws, 100), draws, draws.randint(0, 3))
    other = source(draws, 100) if "bucket" in other.text or "mix" in other.text else other
    chains = [select(unbatch(each, draws) if each.batched else each, draws) for each in (chain, other)]
    weights = [draws.choice([1, 1, 2.5, 7]) for _ in chains]
    mixed = Pipeline.mix([each.pipeline for each in chains], weights, stop="all")

    def model(epoch):
        found = results(mixed, epoch)
        assert bag(found) == bag(record for each in chains for record in each.model(epoch))
        return found

    text = f"mix([{chains[0].text}, {chains[1].text}], {weights})"
    return Chain(mixed, model, text, resumes=all(each.resumes for each in chains))


def pack(chain, draws):
    length, split = draws.randint(3, 7), draws.random() < 0.5

    def rows(records):
        if split:
            return pieces([token for record in records for token in record["tokens"]], length)
        made = []
        for tokens in (record["tokens"] for record in records):
            row = next((row for row in made if len(row) + len(tokens) <= length), None)
            made.append(list(tokens)) if row is None else row.extend(tokens)
        return made

    def as_record(row):
        tokens = row["tokens"][row["tokens__segment"] > 0].tolist()[:3]
        return {"id": int(row["tokens"].sum()), "tokens": tokens}

    return chain.then(
        f"filter(pack({length}, {split}))",
        chain.pipeline.pack("tokens", length, split).map(as_record),
        lambda records: [{"id": sum(row), "tokens": row[:3]} for row in rows(records)],
    )


def select(chain, draws):
    pipeline = chain.pipeline.select("id", "tokens")
    return chain.each("select", pipeline, lambda record: {name: record[name] for name in ("id", "tokens")})


def drop(chain, draws):
    return chain.each("drop", chain.pipeline.drop("name"), lambda record: without(record, "name"))


def rename(chain, draws):
    def renamed(record):
        return without(record, "name") | ({"label": record["name"]} if "name" in record else {})

    return chain.each("rename", chain.pipeline.transform(ID(), Rename("label", "name")), renamed)


def selections(chain, draws):
    pipeline = chain.pipeline.transform(SampleSelections(ByKey("id"), ByPrefix("tokens"), ByPrefix("__")))
    return chain.each("selections", pipeline, lambda record: without(record, "name", "label"))


def add(chain, draws):
    def added(item):
        return {**item, "id": item["id"] + 1000}

    pipeline = chain.pipeline.map(added) if draws.random() < 0.5 else chain.pipeline.transform(SampleF(added))
    return chain.each("add", pipeline, added)


def draw(chain, draws):
    def drawn(item, random):
        return {**item, "draw": item["id"] * 0 + random.integer(0, 2**50)}

    return chain.each("draw", chain.pipeline.map(drawn, random=True), dict)


def keep(chain, draws):
    if chain.batched:
        pipeline = chain.pipeline.filter(lambda batch: batch["id"][0] % 3)
        return chain.then("filter", pipeline, lambda batches: [b for b in batches if b[0]["id"] % 3])
    pipeline = chain.pipeline.filter(lambda record: record["id"] % 3).filter_empty()
    return chain.then("filter", pipeline, lambda records: [r for r in records if r["id"] % 3])


def fail(chain, draws):
    """The filter makes a later `take` count results, as the model does, whatever follows it."""

    def checked(record):
        assert record["id"] % 5 != 2
        return record

    pipeline = chain.pipeline.filter(bool).map(checked)
    return chain.then("fail", pipeline, lambda records: [r for r in records if r["id"] % 5 != 2])


def flat_map(chain, draws):
    def copies(record):
        return [{**record, "id": 3 * record["id"] + n} for n in range(record["id"] % 4)]

    pipeline = chain.pipeline.flat_map(copies)
    return chain.then("flat_map", pipeline, lambda records: [c for r in records for c in copies(r)])


def map_windows(chain, draws):
    def reordered(records):
        return [*records[::-1], {**records[0], "id": sum(r["id"] for r in records)}]

    pipeline = chain.pipeline.map_windows(reordered, size := draws.randint(1, 4))
    return chain.then(
        f"windows({size})", pipeline, lambda all: [r for w in pieces(all, size) for r in reordered(w)]
    )


def unique(chain, draws):
    def firsts(records):
        return [r for n, r in enumerate(records) if all(e["id"] % 7 != r["id"] % 7 for e in records[:n])]

    return chain.then("filter(unique)", chain.pipeline.unique(lambda record: record["id"] % 7), firsts)


def join(chain, draws):
    how, name = draws.choice(["inner", "left"]), f"joined{len(chain.text)}"
    other = Pipeline.from_samples([{"id": n, name: -n} for n in range(0, 200, 2)])
    pipeline = chain.pipeline.join(other, "id", how).drop(name)
    if how == "left":
        return chain.each("join", pipeline, dict)
    return chain.then("filter(join)", pipeline, lambda all: [r for r in all if r["id"] in range(0, 200, 2)])


def convert(chain, draws):
    types = {"id": "int64", "tokens": "int64_list"}
    chain = select(chain, draws)
    return chain.each("convert", chain.pipeline.to_examples(types).to_samples(types), dict)


def pipe(chain, draws):
    pipeline = chain.pipeline.pipe(lambda records: (r for r in records if r["id"] % 4))
    return chain.then("pipe", pipeline, lambda records: [r for r in records if r["id"] % 4], resumes=False)


def batch(chain, draws):
    size, last = draws.randint(1, 4), draws.choice(["partial", "partial", "drop", "fill"])
    if "shard" in chain.text:
        last = "partial"  # The others change how the shards are cut, which is tested with the sharding.

    def batches(records):
        return [each for each in pieces(records, size) if last != "drop" or len(each) == size]

    return chain.then(
        f"batch({size}, {last})", chain.pipeline.batch(size, last_batch=last), batches, batched=True
    )


def bucket(chain, draws):
    size = draws.randint(1, 3)
    bucketed = chain.pipeline.batch(size, bucket_by="tokens", bucket_batches=2)

    def model(epoch):
        found, pools = results(bucketed, epoch), pieces(chain.model(epoch), 2 * size)
        wanted = [pieces(sorted(pool, key=lambda record: len(record["tokens"])), size) for pool in pools]
        assert list(map(bag, pieces(found, 2))) == list(map(bag, wanted))
        return found

    return Chain(bucketed, model, f"{chain.text}.bucket({size})", True, chain.resumes)


def bucket_within(chain, draws):
    most, group_by = draws.randint(3, 8), draws.choice([None, lambda record: record["id"] % 2])
    bucketed = chain.pipeline.batch(max_total=most, bucket_by="tokens", bucket_batches=2, group_by=group_by)

    def model(epoch):
        found = results(bucketed, epoch)
        assert bag(record for each in found for record in each) == bag(chain.model(epoch))
        assert all(len(each) * max(len(record["tokens"]) for record in each) <= most for each in found)
        return found

    return Chain(bucketed, model, f"{chain.text}.filter(bucket_within({most}))", True, chain.resumes)


def group(chain, draws):
    def batches(records):
        waiting, full = {}, []
        for record in records:
            waiting.setdefault(record["id"] % 3, []).append(record)
            full += [waiting.pop(record["id"] % 3)] if len(waiting[record["id"] % 3]) == size else []
        return full + list(waiting.values())

    grouped = chain.pipeline.batch(size := draws.randint(1, 3), group_by=lambda record: record["id"] % 3)
    return chain.then(f"filter(group({size}))", grouped, batches, batched=True)


def unbatch(chain, draws):
    return chain.then(
        "unbatch", chain.pipeline.unbatch(), lambda all: [r for b in all for r in b], batched=False
    )


ANYWHERE = [shuffle, shard, take, skip, repeat, repeat_for_ever, concat, select, drop, rename, selections]
ANYWHERE += [add, draw, keep]
ON_RECORDS = [*ANYWHERE, fail, fail, flat_map, flat_map, map_windows, convert, batch, batch, batch, bucket]
ON_RECORDS += [unique, join, mix, mix, pack, pack, bucket_within, group]
ON_BATCHES = [*ANYWHERE, unbatch, unbatch, unbatch]


def grown(chain, draws, stages):
    for _ in range(stages):
        choices = ON_BATCHES if chain.batched else [pipe] if draws.random() < 0.01 else ON_RECORDS
        chain = draws.choice(choices)(chain, draws)
    return chain


def everything(pipeline, with_states=False, **options):
    with pipeline.run(seed=3, epoch=2, on_error=Skip(), **options) as run:
        items, states = [], [json.dumps(run.state())] if with_states else []
        for item in run:
            items.append(plain(item))
            states += [json.dumps(run.state())] if with_states else []
        return items, states, run.skipped


@pytest.mark.parametrize("seed", range(CHAINS))
def test_a_chain_equals_its_model_at_any_workers_and_resumes_everywhere(seed, monkeypatch):
    draws = random.Random(seed)
    monkeypatch.setattr("tfdata.plan.rewrites.WORTH_COMPILING", draws.choice([0, 2**60]))
    chain = grown(source(draws), draws, draws.randint(1, 7))
    print(chain.text)
    items, states, skipped = everything(chain.pipeline, chain.resumes, workers=0)
    assert list(map(undrawn, items)) == chain.model(2)
    for workers in (1, 4):
        assert everything(chain.pipeline, chain.resumes, workers=workers)[::2] == (items, skipped)
    if "fail" not in chain.text:
        try:
            assert len(chain.pipeline) == len(results(chain.pipeline, 0))
        except TypeError as error:
            assert any(word in chain.text for word in ("filter", "flat_map", "windows", "unbatch", "pipe")), (
                error
            )
    # Each resumed run goes to the end, so a long chain would cost the square of its length.
    first, later = range(len(states))[:FIRST], range(FIRST, len(states))
    for position in [*first, *draws.sample(later, min(LATER, len(later)))]:
        state, workers = states[position], draws.choice([0, 0, 0, 2])
        rest, later_states, total = everything(chain.pipeline, True, state=json.loads(state), workers=workers)
        assert (rest, total) == (items[position:], skipped), position
        # The state of a resumed run is as good as that of the first.
        again = draws.randrange(len(later_states))
        rest, _, total = everything(chain.pipeline, state=json.loads(later_states[again]), workers=0)
        assert (rest, total) == (items[position + again :], skipped), (position, again)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_no_two_records_or_batches_of_a_run_share_their_draws(seed):
    draws = random.Random(seed)
    chain = grown(source(draws), draws, draws.randint(1, 7))
    print(chain.text)
    pipeline = chain.pipeline.map(lambda item, random: {"draw": random.bits()}, random=True)
    drawn = [item["draw"] for item in pipeline.run(epoch=1, workers=0, on_error=Skip())]
    assert len(set(drawn)) == len(drawn)
