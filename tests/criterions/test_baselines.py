"""Each baseline is the method that it claims to be."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from fairseq_ot.criterions import mixer, scheduled_sampling, spg
from fairseq_ot.decoding import passes
from fairseq_ot.decoding.rollout import policy
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Step
from tests.criterions.oracles import reward
from tests.toy import BASELINES, WORDS, assert_close, build

PAD, EOS, VOCABULARY = 1, 2, 4 + len(WORDS)


def follows(counts, weights):
    """Whether the counts could be draws in proportion to the weights."""
    counts, weights = np.asarray(counts), np.asarray(weights, dtype=float)
    possible = weights > 1e-12 * weights.max()
    expected = weights[possible] / weights[possible].sum() * counts.sum()
    if counts[~possible].any():
        return False
    return possible.sum() == 1 or chisquare(counts[possible], expected).pvalue > 1e-4


def record_rollouts(monkeypatch, module):
    rollouts = []

    def recording(*args, **kwargs):
        rollouts.append(roll_out(*args, **kwargs))
        return rollouts[-1]

    monkeypatch.setattr(module, "roll_out", recording)
    return rollouts


@pytest.mark.parametrize(
    "criterion",
    [
        "scheduled_sampling --ss-schedule constant --ss-rate 0",
        "scheduled_sampling --ss-schedule constant --ss-rate 1e-12",
        "raml --raml-temperature 0",
        "raml --raml-temperature 0.01",
        "mixer --mixer-start-update 1",
        "mixer --mixer-start-update 0 --mixer-delta 0",
        "spg --spg-drop 0",
        "spg --spg-drop 0 --reward rouge",
    ],
)
@pytest.mark.parametrize("model", ["transformer", "lstm", "transformer_lm"])
def test_at_its_limit_it_is_cross_entropy(model, criterion):
    toy = build(model, criterion)
    batch = toy.batch(range(24))
    loss, size, logs = toy.criterion(toy.model, batch)
    stock, stock_size, stock_logs = build(model).criterion(toy.model, batch)
    assert size == stock_size
    assert_close(loss, stock, 1e-5)
    assert_close(logs["nll_loss"], stock_logs["nll_loss"], 1e-5)
    assert_close(toy.gradients(loss), toy.gradients(stock))


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("model", ["transformer", "lstm", "luong", "lstm_lm", "transformer_lm"])
def test_it_changes_training_and_leaves_validation_stock(model, name):
    toy, stock = build(model, BASELINES[name]), build(model).criterion
    batch = toy.batch()
    loss = toy.criterion(toy.model, batch)[0]
    assert loss != build(model, "chunked_cross_entropy").criterion(toy.model, batch)[0]
    assert toy.gradients(loss).isfinite().all()
    toy.model.eval()
    assert_close(toy.criterion(toy.model, batch)[0], stock(toy.model, batch)[0], 1e-6)


@pytest.mark.parametrize(
    ("flags", "update", "rate"),
    [
        ("--ss-k 10", 0, 1 - 10 / 11),
        ("--ss-k 10", 25, 1 - 10 / (10 + math.exp(2.5))),
        ("--ss-k 10", 10**9, 1),
        ("--ss-schedule linear --ss-rate 0.5 --ss-updates 100", 40, 0.2),
        ("--ss-schedule linear --ss-rate 0.5 --ss-updates 100", 400, 0.5),
        ("--ss-schedule constant --ss-rate 0.25", 7, 0.25),
    ],
)
def test_scheduled_sampling_feeds_its_own_tokens_at_the_scheduled_rate(
    flags, update, rate, monkeypatch
):
    toy = build("lstm", f"scheduled_sampling {flags}")
    toy.criterion.set_num_updates(update)
    assert toy.criterion.own_token_rate() == pytest.approx(rate)
    monkeypatch.setattr(policy, "draw_tokens", lambda x, *_: x.new_zeros(len(x)).long())
    rollouts = record_rollouts(monkeypatch, scheduled_sampling)
    toy.criterion(toy.model, toy.batch(list(range(24)) * 40))
    fed = rollouts[0].tokens[rollouts[0].mask]
    assert fed.eq(0).float().mean().item() == pytest.approx(rate, abs=0.025)


def test_scheduled_sampling_predicts_the_reference_after_what_it_fed(monkeypatch):
    toy = build("transformer", "scheduled_sampling --ss-schedule constant --ss-rate 0.6")
    rollouts, batch = record_rollouts(monkeypatch, scheduled_sampling), toy.batch()
    loss = toy.criterion(toy.model, batch)[0]
    batch["net_input"]["prev_output_tokens"][:, 1:] = rollouts[0].tokens[:, :-1]
    expected = build().criterion(toy.model, batch)[0]
    assert_close(toy.gradients(loss), toy.gradients(expected))


@pytest.mark.parametrize("temperature", [0.7, 1.1])
def test_raml_draws_references_in_proportion_to_their_exponentiated_reward(temperature):
    task, _, criterion = build("lstm", f"raml --raml-temperature {temperature}")
    dictionary = task.target_dictionary
    dictionary.add_symbol("madeupword0000")
    tag = dictionary.add_symbol("__de__")
    reference = torch.tensor([4, 9, 15, tag, EOS, PAD])
    edited = criterion.edit(reference.repeat(30_000, 1), dictionary)
    assert edited[:, 3:].eq(reference[3:]).all()
    # Sum exp(reward / τ) over every sentence of three words, by its number of edits.
    weights = np.zeros(4)
    for sentence in itertools.product(range(4, VOCABULARY), repeat=3):
        edits = sum(a != b for a, b in zip(sentence, reference.tolist(), strict=False))
        weights[edits] += math.exp(-edits * (1 + math.log(len(WORDS) - 1)) / temperature)
    assert follows(edited.ne(reference).sum(1).bincount(minlength=4), weights)
    substitutes = edited[edited[:, 1] != 9, 1].bincount(minlength=VOCABULARY)
    assert follows(substitutes, [token >= 4 and token != 9 for token in range(VOCABULARY)])


def test_raml_reads_and_predicts_the_same_edited_reference():
    toy = build("transformer", "raml --raml-temperature 1")
    batch = toy.batch()
    torch.manual_seed(5)
    loss = toy.criterion(toy.model, batch)[0]
    torch.manual_seed(5)
    batch["target"] = toy.criterion.edit(batch["target"], toy.task.target_dictionary)
    batch["net_input"]["prev_output_tokens"][:, 1:] = batch["target"][:, :-1]
    assert_close(loss, build().criterion(toy.model, batch)[0], 1e-6)


def test_mixer_hands_over_more_tokens_at_each_interval():
    criterion = build("lstm", "mixer --mixer-start-update 4 --mixer-interval 3").criterion
    counts = []
    for update in range(11):
        criterion.set_num_updates(update)
        counts.append(criterion.sampled_tokens())
    assert counts == [0, 0, 0, 0, 2, 2, 2, 4, 4, 4, 6]


@pytest.mark.parametrize("name", ["bleu", "rouge"])
def test_mixer_estimates_the_gradient_of_the_expected_reward(name):
    toy = build("lstm_lm", f"mixer --mixer-start-update 0 --reward {name} --label-smoothing 0")
    reference = [5, 6, 7]

    def batch(sentences):
        target = torch.tensor(sentences)
        inputs = torch.cat([torch.full_like(target[:, :1], EOS), target[:, :-1]], 1)
        return {"net_input": {"src_tokens": inputs}, "target": target, "ntokens": target.numel()}

    # Every way to go on from the two given words. Whatever follows an EOS sums to 1.
    tokens = [token for token in range(VOCABULARY) if token != PAD]
    sentences = [[5, 6, *rest] for rest in itertools.product(tokens, repeat=2)]
    every = batch(sentences)
    logits = toy.model(**every["net_input"])[0]
    drawn = logits.index_fill(2, torch.tensor(PAD), -torch.inf).softmax(-1)
    probabilities = drawn.gather(2, every["target"][..., None])[:, 2:, 0].prod(1)
    words = (list(itertools.takewhile(EOS.__ne__, sentence)) for sentence in sentences)
    rewards = torch.tensor([reward(name, hypothesis, reference) for hypothesis in words])
    exact = toy.gradients(-probabilities @ rewards.float())
    prefix = toy.gradients(-logits[0].log_softmax(-1)[[0, 1], [5, 6]].sum())

    samples = 40_000
    loss, _, logs = toy.criterion(toy.model, batch([[*reference, EOS]] * samples))
    assert_close(toy.gradients(loss) / samples - prefix, exact, 0.1)
    assert_close(logs["reward"] / samples, probabilities @ rewards.float(), 0.01)


def proposal(name, history, reference, probabilities):
    """p · exp(w · increment) for a very large w, one token at a time."""
    increments = []
    for token in range(VOCABULARY):
        grown = history if token == EOS else [*history, token]
        increment = reward(name, grown, reference) - reward(name, history, reference)
        repeat = history[-1:] == [token]
        misplaced_end = (token == EOS) != (len(history) == len(reference))
        increments.append(-math.inf if token == PAD else increment - repeat - misplaced_end)
    return probabilities * np.exp(1e5 * (np.array(increments) - max(increments)))


@pytest.mark.parametrize("name", ["bleu", "rouge"])
@pytest.mark.parametrize(
    "history",
    [[9], [9, 5], [5, 9, 4], [6, 7, 8, 9], [7, 5, 6, 4], [9, 9, 9, 9, 9], [5, 6, 7, 8, 4]],
)
@pytest.mark.parametrize("reference", [[4, 5, 4, 6, 7], [5, 6, 7, 4, 4]])
def test_spg_draws_follow_its_proposal(name, history, reference):
    criterion = build("lstm_lm", f"spg --reward {name}").criterion
    count, logits = 3000, torch.randn(VOCABULARY) / 2
    target = torch.tensor([*reference, EOS, PAD]).repeat(count, 1)
    step = Step(len(history), None, torch.tensor([history] * count), logits.repeat(count, 1))
    model = logits.double().exp().index_fill(0, torch.tensor(PAD), 0).numpy()
    for guided, weights in ((True, proposal(name, history, reference, model)), (False, model)):
        drawn = criterion.draw(step, target, torch.full((count,), guided))
        assert follows(drawn.bincount(minlength=VOCABULARY), weights)
    # As a captured step sees it: the position is a tensor, and stale tokens follow the history.
    stale = torch.nn.functional.pad(step.history, (0, 7 - len(history)), value=5)
    captured = step._replace(position=torch.tensor([len(history)]), history=stale)
    rest = target, torch.ones(count, dtype=torch.bool), torch.rand(count, 1)
    assert torch.equal(criterion.draw(captured, *rest), criterion.draw(step, *rest))


@pytest.mark.parametrize(
    ("module", "criterion"),
    [
        (passes, "sfot"),
        (scheduled_sampling, "scheduled_sampling --ss-schedule constant --ss-rate 1"),
        (mixer, "mixer --mixer-start-update 0 --mixer-delta 50"),
        (spg, "spg --spg-drop 1"),
    ],
)
def test_an_ignored_prefix_is_given_to_the_rollout(module, criterion, monkeypatch):
    toy = build("transformer", criterion, "--ignore-prefix-size 1")
    rollouts, batch = record_rollouts(monkeypatch, module), toy.batch(range(24))
    logs = toy.criterion(toy.model, batch)[2]
    same = rollouts[0].tokens.eq(batch["target"]).all(0)
    assert same[0] and not same[1]
    assert logs["nll_loss"] > 0


def test_raml_never_edits_an_ignored_prefix():
    toy = build("lstm", "raml --raml-temperature 9", "--ignore-prefix-size 1")
    target = toy.batch(range(24))["target"]
    same = toy.criterion.edit(target, toy.task.target_dictionary).eq(target).all(0)
    assert same[0] and not same[1]


def test_spg_trains_on_the_guided_steps_alone(monkeypatch):
    toy = build("transformer", "spg --spg-drop 0.4")
    rollouts, batch = record_rollouts(monkeypatch, spg), toy.batch()
    torch.manual_seed(5)
    loss = toy.criterion(toy.model, batch)[0]
    torch.manual_seed(5)
    dropped = torch.rand(batch["target"].shape) < 0.4
    batch["net_input"]["prev_output_tokens"][:, 1:] = rollouts[0].tokens[:, :-1]
    batch["target"] = rollouts[0].tokens.masked_fill(dropped, PAD)
    assert_close(toy.gradients(loss), toy.gradients(build().criterion(toy.model, batch)[0]))
