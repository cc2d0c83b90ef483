"""Faults that a real CUDA graph would have, planted to show that the simulated one has them too."""

import pytest
import torch

from tests.device.cases import SIMULATED

if not SIMULATED:
    pytest.skip("test_simulated.py runs these", allow_module_level=True)

from tests.device.simulator.graphs import STATE
from tests.device.simulator.ledger import counting


def captured(function, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool):
        result = function()
    return graph, result


def ones(*shape):
    return torch.ones(*shape, device="cuda")


def test_a_capture_computes_nothing_and_a_replay_is_one_launch_on_the_present_numbers():
    x, total = ones(3), ones(3)
    graph, doubled = captured(lambda: (total.add_(x), 2 * x)[1])
    assert total.tolist() == [1] * 3 and doubled.isnan().all()
    x.fill_(5)
    with counting() as ledger:
        graph.replay()
    assert (total.tolist(), doubled.tolist()) == ([6] * 3, [10] * 3)
    assert ledger.launches.total() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: torch.tensor([1.0, 2.0], device="cuda"),
        lambda x: torch.cuda.synchronize(),
    ],
)
def test_a_host_wait_spoils_the_capture_and_the_generator(function, monkeypatch):
    monkeypatch.setattr(STATE, "generator_is_stuck", False)
    x = ones(3)
    with pytest.raises(RuntimeError, match="previous error during capture"):
        captured(lambda: function(x))
    with pytest.raises(RuntimeError, match="offset increment"):
        torch.rand_like(x)


def test_a_capture_takes_no_replay_and_no_copy_from_the_host():
    x = ones(3)
    inner, _ = captured(x.neg_)
    for function in inner.replay, lambda: x.copy_(torch.zeros(3), non_blocking=True):
        with pytest.raises(RuntimeError, match="captur"):
            captured(function)


def test_numbers_and_the_hosts_draws_are_baked_in_and_the_devices_draws_are_not():
    """As a loss scale or a λ would be, unless it is a tensor on the device."""
    x, scales = ones(1), [4.0, ones(1)]
    graph, results = captured(
        lambda: (x * scales[0], x * torch.rand(()), x * scales[1], torch.rand_like(x))
    )
    graph.replay()
    before = [each.item() for each in results]
    scales[0] = scales[1].fill_(8).item()
    graph.replay()
    assert [a == b.item() for a, b in zip(before, results, strict=True)] == [1, 1, 0, 0]


def test_a_tensor_that_was_replaced_is_read_at_its_old_address():
    """As a weight would be, or a mask or a table of positions that has grown."""
    held = {"mask": ones(2)}
    graph, result = captured(lambda: held["mask"] * 1)
    old, held["mask"] = held["mask"], ones(2) * 7
    graph.replay()
    assert result.tolist() == [1, 1]
    del old
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


def test_a_cast_that_autocast_had_cached_is_freed_under_the_graph():
    layer, x = torch.nn.Linear(2, 2).to("cuda"), ones(1, 2)
    with torch.autocast("cuda"):
        layer(x)
        graph, _ = captured(lambda: layer(x))
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


def test_a_graph_overwrites_the_results_of_another_in_its_pool():
    x, pool = ones(1), torch.cuda.graph_pool_handle()
    (first, result), (second, _) = (captured(lambda: x + 1, pool) for _ in range(2))
    first.replay()
    assert result.item() == 2
    second.replay()
    assert result.isnan().item()


def test_a_replay_sets_no_gradient_that_was_cleared():
    weight = ones(2).requires_grad_()
    graph, _ = captured(lambda: weight.sum().backward())
    weight.grad = None
    graph.replay()
    assert weight.grad is None
