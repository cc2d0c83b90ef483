"""The multi-tensor update against fairseq's own, through its trainer on a CUDA device."""

import copy

import pytest
import torch

from fairseq_ot.patches.patch import stock_optimizers
from tests.device.cases import ON_CUDA, as_trained, toy_for, trainer_for

pytestmark = ON_CUDA

ADAM = "--adam-eps 1e-3 --weight-decay 0.1 --clip-norm 0.5 --lr 1e-2"  # so that each of them shows


def update(trainer, toy):
    return trainer.train_step([as_trained(toy, toy.batch([0, 1]))])


def start(precision):
    toy = toy_for("mle", "--encoder-layers 1")  # more tensors than Adam takes at a time
    toy.model.unused = torch.nn.Parameter(torch.ones(3))
    return trainer_for(toy, precision, ADAM), toy


def state_of(trainer):
    """On the host, and without the settings."""
    optimizer = trainer.optimizer.state_dict()["state"]
    moments = [
        {name: value.cpu() if torch.is_tensor(value) else value for name, value in each.items()}
        for _, each in sorted(optimizer.items())
    ]
    return [weight.detach().float().cpu() for weight in trainer.model.parameters()], moments


@pytest.mark.parametrize("precision", ["float32", "fp16", "amp", "bf16"])
def test_it_continues_from_fairseqs_state_as_fairseq_does(precision):
    with stock_optimizers():
        theirs, toy = start(precision)
        update(theirs, toy)
    ours, _ = start(precision)
    ours.model.load_state_dict(theirs.model.state_dict())
    ours.optimizer.load_state_dict(copy.deepcopy(theirs.optimizer.state_dict()))
    ours.set_num_updates(1)
    if precision in ("fp16", "bf16"):
        masters = (each.optimizer.fp32_optimizer.params for each in (ours, theirs))
        for mine, other in zip(*masters, strict=True):
            mine.data.copy_(other.data)
    before = state_of(ours)[0]

    update(ours, toy)
    with stock_optimizers():
        update(theirs, toy)
    (weights, moments), (expected_weights, expected_moments) = state_of(ours), state_of(theirs)
    torch.testing.assert_close(moments, expected_moments, rtol=1e-3, atol=1e-7)
    moved, expected = (
        torch.cat([(new - old).flatten() for new, old in zip(each, before, strict=True)])
        for each in (weights, expected_weights)
    )
    assert expected.abs().max() > 1e-3 and (moved - expected).norm() < 1e-2 * expected.norm()


def test_its_first_update_equals_fairseqs():
    ours, toy = start("float32")
    found = update(ours, toy)
    with stock_optimizers():
        theirs, toy = start("float32")
        assert update(theirs, toy)["loss"] == pytest.approx(found["loss"])
    torch.testing.assert_close(state_of(ours), state_of(theirs), rtol=1e-3, atol=1e-6)
