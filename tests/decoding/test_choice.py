import pytest
import torch
from scipy.stats import chisquare

from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.rollout.policy import Draw, Step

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


def test_temperatures_past_float32_give_their_limits():
    logits = torch.tensor([0.0, 9.0, 3.0, 1.0]).expand(200, 4)
    assert draw_tokens(logits, 1e-300, PAD).unique().tolist() == [2]
    assert draw_tokens(logits, 1e300, PAD).unique().tolist() == [0, 2, 3]


@pytest.mark.parametrize("words", [4, 2101])
def test_an_overflowed_step_still_gives_valid_tokens(words):
    tokens = draw_tokens(torch.tensor([[torch.nan] * words, [torch.inf] * words]), 1.0, PAD)
    assert ((tokens >= 0) & (tokens < words)).all()


@pytest.mark.parametrize("ahead", [False, True])
def test_the_reference_is_mixed_in_at_its_share(ahead):
    torch.manual_seed(0)
    draw = Draw(torch.full((20_000, 1), 7), PAD, reference_share=0.3)
    chosen = (draw.drawn_ahead() if ahead else draw)(Step(0, None, None, torch.zeros(20_000, 4)))
    assert chosen.eq(7).float().mean().item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("words", [2048, 2101])
def test_a_large_vocabulary_draws_what_the_plain_distribution_function_gives(words):
    torch.manual_seed(0)
    logits = 4 * torch.randn(2, 300, words)
    logits[0, :, 70:-3] = -torch.inf
    torch.manual_seed(1)
    found = draw_tokens(logits, 1.0, PAD).unsqueeze(-1)
    torch.manual_seed(1)
    uniform = torch.rand(2, 300, 1)
    probs = logits.double().index_fill(-1, torch.tensor(PAD), -torch.inf).softmax(-1)
    upper, own = probs.cumsum(-1).gather(-1, found), probs.gather(-1, found)
    assert (own > 0).all() and (found >= words - 3).any()
    assert ((upper - own - 1e-6 < uniform) & (uniform < upper + 1e-6)).all()
