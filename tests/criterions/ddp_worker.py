"""Run in two processes: each criterion's gradient under DDP is the mean of the workers' own."""

import sys

import pytest
import torch
from fairseq.distributed import ModuleProxyWrapper
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.toy import BASELINES, DISTRIBUTIONS, LEXICAL, VARIANTS, assert_close, build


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
    distributed.destroy_process_group()
