"""What is recorded of a release. `make.py` and the tests measure through these same functions."""

import json
from pathlib import Path

import torch
from fairseq import checkpoint_utils

from tests import toy

# Paths are relative, so that a checkpoint names no machine. A large ε keeps Adam from magnifying
# the roundoff in gradients that should be 0.
TRAINING = (
    "toy --dataset-impl raw --cpu --num-workers 0 --required-batch-size-multiple 1 --batch-size 6 "
    "--dropout 0 --label-smoothing 0.1 --optimizer adam --adam-eps 1e-3 --lr 0.01 "
    "--no-epoch-checkpoints"
)


def fingerprint(vector):
    """A vector's norm, and its projections on six fixed directions."""
    vector = vector.detach().double()
    places = torch.arange(len(vector), dtype=torch.float64)
    directions = (torch.arange(1, 7)[:, None] * places.square()).cos()
    return [vector.norm().item(), *(directions @ vector).tolist()]


def with_term(result):
    """A criterion's validation loss plus its weighted term, which the releases gave as one."""
    loss, _, logs = result
    return (loss + logs.get("ot_weighted", 0)).item()


def step(case):
    """One training step of "MODEL CRITERION FLAGS" on a toy batch, and one of validation."""
    built = toy.build(*case.split(" ", 1))
    if "transformer" not in case and "prenorm" not in case:  # An untrained LSTM hardly reads.
        for parameter in built.model.parameters():
            parameter.data *= 4
    loss, size, logs = built.criterion(built.model, built.batch())
    shown = {key: float(value) for key, value in toy.logged(built, logs).items()}
    gradient = fingerprint(built.gradients(loss))
    valid = with_term(built.criterion(built.model.eval(), built.batch()))
    return {"loss": loss.item(), "size": size, "gradient": gradient, "log": shown, "valid": valid}


def train(name, flags, updates):
    """Train or resume in checkpoints/NAME, and return the last checkpoint's path."""
    toy.train(f"{TRAINING} {flags} --save-dir checkpoints/{name} --max-update {updates}".split())
    return f"checkpoints/{name}/checkpoint_last.pt"


def resume(name, flags):
    """How two more updates move the weights of a checkpoint that has made two."""
    before = toy.weights(f"checkpoints/{name}/checkpoint_last.pt")
    return fingerprint(toy.weights(train(name, flags, 4)) - before)


def validate(path):
    """The loss that `fairseq-validate` finds, with the criterion built from the checkpoint."""
    (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([path])
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    batch = dataset.collater([dataset[row] for row in range(len(dataset))])
    return with_term(task.valid_step(batch, model, task.build_criterion(cfg.criterion)))


def recorded(release="e3b0636"):
    """What was found when the release's records were made."""
    return json.loads(Path(__file__).with_name(f"{release}.json").read_text())
