"""`--criterion order_agnostic` on fairseq's non-autoregressive models."""

import math

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_ot.installation.environment import user_dir
from tests.criterions.test_training import SCRIPTS, flags, repaired_only, torchrun, trained
from tests.toy import TRANSFORMER, assert_close, build, logged, weights

SIZES = TRANSFORMER.removeprefix("--arch transformer") + " --task translation_lev"
VANILLA = f"--arch nonautoregressive_transformer {SIZES} --noise full_mask"
COPYING = f"{VANILLA} --src-embedding-copy --pred-length-offset --left-pad-source"
CMLM = f"--arch cmlm_transformer {SIZES} --noise random_mask"
PLAIN = "order_agnostic --ot-floor 0 --ot-ngrams 1 --ot-ce-share 0"


def step(model, criterion):
    """The toy, its batch, its loss for each unit of the sample size, and its logs."""
    toy = build(model, criterion)
    sample = toy.batch()
    sample["prev_target"] = toy.task.inject_noise(sample["target"])
    loss, sample_size, logs = toy.criterion(toy.model, sample)
    return toy, sample, loss / sample_size, logs


@pytest.mark.parametrize("model", [VANILLA, COPYING, CMLM], ids=["vanilla", "copying", "cmlm"])
@pytest.mark.parametrize(
    "limit", ["order_agnostic --ot-ce-share 1", f"{PLAIN} --ot-plan identity"], ids=["ce", "plan"]
)
def test_at_its_limits_it_is_nat_loss(model, limit):
    (toy, _, loss, logs), (stock, _, expected, stock_logs) = (
        step(model, criterion) for criterion in (limit, "nat_loss")
    )
    assert_close(loss, expected, 1e-6)
    assert_close(toy.gradients(loss), stock.gradients(expected), 1e-5)
    for key in ("loss", "nll_loss"):
        assert logged(toy, logs)[key] == pytest.approx(logged(stock, stock_logs)[key], abs=2e-3)


@pytest.mark.parametrize("model", [VANILLA, CMLM], ids=["vanilla", "cmlm"])
def test_it_is_nat_loss_on_the_reference_that_scipy_reorders(model):
    toy, sample, loss, logs = step(model, PLAIN)
    source, target = sample["net_input"], sample["target"].clone()
    outputs = toy.model(source["src_tokens"], source["src_lengths"], sample["prev_target"], target)
    guessed = sample["prev_target"].eq(toy.model.unk)
    for row, lprobs in enumerate(outputs["word_ins"]["out"].detach().log_softmax(-1)):
        words = target[row, guessed[row]]
        _, order = linear_sum_assignment(-lprobs[guessed[row]][:, words])
        target[row, guessed[row]] = words[order]
    expected = build(model, "nat_loss").criterion(toy.model, sample | {"target": target})[0]
    assert_close(loss, expected, 1e-3)
    moved = target.ne(sample["target"]).sum() / guessed.sum()
    assert 0 < logged(toy, logs)["ot_moved"] == pytest.approx(moved.item(), abs=0.05)


def test_the_logs_show_what_fell_under_the_floor_and_what_did_not_converge():
    toy, _, _, logs = step(VANILLA, "order_agnostic --ot-floor 0.9")
    shown = logged(toy, logs)
    assert shown["ot_dropped"] == pytest.approx(1, abs=0.01) and shown["ot_loss"] == 0
    toy, sample, _, _ = step(VANILLA, "order_agnostic --ot-iterations 1")
    toy.model.decoder.output_projection.weight.data *= 30
    assert logged(toy, toy.criterion(toy.model, sample)[2])["ot_unconverged"] > 0
    toy, _, _, logs = step(VANILLA, PLAIN)
    assert logged(toy, logs)["ot_dropped"] == logged(toy, logs)["ot_unconverged"] == 0
    assert logs.keys() == step(VANILLA, "order_agnostic --ot-start-update 5")[3].keys()


