"""Every criterion with a toy that it suits, for a real or a simulated CUDA device."""

import contextlib
import functools
import re
import sys
from unittest import mock

import pytest
import torch
from fairseq.trainer import Trainer

from fairseq_ot.graphs import capture
from tests.toy import (
    BASELINES,
    DISTRIBUTIONS,
    LEXICAL,
    MLE,
    TRANSFORMER,
    VARIANTS,
    build,
    configure,
    train_flags,
)

SIMULATED = "tests.device.simulator" in sys.modules
ON_CUDA = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    # Triton's interpreter computes in NumPy, which warns of the infinities in masked lanes.
    pytest.mark.filterwarnings("ignore::RuntimeWarning:(triton|numpy)"),
    pytest.mark.filterwarnings("error:transport on"),
]

_PARALLEL = TRANSFORMER.replace("--arch transformer", "--task translation_lev")
NAT = f"{_PARALLEL} --arch nonautoregressive_transformer --noise full_mask"
CMLM = f"{_PARALLEL} --arch cmlm_transformer --noise random_mask"
_WITH_TRANSFORMER = {
    "mle": MLE,
    "chunked": "chunked_cross_entropy",
    **VARIANTS,
    **DISTRIBUTIONS,
    **BASELINES,
    **LEXICAL,
    "share": "sfot --ot-rollout-share 0.5 --ot-reduction token --ot-reference-share 0.3",
    "straight-through": "sfot --ot-straight-through",
    "general": "sfot --decoder-layerdrop 1e-9",
    "source": "tfot --ot-source-weight 0.1 --ot-cost euclidean",
    "identity": "sinkhorn_divergence --ot-plan identity",
    "unbalanced": "sinkhorn_divergence --ot-unbalanced 0.5 --ot-center",
}
CASES = {
    **{name: ("transformer", flags) for name, flags in _WITH_TRANSFORMER.items()},
    "lstm": ("lstm", "sfot"),
    "luong": ("luong", "sfot --ot-straight-through"),
    "luong-mle": ("luong", MLE),
    "luong-sfot": ("luong", "sfot"),
    "lm": ("transformer_lm", "sfot"),
    "nat": (NAT, "nat_loss"),
    "order-agnostic": (NAT, "order_agnostic --ot-floor 0.001"),
    "nat-tfot": (NAT, "tfot --ot-center --ot-reduction token"),
    "cmlm": (CMLM, "order_agnostic --ot-floor 0 --glancing 0.5 --ot-start-update 0"),
    "glancing": (f"{NAT} --src-embedding-copy", "order_agnostic --ot-floor 0 --glancing 0.5"),
}


def toy_for(name, extra=""):
    """The interpreter takes milliseconds for each iteration of a kernel, so there are few."""
    model, flags = CASES[name]
    solves_by_ipot = flags.split()[0] in ("tfot", "sfot", "consistency", "order_agnostic")
    if solves_by_ipot and "identity" not in flags:
        flags += " --ot-iterations 2"
    return build(model, flags, extra)


@contextlib.contextmanager
def falling_back(words):
    """The block gives up its graphs once, in a line with these words."""
    with mock.patch.object(capture.logger, "warning") as warning:
        yield
    ((form, *values),) = (call.args for call in warning.call_args_list)
    assert re.search(words, line := form % tuple(values)) and "\n" not in line


def as_trained(toy, batch):
    """With what the task's own training step adds to a batch."""
    if hasattr(toy.task, "inject_noise"):
        batch["prev_target"] = toy.task.inject_noise(batch["target"])
    return batch


@functools.cache
def _settings(precision, extra):
    half = "" if precision == "float32" else f"--{precision} --fp16-init-scale 4"
    flags = train_flags("transformer", MLE, f"--optimizer adam --lr 1e-3 {half} {extra}")
    return configure([*(flag for flag in flags if flag != "--cpu"), "--distributed-world-size=1"])


def trainer_for(toy, precision, extra=""):
    """fairseq's own, with Adam. It moves the toy to the device."""
    return Trainer(_settings(precision, extra), toy.task, toy.model, toy.criterion)
