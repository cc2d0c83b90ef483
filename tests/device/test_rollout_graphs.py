"""The Transformer's rollout as one graph a token, against the eager steps."""

import gc

import pytest
import torch
from fairseq.utils import move_to_cuda

from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.rollout.transformer import graphed
from fairseq_ot.decoding.rollout.transformer.static import StaticSteps
from fairseq_ot.decoding.states import run_model
from fairseq_ot.graphs.capture import without_graphs
from tests.device.cases import ON_CUDA, SIMULATED, falling_back, toy_for
from tests.toy import assert_close, build

pytestmark = ON_CUDA

PAD = 1
SHALLOW = "--encoder-layers 1 --decoder-layers 1"
DROPOUT = "--dropout 0.3 --attention-dropout 0.2 --activation-dropout 0.2"
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def on_the_gpu(model="transformer", extra=DROPOUT):
    toy = build(model, extra=f"{SHALLOW * (model != 'transformer_lm')} {extra}")
    toy.model.to("cuda")
    return toy


def graphs_of(toy):
    return graphed._PROGRAMS[toy.model.decoder].graphs


def outcome(toy, rows=range(3), **choices):
    """The tokens, the states and their gradient, and the next random number."""
    torch.manual_seed(4)
    batch = move_to_cuda(toy.batch(rows))
    forward, target = run_model(toy.model, batch["net_input"]), batch["target"]
    tokens, mask, states = roll_out(forward, target.ne(PAD), Draw(target, PAD, **choices))
    states = states.float() * mask[:, :, None]
    gradient = toy.gradients((states * torch.randn_like(states)).sum())
    return [each.cpu() for each in (tokens, states, gradient, torch.rand((), device="cuda"))]


def assert_as_eager(toy, rows=range(3), tolerance=1e-4, **choices):
    found = outcome(toy, rows, **choices)
    with without_graphs():
        expected = outcome(toy, rows, **choices)
    assert torch.equal(found[0], expected[0])
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize(
    ("model", "extra"), [("transformer", DROPOUT), ("prenorm", ""), ("transformer_lm", DROPOUT)]
)
def test_one_graph_serves_other_batches_and_new_weights(model, extra):
    toy = on_the_gpu(model, extra)
    for rows in range(7), range(9, 12):
        assert_as_eager(toy, rows)
        with torch.no_grad():
            torch._foreach_mul_(list(toy.model.parameters()), 0.9)
    assert len(graphs_of(toy)) == 1


@pytest.mark.parametrize("precision", ["fp16", "bf16", "amp"])
def test_it_follows_the_weights_in_half_precision(precision):
    """The tokens are the reference's, since roundoff would now and then choose others."""
    toy = on_the_gpu()
    toy.model.to(TYPES.get(precision, torch.float32))
    for _ in range(2):
        with torch.autocast("cuda", enabled=precision == "amp"):
            assert_as_eager(toy, tolerance=0.2 if precision == "bf16" else 0.05, reference_share=1)
        toy.model.decoder.layers[0].fc1.weight.data.neg_()
    assert len(graphs_of(toy)) == 1


@pytest.mark.parametrize("name", ["sfot-c", "ss", "mixer", "spg"])
def test_each_criterion_takes_it_and_gets_the_eager_loss(name):
    toy = toy_for(name, f"{SHALLOW} --dropout 0.2 --ignore-prefix-size {int(name != 'ss')}")
    toy.model.to("cuda")

    def step():
        torch.manual_seed(1)
        loss = toy.criterion(toy.model, move_to_cuda(toy.batch(range(3))))[0]
        return torch.cat([loss[None], toy.gradients(loss)]).cpu()

    assert_close(step(), without_graphs()(step)())
    assert len(graphs_of(toy)) == 1 + (name == "mixer")


def test_a_shape_past_the_bound_gives_the_very_numbers_of_its_graph(monkeypatch):
    """So a resumed run, which has captured other shapes, stays exact."""
    replayed = outcome(on_the_gpu())
    monkeypatch.setattr(graphed, "MOST_GRAPHS", 0)
    uncaptured = outcome(toy := on_the_gpu())
    assert not graphs_of(toy) and all(map(torch.equal, replayed[:2], uncaptured[:2]))


def test_graphs_are_made_anew_when_their_memory_or_a_weight_has_moved():
    toy = on_the_gpu()
    for rows in range(3), range(12), range(3):
        assert_as_eager(toy, rows)
    layer = toy.model.decoder.layers[0].fc2
    layer.weight = torch.nn.Parameter(layer.weight.detach() * 2)
    assert_as_eager(toy)
    assert len(graphs_of(toy)) == 1


def test_an_overflow_neither_fails_the_check_nor_lingers():
    toy = on_the_gpu()
    bias = toy.model.decoder.layers[0].self_attn.v_proj.bias.data
    for _ in "before the capture", "after it":
        bias.fill_(torch.inf)
        assert outcome(toy)[1].isnan().all()
        bias.zero_()
        assert_as_eager(toy)
    assert len(graphs_of(toy)) == 1


def test_graphs_that_would_leave_no_memory_are_given_up(monkeypatch):
    reserved = iter([0, 2**30])
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: next(reserved))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2**30, 2**32))
    with falling_back("too little memory"):
        assert_as_eager(on_the_gpu())


def test_a_hook_of_the_user_is_called_at_each_token():
    toy, calls = on_the_gpu(), []
    outcome(toy)  # The first also tries the model on two sentences.
    toy.model.decoder.embed_tokens.register_forward_hook(lambda *_: calls.append(1))
    assert outcome(toy)[0].size(1) == len(calls) - 2  # and once in each whole pass


@pytest.mark.skipif(not SIMULATED, reason="the model's life is the same on any device")
def test_the_workspace_goes_with_its_model():
    gc.collect()
    before, toy = len(graphed._PROGRAMS), on_the_gpu()
    outcome(toy)
    assert len(graphed._PROGRAMS) == before + 1
    del toy
    gc.collect()
    assert len(graphed._PROGRAMS) == before


def waiting(steps, step):
    step(steps)
    steps._position.item()


def spoiling(steps, step):
    step(steps)
    torch.cuda.synchronize()


def stuck(steps, step):
    step(steps)
    if torch.cuda.is_current_stream_capturing():
        steps.rewind()


def wrong_weight(steps, step):
    steps._layers[0].linears["own in"].weight.abs_()
    step(steps)


def too_large(steps, step):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (waiting, "capturing failed .*synchronizing"),
        (stuck, "other tokens"),
        (wrong_weight, "off by"),
        (too_large, "out of memory"),
        (spoiling, "capturing failed"),  # Last, since it leaves an older torch's cache unfreed.
    ],
)
def test_a_fault_gives_one_line_and_the_eager_result(monkeypatch, broken, words):
    step, toy = StaticSteps.step, on_the_gpu()
    monkeypatch.setattr(StaticSteps, "step", lambda steps: broken(steps, step))
    with falling_back(words):
        assert_as_eager(toy)
        assert_as_eager(toy, range(5))
    torch.cuda.empty_cache()
