"""Training one model, from its start or from wherever a killed run left it."""

import functools
import os
import platform
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from fairseq_ot.corpora import sha256
from fairseq_ot.errors import STOP_WHEN_OUT_OF_MEMORY, UserError
from fairseq_ot.experiments.launch.command import BATCH_MULTIPLE, Command
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.supervisor import CommandFailed
from fairseq_ot.experiments.recipe.flags import CROSS_ENTROPIES, given, switched
from fairseq_ot.experiments.recipe.schema import Flags
from fairseq_ot.experiments.stages.generate import set_outputs_aside
from fairseq_ot.experiments.store import checkpoints, plugin
from fairseq_ot.experiments.store.folder import Record, difference, read_record, write_record
from fairseq_ot.experiments.store.log import Step, latest_step
from fairseq_ot.experiments.store.model import Model, decisive
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation.environment import installed_version, python_command

PLUGIN = "hash of user_dir"
DIVERGENCE_CURE = "lower train.lr or the OT weight, or set train.clip-norm"

_START = "hash of finetune_from"
_SIZES = ("max-tokens", "batch-size")
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")
_WITHOUT_TRANSPORT = {
    *(*CROSS_ENTROPIES, "cross_entropy", "nat_loss"),
    *("scheduled_sampling", "raml", "mixer", "spg"),
}
_UNSOLVED_PLANS = ("identity", "one-sided")
_ASK_CUDA = (
    "from fairseq_ot.transport.kernels import describe_backends; print(describe_backends()['cuda'])"
)


def checked_settings(model: Model, data: Record) -> Record:
    """All that decides this model's weights. Refuses a folder that was trained otherwise."""
    old = (read_record(model.settings) or {}) if model.has_work else None
    settings = {"train": decisive(model.flags), **data}
    if model.precision != "float32":
        settings["precision"] = model.precision
    if model.cuda_graphs:
        settings["cuda_graphs"] = True
    if model.first_stage:
        settings["first_stage"] = decisive(model.first_stage.flags)
    if start := (model.first_stage or model).finetune_from:
        # It is needed for the first update only.
        known = old or read_record((model.first_stage or model).settings) or {}
        is_there = start.is_file()
        digest = _sha256(start, start.stat().st_mtime_ns) if is_there else known.get(_START)
        settings[_START] = digest or str(start)
    if old is None:
        return settings
    before, now = dict(old), dict(settings)
    for key in old.keys() & settings.keys() & {"train", "first_stage"}:
        before[key], now[key] = map(switched, _alike_if_split(model, old[key], settings[key]))
    if change := difference(before, now):
        raise UserError(
            f"{model.label} was trained with other settings: {change}; "
            f"undo the change, choose another --out, or delete {model.root}"
        )
    return settings


def check_plugin(study: Study) -> None:
    """Refuse an edit of the code that a model in the folder was trained with."""
    copy = plugin.installed_copy(study.folder.plugins)
    if not (study.plugin and copy and (path := plugin.first_change(study.plugin, copy))):
        return
    made = [
        model
        for model in Model.recorded(study.folder)
        if not model.is_trained or PLUGIN in model.outcome
    ]
    if made:
        roots = ", ".join(dict.fromkeys(str(model.root.parent) for model in made))
        raise UserError(
            f"{path} has changed since {made[0].label} was trained with user_dir; undo the change "
            f"(that code is in {copy}), choose another --out, or to train again delete {roots}"
        )


def command(study: Study, model: Model, slot: Slot) -> Command:
    training = model.train(study.training_data, study.recipe.launch, slot)
    if not slot.gpus or model.system not in study.graph_systems:
        return training
    # With neither flag, every criterion of ours decides alike, by the model and the devices.
    asked = {"cuda-graphs": study.recipe.cuda_graphs}
    return training.with_flags(asked if model.cuda_graphs else {"no-cuda-graphs": True})


def train(study: Study, model: Model, slot: Slot, settings: Record) -> None:
    """Train unless that is done. `settings` come from `checked_settings`.

    If fairseq stops because the model diverged, that is no error here, and the log tells of it.
    """
    if model.is_trained:
        return
    set_outputs_aside(study, model, "the model is being trained again")
    shutil.rmtree(model.trials, ignore_errors=True)
    for path in checkpoints.repair(model.checkpoints):
        study.display.say(f"{path} was cut short; going on from the newest whole checkpoint")
    updates = checkpoints.training_state(model.last).updates if model.last.exists() else 0
    if not updates and model.log_file.exists():  # its curves belong to an abandoned attempt
        model.log_file.replace(model.root / "abandoned.log")
    if not updates and model.start and not model.start.is_file():
        first = model.first_stage
        cure = f"delete {first.root} to train it again" if first else "restore it"
        raise UserError(f"{model.label} starts from {model.start}, which is missing; {cure}")
    write_record(model.settings, settings)
    try:
        # Started at --max-update, fairseq would make one update more.
        if not 0 < model.flags.get("max-update", 0) <= updates:
            _run(study, model, slot, updates)
    except CommandFailed as failure:
        if _OUT_OF_MEMORY.search(f"{failure} {failure.tail}"):
            raise UserError(_memory_cure(study, model)) from failure
        if not model.divergence:
            raise
    else:
        _record_training(study, model, slot)


