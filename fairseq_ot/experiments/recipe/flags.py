"""Each method's training flags: which part of a recipe wins, what follows from it, what is refused.

A recipe states *settings*: `left-pad-source: false` pads on the right. Commands and records hold
*flags*, where `left-pad-source: true` says that fairseq's switch was passed, and turned that off.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fairseq_ot.errors import UserError, hint
from fairseq_ot.experiments.recipe.schema import Flags, Recipe, set_for_summaries
from fairseq_ot.experiments.repeats import STUTTERS
from fairseq_ot.languages import language_code

BASELINES = ("mle", "nat")
FIRST_STAGE = "first stage"  # No method's name has a space.
MAX_MODELS = 1_000
MAX_TRIALS = 100
PARALLEL_TASK = "translation_lev"
MBART_TASK = "translation_from_pretrained_bart"
TOTAL = "total-num-update"
LENGTHS = frozenset({"max-len-a", "max-len-b"})
CROSS_ENTROPIES = ("label_smoothed_cross_entropy", "chunked_cross_entropy")
OUR_CRITERIONS = (
    *("chunked_cross_entropy", "sfot", "tfot", "sinkhorn_divergence", "lexical_ot", "consistency"),
    *("order_agnostic", "scheduled_sampling", "raml", "mixer", "spg"),
)
ON_BY_DEFAULT = frozenset(
    {
        "left-pad-source",
        *("log-compression", "random-crop", "require-same-masks", "skip-connections-agg"),  # speech
    }
)

# Flags on which the stages rely, with what a recipe should do about each.
_LEAVE = "remove it: the runner manages it"
_RESERVED = {
    "seed": "use `seeds`",
    "finetune-from-model": "use `finetune_from`",
    "restore-file": "use `finetune_from`",
    "distributed-world-size": "use `launch.processes`",
    **dict.fromkeys(("cuda-graphs", "no-cuda-graphs"), "use `cuda_graphs`, for all methods alike"),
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
_METRIC = "best-checkpoint-metric"
_MAXIMIZE = "maximize-best-checkpoint-metric"
_JOINERS = {"sentencepiece": "sentencepiece", "bpe": True}
_UNSPACED = ("zh", "ja", "th", "lo", "km", "my", "bo")
_SUMMARY_ROOM = 1.25  # times the tokens of the longest summary in the validation set
_COUNTS = ("max-tokens", "batch-size", "update-freq", "max-epoch", "max-update")


@dataclass(frozen=True)
class System:
    """A method with its swept values, which is what the seeds of one row share.

    `settings` are its training's, with every `false` and `null`. `written` are the same before an
    override of `train` reached past the method's own, and before anything followed from them.
    `own` names the settings that the user gave, and `particular` those that the method gave.
    `kept` are those that its run folder has put in the place of our own.
    """

    method: str
    swept: Flags
    settings: Flags
    written: Flags
    own: frozenset[str]
    particular: frozenset[str]
    kept: Flags = field(default_factory=dict)

    @property
    def name(self) -> str:
        return system_name(self.method, self.swept)


def systems(recipe: Recipe) -> list[System]:
    """Methods x swept values, checked, in the order of the tables: the baseline first."""
    sweeps = {method: recipe.sweep.get(method, {}) for method in baseline_first(recipe.methods)}
    count = sum(
        math.prod(map(len, sweep.values())) * len(recipe.method_seeds.get(method, recipe.seeds))
        for method, sweep in sweeps.items()
    )
    if count > MAX_MODELS:
        raise UserError(
            f"the recipe asks for {count:,} models; split it to {MAX_MODELS:,} or fewer"
        )
    _check_names(recipe.preprocess)
    _check_names(recipe.generate)
    _check_overrides(recipe)
    _check_decodings(recipe)
    return [
        _settled(recipe, system(recipe, method, dict(zip(sweep, values, strict=True))))
        for method, sweep in sweeps.items()
        for values in itertools.product(*sweep.values())
    ]


def first_stage(recipe: Recipe) -> System | None:
    return _settled(recipe, system(recipe, FIRST_STAGE, {})) if recipe.first_stage else None


def system(recipe: Recipe, method: str, swept: Flags) -> System:
    """As the recipe alone has it, unchecked. `method` may be FIRST_STAGE."""
    particular = recipe.first_stage if method == FIRST_STAGE else recipe.method_flags[method]
    parts = list(_parts(recipe, method, particular, swept))
    settings, strength = {}, {}
    for index, (part, merged, _) in enumerate(parts):
        for flag in (flag for flag in part if flag in merged):
            settings[flag], strength[flag] = merged[flag], index
    written = recipe.train | particular | swept
    own = {flag for flag, index in strength.items() if parts[index][2]}
    if settings.get("lr-scheduler") == "polynomial_decay":
        beside = parts[strength[TOTAL]][0] if TOTAL in strength else {}
        if total := _following_total(settings, strength, beside):
            settings[TOTAL] = total
            own.discard(TOTAL)
    elif TOTAL not in own or strength[TOTAL] < strength.get("lr-scheduler", 0):
        settings.pop(TOTAL, None)  # it belonged to a schedule that was replaced
    if _METRIC not in own:
        measures_bleu, usual = settings.get("eval-bleu"), settings.get(_METRIC)
        if usual == "bleu" and not measures_bleu:
            settings[_METRIC] = usual = "nll_loss"
        if usual == "nll_loss" and settings.get("criterion") == "order_agnostic":
            settings[_METRIC] = "bleu" if measures_bleu else "loss"  # its nll_loss rises with BLEU
    metric = str(settings.get(_METRIC))
    if _MAXIMIZE not in own or settings[_MAXIMIZE] is None:
        settings[_MAXIMIZE] = metric in _HIGHER_IS_BETTER or None  # fairseq would keep the lowest
    if settings.get("eval-bleu") and "eval-bleu-remove-bpe" not in settings:
        # Where no spaces part the words, BLEU on the pieces is the better guide.
        has_words = language_code(recipe.data.target or "") not in _UNSPACED
        settings["eval-bleu-remove-bpe"] = _JOINERS.get(recipe.data.subwords) if has_words else None
    return System(method, swept, settings, written, frozenset(own), frozenset(particular | swept))


def decoding(recipe: Recipe, name: str, seed: int) -> dict[str, Any]:
    """All that decides the outputs of a trained model."""
    record: dict[str, Any] = {"average_last": recipe.average_last}
    if recipe.is_language_model:
        record["sample"] = {key: getattr(recipe.sample, key) for key in ("count", "max_length")}
    else:
        generate = with_room(filled(recipe, recipe.generate, name, seed))
        record["generate"] = given(generate | switched(recipe.kept("generate")))
    if fits_lengths(recipe):
        record["generate"] = given(record["generate"] | dict.fromkeys(LENGTHS))
        record["summary_room"] = _SUMMARY_ROOM
    if recipe.remove_repeats:
        record["remove_repeats"] = STUTTERS
    return record


def finetune_from(recipe: Recipe, name: str, seed: int) -> str | None:
    return filled(recipe, {"path": recipe.finetune_from}, name, seed).get("path")


def check_start(name: str, flags: Flags) -> None:
    for flag in flags.keys() & {"ot-start-update", "mixer-start-update"}:
        if isinstance(start := flags[flag], int) and 0 < flags.get("max-update", 0) <= start:
            raise UserError(
                f"{name} would end before its {flag} of {start:,}, and so train by cross-entropy "
                "alone; lower that in method_flags, or raise max-update"
            )


def with_room(generate: Flags) -> Flags:
    """fairseq would end any translation at 200 tokens."""
    return generate if generate.keys() & LENGTHS else generate | {"max-len-a": 1.5}


def fits_lengths(recipe: Recipe) -> bool:
    """Whether the lengths of its outputs follow those of the validation set's summaries."""
    return bool(recipe.summarize) and not set_for_summaries(recipe.layers, "generate", LENGTHS)


