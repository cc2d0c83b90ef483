"""What a step asks of the host and the device, which only the simulated device can count."""

import functools

import pytest
import torch
from fairseq.data import Dictionary

from fairseq_ot.decoding import chunks
from fairseq_ot.decoding.rollout.transformer import compiled
from fairseq_ot.patches.patch import stock_optimizers
from tests.device.cases import CASES, ON_CUDA, SIMULATED

if not SIMULATED:
    pytest.skip("test_simulated.py runs these", allow_module_level=True)

from tests.device.launches import as_one_launch, ledgers, optimizer_launches
from tests.device.simulator.ledger import counting

pytestmark = ON_CUDA

# The unbalanced solver asks whether to stop. Packing an LSTM's input needs lengths on the host.
STATED_WAITS = {"unbalanced": {"unbalanced.py"}, "luong": {"attention_lstm.py"}}


@functools.cache
def steps(name):
    """The ledgers of a step on sentences of 3 tokens, and of 4."""
    no_diagnostics = "--ot-diagnostics-interval 200" * ("diagnostics" in CASES[name][1])
    return ledgers(name, f"--dropout 0.1 {no_diagnostics}", (3, 4))


def launches_a_token(short, long):
    return long.launches.total() - short.launches.total()


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("mle", "nat")])
def test_our_code_makes_the_host_wait_only_where_the_docs_say(name):
    short, long = steps(name)
    files = {place.partition(":")[0] for place, _ in long.waits_in("fairseq_ot")}
    assert files == STATED_WAITS.get(name, set()), long.waits
    if name not in (*STATED_WAITS, "general"):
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


def test_with_the_compiled_step_a_token_takes_as_many_launches_at_any_depth(monkeypatch):
    eager = launches_a_token(*steps("sfot-c"))
    monkeypatch.setenv(compiled.SWITCH, "1")
    monkeypatch.setattr(compiled, "_compile", lambda device: as_one_launch)
    shallow, deep = (
        launches_a_token(*ledgers("sfot-c", f"--dropout 0.1 --decoder-layers {layers}", (3, 4)))
        for layers in (1, 3)
    )
    assert 0 < shallow == deep < eager / 2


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
