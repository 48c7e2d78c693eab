"""The tests that compare with torchvision and timm. `.ci/check-vision` installs the two and runs them."""

from importlib.util import find_spec

if find_spec("torch") is None or find_spec("torchvision") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    import torch

    # The pictures are tiny, and more threads would only wait for one another.
    torch.set_num_threads(1)
    if torch.version.cuda is None and "+cpu" in torch.__version__:
        # PyPI's torchvision is built for CUDA, so beside this torch its compiled operators do not load. The
        # transforms need none of them, but the import expects these two to be declared.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
