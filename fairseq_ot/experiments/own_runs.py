"""What a user's own fairseq commands logged, as the parts of `Results` that are not scores."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fairseq_ot.corpora.files.text import File
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.store.log import TrainingLog, parse_log
from fairseq_ot.experiments.store.logged_flags import logged_decoding
from fairseq_ot.reporting.results import Results
from fairseq_ot.reporting.scoring import Output
from fairseq_ot.reporting.systems import grouped, listed

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FLAGS_NAMED = 5


def describe(
    results: Results,
    outputs: Sequence[Output],
    printed: Mapping[str, Sequence[str]],
    log_files: Sequence[str],
) -> None:
    """Call this before the outputs are scored, since it may give them the seeds in their logs.

    `printed` has the lines of each output's file. `log_files` has each one's log, or is empty.
    """
    logs = list(map(_read, log_files))
    if not (logs and _add_trainings(results, outputs, logs)):
        results.notes.append("Seeds are numbered, and paired, by the order of their files.")
    results.settings["models"] = [
        {
            "method": output.method,
            "swept": {},
            "seed": output.seed,
            "finetune_from": log.flags.get("finetune-from-model"),
            "train": log.effective_flags,
            "decoding": logged_decoding(printed[str(output.file)]),
        }
        for output, log in zip(outputs, logs or [TrainingLog()] * len(outputs), strict=True)
    ]


def _add_trainings(results: Results, outputs: Sequence[Output], logs: list[TrainingLog]) -> bool:
    """Returns whether every system has the same distinct seeds, which the outputs then take."""
    pairs = list(zip(outputs, logs, strict=True))
    systems = grouped(pairs, lambda pair: pair[0].method)
    seeds = {frozenset(log.flags.get("seed") for _, log in own) for own in systems.values()}
    is_known = len(seeds) == 1 and len(seeds.pop() - {None}) * len(systems) == len(logs)
    for output, log in pairs:
        output.seed = log.flags["seed"] if is_known else output.seed
        results.trainings.append(log.training(output.method, output.seed))
        label = f"{output.method} seed {output.seed}"
        if not log.flags:
            results.warnings.append(f"the log of {label} lacks its flags, so none are compared")
        if not log.ended:
            results.warnings.append(f"the log of {label} stops before the end of its training")
        if log.lost_batches:
            results.warnings.append(f"{label} skipped {log.lost_batches:,} batch(es) for memory")
        if log.idle_from:
            results.warnings.append(f"{label} had a rate of 0 from update {log.idle_from:,} on")
    for method, own in systems.items():
        _check_seeds(results, method, [log.flags for _, log in own if log.flags])
    return is_known


def _check_seeds(results: Results, method: str, seeds: list[dict[str, Any]]) -> None:
    if len({flags.get("seed") for flags in seeds}) < len(seeds):
        results.warnings.append(f"two models of {method} were trained with the same --seed")
    names = dict.fromkeys(name for flags in seeds for name in flags)
    unlike = [name for name in names if any(each.get(name) != seeds[0].get(name) for each in seeds)]
    if odd := [name for name in unlike if name not in ("seed", "finetune-from-model")]:
        # Another criterion or architecture brings flags of its own, which would hide the cause.
        odd = [name for name in odd if all(name in each for each in seeds)] or odd
        if rest := odd[_FLAGS_NAMED:]:
            odd[_FLAGS_NAMED:] = [f"{len(rest)} more"]
        results.warnings.append(
            f"the seeds of {method} differ in {listed(odd)}; check the order of --logs"
        )


def _read(name: str) -> TrainingLog:
    # A terminal's log has colours, and a progress bar ends its lines in CR.
    log = parse_log(_COLOUR.sub("", line) for line in File.at(name).lines(any_end=True))
    if not (log.steps or log.validations):
        raise UserError(
            f"{name} has no record of an update; give --logs what fairseq-train printed, with "
            "--log-format simple or json"
        )
    return log
