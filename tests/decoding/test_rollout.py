import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.rollout import loop
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.steppers import GeneralStepper, RecurrentStepper
from fairseq_ot.decoding.rollout.transformer.eager import TransformerStepper
from fairseq_ot.decoding.states import run_model
from tests.toy import MODELS, assert_close, build

PAD, EOS = 1, 2
DROPOUT = "--dropout 0.3 --attention-dropout 0.2 --activation-dropout 0.2"


def start(toy):
    batch = toy.batch(range(12))
    return run_model(toy.model, batch["net_input"]), batch["target"], batch["target"].ne(PAD)


def sampling(step):
    return draw_tokens(step.logits, 1.0, PAD)


def probe(states, mask):
    """A scalar that depends on every real state."""
    generator = torch.Generator().manual_seed(1)
    return (states * torch.randn(states.shape, generator=generator))[mask].sum()


@pytest.mark.parametrize("stepper", [None, GeneralStepper])
@pytest.mark.parametrize("model", MODELS)
def test_fed_the_reference_it_equals_teacher_forcing(model, stepper):
    toy = build(model)
    forward, target, mask = start(toy)
    result = roll_out(
        forward, mask, lambda step: target[step.rows, step.position], stepper_type=stepper
    )
    assert torch.equal(result.tokens, target)
    assert torch.equal(result.mask, mask)
    assert_close(result.states[mask], forward.features[mask], 1e-5)
    assert_close(
        toy.gradients(probe(result.states, mask)), toy.gradients(probe(forward.features, mask))
    )


@pytest.mark.parametrize("stepper", [None, GeneralStepper])
@pytest.mark.parametrize("model", ["prenorm", "transformer_lm", "gnmt"])
def test_under_autocast_no_gradient_is_lost_to_the_steps_without_a_graph(model, stepper):
    toy, found = build(model), []
    for is_low in (False, True):
        with torch.autocast("cpu", enabled=is_low):
            forward, target, mask = start(toy)
            torch.clear_autocast_cache()  # as if the pass had skipped every layer
            for has_graph in (False, True):
                with torch.set_grad_enabled(has_graph):
                    result = roll_out(
                        forward,
                        mask,
                        lambda s, t=target: t[s.rows, s.position],
                        stepper_type=stepper,
                    )
            logits = toy.model.decoder.output_layer(result.states)
        found.append(toy.gradients(probe(logits.float(), mask)))
    assert_close(found[1], found[0], 0.05)


@pytest.mark.parametrize(
    ("model", "layer"), [*((model, -1) for model in MODELS), ("transformer", 1), ("prenorm", 2)]
)
def test_the_fast_paths_equal_the_general_one(model, layer):
    toy = build(model)
    forward, _, mask = start(toy)
    rows = torch.tensor([7, 0, 3, 11, 4, 9, 2])
    results = []
    for stepper in (None, GeneralStepper):
        torch.manual_seed(2)
        results.append(
            roll_out(forward, mask, sampling, rows=rows, layer=layer, stepper_type=stepper)
        )
    fast, general = results
    assert torch.equal(fast.tokens, general.tokens)
    assert_close(fast.states[fast.mask], general.states[fast.mask], 1e-5)
    assert_close(*(toy.gradients(probe(result.states, result.mask)) for result in results))


@pytest.mark.parametrize(
    ("model", "extra", "expected"),
    [
        ("transformer", DROPOUT, TransformerStepper),
        ("prenorm", "", TransformerStepper),
        ("transformer_lm", "", TransformerStepper),
        ("lstm", "", RecurrentStepper),
        ("gnmt", "", RecurrentStepper),
        ("transformer", "--decoder-layerdrop 0.5", GeneralStepper),
        ("transformer", "--checkpoint-activations", GeneralStepper),
        ("transformer", "--quant-noise-pq 0.1 --quant-noise-pq-block-size 4", GeneralStepper),
        ("transformer_lm", "--scale-fc", GeneralStepper),
    ],
)
def test_each_architecture_takes_its_path_and_gets_gradients(model, extra, expected):
    toy = build(model, extra=extra)
    forward, _, mask = start(toy)
    assert loop._fastest_stepper(forward) is expected
    result = roll_out(forward, mask, sampling)
    probe(result.states, result.mask).backward()
    gradient = toy.model.decoder.embed_tokens.weight.grad
    assert gradient.isfinite().all() and gradient.any()
    assert toy.model.decoder.training


