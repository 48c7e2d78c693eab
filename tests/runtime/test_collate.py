import numpy as np
import pytest

from tests.pipeline.plans import plain
from tfdata import Pipeline, TFDataError


def batch_of(*samples, **options):
    [batch] = Pipeline.from_samples(list(samples)).batch(len(samples), **options)
    return batch


def test_numbers_and_arrays_stack_while_bytes_and_text_stay_lists():
    batch = batch_of(*({"n": n, "x": np.full((2, 1), n, "f2"), "b": b"\0", "t": "é"} for n in range(2)))
    assert type(batch) is dict and (batch["n"].dtype, batch["x"].dtype) == ("int64", "float16")
    assert plain(batch) == {"n": [0, 1], "x": [[[0], [0]], [[1], [1]]], "b": [b"\0"] * 2, "t": ["é"] * 2}


def test_ragged_entries_are_padded_and_gain_their_lengths():
    assert plain(batch_of({"x": [1, 2]}, {"x": []}, pad_value=-1)) == {
        "x": [[1, 2], [-1, -1]],
        "x__length": [2, 0],
    }
    batch = batch_of({"x": np.ones((1, 2))}, {"x": np.ones((2, 1))}, pad="x")
    assert plain(batch) == {"x": [[[1, 1], [0, 0]], [[1, 0], [1, 0]]], "x__length": [[1, 2], [2, 1]]}


def test_records_that_do_not_fit_together_are_named():
    with pytest.raises(TFDataError, match=r"record 1, field 'x'.*shape \(2, 1\)"):
        batch_of({"x": np.ones((1, 2))}, {"x": np.ones((2, 1))})
    with pytest.raises(TFDataError, match="record 1, field 'y'"):
        batch_of({"x": 1}, {"x": 1, "y": 2})


def test_batches_that_are_kept_are_never_overwritten(testdata):
    from tfdata import image

    pipeline = Pipeline.from_tar([testdata / "shapes.tar"] * 4).transform(
        image.Decode(key="jpg"), image.Resize(width=8, height=8)
    )
    views = [batch["image"][1:] for batch in pipeline.batch(3)]
    singly = np.stack([sample["image"] for sample in pipeline]).reshape(-1, 3, 8, 8, 3)
    assert np.array_equal(views, singly[:, 1:])
