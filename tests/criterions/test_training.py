"""The criterions under fairseq's own trainer."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from fairseq import tasks

from fairseq_ot.criterions.base import Criterion
from fairseq_ot.installation.environment import fairseq_version, user_dir
from tests.criterions.forked import TRAIN, command, side_by_side, two_workers
from tests.toy import (
    BASELINES,
    DISTRIBUTIONS,
    LEXICAL,
    MLE,
    assert_close,
    configure,
    data_flags,
    train,
    train_flags,
    weights,
)

pytestmark = pytest.mark.slow

SCRIPTS = Path(sysconfig.get_path("scripts"))
ADAM = "--optimizer adam --lr 0.01 --dropout 0.2 --no-epoch-checkpoints --log-format json"
LOOPBACK = "GLOO_SOCKET_IFNAME=" + ("lo0" if sys.platform == "darwin" else "lo")
FORKED = "tests.criterions.forked"
REPAIRED = "+ot" in fairseq_version()
repaired_only = pytest.mark.skipif(not REPAIRED, reason="needs a repair of `fairseq-ot setup`")


def flags(folder, criterion, extra, model="transformer"):
    return [*train_flags(model, criterion, f"{ADAM} {extra}"), "--save-dir", str(folder)]


def trained(folder, criterion, extra, model="transformer"):
    train(flags(folder, criterion, extra, model))
    return weights(folder / "checkpoint_last.pt")


def test_a_weight_of_zero_trains_as_stock_fairseq_does(tmp_path):
    # A large ε keeps Adam from magnifying the roundoff in gradients that should be 0.
    extra = "--max-update 3 --update-freq 2 --adam-eps 1e-3"
    stock = trained(tmp_path / "stock", MLE, extra)
    off = trained(tmp_path / "off", "sfot --ot-weight 0", extra)
    assert_close(off, stock, 1e-5)
    assert torch.equal(trained(tmp_path / "late", "sfot --ot-start-update 3", extra), off)
    assert not torch.equal(trained(tmp_path / "on", "sfot --ot-start-update 2", extra), off)


@pytest.mark.parametrize("criterion", ["tfot", "sinkhorn_divergence"])
def test_the_update_is_the_same_however_the_batch_is_split(criterion, tmp_path):
    extra = "--max-update 2 --optimizer sgd --lr 0.5 --dropout 0 --ot-weight 5"
    whole = trained(tmp_path / "whole", criterion, f"{extra} --batch-size 24")
    split = trained(tmp_path / "split", criterion, f"{extra} --batch-size 6 --update-freq 4")
    assert_close(split, whole, 1e-5)


@pytest.mark.parametrize(
    ("model", "criterion"),
    [
        ("transformer", "sfot --ot-start-update 2 --ot-rollout-share 0.5"),
        ("transformer", "sinkhorn_divergence --ot-grad-share 0.5 --ot-diagnostics-interval 5"),
        ("transformer", "lexical_ot --ot-start-update 2 --ot-fade-updates 3"),
        ("lstm", "consistency --ot-start-update 2 --ot-word-dropout 0.2"),
        ("lstm_lm", "scheduled_sampling --ss-k 2"),
        ("lstm", "mixer --mixer-start-update 1 --mixer-interval 2"),
    ],
)
def test_stopping_and_resuming_changes_nothing(model, criterion, tmp_path, monkeypatch):
    extra = "--batch-size 3 --update-freq 2 --max-update"
    unbroken = trained(tmp_path / "unbroken", criterion, f"{extra} 6", model)
    trained(tmp_path / "broken", criterion, f"{extra} 3", model)
    seen, forward = [], Criterion.forward

    def watching(self, model, sample):
        seen.extend([self.num_updates] * model.training)
        return forward(self, model, sample)

    monkeypatch.setattr(Criterion, "forward", watching)
    assert torch.equal(trained(tmp_path / "broken", criterion, f"{extra} 6", model), unbroken)
    assert seen == [3, 3, 4, 4, 5, 5]


@pytest.mark.parametrize(
    "precision", ["", pytest.param("--memory-efficient-bf16", marks=repaired_only)]
)
def test_lambda_survives_a_resume_at_the_end_of_an_epoch(precision, tmp_path):
    criterion = f"tfot --ot-grad-share 0.5 {precision}"
    unbroken = trained(tmp_path / "unbroken", criterion, "--max-epoch 2")
    trained(tmp_path / "broken", criterion, "--max-epoch 1")
    assert torch.equal(trained(tmp_path / "broken", criterion, "--max-epoch 2"), unbroken)


@pytest.mark.parametrize("criterion", ["sfot", "lexical_ot"])
def test_fine_tuning_starts_from_an_mle_checkpoint(criterion, tmp_path):
    start = trained(tmp_path / "mle", MLE, "--max-update 3")
    extra = f"--max-update 1 --lr 1e-4 --finetune-from-model {tmp_path}/mle/checkpoint_last.pt"
    moved = trained(tmp_path / "tuned", criterion, extra) - start
    assert 0 < moved.abs().max() < 2e-4


@repaired_only
def test_bf16_trains_off_tpus(tmp_path):
    result = trained(tmp_path, "sfot", "--max-update 2 --bf16")
    # Checkpoints hold float32, so it is the values that show in which type they were trained.
    assert result.isfinite().all() and torch.equal(result, result.bfloat16().float())


@repaired_only
def test_length_buckets_pad_without_harm(tmp_path):
    extra = "--max-update 2 --num-batch-buckets 2 --max-tokens 40"
    assert trained(tmp_path, "sfot", extra).isfinite().all()


@pytest.mark.parametrize("extra", ["--ddp-backend fully_sharded", "--ot-grad-share 1 --use-bmuf"])
def test_unsuitable_ways_to_distribute_are_refused(extra, tmp_path):
    cfg = configure(flags(tmp_path, "sfot", extra))
    with pytest.raises(ValueError, match=extra.split()[-1]):
        tasks.setup_task(cfg.task).build_criterion(cfg.criterion)


def test_the_stock_commands_train_validate_and_decode(tmp_path):
    plugin = ("--user-dir", user_dir())
    words = flags(tmp_path, "sfot --ot-diagnostics-interval 1", "--max-update 2")
    log = command(TRAIN, *words, *plugin)
    for key in ("ot_loss", "ot_term", "ot_share", "ot_unconverged"):
        assert f'"train_{key}"' in log.stdout and f'"valid_{key}"' in log.stdout
    model = (*data_flags(), "--path", tmp_path / "checkpoint_last.pt", "--cpu", "--batch-size", 6)
    log = command("fairseq_cli.validate:cli_main", *model, *plugin, "--task", "translation")
    assert "ot_loss" in log.stdout + log.stderr
    entry = "fairseq_cli.generate:cli_main" if REPAIRED else f"{FORKED}:generate_unchecked"
    log = command(entry, *model, "--max-len-b", 4)
    assert log.stdout.count("\nD-") == 6


def test_a_refusal_is_one_line_without_a_traceback(tmp_path):
    words = flags(tmp_path, "sinkhorn_divergence", "--max-update 1", "luong")
    result = command(TRAIN, *words, "--user-dir", user_dir(), check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("fairseq_ot: error: OT needs equal widths")
    assert not list(tmp_path.iterdir())


def test_nan_gradients_end_in_an_error_that_says_so(tmp_path):
    with pytest.raises(FloatingPointError, match="gradients are Nan"):
        trained(tmp_path, "sfot", "--max-update 12 --lr 1e9")


def test_a_constructors_refusal_is_one_line_from_spawned_workers_too(tmp_path):
    extra = f"--user-dir {user_dir()} --distributed-world-size 2 --distributed-backend gloo"
    extra += f" --distributed-init-method file://{tmp_path}/meeting"
    words = flags(tmp_path / "out", "sfot --ot-weight -1", extra)
    result = command(f"{FORKED}:train_as_on_two_gpus", *words, check=False)
    assert "distributed init (rank 1)" in result.stdout + result.stderr
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "fairseq_ot: error: --ot-weight is -1" in result.stderr


def hydra_train(tmp_path, *overrides):
    (tmp_path / "toy.yaml").write_text(f"""