def share_done(model: Model, step: Step) -> float | None:
    limits = {"num_updates": "max-update", "update": "max-epoch"}
    known = ((key, model.flags.get(flag)) for key, flag in limits.items())
    return max((step.get(key, 0) / limit for key, limit in known if limit), default=None)


def versions() -> dict[str, str]:
    packages = {name: installed_version(name) for name in ("fairseq-ot", "fairseq", "torch")}
    return {"python": platform.python_version(), **given(packages)}


def _run(study: Study, model: Model, slot: Slot, updates: int) -> None:
    training = command(study, model, slot)
    training = replace(training, variables={**training.variables, STOP_WHEN_OUT_OF_MEMORY: "1"})
    if updates:
        checkpoints.keep_place(model.last, training.flags.get("update-freq", 1))
    name = f"Training {model.label}"
    name += "" if model.precision == "float32" else f" in {model.precision} precision"
    name += f", resuming at update {updates}" if updates else ""
    with study.display.task(name, model.label) as update:

        def watch() -> None:
            if step := latest_step(model.log_file):
                loss = f", nll_loss {step['nll_loss']:.2f}" if "nll_loss" in step else ""
                update(f"update {step['num_updates']:.0f}{loss}", share_done(model, step))

        study.supervisor.run(f"training {model.label}", training, model.log_file, slot, watch)


def _memory_cure(study: Study, model: Model) -> str:
    flags, section = model.flags, "train"
    if any(each.particular & {*_SIZES, "update-freq"} for each in study.systems.values()):
        section = "first_stage" if model.is_first_stage else f"method_flags.{model.method}"
    size = flags.get("batch-size", 2)
    factor = next((number for number in range(2, size + 1) if size % number == 0), None)
    start = f"{model.label} ran out of memory, and stopped rather than skip the batch"
    if factor is None:
        return f"{start}; use a GPU with more memory, or fewer --jobs"
    values = {flag: flags[flag] // factor for flag in _SIZES if flag in flags}
    values["update-freq"] = flags.get("update-freq", 1) * factor
    cure = " ".join(f"{section}.{flag}={value}" for flag, value in values.items())
    return f"{start}; to go on with the same size of update, add --set {cure}"


def _alike_if_split(model: Model, old: Flags, new: Flags) -> tuple[Flags, Flags]:
    """The two sets of flags, less their batches if those make updates of the same size."""
    steps, before = new.get("update-freq", 1), old.get("update-freq", 1)
    totals = [(old.get(flag, 0) * before, new.get(flag, 0) * steps) for flag in _SIZES]
    (tokens, tokens_now), (sentences, sentences_now) = totals
    # Halving a limit of tokens rounds it down.
    if steps == before or sentences != sentences_now or abs(tokens - tokens_now) >= steps + before:
        return old, new
    least = replace(model, flags=old).least_max_tokens() if tokens and not model.is_trained else 0
    if new.get("max-tokens", 0) < least:
        raise UserError(
            f"with a max-tokens of {new['max-tokens']:,}, {model.label} would skip sentences "
            f"of up to {least:,} tokens; raise it, or lower data.max_length in a new --out"
        )
    split = (*_SIZES, "update-freq", BATCH_MULTIPLE)
    return old | dict.fromkeys(split), new | dict.fromkeys(split)


def _record_training(study: Study, model: Model, slot: Slot) -> None:
    if not model.last.exists():
        raise UserError(f"training {model.label} ended without a checkpoint; see {model.log_file}")
    state, start = checkpoints.training_state(model.last), model.start
    # fairseq carries its clock over from the checkpoint that it starts with.
    carried = checkpoints.training_state(start).seconds if start and start.is_file() else 0
    is_here = not (slot.gpus or study.recipe.launch.prefix)
    record = {
        "updates": state.updates,
        "seconds": state.seconds - carried,
        "cpu_seconds": model.log.cpu_seconds if is_here else None,
        "versions": versions(),
        "transport_backend": _transport_backend(model, slot),
    }
    copy = plugin.installed_copy(study.folder.plugins) if model.has_plugin else None
    # A plugin that no method names must be doing its work when it is imported.
    is_stock = model.system in study.stock_systems and study.stock_systems != set(study.systems)
    if copy and not is_stock:
        record[PLUGIN] = plugin.code_hash(copy)
    write_record(model.trained, record)


def _transport_backend(model: Model, slot: Slot) -> str | None:
    """In the words of `describe_backends`, or None for a training that solves no transport."""
    flags = model.flags
    if flags["criterion"] in _WITHOUT_TRANSPORT or flags.get("ot-plan") in _UNSOLVED_PLANS:
        return None
    if model.log.transport_fallback:
        return model.log.transport_fallback
    if flags.get("ot-unbalanced"):
        return "the PyTorch path, since the transport is unbalanced"
    if slot.gpus:
        return _on_gpu(slot)
    from fairseq_ot.transport.kernels import describe_backends

    return describe_backends()["cpu"]


@functools.cache
def _on_gpu(slot: Slot) -> str:
    """Asked in a process of its own, so that the runner holds no memory on a GPU."""
    asked = subprocess.run(
        python_command(_ASK_CUDA),
        env={**os.environ, **slot.environment()},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    return asked.stdout.strip() or "unknown"


@functools.cache
def _sha256(path: Path, modified: int) -> str:
    """`modified` only keys the cache: every method starts from the same large file."""
    return sha256(path)
