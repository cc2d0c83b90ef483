"""The static step under torch.compile. Inductor takes minutes, so these use cheaper backends."""

import gc
import warnings

import numpy as np
import pytest
import torch
from fairseq.data import LanguagePairDataset
from torch._dynamo.testing import CompileCounterWithBackend

from fairseq_ot.corpora import read_lines
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.transformer import compiled, static
from fairseq_ot.decoding.states import run_model
from tests.decoding.test_rollout import DROPOUT, EOS, PAD, probe, sampling
from tests.toy import assert_close, build

pytestmark = pytest.mark.filterwarnings("error:the rollout runs uncompiled")
ONE_LAYER = "--encoder-layers 1 --decoder-layers 1"


@pytest.fixture
def use(monkeypatch):
    """Switch the compiled step on with a backend, or with a function in its place."""
    compile_ = torch.compile

    def use(backend):
        monkeypatch.setenv(compiled.SWITCH, "1")
        if callable(backend):
            return monkeypatch.setattr(torch, "compile", lambda *_, **__: backend)
        counter = CompileCounterWithBackend(backend)
        monkeypatch.setattr(torch, "compile", lambda f, **how: compile_(f, **how, backend=counter))
        return counter

    yield use
    torch._dynamo.reset()


def outcome(toy, rows=range(12)):
    """The tokens, the states and their gradient, and the next random number."""
    torch.manual_seed(4)
    batch = toy.batch(rows)
    result = roll_out(run_model(toy.model, batch["net_input"]), batch["target"].ne(PAD), sampling)
    gradient = toy.gradients(probe(result.states, result.mask))
    return result.tokens, result.states[result.mask], gradient, torch.rand(())


def assert_as_eager(toy, monkeypatch, rows=range(12), tolerance=1e-5):
    found = outcome(toy, rows)
    with monkeypatch.context() as patch:
        patch.setenv(compiled.SWITCH, "0")
        expected = outcome(toy, rows)
    assert torch.equal(found[0], expected[0])
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("extra", ["", DROPOUT])
@pytest.mark.parametrize("model", ["transformer", "prenorm", "transformer_lm"])
def test_the_static_step_equals_the_eager_one(use, monkeypatch, model, extra):
    shapes = set()
    use(lambda inputs: (shapes.add(inputs.caches[0].shape), static.step(inputs))[1])
    toy = build(model, extra=extra)
    for rows in range(12), range(3):
        assert_as_eager(toy, monkeypatch, rows)
    assert len(shapes) == 1


@pytest.mark.slow
def test_it_is_one_graph_that_sees_new_weights_and_other_batches(use, monkeypatch):
    counter = use("aot_eager")
    toy = build("transformer", extra=DROPOUT)
    assert_as_eager(toy, monkeypatch)
    for parameter in toy.model.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    assert_as_eager(toy, monkeypatch, range(5, 15))
    assert counter.frame_count == 1


def test_under_autocast_it_sees_new_weights(use, monkeypatch):
    use(static.step)
    toy = build("transformer")
    for _ in range(2):
        with torch.autocast("cpu"):
            assert_as_eager(toy, monkeypatch, tolerance=0.03)
        toy.model.decoder.layers[0].fc1.weight.data.neg_()


def test_what_a_cuda_graph_reads_keeps_its_address(use):
    seen = set()

    def step(inputs):
        linears = [linear for layer in inputs.layers for linear in layer.linears.values()]
        leaves = torch.utils._pytree.tree_leaves((inputs[1:], linears))
        seen.add(tuple(leaf.data_ptr() for leaf in leaves if isinstance(leaf, torch.Tensor)))
        return static.step(inputs)

    use(step)
    toy = build("transformer", extra=DROPOUT)
    kept = [outcome(toy, rows) for rows in (range(12), range(5, 15), range(2))]
    assert len(kept) == 3 and len(seen) == 1


def test_an_overflow_neither_fails_the_check_nor_lingers(use, monkeypatch):
    use(static.step)
    toy = build("transformer")
    bias = toy.model.decoder.layers[0].self_attn.v_proj.bias.data
    for _ in "before the check", "after it":
        bias.fill_(torch.inf)
        assert outcome(toy)[1].isnan().all()
        bias.zero_()
        assert_as_eager(toy, monkeypatch)


def no_compiler(inputs):
    raise RuntimeError("no working\nC++ compiler")


def stale_position(inputs):
    return static.step(inputs._replace(position=torch.zeros(1).long()))


def wrong_tape(inputs):
    x, results, widths = static.step(inputs)
    return x, results.roll(1, 1), widths


@pytest.mark.parametrize(
    ("broken", "words"),
    [(no_compiler, r"no working C\+\+"), (stale_position, "off by"), (wrong_tape, "off by")],
)
def test_a_failed_check_warns_once_and_changes_no_result(use, monkeypatch, broken, words):
    use(broken)
    toy = build("transformer", extra=DROPOUT)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_as_eager(toy, monkeypatch, tolerance=0)
    (warning,) = (each for each in caught if each.category is RuntimeWarning)
    with pytest.raises(RuntimeWarning, match=words):
        raise warning.message


def test_it_is_off_by_default_in_validation_and_for_other_decoders(use, monkeypatch):
    monkeypatch.delenv(compiled.SWITCH, raising=False)
    decoder = build("transformer").model.decoder
    assert not compiled.CompiledStepper.supports(decoder)
    use(static.step)
    assert compiled.CompiledStepper.supports(decoder)
    assert not compiled.CompiledStepper.supports(decoder.eval())
    assert not compiled.CompiledStepper.supports(build("lstm").model.decoder)


def test_shapes_past_the_limit_run_eagerly(use, monkeypatch):
    rows_seen = set()
    use(lambda inputs: (rows_seen.add(len(inputs.x)), static.step(inputs))[1])
    monkeypatch.setattr(compiled, "MOST_SHAPES", 1)
    toy = build("transformer")
    for rows in range(3), range(12):
        assert_as_eager(toy, monkeypatch, rows)
    assert rows_seen == {8}


def test_the_workspace_goes_with_its_model(use):
    use(static.step)
    gc.collect()
    before, toy = len(compiled._PROGRAMS), build("transformer")
    outcome(toy)
    assert len(compiled._PROGRAMS) == before + 1
    del toy
    gc.collect()
    assert len(compiled._PROGRAMS) == before


@pytest.mark.slow
def test_an_epoch_of_iwslt14_compiles_at_most_12_times(use, corpora, monkeypatch):
    """Real lengths, batched as fairseq does it. Each sample ends at once, which spares time."""
    counter = use("eager")
    monkeypatch.setattr(compiled.TransformerStepper, "step", None)  # No batch may run eagerly.
    toy, sides = build("transformer", extra=ONE_LAYER), []
    for language in "de", "en":
        files = sorted((corpora / "iwslt14_de_en" / "bpe").glob(f"*.{language}*"))
        sizes = [len(line.split()) + 1 for file in files for line in read_lines(file)]
        sides += [[torch.tensor([5] * (n - 1) + [EOS]) for n in sizes], sizes, toy.task.src_dict]
    dataset = LanguagePairDataset(*sides, shuffle=False)
    batches = dataset.batch_by_size(dataset.ordered_indices(), 4096, None, 8)
    assert len(dataset) > 14_000
    for index in np.random.default_rng(0).permutation(len(batches)):
        batch = dataset.collater([dataset[row] for row in batches[index]])
        with torch.no_grad():
            forward = run_model(toy.model, batch["net_input"])
            roll_out(forward, batch["target"].ne(PAD), lambda step: step.rows * 0 + EOS)
    assert 1 < counter.frame_count <= 12
