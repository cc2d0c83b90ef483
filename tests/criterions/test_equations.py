"""Each OT variant against the papers' equations, written out for one unpadded sentence.

The oracle shares no code with the package. It reads states through fairseq's public
`extract_features`, and decodes by re-reading the whole prefix.
"""

import pytest
import torch

from tests.criterions.equations import (
    cosine_cost,
    debiased,
    entropic,
    ipot,
    ipot_on,
    kl_cost,
    unbalanced,
)
from tests.toy import VARIANTS, assert_close, build

PAD, EOS = 1, 2
WEIGHT = 3.0


class Sentence:
    def __init__(self, toy, row):
        item, self.decoder = toy.task.dataset("train")[row], toy.model.decoder
        self.target, self.encoder_out = item["target"].tolist(), None
        if hasattr(toy.model, "encoder"):
            source = item["source"][None]
            self.encoder_out = toy.model.encoder(source, torch.tensor([source.numel()]))
            self.source_embeddings = toy.model.encoder.embed_tokens(source)[0]

    def states(self, tokens):
        """One for each token: the state that predicts it."""
        inputs = torch.tensor([[EOS, *tokens[:-1]]])
        return self.decoder.extract_features(inputs, self.encoder_out)[0][0]

    def probabilities(self, tokens):
        return self.decoder.output_layer(self.states(tokens)).softmax(-1)

    def predictions(self, tokens):
        return self.probabilities(tokens).index_fill(1, torch.tensor(PAD), 0).argmax(1).tolist()

    def averaged(self, tokens):
        return self.probabilities(tokens) @ self.decoder.embed_tokens.weight

    def free_running(self, given=()):
        tokens = list(given)
        while len(tokens) < len(self.target) and EOS not in tokens:
            tokens.append(self.predictions([*tokens, EOS])[-1])
        return tokens

    def encoder_states(self):
        out = self.encoder_out
        return (out["encoder_out"][0] if isinstance(out, dict) else out[0])[:, 0]

    def ot(self, variant):
        target = self.target
        states, embeddings = self.states(target), self.decoder.embed_tokens(torch.tensor(target))
        return {
            "tfot": lambda: ipot(self.averaged(target), embeddings, 0),
            "tfot-source": lambda: ipot(self.averaged(target), self.source_embeddings, 0),
            "tfot-c": lambda: ipot(self.states(self.predictions(target)), states, 0.1),
            "sfot-c": lambda: ipot(self.states(self.free_running()), states, 0.1),
            "sfot-c-detached": lambda: ipot(self.states(self.free_running()), states.detach(), 0.1),
            "sfot": lambda: ipot(self.averaged(self.free_running()), embeddings, 0),
            "sd-hidden": lambda: debiased(self.encoder_states(), states),
            "sd-emb-src": lambda: debiased(self.averaged(target), self.source_embeddings),
            "sd-emb-tgt": lambda: debiased(self.averaged(target), embeddings),
            "sinkhorn-distance": lambda: entropic(self.encoder_states(), states),
        }[variant]()


def ot_term(model, criterion):
    """The toy, and what the criterion adds to the cross-entropy. Training, but greedy."""
    toy = build(model, criterion)
    toy.criterion.cfg.ot_temperature = 0
    batch = toy.batch()
    loss, _, logs = toy.criterion(toy.model, batch)
    # Stock's loss has other roundoff, which would swamp a small term.
    return toy, loss - build(model, "chunked_cross_entropy").criterion(toy.model, batch)[0], logs


CASES = [(model, variant) for model in ("prenorm", "lstm") for variant in VARIANTS]
CASES += [("transformer", variant) for variant in ("tfot-c", "sfot-c", "sd-hidden")]
CASES += [(model, "sfot-c") for model in ("luong", "gnmt")]
CASES += [
    (model, variant)
    for model in ("transformer_lm", "lstm_lm")
    for variant in ("tfot", "tfot-c", "sfot-c", "sfot")
]


@pytest.mark.parametrize(("model", "variant"), CASES)
def test_value_and_gradient_follow_the_paper(model, variant):
    epsilon = "--ot-epsilon 0.2" if "sinkhorn" in VARIANTS[variant] else ""
    toy, term, logs = ot_term(model, f"{VARIANTS[variant]} --ot-weight {WEIGHT} {epsilon}")
    expected = sum(Sentence(toy, row).ot(variant) for row in range(6))
    assert_close(term, WEIGHT * expected, 1e-3)
    assert_close(logs["ot_loss"], expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(WEIGHT * expected), 3e-3)


@pytest.mark.parametrize(
    ("flags", "formula"),
    [
        (
            "tfot --ot-weight 2 --ot-source-weight 3",
            lambda s: 2 * s.ot("tfot") + 3 * s.ot("tfot-source"),
        ),
        ("tfot --ot-weight 0 --ot-source-weight 3", lambda s: 3 * s.ot("tfot-source")),
        ("tfot --ot-weight 1 --ot-reduction token", lambda s: len(s.target) * s.ot("tfot")),
        ("sfot --ot-weight 1 --ot-detach-reference", lambda s: s.ot("sfot-c-detached")),
        (
            "sinkhorn_divergence --ot-weight 1 --ot-no-debias --ot-epsilon 0.2 --ot-unbalanced 0.5",
            lambda s: unbalanced(s.encoder_states(), s.states(s.target)),
        ),
        (
            "sfot --ot-weight 1 --ot-features distribution",
            lambda s: ipot_on(kl_cost(*map(s.probabilities, (s.free_running(), s.target))), 0),
        ),
        (
            "sfot --ot-weight 1 --ot-plan identity",
            lambda s: cosine_cost(s.states(s.free_running()), s.states(s.target)).diag().mean(),
        ),
        # The last layer of a post-norm Transformer is its final features.
        ("sfot --ot-weight 1 --ot-layer 2", lambda s: s.ot("sfot-c")),
    ],
)
def test_options_follow_their_formulas(flags, formula):
    toy, term, _ = ot_term("transformer", flags)
    expected = sum(formula(Sentence(toy, row)) for row in range(6))
    assert_close(term, expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(expected), 3e-3)


