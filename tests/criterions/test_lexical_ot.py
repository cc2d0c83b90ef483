"""lexical_ot against its equation, written out for one unpadded pair at a time."""

import ot
import pytest
import torch

from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Tokens
from fairseq_ot.objectives.lexical import Lexical, Vocabulary
from tests.toy import MLE, TRANSFORMER, assert_close, build, logged


def written_out(toy, rows, one_sided, position=4.0, epsilon=1.0, ratio=1.5, length=32):
    """Σ P·C and −Σ P·log A over the pairs. The plans come from POT."""
    model, words = toy.model, toy.batch(rows)["target"].unique()
    words = words[words != toy.task.target_dictionary.pad()].tolist()
    table, predicting, attending = model.decoder.output_projection.weight[words], 0, 0
    for row in rows:
        batch = toy.batch([row])
        inputs = batch["net_input"]
        encoded = model.encoder(inputs["src_tokens"], inputs["src_lengths"])
        if isinstance(encoded, dict):
            states, head = encoded["encoder_out"][0][:, 0], {"alignment_heads": 1}
        else:
            states, head = sum(encoded[0][:, 0].chunk(2, 1)), {}
        attention = model.decoder(inputs["prev_output_tokens"], encoded, **head)[1]["attn"][0][0]
        columns = [words.index(word) for word in batch["target"][0].tolist()]
        cost = -(states @ table.T).double().log_softmax(1)[:, columns]
        s, t = cost.shape
        far = [[abs(i / s - j / t) for j in range(1, t + 1)] for i in range(1, s + 1)]
        n = s if ratio and s > ratio * t else t  # the words and the blanks
        reach = min(t / n, s / length) if length else t / n
        guided = cost.detach() + position * reach * torch.tensor(far)
        if one_sided:
            plan = (-guided / epsilon).softmax(0)
        else:
            guided = torch.cat([guided, guided.new_ones(s, n - t)], 1).numpy()
            plan = ot.sinkhorn(ot.unif(s), ot.unif(n), guided, epsilon, numItermax=10**5)
            plan = n * torch.from_numpy(plan[:, :t])
        predicting = predicting + (plan * cost).sum()
        attending = attending - (plan * attention.T.log()).sum()
    return predicting, attending


def term_and_loss(toy, model, extra=""):
    loss, _, logs = toy.criterion(toy.model, toy.batch())
    stock = build(model, MLE, extra).criterion(toy.model, toy.batch())[0]
    return loss - stock, logs


@pytest.mark.parametrize("plan", ["transport", "one-sided"])
@pytest.mark.parametrize(
    ("model", "extra"),
    [("transformer", ""), ("prenorm", "--left-pad-source"), ("luong", ""), ("gnmt", "")],
)
def test_the_term_and_its_gradient_follow_the_equation(model, extra, plan):
    toy = build(model, f"lexical_ot --ot-plan {plan}", extra)
    term, logs = term_and_loss(toy, model, extra)
    predicting, attending = written_out(toy, range(6), plan == "one-sided")
    expected = 0.5 * predicting + 0.3 * attending
    assert_close(term, expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(expected), 2e-3)
    assert logged(toy, logs)["ot_unconverged"] == 0


@pytest.mark.parametrize(("ratio", "length"), [(0, 0), (1, 0), (1, 8)])
def test_each_flag_reaches_the_equation(ratio, length):
    flags = "--ot-weight 2 --ot-attention-weight 3 --ot-position-weight 9 --ot-epsilon 0.5"
    flags += f" --ot-tolerance 1e-5 --ot-summary-ratio {ratio} --ot-position-length {length}"
    toy = build("transformer", f"lexical_ot {flags}")
    predicting, attending = written_out(toy, range(6), False, 9, 0.5, ratio, length)
    assert_close(term_and_loss(toy, "transformer")[0], 2 * (predicting + 3 * attending))


