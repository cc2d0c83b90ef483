"""The installed fairseq behaves as each repair intends."""

import os
import pickle

import pytest
import torch
from fairseq import checkpoint_utils

from fairseq_ot.installation import repairs
from fairseq_ot.installation.environment import fairseq_version
from tests.toy import build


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


def test_a_checkpoint_still_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"cfg": MakesAFolder()}, tmp_path / "checkpoint.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "checkpoint.pt"))
    assert not (tmp_path / "made").exists()


def test_an_edit_that_does_not_fit_stops_the_build(tmp_path):
    (tmp_path / "fairseq").mkdir()
    (tmp_path / "fairseq" / "version.txt").write_text("0.10.0")
    with pytest.raises(RuntimeError, match="matched 0 times"):
        repairs.repair(tmp_path)
