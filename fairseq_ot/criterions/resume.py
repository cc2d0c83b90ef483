"""Warn when a run resumes under other criterion flags, which fairseq accepts without a word."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from fairseq_ot.criterions.flags import flag

logger = logging.getLogger(__name__)


def run_config(cfg: Any) -> DictConfig | None:
    """The whole configuration that a criterion's section is part of; None outside a run."""
    root = cfg._get_root() if isinstance(cfg, DictConfig) else None
    return root if isinstance(root, DictConfig) and "checkpoint" in root else None


def warn_of_changed_flags(flags: dict[str, Any], run: DictConfig | None) -> None:
    """Compare `flags` with the checkpoint that the run resumed from, before it is overwritten."""
    if run is None or run.distributed_training.distributed_rank:
        return
    path = _resumed_checkpoint(run.checkpoint)
    if path is None:
        return
    # fairseq has just opened this file in the same way. Mapped, no tensor is read a second time.
    state = torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path))
    saved = (state.get("cfg") or {}).get("criterion") or {}
    changes = [
        f"{flag(name)} {saved[name]} -> {value}"
        for name, value in flags.items()
        if name in saved and saved[name] != value
    ]
    if changes:
        logger.warning(
            "resuming %s with changed flags, so this run mixes two objectives: %s",
            path,
            ", ".join(changes),
        )


def _resumed_checkpoint(cfg: DictConfig) -> Path | None:
    if cfg.reset_optimizer:
        return None
    if cfg.restore_file != "checkpoint_last.pt":
        candidates = [cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt")]
    else:
        last = Path(cfg.save_dir, f"checkpoint_last{cfg.checkpoint_suffix}.pt")
        candidates = [last, cfg.get("continue_once")]
    return next((Path(name) for name in candidates if name and Path(name).is_file()), None)
