import json
import sys

import numpy as np
import pytest

from tests.datasets import picture, pixels, write_coco, write_files
from tests.helpers import visible_files
from tfdata import Pipeline, StorageError, TFDataError, TFDataWarning, UsageError, layouts


def samples(*rows):
    return Pipeline.from_samples(list(rows))


def splits_of(folder):
    return {
        split["name"]: split["shardLengths"]
        for split in json.loads((folder / "dataset_info.json").read_text())["splits"]
    }


@pytest.mark.parametrize("place", ["", "memory://"])
def test_a_folder_reads_back(place, tmp_path):
    source = Pipeline.from_folder(
        write_files(tmp_path / "d", {"a/1.jpg": picture(), "b/2.bmp": picture(format="BMP")})
    )
    layouts.write_tfds(source, f"{place}{tmp_path}/pets")
    stored = Pipeline.from_tfds(f"{place}{tmp_path}/pets")
    first, second = stored
    assert first == {"__key__": "a/1", "image": picture(), "label": 0} and stored.classes == {0: "a", 1: "b"}
    assert second["image"].startswith(b"\x89PNG") and np.array_equal(
        pixels(second["image"]), pixels(picture(format="BMP"))
    )


def test_splits_are_added_and_replaced_one_at_a_time(here):
    layouts.write_tfds(samples({"n": 1}, {"n": 2}, {"n": 3}), "set/2.1.0", shards=2)
    layouts.write_tfds({"test": samples({"n": 4, "more": "x"})}, "set/2.1.0")
    assert splits_of(here / "set/2.1.0") == {"test": ["1"], "train": ["1", "2"]}
    assert Pipeline.from_tfds("set")[0] == {"n": 1, "more": None}
    before = visible_files("set/2.1.0")
    with pytest.raises(StorageError, match="the output exists"):
        layouts.write_tfds({"val": samples({"n": 5}), "train": samples({"n": 5})}, "set/2.1.0")
    with pytest.raises(UsageError, match="'n', which this one lacks or has as another type"):
        layouts.write_tfds({"val": samples({"n": 0.5, "more": "x"})}, "set/2.1.0")
    assert visible_files("set/2.1.0") == before
    with pytest.warns(TFDataWarning, match="the earlier 'test' stays, and may share records"):
        layouts.write_tfds(samples({"n": 6, "more": "y"}), "set/2.1.0", overwrite=True)
    assert splits_of(here / "set/2.1.0") == {"test": ["1"], "train": ["1"]}
    assert len(visible_files("set/2.1.0")) == 4


def test_a_later_record_must_fit_the_features(here):
    first = [{"n": 1, "x": np.zeros(2)}] * 128
    for odd, message in [
        ({"n": 0.5}, "whole number"),
        ({"x": np.zeros(3)}, "shape"),
        ({"new": 1}, "declare it"),
    ]:
        with pytest.raises(TFDataError, match=f"record 128.*{message}"):
            layouts.write_tfds(samples(*first, odd), "set")
    layouts.write_tfds(samples(*first, {"new": 1}), "set", types={"new": "int64"})
    assert Pipeline.from_tfds("set")[128]["new"] == 1


def test_wrong_calls(here):
    with pytest.raises(UsageError, match="the dataset's name"):
        layouts.write_tfds(samples({"n": 1}), "my-set")
    with pytest.raises(UsageError, match="compression"):
        layouts.write_tfds(samples({"n": 1}), "set", compression="gzip")
    layouts.write_tfds(samples({"n": 1}), "set")
    with pytest.raises(UsageError, match="no split 'test', only 'train'"):
        Pipeline.from_tfds("set", "test")


def test_reading_imports_nothing_that_the_folder_names(here, monkeypatch):
    layouts.write_tfds(samples({"n": 1}), "set")
    write_files(".", {"custom_feature.py": "class Mine: pass"})
    monkeypatch.syspath_prepend(here)
    custom = {"pythonClassName": "custom_feature.Mine", "jsonFeature": {"json": "{}"}}
    (here / "set/1.0.0/features.json").write_text(json.dumps({"featuresDict": {"features": {"n": custom}}}))
    with pytest.raises(UsageError, match=r"field 'n'.*'custom_feature\.Mine'.*pass types="):
        Pipeline.from_tfds("set")
    assert list(Pipeline.from_tfds("set", types={"n": "int64"})) == [{"n": 1}]
    assert "custom_feature" not in sys.modules


def test_the_names_of_cocos_categories_are_kept(here):
    layouts.write_tfds(Pipeline.from_coco(write_coco("d", [{"bbox": [2, 4, 6, 8]}])), "set")
    assert 'id: 3\n  name: "cat"' in (here / "set/1.0.0/label_map.pbtxt").read_text()


@pytest.mark.parametrize(("format", "end"), [("JPEG", 2), ("PNG", 12)])
def test_an_image_gets_back_the_end_marker_without_which_tensorflow_refuses_it(format, end, here):
    whole = picture(format=format)
    layouts.write_tfds(Pipeline.from_samples([{"image": whole[:-end]}]), "set")
    assert [sample["image"] for sample in Pipeline.from_tfds("set")] == [whole]
