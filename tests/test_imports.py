import ast
import importlib.metadata
from pathlib import Path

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


@pytest.mark.parametrize(
    "name", ["", ".selection", ".transform", ".image", ".audio", ".tensor", ".layouts", ".extend"]
)
def test_every_public_name_exists_and_every_class_is_documented(name):
    module = importlib.import_module("tfdata" + name)
    public = [getattr(module, name) for name in module.__all__]
    assert public and [item for item in public if isinstance(item, type) and not item.__doc__] == []


def private_names_of_others(source):
    """The names with an underscore that a module imports, or reads from an object and never sets."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
    used = {node.attr for node in attributes} - own - {"_replace", "_asdict", "_fields", "_make", "_exit"}
    used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
    return sorted(name for name in used if name.startswith("_") and not name.endswith("__"))


def test_no_module_uses_the_private_names_of_another():
    assert private_names_of_others("from a import _b; c._d; self._e") == ["_b", "_d"]
    root = Path(__file__).parent.parent / "tfdata"
    users = {
        str(path.relative_to(root))
        for path in root.rglob("*.py")
        if private_names_of_others(path.read_text())
    }
    # These use private names of Numba, Lightning, Ray and gcsfs.
    assert users <= {
        "core/jit.py",
        "integrations/torch/trainers.py",
        "sinks/cluster.py",
        "storage/remote/gcs.py",
    }
