"""Training one model, from its start or from wherever a killed run left it."""

import functools
import platform
from pathlib import Path

from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import checkpoints, commands, logs
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import (
    ModelFolder,
    Record,
    difference,
    read_record,
    write_record,
)
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.progress import Update
from fairseq_ot.experiments.stages.generate import set_outputs_aside
from fairseq_ot.installation.environment import installed_version

# These may change between attempts, since they leave the weights alone.
_INCIDENTAL = {
    "log-interval",
    "num-workers",
    "data-buffer-size",
    "keep-last-epochs",
    "keep-interval-updates",
    "tensorboard-logdir",
    "wandb-project",
}
_START = "hash of finetune_from"


def checked_settings(context: Context, run: Run, data: Record) -> Record:
    """All that decides this model's weights. Refuses a folder that was trained otherwise."""
    model = context.folder.model(run)
    old = (read_record(model.settings) or {}) if model.has_work() else None
    flags = {flag: value for flag, value in run.flags.items() if flag not in _INCIDENTAL}
    settings = {"train": flags, **data}
    if run.finetune_from and run.finetune_from.is_file():
        settings[_START] = _sha256(run.finetune_from, run.finetune_from.stat().st_mtime_ns)
    elif run.finetune_from and old:  # it is needed for the first update only
        settings[_START] = old.get(_START, str(run.finetune_from))
    if old is not None and (change := difference(old, settings)):
        raise UserError(
            f"{run.label} was trained with other settings: {change}; "
            f"undo the change, choose another --out, or delete {model.root}"
        )
    return settings


def train(context: Context, run: Run, slot: Slot, settings: Record) -> None:
    """Train unless that is done. `settings` come from `checked_settings`."""
    model = context.folder.model(run)
    if model.trained.exists():
        return
    set_outputs_aside(context, run, "the model is being trained again")
    for path in checkpoints.repair(model.checkpoints):
        context.display.say(f"{path} was cut short; going on from the newest whole checkpoint")
    last = model.checkpoints / checkpoints.LAST
    updates = checkpoints.training_state(last).updates if last.exists() else 0
    if not updates and model.log.exists():  # its curves belong to an abandoned attempt
        model.log.replace(model.log.with_name("abandoned.log"))
    write_record(model.settings, settings)

    # Started at --max-update, fairseq would make one update more.
    if not 0 < run.flags.get("max-update", 0) <= updates:
        recipe = context.recipe
        argv = commands.train(recipe, context.folder, run, slot)
        environment = slot.environment(commands.processes_per_node(recipe.launch, slot))
        name = f"Training {run.label}" + (f", resuming at update {updates}" if updates else "")
        with context.display.task(name) as update:
            watch = functools.partial(_show_progress, run, model.log, update)
            context.supervisor.run(f"training {run.label}", argv, model.log, environment, watch)
    _record_training(run, model)


def training_versions() -> dict[str, str]:
    packages = {name: installed_version(name) for name in ("fairseq-ot", "fairseq", "torch")}
    known = {name: version for name, version in packages.items() if version}
    return {"python": platform.python_version(), **known}


def _record_training(run: Run, model: ModelFolder) -> None:
    last = model.checkpoints / checkpoints.LAST
    if not last.exists():
        raise UserError(f"training {run.label} ended without a checkpoint; see {model.log}")
    state = checkpoints.training_state(last)
    seconds = state.seconds
    if run.finetune_from and run.finetune_from.is_file():  # fairseq carries its clock over
        seconds -= checkpoints.training_state(run.finetune_from).seconds
    record = {"updates": state.updates, "seconds": seconds, "versions": training_versions()}
    write_record(model.trained, record)


def _show_progress(run: Run, log: Path, update: Update) -> None:
    if step := logs.latest_step(log):
        updates, epochs = step.get("num_updates", 0), step.get("update", 0)
        limits = [(updates, run.flags.get("max-update")), (epochs, run.flags.get("max-epoch"))]
        done = max((now / limit for now, limit in limits if limit), default=None)
        loss = f", nll_loss {step['nll_loss']:.2f}" if "nll_loss" in step else ""
        update(f"update {updates:.0f}{loss}", done)


@functools.cache
def _sha256(path: Path, modified: int) -> str:
    """`modified` only keys the cache: every method starts from the same large file."""
    return sha256(path)
