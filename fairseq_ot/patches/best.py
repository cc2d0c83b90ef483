"""What a run's best score means, and measuring it again where that has changed."""

import copy
import glob
import hashlib
import logging
import math
from pathlib import Path
from typing import Any

import torch
from fairseq import metrics, utils

from fairseq_ot.patches.checkpoints import from_first_worker, open_checkpoint, section

logger = logging.getLogger(__name__)

_SCORE_SETTINGS = {
    "checkpoint": ("best_checkpoint_metric", "maximize_best_checkpoint_metric"),
    "criterion": ("label_smoothing", "ignore_prefix_size"),
    "dataset": ("max_valid_steps", "combine_valid_subsets"),
    "optimization": ("sentence_avg",),
    "task": ("source_lang", "target_lang", "truncate_source", "tokens_per_sample"),
}
_BLEU_SETTINGS = (
    *("eval_bleu_args", "eval_bleu_detok", "eval_bleu_detok_args"),
    *("eval_bleu_remove_bpe", "eval_tokenized_bleu"),
)


def score_settings(cfg: Any) -> dict[str, str]:
    """The flags that decide what the validation score is."""
    names = dict(_SCORE_SETTINGS)
    if section(cfg, "checkpoint").get("best_checkpoint_metric") == "bleu":
        names["task"] += _BLEU_SETTINGS
    found = {name: str(section(cfg, part).get(name)) for part in names for name in names[part]}
    return found | {"subset": str(section(cfg, "dataset").get("valid_subset")).split(",")[0]}


def score_meaning(cfg: Any) -> dict[str, str]:
    """Those flags, and a hash of the validation set's files, wherever they have been moved."""
    settings, digest = score_settings(cfg), hashlib.sha256()
    folders = utils.split_paths(str(section(cfg, "task").get("data") or ""))
    prefix = Path(folders[0], settings["subset"])  # The subset may be a whole path.
    subset = glob.escape(prefix.name)
    patterns = [f"{subset}*"] if cfg.dataset.combine_valid_subsets else [subset, f"{subset}.*"]
    for path in sorted(path for each in patterns if each for path in prefix.parent.glob(each)):
        if folders[0] and path.is_file():
            with path.open("rb") as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
    return settings | {"files": digest.hexdigest()}


def measure_best_again(trainer: Any, extra_state: dict[str, Any]) -> None:
    """Validate the best checkpoints under today's measure, wherever their old scores are kept.

    Merely forgetting the score would let the next checkpoint overwrite a better one.
    """
    saving, suffix = trainer.cfg.checkpoint, trainer.checkpoint_suffix
    folder, prefix = Path(saving.save_dir), f"checkpoint.best_{saving.best_checkpoint_metric}_"
    logger.info("the stored best score had another meaning, so it is measured again")
    current = copy.deepcopy(trainer.get_model().state_dict())
    best = _validate(trainer, folder / f"checkpoint_best{suffix}.pt")
    names = from_first_worker(trainer, lambda: [p.name for p in folder.glob(f"{prefix}*.pt")])
    for name in names:  # --keep-best-checkpoints ranks them by their names, with a digit for ties.
        if (score := _validate(trainer, folder / name)) is None or trainer.data_parallel_rank:
            continue
        free = (folder / f"{prefix}{score:.3f}{tie}{suffix}.pt" for tie in range(len(names)))
        (folder / name).rename(next(p for p in free if p.name == name or not p.exists()))
    trainer.get_model().load_state_dict(current)

    del extra_state["best"]
    if best is not None:
        extra_state["best"] = best
    schedule = trainer.lr_scheduler.state_dict()
    if schedule.get("best") is not None:  # reduce_lr_on_plateau waits for a better one.
        worst = -math.inf if saving.maximize_best_checkpoint_metric else math.inf
        trainer.lr_scheduler.load_state_dict(schedule | {"best": worst if best is None else best})


def _validate(trainer: Any, path: Path) -> float | None:
    """The score of a checkpoint's weights; None if it is missing, or is from before the start."""
    start = getattr(getattr(trainer.get_criterion(), "start", None), "update", 0)
    # A run that is still waiting keeps its best, until the start drops it.
    earliest = start + 1 if trainer.get_num_updates() > start else 0

    def read() -> dict[str, Any] | None:
        state = open_checkpoint(path)
        counts = state is not None and state["optimizer_history"][-1]["num_updates"] >= earliest
        return state["model"] if state and counts else None

    if (weights := from_first_worker(trainer, read)) is None:
        return None
    cfg = trainer.cfg
    trainer.get_model().load_state_dict(weights, model_cfg=cfg.model)
    batches = trainer.get_valid_iterator(cfg.dataset.valid_subset.split(",")[0])
    limit = math.inf if cfg.dataset.max_valid_steps is None else cfg.dataset.max_valid_steps
    if cfg.dataset.fixed_validation_seed is not None:
        torch.manual_seed(cfg.dataset.fixed_validation_seed)
    with metrics.aggregate(new_root=True) as meters:
        for step, sample in enumerate(batches.next_epoch_itr(False, set_dataset_epoch=False)):
            if step > limit:
                break
            trainer.valid_step(sample)
    return meters.get_smoothed_values()[cfg.checkpoint.best_checkpoint_metric]
