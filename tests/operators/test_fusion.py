"""A fused chain gives what its operators give one at a time, and does less work."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.image.files import assert_within, encoded
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import Pipeline, Sample, image
from tfdata.core.step import StepContext
from tfdata.kernels.cpu.backend import CpuBackend
from tfdata.operators.steps import OperatorStep, group_stages
from tfdata.transform import ID, SampleTransformer
from tfdata.transform.stages import name_stages

PHOTO = picture(131, 173)
NORMALIZE = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, "CHW")
TRAINING = [image.Decode(), image.RandomResizedCrop(48), image.Flip(0.5), NORMALIZE]
MOVES = [
    image.Flip(0.5, 0.5),
    image.Crop(),
    image.CenterCrop(40, fill=30),
    image.RandomResizedCrop((50, 70)),
    image.Resize(shorter=(30, 200)),
    image.Resize((45, 64), interpolation="nearest"),
    image.Resize(width=90, interpolation="lanczos"),
    image.Resize(shorter=(30, 200), interpolation="bicubic", rounding="floor"),
    image.ResizeOnnx(scale=0.8, mode="cubic", exclude_outside=True),
    image.Rotate(p=0.7),
    image.Convert(layout="CHW"),
    image.Convert(layout="HWC"),
]
FILES = [
    encoded(PHOTO, quality=96, orientation=orientation, **options)
    for orientation in (1, 3, 6, 7)
    for options in ({"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True})
] + [encoded(PHOTO, "PNG"), encoded(PHOTO[..., :1]), encoded(PHOTO, restart_marker_blocks=5)]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(FILES),
    st.sampled_from(
        [
            image.Decode(),
            image.Decode("GRAY"),
            image.Decode("BGR", layout="CHW"),
            image.Decode(max_size=100),
            image.DecodeSlice(),
        ]
    ),
    st.lists(st.sampled_from([*MOVES, image.Normalize(100, 2), image.Convert("float16")]), max_size=4).filter(
        lambda chain: sum(each not in MOVES for each in chain) < 2
    ),
    st.integers(0, 99),
)
def test_fused_equals_unfused(data, decoder, chain, seed):
    fused = run([decoder, *chain], {"image": data}, seed=seed)
    (plain,) = SampleTransformer([{"image": data}], decoder, *chain, seed=seed)
    assert fused.info == plain.info and fused["image"].dtype == plain["image"].dtype
    gains, _ = fused.info["image"].normalization or ([1], None)
    assert_within(fused["image"], plain["image"], 1.01 / gains[0])


def primitives(chain):
    step = OperatorStep(name_stages(chain, Counter()), CpuBackend())
    _, (program,), _ = step.lower([Sample(image=FILES[0])], StepContext())
    return program.primitives


@pytest.mark.parametrize(
    "chain",
    [
        TRAINING,
        [image.Decode(), image.Resize(shorter=64), image.CenterCrop(48), NORMALIZE],
        [
            image.Decode(),
            image.Resize(shorter=64, interpolation="bicubic"),
            image.CenterCrop(48),
            *TRAINING[2:],
        ],
    ],
)
def test_the_usual_chains_are_a_partial_decode_and_one_pass(chain):
    decode, resample = primitives(chain)
    assert decode.height * decode.width < 0.9 * 131 * 173
    assert resample.store.planar


def test_other_stages_and_other_entries_end_a_step():
    chain = [
        *TRAINING[:2],
        image.Boxes(),
        TRAINING[2],
        ID(),
        NORMALIZE,
        image.Flip(key="other"),
        image.Encode(),
    ]
    assert [len(group) for group in group_stages(name_stages(chain, Counter()))] == [4, 1, 1, 1, 1]


@pytest.mark.parametrize("workers", [1, 3])
def test_batches_equal_the_plain_chain_at_any_worker_count(workers):
    samples = [{"image": FILES[0]} for _ in range(8)]
    plan = Pipeline.from_samples(samples).transform(*TRAINING).batch(4)
    crops = set()
    for epoch in range(2):
        with plan.run(seed=7, epoch=epoch, workers=workers) as batches:
            found = np.concatenate([batch["image"] for batch in batches])
        plain = np.stack(
            [each["image"] for each in SampleTransformer(samples, *TRAINING, seed=7, epoch=epoch)]
        )
        assert_within(found, plain, 1 / 57)
        crops |= {crop.tobytes() for crop in found}
    assert len(crops) == 16
