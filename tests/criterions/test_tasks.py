"""Multilingual translation, BART, mBART and speech, whose targets hold tokens that are given."""

import functools

import numpy as np
import pytest
import torch
from fairseq import tasks

from fairseq_ot.criterions import mixer, scheduled_sampling, spg
from fairseq_ot.decoding import passes, states
from fairseq_ot.errors import TrainingError
from tests.criterions.test_baselines import record_rollouts
from tests.criterions.test_training import repaired_only
from tests.toy import (
    MLE,
    MODELS,
    TRANSFORMER,
    WORDS,
    Toy,
    assert_close,
    logged,
    parse,
    write_corpus,
)

SIZES = TRANSFORMER.removeprefix("--arch transformer")
LIMITS = "--max-source-positions 99 --max-target-positions 99"
MULTI = f"{TRANSFORMER} {LIMITS} --task translation_multi_simple_epoch --lang-pairs x-y --langs x,y"
MBART = f"--arch mbart_base {SIZES} --task translation_from_pretrained_bart --langs x,y -s x -t y"
NOISE = "--sample-break-mode eos --mask 0.3 --replace-length 1 --rotate 0"
SPEECH = (
    "--task speech_to_text --arch s2t_transformer --conv-channels 8 --encoder-layers 1 "
    "--decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"
)
# The flags, and how many of a target's first tokens are given.
TASKS = {
    "tag first": (f"{MULTI} --decoder-langtok", 1),
    "tag by name": (f"{MULTI} --langtoks {{'main':(None,'tgt')}}", 1),
    "tag for bos": (f"{MULTI} --decoder-langtok --lang-tok-replacing-bos-eos", 0),
    "model per pair": (
        f"--arch multilingual_transformer {SIZES} --task multilingual_translation "
        f"--lang-pairs x-y --decoder-langtok {LIMITS}",
        0,
    ),
    "bart": (f"--arch bart_base {SIZES}", 0),
    # fairseq cannot parse this task's flags beside a Transformer's.
    "denoising": (f"{MODELS['lstm']} --task denoising {NOISE}", 1),
    "mbart": (f"{MBART} --prepend-bos", 1),
    "speech": (SPEECH, 0),
    "tagged speech": (f"{SPEECH} --config-yaml tagged.yaml --ignore-prefix-size 1", 1),
}
EACH_TASK = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[repaired_only] * (name == "mbart")) for name in TASKS]
)
RDROP = "consistency --ot-plan identity"
SAMPLING = [
    "sfot",
    "sfot --ot-straight-through",
    "tfot --ot-features hidden",
    "scheduled_sampling --ss-schedule constant --ss-rate 1",
    "raml --raml-temperature 9",
    "mixer --mixer-start-update 0 --mixer-delta 50",
    "spg --spg-drop 1",
]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = write_corpus(tmp_path_factory.mktemp("tasks"))
    (folder / "train.x-y.y.idx").touch()  # The multilingual task counts shards by these names.
    (folder / "train.x-y.x.idx").touch()
    (folder / "speech.txt").write_text("".join(f"{word} 1\n" for word in [*WORDS, "<lang:y>"]))
    for name, tagged in ("config", False), ("tagged", True):
        settings = f"vocab_filename: speech.txt, prepend_tgt_lang_tag: {tagged}"
        (folder / f"{name}.yaml").write_text(f"{{{settings}, input_feat_per_channel: 4}}")
    rows = ["id\taudio\tn_frames\ttgt_text\ttgt_lang"]
    for row, text in enumerate((folder / "train").read_text().splitlines()):
        frames = np.random.default_rng(row).random((8 + 4 * row, 4), dtype=np.float32)
        np.save(folder / f"{row}.npy", frames)
        rows.append(f"{row}\t{folder}/{row}.npy\t{len(frames)}\t{text}\ty")
    (folder / "train.tsv").write_text("\n".join(rows))

    @functools.cache
    def build(name, criterion):
        flags = f"{TASKS[name][0]} --dropout 0"
        args = parse([str(folder), *f"{flags} --dataset-impl raw --criterion {criterion}".split()])
        task = tasks.setup_task(args)
        task.load_dataset("train")
        task.dataset("train").ordered_indices()
        torch.manual_seed(0)
        return Toy(task, task.build_model(args), task.build_criterion(args))

    return build