common: {{user_dir: "{user_dir()}", cpu: true, log_format: json}}
task: {{_name: translation, data: "{data_flags()[0]}"}}
dataset: {{batch_size: 8, dataset_impl: raw, num_workers: 0}}
criterion: {{_name: sinkhorn_divergence, ot_features: embedding, ot_weight: 2}}
optimization: {{max_update: 2, lr: [0.001]}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
checkpoint: {{save_dir: "{tmp_path}/out"}}
hydra: {{run: {{dir: "{tmp_path}"}}}}
model:
  _name: transformer
  encoder: {{layers: 1, embed_dim: 16, ffn_embed_dim: 16}}
  decoder: {{layers: 1, embed_dim: 16, ffn_embed_dim: 16}}
""")
    config = "--config-dir", tmp_path, "--config-name", "toy"
    return command("fairseq_cli.hydra_train:cli_main", *config, *overrides, check=not overrides)


def test_a_constructors_refusal_is_one_line_under_hydra(tmp_path):
    result = hydra_train(tmp_path, "criterion.ot_weight=-1")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("fairseq_ot: error: --ot-weight is -1")


def test_hydra_train_reads_the_criterions_settings(tmp_path):
    assert "ot_loss" in hydra_train(tmp_path).stdout
    saved = torch.load(tmp_path / "out" / "checkpoint_last.pt")["cfg"]["criterion"]
    assert (saved["ot_features"], saved["ot_weight"]) == ("embedding", 2)


def torchrun(*words):
    launch = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    launch += ("--local-addr", "127.0.0.1")
    line = "env", LOOPBACK, sys.executable, "-m", "torch.distributed.run", *launch, *words
    result = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


@pytest.mark.parametrize(
    "backend", ["legacy_ddp", pytest.param("pytorch_ddp", marks=repaired_only)]
)
def test_two_processes_train_resume_and_stay_in_step(backend, tmp_path):
    # Five batches an epoch, so that one process also gets a dummy batch. The trainer itself stops
    # if the processes' gradients ever differ.
    extra = f"--ddp-backend {backend} --batch-size 5 --max-update 5"
    extra += f" --save-interval-updates 2 --user-dir {user_dir()}"
    extra += "" if REPAIRED else " --load-checkpoint-on-all-dp-ranks"
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"
    criterion = "sfot --ot-start-update 1 --ot-grad-share 0.5"
    log = two_workers(unbroken, *flags(unbroken, criterion, extra))
    assert "training on 2 devices" in log and '"train_ot_grad_share"' in log
    resumed.mkdir()
    shutil.copy(unbroken / "checkpoint_1_2.pt", resumed / "checkpoint_last.pt")
    log = two_workers(resumed, *flags(resumed, criterion, extra))
    assert "@ 2 updates" in log
    assert torch.equal(*(weights(run / "checkpoint_last.pt") for run in (unbroken, resumed)))


@repaired_only
def test_under_distributed_data_parallel_every_parameter_gets_its_gradient(tmp_path):
    lines = [[tmp_path / "meeting", rank] for rank in (0, 1)]
    result, _ = side_by_side("tests.criterions.ddp_worker:main", lines)
    assert result.stdout.count("in step") == 8 + len(BASELINES) + len(DISTRIBUTIONS | LEXICAL) + 4
