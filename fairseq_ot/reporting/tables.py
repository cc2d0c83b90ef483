"""The tables of a run: scores, differences, the papers' figures, training time."""

from statistics import fmean

from fairseq_ot.reporting.results import PaperScores, Results, Row, Training
from fairseq_ot.reporting.systems import (
    baseline_name,
    by_split_and_system,
    grouped,
    mean_of,
    plain_rows,
    score_keys,
    system_name,
    values_of,
)
from fairseq_ot.reporting.table import (
    MISSING,
    SPREAD_NOTE,
    Cell,
    Table,
    mean_cell,
    p_value_text,
    score_name,
    significance_mark,
    significance_notes,
)

SMOKE_NOTICE = (
    "Smoke-size run: it shows that the recipe works. Its scores say nothing about the methods."
)
# A field of `Decoding`: its heading, the factor that it is shown with, and its decimals.
_DECODING_COLUMNS = {
    "bleu_with_repeats": ("BLEU with repeats", 1, 2),
    "repeat_share": ("Repeats (%)", 100, 1),
    "sentences_per_second": ("Sentences / s", 1, 1),
}


def score_warnings(results: Results) -> list[str]:
    """What every format shows beside the scores."""
    return [f"Warning: {text.rstrip('.')}." for text in results.failures + results.warnings]


def score_tables(results: Results) -> list[Table]:
    rows = plain_rows(results)
    if not rows:
        return []
    keys = score_keys(row.scores for row in rows)
    baseline, p_values = baseline_name(results), _p_values(results)
    splits = by_split_and_system(rows)
    several = any(len(seeds) > 1 for systems in splits.values() for seeds in systems.values())
    groups = []
    for split, systems in splits.items():
        theirs = systems.get(baseline or "", [])
        groups.append(
            [
                [Cell(split), Cell(name), *[Cell(str(len(seeds)))] * several]
                + [_score_cell(seeds, theirs, key, p_values.get((split, name), {})) for key in keys]
                for name, seeds in systems.items()
            ]
        )
    notes = [SPREAD_NOTE] if several else []
    if p_values:
        notes += significance_notes(baseline, several)
    header = ["Split", "System", *["Seeds"] * several, *map(score_name, keys)]
    return [Table("Scores", header, 2, groups, notes)]


def _p_values(results: Results) -> dict[tuple[str, str], dict[str, float]]:
    return {(each.split, system_name(each)): each.p_values for each in results.comparisons}


def _score_cell(ours: list[Row], theirs: list[Row], key: str, p_values: dict[str, float]) -> Cell:
    mark = significance_mark(p_values.get(key), mean_of(ours, key) - mean_of(theirs, key))
    return mean_cell(values_of(ours, key), mark=mark)


def difference_tables(results: Results) -> list[Table]:
    baseline, p_values = baseline_name(results), _p_values(results)
    keys = score_keys(p_values.values())
    groups = [
        [
            [Cell(split), Cell(name)]
            + [
                _difference_cell(seeds, systems[baseline], key, p_values[split, name])
                for key in keys
            ]
            for name, seeds in systems.items()
            if (split, name) in p_values
        ]
        for split, systems in by_split_and_system(plain_rows(results)).items()
        if baseline in systems
    ]
    if not any(groups):
        return []
    header = ["Split", "System", *map(score_name, keys)]
    note = "P-values are not corrected for the number of comparisons."
    return [Table(f"Difference from {baseline}", header, 2, list(filter(None, groups)), [note])]


def _difference_cell(
    ours: list[Row], theirs: list[Row], key: str, p_values: dict[str, float]
) -> Cell:
    if key not in p_values:
        return Cell(MISSING)
    difference = mean_of(ours, key) - mean_of(theirs, key)
    return Cell(f"{difference:+.2f} ({p_value_text(p_values[key])})")


