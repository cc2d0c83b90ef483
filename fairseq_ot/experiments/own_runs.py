"""What the logs of a user's own `fairseq-train` commands add to the results of their outputs."""

from collections.abc import Sequence
from typing import Any

from fairseq_ot.corpora.files.text import File
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.store.log import TrainingLog, parse_log
from fairseq_ot.reporting.results import Results
from fairseq_ot.reporting.scoring import Output
from fairseq_ot.reporting.systems import grouped, listed


def add_trainings(results: Results, outputs: Sequence[Output], files: Sequence[str]) -> bool:
    """`files` has the log of each output. Call this before the outputs are scored.

    Returns whether the outputs were given the seeds in their logs. That takes the same distinct
    seeds in every system; otherwise they stay paired by their order.
    """
    logs = list(map(_read, files))
    pairs = list(zip(outputs, logs, strict=True))
    systems = grouped(pairs, lambda pair: pair[0].method)
    seeds = {frozenset(log.flags.get("seed") for _, log in own) for own in systems.values()}
    is_known = len(seeds) == 1 and len(seeds.pop() - {None}) * len(systems) == len(logs)
    for output, log in pairs:
        output.seed = log.flags["seed"] if is_known else output.seed
        results.trainings.append(log.training(output.method, output.seed))
        label = f"{output.method} seed {output.seed}"
        if not log.ended:
            results.warnings.append(f"the log of {label} stops before the end of its training")
        if log.lost_batches:
            results.warnings.append(f"{label} skipped {log.lost_batches:,} batch(es) for memory")
        if log.idle_from:
            results.warnings.append(f"{label} had a rate of 0 from update {log.idle_from:,} on")
    for method, own in systems.items():
        if known := [log.flags for _, log in own if log.flags]:
            _add_flags(results, method, known)
    return is_known


def _add_flags(results: Results, method: str, seeds: list[dict[str, Any]]) -> None:
    first = seeds[0]
    if len({flags.get("seed") for flags in seeds}) < len(seeds):
        results.warnings.append(f"two models of {method} were trained with the same --seed")
    names = dict.fromkeys(name for flags in seeds for name in flags)
    unlike = [name for name in names if any(each.get(name) != first.get(name) for each in seeds)]
    if odd := [name for name in unlike if name not in ("seed", "finetune-from-model")]:
        results.warnings.append(
            f"the seeds of {method} differ in {listed(odd[:5])}; check the order of --logs"
        )
    shared = {name: value for name, value in first.items() if name != "seed"}
    results.settings.setdefault("logged_flags", {})[method] = shared


def _read(name: str) -> TrainingLog:
    log = parse_log(File.at(name).lines(any_end=True))  # a progress bar ends its lines in CR
    if not (log.steps or log.validations):
        raise UserError(
            f"{name} has no record of an update; give --logs what fairseq-train printed, with "
            "--log-format simple or json"
        )
    return log
