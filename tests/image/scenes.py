"""Pictures of coloured rectangles, in which each can be found again under its box."""

import numpy as np

from tfdata import image

DECLARATIONS = (
    image.Masks("masks"),
    image.Masks("classes", fill=255),
    image.Keypoints("centres", "xyv", per_object=1),
    image.Boxes(format="xywh", fields=["labels", "names", "masks", "centres"]),
)


def colour_of(label):
    return 20 + 5 * label, 250 - 5 * label, 200


def scene(number):
    """It has up to two rectangles, whose labels no other scene has."""
    draws = np.random.default_rng(number)
    height, width = draws.integers(40, 90, 2).tolist()
    pixels, classes = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
    labels = [2 * number + 1, 2 * number + 2][: number % 3]
    boxes, masks = [], np.zeros((len(labels), height, width), np.uint8)
    for side, label in enumerate(labels):
        x, y, w, h = (side * width // 2 + draws.integers(5), *draws.integers((0, 10, 12), (20, 15, 20)))
        window = np.s_[y : y + h, x : x + w]
        pixels[window], classes[window], masks[side][window] = colour_of(label), label, 1
        boxes.append([x, y, w, h])
    entries = {"image": pixels, "classes": classes, "masks": masks, "boxes": boxes, "labels": labels}
    centres = [[[x + w / 2, y + h / 2, 1]] for x, y, w, h in boxes]
    return entries | {
        "centres": centres,
        "names": list(map(str, labels)),
        "__key__": str(number),
        "id": number,
    }


def box_around(found):
    rows, columns = np.flatnonzero(found.any(axis=1)), np.flatnonzero(found.any(axis=0))
    return [columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]]


def assert_everything_sits_on_its_rectangle(sample, pixels_apart=1.01):
    """Gives the labels that show."""
    assert sample["names"] == [str(label) for label in sample["labels"]]
    shown = set(np.unique(sample["classes"]).tolist()) - {0, 255}
    assert shown <= set(sample["labels"])
    for label, box, mask, ((x, y, is_visible),) in zip(
        sample["labels"], sample["boxes"], sample["masks"], sample["centres"], strict=True
    ):
        found = (sample["image"] == colour_of(label)).all(axis=-1)
        np.testing.assert_array_equal(mask, found)
        np.testing.assert_array_equal(sample["classes"] == label, found)
        if min(box[2:]) > 2:
            np.testing.assert_allclose(box_around(found), box, atol=pixels_apart)
            assert not is_visible or found[min(int(y), len(found) - 1), min(int(x), found.shape[1] - 1)]
    return shown
