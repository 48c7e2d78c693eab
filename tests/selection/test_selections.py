import pytest

from tests.helpers import example_bytes
from tfdata import TFDataError, TFExample
from tfdata.selection import ByExampleF, ByKey, ByKeyValue, ByPrefix, BySampleF, BySubstring, BySuffix

SAMPLE = {"image/height": 4, "image/name": "cat", "label": [1, 2], "score": 0.1}
EXAMPLE = TFExample.parse(
    example_bytes(**{"image/height": [4], "image/name": [b"cat"], "label": [1, 2], "score": [0.1]})
)


@pytest.mark.parametrize(
    "selection, keys",
    [
        (ByKey("label"), ["label"]),
        (ByKey("absent"), []),
        (ByPrefix("image/"), ["image/height", "image/name"]),
        (BySuffix("e"), ["image/name", "score"]),
        (BySubstring("ab"), ["label"]),
        (ByKeyValue("image/height", 4), ["image/height"]),
        (ByKeyValue("image/height", 5), []),
        (ByKeyValue("image/name", "cat"), ["image/name"]),
        (ByKeyValue("image/name", b"cat"), ["image/name"]),
        (ByKeyValue("label", [1, 2]), ["label"]),
        (ByKeyValue("label", 1), []),
        (ByKeyValue("score", 0.1), ["score"]),
    ],
)
def test_both_kinds_of_record_select_alike(selection, keys):
    assert selection.select_sample(SAMPLE) == selection.select_example(EXAMPLE) == keys


def test_functions_select_what_they_return():
    assert BySampleF(lambda sample: list(sample)[:1]).select_sample(SAMPLE) == ["image/height"]
    assert ByExampleF(lambda example: list(example)[-1:]).select_example(EXAMPLE) == ["score"]
    with pytest.raises(TFDataError, match="list of keys"):
        BySampleF(lambda sample: "label").select_sample(SAMPLE)
