"""Run in two processes: each criterion's gradient under DDP is the mean of the workers' own.

Then fairseq's own trainer makes updates under `pytorch_ddp`, and looks for a checkpoint.
"""

import functools
import sys
from pathlib import Path

import pytest
import torch
from fairseq.distributed import ModuleProxyWrapper
from fairseq.trainer import Trainer
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.toy import (
    BASELINES,
    DISTRIBUTIONS,
    LEXICAL,
    VARIANTS,
    assert_close,
    build,
    configure,
    train_flags,
)

TRAINER = "--optimizer adam --lr 0.01 --distributed-world-size 2 --update-freq 2"
THROUGH_THE_TRAINER = [
    ("prenorm", "chunked_cross_entropy"),
    ("prenorm", "lexical_ot --ot-fade-updates 2 --rdrop-weight 1 --dropout 0.1"),
    ("luong", "sfot --ot-start-update 1 --ot-grad-share 0.5"),
]


def check(model, criterion, rank):
    toy = build(model, criterion, "--dropout 0.2")
    batch = toy.batch(range(6 * rank, 6 * rank + 6))
    torch.manual_seed(rank)
    expected = toy.gradients(toy.criterion(toy.model, batch)[0]) / 2
    distributed.all_reduce(expected)
    # That search must find the output layer, which the model's own call leaves to the chunks.
    searches = criterion in ("tfot", "raml")
    wrapped = ModuleProxyWrapper(
        DistributedDataParallel(toy.model, find_unused_parameters=searches)
    )
    # DDP complains of a parameter without gradient in the step after.
    for _ in range(2):
        toy.model.zero_grad()
        torch.manual_seed(rank)
        toy.criterion(wrapped, batch)[0].backward()
    assert_close(torch.cat([p.grad.flatten() for p in toy.model.parameters()]), expected, 1e-5)


@functools.cache
def configuration():
    """With fairseq's default backend, `pytorch_ddp`, which is what a GPU gets."""
    cfg = configure(train_flags("transformer", "tfot", TRAINER))
    cfg.distributed_training.distributed_rank = distributed.get_rank()
    return cfg


def trainer_of(model, criterion):
    return Trainer(configuration(), *(toy := build(model, criterion))), toy


def check_updates(model, criterion, rank):
    """Two batches an update, and at the second a worker that has run out of them."""
    trainer, toy = trainer_of(model, criterion)
    assert isinstance(trainer.model.module, DistributedDataParallel)
    batches = [toy.batch(range(start, start + 6)) for start in (6 * rank, 12 + 6 * rank)]
    trainer.reset_dummy_batch(batches[0])
    before = torch.cat([p.detach().flatten() for p in toy.model.parameters()])
    for update in (batches, [batches[0], {} if rank else batches[1]], batches):
        trainer.train_step(update)
    after = torch.cat([p.detach().flatten() for p in toy.model.parameters()])
    distributed.broadcast(first := after.clone(), 0)
    assert torch.equal(after, first) and not torch.equal(after, before)


def check_unshared_folder(folder, rank):
    trainer, _ = trainer_of("transformer", "tfot")
    path = f"{folder}-{rank}.pt"
    if rank == 0:
        Path(path).touch()
    with pytest.raises(SystemExit, match="only some of the workers see"):
        trainer.load_checkpoint(path)


def main():
    meeting, rank = sys.argv[1:]
    distributed.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=int(rank))
    cases = [
        ("transformer", each) for each in (VARIANTS | BASELINES | DISTRIBUTIONS | LEXICAL).values()
    ]
    cases.append(("transformer", "sfot --ot-straight-through --ot-diagnostics-interval 1"))
    for case in [*cases, ("gnmt", "sfot"), ("lstm", "spg"), ("transformer_lm", "sfot")]:
        check(*case, distributed.get_rank())
        if distributed.get_rank() == 0:
            print(*case, "in step", flush=True)
    with pytest.raises(ValueError, match="legacy_ddp"):
        toy = build("transformer", "sfot", "--decoder-layerdrop 0.2")
        toy.criterion(ModuleProxyWrapper(DistributedDataParallel(toy.model)), toy.batch())
    for case in THROUGH_THE_TRAINER:
        check_updates(*case, int(rank))
    check_unshared_folder(meeting, int(rank))
    distributed.destroy_process_group()
