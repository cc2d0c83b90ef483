"""A resumed run is the one that was broken off, under a stock criterion too."""

import copy
import shutil

import pytest
import torch
from fairseq import checkpoint_utils, optim
from fairseq_cli.train import main
from omegaconf import OmegaConf

from fairseq_ot.installation.environment import user_dir
from fairseq_ot.patches.best import score_meaning
from tests.criterions.forked import TRAIN, command
from tests.criterions.test_resume import BEST, LAST, extra, updates
from tests.criterions.test_training import flags, repaired_only
from tests.toy import MLE, configure, data_flags, train_flags, weights

LM = "lstm_lm"  # the quickest to train


def run(cfg, folder, **limits):
    """`fairseq-train` in this process. Composing a configuration takes longer than these runs."""
    cfg = copy.deepcopy(cfg)
    cfg.checkpoint.save_dir = str(folder)
    cfg.optimization.update(limits)
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    main(cfg)
    return weights(folder / LAST)


def configured(criterion, settings):
    return configure(flags("", criterion, settings, LM))


@pytest.mark.slow
@repaired_only
def test_the_float32_weights_survive_in_a_checkpoint_that_stock_fairseq_resumes(tmp_path):
    settings = "--bf16 --max-update 6 --save-interval-updates 3"
    cfg = configured(MLE, settings)
    unbroken = run(cfg, tmp_path / "unbroken")
    for name in ("ours", "stock"):
        (tmp_path / name).mkdir()
        shutil.copy(tmp_path / "unbroken" / "checkpoint_1_3.pt", tmp_path / name / LAST)
    assert torch.equal(run(cfg, tmp_path / "ours"), unbroken)
    command(TRAIN, *flags(tmp_path / "stock", MLE, settings, LM))
    assert updates(tmp_path / "stock" / LAST) == 6
    assert not torch.equal(weights(tmp_path / "stock" / LAST), unbroken)


@pytest.fixture(scope="module")
def half_cfg():
    settings = "--optimizer adam --lr 1e-4 --fp16-scale-window 3 --fp16-no-flatten-grads"
    return configure(train_flags(LM, MLE, settings))


def steps(optimizer, weight, count):
    for _ in range(count):
        optimizer.zero_grad()
        optimizer.backward(weight.float().sin().sum() / 64)
        optimizer.clip_grad_norm(0)
        optimizer.step()


@pytest.mark.parametrize("kind", [optim.FP16Optimizer, optim.MemoryEfficientFP16Optimizer])
def test_float16_goes_on_with_its_weights_and_its_loss_scale(kind, half_cfg):
    first = torch.nn.Parameter(torch.linspace(0.01, 1, 50).half())
    unbroken = kind.build_optimizer(half_cfg, [first])
    steps(unbroken, first, 4)
    second = torch.nn.Parameter(first.detach().clone())
    resumed = kind.build_optimizer(half_cfg, [second])
    resumed.load_state_dict(copy.deepcopy(unbroken.state_dict()))
    steps(unbroken, first, 5), steps(resumed, second, 5)
    assert torch.equal(first, second)
    assert resumed.scaler.loss_scale == unbroken.scaler.loss_scale == 128 * 2**3


def test_a_weight_that_was_edited_in_the_checkpoint_stays_edited(half_cfg):
    weight = torch.nn.Parameter(torch.ones(2).half())
    old = optim.FP16Optimizer.build_optimizer(half_cfg, [weight])
    steps(old, weight, 1)
    weight.data[0] = 5
    new = optim.FP16Optimizer.build_optimizer(half_cfg, [weight])
    new.load_state_dict(old.state_dict())
    assert new.fp32_params[0].tolist() == [5, pytest.approx(1 - 1e-4, abs=1e-6)]


@pytest.mark.filterwarnings("ignore:.*GradScaler")
def test_amp_keeps_its_loss_scale(half_cfg):
    old, new = (optim.AMPOptimizer.build_optimizer(half_cfg, [weight()]) for _ in range(2))
    old._grad_scaler, new._grad_scaler = (torch.amp.GradScaler("cpu", scale) for scale in (4, 128))
    new.load_state_dict(old.state_dict())
    assert new.scaler.get_scale() == 4


def weight():
    return torch.nn.Parameter(torch.ones(2))