def test_an_inner_layer_is_that_layers_output():
    toy, term, _ = ot_term("transformer", "sinkhorn_divergence --ot-layer 1 --ot-epsilon 0.2")
    outputs = {}
    toy.model.encoder.layers[0].register_forward_hook(lambda _, __, x: outputs.update(source=x))
    toy.model.decoder.layers[0].register_forward_hook(lambda _, __, x: outputs.update(target=x[0]))
    expected = 0
    for row in range(6):
        toy.model(**toy.batch([row])["net_input"])
        expected += 0.1 * debiased(outputs["source"][:, 0], outputs["target"][:, 0])
    assert_close(term, expected, 1e-3)


@pytest.mark.parametrize("variant", ["tfot", "tfot-c"])
def test_an_ignored_prefix_is_read_but_not_compared(variant):
    toy = build("transformer", VARIANTS[variant], "--ignore-prefix-size 1")
    toy.model.eval()
    expected = 0
    for sentence in (Sentence(toy, row) for row in range(6)):
        target = sentence.target
        if variant == "tfot":
            embeddings = sentence.decoder.embed_tokens(torch.tensor(target))
            expected += ipot(sentence.averaged(target)[1:], embeddings[1:], 0)
        else:
            fed = [target[0], *sentence.predictions(target)[1:]]
            expected += ipot(sentence.states(fed)[1:], sentence.states(target)[1:], 0.1)
    assert_close(toy.criterion(toy.model, toy.batch())[2]["ot_loss"], expected, 1e-3)


@pytest.mark.parametrize("model", ["prenorm", "lstm"])
def test_centring_subtracts_each_sides_mean_over_the_batch(model):
    toy, term, _ = ot_term(model, "sinkhorn_divergence --ot-center --ot-epsilon 0.2 --ot-weight 1")
    sentences = [Sentence(toy, row) for row in range(6)]
    sides = [s.encoder_states() for s in sentences], [s.states(s.target) for s in sentences]
    centred = ([each - torch.cat(side).mean(0) for each in side] for side in sides)
    expected = sum(map(debiased, *centred))
    assert_close(term, expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(expected), 3e-3)


def straight_through_states(sentence, tokens, temperature, given):
    """Read the whole prefix again for each token, as one_hot + p − stop_gradient(p)."""
    table = sentence.decoder.embed_tokens
    one_hots = torch.eye(table.num_embeddings)
    inputs, states = [one_hots[EOS]], []
    for position, token in enumerate(tokens):
        with table.register_forward_hook(lambda *_: (torch.stack(inputs) @ table.weight)[None]):
            states.append(sentence.states(tokens[: position + 1])[-1])
        logits = sentence.decoder.output_layer(states[-1])
        p = (logits.index_fill(0, torch.tensor(PAD), -torch.inf) / temperature).softmax(0)
        inputs.append(one_hots[token] + (p - p.detach()) * (position >= given))
    return torch.stack(states)


@pytest.mark.parametrize(
    ("model", "temperature", "given"),
    [
        ("prenorm", 0, 0),
        ("transformer", 0.5, 1),
        ("lstm", 0, 0),
        ("gnmt", 0, 0),
        ("transformer_lm", 2, 0),
        ("lstm_lm", 0, 0),
    ],
)
def test_straight_through_is_backpropagation_through_every_choice(
    model, temperature, given, monkeypatch
):
    def greedy(logits, _, pad, uniform):
        return logits.index_fill(-1, torch.tensor(pad), -torch.inf).argmax(-1)

    monkeypatch.setattr("fairseq_ot.decoding.rollout.policy.draw_tokens", greedy)
    prefix = f"--ignore-prefix-size {given}"
    toy = build(model, f"sfot --ot-straight-through --ot-temperature {temperature}", prefix)
    for parameter in toy.model.parameters():  # An untrained LSTM hardly reads its input.
        parameter.data *= 1 if "transformer" in model or model == "prenorm" else 6
    batch = toy.batch()
    term = (
        toy.criterion(toy.model, batch)[0]
        - build(model, extra=prefix).criterion(toy.model, batch)[0]
    )
    expected = plain = 0
    for sentence in (Sentence(toy, row) for row in range(6)):
        tokens = sentence.free_running(sentence.target[:given])
        reference = sentence.states(sentence.target)[given:]
        states = straight_through_states(sentence, tokens, temperature or 1, given)
        expected += 0.1 * ipot(states[given:], reference, 0.1)
        plain += 0.1 * ipot(sentence.states(tokens)[given:], reference, 0.1)
    assert_close(term, plain, 1e-3)
    # Of the gradient, compare only what the choices add.
    assert_close(toy.gradients(term - plain), toy.gradients(expected - plain), 1e-2)


def test_a_fed_reference_token_passes_no_gradient_to_the_choice():
    flags = "sfot --ot-features embedding --ot-reference-share 1"
    (toy, term, _), (other, plain, _) = (
        ot_term("transformer", flags + extra) for extra in (" --ot-straight-through", "")
    )
    assert_close(toy.gradients(term), other.gradients(plain), 1e-3)
