"""Count a training step's launches on the simulated device. This prints them as tables:

python -m tests.device.launches
"""

import tests.device.simulator  # noqa: F401

# isort: split
import logging
import os
from unittest import mock

import torch
from fairseq.utils import move_to_cuda

from fairseq_ot.decoding.rollout.transformer import compiled, static
from fairseq_ot.patches.patch import stock_optimizers
from fairseq_ot.transport.kernels import gpu
from tests.device.cases import as_trained, toy_for, trainer_for
from tests.device.simulator.ledger import counting, note_launch

# The depth and the dropout of transformer_iwslt_de_en. Widths change no count.
IWSLT = "--encoder-layers 6 --decoder-layers 6 --dropout 0.3 --share-decoder-input-output-embed"
NAMES = "mle chunked sd-hidden tfot lexical-ot rdrop sfot-c ss mixer spg straight-through nat"
NAMES += " order-agnostic"
LENGTHS = 25, 50, 100


def _count_only(*args, **options):
    note_launch("triton")
    for result in args[3:6]:
        result.numbers.zero_()


_COUNTED = mock.MagicMock(**{"__getitem__.return_value": _count_only})


def as_one_launch(inputs):
    """The static step, as a CUDA graph would launch it."""
    note_launch("graph")
    with counting():
        return static.step(inputs)


@mock.patch.multiple(gpu, loss_kernel=_COUNTED, solve_kernel=_COUNTED)
def ledgers(name, extra, lengths, dtype=torch.float32):
    """Of a step, forward and backward, for sentences of each length. A first step warms up."""
    toy, found = toy_for(name, extra), []
    toy.model.to("cuda", dtype)
    toy.criterion.to("cuda", dtype)
    for update, length in enumerate([max(lengths), *lengths], start=1):
        tokens = torch.tensor([*range(4, 3 + length), toy.task.target_dictionary.eos()])
        pairs = [{"id": n, "source": tokens[n:], "target": tokens[n:]} for n in range(2)]
        batch = move_to_cuda(as_trained(toy, toy.task.dataset("train").collater(pairs)))
        if hasattr(toy.criterion, "set_num_updates"):
            toy.criterion.set_num_updates(update)  # Update 0 would take diagnostics.
        toy.model.zero_grad()
        with counting() as ledger:
            toy.criterion(toy.model, batch)[0].backward()
        found.append(ledger)
    return found[1:]


def optimizer_launches(precision, extra=IWSLT):
    """What fairseq's trainer does with the gradients: scale them, clip them and take a step."""
    toy = toy_for("mle", extra)
    trainer = trainer_for(toy, precision, "--weight-decay 1e-4")
    for _ in "first", "later":
        trainer.optimizer.backward(sum(weight.sum() for weight in toy.model.parameters()))
        with counting() as ledger:
            trainer.optimizer.multiply_grads(0.5)
            trainer.clip_grad_norm(0)
            trainer.optimizer.step()
            trainer.zero_grad()
    return ledger.launches.total()


def line(name):
    """The launches of a step under --fp16 are fixed + a_token × length."""
    short, long = (each.launches.total() for each in ledgers(name, IWSLT, (4, 5), torch.float16))
    return short - 4 * (long - short), long - short


def main():
    logging.disable(logging.INFO)
    print("Precision | fairseq's optimizer | With the plugin")
    for precision in "float32", "fp16", "bf16":
        with stock_optimizers():
            stock = optimizer_launches(precision)
        print(precision, stock, optimizer_launches(precision), sep=" | ")

    lines = {name: line(name) for name in NAMES.split()}
    with (
        mock.patch.dict(os.environ, {compiled.SWITCH: "1"}),
        mock.patch.object(compiled, "_compile", lambda device: as_one_launch),
    ):
        lines["sfot-c, compiled"] = line("sfot-c")
    optimizer = optimizer_launches("fp16")
    print(f"\nCase, under --fp16 | Fixed | A token | Over cross-entropy, at {LENGTHS} tokens")
    for name, (fixed, a_token) in lines.items():
        stock = optimizer + lines["nat" if name in ("nat", "order-agnostic") else "mle"][0]
        ratios = (f"{(optimizer + fixed + a_token * length) / stock:.2f}×" for length in LENGTHS)
        print(name, fixed, a_token, *ratios, sep=" | ")


if __name__ == "__main__":
    main()