@pytest.mark.slow
def test_patience_and_the_plateau_count_on_and_an_ended_run_stays_ended(tmp_path):
    # At this rate no score improves, so the rate falls after the third epoch.
    plateau = "--lr-scheduler reduce_lr_on_plateau --lr-patience 1 --lr-shrink 0.5"
    cfg = configured(MLE, f"{plateau} --lr 1e-7 --optimizer sgd --patience 3 --batch-size 24")
    for last in (2, 30, 30):
        run(cfg, tmp_path, max_epoch=last)
    state = torch.load(tmp_path / LAST)
    assert updates(tmp_path / LAST) == 4
    assert state["last_optimizer_state"]["param_groups"][0]["lr"] == 5e-8


@pytest.mark.slow
def test_without_optimizer_state_the_count_and_a_started_term_go_on(tmp_path, caplog):
    # Plain SGD has no state to lose, so even the weights are those of an unbroken run.
    settings = "--optimizer sgd --lr 0.3 --warmup-updates 5 --no-save-optimizer-state"
    cfg = configured("tfot --ot-start-update 1 --ot-weight 5", settings)
    unbroken = run(cfg, tmp_path / "unbroken", max_update=3)
    for last in (2, 3, 3):
        resumed = run(cfg, tmp_path / "broken", max_update=last)
    assert torch.equal(resumed, unbroken) and "no optimizer state" in caplog.text


@pytest.mark.slow
def test_the_best_of_another_validation_set_is_measured_again(tmp_path):
    cfg, data = configured(MLE, "--optimizer sgd"), tmp_path / "data"
    cfg.task.data, folder = str(shutil.copytree(data_flags()[0], data)), tmp_path / "run"
    (data / "valid").write_text("a sentence of six unknown words\n")
    run(cfg, folder, max_update=2)
    old = extra(folder / LAST)["best"]
    (data / "valid").write_text("w1\n")
    run(cfg, folder, max_update=3)
    last = extra(folder / LAST)
    assert old < last["best"] == last["val_loss"]
    # A new folder gets a best checkpoint, though none of its own is as good as the old one.
    cfg.checkpoint.restore_file, cfg.lr_scheduler.lr = str(folder / LAST), [300.0]
    run(cfg, tmp_path / "new", max_update=4)
    assert extra(tmp_path / "new" / LAST)["val_loss"] > last["best"]
    assert (tmp_path / "new" / BEST).exists()


def test_a_score_keeps_its_meaning_in_a_moved_folder_but_not_under_another_search(tmp_path):
    def meaning(folder, metric="bleu", subset="valid", **task):
        cfg = OmegaConf.create({"dataset": {"valid_subset": subset, "combine_valid_subsets": None}})
        cfg.checkpoint, cfg.task = {"best_checkpoint_metric": metric}, {"data": str(folder), **task}
        return score_meaning(cfg)

    here, moved = data_flags()[0], shutil.copytree(data_flags()[0], tmp_path / "moved")
    assert meaning(moved) == meaning(here) != meaning(here, eval_bleu_args='{"beam": 1}')
    assert meaning(here, "loss") == meaning(here, "loss", eval_bleu_args='{"beam": 1}')
    assert meaning(tmp_path, subset=f"{moved}/valid")["files"] == meaning(here)["files"]


@pytest.mark.slow
def test_a_run_that_its_time_limit_ends_before_the_start_fails_and_keeps_its_checkpoint(tmp_path):
    settings = f"--max-update 50 --stop-time-hours 1e-9 --user-dir {user_dir()}"
    result = command(TRAIN, *flags(tmp_path, "tfot --ot-start-update 9", settings, LM), check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "error: the run ended at update 1, before the criterion started" in result.stderr
    assert updates(tmp_path / LAST) == 1


@pytest.mark.slow
def test_a_run_is_not_made_longer_than_its_schedule(tmp_path):
    cfg = configured(MLE, "--lr-scheduler polynomial_decay --total-num-update 2")
    run(cfg, tmp_path, max_update=2)
    with pytest.raises(ValueError, match="set --total-num-update to 4"):
        run(cfg, tmp_path, max_update=4)


@pytest.mark.slow
def test_a_term_is_not_delayed_until_the_rate_is_zero(tmp_path):
    decay = "--lr-scheduler polynomial_decay --total-num-update 2 --patience 5"
    cfg = configured("tfot --ot-start-update 3", decay)
    with pytest.raises(ValueError, match="by update 3, where the criterion starts"):
        run(cfg, tmp_path, max_update=6)
    assert not (tmp_path / LAST).exists()
    cfg.lr_scheduler.total_num_update = 4
    run(cfg, tmp_path, max_update=6)
