"""Each framework runs in a process of its own."""

import pytest

from tests.oracles import in_new_process

SAMPLES = """
import numpy as np, tfdata
from tests.docstrings import examples_of, failures_in
samples = tfdata.Pipeline.from_samples(
    [{"__key__": f"s{n}", "x": np.full(2, n, "float32"), "y": 2.0 * n, "id": n} for n in range(22)]
)

def refusal(call):
    try:
        call()
    except tfdata.TFDataError as error:
        return str(error)
"""


def test_a_batch_with_text_goes_into_jit_in_one_line():
    code = """
import jax
from tfdata.integrations.jax import arrays
total = jax.jit(lambda batch: batch["x"].sum() + batch["id"].sum())
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
first = next(iter(samples.batch(4)))
result = (
    [float(total(arrays(batch))) for batch in samples.batch(11)],
    arrays(first, sharding)["x"].sharding == sharding,
    refusal(lambda: arrays({"hash": np.array([1, 2**40])})),
    failures_in(examples_of("tfdata.integrations.jax")),
)
"""
    totals, is_sharded, refusal, failures = in_new_process(SAMPLES + code, needs=["jax"])
    assert not failures, failures
    assert (totals, is_sharded) == ([3 * 55, 3 * 176], True)
    assert "'hash'" in refusal and "int32 cannot hold 1,099,511,627,776" in refusal


KERAS = """
import os
os.environ["KERAS_BACKEND"] = arguments[0]
import keras
from tfdata.integrations.keras import Dataset

seen = []

class Noting(Dataset):
    def on_epoch_begin(self):
        super().on_epoch_begin()
        seen.append([])

    def __getitem__(self, index):
        batch = super().__getitem__(index)
        seen[-1].extend(batch[0][:, 0].astype(int).tolist()) if seen else None
        return batch

def model():
    made = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    made.compile(keras.optimizers.SGD(0.0), "mse")
    return made

shuffled = samples.shuffle().batch(4)
model().fit(Noting(shuffled, "x", "y", seed=5), epochs=3, verbose=0)
orders = [[n for batch in shuffled.run(seed=5, epoch=e) for n in batch["id"].tolist()] for e in range(3)]
trained, in_order = model(), Dataset(samples.batch(4), "x")
endless = Dataset(samples.repeat().batch(4), "x", "y")
history = trained.fit(endless, steps_per_epoch=7, epochs=2, shuffle=False, verbose=0).history
wrong = samples.map(lambda sample: {**sample, "y": sample["y"] + 1}).filter(lambda sample: sample["id"] < 8)
padded = wrong.shard(0, 1, even=True).batch(5)
epochs, in_steps = seen[-3:], []
for each in (samples.batch(4), samples.repeat().batch(4)):
    seen.clear()
    model().fit(Noting(each, "x", "y"), steps_per_epoch=2, epochs=3, verbose=0)
    in_steps.append([n for epoch in seen for n in epoch])
one_batch = samples.take(4).shuffle().batch(4)
model().fit(Noting(one_batch, "x", "y"), epochs=2, verbose=0)
tiny = seen[-2:]
by_token = keras.Sequential([keras.layers.Reshape((2, 1))])
by_token.compile(loss="mae")
rows = tfdata.Pipeline.from_samples([{"x": np.array([1.0, 3.0]), "y": np.zeros((2, 1))}] * 3)
by_chance = Dataset(samples.shuffle().take(9).filter(lambda sample: sample["id"] % 2).batch(1), "x")
result = {
    "epochs are the plan's": epochs == orders,
    "in steps": in_steps,
    "predictions": [trained.predict(in_order, verbose=0)[:, 0].tolist() for _ in range(2)],
    "losses": history["loss"],
    "filtered": [
        trained.predict(Dataset(each, "x"), verbose=0)[:, 0].tolist() for each in (wrong.batch(5), padded)
    ],
    "padded loss": trained.evaluate(Dataset(padded, "x", "y"), verbose=0),
    "weights": Dataset(wrong.shard(0, 2, even=True).batch(12), "x", "y")[0][2].tolist(),
    "by token": by_token.evaluate(Dataset(rows.batch(4).distribute(1, 2), "x", "y"), verbose=0),
    "tiny": tiny == [next(one_batch.run(epoch=e))["id"].tolist() for e in (0, 1)],
    "by chance": refusal(lambda: [list(by_chance) for _ in range(20)]),
    "text": refusal(lambda: Dataset(samples.batch(4), "__key__")[0]),
    "docstrings": failures_in(examples_of("tfdata.integrations.keras")),
}
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_fits_and_predicts_in_one_line(backend):
    result = in_new_process(SAMPLES + KERAS, backend, needs=["keras", backend])
    assert not result["docstrings"], result["docstrings"]
    assert result["epochs are the plan's"] and result["tiny"]
    for fetched in result["in steps"]:  # Keras first peeks at some, and may read ahead.
        last_start = len(fetched) - fetched[::-1].index(21) - 22
        assert fetched[last_start : last_start + 22] == list(range(22))
    assert result["predictions"] == [[2.0 * n for n in range(22)]] * 2
    assert result["losses"] == [0, 0]
    assert result["filtered"] == [[2.0 * n for n in range(8)]] * 2 and result["padded loss"] == 1
    assert result["weights"] == [1] * 8 + [0] * 4 and result["by token"] == 1
    assert "steps_per_epoch" in result["by chance"] and "text or bytes" in result["text"]