def check_schedule(name: str, flags: Flags) -> None:
    total, length = flags.get(TOTAL), flags.get("max-update", 0)
    if isinstance(total, int) and total < length and not flags.get("end-learning-rate"):
        raise UserError(
            f"{name} would train at a rate of 0 from update {total:,} to {length:,}; remove "
            f"{TOTAL}, which then follows max-update"
        )


def system_name(method: str, swept: Flags) -> str:
    """Such as `sd-hidden ot-weight=0.1`."""
    return " ".join([method, *(f"{flag}={value}" for flag, value in swept.items())])


def baseline_first(methods: Iterable[str]) -> list[str]:
    """`mle`, or else `nat`, and then the others in their order."""
    methods = list(methods)
    baseline = next((name for name in BASELINES if name in methods), None)
    return sorted(methods, key=lambda method: method != baseline)


def given(flags: Flags) -> Flags:
    """The flags that reach the command line."""
    return {
        flag: value for flag, value in flags.items() if value is not None and value is not False
    }


def switched(values: Flags) -> Flags:
    """Settings as flags, or flags as settings."""
    return {
        name: not value if name in ON_BY_DEFAULT and isinstance(value, bool) else value
        for name, value in values.items()
    }


def as_flags(settings: Flags) -> Flags:
    return given(switched(settings))


