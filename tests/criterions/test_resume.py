"""Resuming under fairseq's trainer: the flags, the start, and the best checkpoint."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch
from fairseq.trainer import Trainer

from fairseq_ot.errors import TrainingError
from fairseq_ot.patches.checkpoints import KEY, Saved
from fairseq_ot.patches.resume import RUN
from tests.criterions.test_order_agnostic import VANILLA
from tests.criterions.test_training import trained
from tests.toy import build, train, weights

LAST, BEST = "checkpoint_last.pt", "checkpoint_best.pt"
# Two more updates, which ruin the model.
RUINOUS = "--max-update 4 --lr 3 --optimizer-overrides {'lr':3} --reset-lr-scheduler"


def saved(criterion, model="transformer", stored=None, without=()):
    ours = build(model, criterion).criterion
    flags = {k: v for k, v in ours.cfg.objective_flags().items() if k not in without}
    cfg = {"checkpoint": {"best_checkpoint_metric": "nll_loss"}}
    return Saved("last.pt", type(ours).__name__, flags, cfg, stored or {})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tfot", "tfot --ot-cost euclidean", r"\(--ot-cost cosine -> euclidean\)"),
        ("tfot --ot-weight 2", "tfot", "--ot-weight 2.0 -> 0.1.*--resume-with-changes"),
        ("raml", "raml --raml-temperature 1", "--raml-temperature 0.85 -> 1.0"),
        ("tfot --ot-grad-share 1", "tfot --ot-grad-share 1 --ot-diagnostics-interval 7", "-> 7"),
        ("tfot", "sfot", "TFOTCriterion.*--finetune-from-model"),
    ],
)
def test_another_objective_is_refused(old, new, message):
    with pytest.raises(TrainingError, match=message):
        build("transformer", new).criterion.resume(saved(old))


def test_flags_that_leave_the_objective_alone_may_change():
    new = build("transformer", "tfot --report-accuracy --ot-diagnostics-interval 7").criterion
    assert new.resume(saved("tfot --resume-with-changes")) is False


def test_a_flag_that_the_checkpoint_lacks_was_at_its_default():
    old = saved("tfot", without=["ot_center"])
    assert build("transformer", "tfot").criterion.resume(old) is False
    assert build("transformer", "tfot --ot-center --resume-with-changes").criterion.resume(old)


def test_a_later_format_is_refused():
    with pytest.raises(TrainingError, match="upgrade"):
        build("transformer", "tfot").criterion.resume(saved("tfot", stored={"format": 2}))


def test_a_start_that_the_first_release_recorded_holds_without_its_flag():
    new = build(VANILLA, "order_agnostic").criterion
    assert new.resume(saved("order_agnostic --ot-start-update 0", VANILLA)) is False
    assert new.start.recorded == 0


def test_the_wait_for_a_start_goes_on_where_it_was():
    old, new = (build(VANILLA, "order_agnostic").criterion for _ in range(2))
    for number in range(3):
        old.start.after_validation({"num_updates": number, "nll_loss": 5 + number})
    assert new.resume(saved("order_agnostic", VANILLA, old.record())) is False
    assert (new.start.recorded, new.start.progress) == (None, [5, 2])


def extra(path):
    return torch.load(path)["extra_state"]


def updates(path):
    return torch.load(path)["optimizer_history"][-1]["num_updates"]


def as_first_release(folder, best):
    """Its checkpoints had no record, and a best score with the term in it."""
    for path in folder.glob("*.pt"):
        state = torch.load(path)
        del state["extra_state"][KEY], state["extra_state"][RUN]
        state["extra_state"]["best"] = best
        torch.save(state, path)


@pytest.fixture(scope="module")
def two_updates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfot")
    # With --eval-bleu, the checkpoint holds numpy values too.
    bleu = """--eval-bleu --eval-bleu-args {"max_len_b":3}"""
    trained(folder, "tfot", f"--max-update 2 --keep-best-checkpoints 1 {bleu}")
    return folder


@pytest.fixture
def folder(two_updates, tmp_path):
    return shutil.copytree(two_updates, tmp_path / "run")


@pytest.mark.slow
def test_changed_flags_stop_the_run_before_it_writes_unless_they_are_meant(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(TrainingError, match=r"--ot-weight 0\.1 -> 0\.5"):
        trained(folder, "tfot --ot-weight 0.5", "--max-update 3")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    trained(folder, "tfot --ot-weight 0.5 --resume-with-changes", "--max-update 3")
    assert updates(folder / LAST) == 3


@pytest.mark.slow
def test_an_old_best_is_measured_again_and_survives_a_worse_model(folder):
    score, best = extra(folder / LAST)["best"], weights(folder / BEST)
    (kept,) = folder.glob("checkpoint.best_*")
    kept.rename(folder / "checkpoint.best_loss_900.0000.pt")
    as_first_release(folder, best=900.0)
    trained(folder, "tfot", f"{RUINOUS} --keep-best-checkpoints 1")
    last = extra(folder / LAST)
    assert last["best"] == score < last["val_loss"] < 900
    assert torch.equal(weights(folder / BEST), best)
    assert list(folder.glob("checkpoint.best_*")) == [kept]


@pytest.mark.slow
def test_a_best_of_another_metric_is_measured_again_without_touching_the_training(folder, tmp_path):
    plain = trained(shutil.copytree(folder, tmp_path / "plain"), "tfot", "--max-update 3")
    state = torch.load(folder / BEST)
    state["model"] = {name: value * 0 for name, value in state["model"].items()}
    torch.save(state, folder / BEST)
    worst = "--max-update 3 --best-checkpoint-metric nll_loss --maximize-best-checkpoint-metric"
    assert torch.equal(trained(folder, "tfot", worst), plain)
    last = extra(folder / LAST)
    assert last["best"] == max(4.0, last["val_loss"])  # Zeros give each of 16 words a like chance.


@pytest.mark.slow
def test_order_agnostic_starts_halfway_or_when_fine_tuned_and_no_earlier_model_is_best(
    tmp_path, monkeypatch
):
    shares, train_step = [], Trainer.train_step

    def worsening(trainer, samples):
        logs = train_step(trainer, samples)
        shares.append(logs["ot_weight"])
        if shares[-1]:
            trainer.get_model().decoder.embed_length.weight.data.normal_(0, 10 ** len(shares))
        return logs

    monkeypatch.setattr(Trainer, "train_step", worsening)
    scratch, settings = tmp_path / "scratch", "--save-interval-updates 1 --keep-best-checkpoints 9"
    trained(scratch, "order_agnostic", f"{settings} --max-epoch 1", VANILLA)
    assert shares == [0, 0, 0.9, 0.9] and updates(scratch / BEST) == 3
    assert extra(scratch / "checkpoint_1_2.pt")["best"] < extra(scratch / LAST)["best"]
    assert {updates(path) for path in scratch.glob("checkpoint.best_*")} == {3}

    trained(scratch, "order_agnostic", "--max-update 20 --stop-time-hours 1e-9", VANILLA)
    tuning = f"--max-update 2 --finetune-from-model {scratch}/checkpoint_1_2.pt"
    trained(tmp_path / "tuned", "order_agnostic", tuning, VANILLA)
    assert shares[4:] == [0.9] * 3


@pytest.mark.slow
def test_an_order_agnostic_checkpoint_of_346dad1_goes_on_matching(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "346dad1.tar.xz", tmp_path)
    folder = tmp_path / "nat" / "models" / "nat-ot" / "seed-1" / "checkpoints"
    old = extra(folder / LAST)["best"]
    command = folder.with_name("train.log").read_text().split("\n")[1]
    flags = shlex.split(command.partition("--distributed-world-size 1")[2])
    # A new run of this length would wait until update 50. The old one chose by nll_loss.
    more = "--cpu --max-update 100 --stop-time-hours 1e-9 --best-checkpoint-metric loss"
    train(
        [str(tmp_path / "nat" / "data" / "bin"), *flags, *more.split(), "--save-dir", str(folder)]
    )
    last = extra(folder / LAST)
    assert updates(folder / LAST) == 11 and last[KEY]["start"] == 0
    assert last["best"] <= last["val_loss"] < old
