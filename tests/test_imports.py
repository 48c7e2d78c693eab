import importlib.metadata

import pytest

from tests.oracles import in_new_process

HEAVY = ["numba", "cv2", "scipy", "cupy", "ray", "torch", "tensorflow", "tfrecord", "pyarrow"]


def test_importing_the_package_loads_nothing_until_it_is_used():
    code = "import tfdata; result = 'numpy' in sys.modules, tfdata.__version__"
    assert in_new_process(code) == (False, importlib.metadata.version("tfdata"))


def test_a_plain_conversion_loads_no_heavy_library(testdata, here):
    code = f"""
        import tfdata.cli
        status = tfdata.cli.run(["convert", arguments[0], *"-o out --type cls=int64 --rename a=jpg".split()])
        result = status, [name for name in {HEAVY} if name in sys.modules]
    """
    assert in_new_process(code, testdata / "shapes.tar") == (0, [])


@pytest.mark.parametrize("name", ["", ".selection", ".transform", ".image", ".audio", ".tensor", ".layouts"])
def test_every_public_name_exists_and_every_class_is_documented(name):
    module = importlib.import_module("tfdata" + name)
    public = [getattr(module, name) for name in module.__all__]
    assert public and [item for item in public if isinstance(item, type) and not item.__doc__] == []
