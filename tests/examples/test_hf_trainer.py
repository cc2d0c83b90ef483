import runpy
import sys
from pathlib import Path

import pytest
import torch

from fairseq_ot.objectives import Objective

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_trainer_meets_its_share_fades_and_keeps_its_label_smoothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fairseq", None)
    example = runpy.run_path(str(ROOT / "examples" / "hf_trainer.py"))
    trainer = example["train"](str(tmp_path), steps=4)
    first, second, third, *_ = trainer.state.log_history
    assert first["ot_weight"] == third["ot_weight"] == 0 < second["ot_weight"]
    assert 0.015 < second["ot_grad_share"] < 0.15  # Half has faded, and dropout moves it.

    model, trainer.objective = trainer.model.eval(), Objective(weight=2)
    batch = trainer.data_collator(trainer.train_dataset).to(model.device)
    with torch.no_grad():
        logits, labels = model(**batch).logits.flatten(0, 1), batch["labels"].flatten()
        smoothed = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
        torch.testing.assert_close(trainer.compute_loss(model, batch), smoothed)
