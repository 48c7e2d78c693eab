"""The same objects as VOC and as YOLO, and what every source must be able to do."""

import pickle

import numpy as np

from tests.datasets import picture
from tfdata import Pipeline
from tfdata.extend import check_resume

PICTURE = picture(size=(40, 20))


def voc_object(name="cat", box=(5, 3, 14, 10), more=""):
    edges = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object><name>{name}</name><bndbox>{edges}</bndbox>{more}</object>"


def voc_xml(*objects, file="other.jpg", size=(40, 20)):
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file}</filename>{sides}{''.join(objects)}</annotation>"


def as_voc_and_yolo(document, read_image):
    """The files of both, from a COCO document whose categories count from 1."""
    names = [each["name"] for each in document["categories"]]
    voc, yolo = {}, {"classes.txt": "\n".join(names)}
    for image in document["images"]:
        stem, size = image["file_name"].removesuffix(".jpg"), (image["width"], image["height"])
        elements, lines = [], ""
        for each in (each for each in document["annotations"] if each["image_id"] == image["id"]):
            (x, y, width, height), label = each["bbox"], each["category_id"] - 1
            elements.append(
                voc_object(names[label], np.rint([x + 1, y + 1, x + width, y + height]).astype(int))
            )
            fractions = np.divide([x + width / 2, y + height / 2, width, height], size * 2)
            lines += f"{label} {' '.join(f'{value:.6f}' for value in fractions)}\n"
        voc[f"JPEGImages/{stem}.jpg"] = yolo[f"images/{stem}.jpg"] = read_image(image["file_name"])
        voc[f"Annotations/{stem}.xml"], yolo[f"labels/{stem}.txt"] = voc_xml(*elements, size=size), lines
    return voc, yolo


def check_whole_source(pipeline, folder):
    """It shards, shuffles, splits, resumes, travels to another process, converts and previews."""
    samples = list(pipeline)
    by_key = {sample.key: sample for sample in samples}
    assert len(by_key) == len(samples) == len(pipeline) > 2
    shares = [sample for rank in range(2) for sample in pipeline.shard(rank, 2).shuffle().run(workers=2)]
    parts = [sample for part in pipeline.split({"a": 0.5, "b": 0.5}).values() for sample in part]
    for found in (shares, parts, list(pickle.loads(pickle.dumps(pipeline)))):
        assert len(found) == len(samples)
        np.testing.assert_equal(
            {sample.key: dict(sample) for sample in found}, {k: dict(v) for k, v in by_key.items()}
        )
    assert check_resume(pipeline.shuffle()) >= len(samples)
    for _ in range(2):
        pipeline.write_tfrecord(folder / "out/all", shards=2, resume=True)
    stored = list(Pipeline.from_tfrecord(folder / "out/all-*").to_samples("auto"))
    assert [sorted(sample) for sample in stored] == [sorted(sample) for sample in samples]
    assert pipeline.preview(None, tile_size=32).width > 32
