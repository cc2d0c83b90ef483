"""A constant rate, then halved at even intervals: Appendix A.2 of the SFOT paper."""

import math
from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from fairseq_ot.errors import TrainingError, ending_in_one_line


@dataclass
class HalvingConfig(FairseqDataclass):
    halve_after_epochs: int = field(
        default=8, metadata={"help": "epochs at the full rate; the first halving follows them"}
    )
    halve_every_epochs: float = field(
        default=1.0, metadata={"help": "epochs from one halving to the next; may be a fraction"}
    )
    lr: list[float] = II("optimization.lr")


@register_lr_scheduler("halving", dataclass=HalvingConfig)
class HalvingSchedule(FairseqLRScheduler):
    """A place within an epoch is measured against the length of the epoch before."""

    @ending_in_one_line()
    def __init__(self, cfg: HalvingConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.halve_after_epochs < 1 or not cfg.halve_every_epochs > 0:
            raise TrainingError(
                "--halve-after-epochs must be at least 1 and --halve-every-epochs above 0"
            )
        if len(cfg.lr) > 1:
            raise TrainingError("--lr-scheduler halving takes one --lr, the rate that it starts at")
        self.epoch = 1
        self.epoch_start = 0
        self.epoch_length = 0
        self.num_updates = 0

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("epoch", "epoch_start", "epoch_length")}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        for name, value in self.state_dict().items():
            setattr(self, name, state_dict.get(name, value))

    def step_begin_epoch(self, epoch: int) -> float:
        # A run that resumes within an epoch begins that epoch again.
        if epoch != self.epoch:
            self.epoch_length = (self.num_updates - self.epoch_start) // max(epoch - self.epoch, 1)
            self.epoch, self.epoch_start = epoch, self.num_updates
        return self.step_update(self.num_updates)

    def step_update(self, num_updates: int) -> float:
        self.num_updates = num_updates
        done = num_updates - self.epoch_start
        within = min(done, self.epoch_length - 1) / self.epoch_length if self.epoch_length else 0
        late = self.epoch - 1 + within - self.cfg.halve_after_epochs
        halvings = math.floor(late / self.cfg.halve_every_epochs) + 1 if late >= 0 else 0
        self.optimizer.set_lr(self.cfg.lr[0] * 0.5**halvings)
        return self.optimizer.get_lr()
