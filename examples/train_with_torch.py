"""Trains a small network to tell circles, squares and triangles apart. Run it from the repository's root."""

import torch
from torch import nn
from torch.utils.data import DataLoader

from tfdata import FeatureType, Pipeline, image
from tfdata.integrations.torch import IterableDataset

EPOCHS = 40


def main() -> None:
    examples = Pipeline.from_tar("testdata/shapes.tar").to_examples({"cls": FeatureType.INT64})
    examples.write_tfrecord("out/train", shards=4, overwrite=True)
    pipeline = (
        Pipeline.from_tfrecord("out/train-*")
        .shuffle(1_000)
        .to_samples({"jpg": FeatureType.BYTES, "cls": FeatureType.INT64})
        .transform(
            image.Decode(key="jpg"),
            image.Resize(width=32, height=32),
            image.Flip(horizontal=0.5),
            image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW", dtype="float32"),
        )
        .batch(8)
    )
    dataset = IterableDataset(pipeline, seed=7)
    loader = DataLoader(dataset, batch_size=None)  # The pipeline batches, on threads of its own.

    torch.manual_seed(7)
    torch.set_num_threads(1)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 3),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for epoch in range(EPOCHS):
        dataset.set_epoch(epoch)
        hits = []
        for batch in loader:
            scores = model(batch["image"])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, batch["cls"]).backward()
            optimizer.step()
            hits += (scores.argmax(1) == batch["cls"]).tolist()
        if epoch % 10 == 9:
            print(f"epoch {epoch}: training accuracy {sum(hits) / len(hits):.0%}")


if __name__ == "__main__":
    main()
