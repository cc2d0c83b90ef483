"""How long lexical_ot's term lasts and how strong it is, whatever becomes of the run."""

from argparse import Namespace

import pytest
import torch

from fairseq_ot.errors import TrainingError
from fairseq_ot.patches.checkpoints import Saved
from tests.criterions.test_training import trained
from tests.toy import build


def checkpoint(criterion, without=()):
    flags = {k: v for k, v in criterion.cfg.objective_flags().items() if k not in without}
    return Saved("last.pt", type(criterion).__name__, flags, {"checkpoint": {}}, criterion.record())


def planned(flags="", saved=None, done=0, is_finetuned=False, **settings):
    """A criterion and its run's settings, with ten batches in an epoch."""
    usual = {"max_update": 0, "max_epoch": 0, "update_freq": [1], "use_bmuf": False}
    every = Namespace(**usual | {"patience": -1, "keep_best_checkpoints": -1} | settings)
    criterion = build("transformer", f"lexical_ot {flags}").criterion
    if saved:
        criterion.resume(saved)
    if is_finetuned:
        criterion.start.resume(0)
    criterion.start.plan(Namespace(optimization=every, checkpoint=every), done, range(10))
    return criterion, every


def step(criterion, update):
    criterion.set_num_updates(update)
    criterion.start.before_step(update)
    return criterion.objective.current_weight


@pytest.mark.parametrize(
    ("flags", "settings", "updates"),
    [
        ("", {"max_update": 60}, 30),
        ("", {"max_epoch": 4, "update_freq": [2]}, 10),
        ("", {"patience": 3}, 100),
        ("", {"max_update": 300_000}, 100),
        ("--ot-start-update 20", {"max_update": 60}, 20),
        ("--ot-fade-updates 500", {"max_update": 60}, 500),
        ("--ot-fade-updates 0", {"max_update": 60}, 0),
    ],
)
def test_the_fade_takes_half_of_the_run_and_at_most_ten_epochs(flags, settings, updates):
    assert planned(flags, **settings)[0].objective.fade_updates == updates


@pytest.mark.parametrize(
    ("flags", "length", "updates"),
    [
        ("", 60, 30),
        ("", 160, 30),
        ("", 20, 10),
        ("--ot-fade-updates 7 --resume-with-changes", 60, 7),
    ],
)
def test_a_resume_keeps_the_fade_if_the_run_still_reaches_its_end(flags, length, updates):
    saved = checkpoint(planned(max_update=60)[0])
    assert planned(flags, saved, 5, max_update=length)[0].objective.fade_updates == updates


def test_patience_ends_the_term_first_and_then_applies_to_the_run():
    criterion, run = planned(patience=2)
    for update, loss in ((10, 3), (20, 2), (30, 2.5)):
        assert step(criterion, update - 1) > 0 > run.patience
        for each in (loss, 99):  # The second validation set does not count.
            criterion.start.after_validation({"num_updates": update, "nll_loss": each})
    criterion, run = planned("", checkpoint(criterion), 30, patience=2)
    assert step(criterion, 39) > 0
    criterion.start.after_validation({"num_updates": 40, "nll_loss": 2.5})
    assert (step(criterion, 40), run.patience) == (0, 2)
    assert step(planned("", checkpoint(criterion), 40)[0], 40) == 0


ADDED = ["ot_fade_updates", "ot_summary_ratio", "ot_position_length", "ot_finetune_share"]


def test_a_checkpoint_from_before_the_fade_goes_on_without_it_and_with_equal_shares():
    old = checkpoint(planned()[0], ADDED)
    old.record = {"format": 1, "start": 0}
    criterion, _ = planned("", old, 50, max_update=60)
    assert (step(criterion, 59), criterion.cfg.ot_summary_ratio) == (0.5, 0)
    assert criterion.cfg.ot_position_length == 0
    planned("--ot-fade-updates 0 --ot-summary-ratio 0 --ot-finetune-share 0", old, 50)
    with pytest.raises(TrainingError, match="--ot-fade-updates 0 -> 9"):
        planned("--ot-fade-updates 9", old, 50)


@pytest.mark.parametrize(
    ("flags", "share"),
    [("", 0.1), ("--ot-weight 0.2", 0), ("--ot-grad-share 0.3", 0.3), ("--ot-finetune-share 0", 0)],
)
def test_fine_tuning_takes_a_gradient_share_unless_told_otherwise_and_after_a_resume(flags, share):
    criterion, _ = planned(flags, is_finetuned=True)
    assert criterion.objective.grad_share == share
    assert planned(flags, checkpoint(criterion), 5)[0].objective.grad_share == share


def test_a_run_from_scratch_is_not_taken_for_fine_tuning_when_it_resumes():
    assert planned("", checkpoint(planned()[0]), 5)[0].objective.grad_share == 0


def test_fine_tuning_that_cannot_measure_is_refused():
    with pytest.raises(TrainingError, match="give a small --ot-weight"):
        planned("--ot-diagnostics-interval 0", is_finetuned=True)


@pytest.mark.slow
def test_under_the_trainer_a_run_made_longer_keeps_its_fade(tmp_path):
    unbroken = trained(tmp_path / "unbroken", "lexical_ot --ot-fade-updates 2", "--max-epoch 2")
    trained(tmp_path / "longer", "lexical_ot", "--max-epoch 1")
    assert torch.equal(trained(tmp_path / "longer", "lexical_ot", "--max-epoch 2"), unbroken)


@pytest.mark.slow
def test_under_the_trainer_earlier_settings_hold_through_every_later_resume(tmp_path):
    earlier = "lexical_ot --ot-fade-updates 0 --ot-summary-ratio 0 --ot-position-length 0"
    unbroken = trained(tmp_path / "unbroken", earlier, "--max-update 3")
    trained(tmp_path / "old", earlier, "--max-update 1")
    state = torch.load(path := tmp_path / "old" / "checkpoint_last.pt")
    for name in (*ADDED, "rdrop_weight"):
        del state["cfg"]["criterion"][name]
    state["extra_state"]["fairseq_ot"] = {"format": 1, "start": 0}
    torch.save(state, path)
    trained(tmp_path / "old", "lexical_ot", "--max-update 2")
    assert torch.equal(trained(tmp_path / "old", "lexical_ot", "--max-update 3"), unbroken)