def test_the_validation_loss_is_scipys_matching_of_costs_that_stop_at_the_floor():
    toy, sample, _, _ = step(VANILLA, "order_agnostic --ot-ngrams 1 --ot-floor 0.05")
    source, target = sample["net_input"], sample["target"]
    with torch.no_grad():
        _, size, logs = toy.criterion(toy.model.eval(), sample)
        out = toy.model(source["src_tokens"], source["src_lengths"], sample["prev_target"], target)
    total, capped = 0, 0
    guessed = sample["prev_target"].eq(toy.model.unk)
    for probs, words, mask in zip(out["word_ins"]["out"].softmax(-1), target, guessed, strict=True):
        costs = -probs[mask][:, words[mask]].clamp(min=0.05).log2()
        total += costs[linear_sum_assignment(costs)].sum().item()
        capped += probs[mask][:, words[mask]].lt(0.05).sum()
    shown = logged(toy, logs)
    assert capped and shown["loss"] == pytest.approx(
        total / size.item() + shown["length"] / 10, rel=0.01
    )


def test_the_gradient_share_is_that_of_the_change_from_nat_loss():
    toy, _, loss, logs = step(VANILLA, "order_agnostic --ot-diagnostics-interval 1")
    stock, _, base, _ = step(VANILLA, "nat_loss")
    ours, theirs = toy.gradients(loss), stock.gradients(base)
    shown = logged(toy, logs)
    assert shown["ot_weight"] == 0.9
    share = (ours - theirs).norm() / theirs.norm()
    assert shown["ot_grad_share"] == pytest.approx(share.item(), rel=1e-3)


class OldCastCache(TorchFunctionMode):
    """Autocast's cache as torch 2.5 has it: a weight's first cast is kept, gradient or not."""

    def __init__(self):
        super().__init__()
        self.casts = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear and torch.is_autocast_cache_enabled():
            args = (args[0], self.casts.setdefault(args[1], args[1].clone()), *args[2:])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("casting", [OldCastCache, lambda: torch.autocast("cpu")])
def test_glancing_loses_no_gradient_to_cached_casts(casting):
    toy, sample, _, _ = step(COPYING, "order_agnostic --glancing 0.5")
    with casting():
        loss = toy.criterion(toy.model, sample)[0]
    loss.backward()
    assert [name for name, each in toy.model.named_parameters() if each.grad is None] == []
    assert torch.is_autocast_cache_enabled()


