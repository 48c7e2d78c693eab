"""Real pandas, Polars, DuckDB, Hugging Face datasets and NumPy, in and out."""

import datetime
import decimal
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.datasets import picture
from tests.oracles import in_new_process
from tests.tables.arrow import features, pa
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning, UsageError, image
from tfdata.extend import check_resume


def through_tfrecord(data):
    Pipeline.from_table(data).write_tfrecord("out", shards=2, overwrite=True)
    return Pipeline.from_tfrecord("out")


def test_pandas():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "n": np.array([1, 2, 3], "int8"),
            "x": [0.5, np.nan, 2.0],
            "text": ["a", None, ""],
            "kind": pd.Categorical(["cat", "dog", None]),
            "when": pd.to_datetime(["2024-02-29 01:02:03.000004", None, "1999-12-31 00:00:00.0"], utc=True),
            "vector": [np.ones(2, "float32"), np.ones(0, "float32"), None],
        }
    )
    back = through_tfrecord(frame)
    pd.testing.assert_frame_equal(back.to_arrow().read_pandas(), frame)
    pd.testing.assert_frame_equal(pd.DataFrame.from_arrow(back), frame)
    assert features("out")[1] == {
        "n": ("int64_list", [2]),
        "kind": ("bytes_list", [b"dog"]),
        "vector": ("float_list", []),
    }
    assert list(Pipeline.from_table(frame[["n"]].iloc[[2, 0]])) == [{"n": 3}, {"n": 1}]
    assert Pipeline.from_table(frame.set_index("text")[["n"]])[0] == {"text": "a", "n": 1}
    pictures = pd.DataFrame({0: [np.ones((2, 3), "uint8"), np.ones((1, 1), "uint8")]})
    assert [row["0"].shape for row in through_tfrecord(pictures).to_samples("auto")] == [(2, 3), (1, 1)]


def test_a_column_of_mixed_objects_names_its_row_unless_it_is_left_out():
    pd = pytest.importorskip("pandas")
    rows = Pipeline.from_table(pd.DataFrame({"n": [1, 2, 3], "odd": [1, None, "three"]}))
    with pytest.raises(UsageError, match=r"row 3, field 'odd': 'three' has no place"):
        rows.write_tfrecord("out")
    assert rows.select("n").write_tfrecord("out").written == len(list(rows.drop("odd"))) == 3


def test_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(
        {
            "n": pl.Series([1, None, 3], dtype=pl.UInt16),
            "text": ["longer than twelve bytes", None, ""],
            "day": [datetime.date(2024, 2, 29), None, datetime.date(1, 1, 1)],
            "lists": [[[1], []], None, []],
            "pair": pl.Series([[1, 2], [3, 4], None], dtype=pl.Array(pl.Float32, 2)),
            "point": [{"x": 1, "tags": ["a"]}, {"x": 2, "tags": []}, None],
            "kind": pl.Series(["a", "b", "a"], dtype=pl.Categorical),
        }
    )
    for back in (pl.DataFrame(through_tfrecord(frame)), pl.DataFrame(Pipeline.from_table(frame))):
        assert back.schema == frame.schema and back.to_dicts() == frame.to_dicts()
    Pipeline.from_table(frame).shuffle().write_parquet("out.parquet")
    assert pl.read_parquet("out.parquet").sort("n").to_dicts() == frame.sort("n").to_dicts()
    with pytest.raises(UsageError, match="collect"):
        Pipeline.from_table(frame.lazy())


def test_duckdb():
    duckdb = pytest.importorskip("duckdb")
    query = """select i::int n, 'r' || i as text, range(i % 3) list, (i / 8)::decimal(9, 3) price,
        if(i % 2 = 0, null, {'a': i}) point, map {'k': i} pairs from range(5000) t(i)"""
    with duckdb.connect() as database:
        wanted = database.sql(query).fetchall()
        rows = Pipeline.from_table(database.sql(query))
        assert len(rows) == 5000 and rows[9]["price"] == "1.125"
        assert sorted(row["n"] for row in rows.shuffle().shard(0, 1)) == list(range(5000))
        records = through_tfrecord(database.sql(query))  # noqa: F841
        assert database.sql("select * from records").fetchall() == wanted
        assert database.sql("select max(price) from records where n < 9").fetchall() == [
            (decimal.Decimal(1),)
        ]
        rows.write_parquet("out.parquet", shards=3, name_template="part-{index}.parquet")
        assert database.sql("select * from 'part-*.parquet'").fetchall() == wanted


