"""Every feature class and dtype of TFDS: it writes a folder, and we read what it reads."""

import json
import shutil
import zlib
from importlib.util import find_spec

import numpy as np
import pytest

from tests.datasets import picture
from tests.helpers import example_bytes, framed
from tests.oracles import with_tensorflow
from tfdata import Pipeline, TFDataError, UsageError, image, layouts

WRITING = """
import json, os
import numpy as np, tensorflow_datasets as tfds
kinds, folder = tfds.features, arguments[0]
Tensor, Sequence = kinds.Tensor, kinds.Sequence

def numbers(dtype, *shape):
    dtype = np.dtype(dtype)
    ends = [np.iinfo(dtype).max, np.iinfo(dtype).min, 1] if dtype.kind in "iu" else [0.1, 0, -2.5]
    return np.resize(np.array(ends, dtype), shape)

cases = {}
for dtype in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split():
    cases[f"{dtype}_scalar"] = kinds.Scalar(np.dtype(dtype)), lambda n, d=dtype: numbers(d)
    rows = Tensor(shape=(None, 2), dtype=np.dtype(dtype))
    cases[f"{dtype}_rows"] = rows, lambda n, d=dtype: numbers(d, n, 2)
    cases[f"{dtype}_list"] = Sequence(np.dtype(dtype).type), lambda n, d=dtype: numbers(d, n)
for dtype in "bool int16 uint8 uint64 float16 float64 complex64".split():
    for encoding in ("bytes", "zlib"):
        tensor = Tensor(shape=(2, 3), dtype=np.dtype(dtype), encoding=encoding)
        cases[f"{dtype}_{encoding}"] = tensor, lambda n, d=dtype: numbers(d, 2, 3)
free = Tensor(shape=(None, None, 2), dtype=np.int16, encoding="zlib")
packed = Tensor(shape=(2,), dtype=np.float64, encoding="zlib")
depth = kinds.Image(shape=(None, None, 1), dtype=np.float32)
half = tf.bfloat16.as_numpy_dtype
box = kinds.BBox(0.0, 0.25, 0.5, 1.0)
cases |= {
    "bf16": (Tensor(shape=(3,), dtype=tf.bfloat16, encoding="bytes"), lambda n: numbers("f", 3).astype(half)),
    "columns": (Tensor(shape=(2, None), dtype=np.int32), lambda n: numbers("i4", 2, n + 1)),
    "free": (free, lambda n: numbers("i2", n + 1, 3, 2)),
    "frees": (Sequence(free), lambda n: [numbers("i2", 1, 3, 2)] * (n + 1)),
    "packs": (Sequence(packed), lambda n: [numbers("d", 2)] * n),
    "pair": (Sequence(Tensor(shape=(None,), dtype=np.int64), length=2), lambda n: numbers("i8", 2, n + 1)),
    "strings": (Tensor(shape=(2, 2), dtype=np.str_), lambda n: [["a", "b"], ["", "é"]]),
    "string_rows": (Sequence(Tensor(shape=(2,), dtype=np.str_)), lambda n: [["a", "b"]] * n),
    "text": (kinds.Text(), lambda n: "é" * n),
    "label": (kinds.ClassLabel(names=["a", "b", "c"]), lambda n: n - 1),
    "box": (kinds.BBoxFeature(), lambda n: box),
    "photo": (kinds.Image(), lambda n: numbers("B", 2, 4, 3)),
    "mask": (kinds.LabeledImage(labels=None), lambda n: numbers("B", 2, 4, 1)),
    "video": (kinds.Video((None, 2, 4, 3)), lambda n: [numbers("B", 2, 4, 3)] * (n + 1)),
    "depth": (depth, lambda n: numbers("f", 2, n + 1, 1)),
    "depths": (kinds.Video((None, 2, 2, 1), dtype=np.float32), lambda n: [numbers("f", 2, 2, 1)] * (n + 1)),
    "mono": (kinds.Audio(), lambda n: numbers("i2", n).astype("i8")),
    "stereo": (kinds.Audio(shape=(None, 2), dtype=np.int16), lambda n: numbers("i2", n, 2)),
    "clips": (Sequence(kinds.Audio(shape=(2,), dtype=np.float32)), lambda n: [numbers("f", 2)] * n),
    "pairs": (kinds.Translation(["en", "de"]), lambda n: {"en": "yes", "de": "ja"}),
    "many": (kinds.TranslationVariableLanguages(["en", "de"]), lambda n: {"en": ["a"] * n, "de": "b"}),
    "steps": (kinds.Dataset({"act": np.int32, "seen": packed}), lambda n: [{"act": 1, "seen": [1, 2]}] * n),
    "lists": (Sequence(Sequence(np.int32)), lambda n: [[1, 2], [], [3]][:n + n // 2]),
    "words": (Sequence(Sequence(kinds.Text())), lambda n: [["a"], ["b", "é"]][:n]),
    "deep": (Sequence(Sequence(Sequence(np.uint64))), lambda n: [[[2**64 - 1], []], [[2, 3]]][:n]),
    "tracks": (Sequence({"boxes": Sequence(kinds.BBoxFeature())}), lambda n: [{"boxes": [box] * 2}] * n),
    "maybe": (Tensor(shape=(2,), dtype=np.uint64, optional=True), lambda n: numbers("u8", 2) if n else None),
}

def plain(value):
    if isinstance(value, tf.data.Dataset):
        steps = list(map(plain, value))
        return {name: [step[name] for step in steps] for name in value.element_spec}
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    value = tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    return np.asarray(value, object if value.dtype == tf.string else None).tolist()

features = kinds.FeaturesDict({name: kind for name, (kind, _) in cases.items()})
os.makedirs(folder)
identity = tfds.core.DatasetIdentity("all", tfds.core.Version("1.0.0"), folder, "all")
writer = tfds.core.SequentialWriter(tfds.core.DatasetInfo(builder=identity, features=features), 10)
writer.initialize_splits(["train"])
writer.add_examples({"train": [{name: make(n) for name, (_, make) in cases.items()} for n in (2, 1, 0)]})
writer.close_all()
stored = kinds.FeatureConnector.from_config(folder)
records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{folder}/*.tfrecord*"))
rows = [tfds.core.utils.flatten_nest_dict(plain(stored.deserialize_example(each))) for each in records]

def older(name, **content):
    return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

def nested(feature):
    return older("sequence_feature.Sequence", feature=feature, length=None)

boxes = nested(older("bounding_boxes.BBoxFeature"))
oldest = older(
    "features_dict.FeaturesDict",
    uint64_rows=older("feature.Tensor", shape=[None, 2], dtype="uint64"),
    free=older("tensor_feature.Tensor", shape=[None, None, 2], dtype="int16", encoding="zlib"),
    label=older("class_label_feature.ClassLabel", num_classes=3),
    words=nested(nested(older("text_feature.Text"))),
    depth=older("image_feature.Image", shape=[None, None, 1], dtype="float32", encoding_format=None),
    video=older("video_feature.Video", shape=[None, 2, 4, 3], encoding_format="png", ffmpeg_extra_args=[]),
    stereo=older("audio_feature.Audio", file_format=None, shape=[None, 2], dtype="int16", sample_rate=None),
    pairs=older("translation_feature.Translation", languages=["de", "en"]),
    many=older("translation_feature.TranslationVariableLanguages", languages=["de", "en"]),
    tracks=nested(older("features_dict.FeaturesDict", boxes=boxes)),
)
forms = {"oldest": json.dumps(oldest), "typed": json.dumps(features.to_json())}
names = {
    form: list(tfds.core.utils.flatten_nest_dict(
        plain(kinds.FeatureConnector.from_json(json.loads(text)).deserialize_example(next(iter(records))))
    ))
    for form, text in forms.items()
}
result = rows, forms, names
"""
PICTURES = ("photo", "mask", "video")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds") / "all/1.0.0"
    if find_spec("tensorflow_datasets") is None:  # As one of `needs`, it would bring in Keras and JAX.
        pytest.skip("tensorflow_datasets is not installed")
    return folder, *with_tensorflow(WRITING, folder)


