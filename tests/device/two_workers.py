"""One of two workers that share a device. Usage: two_workers.py RANK STORE_FILE [simulated]

Each update is made with graphs and without, through fairseq's trainer, and must come out the same.
The second worker has no room for graphs, so the two also differ in what they run.
"""

import sys

if "simulated" in sys.argv:
    import tests.device.simulator  # noqa: F401

import torch
from fairseq.distributed import utils
from fairseq.trainer import Trainer

from fairseq_ot.graphs import update
from tests.device.cases import SIMULATED, toy_for
from tests.toy import MLE, assert_close, configure, train_flags

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", world_size=2, rank=rank)
update.MOST_GRAPHS *= 1 - rank
if SIMULATED:
    torch.cuda.DoubleTensor = lambda size: torch.zeros(size, dtype=torch.double, device="cuda")
    utils.all_gather_list = lambda data, **_: [data] * 2  # It only describes the cards.


def trained(backend, flag):
    toy = toy_for("chunked", f"--encoder-layers 1 --decoder-layers 1 {flag}")
    extra = f"--optimizer sgd --lr 0.1 --ddp-backend {backend} --distributed-world-size 2"
    cfg = configure([each for each in train_flags("transformer", MLE, extra) if each != "--cpu"])
    cfg.distributed_training.distributed_rank = rank
    start = torch.cat([p.detach().flatten() for p in toy.model.parameters()])
    trainer = Trainer(cfg, toy.task, toy.model, toy.criterion)
    trainer.reset_dummy_batch(toy.batch(range(2)))
    for number in range(3):
        last = {} if rank and number == 2 else toy.batch(range(6 + rank, 9 + rank))
        trainer.train_step([toy.batch(range(3 * rank, 3 * rank + 3)), last])
        trainer.valid_step(toy.batch(range(2)))
    if flag and not rank:
        assert any(each.is_checked for each in toy.criterion.updates._graphs.values())
    assert flag or toy.criterion.updates is None
    return torch.cat([p.detach().flatten() for p in toy.model.parameters()]).cpu() - start


expected = trained("legacy_ddp", "")
for backend in "pytorch_ddp", "legacy_ddp":
    assert_close(trained(backend, "--cuda-graphs"), expected, 1e-3)
torch.distributed.destroy_process_group()
