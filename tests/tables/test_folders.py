"""Folders of Parquet as Spark, Hive and Hugging Face leave them, against pyarrow's dataset reader."""

from pathlib import Path

import pytest

from tests.datasets import write_files
from tests.tables.arrow import features, pa
from tfdata import ManifestReader, Pipeline, TFDataError, UsageError

parquet, dataset = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow.dataset")


def write_tables(tables):
    for name, columns in tables.items():
        (path := Path("t", name)).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(columns), path)


def pyarrows_rows():
    found = dataset.dataset("t", partitioning="hive")
    schemas = [found.schema, *(each.physical_schema for each in found.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return dataset.dataset("t", schema, partitioning="hive").to_table().to_pylist()


@pytest.mark.parametrize("paths", ["t", "t/*", "t/**", "t/*/*/*", "t/**/*.parquet"])
def test_a_folder_and_its_patterns_give_the_same_rows(paths, cli):
    names = [
        "year=2024/kind=a/0.parquet",
        "year=2024/kind=b/0.parquet",
        "_temporary/0/0.parquet",
        "_0.parquet",
    ]
    write_tables({name: {"x": [n]} for n, name in enumerate(names)})
    write_files("t", {"_SUCCESS": b"", "._SUCCESS.crc": b"c", "year=2024/kind=a/_committed_1": b"{}"})
    assert list(ManifestReader(paths)) == (wanted := pyarrows_rows()) and len(wanted) == 2
    cli("convert", paths, "-o", "out.parquet")
    assert parquet.read_table("out.parquet").to_pylist() == wanted


def test_hives_files_have_no_extension_and_its_folders_have_markers():
    write_tables({"day=1/000000_0": {"x": [1]}, "day=2/part.parquet": {"x": [2]}})
    wanted = pyarrows_rows()
    write_files("t", {"day=1_$folder$": b""})
    assert list(ManifestReader("t")) == list(ManifestReader("t/*")) == wanted


IMAGE = {"bytes": b"\xff", "path": "a.png"}
COLUMNS = {
    "empty lists": ([[]], [[1]]),
    "a null member": ([{"a": 1, "b": None}], [{"a": 2, "b": 3}]),
    "a new member": ([{"a": 1}], [{"a": 2.5, "b": "x"}]),
    "no image": ([None], [IMAGE]),
    "no images": ([[]], [[IMAGE | {"path": None}]], [[IMAGE] * 2, None]),
    "unsigned": (pa.array([1], pa.uint8()), pa.array([2**63], pa.uint64())),
    "wider strings": (pa.array(["a"], pa.large_string()), ["b"]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_shards_whose_types_differ_are_unified(name, cli):
    write_tables({f"{n}.parquet": {"x": each, "n": [n] * len(each)} for n, each in enumerate(COLUMNS[name])})
    cli("convert", "t", "-o", "out.parquet", "--shuffle")
    assert sorted(parquet.read_table("out.parquet").to_pylist(), key=repr) == sorted(
        pyarrows_rows(), key=repr
    )


def test_a_list_of_images_is_a_list_of_bytes_when_declared_as_advised():
    write_tables({"0.parquet": {"images": [[]]}, "1.parquet": {"images": [[IMAGE] * 2]}})
    with pytest.raises(TFDataError, match="as BYTES_LIST"):
        Pipeline.from_manifest("t").write_tfrecord("out")
    Pipeline.from_manifest("t", types={"images": "bytes_list"}).write_tfrecord("out")
    assert [record["images"] for record in features("out")] == [
        ("bytes_list", []),
        ("bytes_list", [b"\xff"] * 2),
    ]


@pytest.mark.parametrize(("name", "text"), [("part.csv", "x\nv\n"), ("part.json", '{"x": "v"}\n')])
def test_partitions_of_text_are_columns_too(name, text):
    write_files("t", {f"n=1/k=a/{name}": text, f"n=2/k=__HIVE_DEFAULT_PARTITION__/{name}": text})
    write_files("t", {"n=3/k=a/empty.json": b""} if name.endswith("json") else {})
    assert list(ManifestReader("t")) == [{"x": "v", "n": 1, "k": "a"}, {"x": "v", "n": 2}]


@pytest.mark.parametrize("path", ["t", Path("t"), ["t/0.parquet"]])
def test_from_table_sends_a_path_to_from_manifest(path):
    write_tables({"0.parquet": {"x": [1]}})
    with pytest.raises(UsageError, match="use from_manifest"):
        Pipeline.from_table(path)
    assert list(Pipeline.from_manifest(path)) == [{"x": 1}]
