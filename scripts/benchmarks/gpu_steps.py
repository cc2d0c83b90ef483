"""Each criterion's update on a GPU, beside stock fairseq's, through fairseq's own trainer.

The models are untrained, and of the size of transformer_iwslt_de_en or attention_lstm_iwslt15. A
batch is 4,096 made-up tokens in sentences of one length. The stock side has fairseq's criterion
and optimizer, and like ours goes without cuDNN's attention. Ours is timed as it runs by default,
with only its rollouts captured, and with no graphs.
"""

import argparse
import contextlib
import functools
import gc
import logging
import time
import warnings
from collections.abc import Callable, Iterator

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

from fairseq_ot.graphs import capture
from fairseq_ot.patches.patch import switched_off

PRECISIONS = {
    "float32": "",
    "fp16": "--fp16 --fp16-init-scale 1",
    "amp": "--amp --amp-init-scale 1",
    "bf16": "--bf16",
}
ROLLOUTS = ["sfot", "scheduled_sampling --ss-schedule constant", "mixer --mixer-start-update 0"]
ROLLOUTS += ["spg"]
CRITERIONS = ["sfot", "lexical_ot", "sinkhorn_divergence", "tfot", CHUNKED, "consistency"]
CRITERIONS += ["order_agnostic", "raml", *ROLLOUTS[1:]]
NAT = "--task translation_lev --noise full_mask --arch nonautoregressive_transformer"
COLUMNS = {"criterion": "", "length": "", "ms": ".1f", "rollout graphs ms": ".1f"}
COLUMNS |= {"eager ms": ".1f", "stock ms": ".1f", "over stock": ".2f", "graphs MiB": ".0f"}
COLUMNS |= {"eager MiB": ".0f", "stock MiB": ".0f", "capture s": ".1f"}


def architecture(model: str, tiny: bool) -> str:
    if model == "lstm":
        flags = "--{0}-embed-dim 16 --{0}-hidden-size 16" * tiny
        name = "--arch attention_lstm_iwslt15"
    else:
        flags = "--{0}-embed-dim {1} --{0}-ffn-embed-dim {2} --{0}-layers {3}"
        flags, name = f"{flags} --{{0}}-attention-heads 4", f"{IWSLT} {NAT * (model == 'nat')}"
    sizes = (32, 32, 1) if tiny else (512, 1024, 6)
    return " ".join([name, *(flags.format(side, *sizes) for side in ("encoder", "decoder"))])


def reserved_mebibytes() -> float:
    """What stays reserved between updates."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / 2**20


class Bench:
    """One model, which the trainers of all its criterions share."""

    def __init__(self, model: str, precision: str, tiny: bool) -> None:
        stock = "nat_loss" if model == "nat" else BASELINE
        self._flags = f"{architecture(model, tiny)} {PRECISIONS[precision]}"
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
        self._stock = self.trainer(stock)

    def stock_update(self, length: int) -> Callable[[], object]:
        return self.update(self._stock, length)

    def measure(self, criterion: str, length: int) -> Iterator[Row]:
        trainer = self.trainer(f"{criterion} --cuda-graphs")
        ours = self.update(trainer, length)
        calls = {"ms": ours, "stock ms": switched_off("all")(self.stock_update(length))}
        calls["eager ms"] = capture.without_graphs()(switched_off("graphs")(ours))
        if criterion in ROLLOUTS and "lstm" not in self._flags:
            calls["rollout graphs ms"] = switched_off("graphs")(ours)
        for _ in range(2):  # The optimizers get their state.
            calls["eager ms"](), calls["stock ms"]()
        row = {f"{name} MiB": peak_mebibytes(calls[f"{name} ms"]) for name in ("eager", "stock")}
        before, start = reserved_mebibytes(), time.perf_counter()
        ours(), ours()  # The first captures, and the second checks.
        if torch.cuda.is_available():
            (captured,) = trainer.get_criterion().updates._graphs.values()
            assert captured.is_checked
        row |= {"capture s": time.perf_counter() - start}
        row |= {"graphs MiB": reserved_mebibytes() - before}
        row |= {name: 1e3 * each for name, each in interleaved_times(calls, self._rounds).items()}
        yield row | {"over stock": row["ms"] / row["stock ms"]}

    def update(self, trainer: Trainer, length: int) -> Callable[[], object]:
        return finished(functools.partial(trainer.train_step, [self._batch(length)]))

    def trainer(self, criterion: str) -> Trainer:
        task = self._task()
        return Trainer(self._cfg, task, self._model, task.build_criterion(self._parse(criterion)))

    def _task(self) -> TranslationTask:
        if NAT in self._flags:
            settings = TranslationLevenshteinConfig(noise="full_mask")
            return TranslationLevenshteinTask(settings, *self._dictionaries)
        return TranslationTask(TranslationConfig(), *self._dictionaries)

    def _batch(self, length: int) -> dict:
        count, sides = self._tokens // length, []
        for dictionary in self._dictionaries:
            tokens = torch.randint(dictionary.nspecial, len(dictionary), (count, length))
            tokens[:, -1] = dictionary.eos()
            sides += [tokens, [length] * count, dictionary]
        dataset = LanguagePairDataset(*sides)
        return dataset.collater([dataset[row] for row in range(count)])

    @functools.cache  # noqa: B019  (a bench lives as long as the program)
    def _parse(self, criterion: str) -> argparse.Namespace:
        training = "--optimizer adam --lr 1e-7 --label-smoothing 0.1 --distributed-world-size 1"
        words = f"data {self._flags} {training} --criterion {criterion}".split()
        return options.parse_args_and_arch(options.get_training_parser(), words)


def jobs(args: argparse.Namespace) -> Iterator[Job]:
    bench = functools.cache(functools.partial(Bench, precision=args.precision, tiny=args.tiny))

    def job(criterion: str, length: int) -> Job:
        model = "nat" if criterion.startswith("order_agnostic") else args.model
        name = {"criterion": criterion, "model": model, "precision": args.precision}
        return name | {"length": length}, lambda: bench(model).measure(criterion, length)

    lengths = [4] if args.tiny else args.lengths
    return (job(criterion, length) for criterion in args.criterions for length in lengths)


@contextlib.contextmanager
def without_falling_back() -> Iterator[None]:
    """A path that has fallen back must not be reported under the fast one's name."""

    def fail(record: logging.LogRecord) -> bool:
        raise AssertionError(record.getMessage())

    warnings.filterwarnings("error", "transport on cuda")
    capture.logger.addFilter(fail)
    try:
        yield
    finally:
        capture.logger.removeFilter(fail)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=["transformer", "lstm"], default="transformer")
    add("--precision", choices=PRECISIONS, default="fp16")
    add("--criterions", nargs="+", default=CRITERIONS, help="each with its flags")
    add("--lengths", nargs="+", type=int, default=[25, 100], help="tokens a sentence")
    args = parse_arguments(parser)
    logging.disable(logging.INFO)
    torch.backends.cuda.enable_cudnn_sdp(False)
    with without_falling_back():
        report(jobs(args), COLUMNS, args.rows)


if __name__ == "__main__":
    main()
