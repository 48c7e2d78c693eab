import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import picture, pixels, with_errors, write_coco, write_files, zip_bytes
from tests.helpers import write
from tfdata import CocoReader, Pipeline, StorageError, TFDataError, TFDataWarning
from tfdata.formats import json_elements as elements
from tfdata.storage.inputs import borrowed_file

BOX = {"bbox": [2, 4, 6, 8]}
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text('é"]}\\, ', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("xyz"), JSON_VALUES), st.sampled_from([None, 1]), st.integers(3, 9))
def test_elements_are_those_that_json_finds(document, indent, read_bytes):
    data = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elements, "_READ_BYTES", read_bytes)
        found = list(elements.list_elements(borrowed_file(io.BytesIO(data)).open()))
    assert [(name, json.loads(data[start:stop])) for name, _, start, stop in found] == [
        (name, element) for name, value in document.items() if isinstance(value, list) for element in value
    ]


def test_samples_and_masks_agree_with_pycocotools(public_data):
    oracle = pytest.importorskip("pycocotools.coco").COCO(public_data / "coco/instances.json")
    samples = list(CocoReader(public_data / "coco/instances.json", masks=True))
    assert (len(samples), sum(len(sample["boxes"]) for sample in samples)) == (27, 149)
    for sample in samples:
        objects = oracle.imgToAnns[sample["image_id"]]
        assert sample["image"] == (public_data / "coco/images" / f"{sample.key}.jpg").read_bytes()
        assert np.array_equal(sample["boxes"], np.float32([each["bbox"] for each in objects]).reshape(-1, 4))
        assert sample["labels"].tolist() == [each["category_id"] for each in objects]
        assert sample["is_crowd"].tolist() == [each["iscrowd"] for each in objects]
        for mask, each in zip(sample["masks"], objects, strict=True):
            assert np.array_equal(pixels(mask), oracle.annToMask(each))


def test_files_from_other_tools(tmp_path):
    images = [
        {"id": "7", "file_name": "sub\\a.jpg", "height": "16", "width": 24.0},
        {"id": "é", "file_name": "b.jpg"},
    ]
    objects = [BOX | {"category_id": "18"}, BOX | {"image_id": 99}]
    path = write_coco(
        tmp_path, objects, images, {"images.zip": zip_bytes({"val/sub/a.jpg": b"a", "val/b.jpg": b"b"})}
    )
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    reader = CocoReader(path, tmp_path / "images.zip")
    first, second = reader
    assert (first["image"], first["image_id"], first["height"], first["width"]) == (b"a", "7", 16, 24)
    assert (first["labels"].tolist(), first["areas"].tolist(), first["is_crowd"].tolist()) == (
        [18],
        [48],
        [0],
    )
    assert (second["image"], second["image_id"], second["boxes"].shape) == (b"b", "é", (0, 4))
    assert reader.classes == {3: "cat", 18: "dög"}
    assert reader.notes == {"annotations of unlisted images left out": 1}


def test_coco_at_a_url(tmp_path):
    folder = write_files(
        f"memory://{tmp_path}", {"c.json": write_coco(tmp_path, [BOX]).read_bytes(), "a.jpg": b"a"}
    )
    assert [sample["image"] for sample in CocoReader(f"{folder}/c.json")] == [b"a"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"bbox": [1, 2, 3, float("nan")]}, "not finite"),
        ({"bbox": None, "segmentation": [[1, 2, 3]]}, 'has no "bbox"'),
        ({"category_id": 4}, '4 is not among the "categories"'),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ({"segmentation": {"size": [16, 24], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [9, 9], "counts": [81]}}, r"their size is \[9, 9\]"),
    ],
)
def test_a_bad_object_spoils_only_its_image(change, message, tmp_path):
    pytest.importorskip("pycocotools")
    images = [{"id": id, "file_name": "a.jpg", "height": 16, "width": 24} for id in (7, 8)]
    path = write_coco(tmp_path, [BOX | {"segmentation": [[2, 4, 8, 4, 8, 12]]} | change], images)
    samples, (error,) = with_errors(lambda skip: CocoReader(path, masks=True, on_error=skip))
    assert [sample["image_id"] for sample in samples] == [8]
    with pytest.raises(TFDataError, match=rf"coco\.json, record 0.*key 'a'.*{message}"):
        raise error


def test_compressed_runs_and_scraps_of_polygons(tmp_path):
    codec = pytest.importorskip("pycocotools.mask")
    mask = np.asfortranarray(np.random.default_rng(0).integers(0, 2, (16, 24), np.uint8))
    runs = {"size": [16, 24], "counts": codec.encode(mask)["counts"].decode()}
    path = write_coco(tmp_path, [BOX | {"segmentation": runs}, BOX | {"segmentation": [[1, 1, 9, 9]]}])
    first, second = map(pixels, CocoReader(path, masks=True).read()["masks"])
    assert np.array_equal(first, mask) and second.shape == (16, 24) and not second.any()


def test_bad_files(here):
    twins = [{"id": 7, "file_name": "a.jpg"}] * 2
    with pytest.raises(TFDataError, match="several images have the id 7"):
        list(CocoReader(write_coco(here, [BOX], twins)))
    with pytest.raises(TFDataError, match=r"field 'image'.*a\.jpg' does not exist"):
        list(CocoReader(write_coco(here / "other", [BOX], files={"b.jpg": picture()})))
    with pytest.raises(TFDataError, match='lists no "images"'):
        CocoReader(write("c.json", b'{"data": [1]}'))
    whole = write_coco(here, [BOX]).read_bytes()
    for length in range(len(whole)):
        with pytest.raises(TFDataError, match=r"c\.json.*not valid COCO JSON"):
            CocoReader(write("c.json", whole[:length]))


def test_quoted_numbers_and_unknown_sizes(here):
    quoted = {"bbox": ["2", "4.5", "6", "8"], "area": "48", "iscrowd": "1"}
    (sample,) = CocoReader(
        write_coco(".", [quoted], [{"id": 7, "file_name": "a.jpg", "height": 0, "width": 0}])
    )
    assert [sample[name].tolist() for name in ("boxes", "areas", "is_crowd")] == [[[2, 4.5, 6, 8]], [48], [1]]
    assert "height" not in sample


def test_exports_that_would_lose_their_objects(here):
    with pytest.warns(TFDataWarning, match="look like fractions"):
        CocoReader(write_coco(".", [{"bbox": [0.1, 0.2, 0.5, 0.5]}]))
    document = json.loads(write_coco(".", [BOX]).read_bytes())
    with pytest.raises(TFDataError, match='"annotations" must be a list'):
        CocoReader(write("c.json", json.dumps(document | {"annotations": {"1": BOX}}).encode()))
    with pytest.raises(TFDataError, match="UTF-16"):
        CocoReader(write("c.json", json.dumps(document).encode("utf-16")))


def test_a_file_that_has_changed_is_refused(here):
    pipeline = Pipeline.from_coco(write_coco(".", [BOX]))
    write_coco(".", [BOX, BOX])
    with pytest.raises(StorageError, match="has changed"):
        list(pipeline)
