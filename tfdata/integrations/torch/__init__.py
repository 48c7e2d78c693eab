"""Pipelines as PyTorch datasets."""

from tfdata.integrations.torch.by_position import MapDataset
from tfdata.integrations.torch.iterable import IterableDataset

__all__ = ["IterableDataset", "MapDataset"]