def test_hugging_face(here, monkeypatch):
    datasets = pytest.importorskip("datasets")
    files = [picture((n, 0, 0)) for n in (0, 100, 200)]
    Path("last.jpg").write_bytes(files[2])
    images = [
        {"bytes": files[0], "path": None},
        {"bytes": files[1], "path": "a.jpg"},
        {"bytes": None, "path": "last.jpg"},
    ]
    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    kinds |= {"pages": datasets.List(datasets.Image())}
    columns = {"image": images, "label": [0, 1, 1], "pages": [images, [], images[:1]]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(kinds)).select([2, 0, 1])
    wanted = [
        {"image": files[2], "label": 1, "pages": files[:1]},
        {"image": files[0], "label": 0, "pages": files},
        {"image": files[1], "label": 1, "pages": []},
    ]
    for data in (dataset, dataset.to_iterable_dataset()):
        back = through_tfrecord(data)
        assert back.classes == Pipeline.from_table(data).classes == {0: "cat", 1: "dog"}
        assert datasets.Dataset(pa.table(back)).to_list() == wanted
    (batch,) = Pipeline.from_table(dataset).drop("pages").transform(image.Decode()).batch(3)
    assert batch["image"].shape == (3, 16, 24, 3)
    Path("last.jpg").unlink()
    with Pipeline.from_table(dataset).select("image").run(on_error=(skip := Skip())) as rows:
        assert len(list(rows)) == 2 and (skip.errors[0].row, skip.errors[0].field) == (1, "image")
    for odd, message in [
        (datasets.DatasetDict(a=dataset), "splits"),
        (dataset.with_transform(dict), "transform"),
    ]:
        with pytest.raises(UsageError, match=message):
            Pipeline.from_table(odd)


def test_arrays_also_memory_mapped():
    np.save("x.npy", np.arange(120, dtype=">i2").reshape(10, 3, 4))
    columns = {
        "x": np.load("x.npy", mmap_mode="r"),
        "exact": np.linspace(0, 1, 10),
        "flag": np.arange(10) % 2 == 0,
        "name": np.array(list("abcdefghij")),
    }
    rows = Pipeline.from_table(columns)
    for plan in (rows, rows.map(dict), pickle.loads(pickle.dumps(rows))):
        (batch,) = plan.batch(10)
        assert (batch["x"].dtype, batch["exact"].dtype, batch["flag"].dtype) == (np.int16, np.float64, bool)
        assert all(np.array_equal(batch[name], column) for name, column in columns.items())
        batch["exact"][:] = 0
    assert columns["exact"][-1] == 1
    check_resume(rows.shuffle().shard(1, 2).batch(2))
    (batch,) = through_tfrecord(columns).to_samples("auto").batch(10)
    np.testing.assert_array_equal(batch["x"], columns["x"].astype("int16"), strict=True)
    masked = np.ma.array([1, 2], mask=[False, True])
    assert list(Pipeline.from_table({"n": masked, "list": [[1], []]}).select("n")) == [{"n": 1}, {"n": None}]
    with pytest.raises(UsageError, match="differ in length"):
        Pipeline.from_table({"a": np.ones(2), "b": np.ones(3)})


def test_numbers_and_strings_are_not_copied():
    table = pa.table({"n": np.arange(100), "text": ["a"] * 100, "list": [[0.5, 1.5]] * 100})
    (batch,) = Pipeline.from_table(table).to_arrow()
    for name in table.column_names:
        assert batch.column(name).buffers()[-1].address == table.column(name).chunk(0).buffers()[-1].address


