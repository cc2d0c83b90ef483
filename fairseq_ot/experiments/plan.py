"""The models that a recipe asks for: methods x swept values x seeds."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.mbart import with_our_tags
from fairseq_ot.experiments.schema import Flags, Recipe
from fairseq_ot.experiments.switches import as_flags
from fairseq_ot.paths import expand_home

BASELINES = ("mle", "nat")
FIRST_STAGE = "first stage"  # No method's name has a space.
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
    "user-dir": "use `user_dir`, at the top of the recipe",
    **dict.fromkeys(("save-dir", "log-format", "checkpoint-suffix"), _LEAVE),
    **dict.fromkeys(("no-save", "no-last-checkpoints", "disable-validation"), _LEAVE),
    **dict.fromkeys(("path", "results-path", "quiet", "remove-bpe", "post-process"), _LEAVE),
}
# Validation metrics, with the flag that makes fairseq measure each.
_HIGHER_IS_BETTER = {"bleu": "eval-bleu", "accuracy": "report-accuracy"}
_STOCK_CRITERIONS = ("label_smoothed_cross_entropy", "nat_loss")
_PARALLEL_TASK = "translation_lev"
_COUNTS = ("max-tokens", "batch-size", "update-freq", "max-epoch", "max-update")


@dataclass(frozen=True)
class Run:
    """One model to train. `flags` are its `fairseq-train` flags, as for a single device.

    It starts from nothing, from `finetune_from`, or from where its `first_stage` ended.
    """

    method: str
    swept: dict[str, Any]
    seed: int
    flags: Flags
    finetune_from: Path | None
    first_stage: "Run | None" = None
    precision: str = "float32"  # `conventions.settled` chooses it

    @property
    def is_autoregressive(self) -> bool:
        return self.flags.get("task") != _PARALLEL_TASK

    @property
    def system(self) -> str:
        """What the seeds of one setting share, such as `sd-hidden ot-weight=0.1`."""
        return " ".join([self.method, *self._settings])

    @property
    def label(self) -> str:
        return f"{self.system} seed {self.seed}"

    @property
    def subfolder(self) -> Path:
        """Its place in the run folder."""
        if self.method == FIRST_STAGE:
            return Path("first-stage", f"seed-{self.seed}")
        settings = [quote(setting, safe="=") for setting in self._settings]
        return Path("models", self.method, *settings, f"seed-{self.seed}")

    def filled(self, flags: Flags) -> Flags:
        """With this run's `{method}`, swept values included, and `{seed}` in each text."""
        method = self.system.replace(" ", "_")
        return {
            flag: value.replace("{method}", method).replace("{seed}", str(self.seed))
            if isinstance(value, str)
            else value
            for flag, value in flags.items()
        }

    @property
    def _settings(self) -> list[str]:
        return [f"{flag}={value}" for flag, value in self.swept.items()]


def plan_runs(recipe: Recipe) -> list[Run]:
    """The runs in the order of the tables: the baseline first. First stages are not listed."""
    methods = baseline_first(recipe.methods)
    sweeps = {method: recipe.sweep.get(method, {}) for method in methods}
    settings = sum(math.prod(map(len, sweep.values())) for sweep in sweeps.values())
    if (count := settings * len(recipe.seeds)) > MAX_RUNS:
        raise UserError(f"the recipe asks for {count:,} models; split it to {MAX_RUNS:,} or fewer")
    _check_names(recipe.preprocess)
    _check_names(recipe.generate)
    for method in set(methods) & set(BASELINES):
        _check_baseline(method, given(recipe.train | recipe.method_flags[method]))
    return [
        _plan_run(recipe, method, dict(zip(sweep, values, strict=True)), seed)
        for method, sweep in sweeps.items()
        for values in itertools.product(*sweep.values())
        for seed in recipe.seeds
    ]


def baseline_first(methods: Iterable[str]) -> list[str]:
    """`mle`, or else `nat`, and then the others in their order."""
    methods = list(methods)
    baseline = next((name for name in BASELINES if name in methods), None)
    return sorted(methods, key=lambda method: method != baseline)


def first_stages(runs: Sequence[Run]) -> list[Run]:
    """Those that `runs` continue, each once."""
    return list({run.seed: run.first_stage for run in runs if run.first_stage}.values())


