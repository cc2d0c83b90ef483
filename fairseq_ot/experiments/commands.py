"""The stock fairseq commands of each stage, as argument lists. `--dry-run` prints these."""

import json
import math
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import ModelFolder, RunFolder
from fairseq_ot.experiments.lengths import room_for_longest
from fairseq_ot.experiments.plan import FIRST_STAGE, Run, given
from fairseq_ot.experiments.plugin import LOADER
from fairseq_ot.experiments.schema import Flags, Launch, Recipe
from fairseq_ot.experiments.switches import as_flags
from fairseq_ot.installation.environment import user_dir

_LANGUAGES = {"source-lang": "src", "target-lang": "tgt"}
# fairseq-generate takes these from its own command line, not from the checkpoint.
_TASK_FLAGS = (
    *("task", "max-source-positions", "max-target-positions", "truncate-source"),
    *("left-pad-source", "left-pad-target", "dataset-impl", "cpu", "langs", "prepend-bos"),
)


def preprocess(recipe: Recipe, folder: RunFolder) -> list[str]:
    suffix = ".tgt" if recipe.is_language_model else ""
    sides: Flags = {"only-source": True} if recipe.is_language_model else _LANGUAGES
    files = {f"{split}pref": folder.text / (split + suffix) for split in ("train", "valid", "test")}
    flags = {**sides, **files, "destdir": folder.binary, **recipe.preprocess}
    return [*program("preprocess"), *arguments(flags)]


def preprocess_distilled(recipe: Recipe, folder: RunFolder) -> list[str]:
    """With the references' dictionaries, so that the models read `folder.binary` too."""
    flags = {
        **_LANGUAGES,
        "trainpref": folder.distilled.targets.with_suffix(""),
        "validpref": folder.text / "valid",
        "destdir": folder.distilled.binary,
        **{f"{side}dict": folder.binary / f"dict.{side}.txt" for side in _LANGUAGES.values()},
        **{flag: recipe.preprocess.get(flag) for flag in ("workers", "dataset-impl")},
    }
    return [*program("preprocess"), *arguments(flags)]


def training_data(recipe: Recipe, folder: RunFolder) -> Path:
    return folder.distilled.binary if recipe.distill_from else folder.binary


def train(recipe: Recipe, folder: RunFolder, run: Run, slot: Slot) -> list[str]:
    processes = processes_per_node(recipe.launch, slot)
    devices = processes * recipe.launch.nodes
    batch = split_batch(run.flags, devices)
    limit = batch.get("max-tokens-valid", batch.get("max-tokens"))
    flags = {
        "user-dir": own_plugin(recipe, folder) or user_dir(),
        **({"task": "language_modeling"} if recipe.is_language_model else _LANGUAGES),
        **_checkpoints_to_keep(0 if run.method == FIRST_STAGE else recipe.average_last),
        **_distribution(devices, slot),
        **batch,
        **given({"max-tokens-valid": room_for_longest(limit, folder, "valid")}),
        **given({"fp16": run.precision == "mixed"}),
        "seed": run.seed,
        "finetune-from-model": folder.start(run),
        "save-dir": folder.model(run).checkpoints,
        "log-format": "json",
    }
    start = program("train")
    if devices > 1:
        target = [word for word in start if word != sys.executable]
        start = [*_torchrun(recipe.launch, processes), *target]
    return [*recipe.launch.prefix, *start, str(training_data(recipe, folder)), *arguments(flags)]


def precision_variables(run: Run) -> dict[str, str]:
    """For the training command. fairseq has no flag for TF32, but torch reads this at its start."""
    return {} if run.precision == "float32" else {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}


def generate(recipe: Recipe, folder: RunFolder, run: Run, split: str) -> list[str]:
    generation = generation_flags(recipe, run)
    flags = {
        **decoding_flags(run.flags, generation, own_plugin(recipe, folder)),
        **given({"max-tokens": room_for_longest(generation.get("max-tokens"), folder, split)}),
        "path": chosen_checkpoint(recipe, folder.model(run)),
        "gen-subset": split,
    }
    return [*program("generate"), str(folder.binary), *arguments(flags)]


def generation_flags(recipe: Recipe, run: Run) -> Flags:
    return run.filled(as_flags(recipe.generate))


def own_plugin(recipe: Recipe, folder: RunFolder) -> Path | None:
    """The `--user-dir` that loads the user's plugin and ours, if the recipe has one."""
    return folder.plugins / LOADER if recipe.user_dir else None


