"""Count a training step's launches on the simulated device. This prints them as tables:

python -m tests.device.launches
"""

import tests.device.simulator  # noqa: F401

# isort: split
import logging
from unittest import mock

import torch
from fairseq.utils import move_to_cuda

from fairseq_ot.graphs.capture import without_graphs
from fairseq_ot.patches.patch import stock_optimizers
from fairseq_ot.transport.kernels import gpu
from tests.device.cases import as_trained, toy_for, trainer_for
from tests.device.simulator.ledger import counting
from tests.device.simulator.patches import KERNELS, Interpreted

# The depth and the dropout of transformer_iwslt_de_en. Widths change no count.
IWSLT = "--encoder-layers 6 --decoder-layers 6 --dropout 0.3 --share-decoder-input-output-embed"
NAMES = "mle chunked sd-hidden tfot lexical-ot rdrop sfot-c ss mixer spg straight-through nat"
NAMES += " order-agnostic luong-mle luong-sfot"


class _Counted(Interpreted):
    """A kernel that only writes zeros for its results, which spares the interpreter's time."""

    def __init__(self):
        super().__init__(mock.MagicMock(**{"__getitem__.return_value": self._write}))

    @staticmethod
    def _write(*args, **options):
        for result in args[3:6]:
            result.zero_()


without_solving = mock.patch.multiple(gpu, **dict.fromkeys(KERNELS, _Counted()))


def batch_of(toy, length):
    tokens = torch.tensor([*range(4, 3 + length), toy.task.target_dictionary.eos()])
    pairs = [{"id": n, "source": tokens[n:], "target": tokens[n:]} for n in range(2)]
    return toy.task.dataset("train").collater(pairs)


@without_solving
def update_ledger(name, extra="", length=5):
    """Of a whole update under --fp16, once its graph has been captured and checked."""
    toy = toy_for(name, extra + " --cuda-graphs" * ("mle" not in name and name != "nat"))
    trainer = trainer_for(toy, "fp16")
    for _ in range(3):
        with counting() as ledger:
            trainer.train_step([batch_of(toy, length)])
    return ledger


@without_solving
def ledgers(name, extra, lengths, dtype=torch.float32):
    """Of a step, forward and backward, for sentences of each length. A first step warms up."""
    toy, found = toy_for(name, extra), []
    toy.model.to("cuda", dtype)
    toy.criterion.to("cuda", dtype)
    for update, length in enumerate([max(lengths), *lengths], start=1):
        batch = move_to_cuda(as_trained(toy, batch_of(toy, length)))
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


def line(name, extra):
    """The launches of a step under --fp16 are fixed + a_token × length."""
    short, long = (each.launches.total() for each in ledgers(name, extra, (4, 5), torch.float16))
    return short - 4 * (long - short), long - short


def main():
    logging.disable(logging.INFO)
    print("Precision | fairseq's optimizer | With the plugin")
    for precision in "float32", "fp16", "bf16":
        with stock_optimizers():
            stock = optimizer_launches(precision)
        print(precision, stock, optimizer_launches(precision), sep=" | ")

    print("\nCase, under --fp16 | An update | Eager, at 25 tokens | A token, eager | By default")
    for name in NAMES.split():
        extra = "" if name.startswith("luong") else IWSLT
        fixed, a_token = without_graphs()(line)(name, extra)
        eager = optimizer_launches("fp16") + fixed + 25 * a_token
        captured = update_ledger(name, extra).launches.total()
        print(name, captured, eager, a_token, line(name, extra)[1], sep=" | ")


if __name__ == "__main__":
    main()
