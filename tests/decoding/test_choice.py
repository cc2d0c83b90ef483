import pytest
import torch
from scipy.stats import chisquare

from fairseq_ot.decoding.choice import draw_tokens, mix_tokens

PAD = 1


@pytest.mark.parametrize("temperature", [0.5, 1.0, 3.0])
def test_draws_follow_the_tempered_softmax_without_pad(temperature):
    torch.manual_seed(0)
    logits = torch.tensor([0.3, 9.0, -1.0, 1.2, 0.0])
    counts = draw_tokens(logits.expand(20_000, -1), temperature, PAD).bincount(minlength=5)
    others = [0, 2, 3, 4]
    expected = (logits[others].double() / temperature).softmax(0) * 20_000
    assert counts[PAD] == 0
    assert chisquare(counts[others], expected).pvalue > 0.001


@pytest.mark.parametrize("temperature", [0, 1e-30])
def test_a_cold_draw_is_the_best_token_other_than_pad(temperature):
    logits = torch.tensor([[0.0, 9.0, 1.0, 2.0]], dtype=torch.float16)
    assert draw_tokens(logits, temperature, PAD).tolist() == [3]


def test_an_overflowed_step_still_gives_valid_tokens():
    tokens = draw_tokens(torch.tensor([[torch.nan] * 4, [torch.inf] * 4]), 1.0, PAD)
    assert ((tokens >= 0) & (tokens < 4)).all()


def test_the_reference_is_mixed_in_at_its_share():
    torch.manual_seed(0)
    mixed = mix_tokens(torch.zeros(20_000), torch.ones(20_000), 0.3)
    assert mixed.mean().item() == pytest.approx(0.3, abs=0.01)
