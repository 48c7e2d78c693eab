"""The real trainers, on several ranks."""

import re
from importlib.util import find_spec

import pytest

torch = pytest.importorskip("torch")
from tests.integrations import ranks  # noqa: E402

pytestmark = pytest.mark.usefixtures("here")


def needing(*modules):
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {' and '.join(modules)}")


def test_training_that_stops_on_two_ranks_and_goes_on_with_three_ends_as_if_unbroken():
    model, optimizer = ranks.small_model()
    for batch in ranks.mixed_images().take(20).run(seed=7, epoch=0):
        ranks.take_a_step(model, optimizer, batch)
    first, second = ranks.on_ranks(2, ranks.training, 20, 9)
    assert first == second
    halfway = torch.load("checkpoint")["model"]
    ranks.on_ranks(3, ranks.training, 20, None, sharing=["torch._dynamo"])
    torch.testing.assert_close(torch.load("checkpoint")["model"], model.state_dict(), atol=1e-5, rtol=0)
    assert not torch.allclose(halfway["1.weight"], model[1].weight, atol=1e-3)


@needing("accelerate")
def test_the_ranks_of_accelerate_see_every_record():
    first, second = ranks.on_ranks(2, ranks.with_accelerate, sharing=["accelerate"])
    for name, (length, epochs) in first.items():
        assert length == 8, name
        for own, others in zip(epochs, second[name][1], strict=True):
            assert len(own) == 32 and sorted(own + others) == list(range(64)), name
        assert (epochs[0] != epochs[1]) == (name != "not prepared"), name


@needing("accelerate", "transformers")
def test_the_ranks_of_trainer_see_every_record_and_resume():
    found = ranks.on_ranks(2, ranks.with_trainer, sharing=["transformers.trainer"])
    (first, first_resumed), (second, second_resumed) = found
    assert sorted(first[:32] + second[:32]) == sorted(first[32:] + second[32:]) == list(range(64))
    assert first[:32] != first[32:]
    assert (first_resumed, second_resumed) == (first[44:], second[44:])


@needing("lightning", "torchdata")
def test_lightning_resumes_exactly_on_every_rank():
    found = ranks.on_ranks(2, ranks.with_lightning, sharing=["lightning", "torch._dynamo"])
    for name in found[0]:
        for unbroken, resumed in (each[name] for each in found):
            assert len(unbroken) == 12 and unbroken[:4] != unbroken[4:8], name
            for checkpoint, batches in resumed.items():
                assert batches == unbroken[int(re.sub(r"\D", "", checkpoint)) :], (name, checkpoint)
        first_epoch = [n for each in found for batch in each[name][0][:4] for n in batch]
        assert len(set(first_epoch)) == 32 or name.startswith("by steps"), name
