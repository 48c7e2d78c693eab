"""DALI's CPU operators as oracles."""

import numpy as np
import pytest


def dali(build, array, layout=None):
    """The result for one array of `build(fn, input)`, where `fn` is `nvidia.dali.fn`."""
    module = pytest.importorskip("nvidia.dali")
    with module.Pipeline(batch_size=1, num_threads=1, device_id=None, seed=1) as pipeline:
        pipeline.set_outputs(build(module.fn, module.fn.external_source(lambda: [array], layout=layout)))
    return np.array(pipeline.run()[0][0])
