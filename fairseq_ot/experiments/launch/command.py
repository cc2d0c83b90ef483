"""One call of fairseq, or of a command of ours. It can be printed, checked or run."""

import json
import math
import os
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.flags import given
from fairseq_ot.experiments.recipe.schema import Flags, Launch

# What a run calls its two sides, whatever their languages.
LANGUAGES = {"source-lang": "src", "target-lang": "tgt"}
BATCH_MULTIPLE = "required-batch-size-multiple"


@dataclass(frozen=True)
class Command:
    """`tool` is preprocess, train or generate, of fairseq, or else sample or exposure, of ours.

    `subject` is its data folder or checkpoint. A tuple among the `flags` gives several words.
    `variables` change what it computes, and so are printed with it.
    """

    tool: str
    subject: Path | None
    flags: Flags
    variables: Mapping[str, str] = field(default_factory=dict)
    launch: Launch = field(default_factory=lambda: Launch(processes=1))

    @property
    def arguments(self) -> list[str]:
        return [*([str(self.subject)] if self.subject else []), *_words(self.flags)]

    @property
    def argv(self) -> list[str]:
        start, launch = program(self.tool), self.launch
        if launch.processes != 1 or launch.nodes > 1:
            start = [*_torchrun(launch), *(word for word in start if word != sys.executable)]
        return [*launch.prefix, *start, *self.arguments]

    def environment(self, slot: Slot | None) -> dict[str, str]:
        """All the variables that it runs with."""
        inside = slot.environment(self.launch.processes or 1, self.tool == "train") if slot else {}
        return {
            **os.environ,
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",
            "LOGLEVEL": "INFO",  # fairseq's log is how we learn of losses and of skipped batches
            **self.variables,
            **inside,
        }

    def line(self, slot: Slot | None = None) -> str:
        """For a shell."""
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if slot and slot.hides_gpus else {}
        variables = {**self.variables, **hidden}
        settings = (f"{name}={value}" for name, value in variables.items())
        return " ".join([*settings, shlex.join(self.argv)])

    def with_flags(self, flags: Flags) -> "Command":
        return replace(self, flags=self.flags | flags)

    def spread(self, launch: Launch, slot: Slot) -> "Command":
        """This training over all the slot's devices, with the same size of update."""
        if slot.gpus and (launch.processes or 0) > len(slot.gpus):
            raise UserError(
                f"launch.processes is {launch.processes}, but a job has {len(slot.gpus)} GPU(s); "
                "lower it or --jobs"
            )
        processes = launch.processes or max(1, len(slot.gpus))
        devices = processes * launch.nodes
        flags = split_batch(self.flags, devices) | {"distributed-world-size": devices}
        if devices > 1 and not slot.gpus:
            flags |= {"cpu": True, "distributed-backend": "gloo"}
            flags.setdefault("ddp-backend", "legacy_ddp")
        return replace(self, flags=flags, launch=replace(launch, processes=processes))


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
    size, multiple = shared.get("batch-size", 0), flags.get(BATCH_MULTIPLE, 8)
    if isinstance(multiple, int) and size > multiple > 0 and size % multiple:
        shared[BATCH_MULTIPLE] = 1
    return shared


def program(tool: str) -> Sequence[str]:
    if tool in ("sample", "exposure"):
        return [*_installed("fairseq-ot", "fairseq_ot"), tool]
    return _installed(f"fairseq-{tool}", f"fairseq_cli.{tool}")


def _words(flags: Flags) -> list[str]:
    """Lists and sections become JSON, which is how fairseq reads such values."""
    words = []
    for flag, value in given(flags).items():
        text = json.dumps(value) if isinstance(value, list | dict) else str(value)
        if value is True or isinstance(value, tuple):
            words += [f"--{flag}", *(() if value is True else value)]
        else:
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return words


def _torchrun(launch: Launch) -> list[str]:
    flags: Flags = {"nnodes": launch.nodes, "nproc-per-node": launch.processes}
    if launch.nodes > 1:
        flags |= {"rdzv-backend": "c10d", "rdzv-endpoint": launch.rendezvous}
    else:
        flags |= {"standalone": True, "local-addr": "127.0.0.1"}
    return [*_installed("torchrun", "torch.distributed.run"), *_words(flags)]


def _installed(script: str, module: str) -> list[str]:
    """This environment's script, whatever PATH says, or else the module behind it.

    A script is better: `python -m` would import from the working directory, which may be a clone.
    """
    path = Path(sysconfig.get_path("scripts"), script)
    return [str(path)] if path.is_file() else [sys.executable, "-m", module]
