"""W5: from 12-second WAVs at 16 kHz to batches of normalised log-mel spectrograms, and to Kaldi's fbank."""

import functools
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench

RATE, SECONDS = 16_000, 12
CLIPS, BATCH, FBANK_CLIPS = 480, 32, 96
NFFT, WINDOW, STEP, MELS, CUTOFF_DB = 512, 400, 160, 80, -80.0
CORES = len(os.sched_getaffinity(0))


def main(bench: Bench) -> None:
    _write_input(bench.folder)
    sides = {
        "tfdata": tfdata_batches,
        "DALI, TFRecord": functools.partial(dali_batches, from_files=False, layout="ft"),
        "DALI, files": functools.partial(dali_batches, from_files=True, layout="ft"),
        "DALI, files, time first": functools.partial(dali_batches, from_files=True, layout="tf"),
    }
    title = f"W5: {CLIPS} WAVs of {SECONDS} s to log-mel batches of {BATCH}, on {CORES} cores"
    bench.compare(title, CLIPS * SECONDS, "s of audio", sides, _check)
    sides = {"tfdata": tfdata_fbank, "kaldi-native-fbank": native_fbank}
    title = f"W5: {FBANK_CLIPS} decoded clips of {SECONDS} s to Kaldi's {MELS} filter banks, on one core"
    bench.compare(title, FBANK_CLIPS * SECONDS, "s of audio", sides, _check_fbank)


def _write_input(folder: Path) -> None:
    """Swelling noise: the content changes no side's speed."""
    import soundfile

    from tfdata import Pipeline

    draws, time = np.random.default_rng(0), np.arange(RATE * SECONDS) / RATE
    samples = []
    for number in range(CLIPS):
        file = io.BytesIO()
        signal = draws.normal(0, 0.05, len(time)) * (1.1 + np.sin(draws.uniform(5, 30) * time))
        soundfile.write(file, signal, RATE, "PCM_16", format="WAV")
        (folder / f"{number:04d}.wav").write_bytes(file.getvalue())
        samples.append({"wav": file.getvalue()})
    Pipeline.from_samples(samples).to_examples().write_tfrecord(folder / "in.tfrecord")
    offsets = np.arange(CLIPS) * (size := (folder / "in.tfrecord").stat().st_size // CLIPS)
    (folder / "in.index").write_text("".join(f"{offset} {size}\n" for offset in offsets))


def _check(results: dict[str, Any]) -> None:
    ours = results["tfdata"]
    assert ours.shape == (CLIPS // BATCH, MELS, RATE * SECONDS // STEP + 1)
    for name, theirs in results.items():
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-3, err_msg=name)


def _consuming(batches: Callable[[], Iterable[Any]], last_clip: Callable[[Any], Any]) -> Callable[[], Any]:
    """The first run, which is not timed, keeps a clip of each batch; later ones only pull."""
    runs = iter(range(2**31))

    def run() -> Any:
        if next(runs):
            return sum(1 for _ in batches())
        return np.stack([np.array(last_clip(batch)) for batch in batches()])

    return run


def tfdata_batches(folder: Path) -> Callable[[], Any]:
    from tfdata import FeatureType, Pipeline, audio, tensor

    pipeline = (
        Pipeline.from_tfrecord(folder / "in.tfrecord")
        .to_samples({"wav": FeatureType.BYTES})
        .transform(
            audio.Decode(key="wav", downmix=True),
            audio.PreemphasisFilter(),
            audio.Spectrogram(NFFT, WINDOW, STEP),
            audio.MelFilterBank(MELS),
            audio.ToDecibels(CUTOFF_DB),
            tensor.Normalize(axes="T", key="audio"),
        )
        .batch(BATCH)
    )
    return _consuming(lambda: pipeline, lambda batch: batch["audio"][-1])


def dali_batches(folder: Path, from_files: bool, layout: str) -> Callable[[], Any]:
    """DALI's batches stay lists of clips: it is not asked to pad them into one array."""
    from nvidia.dali import Pipeline, fn, tfrecord

    pipeline = Pipeline(BATCH, num_threads=CORES, device_id=None, prefetch_queue_depth=2)
    with pipeline:
        if from_files:
            encoded, _ = fn.readers.file(files=sorted(map(str, folder.glob("*.wav"))))
        else:
            features = {"wav": tfrecord.FixedLenFeature((), tfrecord.string, "")}
            paths = {"path": str(folder / "in.tfrecord"), "index_path": str(folder / "in.index")}
            encoded = fn.readers.tfrecord(**paths, features=features)["wav"]
        signal = fn.preemphasis_filter(fn.decoders.audio(encoded, downmix=True)[0])
        power = fn.spectrogram(signal, nfft=NFFT, window_length=WINDOW, window_step=STEP, layout=layout)
        levels = fn.to_decibels(
            fn.mel_filter_bank(power, nfilter=MELS, sample_rate=RATE), cutoff_db=CUTOFF_DB
        )
        pipeline.set_outputs(fn.normalize(levels, axes=[layout.index("t")]))
    pipeline.build()
    return _consuming(
        lambda: (pipeline.run()[0] for _ in range(CLIPS // BATCH)),
        lambda batch: np.moveaxis(np.array(batch[BATCH - 1]), layout.index("t"), 1),
    )


def _check_fbank(results: dict[str, Any]) -> None:
    ours, theirs = results.values()
    assert ours.shape == theirs.shape and np.abs(ours - theirs).mean() < 1e-3


def _on_each_clip(folder: Path, features: Callable[[Any], Any]) -> Callable[[], Any]:
    """Both sides take float32 samples and give an array of (frames, bins), on the calling thread."""
    import soundfile

    clips = [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.glob("*.wav"))[:FBANK_CLIPS]]
    return _consuming(lambda: map(features, clips), lambda result: result)


def tfdata_fbank(folder: Path) -> Callable[[], Any]:
    from tfdata import audio

    return _on_each_clip(folder, audio.KaldiFbank(MELS, sample_rate=RATE))


def native_fbank(folder: Path) -> Callable[[], Any]:
    import kaldi_native_fbank as knf

    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, MELS

    def features(samples: Any) -> Any:
        bank = knf.OnlineFbank(options)
        # It takes the samples one by one, and from a memoryview faster than from a list or an array.
        bank.accept_waveform(RATE, memoryview(samples * 32768))
        bank.input_finished()
        return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])

    return _on_each_clip(folder, features)
