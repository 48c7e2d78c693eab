"""Batches as JAX takes them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tfdata.core.columns import is_on_gpu
from tfdata.core.errors import TFDataError

__all__ = ["arrays"]


def arrays(batch: Mapping[str, Any], sharding: Any = None) -> dict[str, Any]:
    """The arrays of numbers in `batch`, as JAX's. Its text and bytes, which `jax.jit` refuses, are left out.

    Those on a GPU stay where they are. With a `jax.sharding.Sharding`, the batch is this process's rows of a
    global array. An integer that JAX's 32 bits cannot hold is an error.

    >>> from tfdata.integrations.jax import arrays
    >>> (batch,) = Pipeline.from_samples([{"y": 1, "name": "a"}, {"y": 2, "name": "b"}]).batch(2)
    >>> arrays(batch)
    {'y': Array([1, 2], dtype=int32)}
    """
    numeric = {name: value for name, value in batch.items() if _holds_numbers(value)}
    for name, value in numeric.items():
        _check_fits(name, value)
    own = {
        name: jax.dlpack.from_dlpack(value) if is_on_gpu(value) else value for name, value in numeric.items()
    }
    if sharding is None:
        return {name: jax.numpy.asarray(value) for name, value in own.items()}
    return {name: jax.make_array_from_process_local_data(sharding, value) for name, value in own.items()}


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, int | float) or (hasattr(value, "dtype") and value.dtype.kind not in "OSUMm")


def _check_fits(name: str, value: Any) -> None:
    """JAX would drop the upper bits without a word."""
    value = value if hasattr(value, "dtype") else np.asarray(value)
    narrow = jax.dtypes.canonicalize_dtype(value.dtype)
    if value.dtype.kind in "iu" and narrow != value.dtype and value.size:
        for extreme in map(int, (value.min(), value.max())):
            if not np.iinfo(narrow).min <= extreme <= np.iinfo(narrow).max:
                reason = f"JAX's {narrow} cannot hold {extreme:,}; drop() this entry, or set jax_enable_x64"
                raise TFDataError(reason, field=name)