def decoding_flags(training: Flags, generation: Flags, plugin: Path | None) -> Flags:
    """All but the checkpoint and the input, for a model trained with the flags `training`."""
    task = {flag: training.get(flag) for flag in _TASK_FLAGS}
    return {"user-dir": plugin or user_dir(), **_LANGUAGES, **task, **generation}


def sample(recipe: Recipe, folder: RunFolder, run: Run, alphas: Sequence[float]) -> list[str]:
    model = folder.model(run)
    flags = {
        "data": folder.binary,
        "count": recipe.sample.count,
        "max-length": recipe.sample.max_length,
        "seed": run.seed,
        "out": model.outputs,
        "user-dir": own_plugin(recipe, folder),
    }
    return [
        *own_program("sample"),
        str(chosen_checkpoint(recipe, model)),
        *arguments(flags),
        *("--inverse-temperatures", *(f"{alpha:g}" for alpha in alphas)),
    ]


def exposure(recipe: Recipe, folder: RunFolder, run: Run) -> list[str]:
    model = folder.model(run)
    flags = {"data": folder.binary, "out": model.exposure, "user-dir": own_plugin(recipe, folder)}
    return [*own_program("exposure"), str(chosen_checkpoint(recipe, model)), *arguments(flags)]


def chosen_checkpoint(recipe: Recipe, model: ModelFolder) -> Path:
    return model.chosen_checkpoint(recipe.average_last)


def processes_per_node(launch: Launch, slot: Slot) -> int:
    if slot.gpus and (launch.processes or 0) > len(slot.gpus):
        raise UserError(
            f"launch.processes is {launch.processes}, but a job has {len(slot.gpus)} GPU(s); "
            "lower it or --jobs"
        )
    return launch.processes or max(1, len(slot.gpus))


def split_batch(flags: Flags, devices: int) -> Flags:
    """Spread a one-device batch, so that size x update-freq x devices stays what it was.

    Accumulation goes first, then each device's share shrinks, so no device needs more memory. A
    token limit is rounded down, by less than one token a device; sentences must divide evenly.
    """
    if devices == 1:
        return flags
    steps = flags.get("update-freq", 1)
    shared = {**flags, "update-freq": math.ceil(steps / devices)}
    for flag in flags.keys() & {"max-tokens", "batch-size"}:
        total = flags[flag] * steps
        shared[flag], rest = divmod(total, devices * shared["update-freq"])
        if not shared[flag] or (rest and flag == "batch-size"):
            raise UserError(
                f"a batch of {total} ({flag}) does not split evenly over {devices} devices; "
                "change launch.processes"
            )
    # fairseq would round each device's sentences down to a multiple of this.
    size, multiple = shared.get("batch-size", 0), flags.get("required-batch-size-multiple", 8)
    if isinstance(multiple, int) and size > multiple > 0 and size % multiple:
        shared["required-batch-size-multiple"] = 1
    return shared


def arguments(flags: Flags) -> list[str]:
    """Lists and sections become JSON, which is how fairseq reads such values."""
    words = []
    for flag, value in given(flags).items():
        text = json.dumps(value) if isinstance(value, list | dict) else str(value)
        if value is True:
            words += [f"--{flag}"]
        else:
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return words


def _checkpoints_to_keep(average_last: int) -> Flags:
    if average_last <= 1:
        return {"no-epoch-checkpoints": True, "keep-interval-updates": 1}
    return {"keep-last-epochs": average_last, "keep-interval-updates": average_last}


def _distribution(devices: int, slot: Slot) -> Flags:
    flags: Flags = {"distributed-world-size": devices}
    if devices > 1 and not slot.gpus:
        flags |= {"cpu": True, "distributed-backend": "gloo", "ddp-backend": "legacy_ddp"}
    return flags


def _torchrun(launch: Launch, processes: int) -> list[str]:
    flags: Flags = {"nnodes": launch.nodes, "nproc-per-node": processes}
    if launch.nodes > 1:
        flags |= {"rdzv-backend": "c10d", "rdzv-endpoint": launch.rendezvous}
    else:
        flags |= {"standalone": True, "local-addr": "127.0.0.1"}
    return [*_installed("torchrun", "torch.distributed.run"), *arguments(flags)]


def program(name: str) -> list[str]:
    return _installed(f"fairseq-{name}", f"fairseq_cli.{name}")


def own_program(name: str) -> list[str]:
    return [*_installed("fairseq-ot", "fairseq_ot"), name]


def _installed(script: str, module: str) -> list[str]:
    """This environment's script, whatever PATH says, or else the module behind it.

    A script is better: `python -m` would import from the working directory, which may be a clone.
    """
    path = Path(sysconfig.get_path("scripts"), script)
    return [str(path)] if path.is_file() else [sys.executable, "-m", module]
