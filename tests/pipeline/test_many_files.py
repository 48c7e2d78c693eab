"""A global shuffle of many files of small records, which are fetched a window at a time."""

import gzip
import json
from itertools import islice

import pytest

from tests.helpers import example_bytes, framed
from tests.pipeline.plans import real_ids
from tfdata import Pipeline, Skip
from tfdata.formats.source import Source

FILES, EACH = 40, 100


def record(number, padding=0):
    return framed(example_bytes(id=[number], padding=[bytes(padding)]))


def shuffled(folder, files, stored=bytes, padding=0):
    folder.mkdir()
    each = FILES * EACH // files
    for file in range(files):
        records = (record(number, padding) for number in range(file * each, (file + 1) * each))
        (folder / f"{file:02}.tfrecord").write_bytes(stored(b"".join(records)))
    return Pipeline.from_tfrecord(sorted(folder.iterdir())).to_samples({"id": "int64"}).shuffle().batch(50)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("stored", "padding"), [(bytes, 0), (gzip.compress, 0), (gzip.compress, 20_000)])
def test_the_order_and_resuming_are_those_of_one_large_file(tmp_path, workers, stored, padding):
    expected = real_ids(shuffled(tmp_path / "one", 1).run(workers=0))
    pipeline = shuffled(tmp_path / "many", FILES, stored, padding)
    for batches in (1, 2, 30):
        with pipeline.run(workers=workers, epoch=0) as run:
            before = real_ids(islice(run, batches))
            state = json.loads(json.dumps(run.state()))
        assert before + real_ids(pipeline.run(workers=workers, state=state)) == expected


def test_a_file_is_not_opened_for_every_batch(tmp_path, monkeypatch):
    pipeline = shuffled(tmp_path / "many", FILES)
    list(pipeline.run(workers=0))
    opened, fetch = [], Source.fetch

    def fetching(source, table):
        opened.extend(set(table.files.tolist()) if table.items is None else ())
        return fetch(source, table)

    monkeypatch.setattr(Source, "fetch", fetching)
    assert len(real_ids(pipeline.run(workers=0, epoch=1))) == FILES * EACH
    assert FILES <= len(opened) <= 3 * FILES


def test_a_file_that_is_cut_short_loses_only_its_last_record(tmp_path):
    shuffled(tmp_path / "many", FILES)
    (cut := tmp_path / "many" / "07.tfrecord").write_bytes(cut.read_bytes()[:-3])
    pipeline = Pipeline.from_tfrecord(sorted(cut.parent.iterdir())).to_samples({"id": "int64"})
    found = real_ids(pipeline.shuffle().batch(50).run(on_error=Skip()))
    assert sorted(found) == [number for number in range(FILES * EACH) if number != 8 * EACH - 1]
