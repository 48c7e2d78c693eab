"""LibriSpeech in batches of a fixed total of seconds, of which each rank decodes only its own rows.

python examples/speech_by_seconds.py [FOLDER or ARCHIVE.TAR.GZ]
"""

import io
import sys

import soundfile

from tfdata import Pipeline, audio

RATE, GLOBAL_SECONDS, RANKS = 16_000, 60, 2


def with_seconds(sample):
    return {**sample, "seconds": soundfile.info(io.BytesIO(sample["audio"])).duration}


clips = Pipeline.from_librispeech(sys.argv[1] if len(sys.argv) > 1 else "testdata/whistling")
clips.map(with_seconds).write_tfrecord("out/speech/train", shard_size="100MB", overwrite=True)

records = Pipeline.from_tfrecord("out/speech/train-*").shuffle(10_000).to_samples("auto")
for rank in range(RANKS):
    batches = (
        records.batch(max_total=GLOBAL_SECONDS, bucket_by="seconds")
        .distribute(rank, RANKS)
        .transform(audio.Decode(sample_rate=RATE, downmix=True), audio.WhisperLogMel(length=None))
    )
    for batch in batches.take(2).run(seed=7, epoch=0):
        print(f"rank {rank}:", batch["audio"].shape, f"{batch['seconds'].sum():.1f} s")