@pytest.mark.parametrize("model", ["transformer", "lstm"])
def test_a_sample_ends_at_its_eos_or_at_its_limit(model):
    forward, _, mask = start(build(model))
    limits, eos_at = mask.sum(1), torch.arange(12) % 6
    result = roll_out(forward, mask, lambda s: torch.where(eos_at[s.rows] == s.position, EOS, 5))
    assert torch.equal(result.mask.sum(1), torch.minimum(limits, eos_at + 1))
    assert torch.equal(result.tokens.ne(PAD), result.mask)


def test_a_rollout_leaves_the_encoders_states_as_they_were():
    forward, _, mask = start(build("transformer"))
    before = forward.encoder_states(1).vectors.clone()
    roll_out(forward, mask, sampling, stepper_type=GeneralStepper)
    assert torch.equal(forward.encoder_states(1).vectors, before)


def test_under_dropout_the_states_are_those_that_chose_the_tokens():
    toy = build("transformer", extra=DROPOUT)
    forward, _, mask = start(toy)
    seen = torch.zeros(*mask.shape, 16)

    def recording(step):
        seen[step.rows, step.position] = step.logits
        return sampling(step)

    result = roll_out(forward, mask, recording)
    logits = toy.model.decoder.output_layer(result.states)
    assert_close(logits[result.mask], seen[result.mask], 1e-5)


def test_under_dropout_the_gradient_matches_finite_differences():
    toy = build("transformer", extra=DROPOUT)
    toy.model.double()

    def value():
        torch.manual_seed(3)
        forward, target, mask = start(toy)
        result = roll_out(forward, mask, lambda step: target[step.rows, step.position])
        return probe(result.states, mask)

    parameters = torch.nn.utils.parameters_to_vector(toy.model.parameters()).detach()
    direction = torch.randn_like(parameters)
    slope = toy.gradients(value()) @ direction
    values = []
    for sign in (1, -1):
        shifted = parameters + sign * 1e-7 * direction
        torch.nn.utils.vector_to_parameters(shifted, toy.model.parameters())
        values.append(value())
    assert_close((values[0] - values[1]) / 2e-7, slope)


def test_dropout_is_as_strong_as_in_the_stock_decoder():
    toy = build("transformer", extra=DROPOUT)
    toy.model.encoder.eval()
    batch = toy.batch([0] * 600)
    target = batch["target"]
    with torch.no_grad():
        forward = run_model(toy.model, batch["net_input"])
        result = roll_out(forward, target.ne(PAD), lambda s: target[s.rows, s.position])
    assert_close(result.states.var(0).mean(), forward.features.var(0).mean(), 0.03)


def test_keeping_finished_sentences_as_a_gpu_does_gives_the_same_states(monkeypatch):
    forward, _, mask = start(build("transformer"))
    counts = []

    def greedy(step):
        counts.append(len(step.rows))
        return draw_tokens(step.logits, 0, PAD)

    expected = roll_out(forward, mask, greedy)
    assert counts[-1] < len(mask)
    monkeypatch.setattr(loop, "_reading_is_free", lambda tensor: False)
    counts.clear()
    result = roll_out(forward, mask, greedy)
    assert counts == [len(mask)] * mask.size(1)
    assert torch.equal(result.tokens, expected.tokens)
    assert_close(result.states[result.mask], expected.states[result.mask], 1e-5)


def test_cudnn_attention_is_off_during_a_rollout_and_only_then():
    forward, _, mask = start(build("transformer"))
    seen = set()

    def watching(step):
        seen.add(torch.backends.cuda.cudnn_sdp_enabled())
        return sampling(step)

    with sdpa_kernel([SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]):
        roll_out(forward, mask, watching)
        assert seen == {False} and torch.backends.cuda.cudnn_sdp_enabled()
