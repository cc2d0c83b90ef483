"""What a step asks of the host and the device, which only the simulated device can count."""

import functools
import warnings

import pytest
import torch
from fairseq.data import Dictionary

from fairseq_ot.decoding import chunks
from fairseq_ot.graphs.capture import without_graphs
from fairseq_ot.patches.patch import stock_optimizers
from fairseq_ot.transport import ipot_distance, sinkhorn_divergence
from tests.device.cases import CASES, ON_CUDA, SIMULATED

if not SIMULATED:
    pytest.skip("test_simulated.py runs these", allow_module_level=True)

from tests.device.launches import ledgers, optimizer_launches, update_ledger, without_solving
from tests.device.simulator.ledger import counting

pytestmark = ON_CUDA


@functools.cache
@without_graphs()
def steps(name):
    """The ledgers of a step on sentences of 3 tokens, and of 4."""
    no_diagnostics = "--ot-diagnostics-interval 200" * ("diagnostics" in CASES[name][1])
    return ledgers(name, f"--dropout 0.1 {no_diagnostics}", (3, 4))


def launches_a_token(short, long):
    return long.launches.total() - short.launches.total()


@pytest.mark.parametrize("name", [name for name in CASES if "mle" not in name and name != "nat"])
def test_our_code_never_makes_the_host_wait(name):
    short, long = steps(name)
    assert not long.waits_in("fairseq_ot")
    if name != "general":
        assert long.waits.total() == short.waits.total(), "fairseq's code waits at each token"


def test_spelling_out_a_sentence_makes_the_host_wait_once():
    dictionary, text = Dictionary(), "a b <unk> c a"
    tokens = dictionary.encode_line(text).to("cuda")
    with counting() as ledger:
        assert dictionary.string(tokens) == text
    assert ledger.waits.total() == 1


@pytest.mark.parametrize("name", ["sfot-c", "share", "ss"])
def test_a_decoded_token_takes_fewer_launches_than_in_fairseqs_decoder(name):
    assert 0 < launches_a_token(*steps(name)) < 0.7 * launches_a_token(*steps("general"))


@pytest.mark.parametrize(("name", "rollouts"), [("sfot-c", 1), ("ss", 1), ("mixer", 2), ("spg", 1)])
def test_a_decoded_token_is_one_launch(name, rollouts):
    short, long = ledgers(name, "--dropout 0.1 --encoder-layers 1 --decoder-layers 1", (4, 5))
    assert launches_a_token(short, long) == rollouts and not long.waits


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_lstms_sample_adds_few_launches_to_each_token(dtype):
    ours, stock = (ledgers(name, "", (3, 4), dtype) for name in ("luong-sfot", "luong-mle"))
    assert launches_a_token(*ours) <= 1.3 * launches_a_token(*stock)


@pytest.mark.parametrize("name", ["sfot-c", "lexical-ot", "luong-sfot", "order-agnostic"])
def test_a_captured_update_takes_few_launches(name):
    launches = update_ledger(name).launches
    assert launches["graph"] == 1 and launches.total() <= 100, launches


@pytest.mark.parametrize(
    "loss",
    [ipot_distance, sinkhorn_divergence, functools.partial(sinkhorn_divergence, unbalanced=1)],
)
@without_solving
def test_a_long_loss_takes_few_launches_and_no_wait(loss):
    x, y = (
        torch.randn(2, n, 8, device="cuda", dtype=torch.half).requires_grad_() for n in (200, 40)
    )
    with counting() as ledger, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loss(x, y).sum().backward()
    assert ledger.launches["triton"] and ledger.launches.total() <= 60 and not ledger.waits


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        *((name, "mle") for name in ("tfot", "sd-hidden", "chunked", "rdrop", "lexical-ot")),
        ("order-agnostic", "nat"),
    ],
)
def test_without_a_rollout_a_criterion_adds_few_launches_at_any_length(name, stock):
    assert launches_a_token(*steps(name)) == 0
    assert steps(name)[0].launches.total() < 1.5 * steps(stock)[0].launches.total()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["chunked", "tfot"])
def test_each_further_chunk_of_the_output_layer_takes_few_launches_and_no_wait(
    name, dtype, monkeypatch
):
    """4,096 tokens and 40,000 words make five chunks."""
    (whole,) = ledgers(name, "", [5], dtype)
    monkeypatch.setattr(chunks, "_ELEMENTS", 1)
    monkeypatch.setattr(chunks, "_LEAST_TOKENS", 2)
    (in_five,) = ledgers(name, "", [5], dtype)
    added = in_five.launches.total() - whole.launches.total()
    assert 0 < added / 4 < 30 and in_five.waits == whole.waits


@pytest.mark.parametrize("precision", ["float32", "fp16", "bf16"])
def test_the_optimizer_takes_a_fraction_of_fairseqs_launches(precision):
    with stock_optimizers():
        stock = optimizer_launches(precision, "")
    assert optimizer_launches(precision, "") < stock / 6


def test_the_simulator_refuses_two_devices_and_counts_reads():
    tokens = torch.arange(4, device="cuda")
    with pytest.raises(RuntimeError, match="two devices"):
        tokens + torch.arange(4)
    with counting() as ledger:
        chosen = tokens > 1
        assert (ledger.launches.total(), ledger.waits.total()) == (1, 0)
        assert int(tokens.max()) == 3 and len(tokens[chosen]) == 2
    assert ledger.waits.total() == 2