def filled(recipe: Recipe, settings: Flags, name: str, seed: int) -> Flags:
    """One model's flags, with its `{method}` and `{seed}` in each text, and mBART's tags."""
    flags = {
        flag: value.replace("{method}", name.replace(" ", "_")).replace("{seed}", str(seed))
        if isinstance(value, str)
        else value
        for flag, value in as_flags(settings).items()
    }
    if flags.get("task") == MBART_TASK:
        flags["langs"] = _mbart_languages(recipe, flags.get("langs"))
    return flags


def _settled(recipe: Recipe, system: System) -> System:
    """Checked, and with what its run folder keeps: its own flags, or else those that all share."""
    flags = as_flags(system.settings)
    _check_names(flags)
    _check_training(flags)
    _check_best_checkpoint(flags)
    _check_criterion(system.method, flags)
    if recipe.ensemble and flags.get("src-embedding-copy"):
        raise UserError(
            "fairseq cannot decode models with src-embedding-copy together; set ensemble to false"
        )

    shared = {f: value for f, value in recipe.kept("train").items() if f not in system.particular}
    recorded = recipe.kept("method_flags").get(system.name, shared)
    recorded = recipe.kept("first_stage") if system.method == FIRST_STAGE else recorded
    kept = {
        flag: value
        for flag, value in recorded.items()
        if value != system.settings.get(flag)
        and (flag not in system.own or value == system.written.get(flag))
    }
    if (system.settings | kept).get("max-update") != recorded.get("max-update"):
        kept.pop(TOTAL, None)  # It is the end of a schedule of another length.
    return replace(system, settings=system.settings | kept, kept=kept)


def _parts(
    recipe: Recipe, method: str, particular: Flags, swept: Flags
) -> Iterator[tuple[Flags, Flags, bool]]:
    """From weakest to strongest: a layer's section, that section merged, and whether it is own.

    Among the files, a method's flags beat `train`. But `train` in a smoke section or in --set
    beats the files' methods. A first stage is no method, and its flags beat any `train`.
    """
    is_first = method == FIRST_STAGE
    place = ("first_stage",) if is_first else ("method_flags", method)
    for kinds in [("file", "smoke", "set")] if is_first else [("file",), ("smoke",), ("set",)]:
        layers = [layer for layer in recipe.layers if layer.kind in kinds]
        yield from ((layer.section("train"), recipe.train, layer.is_own) for layer in layers)
        for layer in layers:
            section = layer.section(*place)
            yield {f: v for f, v in section.items() if f not in swept}, particular, layer.is_own
        yield from ((layer.section("sweep", method), swept, layer.is_own) for layer in layers)


def _following_total(settings: Flags, strength: dict[str, int], beside: Flags) -> int | None:
    """The end of the decay, if the length was set over it. `beside` is the part that set it."""
    total = settings.get(TOTAL)
    if length := settings.get("max-update"):
        return length if not total or strength["max-update"] > strength[TOTAL] else None
    counts = (total, settings.get("max-epoch"), beside.get("max-epoch"))
    if all(type(count) is int and count > 0 for count in counts):
        return math.ceil(settings[TOTAL] * settings["max-epoch"] / beside["max-epoch"])
    return None


