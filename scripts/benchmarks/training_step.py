"""Each criterion's training step: what the chunked output layer saves, and what its term costs.

A step is forward and backward, on real batches and one thread, and is timed by CPU time. The
optimizer is left out, since it is the same for all. The models are untrained, so samples never end
early: this is the rollout's worst case.

    python scripts/benchmarks/training_step.py --source valid.de --target valid.en

The two files are BPE-encoded IWSLT14 text, plain or compressed.
"""

import argparse
import collections
import functools
import itertools
import logging
import time
from pathlib import Path

import torch
from fairseq import options
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from timing import interleaved_times, peak_tensor_bytes, print_table

from fairseq_ot.corpora import read_lines

BASELINE = "label_smoothed_cross_entropy"
CHUNKED = "chunked_cross_entropy"
CRITERIONS = ["lexical_ot", "sinkhorn_divergence", "tfot", "sfot", "sfot --ot-rollout-share 0.25"]

IWSLT_VOCABULARIES = (8848, 6632)
IWSLT = "--arch transformer_iwslt_de_en --share-decoder-input-output-embed --dropout 0.3"
SMALL = " ".join(
    f"--{side}-embed-dim 128 --{side}-ffn-embed-dim 256 --{side}-layers 2"
    for side in ("encoder", "decoder")
)
# Flags, tokens a batch, and vocabulary sizes.
MODELS = {
    "iwslt-40k": (IWSLT, 2048, (40_000, 40_000)),
    "iwslt": (IWSLT, 2048, IWSLT_VOCABULARIES),
    "small": (f"{IWSLT} {SMALL} --dropout 0.1", 1536, (4000, 4000)),
    # Its encoder is twice its decoder's width; halved here, the Sinkhorn criterion applies too.
    "lstm": ("--arch attention_lstm_iwslt15 --encoder-hidden-size 256", 2048, IWSLT_VOCABULARIES),
}


def encode(path: Path, size: int) -> tuple[list[torch.Tensor], list[int], Dictionary]:
    """The sentences, their lengths, and a dictionary cut or filled to exactly `size`."""
    lines = list(read_lines(path))
    dictionary = Dictionary()
    for line in lines:
        dictionary.encode_line(line, append_eos=False)
    dictionary.finalize(nwords=size, padding_factor=size)
    sentences = [dictionary.encode_line(line, add_if_not_exist=False).long() for line in lines]
    return sentences, [len(sentence) for sentence in sentences], dictionary


class Bench:
    """One of MODELS, with batches spread evenly over the sentence lengths."""

    def __init__(self, name: str, source_file: Path, target_file: Path, batch_count: int) -> None:
        self._flags, max_tokens, sizes = MODELS[name]
        source, target = encode(source_file, sizes[0]), encode(target_file, sizes[1])
        self._task = TranslationTask(TranslationConfig(), source[2], target[2])
        dataset = LanguagePairDataset(*source, *target, shuffle=False)
        rows = dataset.batch_by_size(dataset.ordered_indices(), max_tokens=max_tokens)
        chosen = [rows[(2 * i + 1) * len(rows) // (2 * batch_count)] for i in range(batch_count)]
        self.batches = [dataset.collater([dataset[row] for row in batch]) for batch in chosen]
        torch.manual_seed(1)
        self._model = self._task.build_model(self._parse(BASELINE))

    def criterion(self, flags: str) -> torch.nn.Module:
        return self._task.build_criterion(self._parse(flags))

    def train(self, criterion: torch.nn.Module, batches: list[dict]) -> None:
        for batch in batches:
            criterion(self._model, batch)[0].backward()
            self._model.zero_grad()

    def _parse(self, criterion: str) -> argparse.Namespace:
        words = f"data {self._flags} --label-smoothing 0.1 --criterion {criterion}".split()
        return options.parse_args_and_arch(options.get_training_parser(), words)


def measure(name: str, args: argparse.Namespace) -> list[list[str]]:
    bench = Bench(name, args.source, args.target, args.batches)
    train, batches = bench.train, bench.batches
    criterions = {flags: bench.criterion(flags) for flags in [BASELINE, CHUNKED, *args.criterions]}
    middle = [batches[len(batches) // 2]]
    peaks = {  # This also warms each criterion up.
        c: peak_tensor_bytes(functools.partial(train, criterion, middle))
        for c, criterion in criterions.items()
    }
    seconds = collections.Counter()
    for batch in batches:
        steps = {c: functools.partial(train, each, [batch]) for c, each in criterions.items()}
        # Steps are too long to repeat often, and a disturbance only ever adds time.
        seconds.update(interleaved_times(steps, args.rounds, time.process_time, min, warm_up=False))
    return [
        [
            name,
            f"`{c}`",
            f"{seconds[c] / len(batches):.3f}",
            f"{peaks[c] / 2**20:.0f}",
            *(
                f"{seconds[c] / seconds[other]:.2f}× / {peaks[c] / peaks[other]:.2f}×"
                for other in (BASELINE, CHUNKED)
            ),
        ]
        for c in criterions
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--criterions", nargs="*", default=CRITERIONS, help="each with its flags")
    parser.add_argument("--batches", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    logging.disable(logging.INFO)  # fairseq logs to the output, amid the table.
    torch.set_num_threads(1)
    print_table(
        ["Model", "Criterion", "Seconds", "Peak MiB", "Time / memory over stock", "Over chunked"],
        itertools.chain.from_iterable(measure(name, args) for name in args.models),
    )


if __name__ == "__main__":
    main()
