"""The settings in which a run's systems differ, and the decodings that were tried."""

import re
from collections.abc import Sequence
from typing import Any

from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.results import Results
from fairseq_ot.reporting.systems import grouped, method_flags, name_of, value_text
from fairseq_ot.reporting.table import MISSING, Cell, Table, mean_cell

Flags = dict[str, Any]

# These move the scores of any method. The length of training is compared by its updates.
_GENERAL = re.compile(
    r"arch|(en|de)coder-(layers|(ffn-)?embed-dim|hidden-size)|share-all-embeddings|finetune_from"
    r"|optimizer|lr|lr-scheduler|warmup-updates|weight-decay|clip-norm|label-smoothing"
    r"|(attention-|activation-)?dropout|max-tokens|batch-size|update-freq|distributed-world-size"
    r"|best-checkpoint-metric|average_last|beam|lenpen|max-len-[ab]|no-repeat-ngram-size"
)


def settings_tables(results: Results) -> list[Table]:
    """A column for each system that speaks for its method."""
    choice = Choice(results)
    names = [name for each in choice.contenders.values() for name in each]
    systems = _flags(choice, names)
    rows = [
        [Cell(flag), *(Cell(_text(each.get(flag))) for each in systems)]
        for flag in _differing(systems)
    ]
    note = (
        "Defaults are included. A dash is a setting that the system lacks or leaves unset."
        if results.settings.get("models")
        else "These results record only what the recipe set, so a dash may be a default."
    )
    table = Table("Settings that differ", ["Setting", *names], 1, [rows], [note], "settings")
    return [table] if rows else []


def confounders(choice: Choice, name: str, baseline: str) -> dict[str, tuple[str, str]]:
    """Both values of each setting that could explain a gap, unless the baseline's was tuned."""
    ours, theirs = _flags(choice, [name, baseline])
    tuned = {*choice.systems[baseline][0].swept, *tried_decodings(choice.results)}
    return {
        flag: (_text(ours.get(flag), "unset"), _text(theirs.get(flag), "unset"))
        for flag in _differing([ours, theirs])
        if _GENERAL.fullmatch(flag) and flag not in tuned
    }


def tried_decodings(results: Results) -> list[str]:
    """The decoding flags whose values validation chose."""
    trials = [each for own in results.settings.get("trials", {}).values() for each in own[1:]]
    return list(dict.fromkeys(flag for each in trials for flag in each["flags"]))


def trial_tables(results: Results) -> list[Table]:
    if not (flags := tried_decodings(results)):
        return []
    groups = []
    for system, trials in results.settings["trials"].items():
        best = max(trials, key=lambda each: each["valid"])
        groups.append(
            [
                [
                    Cell(system),
                    *(Cell(_text(each["flags"][flag])) for flag in flags),
                    mean_cell([each["valid"]], mark="*" * (each is best)),
                ]
                for each in trials
            ]
        )
    note = (
        "The first metric, as the mean over seeds. All other scores use the decoding with a star."
    )
    return [Table("Decoding sweep", ["System", *flags, "Validation score"], 1, groups, [note])]


def _flags(choice: Choice, names: Sequence[str]) -> list[Flags]:
    """Of one model of each system, on a seed that all have if there is one."""
    results = choice.results
    models = grouped(results.settings.get("models", []), lambda m: name_of(m["method"], m["swept"]))
    if not all(name in models for name in names):  # Releases up to 0.2 kept only the recipe.
        rows = [choice.systems[name][0] for name in names]
        shared = results.settings.get("train", {})
        return [shared | method_flags(results, row.method) | row.swept for row in rows]
    seeds = [{model["seed"] for model in models[name]} for name in names]
    common = set.intersection(*seeds) if seeds else set()
    picked = [min(models[n], key=lambda m: (m["seed"] not in common, m["seed"])) for n in names]
    flags: list[Flags] = [{} for _ in names]
    # A part that is not known for some system cannot be said to differ.
    if all(model["train"] for model in picked):
        for own, model in zip(flags, picked, strict=True):
            own |= model["train"] | {"finetune_from": model["finetune_from"]}
            own.pop("seed", None)
            own.pop("finetune-from-model", None)
    if all(model["decoding"] for model in picked):
        taken = {flag for own in flags for flag in own}
        for own, model in zip(flags, picked, strict=True):
            own |= {
                f"{k} in decoding" if k in taken else k: v for k, v in model["decoding"].items()
            }
    return flags


def _differing(systems: Sequence[Flags]) -> list[str]:
    """The criterion first. Off, 0 and absent are alike."""
    names = dict.fromkeys(["criterion", *(flag for each in systems for flag in each)])
    return [flag for flag in names if len({_text(each.get(flag) or None) for each in systems}) > 1]


def _text(value: Any, unset: str = MISSING) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return unset if value is None else value_text(value)
