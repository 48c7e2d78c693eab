"""What holds for every operator of `image`, `tensor` and `audio`."""

import copy
import dataclasses
import pickle
from importlib import import_module

import numpy as np
import pytest

from tests.operators.case import Pictures, in_layout, levels
from tests.operators.shared import CASES, run
from tfdata.core import TFDataError, UsageError
from tfdata.kernels.requirements import check_primitive
from tfdata.operators.base import Augmentation, Decoder, Operator
from tfdata.operators.trace import Trace
from tfdata.transform import SampleTransformer


def each(condition=lambda case: True):
    return pytest.mark.parametrize("case", [case for case in CASES if condition(case)], ids=lambda c: c.name)


def takes_pictures(case):
    return isinstance(case.inputs, Pictures)


def gives_pictures(case):
    return takes_pictures(case) and case.dtype is not bytes


def result(operator, sample, seed=0):
    return run([operator], sample, seed=seed)[operator.target]


def changed(operator, **changes):
    """As `dataclasses.replace`, which cannot pass a container its operators."""
    settings = {field.name: getattr(operator, field.name) for field in dataclasses.fields(operator)} | changes
    held = settings.pop("operators", ())
    return type(operator)(*held if isinstance(held, tuple) else [held], **settings)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def as_hwc(sample, key):
    pixels = sample[key]
    return np.moveaxis(pixels, -3, -1) if sample.info_of(key).layout.endswith("CHW") else pixels


@pytest.mark.parametrize("family", ["image", "tensor", "audio"])
def test_has_a_case(family):
    module = import_module(f"tfdata.{family}")
    classes = {each for name in module.__all__ if isinstance(each := getattr(module, name), type)}
    operators = {each for each in classes if issubclass(each, Operator)}
    assert operators
    assert not operators - {type(case.operator) for case in CASES}


@each()
def test_gives_the_stated_dtype_and_leaves_its_input_alone(case):
    operator = case.operator
    for sample in case.samples:
        before = copy.deepcopy(dict(sample))
        after = run([operator], sample)
        value = after[operator.target]
        if case.dtype is bytes:
            assert {type(each) for each in (value if isinstance(value, list) else [value])} == {bytes}
        else:
            assert value.dtype == (case.dtype or np.asarray(sample[operator.key]).dtype)
            assert np.isfinite(value).all()
            layout = after.info_of(operator.target).layout
            assert layout is None or len(layout) == value.ndim
        np.testing.assert_equal(dict(sample), before)


@each()
def test_is_the_same_in_a_transformer_in_a_step_and_after_pickling(case):
    sample = case.samples[0]
    fused = run([pickle.loads(pickle.dumps(case.operator))], sample, seed=5)
    (plain,) = SampleTransformer([sample], case.operator, seed=5)
    np.testing.assert_equal(dict(plain), dict(fused))
    assert plain.info == fused.info


@each()
def test_depends_on_the_seed_only_if_it_says_that_it_is_random(case):
    sample = case.samples[0]
    results = {pickle.dumps(dict(run([case.operator], sample, seed=seed))) for seed in range(12)}
    assert (len(results) > 1) == case.operator.is_random


@each(lambda case: np.ndim(case.samples[0].get(case.operator.key)) > 0)
def test_takes_read_only_arrays_with_any_strides(case):
    key = case.operator.key
    for sample in case.samples[:4]:
        if isinstance(sample[key], np.ndarray):
            backwards = np.flip(np.asfortranarray(np.flip(sample[key])))
            backwards.flags.writeable = False
            found = result(case.operator, sample.with_entries(sample | {key: backwards}))
            expected = result(case.operator, sample)
            if case.dtype is bytes:
                assert found == expected
            else:
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@each(lambda case: case.operator.has_kernel and case.operator.key in case.samples[0])
def test_writes_to_out(case):
    operator, sample = case.operator, case.samples[0]
    elsewhere = changed(operator, out="elsewhere")
    if any(info.annotation for info in sample.info.values()):
        with pytest.raises(UsageError, match="cannot follow 'elsewhere' as well"):
            run([elsewhere], sample)
        return
    after = run([elsewhere], sample)
    assert_same(after["elsewhere"], result(operator, sample))
    if isinstance(operator, Decoder) or operator.gathers > 1:
        assert operator.key not in after
    else:
        assert_same(after[operator.key], sample[operator.key])


