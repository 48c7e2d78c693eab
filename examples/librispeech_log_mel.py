"""LibriSpeech to records of Whisper's log-mel features, computed once, and from those to batches.

python examples/librispeech_log_mel.py [FOLDER or ARCHIVE.TAR.GZ]
"""

import sys

from tfdata import FeatureType, Field, Pipeline, audio

corpus = sys.argv[1] if len(sys.argv) > 1 else "testdata/whistling"

# Any number of frames, stored as raw float32.
TYPES = {"audio": Field(FeatureType.BYTES, shape=(80, None), dtype="float32"), "text": FeatureType.TEXT}

report = (
    Pipeline.from_librispeech(corpus)
    .transform(audio.Decode(sample_rate=16_000, downmix=True), audio.WhisperLogMel(length=None))
    .to_examples(TYPES)
    .write_tfrecord("out/log_mel/train", shard_size="100MB", overwrite=True)
)
print(report)

for batch in Pipeline.from_tfrecord("out/log_mel/train-*").to_samples(TYPES).batch(2).take(2):
    print(batch["audio"].shape, "frames:", batch["audio__length"], batch["text"])
