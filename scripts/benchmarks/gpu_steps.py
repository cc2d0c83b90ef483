"""Each criterion's update on a GPU, beside the stock criterion's, through fairseq's own trainer.

The models are of the size of transformer_iwslt_de_en, and untrained. A batch is 4,096 made-up
tokens in sentences of one length. As in a recipe, both sides take the multi-tensor update and go
without cuDNN's attention. `sfot` is also timed with its compiled step, last, since compiling
takes longest.
"""

import argparse
import functools
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from unittest import mock

import torch
from fairseq import options
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.tasks.translation_lev import TranslationLevenshteinConfig, TranslationLevenshteinTask
from fairseq.trainer import Trainer
from gpu_common import Job, Row, finished, parse_arguments, peak_mebibytes, report
from timing import interleaved_times
from training_step import BASELINE, CHUNKED, IWSLT, IWSLT_VOCABULARIES

from fairseq_ot.decoding.rollout.transformer.compiled import SWITCH
from fairseq_ot.installation.gpus import WITHOUT_CUDNN_ATTENTION

PRECISIONS = {
    "float32": "",
    "fp16": "--fp16 --fp16-init-scale 1",
    "amp": "--amp --amp-init-scale 1",
    "bf16": "--bf16",
}
ROLLOUTS = [
    "sfot",
    "sfot --ot-rollout-share 0.25",
    "scheduled_sampling --ss-schedule constant",
    "mixer --mixer-start-update 0",
    "spg",
]
CRITERIONS = [CHUNKED, "tfot", "sinkhorn_divergence", "consistency", "order_agnostic", "raml"]
CRITERIONS += ["lexical_ot", *ROLLOUTS]
NAT = "--task translation_lev --noise full_mask --arch nonautoregressive_transformer"
COLUMNS = {"criterion": "", "length": "", "compiled": "", "ms": ".1f", "stock ms": ".1f"}
COLUMNS |= {"over stock": ".2f", "peak MiB": ".0f", "stock peak MiB": ".0f", "first s": ".1f"}


def sizes(width: int, hidden: int, layers: int) -> str:
    flags = "--{0}-embed-dim {1} --{0}-ffn-embed-dim {2} --{0}-layers {3} --{0}-attention-heads 4"
    return " ".join(flags.format(side, width, hidden, layers) for side in ("encoder", "decoder"))


class Bench:
    """One model, which the trainers of all its criterions share."""

    def __init__(self, stock: str, precision: str, tiny: bool) -> None:
        size = sizes(32, 32, 1) if tiny else sizes(512, 1024, 6)
        self._flags = f"{IWSLT} {NAT * (stock == 'nat_loss')} {size} {PRECISIONS[precision]}"
        if not torch.cuda.is_available():  # fairseq flattens them only on a GPU.
            self._flags += " --fp16-no-flatten-grads"
        self._tokens, self._rounds = (12, 1) if tiny else (4096, 5)
        self._dictionaries = [Dictionary(), Dictionary()]
        for dictionary, words in zip(self._dictionaries, IWSLT_VOCABULARIES, strict=True):
            for number in range(len(dictionary), 16 if tiny else words):
                dictionary.add_symbol(f"w{number}")
        self._cfg = convert_namespace_to_omegaconf(self._parse(stock))
        torch.manual_seed(1)
        self._model = self._task().build_model(self._parse(stock))
        self._stock = self._trainer(stock)

    def stock_update(self, length: int) -> Callable[[], object]:
        return self._update(self._stock, length)

    def measure(self, criterion: str, lengths: list[int], compiled: bool) -> Iterator[Row]:
        trainer = self._trainer(criterion)
        for length in lengths:
            ours, stock = self._update(trainer, length), self.stock_update(length)
            with mock.patch.dict(os.environ, {SWITCH: str(int(compiled))}):
                start = time.perf_counter()
                ours()
                first = time.perf_counter() - start
                seconds = interleaved_times({"ours": ours, "stock": stock}, self._rounds)
                peaks = {"peak MiB": peak_mebibytes(ours), "stock peak MiB": peak_mebibytes(stock)}
            times = {"ms": 1e3 * seconds["ours"], "stock ms": 1e3 * seconds["stock"]}
            ratio = seconds["ours"] / seconds["stock"]
            yield {"length": length, **times, "over stock": ratio, **peaks, "first s": first}

    def _update(self, trainer: Trainer, length: int) -> Callable[[], object]:
        return finished(functools.partial(trainer.train_step, [self._batch(length)]))

    def _task(self) -> TranslationTask:
        if NAT in self._flags:
            settings = TranslationLevenshteinConfig(noise="full_mask")
            return TranslationLevenshteinTask(settings, *self._dictionaries)
        return TranslationTask(TranslationConfig(), *self._dictionaries)

    def _trainer(self, criterion: str) -> Trainer:
        task = self._task()
        return Trainer(self._cfg, task, self._model, task.build_criterion(self._parse(criterion)))

    def _batch(self, length: int) -> dict:
        count, sides = self._tokens // length, []
        for dictionary in self._dictionaries:
            tokens = torch.randint(dictionary.nspecial, len(dictionary), (count, length))
            tokens[:, -1] = dictionary.eos()
            sides += [tokens, [length] * count, dictionary]
        dataset = LanguagePairDataset(*sides)
        return dataset.collater([dataset[row] for row in range(count)])

    def _parse(self, criterion: str) -> argparse.Namespace:
        training = "--optimizer adam --lr 1e-7 --label-smoothing 0.1 --distributed-world-size 1"
        words = f"data {self._flags} {training} --criterion {criterion}".split()
        return options.parse_args_and_arch(options.get_training_parser(), words)


def jobs(args: argparse.Namespace) -> Iterator[Job]:
    bench = functools.cache(functools.partial(Bench, precision=args.precision, tiny=args.tiny))

    def job(criterion: str, lengths: list[int], compiled: bool) -> Job:
        name = {"criterion": criterion, "precision": args.precision, "compiled": compiled}
        stock = "nat_loss" if criterion.startswith("order_agnostic") else BASELINE
        return name, lambda: bench(stock).measure(criterion, lengths, compiled)

    lengths = [4] if args.tiny else args.lengths
    yield from (job(criterion, lengths, compiled=False) for criterion in args.criterions)
    for length in lengths[: args.compiled_lengths]:
        yield from (job(c, [length], compiled=True) for c in args.criterions if c == "sfot")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--precision", choices=PRECISIONS, default="float32")
    add("--criterions", nargs="+", default=CRITERIONS, help="each with its flags")
    add("--lengths", nargs="+", type=int, default=[25, 50, 100], help="tokens a sentence")
    add("--compiled-lengths", type=int, default=1, metavar="N", help="compile the first N of them")
    args = parse_arguments(parser)
    logging.disable(logging.INFO)
    os.environ.update(WITHOUT_CUDNN_ATTENTION)  # torch reads them at its first attention.
    # A path that has fallen back must not be reported under the fast one's name.
    warnings.filterwarnings("error", "the rollout runs uncompiled|transport on cuda")
    report(jobs(args), COLUMNS, args.rows)


if __name__ == "__main__":
    main()
