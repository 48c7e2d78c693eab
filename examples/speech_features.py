"""From FLAC files to a TFRecord of log-mel features, and from there to masked batches of like length.

Usage: python examples/speech_features.py [TAR]    where each sample of TAR has a `flac` and a `txt`
"""

import sys

from tfdata import FeatureType, Field, Pipeline, audio, tensor

SOURCE = sys.argv[1] if len(sys.argv) > 1 else "testdata/tunes.tar"
TYPES = {"audio": Field(FeatureType.FLOAT32_LIST, shape=(80, None)), "txt": FeatureType.TEXT}

# What is the same in every epoch is computed once.
features = Pipeline.from_tar(SOURCE).transform(
    audio.Decode(key="flac", sample_rate=16_000, downmix=True),
    audio.Trim(),
    audio.PreemphasisFilter(),
    audio.Spectrogram(nfft=512, window_length=400, window_step=160),
    audio.MelFilterBank(80),
    audio.ToDecibels(cutoff_db=-80),
    tensor.Normalize(axes="T", key="audio"),
)
print(features.to_examples(TYPES).write_tfrecord("features.tfrecord", overwrite=True))

train = (
    Pipeline.from_tfrecord("features.tfrecord")
    .shuffle(1_000)
    .to_samples(TYPES)
    .transform(audio.FrequencyMask(27, count=2), audio.TimeMask(100, count=2, max_fraction=0.2))
    .batch(4, bucket_by="audio")
)
for epoch in range(2):
    with train.run(seed=7, epoch=epoch) as batches:
        for batch in batches:
            print(f"epoch {epoch}: {batch['audio'].shape}, frames {batch['audio__length'].tolist()}")
