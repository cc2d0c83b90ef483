"""The captured update inside fairseq's trainer, against the same trainer without graphs."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from fairseq.criterions import CRITERION_REGISTRY

from fairseq_ot.graphs import update
from fairseq_ot.graphs.batches import Shape
from tests.device.cases import CASES, ON_CUDA, SIMULATED, falling_back, toy_for, trainer_for
from tests.toy import assert_close

pytestmark = ON_CUDA

SHALLOW = "--encoder-layers 1 --decoder-layers 1"
# In the shape below, each has spare rows and columns.
BATCHES = [range(3), range(7, 9), range(12, 15), range(4, 6), range(16, 19)]
TOLERANCES = {"float32": 1e-3 if SIMULATED else 1e-2, "fp16": 0.05, "amp": 0.05, "bf16": 0.2}


@pytest.fixture(autouse=True)
def one_shape(monkeypatch):
    monkeypatch.setattr(update, "BY_DEFAULT", True)
    monkeypatch.setattr(Shape, "holding", lambda sample, longest: Shape(4, 10, 10))


class Run:
    """Updates at a rate of 0 would hide stale weights, and Adam would magnify roundoff."""

    def __init__(self, name, extra="", precision="float32", training=""):
        self.toy = toy_for(name, f"{SHALLOW * (name != 'lm')} {extra}")
        self.trainer = trainer_for(self.toy, precision, f"--adam-eps 1 --lr 0.1 {training}")
        self.trainer.reset_dummy_batch(self.toy.batch(range(2)))
        self.start, self.logs = self.weights(), []

    def weights(self):
        return torch.cat([p.detach().flatten().cpu().double() for p in self.toy.model.parameters()])

    def train(self, *updates):
        for batches in updates:
            batches = batches if isinstance(batches, list) else [batches]
            samples = [self.toy.batch(rows) if rows else {} for rows in batches]
            logs = self.trainer.train_step(samples)
            self.logs.append(logs and {key: float(value) for key, value in logs.items()})
        return self

    @property
    def graphs(self):
        return self.toy.criterion.updates._graphs

    def assert_as(self, other, tolerance):
        assert_close(self.weights() - self.start, other.weights() - other.start, tolerance)
        for ours, theirs in zip(self.logs, other.logs, strict=True):
            assert ours == pytest.approx(theirs, rel=tolerance, abs=2e-3)


def assert_as_eager(name, extra="", precision="float32", training="", updates=BATCHES[:4]):
    runs = [
        Run(name, f"{extra} {flag}", precision, training).train(*updates)
        for flag in ("--cuda-graphs", "--no-cuda-graphs")
    ]
    runs[0].assert_as(runs[1], TOLERANCES[precision])
    assert runs[1].toy.criterion.updates is None
    assert any(each.is_checked for each in runs[0].graphs.values())
    return runs[0]


GREEDY = "--ot-temperature 0 --ot-weight 3"
# Flags under which nothing is left to chance, since padding moves the random numbers.
WITHOUT_CHANCE = {
    "chunked": "--report-accuracy --sentence-avg",
    "tfot-c": GREEDY,
    "sfot-c": f"{GREEDY} --ot-center",
    "luong-sfot": GREEDY,
    "lm": GREEDY,
    "sd-hidden": "--ot-weight 3 --ot-center --ot-epsilon 2 --ot-no-debias",
    "lexical-ot": "--share-all-embeddings --ot-tolerance 1e-2",
    "spg": "--spg-drop 0",
    "order-agnostic": "--ot-start-update 0",
    "nat-tfot": "--ot-weight 3",
}
if not SIMULATED:
    WITHOUT_CHANCE |= {"unbalanced": "--ot-weight 3", "luong": GREEDY, "tfot": ""}


@pytest.mark.parametrize("name", WITHOUT_CHANCE)
def test_padding_and_replaying_change_no_update_and_no_log(name):
    assert_as_eager(name, WITHOUT_CHANCE[name], updates=BATCHES[:3])


WITH_CHANCE = "ss", "raml", "mixer", "spg", "share", "rdrop", "teacher", "cmlm"
WITH_CHANCE += ("sfot-c", "luong-sfot", "consistency", "straight-through") * (not SIMULATED)


@pytest.mark.parametrize("name", WITH_CHANCE)
def test_under_dropout_a_replay_is_the_uncaptured_pass(name, monkeypatch):
    """So a run stays exact whichever graphs it has: after a resume, or past their bound."""
    extra = (
        "--dropout 0.2 --ot-diagnostics-interval 0" if name == "consistency" else "--dropout 0.2"
    )
    extra += " --mixer-interval 1" * (name == "mixer")
    replayed = Run(name, extra).train(*BATCHES[:3])
    monkeypatch.setattr(update, "MOST_GRAPHS", 0)
    uncaptured = Run(name, extra).train(*BATCHES[:3])
    assert [each.is_checked for each in replayed.graphs.values()] == [True]
    assert not uncaptured.graphs
    replayed.assert_as(uncaptured, 0 if SIMULATED else 1e-4)
    assert replayed.weights().isfinite().all()


def test_no_criterion_is_left_out():
    tried = {CASES[name][1].split()[0] for name in (*WITHOUT_CHANCE, *WITH_CHANCE)}
    ours = {name for name, cls in CRITERION_REGISTRY.items() if "fairseq_ot." in cls.__module__}
    assert ours <= tried


@pytest.mark.parametrize("precision", ["fp16", "amp", "bf16"])
def test_micro_batches_a_dummy_batch_and_a_moving_loss_scale(precision):
    updates = [BATCHES[:2], [BATCHES[2], None, BATCHES[3]], BATCHES[3:]]
    run = assert_as_eager("tfot", "--ot-weight 3", precision, "--fp16-scale-window 1", updates)
    if precision == "fp16":
        assert run.trainer.optimizer.scaler.loss_scale == 32


def test_a_delayed_fading_term_with_diagnostics():
    flags = "--ot-weight 9 --ot-start-update 1 --ot-fade-updates 5 --ot-diagnostics-interval 4"
    run = assert_as_eager("tfot", flags, updates=BATCHES + BATCHES[:2])
    assert [each.is_checked for each in run.graphs.values()] == [True, True]


def test_a_rate_of_sampling_that_grows(monkeypatch):
    flags = "--ss-schedule linear --ss-rate 1 --ss-updates 4"
    replayed = Run("ss", flags).train(*BATCHES)
    monkeypatch.setattr(update, "MOST_GRAPHS", 0)
    replayed.assert_as(Run("ss", flags).train(*BATCHES), 1e-4)


def test_validation_and_a_longer_batch_between_replays_move_nothing_that_a_graph_reads():
    runs = [Run("chunked", flag) for flag in ("--cuda-graphs", "--no-cuda-graphs")]
    for run in runs:
        run.train(*BATCHES[:2]).trainer.valid_step(run.toy.batch(range(6)))
        decoder = run.toy.model.decoder
        decoder.buffered_future_mask(torch.zeros(30, device="cuda"))
        decoder.embed_positions(torch.full((1, 1100), 5, device="cuda"))
        run.train(*BATCHES[2:4])
    runs[0].assert_as(runs[1], TOLERANCES["float32"])


def test_graphs_of_several_shapes_share_their_memory_up_to_a_bound(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(update, "MOST_GRAPHS", 2)
    run = assert_as_eager("chunked", updates=[[range(2), range(9), range(4)]] * 3)
    assert len(run.graphs) == 2


def test_an_overflow_is_skipped_and_leaves_the_check_for_later():
    runs = [Run("chunked", flag, "fp16") for flag in ("--cuda-graphs", "--no-cuda-graphs")]
    for run in runs:
        scaler = run.train(BATCHES[0]).trainer.optimizer.scaler
        scaler.loss_scale = 2.0**40
        assert run.train(BATCHES[1]).logs.pop() is None
        scaler.loss_scale = 4
        run.train(*BATCHES[2:])
    runs[0].assert_as(runs[1], TOLERANCES["fp16"])


def waiting(criterion, loss):
    return loss * (1 + 0 * loss.item())


def baking_in(criterion, loss):
    return loss * (1 + criterion.num_updates)


def running_out(criterion, loss):
    if criterion.held is not None and criterion.num_updates == 1:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    return loss


@pytest.mark.parametrize(
    ("change", "words"),
    [(waiting, "capturing failed"), (baking_in, "off by"), (running_out, "out of memory")],
)
def test_a_fault_gives_one_line_and_leaves_training_whole(monkeypatch, change, words):
    cls = CRITERION_REGISTRY["chunked_cross_entropy"]
    compute = cls.compute

    def changed(criterion, model, sample):
        loss, logs = compute(criterion, model, sample)
        return change(criterion, loss), logs

    monkeypatch.setattr(cls, "compute", changed)
    updates = BATCHES[0], BATCHES[1:3], BATCHES[3]
    with falling_back(words):
        run = Run("chunked").train(*updates)
    run.assert_as(Run("chunked", "--no-cuda-graphs").train(*updates), TOLERANCES["float32"])


@pytest.mark.parametrize(
    ("name", "extra", "words"),
    [
        ("general", "", "LayerDrop"),
        ("chunked", "--checkpoint-activations", "checkpointed"),
        ("glancing", "", "makes the host wait"),
        ("lstm", "", "neither a Transformer"),
    ],
)
def test_what_cannot_be_captured_trains_eagerly_and_says_why(name, extra, words, caplog):
    with caplog.at_level(logging.INFO, update.__name__):
        run = Run(name, extra).train(*BATCHES[:2])
    assert run.toy.criterion.updates is None and caplog.text.count(words) == 1


def test_an_unrepaired_fairseq_is_told_the_cure(monkeypatch, caplog):
    monkeypatch.setattr("fairseq.__version__", "0.12.2+ot3")
    assert Run("chunked", "--cuda-graphs").train(BATCHES[0]).toy.criterion.updates is None
    assert "fairseq-ot setup" in caplog.text


@pytest.mark.parametrize("flag", ["", "--cuda-graphs"])
def test_a_criterion_of_the_users_is_captured_only_if_asked(flag):
    run = Run("chunked", flag)
    run.toy.criterion.__class__ = type("Mine", (type(run.toy.criterion),), {})
    assert (run.train(BATCHES[0]).toy.criterion.updates is not None) == bool(flag)


@pytest.mark.slow
def test_two_workers_make_the_eager_updates_under_either_ddp(tmp_path):
    command = [sys.executable, "-m", "tests.device.two_workers"]
    rest = [tmp_path / "store", *["simulated"] * SIMULATED]
    with ThreadPoolExecutor(2) as threads:
        run = partial(subprocess.run, capture_output=True, text=True, timeout=300)
        results = list(threads.map(run, ([*command, rank, *rest] for rank in "01")))
    assert not any(each.returncode for each in results), [each.stderr[-2000:] for each in results]
