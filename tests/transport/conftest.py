from functools import partial

import pytest

from fairseq_ot.transport import ipot_distance, kernels, sinkhorn_distance, sinkhorn_divergence


@pytest.fixture(params=["pytorch", "compiled"])
def path(request, monkeypatch):
    """Run the test on each CPU path. A kernel that was not built is a failure, not a skip."""
    monkeypatch.setenv("FAIRSEQ_OT_NO_KERNELS", "1" if request.param == "pytorch" else "0")
    expected = "the PyTorch path" if request.param == "pytorch" else "the compiled kernel"
    assert kernels.describe_backends()["cpu"].startswith(expected)
    return request.param


@pytest.fixture(
    params=[partial(ipot_distance, order_weight=0.1), sinkhorn_distance, sinkhorn_divergence],
    ids=["ipot", "sinkhorn", "divergence"],
)
def loss(request):
    return request.param
