"""What only the run can say about a term's λ: when it has faded, and whether it fine-tunes."""

import logging
import math
from collections.abc import Sized
from typing import Any

from fairseq_ot.criterions.start import Start
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Objective
from fairseq_ot.schedules.rates import run_length

logger = logging.getLogger(__name__)

# A run may have no end, or one that it is never meant to reach.
FADE_EPOCHS = 10


class Schedule(Start):
    """A fade of None takes half of the run. Checkpoints keep it, so a faded term never returns.

    A term that fades is meant to be gone from the final model. So when --patience runs out on it,
    the term ends in place of the run, and fairseq's count begins.
    """

    def __init__(self, cfg: Any, objective: Objective) -> None:
        super().__init__(cfg)
        self.cfg, self.objective = cfg, objective
        share = getattr(cfg, "ot_finetune_share", 0.0)
        self._finetune_share = 0.0 if cfg.given & {"ot_weight", "ot_grad_share"} else share
        self._has_weights = self.is_finetuning = False
        self._saving: Any = None
        self._waiting = 0  # --patience, while it is held back

    @property
    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps, beside the start."""
        return {"fade": self.objective.fade_updates, "finetuning": self.is_finetuning}

    def restore(self, state: dict[str, Any], fade_flag: int | None) -> None:
        """Take up a checkpoint's `state`, unless its --ot-fade-updates has been changed."""
        self.is_finetuning = state.get("finetuning", False)
        is_kept = fade_flag == self.cfg.ot_fade_updates and "fade" in state
        self.objective.fade_updates = state["fade"] if is_kept else self.cfg.ot_fade_updates or 0

    def resume(self, recorded: float | None) -> None:
        super().resume(recorded)
        self._has_weights = True

    def plan(self, run: Any, done: int, batches: Sized) -> None:
        super().plan(run, done, batches)
        objective, self._saving = self.objective, run.checkpoint
        self.is_finetuning |= self._has_weights and done == 0
        if self.is_finetuning and self._finetune_share:
            if run.optimization.use_bmuf or not objective.diagnostics_interval:
                self.refuse_share("cannot be set under --use-bmuf or --ot-diagnostics-interval 0")
            objective.grad_share = self._finetune_share
            logger.info(
                "fine-tuning, so the term begins at %g of the gradient; --ot-finetune-share "
                "changes that",
                objective.grad_share,
            )
        left = run_length(run.optimization, batches) - objective.start_update
        # A run that was made shorter may no longer reach the end that it had recorded.
        if self.cfg.ot_fade_updates is None and not 0 < objective.fade_updates <= left:
            epoch = math.ceil(len(batches) / run.optimization.update_freq[-1])
            objective.fade_updates = max(1, math.ceil(min(left / 2, FADE_EPOCHS * epoch)))
        if objective.fade_updates:
            end = objective.start_update + objective.fade_updates
            logger.info("the term fades out by update %d; --ot-fade-updates changes that", end)

    def refuse_share(self, reason: str) -> None:
        """Refuse the gradient share, by the flag that asked for it."""
        if self.cfg.ot_grad_share:
            raise TrainingError(f"--ot-grad-share {reason}; use --ot-weight")
        raise TrainingError(
            f"fine-tuning sets λ by --ot-finetune-share, which {reason}; give a small --ot-weight, "
            "such as 0.01"
        )

    def before_step(self, done: int) -> bool:
        starts, objective = super().before_step(done), self.objective
        is_fading = objective.is_active and objective.fade_updates
        if is_fading and self._saving is not None and self._saving.patience > 0:
            self._waiting, self._saving.patience = self._saving.patience, -1
        elif self._waiting and not is_fading:
            self._saving.patience, self._waiting = self._waiting, 0
        return starts

    def after_validation(self, stats: dict[str, Any]) -> None:
        if self._waiting and self._stalls(stats) >= self._waiting:
            objective, done = self.objective, stats["num_updates"]
            objective.fade_updates = min(objective.fade_updates, done - objective.start_update)
            logger.info("--patience has run out, so the term ends here; training goes on")
