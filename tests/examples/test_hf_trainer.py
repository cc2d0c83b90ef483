import runpy
import sys
from pathlib import Path

import pytest
import torch

from fairseq_ot.objectives import Objective

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_trainer_meets_its_share_and_weighs_as_the_plain_example_does(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fairseq", None)
    example = runpy.run_path(str(ROOT / "examples" / "hf_trainer.py"))
    trainer = example["train"](str(tmp_path), steps=2)
    first, second, _ = trainer.state.log_history
    assert first["ot_weight"] == 0 < second["ot_weight"]
    assert 0.03 < second["ot_grad_share"] < 0.3  # Dropout moves it from step to step.

    model, tokenizer = trainer.model.eval(), trainer.data_collator.tokenizer
    batch = trainer.data_collator(trainer.train_dataset).to(model.device)
    sides = example["PAIRS"], example["PAIRS"].values()
    sides = (tokenizer(list(x), padding=True, return_tensors="pt").to(model.device) for x in sides)
    trainer.objective = Objective(weight=2)
    with torch.no_grad():
        losses = runpy.run_path(str(ROOT / "scripts" / "t5_example.py"))["losses"]
        cross_entropy, ot = losses(model, *sides)
        torch.testing.assert_close(trainer.compute_loss(model, batch), cross_entropy + 2 * ot)