def _mbart_languages(recipe: Recipe, langs: object) -> str:
    """fairseq adds a tag for each name in `--langs`, and looks a side's tag up by the side's name.

    Ours are always `src` and `tgt`, so both would silently be <unk>. Renaming the two languages in
    the list gives them the ids, and so the embeddings, that they had in pretraining.
    """
    data = recipe.data
    if not langs:
        raise UserError(
            f"{MBART_TASK} needs train.langs; list the checkpoint's languages, in its order"
        )
    if data.source == data.target:
        raise UserError(
            f"under {MBART_TASK}, a recipe needs two languages; for one, use fairseq-train"
        )
    listed = langs if isinstance(langs, list) else str(langs).split(",")
    names = [str(name).strip() for name in listed]
    for key, language, side in (("source", data.source, "src"), ("target", data.target, "tgt")):
        if language not in names:
            raise UserError(
                f"data.{key} is {language}, which train.langs lacks; {hint(str(language), names)}"
            )
        names[names.index(language)] = side
    return ",".join(names)


def _check_overrides(recipe: Recipe) -> None:
    changes = [layer for layer in recipe.layers if layer.kind == "set"]
    for flag in {flag for layer in changes for flag in layer.section("train")}:
        if flag == "criterion":
            raise UserError(
                "--set train.criterion would make all methods one; choose with --methods, or set "
                "method_flags.NAME.criterion"
            )
        for method in recipe.methods:
            is_meant = any(flag in layer.section("sweep", method) for layer in changes)
            if flag in recipe.sweep.get(method, {}) and not is_meant:
                raise UserError(
                    f"--set train.{flag} cannot reach {method}, which sweeps it; also set "
                    f"sweep.{method}.{flag}"
                )


def _check_decodings(recipe: Recipe) -> None:
    sweep = recipe.sweep_generate
    _check_names(sweep)
    if (count := math.prod(map(len, sweep.values()))) > MAX_TRIALS:
        raise UserError(f"sweep_generate has {count:,} combinations; try {MAX_TRIALS} or fewer")
    for layer in (layer for layer in recipe.layers if layer.kind == "set"):
        for flag in layer.section("generate").keys() & sweep.keys():
            raise UserError(
                f"--set generate.{flag} would do nothing, since it is swept; set "
                f"sweep_generate.{flag}"
            )
    seeds = (recipe.method_seeds.get(method, recipe.seeds) for method in recipe.methods)
    if recipe.ensemble and not recipe.is_smoke and all(len(each) == 1 for each in seeds):
        raise UserError("an ensemble needs several seeds; add some, or set ensemble to false")


def _check_names(flags: Flags) -> None:
    for flag in given(flags):
        if flag in _RESERVED:
            raise UserError(f"a recipe cannot set --{flag}; {_RESERVED[flag]}")
        if not re.fullmatch(r"[A-Za-z][\w-]*", flag):
            raise UserError(f"{flag!r} is no flag's name; write `name: value`, like `lr: 0.001`")


def _check_criterion(method: str, flags: Flags) -> None:
    criterion, task = flags.get("criterion"), flags.get("task", "translation")
    is_plain = method in BASELINES and criterion in (*CROSS_ENTROPIES, "nat_loss")
    for flag in flags if is_plain else ():
        if flag.startswith("ot-"):
            raise UserError(
                f"--{flag} would reach {method}, which has no OT term; set it for each method "
                f"that has one, like method_flags.sfot-c.{flag}"
            )
    if criterion in ("nat_loss", "order_agnostic") and task == "translation":
        raise UserError(
            f"{method} is for non-autoregressive models; set train.task to {PARALLEL_TASK} and "
            "train.arch to one such as nonautoregressive_transformer"
        )
    if criterion in CROSS_ENTROPIES and task == PARALLEL_TASK:
        raise UserError(
            f"{method} is for autoregressive models; under {PARALLEL_TASK}, use the method nat, "
            "whose criterion is nat_loss"
        )


def _check_best_checkpoint(flags: Flags) -> None:
    metric = flags.get(_METRIC, "loss")
    if metric in ("loss", "nll_loss", "ppl") and flags.get(_MAXIMIZE):
        raise UserError(
            f"fairseq would keep the checkpoint with the highest {metric}; set train.{_MAXIMIZE} "
            "to false"
        )
    if (needed := _HIGHER_IS_BETTER.get(str(metric))) and not flags.get(needed):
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
