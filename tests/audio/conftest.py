import numpy as np
import pytest
import soundfile

from tests.audio.signals import babble


@pytest.fixture(params=["speech", "generated"])
def clips(request):
    """Three clips at 16 kHz: LibriSpeech utterances, or tones between stretches of silence."""
    if request.param == "generated":
        return [np.pad(babble(9000 + 777 * n, seed=n), (3000 * n, 4000)) for n in range(3)]
    paths = sorted((request.getfixturevalue("public_data") / "speech").iterdir())
    return [soundfile.read(path, dtype="float32")[0] for path in paths]


@pytest.fixture(scope="session")
def librosa():
    return pytest.importorskip("librosa")


@pytest.fixture(scope="session")
def dali():
    """`dali(build, arrays)` gives, for each array, the results of `build(fn, input)` on DALI's CPU."""
    package = pytest.importorskip("nvidia.dali")

    def run(build, arrays, layout=None):
        pipeline = package.Pipeline(len(arrays), num_threads=1, device_id=None, prefetch_queue_depth=1)
        with pipeline:
            outputs = build(package.fn, package.fn.external_source(lambda: arrays, layout=layout))
            pipeline.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
        columns = [[np.array(item) for item in column] for column in pipeline.run()]
        return columns[0] if len(columns) == 1 else list(zip(*columns))

    return run