@each(lambda case: isinstance(case.operator, Augmentation))
def test_does_nothing_with_a_probability_of_zero(case):
    for sample in case.samples[:4]:
        assert_same(result(changed(case.operator, p=0), sample), sample[case.operator.key])


@each(lambda case: case.operator.has_kernel and case.operator.key in case.samples[0])
def test_names_a_missing_entry(case):
    sample = case.samples[0].copy()
    sample["unrelated"] = sample.pop(case.operator.key)
    with pytest.raises(TFDataError, match="unrelated") as caught:
        run([case.operator], sample)
    assert (caught.value.field, caught.value.stage) == (case.operator.key, type(case.operator).__name__)


@each()
def test_refuses_bad_arguments_by_name(case):
    nonsense = [
        {field.name: value} for field in dataclasses.fields(case.operator) for value in (object(), np.nan)
    ]
    for changes in nonsense + case.bad:
        with pytest.raises(UsageError) as caught:
            changed(case.operator, **changes)
            pytest.fail(f"{changes} was accepted")
        assert any(name in caught.value.reason for name in changes), changes
        assert caught.value.stage == type(case.operator).__name__


@each(gives_pictures)
def test_layouts_agree_and_frames_share_one_draw(case):
    operator = case.operator
    for channels in case.inputs.channels:
        expected = as_hwc(run([operator], case.inputs.sample(channels=channels)), operator.target)
        for layout in ("CHW", "FHWC", "FCHW"):
            after = run([operator], case.inputs.sample(channels=channels, layout=layout))
            asked = getattr(operator, "layout", None) or layout
            assert after.info_of(operator.target).layout == layout[:-3] + asked[-3:]
            assert_same(as_hwc(after, operator.target), in_layout(expected, layout[:-3] + "HWC"))


@each(lambda case: gives_pictures(case) and case.inputs.levels_apart is not None)
def test_dtypes_show_the_same_picture(case):
    for channels in case.inputs.channels:
        first, *others = (
            np.clip(levels(result(case.operator, case.inputs.sample(dtype, channels))), 0, 255)
            for dtype in case.inputs.dtypes
        )
        for other in others:
            np.testing.assert_allclose(other, first, rtol=0, atol=case.inputs.levels_apart + 0.01)


@each(lambda case: gives_pictures(case) and not case.inputs.entries)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_works_alone_on_an_array_and_on_a_batch(case, layout):
    operator, sample = case.operator, case.inputs.sample(layout=layout)
    others = {key: sample[key] for key in sample if key != operator.key}
    alone = operator(sample[operator.key], seed=3, **others)
    assert_same(alone, result(operator, sample, seed=3))
    batch = operator(
        np.stack([sample[operator.key]] * 12), seed=3, **{k: np.stack([v] * 12) for k, v in others.items()}
    )
    assert_same(batch[0], alone)
    assert (len({item.tobytes() for item in batch}) > 1) == operator.is_random


@each(takes_pictures)
def test_gives_a_result_or_a_clear_error_for_awkward_sizes(case):
    for size in [(1, 1), (1, 5000), (5000, 1), (2, 3), (7, 5)]:
        for channels in case.inputs.channels:
            try:
                value = result(case.operator, case.inputs.sample(channels=channels, size=size))
            except TFDataError as error:
                assert error.__cause__ is None, f"{size}: {error}"
            else:
                assert len(value) if case.dtype is bytes else value.size and np.isfinite(value).all()


@each()
def test_its_primitives_pass_the_checks_that_a_users_must(case, monkeypatch):
    def checked(trace, primitive, add=Trace.add):
        check_primitive(primitive, trace.shape, trace.dtype)
        add(trace, primitive)

    expected = [result(case.operator, sample) for sample in case.samples]
    monkeypatch.setattr(Trace, "add", checked)
    np.testing.assert_equal([result(case.operator, sample) for sample in case.samples], expected)
