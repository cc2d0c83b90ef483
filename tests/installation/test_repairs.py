"""The installed fairseq behaves as each repair intends."""

import collections
import io
import json
import os
import pickle
import subprocess
import sys

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.logging import meters
from fairseq_cli import generate, interactive, validate

from fairseq_ot.installation import repairs
from fairseq_ot.installation.environment import fairseq_version
from tests.toy import build, data_flags, parse, train, train_flags

checked_loading = pytest.mark.skipif(torch.__version__ < (2, 6), reason="torch checks from 2.6 on")


def test_the_installed_fairseq_is_the_repaired_one():
    assert fairseq_version() == repairs.REPAIRED_VERSION


def test_every_parameter_of_a_transformer_trains():
    toy = build("transformer")
    toy.criterion(toy.model, toy.batch())[0].backward()
    assert all(parameter.grad is not None for parameter in toy.model.parameters())


def test_a_checkpoint_with_the_better_transformer_copies_loads_and_evaluates():
    saved, toy = build("transformer", seed=1), build("transformer", seed=2)
    state = saved.model.state_dict()
    for name in ("in_proj", "out_proj", "fc1", "fc2"):
        for kind in ("weight", "bias"):
            state[f"encoder.layers.0.{name}_{kind}"] = torch.zeros(3)
    toy.model.load_state_dict(state, strict=True)
    with torch.no_grad():
        outputs = [each.model.eval()(**toy.batch()["net_input"])[0] for each in (saved, toy)]
    assert torch.equal(*outputs)


@checked_loading
def test_a_checkpoint_still_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"cfg": MakesAFolder()}, tmp_path / "checkpoint.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "checkpoint.pt"))
    assert not (tmp_path / "made").exists()


MBART = "--task translation_from_pretrained_bart --langs x,y,z -s x -t y"
SIZES = "embed-dim 8", "ffn-embed-dim 8", "layers 1", "attention-heads 1"
TINY = " ".join(f"--{side}-{size}" for side in ("encoder", "decoder") for size in SIZES)
METERS = meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter


def run(command, flags, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fairseq", *data_flags(), "--cpu", *flags.split()])
    capsys.readouterr()
    command.cli_main()
    return capsys.readouterr().out


@pytest.fixture(scope="module")
def mbart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mbart")
    extra = f"--optimizer adam --max-update 1 --save-dir {folder}"
    train(train_flags(f"--arch mbart_base {TINY} {MBART}", "label_smoothed_cross_entropy", extra))
    return folder / "checkpoint_last.pt"


@pytest.mark.slow
def test_mbart_is_fine_tuned_and_translates(mbart, monkeypatch, capsys):
    flags = f"{MBART} --path {mbart} --beam 1 --max-len-b 3 --num-workers 0"
    assert run(generate, flags, monkeypatch, capsys).count("\nH-") == 6
    monkeypatch.setattr(sys, "stdin", io.StringIO("w1 w2\n"))
    assert "H-0\t" in run(interactive, flags, monkeypatch, capsys)


@pytest.mark.slow
def test_validation_takes_the_task_from_the_checkpoint(mbart, monkeypatch, capsys, caplog):
    monkeypatch.setattr(validate, "reset_logging", lambda: None)
    flags = f"--path {mbart} --batch-size 8 --log-format json --num-workers 0"
    with caplog.at_level("INFO"):
        run(validate, flags, monkeypatch, capsys)
    in_training = checkpoint_utils.load_checkpoint_to_cpu(str(mbart))["extra_state"]["val_loss"]
    assert float(json.loads(caplog.messages[-1])["valid_loss"]) == pytest.approx(in_training, 1e-3)


@pytest.fixture(params=["fairseq.meters", "fairseq.logging.meters"])
def old_checkpoint(request, tmp_path):
    """As fairseq wrote them up to 0.9: flat arguments, whole meters, and torch's older format."""
    state = {
        "args": parse(train_flags("transformer", "label_smoothed_cross_entropy")),
        "model": build("transformer", seed=1).model.state_dict(),
        "optimizer_history": [{"criterion_name": "CrossEntropyCriterion", "best_loss": 1.0}],
        "extra_state": {"train_meters": collections.OrderedDict(enumerate(m() for m in METERS))},
    }
    state["extra_state"]["train_meters"][0].update(2.5)
    with pytest.MonkeyPatch.context() as patch:
        for meter in METERS:
            patch.setattr(meter, "__module__", request.param)
        torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    return str(tmp_path / "old.pt")


@checked_loading
def test_a_checkpoint_with_pickled_meters_loads(old_checkpoint):
    saved = torch.load(old_checkpoint, weights_only=True)
    assert saved["extra_state"]["train_meters"][0].sum == 2.5
    (model,), _ = checkpoint_utils.load_model_ensemble([old_checkpoint])
    assert all(torch.equal(value, saved["model"][name]) for name, value in model.named_parameters())


@pytest.mark.slow
@pytest.mark.parametrize("old_checkpoint", ["fairseq.meters"], indirect=True)
@pytest.mark.parametrize(
    ("prelude", "kind"),
    [
        ("import fairseq", "AverageMeter"),
        (
            "from fairseq_ot.installation._checkpoint_globals import *; allow_checkpoint_globals()",
            "Namespace",
        ),
    ],
)
@checked_loading
def test_meters_load_with_fairseq_alone_and_without_it(prelude, kind, old_checkpoint):
    program = f"""{prelude}; import torch
meter = torch.load({old_checkpoint!r}, weights_only=True)["extra_state"]["train_meters"][0]
print(type(meter).__name__, meter.sum)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{kind} 2.5\n"


def test_an_edit_that_does_not_fit_stops_the_build(tmp_path):
    (tmp_path / "fairseq").mkdir()
    (tmp_path / "fairseq" / "version.txt").write_text("0.10.0")
    with pytest.raises(RuntimeError, match="matched 0 times"):
        repairs.repair(tmp_path)
