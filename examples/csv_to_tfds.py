"""A CSV that names image files to a folder that TensorFlow Datasets loads.

Afterwards, `tfds.builder_from_directory("out/shapes/1.0.0").as_dataset(split="train")` reads it.
"""

from tfdata import Pipeline, layouts

# A cell is text unless its column has a type. "image" gets the bytes of the file that "path" names.
rows = Pipeline.from_manifest(
    "testdata/shapes.csv", file_columns={"image": "path"}, types={"corners": "int64", "weight": "float32"}
)
reports = layouts.write_tfds(rows.split({"train": 0.75, "test": 0.25}), "out/shapes", overwrite=True)
for split, report in reports.items():
    print(f"{split}: {report}")

sample = Pipeline.from_tfds("out/shapes", "test")[0]
print(sample["path"], sample["corners"], sample["weight"], f"{len(sample['image']):,} bytes")
