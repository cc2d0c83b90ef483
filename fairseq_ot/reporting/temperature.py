"""A language model's temperature sweep: grouping its rows, and its tables."""

from dataclasses import replace

from fairseq_ot.reporting.results import Results, Row
from fairseq_ot.reporting.systems import (
    VALID,
    by_split_and_system,
    grouped,
    mean_of,
    system_name,
    value_text,
    values_of,
)
from fairseq_ot.reporting.table import MISSING, SPREAD_NOTE, Cell, Table, mean_cell, score_name

Sweep = dict[str, dict[float, list[Row]]]
"""System, then inverse temperature in rising order, then a row per seed."""

_NOTE = (
    "α is the inverse temperature. Higher BLEU is better, lower Self-BLEU is more diverse, and F1 "
    "is the harmonic mean of BLEU and 1 − Self-BLEU. All depend on the sizes of the sets."
)


def sweeps(results: Results) -> dict[str, Sweep]:
    """The sweep on each split."""
    splits = by_split_and_system(row for row in results.rows if row.inverse_temperature is not None)
    return {
        split: {
            name: dict(sorted(grouped(rows, lambda row: row.inverse_temperature or 0.0).items()))
            for name, rows in systems.items()
        }
        for split, systems in splits.items()
    }


def orders(results: Results) -> list[int]:
    """The n-gram orders that were scored, rising."""
    keys = {key for row in results.rows for key in row.scores}
    return [order for order in range(2, 10) if f"bleu_f1_{order}" in keys]


def deciding_score(results: Results) -> str:
    return f"bleu_f1_{orders(results)[-1]}"


def chosen_rows(results: Results) -> list[Row]:
    """Each system at the α that is best on the validation split. Test data never chooses."""
    sampled = [row for row in results.rows if row.inverse_temperature is not None]
    if not orders(results):
        return []
    if len({row.inverse_temperature for row in sampled}) == 1:
        return sampled
    valid = sweeps(results).get(VALID, {})
    best = {name: _best(points, deciding_score(results)) for name, points in valid.items()}
    return [row for row in sampled if row.inverse_temperature == best.get(system_name(row))]


def chosen_temperature_tables(results: Results) -> list[Table]:
    chosen = sweeps(replace(results, rows=chosen_rows(results)))
    if not chosen:
        return []
    title, f1 = "Quality and diversity at the chosen temperature", deciding_score(results)
    table = _table(title, chosen, results, orders(results)[-1:])
    if VALID in chosen:
        table.notes.insert(0, f"Each system's α has its best {score_name(f1)} in validation.")
    return [table]


def _best(points: dict[float, list[Row]], key: str) -> float:
    return max(points, key=lambda alpha: mean_of(points[alpha], key))


def sweep_tables(results: Results) -> list[Table]:
    splits, scored = sweeps(results), orders(results)
    return [_table("Temperature sweep", splits, results, scored[-2:])] if splits and scored else []


def _table(title: str, splits: dict[str, Sweep], results: Results, shown: list[int]) -> Table:
    keys = [f"{kind}_{order}" for order in shown for kind in ("bleu", "self_bleu", "bleu_f1")]
    groups = []
    for split, sweep in splits.items():
        ours = [
            [Cell(split), Cell(name), Cell(value_text(alpha))]
            + [mean_cell(values_of(seeds, key), 3) for key in keys]
            for name, points in sweep.items()
            for alpha, seeds in points.items()
        ]
        others = [
            [Cell(split), Cell(other.label), Cell(MISSING)]
            + [mean_cell([other.scores[key]] if key in other.scores else [], 3) for key in keys]
            for other in results.other_samples
            if other.split == split
        ]
        groups.append(ours + others)
    notes = [_NOTE, SPREAD_NOTE] if len({row.seed for row in results.rows}) > 1 else [_NOTE]
    header = ["Split", "System", "α", *map(score_name, keys)]
    return Table(title, header, 2, list(filter(None, groups)), notes)
