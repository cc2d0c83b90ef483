"""A schedule that leaves most of a run without a learning rate is refused."""

from argparse import Namespace

import pytest
import torch
from fairseq.optim.lr_scheduler import build_lr_scheduler
from fairseq.optim.sgd import SGD

from fairseq_ot.criterions.start import Start
from fairseq_ot.errors import TrainingError
from fairseq_ot.schedules.rates import check_rates
from tests.toy import MLE, parse, train_flags

DECAY = "--lr-scheduler polynomial_decay --warmup-updates 10 --total-num-update"


def scheduled(flags):
    args = parse(train_flags("lstm", MLE, f"--optimizer sgd --lr 0.01 {flags}"))
    args.total_num_update = int(getattr(args, "total_num_update", 0))  # fairseq parses a string.
    optimizer = SGD(args, [torch.nn.Parameter(torch.ones(1))])
    schedule = build_lr_scheduler(args, optimizer)
    args.optimization = args.checkpoint = args.dataset = args
    return schedule, args


def check(flags):
    """With 19 batches in an epoch."""
    schedule, args = scheduled(flags)
    rate = schedule.step_update(0)
    check_rates(schedule, args, 0, range(19))
    assert schedule.optimizer.get_lr() == rate


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{DECAY} 20 --max-epoch 6", "from update 20 on, for 82%.*--total-num-update to 114"),
        (f"{DECAY} 1000 --max-update 1000000000", "up to 1,000,000,000"),
        ("--force-anneal 2 --lr-shrink 0.05 --max-epoch 20", "from update 96 on.*more slowly"),
        ("--lr-scheduler halving --halve-after-epochs 1 --max-epoch 50", "more slowly"),
    ],
)
def test_a_rate_of_zero_for_most_of_the_run_is_refused(flags, message):
    with pytest.raises(TrainingError, match=message):
        check(flags)


@pytest.mark.parametrize(
    "flags",
    [
        f"{DECAY} 114 --max-epoch 6",
        f"{DECAY} 114 --max-update 1",
        f"{DECAY} 20 --max-epoch 6 --end-learning-rate 1e-5",
        f"{DECAY} 20 --max-epoch 600 --patience 2",
        f"{DECAY} 20",
        "--lr 0 --max-epoch 6",
        "--lr-scheduler cosine --max-update 500",
        "--lr-scheduler reduce_lr_on_plateau --warmup-updates 5 --max-epoch 6",
    ],
)
def test_other_runs_pass_in_silence(flags, caplog):
    check(flags)
    assert "learning rate" not in caplog.text


def test_a_smaller_part_gets_a_warning(caplog):
    check(f"{DECAY} 80 --max-update 100")
    assert "for 20% of the updates" in caplog.text


@pytest.mark.parametrize("length", ["--max-update 1000", ""])
def test_a_start_that_was_left_open_needs_a_rate_when_it_comes(length):
    def start_at(update):
        schedule, args = scheduled(f"{DECAY} 20 --patience 1 {length}")
        start = Start(Namespace(ot_start_update=None, given=()))
        start.plan(args, 0, range(19))
        start.require_rate(schedule, args, range(19))
        for done in (1, update):
            start.after_validation({"num_updates": done, "nll_loss": 5})
        return start.before_step(update)

    assert start_at(19)
    with pytest.raises(TrainingError, match="by update 20, where the criterion starts"):
        start_at(20)
