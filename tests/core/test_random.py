import numpy as np
from scipy import stats

from tfdata import Random
from tfdata.core.origin import Origin
from tfdata.core.random import stage_key


def test_the_stream_is_splitmix64():
    # The reference generator's published outputs for this seed.
    random = Random(1234567)
    assert [random.bits() for _ in range(3)] == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_draws_are_pinned_because_users_experiments_depend_on_them():
    random = Random.for_record(stage_key(7, 3, "Flip", 0), Origin(1, 2, 0))
    assert (random.integer(0, 999), random.permutation(6).tolist()) == (998, [3, 0, 2, 1, 5, 4])


def test_each_part_of_the_counter_matters_but_the_path_does_not():
    def first(seed=0, epoch=0, name="A", nth=0, origin=(0, 0, 0)):
        return Random.for_record(stage_key(seed, epoch, name, nth), Origin(*origin)).bits()

    changes = [
        {"seed": 1},
        {"epoch": 1},
        {"name": "B"},
        {"nth": 1},
        *({"origin": o} for o in np.eye(3, dtype=int).tolist()),
    ]
    assert len({first(), *(first(**change) for change in changes)}) == 8
    assert first(origin=(0, 0, 0, "moved.tar")) == first()


def test_neighbouring_records_draw_uniformly_and_independently():
    randoms = [Random.for_record(stage_key(0, 0, "A"), Origin(n % 4, n // 4)) for n in range(4000)]
    uniform, normal = np.array([(random.uniform(), random.normal()) for random in randoms]).T
    assert stats.kstest(uniform, "uniform").pvalue > 0.01 and stats.kstest(normal, "norm").pvalue > 0.01
    assert abs(np.corrcoef(uniform[:-1], uniform[1:])[0, 1]) < 0.05