def test_activation_checkpointing_loses_no_gradient():
    gradients = []
    for extra in ("", "--checkpoint-activations"):
        toy = build("transformer", "lexical_ot", extra)
        toy.criterion(toy.model, toy.batch())[0].backward()
        gradients.append(torch.cat([p.grad.flatten() for p in toy.model.parameters()]))
    assert_close(*gradients)


def test_the_diagnostics_compare_with_another_pairs_words():
    toy = build("transformer", "lexical_ot --ot-diagnostics-interval 1")
    shown = toy.criterion.monitor.observe([toy.criterion(toy.model, toy.batch())[2]])
    assert shown["ot_grad_share"] > 0
    assert 0 < shown["ot_own"] != shown["ot_other"]


def random_sides(seed):
    generator = torch.Generator().manual_seed(seed)
    table, states = (torch.randn(shape, generator=generator) for shape in ((30, 8), (5, 7, 8)))
    words = torch.randint(30, (5, 9), generator=generator)
    x_mask, y_mask = (torch.rand(5, size, generator=generator) < 0.7 for size in (7, 9))
    x_mask[:, 3] = y_mask[:, 2] = True
    return table, words, Tokens(states, x_mask), Tokens(table[words], y_mask)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("one_sided", [False, True])
def test_only_the_transport_plan_uses_every_source_token_equally(seed, one_sided):
    table, words, source, target = random_sides(seed)
    vocabulary = Vocabulary.of_batch(table, words, target.mask)
    costs, plan, _ = Lexical(summary_ratio=0, one_sided=one_sided).match(source, target, vocabulary)
    x_mass, y_mass = (side.mask / side.mask.sum(1, keepdim=True) for side in (source, target))
    assert (costs > -1e-5).all()
    assert_close(plan.sum(1), y_mass, 2e-3)
    assert torch.allclose(plan.sum(2), x_mass, atol=1e-3) != one_sided


@pytest.mark.parametrize("seed", range(5))
def test_a_summary_may_leave_source_tokens_out_but_gives_none_more_than_a_word(seed):
    table, words, source, target = random_sides(seed)
    target = Tokens(target.vectors, target.mask & (target.mask.cumsum(1) <= 2))
    plan = Lexical().match(source, target, Vocabulary.of_batch(table, words, target.mask)).plan
    taken, summaries = 2 * plan.sum(2), source.mask.sum(1) > 3
    assert_close(2 * plan.sum(1), target.mask, 3e-3)
    assert 0.6 < taken[summaries].max() < 1.01
    assert taken[summaries][source.mask[summaries]].min() < 0.2


def test_the_fillers_that_a_gpu_adds_to_the_vocabulary_change_no_cost(monkeypatch):
    table, words, source, target = random_sides(0)
    exact = Vocabulary.of_batch(table, words, target.mask)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    filled = Vocabulary.of_batch(table, words, target.mask)
    assert len(exact.bias) == len(words[target.mask].unique()) < len(filled.bias)
    assert_close(*(each.costs(source.vectors, target.vectors) for each in (filled, exact)))


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        (f"{TRANSFORMER} --encoder-embed-dim 8", "", "one width"),
        ("lstm", "", "attention_lstm"),
        ("transformer_lm", "", "needs an encoder"),
        ("transformer", "--decoder-layerdrop 0.01", "--ot-attention-weight 0"),
        ("transformer", "--decoder-layerdrop 0.01 --ot-start-update 9", "--ot-attention-weight 0"),
        ("transformer", "--ot-center", "likelihood"),
        ("transformer", "--ot-plan one-sided --ot-tolerance 0.1", "solves nothing"),
    ],
)
def test_what_cannot_work_is_refused_by_the_first_step(model, flags, reason):
    with pytest.raises(TrainingError, match=reason):
        toy = build(model, f"lexical_ot {flags}")
        toy.criterion(toy.model, toy.batch())


def test_layerdrop_works_without_the_attentions_part():
    toy = build("transformer", "lexical_ot --ot-attention-weight 0 --decoder-layerdrop 0.5")
    assert toy.criterion(toy.model, toy.batch())[2]["ot_loss"] > 0
