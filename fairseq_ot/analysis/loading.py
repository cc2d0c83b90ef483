"""Opening a trained model outside fairseq's own commands."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils
from torch import Tensor

from fairseq_ot.errors import UserError


class TrainedModel(NamedTuple):
    """A model in evaluation mode, on the GPU if there is one and the CPU was not asked for."""

    model: Any
    task: Any
    settings: Any
    """The task's settings, where `data` is the folder of the dictionaries."""
    device: torch.device


def load_model(checkpoint: Path, data: Path | None, *, cpu: bool = False) -> TrainedModel:
    """`data` holds the dictionaries; by default it is the folder that the model trained on."""
    if not checkpoint.is_file():
        raise UserError(f"{checkpoint} is not a file; give the path of a checkpoint")
    try:
        overrides = {"data": str(data)} if data else None
        state = checkpoint_utils.load_checkpoint_to_cpu(str(checkpoint), overrides)
    # Unpickling raises nearly any type for a file of another kind.
    except Exception as error:
        raise UserError(
            f"{checkpoint} is damaged or not a fairseq checkpoint; give another file"
        ) from error
    try:
        models, cfg, task = checkpoint_utils.load_model_ensemble_and_task(
            [str(checkpoint)], state=state
        )
    # fairseq raises a bare Exception for a folder in which it finds no language pair.
    except Exception as error:
        raise UserError(
            f"cannot build the model of {checkpoint} ({' '.join(str(error).split()):.200}); give "
            "--data the folder that fairseq-preprocess wrote for it"
        ) from error
    require_finite(*models[0].parameters())
    device = torch.device("cuda" if not cpu and torch.cuda.is_available() else "cpu")
    return TrainedModel(models[0].float().to(device).eval(), task, cfg.task, device)


def require_finite(*tensors: Tensor) -> None:
    """Refuse a model with these weights or results, from which only nonsense would follow."""
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise UserError(
            "this model's numbers are not finite, so its training diverged; give an earlier "
            "checkpoint, or train with a lower --lr"
        )
