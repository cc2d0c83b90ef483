"""What a checkpoint keeps of a criterion, and the check that a run resumes with the same flags."""

import logging
from dataclasses import fields
from typing import Any

from omegaconf import DictConfig

from fairseq_ot.criterions.flags import flag
from fairseq_ot.errors import TrainingError
from fairseq_ot.patches.checkpoints import Saved

logger = logging.getLogger(__name__)

FORMAT = 1


def run_config(cfg: Any) -> DictConfig | None:
    """The whole configuration that a criterion's section is part of; None outside a run."""
    root = cfg._get_root() if isinstance(cfg, DictConfig) else None
    return root if isinstance(root, DictConfig) and "checkpoint" in root else None


def record(criterion: Any) -> dict[str, Any]:
    start = criterion.start
    return {"format": FORMAT, "start": start.recorded, "progress": start.progress}


def resume(criterion: Any, saved: Saved) -> bool:
    """Hand the criterion its recorded start, and say whether the best score is stale."""
    if saved.record.get("format", FORMAT) > FORMAT:
        raise TrainingError(f"a later fairseq_ot wrote {saved.path}; upgrade to resume it")
    if saved.criterion != type(criterion).__name__:
        raise TrainingError(
            f"{saved.path} was trained with {saved.criterion}; to go on with another criterion, "
            "give it to --finetune-from-model, with a new --save-dir"
        )
    cfg, start = criterion.cfg, criterion.start
    new = cfg.objective_flags()
    old = {f.name: saved.flags.get(f.name, f.default) for f in fields(cfg) if f.name in new}
    if start.flag:
        old[start.flag] = saved.record.get("start", old[start.flag])
        start.resume(old[start.flag])
        start.progress = saved.record.get("progress", start.progress)
        new[start.flag] = start.recorded
    start.may_end_first = not saved.record
    changes = [f"{flag(k)} {old[k]} -> {new[k]}" for k in old if old[k] != new[k]]
    if changes and not cfg.resume_with_changes:
        raise TrainingError(
            f"{saved.path} was trained with other flags ({', '.join(changes)}); restore them, "
            "train in a new --save-dir, or add --resume-with-changes if you mean it"
        )
    if changes:
        logger.info("resuming with changed flags: %s", ", ".join(changes))
    # Version 0.1.0 had the term in its validation loss, and let a checkpoint before the start win.
    is_by_loss = saved.cfg["checkpoint"].get("best_checkpoint_metric") == "loss"
    return bool(changes) or (not saved.record and (is_by_loss or start.update > 0))
