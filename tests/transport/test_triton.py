"""The Triton path, as far as it can be tested without a GPU."""

import json
import os
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_ot.transport import kernels, reference, sinkhorn_divergence
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.losses import transport_loss
from fairseq_ot.transport.problem import Ipot, Sinkhorn
from tests.transport.support import ragged_batch, with_gradients

if sys.platform != "linux":
    pytest.skip("Triton is made for Linux only", allow_module_level=True)

from triton.runtime.interpreter import InterpreterBuilder

from fairseq_ot.transport.kernels import gpu

HERE = Path(__file__).parent
MOST_OPERATORS = 60


def run(program, *arguments, **environment):
    command = [sys.executable, HERE / program, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def triton_on(monkeypatch):
    """Send a kind of device to the Triton path, with no choice remembered before or after."""
    monkeypatch.setattr(kernels, "_given_up", {})
    caches = kernels._load_triton, kernels._checked_triton
    for cache in caches:
        cache.cache_clear()
    yield lambda kind: monkeypatch.setattr(kernels, "_TRITON_DEVICES", (kind,))
    for cache in caches:
        cache.cache_clear()


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(InterpreterBuilder, "get_int1_ty"), reason="this Triton cannot interpret booleans"
)
def test_the_kernels_match_the_pytorch_path_under_the_interpreter():
    assert "... ok" in run("gpu_checks.py", "-v", "Kernels", TRITON_INTERPRET="1").stderr


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_kernels_on_a_gpu():
    assert "skipped" not in run("gpu_checks.py", TRITON_INTERPRET="0").stderr


@pytest.mark.slow
def test_the_kernels_compile_ahead_of_time_and_spill_little(tmp_path):
    """With this environment's Triton. scripts/check_triton.sh tries the others, and every card."""
    most_spilled = {"ipot/cosine/128/80": 256, "sinkhorn/cosine/128/90": 768}
    most_spilled |= {"sinkhorn/euclidean/32/70": 256, "ipot/given/64/75": 256}
    most_spilled |= {"unbalanced/cosine/w256/90": 512}
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = run("compile_ahead.py", *most_spilled, **variables)
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [report["kernel"] for report in reports] == list(most_spilled)
    for report in reports:
        assert report["spilled"] <= most_spilled[report["kernel"]], report
        assert report["shared"] <= 48 * 1024  # what every CUDA device offers


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    "method", [Ipot(0.5, 5, 0.1), Ipot(0.5, 5000, 0.1), Sinkhorn(1e-3, 1e-6, debias=True)]
)
def test_a_loss_is_one_launch_few_operators_and_no_host_read(
    monkeypatch, triton_on, method, dtype, cost
):
    """Forward and backward, views included. Meta tensors hold no data, so a read would raise."""
    triton_on("meta")
    monkeypatch.setattr(kernels, "find_fault", lambda *_: None)
    monkeypatch.setattr(gpu, "loss_kernel", kernel := mock.MagicMock())
    x, y, *masks = (tensor.to("meta") for tensor in ragged_batch([9, 20], [30, 4], dtype=dtype))
    sides, upstream = (x.requires_grad_(), y.requires_grad_()), torch.ones(2, device="meta")
    with Operators() as operators:
        value, converged = transport_loss(x, y, *masks, cost, method)
        gradients = torch.autograd.grad(value, sides, upstream)
    assert kernel.__getitem__.return_value.call_count == 1
    assert len(operators.seen) <= MOST_OPERATORS - 3  # the public functions add three, to warn
    assert [gradient.shape for gradient in gradients] == [x.shape, y.shape]
    with pytest.raises(RuntimeError, match="meta"):
        bool(converged.all())


def wrong_value(*arguments):
    value, error = reference.loss(*arguments)
    return value + 0.01, error


def wrong_gradient(*arguments):
    value, error = reference.loss(*arguments)
    return 2 * value - value.detach(), error


def no_compiler(*_):
    raise RuntimeError("Failed to find\nC compiler")


@pytest.mark.parametrize(
    ("broken", "words"),
    [(wrong_value, "off by"), (wrong_gradient, "off by 100"), (no_compiler, "find C compiler")],
)
def test_a_kernel_that_fails_its_self_check_is_warned_of_and_not_used(
    monkeypatch, triton_on, broken, words
):
    batch = ragged_batch([4], [6])
    expected = with_gradients(sinkhorn_divergence, *batch)
    triton_on("cpu")
    monkeypatch.setattr(gpu, "loss", kernel := mock.Mock(wraps=broken))
    with pytest.warns(RuntimeWarning, match=words) as caught:
        for _ in range(2):
            torch.testing.assert_close(with_gradients(sinkhorn_divergence, *batch), expected)
        sinkhorn_divergence(*ragged_batch([40], [6]), cost="euclidean")  # another kernel
    (warning,) = caught
    printed = warnings.formatwarning(warning.message, warning.category, warning.filename, 0)
    assert kernel.call_count == printed.count("\n") == 1


def test_a_card_older_than_triton_supports_is_not_tried(monkeypatch, triton_on):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    monkeypatch.setattr(kernels, "find_fault", lambda *_: pytest.fail("it would abort"))
    with pytest.warns(RuntimeWarning, match="compute capability 7.0"):
        found = kernels.backend_for(
            torch.device("cuda"), torch.float32, (4, 8, 8), None, Ipot(1, 1)
        )
    assert found is reference


def test_only_the_widest_inputs_and_float64_take_the_pytorch_path(monkeypatch, triton_on):
    triton_on("cuda")
    monkeypatch.setattr(kernels, "find_fault", lambda *_: None)
    choose = partial(kernels.backend_for, torch.device("cuda"), cost="cosine", method=Ipot(1, 1))
    assert choose(torch.float32, (4, 128, 128)) is gpu
    assert choose(torch.float32, (4, 50_000, 4096)) is gpu
    assert choose(torch.float32, (4, 3, 4097)) is reference
    assert choose(torch.float64, (4, 8, 8)) is reference


def test_the_description_of_cuda_names_the_path_or_the_fault(monkeypatch, triton_on):
    def described():
        kernels._load_triton.cache_clear()
        kernels._checked_triton.cache_clear()
        return kernels.describe_backends()["cuda"]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in described()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    monkeypatch.setattr(kernels, "find_fault", lambda *_: None)
    assert described().startswith("Triton kernels")
    monkeypatch.setattr(
        kernels, "find_fault", lambda *a: None if a[-1].method == "ipot" else "wrong"
    )
    assert "failed its self-check (wrong)" in described()
    monkeypatch.setitem(sys.modules, gpu.__name__, None)
    assert "install the version of triton" in described()
