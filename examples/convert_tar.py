"""Converts a tar to TFRecord with plain readers, and reads it back. Run it from the repository's root."""

from tfdata import FeatureType, TarReader, TFRecordReader, TFRecordWriter
from tfdata.selection import ByKey
from tfdata.transform import Rename, SampleSelections, SamplesToTFExample, SampleTransformer

samples = SampleTransformer(
    TarReader("testdata/shapes.tar"),
    Rename("image", ["jpg", "jpeg", "png"]),
    SampleSelections(ByKey("__key__"), ByKey("image"), ByKey("cls")),
)
with TFRecordWriter("out/shapes.tfrecord", overwrite=True) as writer:
    writer.write_all(SamplesToTFExample(samples, {"cls": FeatureType.INT64}))

for example in TFRecordReader("out/shapes.tfrecord"):
    print(example.key, example.get_int64("cls"), example.get_image("image").shape)