def given(flags: Flags) -> Flags:
    """The flags that reach the command line."""
    return {
        flag: value for flag, value in flags.items() if value is not None and value is not False
    }


def written_flags(recipe: Recipe, method: str, swept: Flags) -> Flags:
    """A run's training flags as the recipe has them, with every `false` and `null`."""
    own = recipe.first_stage if method == FIRST_STAGE else recipe.method_flags[method]
    return recipe.train | own | swept


def _plan_run(recipe: Recipe, method: str, swept: Flags, seed: int) -> Run:
    written = written_flags(recipe, method, swept)
    run = Run(method, swept, seed, {}, None)
    run = replace(run, flags=with_our_tags(run.filled(given(as_flags(written))), recipe.data))
    _check_names(run.flags)
    _check_training(run.flags)
    _check_best_checkpoint(written)
    _check_task(method, run.flags)
    if recipe.first_stage and method != FIRST_STAGE:
        return replace(run, first_stage=_plan_run(recipe, FIRST_STAGE, {}, seed))
    if start := run.filled({"path": recipe.finetune_from})["path"]:
        return replace(run, finetune_from=expand_home(start).absolute())
    return run


def _check_names(flags: Flags) -> None:
    for flag in given(flags):
        if flag in _RESERVED:
            raise UserError(f"a recipe cannot set --{flag}; {_RESERVED[flag]}")
        if not re.fullmatch(r"[A-Za-z][\w-]*", flag):
            raise UserError(f"{flag!r} is no flag's name; write `name: value`, like `lr: 0.001`")


def _check_baseline(method: str, flags: Flags) -> None:
    for flag in flags:
        if flag.startswith("ot-") and flags["criterion"] in _STOCK_CRITERIONS:
            raise UserError(
                f"--{flag} would reach {method}, which has no OT term; set it for each method "
                f"that has one, like method_flags.sfot-c.{flag}"
            )


def _check_task(method: str, flags: Flags) -> None:
    criterion, task = flags.get("criterion"), flags.get("task", "translation")
    if criterion in ("nat_loss", "order_agnostic") and task == "translation":
        raise UserError(
            f"{method} is for non-autoregressive models; set train.task to {_PARALLEL_TASK} and "
            "train.arch to one such as nonautoregressive_transformer"
        )
    if criterion == "label_smoothed_cross_entropy" and task == _PARALLEL_TASK:
        raise UserError(
            f"{method} is for autoregressive models; under {_PARALLEL_TASK}, use the method nat, "
            "whose criterion is nat_loss"
        )


def _check_best_checkpoint(written: Flags) -> None:
    """fairseq keeps the lowest value unless told otherwise, whatever the metric."""
    metric = written.get("best-checkpoint-metric") or "loss"
    maximize = written.get("maximize-best-checkpoint-metric")
    if metric in _HIGHER_IS_BETTER and maximize is None:
        raise UserError(
            f"fairseq would keep the checkpoint with the lowest {metric}; set "
            "train.maximize-best-checkpoint-metric to true (false goes on with a run that kept "
            "the lowest)"
        )
    if metric in ("loss", "nll_loss", "ppl") and maximize:
        raise UserError(
            f"fairseq would keep the checkpoint with the highest {metric}; set "
            "train.maximize-best-checkpoint-metric to false"
        )
    if (needed := _HIGHER_IS_BETTER.get(str(metric))) and not written.get(needed):
        raise UserError(f"validation does not measure {metric}; set train.{needed} to true")


def _check_training(flags: Flags) -> None:
    if "arch" not in flags:
        raise UserError("the recipe has no model; add `extends: small_transformer` or train.arch")
    for flag in _COUNTS:
        value = flags.get(flag, 1)
        least = 0 if flag in ("max-epoch", "max-update") else 1
        if type(value) is not int or value < least:
            raise UserError(f"train.{flag} is {value!r}; make it a whole number, {least} or more")
    if re.fullmatch(r"\d+,\d+(e-?\d+)?", str(flags.get("lr"))):
        raise UserError(f"fairseq reads the lr {flags['lr']} as two rates; write a decimal point")
    if not (flags.get("max-tokens") or flags.get("batch-size")):
        raise UserError("the recipe has no batch size; set train.max-tokens or train.batch-size")
    if not any(map(flags.get, ("max-epoch", "max-update", "patience", "stop-time-hours"))):
        raise UserError("training would never end; set train.max-epoch or train.max-update")