def plain(value, name=""):
    if isinstance(value, list):
        return [plain(each, name) for each in value]
    if name in PICTURES:
        return image.Decode("INDEX" if name == "mask" else "RGB")(value).tolist()
    if isinstance(value, str):
        return value.encode()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def as_plain(samples):
    return [{name: plain(value, name) for name, value in sample.items()} for sample in samples]


@pytest.mark.parametrize("form", ["today's", "typed", "oldest"])
def test_every_feature_has_the_value_that_tfds_gives(written, form, tmp_path):
    folder, rows, forms, names = written
    if form in forms:
        folder = shutil.copytree(folder, tmp_path / "1.0.0")
        (folder / "features.json").write_text(forms[form])
    wanted = [{name: row[name] for name in names.get(form, row)} for row in rows]
    if "maybe" in wanted[-1]:
        wanted[-1]["maybe"] = None  # TFDS gives the dtype's least value.
    assert as_plain(Pipeline.from_tfds(folder)) == wanted


def test_values_have_their_dtypes_and_can_be_batched_and_stored(written, here):
    samples = Pipeline.from_tfds(written[0])
    first = samples[0]
    for name in ("bool_rows", "int8_list", "uint64_scalar", "uint64_list", "float64_zlib", "complex64_bytes"):
        assert first[name].dtype == name.partition("_")[0]
    assert (first["depth"].dtype, first["free"].dtype, first["lists"][0].dtype) == ("f4", "i2", "i4")
    batch = next(iter(samples.select("uint64_list", "stereo", "int16_zlib").batch(3)))
    assert batch["uint64_list__length"].tolist() == [2, 1, 0] and batch["stereo"].shape == (3, 2, 2)
    names = ["uint64_scalar", "uint64_rows", "lists", "words", "tracks/boxes", "packs", "free", "depth"]
    samples.select(*names).write_tfrecord("out")
    assert as_plain(Pipeline.from_tfrecord("out").to_samples("auto")) == as_plain(samples.select(*names))