class Backward:
    """What `task.train_step` needs of an optimizer."""

    def __init__(self):
        self.param_groups = [{}]

    def backward(self, loss):
        loss.backward()


@EACH_TASK
@pytest.mark.parametrize("criterion", ["tfot", "sinkhorn_divergence", RDROP])
def test_a_term_trains_on_top_of_the_stock_loss(build, name, criterion):
    toy, stock = build(name, criterion), build(name, MLE)
    batch = toy.batch()
    logs, expected = (
        each.task.train_step(batch, each.model, each.criterion, Backward(), 0)[2]
        for each in (toy, stock)
    )
    assert_close(logs["loss"] - logs["ot_weighted"], expected["loss"], 1e-5)
    assert logs["ot_sentences"] == 6
    assert (logged(toy, logs)["ot_loss"] > 0) == (criterion != RDROP)  # It has no dropout here.
    assert all(p.grad.isfinite().all() for p in toy.model.parameters() if p.grad is not None)


@EACH_TASK
@pytest.mark.parametrize("criterion", SAMPLING)
def test_a_sample_has_the_given_tokens_and_then_its_own(build, name, criterion, monkeypatch):
    if name == "mbart" and criterion.startswith(("mixer", "spg")):
        with pytest.raises(TrainingError, match="language tag"):
            build(name, criterion)
        return
    if "speech" in name and "through" in criterion:
        toy = build(name, criterion)
        with pytest.raises(TrainingError, match="stock LSTM or Transformer"):
            toy.criterion(toy.model, toy.batch())
        return
    toy, given = build(name, criterion), TASKS[name][1]
    model, batch = toy.model, toy.batch(range(12))
    if name == "model per pair":
        model, batch = model.models["x-y"], batch["x-y"]
    target, found = batch["target"], []
    if criterion.startswith("raml"):
        found.append(toy.criterion.edit(target, toy.task.target_dictionary))
    read_states = states.read_states

    def reading(decoder, inputs, *rest):
        found.extend([inputs[:, 1:]] * (len(inputs) == len(target)))  # not the trial on two
        return read_states(decoder, inputs, *rest)

    monkeypatch.setattr(states, "read_states", reading)
    modules = passes, scheduled_sampling, mixer, spg
    rollouts = [record_rollouts(monkeypatch, module) for module in modules]
    assert toy.criterion(model, batch)[0].isfinite()
    found += [rollout.tokens for each in rollouts for rollout in each]
    assert found
    for tokens in found:
        assert torch.equal(tokens[:, :given], target[:, :given])
        assert not torch.equal(tokens[:, given], target[:, given])


@repaired_only
def test_the_tag_after_mbarts_eos_is_trained_on_but_neither_compared_nor_edited(build):
    toy = build("mbart", "sfot --ot-reference-share 1 --ot-iterations 500")
    batch = toy.batch()
    assert logged(toy, toy.criterion(toy.model, batch)[2])["ot_loss"] == pytest.approx(-0.1, 1e-2)
    target, dictionary = batch["target"], toy.task.target_dictionary
    edited = build("mbart", "raml --raml-temperature 9").criterion.edit(target, dictionary)
    tags = target.eq(dictionary.index("[y]"))
    assert tags.sum() == 6 and torch.equal(edited[tags], target[tags])


def test_speech_without_padding_is_compared_too_and_has_no_source_embeddings(build):
    toy = build("speech", "sinkhorn_divergence")
    assert toy.criterion(toy.model, toy.batch([3]))[2]["ot_loss"] > 0
    toy = build("speech", "sinkhorn_divergence --ot-features embedding")
    with pytest.raises(TrainingError, match="no plain word-embedding table"):
        toy.criterion(toy.model, toy.batch())
