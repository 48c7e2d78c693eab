"""`tfdata compile`, and runs that start with nothing compiled."""

import io
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import simplejpeg

from tests.gpu.test_decoding import FOR_THE_GPU, flipped_bits, mutations
from tests.oracles import in_new_process
from tfdata import Pipeline, Skip, TFDataError, image
from tfdata.core.aside import WAIT_VARIABLE
from tfdata.formats.tfrecord import compiled
from tfdata.kernels.cpu import jpeg

FRAMING = """
import tfdata.formats.tfrecord.framing_kernel as kernel
kernel.find_records(b"")
kernel.find_records(b"")
kernel.copy_together(kernel.np.zeros(0, int), kernel.np.zeros(1, int))
print(sum(kernel._find_records.stats.cache_hits.values()))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "cache"


def test_it_leaves_no_kernel_for_an_operator_a_parser_or_a_writer_to_compile(here):
    code = """
        import contextlib, gc, io
        import numba
        import tfdata.cli
        from tests.gpu.test_decoding import JPEG
        from tests.operators.shared import CASES, run
        from tfdata import Pipeline, image

        def signatures():
            kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
            ours = [each for each in kernels if each.py_func.__module__.startswith("tfdata")]
            return {f"{each.py_func.__name__}{signature}" for each in ours for signature in each.signatures}

        with contextlib.redirect_stdout(io.StringIO()) as said:
            status = tfdata.cli.run(["compile"])
        before = signatures()
        for case in CASES:
            for sample in case.samples:
                run([case.operator], sample)
            if hasattr(case.inputs, "sample"):
                run([case.operator], case.inputs.sample(size=(90, 120)))
        image.Decode()(JPEG)
        rows = [{"n": n, "jpg": JPEG if n < 200 else b""} for n in range(60_000)]
        Pipeline.from_samples(rows).to_examples(infer=True).write_tfrecord("a", shards=2)
        records = Pipeline.from_tfrecord("a-*")
        records.to_samples("auto").to_examples().write_tfrecord("b")
        list(records.shuffle().to_samples({"n": "int64"}).batch(1000).run(epoch=0))
        tfdata.infer_types("a-*")
        result = status, said.getvalue(), len(before), sorted(signatures() - before)
    """
    status, said, count, later = in_new_process(code)
    assert (status, later) == (0, []) and count > 25
    assert "images: " in said and "The kernels are in " in said


@pytest.mark.parametrize("text", ["H100", "9", "9.0.1", ""])
def test_a_gpu_that_is_no_capability_is_refused(cli, text):
    assert "such as 9.0" in cli("compile", "--gpu", text, status=2).err


def test_it_fails_where_nothing_can_be_kept(here, monkeypatch):
    (here / "file").write_text("")
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(here / "file" / "below"))
    done = subprocess.run([sys.executable, "-m", "tfdata", "compile"], capture_output=True, text=True)
    assert done.returncode == 1 and "set NUMBA_CACHE_DIR" in done.stderr


def test_a_terminal_is_told_once_and_only_when_something_is_compiled(cache):
    def said_on_a_terminal():
        ours, theirs = pty.openpty()
        subprocess.run([sys.executable, "-c", FRAMING], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
        os.write(theirs, b"end")
        said = os.read(ours, 4096).decode()
        os.close(ours), os.close(theirs)
        return said

    first = said_on_a_terminal()
    assert first.count("compiling kernels") == 1 and "tfdata compile" in first
    assert said_on_a_terminal() == "end"


def test_a_log_is_not_told_and_a_cache_that_cannot_be_written_still_serves(cache):
    def run(opening=""):
        done = subprocess.run([sys.executable, "-c", opening + FRAMING], capture_output=True, text=True)
        return done.stdout.strip(), done.stderr

    assert run() == ("0", "")
    # Permissions do not stop root, as which the tests may run.
    assert run(
        "import tempfile\ndef refuse(**_): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    ) == ("1", "")


def test_the_first_images_do_not_wait_for_the_decoder_and_later_ones_get_it(cache, monkeypatch):
    monkeypatch.delenv(WAIT_VARIABLE)
    code = """
        import psutil
        from tests.gpu.test_decoding import JPEG
        from tfdata import image
        from tfdata.kernels.cpu import jpeg
        first = image.Decode()(JPEG)
        at_first = len(jpeg._decode.signatures), len(psutil.Process().children())
        jpeg.DECODER.wait()
        same = bool((image.Decode()(JPEG) == first).all())
        result = at_first, same, sum(jpeg._decode.stats.cache_hits.values()), len(psutil.Process().children())
    """
    assert in_new_process(code) == ((0, 1), True, 1, 0)


def test_the_compiling_process_ends_with_the_program(cache, monkeypatch):
    monkeypatch.delenv(WAIT_VARIABLE)
    code = """
        import psutil
        import atexit
        from tfdata.kernels.cpu import jpeg
        atexit._clear()  # As when it is killed.
        result = jpeg.DECODER.is_ready(), psutil.Process().children()[0].pid
    """
    is_ready, child = in_new_process(code)
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(child).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    assert not is_ready and not list(cache.rglob("*._decode-*"))


def test_a_fork_goes_on_without_the_kernel_and_a_frozen_program_is_not_started_again(cache, monkeypatch):
    monkeypatch.delenv(WAIT_VARIABLE)
    code = """
        import os
        from tfdata.formats.tfrecord.compiled import READING
        from tfdata.kernels.cpu.jpeg import DECODER
        DECODER.is_ready()
        if not os.fork():
            os._exit(DECODER.is_ready())
        sys.frozen = True
        result = os.wait()[1], READING.is_ready()
    """
    assert in_new_process(code) == (0, True)


def test_no_kernel_is_looked_for_in_the_working_folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    code = "from tfdata.core.kernel_cache import folders; result = [each.is_absolute() for each in folders()]"
    assert in_new_process(code) == [True]


def never_ready():
    return SimpleNamespace(is_ready=lambda: False, wait=lambda: None)


@pytest.mark.parametrize("name", ["444", "420", "grey", "restart unevenly", "quality 100", "noise"])
def test_damaged_files_give_the_same_while_libjpeg_stands_in(name, monkeypatch):
    def outcomes():
        found = []
        for seed, file in enumerate(files):
            try:
                found.append(image.DecodeRandomCrop(max_pixels=10**6)(file, seed=seed).tobytes())
            except TFDataError as error:
                found.append(str(error))
        return found

    whole = FOR_THE_GPU[name]
    files = [whole, *mutations(whole, 150), *flipped_bits(whole, 400)]
    expected = outcomes()
    monkeypatch.setattr(jpeg, "DECODER", never_ready())
    assert [n for n, (a, b) in enumerate(zip(outcomes(), expected)) if a != b] == []
    assert {type(each) for each in expected} == {bytes, str}


def test_batches_and_errors_are_the_same_while_protobuf_stands_in(tmp_path, monkeypatch):
    def everything():
        with plan.run(epoch=0, on_error=(skip := Skip())) as run:
            batches = [{name: repr(value) for name, value in batch.items()} for batch in run]
        return batches, list(map(str, skip.errors))

    file = simplejpeg.encode_jpeg(np.full((20, 20, 3), 9, np.uint8))
    rows = [
        {"jpg": file, "cls": n, "w": n / 7, "ids": [n] * (n % 3 + 1), "__key__": f"k{n}"} for n in range(40)
    ]
    Pipeline.from_samples(rows).to_examples(infer=True).write_tfrecord(tmp_path / "a")
    data = bytearray((tmp_path / "a").read_bytes())
    data[999] ^= 1
    types = {"jpg": "bytes", "cls": "int64", "w": "float32", "ids": "int64_list", "__key__": "text"}
    monkeypatch.setattr("tfdata.plan.rewrites.WORTH_COMPILING", 0)
    plan = Pipeline.from_tfrecord(io.BytesIO(data)).shuffle().to_samples(types)
    plan = plan.transform(image.Decode(key="jpg")).batch(8)
    expected = everything()
    monkeypatch.setattr(compiled, "READING", never_ready())
    monkeypatch.setattr("tfdata.formats.tfrecord.column_kernel.parse_block", None)
    assert everything() == expected and len(expected[1]) == 1