@pytest.mark.parametrize("model", [VANILLA, COPYING], ids=["vanilla", "copying"])
def test_glancing_shows_words_to_the_decoder_and_leaves_them_unscored(model):
    toy, sample, _, plain = step(model, "order_agnostic")
    glancing = build(model, "order_agnostic --glancing 0.5").criterion
    passes = []
    toy.model.register_forward_hook(lambda _, inputs, out: passes.append((inputs[2], out)))
    _, scored, _ = glancing(toy.model, sample)
    (_, first), (inputs, second) = passes
    shown = inputs.ne(sample["prev_target"])
    wrong = first["word_ins"]["out"].argmax(-1).ne(sample["target"])
    wrong &= sample["prev_target"].eq(toy.model.unk)
    assert shown.any() and torch.equal(shown.sum(1), wrong.sum(1) // 2)
    assert torch.equal(inputs[shown], sample["target"][shown])
    assert scored == plain["sample_size"] - shown.sum()
    assert not torch.allclose(first["word_ins"]["out"], second["word_ins"]["out"])
    assert "forward_copying_source" not in vars(toy.model.decoder)
    assert glancing(toy.model.eval(), sample)[1] == plain["sample_size"]


def test_it_builds_no_more_tensors_of_the_vocabularys_size_than_nat_loss():
    class Large(TorchDispatchMode):
        def __init__(self, size):
            super().__init__()
            self.size, self.made = size, 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            is_new = not function.is_view and not function._schema.is_mutable
            if is_new and isinstance(result, torch.Tensor):
                self.made += result.dim() > 1 and result.size(-1) == self.size
            return result

    def count(criterion):
        toy, sample, _, _ = step(f"{VANILLA} --decoder-embed-dim 20", criterion)
        with Large(len(toy.task.target_dictionary)) as large:
            toy.criterion(toy.model, sample)[0].backward()
        return large.made

    assert 0 < count("order_agnostic") <= count("nat_loss")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_close_to_float32(dtype):
    toy, sample, expected, _ = step(VANILLA, PLAIN)
    loss, sample_size, _ = toy.criterion(toy.model.to(dtype), sample)
    assert loss.dtype == torch.float32 and math.isfinite(toy.gradients(loss).float().norm())
    assert_close(loss / sample_size, expected, 0.02)


@pytest.mark.parametrize(
    ("model", "extra", "reason"),
    [
        ("transformer", "", "add --task translation_lev"),
        (f"{VANILLA} --noise no_noise", "", "--noise full_mask"),
        pytest.param(
            f"{VANILLA} --arch nacrf_transformer --crf-beam-approx 4",
            "",
            "all words in one pass",
            marks=repaired_only,
        ),
        (VANILLA, "--ot-floor 1", "--ot-floor is 1"),
        (VANILLA, "--ot-ngrams 9", "--ot-ngrams is 9"),
        (VANILLA, "--ot-ce-share 2", "--ot-ce-share is 2"),
        (VANILLA, "--ot-ce-share 1 --ot-floor 0.2", "--ot-floor does not apply"),
        (VANILLA, "--glancing 1.5", "--glancing is 1.5"),
        (VANILLA, "--ot-plan identity --ot-step 1", "--ot-step does not apply"),
        (VANILLA, "--report-accuracy", "--report-accuracy does not apply"),
    ],
)
def test_what_cannot_work_is_refused(model, extra, reason):
    with pytest.raises(ValueError, match=reason):
        step(model, f"order_agnostic {extra}")


@pytest.mark.slow
def test_the_delay_holds_and_resuming_changes_nothing(tmp_path):
    def run(name, extra, updates):
        settings = f"--batch-size 3 --update-freq 2 --max-update {updates}"
        return trained(tmp_path / name, f"order_agnostic --glancing 0.5 {extra}", settings, CMLM)

    assert torch.equal(run("broken", "--ot-start-update 2", 2), run("off", "--ot-ce-share 1", 2))
    unbroken = run("unbroken", "--ot-start-update 2", 4)
    assert torch.equal(run("broken", "--ot-start-update 2", 4), unbroken)
    assert not torch.equal(run("off", "--ot-ce-share 1", 4), unbroken)


@pytest.mark.slow
def test_the_update_is_the_same_however_the_batch_is_split(tmp_path):
    extra = "--max-update 2 --optimizer sgd --lr 0.5 --dropout 0 --length-loss-factor 0"
    whole = trained(tmp_path / "whole", PLAIN, f"{extra} --batch-size 24", VANILLA)
    split = trained(tmp_path / "split", PLAIN, f"{extra} --batch-size 6 --update-freq 4", VANILLA)
    assert_close(split, whole, 1e-5)


@pytest.mark.slow
def test_two_processes_resume_with_changes_and_measure_the_best_again(tmp_path):
    start = trained(tmp_path, "order_agnostic", "--max-epoch 1 --keep-best-checkpoints 1", COPYING)
    # Five batches, so that one process also gets a dummy batch.
    extra = "--distributed-backend gloo --ddp-backend legacy_ddp --batch-size 5 --max-epoch 2"
    extra += f" --user-dir {user_dir()} --ot-diagnostics-interval 1 --eval-bleu"
    extra += " --load-checkpoint-on-all-dp-ranks --ot-floor 0.01 --resume-with-changes"
    words = flags(tmp_path, "order_agnostic", extra, COPYING)
    log = torchrun("--no-python", SCRIPTS / "fairseq-train", *words).stdout
    for text in ("on 2 devices", "measured again", '"train_ot_grad_share"', '"valid_bleu"'):
        assert text in log
    assert not torch.equal(weights(tmp_path / "checkpoint_last.pt"), start)