def decoding_tables(results: Results) -> list[Table]:
    """Empty unless a speed is known or repeats were removed."""
    rows = [row for row in plain_rows(results) if row.decoding]
    shown = [key for key in _DECODING_COLUMNS if _decoding_values(rows, key)]
    if shown in ([], ["repeat_share"]):
        return []

    def cell(seeds: list[Row], key: str) -> Cell:
        _, scale, digits = _DECODING_COLUMNS[key]
        return mean_cell([scale * value for value in _decoding_values(seeds, key)], digits)

    groups = [
        [
            [Cell(split), Cell(name), *(cell(seeds, key) for key in shown)]
            for name, seeds in systems.items()
        ]
        for split, systems in by_split_and_system(rows).items()
    ]
    notes = [
        "A repeat is a token that equals the one before it."
        + " Repeats were removed for all other scores." * ("bleu_with_repeats" in shown),
        "Speed leaves out loading the model, and depends on what else the machine was doing.",
    ]
    header = ["Split", "System", *(_DECODING_COLUMNS[key][0] for key in shown)]
    return [Table("Decoding", header, 2, groups, notes)]


def _decoding_values(rows: list[Row], key: str) -> list[float]:
    return [value for row in rows if (value := getattr(row.decoding, key)) is not None]


def paper_tables(results: Results) -> list[Table]:
    """One table for each table of a paper, with our scores beside its."""
    sources = grouped(results.papers, lambda each: (each.paper, each.table))
    ours = by_split_and_system(plain_rows(results))
    return [_paper_table(published, ours) for published in sources.values()]


def _paper_table(published: list[PaperScores], ours: dict[str, dict[str, list[Row]]]) -> Table:
    keys = score_keys(each.scores for each in published)
    figures = [value for each in published for value in each.scores.values()]
    digits = next((n for n in (1, 2) if all(round(value, n) == value for value in figures)), 3)

    def cells(each: PaperScores) -> list[Cell]:
        seeds = ours.get(each.split, {}).get(system_name(each), [])
        row = [Cell(each.split), Cell(system_name(each))]
        for key in keys:
            theirs = [each.scores[key]] if key in each.scores else []
            row += [mean_cell(values_of(seeds, key)), mean_cell(theirs, digits)]
        return row

    conventions = "; ".join(dict.fromkeys(each.convention.rstrip(".") for each in published))
    notes = [f"“Paper” columns are quoted, not measured here. Their convention: {conventions}."]
    if unlike := dict.fromkeys(each.split for each in published if not each.comparable):
        notes.append(
            f"Not directly comparable on {', '.join(unlike)}: we score differently or on other "
            "data. Compare the gaps between systems, not the levels."
        )
    return Table(
        f"Beside {published[0].paper}, {published[0].table}",
        ["Split", "System"]
        + [f"{score_name(key)} ({whose})" for key in keys for whose in ("ours", "paper")],
        2,
        [list(map(cells, split)) for split in grouped(published, lambda e: e.split).values()],
        notes,
    )


def training_tables(results: Results) -> list[Table]:
    systems = grouped(results.first_stages + results.trainings, system_name)
    if not systems:
        return []
    baseline = baseline_name(results)
    unit = _seconds_per_update(systems.get(baseline or "", []))
    rows = [
        [
            Cell(name),
            Cell(duration_text(fmean(run.seconds for run in runs))),
            Cell(f"{fmean(run.updates for run in runs):,.0f}"),
            *([Cell(f"{_seconds_per_update(runs) / unit:.2f}×")] if unit else []),
        ]
        for name, runs in systems.items()
    ]
    header = ["System", "Time", "Updates", *([f"Time per update / {baseline}"] if unit else [])]
    note = "Wall-clock time per seed. Runs that share a machine slow each other: not a benchmark."
    return [Table("Training time", header, 1, [rows], [note])]


def _seconds_per_update(runs: list[Training]) -> float:
    return sum(run.seconds for run in runs) / max(1, sum(run.updates for run in runs))


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
