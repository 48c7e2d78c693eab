"""Helper processes that draw the parameters of a GPU's images and plan its kernels.

That is some 60 µs of Python for each image, which under one GIL is less than the JPEG engines can take, and
would starve the training loop too. It needs only the files' headers, and gives the same plan in any process.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.errors import TFDataError
from tfdata.core.notes import collecting_notes, note_all
from tfdata.core.origin import Origin
from tfdata.core.sample import Sample, make_sample
from tfdata.image.decoders import Decode
from tfdata.kernels.cpu import CpuBackend
from tfdata.kernels.cuda.plan import Plan, make_plan
from tfdata.kernels.headers import jpeg_without_pixels
from tfdata.operators.steps import OperatorStep
from tfdata.operators.trace import encoded_bytes
from tfdata.stream.parallel import usable_cores
from tfdata.stream.processes import ProcessPool
from tfdata.transform.steps import ChunkContext, Stage

PROCESSES = 3
LEAST_RECORDS = 2048
LEAST_THREADS = 4
"""They start only once a run has seen this many records, on this many workers and cores."""
_MOST_SAMPLE_BYTES = 1 << 16
_PLAIN_TYPES = (int, float, str, bytes, list, tuple, np.ndarray, np.generic, type(None))

_Packed = tuple[dict[str, Any], tuple[Any, ...], Any]
"""A sample's entries, origin and info. Plain containers pickle several times as fast as classes."""


class Lowered(NamedTuple):
    results: list[Any]
    """The outcomes, which lack the values that the plan computes."""
    owners: list[int]
    entries: list[str]
    sources: list[Any]
    """For each program: which outcome and entry it is for, and what it starts from."""
    plan: Plan


class Helpers:
    def __init__(self, stages: Sequence[Stage]) -> None:
        operators = [stage.transformation for stage in stages]
        first = next((operator for operator in operators if operator.has_kernel), None)
        # A user's own operator might read more than the header, or count on running in the user's process.
        are_ours = all(type(operator).__module__.startswith("tfdata.") for operator in operators)
        self._key = first.key if isinstance(first, Decode) and are_ours else None
        self._stages = stages
        self._records = 0
        self._threads: set[int] = set()
        self._starter: threading.Thread | None = None
        self._lock = threading.Lock()
        self._pool: ProcessPool | None = None
        self.ready = threading.Event()

    def lower(self, outcomes: list[Any], context: ChunkContext) -> Lowered | None:
        """`None` where the caller should do the work itself."""
        key, slots = self._key, [slot for slot, outcome in enumerate(outcomes) if type(outcome) is Sample]
        if key is None or not slots:
            return None
        if self._pool is None or not self.ready.is_set():
            self._start_if_worthwhile(len(slots))
            return None
        packed = _packed([outcomes[slot] for slot in slots], key)
        if packed is None or len(slots) < sum(not isinstance(each, TFDataError | None) for each in outcomes):
            return None
        try:
            answers, owners, entries, plan, notes = self._pool((packed, context.seed, context.epoch))
        except TFDataError:
            self._key = None
            return None
        note_all(notes)
        results = list(outcomes)
        for slot, answer in zip(slots, answers):
            is_error = isinstance(answer, TFDataError)
            results[slot] = answer if is_error else make_sample(answer[0], outcomes[slot].origin, answer[1])
        owners = [slots[owner] for owner in owners]
        return Lowered(
            results, owners, entries, [encoded_bytes(outcomes[owner][key], key) for owner in owners], plan
        )

    def _start_if_worthwhile(self, records: int) -> None:
        with self._lock:
            self._records += records
            self._threads.add(threading.get_ident())
            is_busy = self._records >= LEAST_RECORDS and len(self._threads) >= LEAST_THREADS
            if (
                self._starter is None
                and self._key is not None
                and is_busy
                and usable_cores() >= LEAST_THREADS
            ):
                self._starter = threading.Thread(target=self._start, name="tfdata-helpers", daemon=True)
                self._starter.start()

    def _start(self) -> None:
        # Without helpers the run is only slower.
        with suppress(TFDataError, OSError):
            with self._lock:
                if self._key is None:
                    return
                self._pool = ProcessPool(partial(_helper, self._stages), PROCESSES)
            for _ in range(PROCESSES):
                self._pool(([], 0, 0))
            self.ready.set()

    def close(self) -> None:
        with self._lock:
            self._key = None
            if self._pool is not None:
                self._pool.close()


def _packed(samples: list[Sample], key: str) -> list[_Packed] | None:
    """The samples with only the headers of their JPEGs, if they are small and plain then."""
    packed: list[_Packed] = []
    for sample in samples:
        entries = dict(sample)
        if isinstance(encoded := entries.get(key), bytes | memoryview):
            entries[key] = jpeg_without_pixels(encoded)
        packed.append((entries, tuple(sample.origin), sample.info))
    kinds = set(map(type, chain.from_iterable(entries.values() for entries, _, _ in packed)))
    sizes = [
        len(value) if type(value) is bytes else getattr(value, "nbytes", 0) for value in packed[0][0].values()
    ]
    is_plain = all(issubclass(kind, _PLAIN_TYPES) for kind in kinds)
    return packed if is_plain and sum(sizes) <= _MOST_SAMPLE_BYTES else None


def _helper(stages: Sequence[Stage]) -> Callable[[Any], Any]:
    return partial(_lower, OperatorStep(stages, CpuBackend()))


def _lower(step: OperatorStep, request: tuple[list[_Packed], int, int]) -> tuple[Any, ...]:
    packed, seed, epoch = request
    samples = [make_sample(entries, Origin(*origin), info) for entries, origin, info in packed]
    notes: Counter[str] = Counter()
    with collecting_notes(notes):
        results, programs, owners = step.lower(samples, ChunkContext(seed, epoch))
    for program, owner in zip(programs, owners):
        results[owner][program.entry] = None
    answers = [each if isinstance(each, TFDataError) else (dict(each), each.info) for each in results]
    return answers, owners, [program.entry for program in programs], make_plan(programs), notes