def test_a_stream_is_read_as_it_comes_and_once():
    def batches():
        for n in range(10**9):
            yield pa.record_batch({"n": [n, n]})

    def reader(count):
        return pa.RecordBatchReader.from_batches(
            pa.schema({"n": pa.int64()}), (b for b, _ in zip(batches(), range(count)))
        )

    rows = Pipeline.from_table(reader(10**9)).take(3)
    assert [row["n"] for row in rows] == [0, 0, 1]
    with pytest.raises(UsageError, match=r"only once.*spool=True"):
        list(rows)
    assert len(list(Pipeline.from_table(reader(5), spool=True).shuffle())) == 10
    assert Pipeline.from_table(reader(0)).to_arrow().read_all().schema.names == ["n"]
    endless = Pipeline.from_table({"n": np.arange(3)}).repeat().to_arrow()
    assert endless.read_next_batch()["n"].to_pylist()[:3] == [0, 1, 2]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (pa.array([1, 2, 2**63], pa.uint64()), "does not fit in INT64"),
        (pa.array([[1], [], [1, None]]), "holds a null"),
        (pa.array([["a"], None, [None]]), "holds a null"),
        (pa.array([0.5, None, 1e300]), "does not fit in FLOAT32"),
    ],
)
def test_a_value_that_no_feature_holds_names_its_row_and_column(either_way, column, reason):
    from pyarrow import parquet

    parquet.write_table(table := pa.table({"n": [0, 1, 2], "odd": column}), "in.parquet")
    for rows in (Pipeline.from_table(table), Pipeline.from_manifest("in.parquet")):
        with pytest.raises(TFDataError, match=f"record 2.*field 'odd'.*{reason}"):
            rows.write_tfrecord("out")
        assert rows.write_tfrecord("skipped", on_error=Skip(1), overwrite=True).written == 2
        for plan in (
            rows.drop("odd"),
            Pipeline.concat([rows]).select("n"),
            rows.split({"all": 1})["all"].select("n"),
        ):
            assert plan.write_tfrecord("selected", overwrite=True).written == 3
        assert rows.to_arrow().read_all() == table


def test_rounding_a_whole_number_warns_once_unless_the_type_is_declared(either_way, cli):
    from pyarrow import parquet

    parquet.write_table(
        table := pa.table({"id": [123456789.0, None] * 20_000, "x": [0.1, 2.0**30] * 20_000}), "in.parquet"
    )
    Pipeline.from_table(table[:4]).write_jsonl("in.jsonl")
    rows = Pipeline.from_samples(table[:4].to_pylist()).to_examples(infer=True)
    for plan in (
        Pipeline.from_table(table),
        Pipeline.from_manifest("in.parquet"),
        Pipeline.from_manifest("in.jsonl"),
        rows,
    ):
        with pytest.warns(TFDataWarning, match=r"'id' has whole numbers.*--type id=int64") as caught:
            plan.write_tfrecord("out", overwrite=True, shards=2)
        assert len(caught) == 1
    cli("convert", "in.parquet", "-o", "followed", "--type", "id=int64", "--limit", 1)
    assert features("followed")[0]["id"] == ("int64_list", [123456789])
    Pipeline.from_table(table).to_examples({"id": "float32"}).write_tfrecord("declared")


def test_without_pyarrow_what_needs_it_says_so_and_the_rest_works(testdata):
    code = """
        sys.modules["pyarrow"] = None
        import numpy as np, tfdata, tfdata.cli
        rows, result = tfdata.Pipeline.from_table({"n": np.arange(3)}), []
        rows.write_tfrecord("out")
        for call in (rows.to_arrow, lambda: rows.write_parquet("p"), lambda: rows.from_table({"n": [1]})):
            try:
                call()
            except tfdata.UsageError as error:
                result.append("needs pyarrow; install tfdata's 'parquet' extra" in str(error))
        for arguments in ("convert out -o a.jsonl", "convert a.jsonl -o a.csv", "schema out", "diff out out"):
            result.append(tfdata.cli.run(arguments.split()) == 0)
    """
    assert in_new_process(code) == [True] * 7


