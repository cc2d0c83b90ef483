"""The criterions on a CUDA device, against the same step on the CPU."""

import pytest
import torch
from fairseq.utils import move_to_cuda

from tests.toy import BASELINES, DISTRIBUTIONS, VARIANTS, assert_close, build

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
]


@pytest.mark.parametrize("model", ["transformer", "lstm"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_greedy_step_equals_the_cpus(variant, model):
    toy = build(model, f"{VARIANTS[variant]} --ot-weight 3")
    toy.criterion.cfg.ot_temperature = 0
    expected = toy.gradients(toy.criterion(toy.model, toy.batch())[0])
    loss = toy.criterion(toy.model.cuda(), move_to_cuda(toy.batch()))[0]
    assert_close(toy.gradients(loss).cpu(), expected, 1e-2)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("criterion", (VARIANTS | BASELINES | DISTRIBUTIONS).values())
def test_float16_gives_finite_gradients(criterion, autocast):
    toy = build("transformer", criterion, "--dropout 0.1")
    toy.model.to("cuda", torch.float32 if autocast else torch.float16)
    with torch.autocast("cuda", enabled=autocast):
        loss = toy.criterion(toy.model, move_to_cuda(toy.batch()))[0]
    assert toy.gradients(loss).isfinite().all()
