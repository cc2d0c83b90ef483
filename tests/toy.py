"""Tiny fairseq tasks, models and batches, built in memory through fairseq's own parser."""

import contextlib
import functools
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from fairseq import metrics, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_ot  # noqa: F401

WORDS = [f"w{number}" for number in range(12)]

TRANSFORMER = (
    "--arch transformer --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 16 "
    "--decoder-embed-dim 16 --encoder-ffn-embed-dim 24 --decoder-ffn-embed-dim 24 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2"
)
LANGUAGE_MODEL = "--task language_modeling --sample-break-mode eos --decoder-embed-dim 16"
SIZES = "--encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-hidden-size 16"
MODELS = {
    "transformer": TRANSFORMER,
    "prenorm": f"{TRANSFORMER} --encoder-normalize-before --decoder-normalize-before "
    "--decoder-learned-pos --layernorm-embedding --activation-fn gelu --share-all-embeddings",
    "lstm": f"--arch lstm {SIZES} --encoder-hidden-size 8 --encoder-bidirectional "
    "--decoder-out-embed-dim 16",
    "luong": f"--arch attention_lstm_iwslt15 {SIZES} --encoder-hidden-size 16",
    "gnmt": f"--arch attention_lstm_wmt16 {SIZES} --encoder-hidden-size 16",
    "transformer_lm": f"{LANGUAGE_MODEL} --arch transformer_lm --decoder-layers 2 "
    "--decoder-ffn-embed-dim 24 --decoder-attention-heads 2 --decoder-input-dim 12 "
    "--decoder-output-dim 12",
    "lstm_lm": f"{LANGUAGE_MODEL} --arch lstm_lm --decoder-out-embed-dim 16",
}

# The eight OT variants, by their names in recipes.
VARIANTS = {
    "tfot": "tfot",
    "tfot-c": "tfot --ot-features hidden",
    "sfot-c": "sfot",
    "sfot": "sfot --ot-features embedding",
    "sd-hidden": "sinkhorn_divergence",
    "sd-emb-src": "sinkhorn_divergence --ot-features embedding",
    "sd-emb-tgt": "sinkhorn_divergence --ot-features embedding --ot-against reference",
    "sinkhorn-distance": "sinkhorn_divergence --ot-no-debias",
}
# The objectives that compare predictive distributions.
DISTRIBUTIONS = {
    "consistency": "consistency --ot-word-dropout 0.1 --ot-diagnostics-interval 1",
    "rdrop": "consistency --ot-plan identity",
    "teacher": "consistency --ot-teacher",
    "sfot-kl": "sfot --ot-features distribution",
}
LEXICAL = {"lexical-ot": "lexical_ot", "lexical-one-sided": "lexical_ot --ot-plan one-sided"}
# The baselines, set to differ from cross-entropy at the first update.
BASELINES = {
    "ss": "scheduled_sampling --ss-schedule constant",
    "raml": "raml",
    "mixer": "mixer --mixer-start-update 0",
    "spg": "spg",
}
MLE = "label_smoothed_cross_entropy"


def write_corpus(folder, pairs=24):
    """Pairs of unequal lengths for translation, with their targets as a monolingual corpus."""
    rng = random.Random(0)
    for name in ("dict.txt", "dict.x.txt", "dict.y.txt"):
        (folder / name).write_text("".join(f"{word} 1\n" for word in WORDS))
    for split, count in (("train", pairs), ("valid", 6), ("test", 6)):
        sources = [rng.choices(WORDS, k=rng.randint(1, 8)) for _ in range(count)]
        targets = [source[::-1][: rng.randint(2, 7)] for source in sources]
        for suffix, lines in ((".x-y.x", sources), (".x-y.y", targets), ("", targets)):
            (folder / f"{split}{suffix}").write_text("".join(" ".join(w) + "\n" for w in lines))
    return folder


@functools.cache
def _corpus_folder():
    folder = tempfile.TemporaryDirectory()
    write_corpus(Path(folder.name))
    return folder


def data_flags():
    return [_corpus_folder().name, "--dataset-impl", "raw"]


def train_flags(model, criterion, extra=""):
    flags = f"{MODELS.get(model, model)} --dropout 0 --label-smoothing 0.1 --criterion {criterion}"
    common = "--cpu --num-workers 0 --required-batch-size-multiple 1 --batch-size 6"
    return [*data_flags(), *f"{flags} {common} {extra}".split()]


def parse(flags):
    return options.parse_args_and_arch(options.get_training_parser(), flags)


def configure(flags):
    return convert_namespace_to_omegaconf(parse(flags))


class Toy(NamedTuple):
    task: object
    model: object
    criterion: object

    def batch(self, rows=range(6)):
        dataset = self.task.dataset("train")
        return dataset.collater([dataset[row] for row in rows])

    def gradients(self, loss):
        parameters = list(self.model.parameters())
        found = torch.autograd.grad(loss, parameters, materialize_grads=True, retain_graph=True)
        return torch.cat([gradient.flatten() for gradient in found])


def build(model="transformer", criterion=MLE, extra="", seed=0):
    """From the parsed flags alone: composing a whole configuration takes a second."""
    args = parse(train_flags(model, criterion, extra))
    task = tasks.setup_task(args)
    task.load_dataset("train")
    torch.manual_seed(seed)
    return Toy(task, task.build_model(args), task.build_criterion(args))


def logged(toy, *logs):
    """What fairseq's log would show after an update with these micro-batches."""
    with metrics.aggregate(new_root=True) as meters:
        toy.task.reduce_metrics(list(logs), toy.criterion)
    return meters.get_smoothed_values()


def train(flags):
    """`fairseq-train` in this process."""
    from fairseq import checkpoint_utils
    from fairseq_cli.train import main

    with contextlib.suppress(AttributeError):
        del checkpoint_utils.save_checkpoint.best
    main(configure(flags))


def weights(checkpoint):
    state = torch.load(checkpoint)["model"]
    return torch.cat([v.flatten().float() for k, v in state.items() if "_float_tensor" not in k])


def assert_close(actual, expected, tolerance=1e-4):
    """In relative norm, so that a vector of small gradients is held to the same standard."""
    actual, expected = actual.detach().double(), expected.detach().double()
    assert expected.norm() > 0
    assert (actual - expected).norm() <= tolerance * expected.norm()
