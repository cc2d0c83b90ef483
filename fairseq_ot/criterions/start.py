"""The update at which a criterion's own objective begins, and what must wait for it."""

import functools
import logging
import math
from collections.abc import Callable, Sized
from typing import Any

from fairseq_ot.criterions.flags import flag
from fairseq_ot.errors import TrainingError
from fairseq_ot.schedules.rates import check_start, run_length

logger = logging.getLogger(__name__)

START_FLAGS = ("ot_start_update", "mixer_start_update")
# Validations without a gain that end the warm start, unless --patience gives their number.
PATIENCE = 10


class Start:
    """Until `update` the model is trained by cross-entropy, and is not what the user asked for.

    So until then fairseq may not stop early or keep best checkpoints, and `checkpoint_best.pt`
    stands only until the first validation after it.

    A flag of None leaves the choice to us: at once if the model has been trained, else halfway,
    or sooner if cross-entropy stops gaining. A loop of the user's own starts at once.
    """

    def __init__(self, cfg: Any) -> None:
        self.flag = next((name for name in START_FLAGS if hasattr(cfg, name)), None)
        given = getattr(cfg, self.flag) if self.flag else 0
        self.update: float = given or 0
        self.is_open = given is None
        self.is_new_run = False  # under fairseq's trainer, and from its first update
        # Whether the run may end before the start: see `plan`. Version 0.1.0 allowed any to.
        self.may_end_first = False
        self._is_given = self.flag in cfg.given
        self._trained_from: float = 0
        self._held: tuple[Any, int, int] | None = None
        self._check_rate: Callable[[int], None] | None = None
        self._patience, self._validated = math.inf, -1
        # The lowest nll_loss in validation, and the validations since. Checkpoints keep them.
        self.progress = [math.inf, 0]

    @property
    def recorded(self) -> float | None:
        """What a checkpoint keeps. While the choice is open, it follows the length of the run."""
        return None if self.is_open else self.update

    def resume(self, recorded: float | None) -> None:
        """Go on from a checkpoint of the same criterion; 0 stands for one to fine-tune."""
        self._trained_from = math.inf if recorded is None else recorded
        if self.is_open and recorded is not None:
            self.update, self.is_open = recorded, False

    def plan(self, run: Any, done: int, batches: Sized) -> None:
        """Call before training, with the run's config, its updates and an epoch's batches."""
        self.is_new_run = done == 0
        if not (self.is_open or self.update or self._trained_from):
            return
        length, saving = run_length(run.optimization, batches), run.checkpoint
        if self.is_open:
            self._choose(run, done, length)
        elif self.update >= length:
            # Whoever gives both numbers means it, as for the first part of a run.
            self.may_end_first |= self._is_given and 0 < run.optimization.max_update <= self.update
            if self.flag and not self.may_end_first:
                raise TrainingError(
                    f"this run ends at update {length}, and the criterion would start after "
                    f"{self.update}; lower {flag(self.flag)}, or train for longer"
                )
            logger.warning(
                "this run ends before update %d, where the criterion starts: it trains by "
                "cross-entropy alone",
                self.update,
            )
            return
        if 0 < max(self.update, self._trained_from) >= done:
            self._held = saving, saving.patience, saving.keep_best_checkpoints
            saving.patience = saving.keep_best_checkpoints = -1

    def require_rate(self, schedule: Any, run: Any, batches: Sized) -> None:
        """Call after `plan`. A start that is still open is checked when it comes."""
        check = functools.partial(check_start, schedule, run.optimization, batches)
        if self._held and self.is_open:
            self._check_rate = check
        elif self._held and self.update:
            check(int(self.update))

    def _choose(self, run: Any, done: int, length: float) -> None:
        self.update = math.inf if math.isinf(length) else max(done, int(length // 2))
        if not run.dataset.disable_validation:
            self._patience = run.checkpoint.patience if run.checkpoint.patience > 0 else PATIENCE
        moments = {
            f"update {self.update}": self.update,
            f"{self._patience} validations without a lower nll_loss": self._patience,
        }
        when = " or ".join(text for text, number in moments.items() if math.isfinite(number))
        if not when:
            raise TrainingError(
                "this criterion needs a warm start, and this run has no length or validation to "
                "end it by; give --max-update or --ot-start-update"
            )
        logger.info("training by cross-entropy until %s; --ot-start-update changes that", when)

    def after_validation(self, stats: dict[str, Any]) -> None:
        if self.is_open and self._stalls(stats) >= self._patience:
            self.update, self.is_open = self._validated, False

    def _stalls(self, stats: dict[str, Any]) -> float:
        """Validations without a gain. Only the first set counts, as for fairseq's own patience."""
        if stats["num_updates"] != self._validated:
            self._validated = stats["num_updates"]
            nll, (lowest, stalls) = float(stats["nll_loss"]), self.progress
            self.progress = [nll, 0] if nll < lowest else [lowest, stalls + 1]
        return self.progress[1]

    def after_run(self, done: int) -> None:
        """A limit of time or of the rate can end a run sooner than was planned."""
        if self.flag and done <= self.update > 0 and not self.may_end_first:
            raise TrainingError(
                f"the run ended at update {done}, before the criterion started, so its checkpoints "
                "were trained by cross-entropy alone; resume it for longer, or train again with "
                f"a lower {flag(self.flag)}"
            )

    def before_step(self, done: int) -> bool:
        """Whether the criterion starts now, so that the best score so far no longer counts."""
        if done < self.update:
            return False
        self.is_open = False
        if self._held is None:
            return False
        if self._check_rate:
            self._check_rate(done)
        saving, patience, kept = self._held
        saving.patience, saving.keep_best_checkpoints = patience, kept
        self._held = None
        logger.info("the criterion starts at update %d; no earlier checkpoint counts", done)
        return True
