"""Training one model, from its start or from wherever a killed run left it."""

import functools
import platform
from pathlib import Path

from fairseq_ot.corpora import sha256
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import checkpoints, commands, plugin
from fairseq_ot.experiments.backends import transport_backend
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.divergence import divergence
from fairseq_ot.experiments.folder import Record, difference, read_record, write_record
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.processes import CommandFailed
from fairseq_ot.experiments.progress import Update
from fairseq_ot.experiments.stages.generate import set_outputs_aside
from fairseq_ot.experiments.switches import setting_to_restore
from fairseq_ot.experiments.training_log import latest_step, read_training_log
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
PLUGIN = "hash of user_dir"
_START = "hash of finetune_from"


def checked_settings(context: Context, run: Run, data: Record) -> Record:
    """All that decides this model's weights. Refuses a folder that was trained otherwise."""
    model = context.folder.model(run)
    old = (read_record(model.settings) or {}) if model.has_work() else None
    settings = {"train": _decisive_flags(run), **data}
    if run.precision != "float32":
        settings["precision"] = run.precision
    if run.first_stage:
        settings["first_stage"] = _decisive_flags(run.first_stage)
    start = (run.first_stage or run).finetune_from
    if start and start.is_file():
        settings[_START] = _sha256(start, start.stat().st_mtime_ns)
    elif start and old:  # it is needed for the first update only
        settings[_START] = old.get(_START, str(start))
    elif start and run.first_stage:
        first = read_record(context.folder.model(run.first_stage).settings) or {}
        settings[_START] = first.get(_START, str(start))
    if old and (setting := setting_to_restore(old.get("train", {}), settings["train"])):
        raise UserError(
            f"{run.label} was trained with `{setting}`, which older versions of fairseq-ot wrote "
            "the other way round; write that in the recipe to go on, or choose another --out"
        )
    if old is not None and (change := difference(old, settings)):
        raise UserError(
            f"{run.label} was trained with other settings: {change}; "
            f"undo the change, choose another --out, or delete {model.root}"
        )
    return settings


def train(context: Context, run: Run, slot: Slot, settings: Record) -> None:
    """Train unless that is done. `settings` come from `checked_settings`.

    If fairseq stops because the model diverged, that is no error here, and the log tells of it.
    """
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
    if not updates and (start := context.folder.start(run)) and not start.is_file():
        cure = f"delete {start.parents[1]} to train it again" if run.first_stage else "restore it"
        raise UserError(f"{run.label} starts from {start}, which is missing; {cure}")
    write_record(model.settings, settings)

    # Started at --max-update, fairseq would make one update more.
    if not 0 < run.flags.get("max-update", 0) <= updates:
        recipe = context.recipe
        argv = commands.train(recipe, context.folder, run, slot)
        environment = slot.environment(commands.processes_per_node(recipe.launch, slot))
        environment |= commands.precision_variables(run)
        name = f"Training {run.label}"
        name += "" if run.precision == "float32" else f" in {run.precision} precision"
        name += f", resuming at update {updates}" if updates else ""
        with context.display.task(name) as update:
            watch = functools.partial(_show_progress, run, model.log, update)
            try:
                context.supervisor.run(f"training {run.label}", argv, model.log, environment, watch)
            except CommandFailed:
                if divergence(context.folder, run):
                    return
                raise
    _record_training(context, run, slot)


def training_versions() -> dict[str, str]:
    packages = {name: installed_version(name) for name in ("fairseq-ot", "fairseq", "torch")}
    known = {name: version for name, version in packages.items() if version}
    return {"python": platform.python_version(), **known}


def _decisive_flags(run: Run) -> Record:
    return {flag: value for flag, value in run.flags.items() if flag not in _INCIDENTAL}


def _record_training(context: Context, run: Run, slot: Slot) -> None:
    model, start = context.folder.model(run), context.folder.start(run)
    last = model.checkpoints / checkpoints.LAST
    if not last.exists():
        raise UserError(f"training {run.label} ended without a checkpoint; see {model.log}")
    state = checkpoints.training_state(last)
    seconds = state.seconds
    if start and start.is_file():  # fairseq carries its clock over
        seconds -= checkpoints.training_state(start).seconds
    record = {
        "updates": state.updates,
        "seconds": seconds,
        "versions": training_versions(),
        "transport_backend": transport_backend(run.flags, slot, read_training_log(model.log)),
    }
    if context.recipe.user_dir and (copy := plugin.installed_copy(context.folder.plugins)):
        record[PLUGIN] = plugin.code_hash(copy)
    write_record(model.trained, record)


def _show_progress(run: Run, log: Path, update: Update) -> None:
    if step := latest_step(log):
        updates, epochs = step.get("num_updates", 0), step.get("update", 0)
        limits = [(updates, run.flags.get("max-update")), (epochs, run.flags.get("max-epoch"))]
        done = max((now / limit for now, limit in limits if limit), default=None)
        loss = f", nll_loss {step['nll_loss']:.2f}" if "nll_loss" in step else ""
        update(f"update {updates:.0f}{loss}", done)


@functools.cache
def _sha256(path: Path, modified: int) -> str:
    """`modified` only keys the cache: every method starts from the same large file."""
    return sha256(path)
