"""Programs that are run by a release, to record fixtures, and by the tests. They use public names only.

Each runs in a folder that holds `in/`. Add to them, but never change one: its fixture belongs to it.
"""

import numpy as np

from tfdata import FeatureType, Field, Pipeline, Sample, Skip, audio, cli, image, selection, tensor, transform
from tfdata.operators import Choice, Entry, LogUniform, Normal, Uniform

_VALUES_KEPT = 12


def summary(value):
    """JSON of a record or a batch. An array gives its shape, its dtype and some evenly spaced values."""
    if isinstance(value, dict):
        return {name: summary(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        places = np.linspace(0, value.size - 1, min(value.size, _VALUES_KEPT)).astype(int)
        values = [round(each, 4) for each in value.ravel()[places].tolist()]
        return {"shape": list(value.shape), "dtype": value.dtype.name, "values": values}
    if isinstance(value, list):
        return list(map(summary, value))
    if isinstance(value, bytes):
        return value.decode() if value.isascii() else "<bytes>"
    return value


def pictures():
    return Pipeline.from_tar("in/pictures-*.tar")


def numbers():
    return Pipeline.from_tfrecord("in/numbers.tfrecord")


def training():
    return (
        pictures()
        .shuffle(4, interleave=2)
        .transform(
            image.Decode(key="png"),
            image.RandomResizedCrop(8),
            image.Flip(horizontal=0.5),
            image.Brightness(Uniform(0.6, 1.4)),
            image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW", dtype="float32"),
        )
        .batch(2)
    )


def weighed(sample, random):
    return {**sample, "weight": random.uniform()}


def twice(example):
    example.add_int64("id", 2 * example.get_int64("id"))
    return example


TYPES = {
    "id": Field(FeatureType.INT64, dtype="int32"),
    "cls": FeatureType.TEXT,
    "absent": Field(FeatureType.FLOAT32_LIST, shape=(None, 2), default=np.zeros((1, 2), np.float32)),
}

PLANS = {
    "images": training,
    "audio": lambda: (
        Pipeline.from_tar("in/sounds.tar")
        .shuffle()
        .transform(
            audio.Decode(key="wav"),
            audio.Gain(Normal(0, 3)),
            audio.AddNoise((10, 20)),
            audio.Spectrogram(64, 64, 32),
            audio.MelFilterBank(8),
            audio.ToDecibels(),
            audio.TimeMask(5),
        )
        .batch(2, bucket_by="audio", bucket_batches=3)
    ),
    "boxes": lambda: (
        Pipeline.from_coco("in/coco.json")
        .shuffle()
        .transform(image.Decode(), image.Boxes(format="xywh"), image.Flip(0.5, 0.5), image.Resize((8, 8)))
        .batch(2)
    ),
    "folder": lambda: Pipeline.from_folder("in/classes").shuffle(4).shard(1, 2, even=True).batch(2),
    "manifest": lambda: Pipeline.from_manifest("in/list.csv", file_columns={"image": "path"}).shuffle(),
    "zip": lambda: Pipeline.from_zip("in/pictures.zip").shard(0, 2, by="record").filter_empty(),
    "librispeech": lambda: Pipeline.from_librispeech("in/speech").shuffle().take(5),
    "split": lambda: pictures().split({"train": 0.7, "val": 0.3})["train"].shuffle(),
    "list": lambda: Pipeline.from_samples([{"n": n} for n in range(9)]).shuffle().batch(2, last_batch="fill"),
    "batch options": lambda: (
        numbers()
        .shard(1, 2)
        .to_samples(TYPES)
        .batch(2, last_batch="fill", pad_last_batch=False, stick_to_shard=False, shard_size=7, pad="absent")
    ),
    "samples": lambda: pictures().transform(
        transform.ID(),
        transform.Rename("label", ["class", "cls"], keep=True),
        transform.SampleF(weighed, random=True),
        transform.SampleSelections(
            selection.ByKey("weight"),
            selection.ByPrefix("__"),
            selection.BySuffix("bel"),
            selection.BySubstring("ls"),
            selection.ByKeyValue("png", b""),
            selection.BySampleF(list),
        ),
    ),
    "examples": lambda: (
        numbers()
        .transform(transform.ExampleF(twice), transform.ExampleSelections(selection.ByExampleF(list)))
        .to_samples()
        .to_examples({"id": "int64"}, infer=True)
        .to_samples({"id": "int64"})
    ),
}


def torch_dataset():
    from tfdata.integrations.torch import IterableDataset

    return IterableDataset(training(), seed=7, rank=1, world_size=2)


def torch_workers():
    """Each of two DataLoader workers saves its state after a batch, or goes on from the one it is given."""
    import torch.utils.data

    class Saving(torch.utils.data.IterableDataset):
        states = None

        def __iter__(self):
            dataset = torch_dataset()
            if self.states is not None:
                dataset.load_state_dict(self.states[torch.utils.data.get_worker_info().id])
            for batch in dataset:
                yield summary(batch), dataset.state_dict()

    return torch.utils.data.DataLoader(Saving(), None, num_workers=2, collate_fn=list)


def _sample(key, value, layout=None, **entries):
    sample = Sample({key: value, **entries})
    sample.describe(key, layout=layout, sample_rate=16_000 if key == "audio" else None)
    return sample


def operator_plans():
    """A plan of two records for each operator, by a name such as "image.Flip"."""
    y, x, channel = np.mgrid[:20, :24, :3]
    pixels = (20 + 5 * y + 3 * x + 30 * channel * (x > y)).astype(np.uint8)
    waveform = np.sin(np.arange(3000) ** 1.5 / 200).astype(np.float32) * np.hanning(3000).astype(np.float32)
    power = (1 + y[..., 0] * x[..., 0]).astype(np.float32)[:17]
    extra = {
        "other": pixels[::-1].copy(),
        "gain": 1.2,
        "boxes": [[0.1, 0.1, 0.8, 0.9]],
        "keypoints": [[5, 6]],
    }
    picture = _sample("image", pixels, "HWC", mask=pixels[..., 0] // 64, **extra)
    with open("in/classes/cat/00.jpg", "rb") as jpeg, open("in/speech/1/2/1-2-0000.wav", "rb") as wav:
        files = {"image": jpeg.read(), "audio": wav.read(), "raw": pixels.tobytes()}
    groups = [
        (picture, [
            image.Blend("other"), image.Blur(), image.Boxes(normalized=True), image.Brightness(Entry("gain")),
            image.CenterCrop(8), image.ColorTemp(), image.ColorTwist(), image.Contrast(LogUniform(0.5, 2)),
            image.Convert("float32", "CHW"), image.Crop(), image.CropFixed((8, 9), x_fraction=(0, 1)),
            image.CropMirrorNormalize(8, 100, 50, mirror=0.5), image.CropResize(8),
            image.CropRoi((3, 4, 9, 8)),
            image.Encode("png"), image.Exposure(), image.FishEye(), image.Flip(0.5, 0.5, p=0.9), image.Fog(),
            image.Gamma(Choice([0.5, 2, 3])), image.Hue(), image.Jitter(), image.Keypoints(),
            image.LensCorrection(), image.Masks(), image.Normalize(100, 50), image.Phase("other"),
            image.Pixelate(), image.Rain(), image.RandomCrop(), image.RandomResizedCrop(8, out="small"),
            image.Resize(shorter=(8, 16)), image.ResizeCropMirror(8, mirror=0.5),
            image.ResizeMirrorNormalize(shorter=8, mean=100, std=50, mirror=0.5), image.ResizeOnnx((8, 9)),
            image.Rotate(), image.Saturation(), image.Snow(), image.SnpNoise(), image.Vignette(),
            image.WarpAffine(), tensor.Copy(), tensor.Nop(), tensor.NormalDistribution(), tensor.Normalize(),
            tensor.Reshape((-1, 3)), tensor.Slice((1, Uniform(0, 9)), (3, 2)),
            tensor.TensorAddTensor("other"),
            tensor.TensorMulScalar((-3, 3)), tensor.Transpose((2, 0, 1)), tensor.UniformDistribution(),
        ]),
        (image.Boxes(normalized=True).transform_sample(picture), [image.SsdRandomCrop()]),
        (_sample("image", np.stack([pixels, pixels // 2]), "FHWC"), [tensor.SequenceRearrange((1, 0, 1))]),
        (_sample("image", np.stack([pixels, pixels // 2]), "DHWC"), [
            tensor.FlipVoxel(0.5, 0.5, 0.5), tensor.SliceVoxel((1, 2, 0, 4, 9, 2)),
        ]),
        (Sample(files), [
            image.Decode(), image.DecodeRandomCrop(), image.DecodeSlice(), image.Reencode(8),
            image.DecodeRaw((20, 24), key="raw", out="raw"), audio.Decode(),
        ]),
        (_sample("audio", waveform), [
            audio.AddNoise(), audio.Encode(), audio.Gain(), audio.NonsilentRegion(-20, window_length=64),
            audio.PreemphasisFilter((0.9, 1.0)), audio.Resample(speed=Choice([0.9, 1.1])),
            audio.Spectrogram(64, 64, 32), audio.Trim(-20, window_length=64),
            audio.WhisperLogMel(length=3200),
        ]),
        (_sample("audio", power, "FT"), [
            audio.FrequencyMask(8), audio.MFCC(5), audio.MelFilterBank(4), audio.TimeMask(10),
            audio.ToDecibels(),
        ]),
    ]  # fmt: skip
    return {
        f"{type(operator).__module__.split('.')[1]}.{type(operator).__name__}": (
            Pipeline.from_samples([sample] * 2).transform(operator),
            getattr(operator, "target", "image"),
        )
        for sample, operators in groups
        for operator in operators
    }


def _command(line):
    def convert(output, resume):
        arguments = ["convert", *line.split(), "-o", f"{output}/data", "--shards", "3"]
        if cli.run([*arguments, *["--resume"] * resume]):
            raise RuntimeError("the command has failed")

    return convert


def _replacing(output, resume):
    if not resume:
        numbers().take(3).write_tfrecord(f"{output}/data")
    plan = numbers().shuffle()
    plan.write_tfrecord(f"{output}/data", shard_size=300, compression="gzip", overwrite=True, resume=resume)


CONVERSIONS = {
    "skipping": _command("in/pictures-*.tar --type cls=int64 --on-error skip --index"),
    "retyping": _command("in/numbers.tfrecord --type cls=int64 --rename n=id --select __key__,n,cls"),
    "resizing": _command("in/classes --resize 8 --check-media --shuffle --seed 3"),
    "imagenet": _command("in/classes --layout imagenet"),
    "detection": _command("in/coco.json --layout detection"),
    "tfds": _command("in/list.csv --file-column image=path --layout tfds"),
    "tars": lambda output, resume: (
        pictures()
        .shuffle()
        .write_tar(
            f"{output}/data", shards=3, split="last", name_template="{name}-{index}.tar", resume=resume
        )
    ),
    "operators": lambda output, resume: (
        pictures()
        .transform(image.Decode(key="png"), image.RandomCrop(), tensor.UniformDistribution())
        .write_tfrecord(f"{output}/data", shards=3, seed=5, epoch=1, on_error=Skip(), resume=resume)
    ),
    "replacing": _replacing,
    "function": lambda output, resume: (
        numbers()
        .transform(transform.ExampleF(twice))
        .write_tfrecord(f"{output}/data", shards=3, resume=resume)
    ),
}
"""Each writes into the folder `output`."""