def folder_of(here, feature, *records):
    info = {"name": "set", "splits": [{"name": "train", "shardLengths": [len(records)]}]}
    (here / "dataset_info.json").write_text(json.dumps(info))
    (here / "features.json").write_text(json.dumps({"featuresDict": {"features": {"x": feature}}}))
    data = b"".join(framed(example_bytes(**record)) for record in records)
    (here / "set-train.tfrecord-00000-of-00001").write_bytes(data)
    return here


PACKED = {"tensor": {"shape": {"dimensions": ["2"]}, "dtype": "uint8", "encoding": "zlib"}}
LISTS = {"sequence": {"feature": {"sequence": {"feature": {"classLabel": {}}}}}}


@pytest.mark.parametrize(
    ("feature", "record", "message"),
    [
        (PACKED, {"x": [zlib.compress(bytes(10**6))]}, "expands to over the 2 bytes"),
        (PACKED, {"x": [zlib.compress(b"ab")[:-1]]}, "cut short"),
        (PACKED, {"x": [b"not zlib"]}, "damaged"),
        (PACKED, {"x": [zlib.compress(b"a")]}, "expected shape"),
        (LISTS, {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [1]}, "do not add up"),
        (LISTS, {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [3, -1]}, "do not add up"),
        ({"image": {"dtype": "float32"}}, {"x": [picture(format="PNG")]}, "not a float32 image.*RGB of"),
        ({"image": {"dtype": "float32"}}, {"x": [picture()]}, "not a float32 image"),
    ],
)
def test_a_damaged_value_is_a_bad_record(here, feature, record, message):
    with pytest.raises(TFDataError, match=f"record 0, field 'x'.*{message}"):
        list(Pipeline.from_tfds(folder_of(here, feature, record)))


def test_audio_that_tfds_decodes_when_reading_stays_a_file(here):
    lazy = {"audio": {"dtype": "int16", "encoding": "NONE", "lazyDecode": True}}
    assert list(Pipeline.from_tfds(folder_of(here, lazy, {"x": [b"fLaC"]}))) == [{"x": b"fLaC"}]


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"type": "mine.Tensor", "content": {"shape": [], "dtype": "int64"}}, "field 'x'.*'mine.Tensor'"),
        ({"tensor": {"dtype": "qint8"}}, "field 'x'.*the dtype 'qint8'"),
        ({"tensor": {"dtype": "int8", "encoding": "lz4"}}, "field 'x'.*the encoding 'lz4'"),
        ({"tensor": {"dtype": "int8", "shape": {"dimensions": [-1, -1]}}}, "field 'x'.*unknown lengths"),
        (None, "there is no features.json"),
    ],
)
def test_what_cannot_be_read_is_named_and_types_read_it(here, feature, message):
    folder_of(here, feature, {"x": [7]})
    if feature is None:
        (here / "features.json").unlink()
    with pytest.raises(UsageError, match=f"{message}.*pass types="):
        Pipeline.from_tfds(here)
    assert list(Pipeline.from_tfds(here, types={"x": "int64"})) == [{"x": 7}]


def test_a_list_that_a_record_lacks_is_empty(here):
    first = {"n": 1, "ids": [1], "words": ["a"]}
    layouts.write_tfds(Pipeline.from_samples([first, {"n": 2}]), "set")
    samples = Pipeline.from_tfds("set")
    wanted = as_plain([first, {"n": 2, "ids": [], "words": []}])
    assert as_plain(samples) == wanted
    samples.write_tfrecord("out")
    assert as_plain(Pipeline.from_tfrecord("out").to_samples("auto")) == wanted
