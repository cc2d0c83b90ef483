"""A training step of every criterion on a CUDA device, against the same step on the CPU."""

import functools
from unittest import mock

import pytest
import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.utils import move_to_cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fairseq_ot.decoding import words
from fairseq_ot.decoding.rollout import loop
from fairseq_ot.graphs.capture import without_graphs
from tests.device.cases import CASES, ON_CUDA, SIMULATED, as_trained, toy_for
from tests.toy import assert_close

pytestmark = ON_CUDA

# The type of the weights, and the relative error allowed in the loss and its gradient.
PRECISIONS = {
    "float32": (torch.float32, 1e-3 if SIMULATED else 1e-2),  # cuDNN's LSTM uses TF32.
    "fp16": (torch.float16, 0.05),
    "amp": (torch.float32, 0.05),
    "bf16": (torch.bfloat16, 0.2),
}

# The simulator is slow, and other cases take these ones' paths in half precision.
_REPEATS = "mle nat tfot-c sfot sd-emb-src sd-emb-tgt sinkhorn-distance rdrop share source lm"
_REPEATS += " cmlm luong-mle"
FLOAT32_ONLY = _REPEATS.split() if SIMULATED else []
# bf16 takes fp16's paths, so there it is tried on one case of each kind.
BF16 = ("tfot", "sfot-c", "sd-hidden", "lexical-ot", "order-agnostic") if SIMULATED else CASES


class Chance(TorchFunctionMode):
    """Records what was drawn, or with `earlier` draws gives those again, on any device.

    Chosen tokens count as drawn: roundoff would now and then choose others.
    """

    FUNCTIONS = (
        *(torch.rand, torch.rand_like, torch.randint, torch.randint_like, torch.randperm),
        *(torch.searchsorted, torch.Tensor.argmax),
    )

    def __init__(self, earlier=None):
        super().__init__()
        self.draws, self._earlier = [], earlier

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in self.FUNCTIONS:
            if self._earlier is not None:
                result = self._earlier[len(self.draws)].to(result, copy=True)
            self.draws.append(result.clone())
        return result


def batch_for(toy):
    return as_trained(toy, toy.batch([0, 1]))


@functools.cache
def on_the_cpu(name):
    """It keeps finished sentences and padding as a GPU does, and so draws as much."""
    toy = toy_for(name)
    with (
        mock.patch.object(loop, "_reading_is_free", lambda _: False),
        mock.patch.object(words, "_skips_padding", lambda _: False),
        Chance() as chance,
    ):
        loss = toy.criterion(toy.model, batch_for(toy))[0]
    return loss.detach(), toy.gradients(loss), chance.draws


def step(toy, precision):
    toy.model.to("cuda", PRECISIONS[precision][0])
    with torch.autocast("cuda", enabled=precision == "amp"):
        return toy.criterion(toy.model, move_to_cuda(batch_for(toy)))[0]


def test_no_criterion_is_left_out():
    ours = {name for name, cls in CRITERION_REGISTRY.items() if "fairseq_ot." in cls.__module__}
    assert ours and ours <= {flags.split()[0] for _, flags in CASES.values()}


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "float32") for name in CASES]
    + [(name, half) for name in CASES for half in ("fp16", "amp") if name not in FLOAT32_ONLY]
    + [(name, "bf16") for name in BF16],
)
def test_a_step_equals_the_cpus(name, precision):
    (expected, gradient, draws), toy = on_the_cpu(name), toy_for(name)
    with Chance(draws), without_graphs():
        loss = step(toy, precision)
    assert loss.is_cuda
    assert_close(loss.cpu(), expected, PRECISIONS[precision][1])
    assert_close(toy.gradients(loss).cpu(), gradient, PRECISIONS[precision][1])


@pytest.mark.parametrize("asked", ["", "PREFERRED", "ENABLED"])
def test_a_criterion_keeps_cudnns_attention_off_unless_it_was_asked_for(asked, monkeypatch):
    monkeypatch.setenv(f"TORCH_CUDNN_SDPA_{asked}", "1")
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        toy_for("chunked")
        assert torch.backends.cuda.cudnn_sdp_enabled() == bool(asked)
