"""Launches and host waits, which only the simulated device can count, and proof that it bites."""

import inspect

import pytest
from fairseq.utils import move_to_cuda

from fairseq_ot.decoding.rollout import loop
from fairseq_ot.decoding.rollout.transformer import compiled
from fairseq_ot.decoding.states import run_model
from tests.device.cases import CASES, ON_CUDA, SIMULATED, toy_for

if not SIMULATED:
    pytest.skip("test_simulated.py runs these", allow_module_level=True)

from tests.device.launches import as_one_launch, ledgers
from tests.device.simulator.ledger import counting

pytestmark = ON_CUDA

# The depth and the dropout of transformer_iwslt_de_en. Widths change no count.
DEEP = "--decoder-layers 6 --encoder-layers 1 --dropout 0.3"
# The unbalanced solver asks whether to stop. Packing an LSTM's input needs lengths on the host.
STATED_WAITS = {"unbalanced": {"unbalanced.py"}, "luong": {"attention_lstm.py"}}


def growth(name, extra=DEEP):
    """The launches and the waits that one more token adds to a step."""
    short, long = ledgers(name, extra, (4, 5))
    return long.launches.total() - short.launches.total(), long.waits.total() - short.waits.total()


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("mle", "nat")])
def test_our_code_makes_the_host_wait_only_where_the_docs_say(name):
    no_diagnostics = "--ot-diagnostics-interval 200" * ("diagnostics" in CASES[name][1])
    (ledger,) = ledgers(name, f"--dropout 0.1 {no_diagnostics}", [3])
    files = {place.partition(":")[0] for place, _ in ledger.waits_in("fairseq_ot")}
    assert files == STATED_WAITS.get(name, set()), ledger.waits


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("sfot-c", 120),
        ("share", 120),
        ("ss", 120),
        ("mixer", 2 * 120),  # a sample and its greedy baseline
        ("spg", 120 + 130),  # and the rewards of all words
        ("straight-through", 500),  # and a backward pass through each step
    ],
)
def test_a_decoded_token_keeps_to_its_launches_and_waits_for_nothing(name, most):
    launches, waits = growth(name)
    assert most / 2 < launches <= most and waits == 0


def test_the_general_path_waits_at_each_token_in_fairseqs_decoder():
    assert growth("general", "")[1] == 1


def test_around_the_compiled_step_a_token_takes_at_most_30_launches(monkeypatch):
    monkeypatch.setenv(compiled.SWITCH, "1")
    monkeypatch.setattr(compiled, "_compile", lambda device: as_one_launch)
    launches, waits = growth("sfot-c")
    assert 0 < launches <= 30 and waits == 0


@pytest.mark.parametrize(
    ("name", "stock"),
    [("tfot", "mle"), ("sd-hidden", "mle"), ("rdrop", "mle"), ("order-agnostic", "nat")],
)
def test_without_a_rollout_a_criterion_adds_few_launches_at_any_length(name, stock):
    short, long = (each.launches.total() for each in ledgers(name, "", (3, 9)))
    (baseline,) = ledgers(stock, "", [3])
    assert short == long <= baseline.launches.total() + 200


def planted(right, wrong):
    """The ledger of a rollout with one mistake in the source of its module."""
    source = inspect.getsource(loop)
    assert source.count(right) == 1
    faulty = {"__name__": loop.__name__}
    exec(source.replace(right, wrong), faulty)
    toy = toy_for("mle")
    batch = move_to_cuda(toy.batch())
    forward = run_model(toy.model.cuda(), batch["net_input"])
    with counting() as ledger:
        faulty["roll_out"](forward, batch["target"].ne(1), lambda step: step.logits.argmax(1))
    return ledger


def test_a_planted_missing_device_is_caught():
    with pytest.raises(RuntimeError, match="two devices"):
        planted("torch.arange(width, device=lengths.device)", "torch.arange(width)")


def test_a_planted_read_is_counted():
    right = "else [width] * count"
    assert not planted(right, right).waits_in("fairseq_ot")
    assert planted(right, "else [int(lengths.max())] * count").waits_in("fairseq_ot")
