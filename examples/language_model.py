"""JSON Lines to packed shards, and a weighted mix of those that stops on two ranks and goes on with four.

python examples/language_model.py [CORPUS.JSONL ...]

Each line has a "text". Without arguments, it makes up two small corpora.
"""

import json
import sys
from pathlib import Path

from tfdata import Pipeline

LENGTH, GLOBAL_BATCH = 128, 16

corpora = list(map(Path, sys.argv[1:]))
if not corpora:
    Path("out").mkdir(exist_ok=True)
    for name, sentence in {"stories": "a red circle met a blue square. ", "sums": "1 + 1 = 2. "}.items():
        corpora.append(Path(f"out/{name}.jsonl"))
        corpora[-1].write_text("\n".join(json.dumps({"text": sentence * (1 + n % 20)}) for n in range(200)))
texts = [Pipeline.from_manifest(path).select("text") for path in corpora]


def tokenise(batch):
    """A token for each byte, after 0 for padding and 1 for the end. Your model's tokeniser goes here."""
    return {"tokens": [[*(byte + 2 for byte in text.encode()), 1] for text in batch["text"]]}


sources = []
for number, corpus in enumerate(texts):
    rows = corpus.batch(256).map(tokenise).unbatch().pack("tokens", LENGTH, split=True)
    print(rows.write_tfrecord(f"out/packed/{number}", shard_size="100MB", overwrite=True))
    sources.append(Pipeline.from_tfrecord(f"out/packed/{number}-*").shuffle().repeat().to_samples("auto"))

# Each corpus has half the weight of the one before it.
train = Pipeline.mix(sources, [0.5**number for number in range(len(sources))]).batch(GLOBAL_BATCH)
with train.distribute(rank=0, world_size=2).run(seed=7, epoch=0) as batches:
    print("one of two ranks:", next(batches)["tokens"].shape)
    state = batches.state()
with train.distribute(rank=3, world_size=4).run(state=state) as batches:
    print("one of four ranks:", next(batches)["tokens"].shape)
