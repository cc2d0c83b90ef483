"""What is recorded of a release. `make.py` and the tests measure through these same functions."""

import argparse
import dataclasses
import importlib
import inspect
import json
import typing
from pathlib import Path

import torch
from fairseq import checkpoint_utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.optim.lr_scheduler import LR_SCHEDULER_REGISTRY

from fairseq_ot.cli.main import COMMANDS
from fairseq_ot.experiments.recipes import load_recipe
from fairseq_ot.experiments.schema import Recipe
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


def interface():
    """Names with their settings. A later version may add keys at any level, and choices."""
    ours = {
        kind: {name: cls for name, cls in registry.items() if "fairseq_ot" in cls.__module__}
        for kind, registry in (
            ("criterion", CRITERION_REGISTRY),
            ("arch", ARCH_MODEL_REGISTRY),
            ("lr-scheduler", LR_SCHEDULER_REGISTRY),
        )
    }
    commands = {name: importlib.import_module(f"fairseq_ot.cli.{name}") for name in COMMANDS}
    return {
        "plugin": {
            f"--{kind} {name}": {"class": cls.__name__, "flags": _flags(cls.add_args)}
            for kind, classes in ours.items()
            for name, cls in classes.items()
        },
        "commands": {name: _flags(module.add_arguments) for name, module in commands.items()},
        "python": {name: _module(name) for name in ("transport", "corpora", "reporting")},
        "recipe keys": _recipe_keys(Recipe),
        "methods": load_recipe("multi30k_base").method_flags,
    }


def _flags(add_to):
    parser = argparse.ArgumentParser(add_help=False)
    add_to(parser)
    return {
        name: {
            "default": str(action.default),
            "choices": {str(each): True for each in action.choices or ()},
        }
        for action in parser._actions
        for name in action.option_strings or [action.dest]
    }


def _module(name):
    module = importlib.import_module(f"fairseq_ot.{name}")
    return {each: _signatures(getattr(module, each)) for each in module.__all__}


def _signatures(thing):
    if not inspect.isclass(thing):
        return _parameters(thing)
    public = {name: getattr(thing, name) for name in vars(thing) if not name.startswith("_")}
    methods = {name: _parameters(each) for name, each in public.items() if inspect.isroutine(each)}
    return {} if issubclass(thing, Warning) else {"()": _parameters(thing), **methods}


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    found = {
        each.name: {"default": repr(each.default)}
        | ({} if each.kind == each.KEYWORD_ONLY else {"position": position})
        for position, each in enumerate(parameters)
    }
    return {"required": [each.name for each in parameters if each.default is each.empty], **found}


def _recipe_keys(section):
    keys = {}
    for field in dataclasses.fields(section):
        nested = list(filter(dataclasses.is_dataclass, (field.type, *typing.get_args(field.type))))
        keys[field.name] = _recipe_keys(nested[0]) if nested else {}
    return keys


def recorded():
    """What `make.py` found."""
    return json.loads(Path(__file__).with_name("e3b0636.json").read_text())
