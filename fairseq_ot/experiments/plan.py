"""The models that a recipe asks for: methods x swept values x seeds."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.schema import Flags, Recipe
from fairseq_ot.paths import expand_home

BASELINE = "mle"
MAX_RUNS = 1_000

# Flags on which the stages rely, with what a recipe should do about each.
_LEAVE = "remove it: the runner manages it"
_RESERVED = {
    "seed": "use `seeds`",
    "finetune-from-model": "use `finetune_from`",
    "restore-file": "use `finetune_from`",
    "distributed-world-size": "use `launch.processes`",
    "max-sentences": "use its other name, `batch-size`",
    "gen-subset": "use `splits`",
    "source-lang": "use `data.source`",
    "target-lang": "use `data.target`",
    **dict.fromkeys(("trainpref", "validpref", "testpref", "destdir", "only-source"), _LEAVE),
    **dict.fromkeys(("user-dir", "save-dir", "log-format", "checkpoint-suffix"), _LEAVE),
    **dict.fromkeys(("no-save", "no-last-checkpoints", "disable-validation"), _LEAVE),
    **dict.fromkeys(("path", "results-path", "quiet", "remove-bpe", "post-process"), _LEAVE),
}
_COUNTS = ("max-tokens", "batch-size", "update-freq", "max-epoch", "max-update")


@dataclass(frozen=True)
class Run:
    """One model to train. `flags` are its `fairseq-train` flags, as for a single device."""

    method: str
    swept: dict[str, Any]
    seed: int
    flags: Flags
    finetune_from: Path | None

    @property
    def system(self) -> str:
        """What the seeds of one setting share, such as `sd-hidden ot-weight=0.1`."""
        return " ".join([self.method, *self._settings])

    @property
    def label(self) -> str:
        return f"{self.system} seed {self.seed}"

    @property
    def subfolder(self) -> Path:
        settings = [quote(setting, safe="=") for setting in self._settings]
        return Path(self.method, *settings, f"seed-{self.seed}")

    @property
    def _settings(self) -> list[str]:
        return [f"{flag}={value}" for flag, value in self.swept.items()]


def plan_runs(recipe: Recipe) -> list[Run]:
    """The runs in the order of the tables: `mle` first, as the baseline, if it is there."""
    methods = sorted(recipe.methods, key=lambda method: method != BASELINE)
    sweeps = {method: recipe.sweep.get(method, {}) for method in methods}
    settings = sum(math.prod(map(len, sweep.values())) for sweep in sweeps.values())
    if (count := settings * len(recipe.seeds)) > MAX_RUNS:
        raise UserError(f"the recipe asks for {count:,} models; split it to {MAX_RUNS:,} or fewer")
    _check_names(recipe.preprocess)
    _check_names(recipe.generate)
    if BASELINE in methods:
        _check_baseline(given(recipe.train | recipe.method_flags[BASELINE]))
    return [
        _plan_run(recipe, method, dict(zip(sweep, values, strict=True)), seed)
        for method, sweep in sweeps.items()
        for values in itertools.product(*sweep.values())
        for seed in recipe.seeds
    ]


def given(flags: Flags) -> Flags:
    """The flags that reach the command line."""
    return {
        flag: value for flag, value in flags.items() if value is not None and value is not False
    }


def _plan_run(recipe: Recipe, method: str, swept: Flags, seed: int) -> Run:
    flags = given(recipe.train | recipe.method_flags[method] | swept)
    _check_names(flags)
    _check_training(flags)
    start = recipe.finetune_from
    path = expand_home(start.replace("{seed}", str(seed))).absolute() if start else None
    return Run(method, swept, seed, flags, path)


def _check_names(flags: Flags) -> None:
    for flag in given(flags):
        if flag in _RESERVED:
            raise UserError(f"a recipe cannot set --{flag}; {_RESERVED[flag]}")
        if not re.fullmatch(r"[A-Za-z][\w-]*", flag):
            raise UserError(f"{flag!r} is no flag's name; write `name: value`, like `lr: 0.001`")


def _check_baseline(flags: Flags) -> None:
    for flag in flags:
        if flag.startswith("ot-") and flags["criterion"] == "label_smoothed_cross_entropy":
            raise UserError(
                f"--{flag} would reach {BASELINE}, which has no OT term; set it for each method "
                f"that has one, like method_flags.sfot-c.{flag}"
            )


def _check_training(flags: Flags) -> None:
    if "arch" not in flags:
        raise UserError("the recipe has no model; add `extends: small_transformer` or train.arch")
    for flag in _COUNTS:
        value = flags.get(flag, 1)
        least = 0 if flag in ("max-epoch", "max-update") else 1
        if type(value) is not int or value < least:
            raise UserError(f"train.{flag} is {value!r}; make it a whole number, {least} or more")
    if not (flags.get("max-tokens") or flags.get("batch-size")):
        raise UserError("the recipe has no batch size; set train.max-tokens or train.batch-size")
    if not any(map(flags.get, ("max-epoch", "max-update", "patience", "stop-time-hours"))):
        raise UserError("training would never end; set train.max-epoch or train.max-update")