def test_dates_among_other_values_are_not_made_dates():
    pd = pytest.importorskip("pandas")
    for other in (45000, datetime.datetime(2020, 1, 1, 5, 6)):
        column = [datetime.date(2020, 1, 1), other]
        for rows in (
            Pipeline.from_table(pd.DataFrame({"x": column})),
            Pipeline.from_samples([{"x": x} for x in column]),
        ):
            with pytest.raises(UsageError, match=r"record 1.*field 'x'"):
                rows.to_arrow().read_all()
    assert list(Pipeline.from_table({"x": ["a", float("nan")]})) == [{"x": "a"}, {"x": None}]
    bins = Pipeline.from_table(pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 8])}))
    assert bins.to_arrow().read_all().to_pylist()[1] == {"bin": {"left": 2, "right": 8}}


def test_a_name_selects_all_the_parts_of_a_nested_column(cli):
    from pyarrow import parquet

    parquet.write_table(
        table := pa.table({"n": [1], "grid": [[[1], [2, 3]]], "point": [{"x": 1, "y": 2}]}), "in.parquet"
    )
    Pipeline.from_table(table).write_tfrecord("out")
    for name in ("grid", "point"):
        assert pa.table(Pipeline.from_table(table).select(name)) == table.select([name])
        assert pa.table(Pipeline.from_table(table).drop(name)) == table.drop_columns(name)
        for source in ("in.parquet", "out"):
            assert (
                "lack"
                not in cli("convert", source, "--select", name, "-o", "part.parquet", "--overwrite").err
            )
            assert parquet.read_table("part.parquet") == table.select([name])
    assert pa.table(Pipeline.from_table(table).select("point/x")).to_pylist() == [{"point/x": 1}]
    cli("convert", "in.parquet", "-o", "json")
    cli("convert", "json", "-o", "back.parquet")
    assert parquet.read_table("back.parquet") == table


def test_a_function_may_outgrow_a_type_that_nobody_declared(either_way):
    from pyarrow import parquet

    columns = {"n": np.full(9, 100, "int8"), "x": np.ones(9, "float32"), "pair": np.ones((9, 2), "uint8")}
    changed = Pipeline.from_table(columns).map(
        lambda row: {"n": int(row["n"]) * 10, "x": 1700000001.5, "pair": [1, 2, 300]}
    )
    wanted = [{"n": 1000, "x": 1700000001.5, "pair": [1, 2, 300]}] * 9
    assert pa.table(changed).to_pylist() == wanted
    changed.drop("pair").write_jsonl("out.jsonl")
    assert pa.table(Pipeline.from_manifest("out.jsonl")).to_pylist() == [{"n": 1000, "x": 1700000001.5}] * 9
    changed.drop("x").write_tfrecord("out")
    assert pa.table(Pipeline.from_tfrecord("out")).to_pylist() == [{"n": 1000, "pair": [1, 2, 300]}] * 9
    parquet.write_table(pa.table({"list": pa.array([[200]], pa.list_(pa.uint8()))}), "in.parquet")
    sums = Pipeline.from_manifest("in.parquet").map(lambda row: {"list": row["list"] + 100})
    assert pa.table(sums).to_pylist() == [{"list": [300]}]


def test_a_concat_has_one_type_for_each_column(either_way):
    whole, narrow, wide = (
        Pipeline.from_table({"x": each}) for each in (np.ones(1, int), np.ones(1, "f"), np.array([1e9 + 0.5]))
    )
    assert pa.table(Pipeline.concat([narrow, wide]))["x"].to_pylist() == [1, 1e9 + 0.5]
    Pipeline.concat([whole, narrow]).write_tfrecord("out")
    assert features("out") == [{"x": ("float_list", [1.0])}] * 2
    with pytest.raises(UsageError, match=r"field 'x'.*one kind"):
        Pipeline.concat([whole, Pipeline.from_table({"x": np.array(["a"])})]).write_tfrecord("mixed")
