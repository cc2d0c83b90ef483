"""When a delayed criterion starts, on the type alone. `test_resume.py` has it in the trainer."""

import math
from argparse import Namespace

import pytest

from fairseq_ot.criterions.start import Start
from fairseq_ot.errors import TrainingError


def planned(given=None, done=0, recorded="no checkpoint", is_default=False, **settings):
    """A start and its run's settings, with ten batches in an epoch."""
    usual = {"max_update": 0, "max_epoch": 0, "update_freq": [1], "disable_validation": False}
    every = Namespace(**usual | {"patience": -1, "keep_best_checkpoints": 3} | settings)
    start = Start(Namespace(ot_start_update=given, given=() if is_default else {"ot_start_update"}))
    if recorded != "no checkpoint":
        start.resume(recorded)
    start.plan(Namespace(optimization=every, checkpoint=every, dataset=every), done, range(10))
    return start, every


def validate(start, losses):
    for number, loss in enumerate(losses, 1):
        start.after_validation({"num_updates": 10 * number, "nll_loss": loss})
        start.after_validation({"num_updates": 10 * number, "nll_loss": 99})  # a second set


@pytest.mark.parametrize(
    ("settings", "update"),
    [
        ({"max_update": 101}, 50),
        ({"max_epoch": 1}, 5),
        ({"max_epoch": 3, "update_freq": [1, 3]}, 9),
        ({"max_epoch": 4, "max_update": 1000}, 20),
        ({}, math.inf),
        ({"max_update": 100, "given": 0}, 0),
        ({"max_update": 100, "recorded": 0}, 0),
        ({"max_update": 100, "recorded": 20, "done": 30}, 20),
        ({"max_update": 100, "recorded": None, "done": 30}, 50),
        ({"max_update": 100, "recorded": None, "done": 70}, 70),
    ],
)
def test_it_is_halfway_unless_given_or_recorded(settings, update):
    assert planned(**settings)[0].update == update


@pytest.mark.parametrize(
    ("settings", "losses", "update"),
    [
        ({"max_update": 1000, "patience": 2}, [3, 4, 2, 2, 3, 1], 50),
        ({"max_update": 1000}, [3, 3, 3, 2] * 3, 500),
        ({}, [3] * 20, 110),
        ({"given": 300, "patience": 2}, [3] * 20, 300),
    ],
)
def test_it_comes_where_training_would_have_stopped(settings, losses, update):
    start, _ = planned(**settings)
    validate(start, losses)
    assert start.update == update


def test_early_stopping_and_the_best_checkpoints_wait_for_it():
    start, run = planned(given=5, patience=2)
    for done, expected in ((4, (-1, -1)), (5, (2, 3))):
        start.before_step(done)
        assert (run.patience, run.keep_best_checkpoints) == expected
    assert planned(given=5, done=6, recorded=5, patience=2)[1].patience == 2


def test_a_run_that_ends_before_it_is_told_so_and_keeps_its_best(caplog):
    assert planned(given=5, max_update=5)[1].keep_best_checkpoints == 3
    assert "cross-entropy alone" in caplog.text


@pytest.mark.parametrize("settings", [{"max_epoch": 2}, {"max_update": 20, "is_default": True}])
def test_a_run_that_would_end_before_it_unawares_is_refused(settings):
    with pytest.raises(TrainingError, match=r"ends at update 20.*lower --ot-start-update"):
        planned(given=20, **settings)
    assert planned(given=19, **settings)[0].update == 19
    with pytest.raises(TrainingError, match="ends at update 20"):
        planned(given=20, done=10, recorded=20, **settings)


def test_a_run_that_is_cut_short_before_it_fails_unless_that_was_meant():
    start, _ = planned(given=5, max_update=100)
    with pytest.raises(TrainingError, match=r"ended at update 5.*cross-entropy alone"):
        start.after_run(5)
    start.after_run(6)
    planned(given=5, max_update=5)[0].after_run(5)
    planned(given=0, max_update=5)[0].after_run(0)


def test_a_run_in_which_it_could_never_come_is_refused():
    with pytest.raises(TrainingError, match="give --max-update or --ot-start-update"):
        planned(disable_validation=True)
