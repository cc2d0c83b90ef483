"""The tables of a run: scores, differences, the papers' figures, training time."""

from collections.abc import Callable, Iterator
from statistics import fmean

from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.gaps import (
    Gap,
    ensemble_part,
    score_gap,
    training_cost,
    unseen_part,
    used_bootstrap,
)
from fairseq_ot.reporting.results import PaperScores, Results, Row
from fairseq_ot.reporting.systems import (
    by_split_and_system,
    grouped,
    listed,
    method_flags,
    paired,
    plain_rows,
    score_keys,
    system_name,
    value_text,
    values_of,
)
from fairseq_ot.reporting.table import (
    MISSING,
    ONE_SEED_NOTE,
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


# Version 0.1 kept these among the notes.
_UNOFFICIAL, _SAMPLED = "not the official corpus: ", "which is not the corpus's whole release."


def unofficial_facts(results: Results) -> list[str]:
    noted = [note for note in results.notes if note not in other_notes(results)]
    return [fact.removeprefix(_UNOFFICIAL).rstrip(".") for fact in results.unofficial + noted]


def other_notes(results: Results) -> list[str]:
    return [n for n in results.notes if not (n.startswith(_UNOFFICIAL) or n.endswith(_SAMPLED))]


def score_warnings(results: Results) -> list[str]:
    """What every format shows beside the scores."""
    warnings = [f"Warning: {text.rstrip('.')}." for text in results.failures + results.warnings]
    if facts := [fact[:1].upper() + fact[1:] for fact in unofficial_facts(results)]:
        warnings.append(f"This is not the official corpus. {'. '.join(facts)}.")
    return warnings


def method_lines(results: Results) -> dict[str, str]:
    """What each method is: its description, or failing that its flags, and its part in the run."""
    lines = {}
    for name in dict.fromkeys(row.method for row in results.rows):
        method, flags = results.methods.get(name), method_flags(results, name).items()
        words = (
            f"--{k}" if v is True else f"--{k} {value_text(v)}" for k, v in flags if v is not None
        )
        parts = [(method and method.description.rstrip(".")) or " ".join(words)]
        parts += ["The baseline"] * (name == results.baseline)
        if method and method.control:
            was_run = any(row.method == method.control for row in results.rows)
            parts.append(f"Its control is {method.control}" + ", which was not run" * (not was_run))
        if any(parts):
            lines[name] = ". ".join(filter(None, parts)) + "."
    return lines


def _scored_parts(results: Results) -> Iterator[tuple[str, Results, dict[str, list[Row]]]]:
    """Each split's label, results and systems. One that overlaps the training text comes twice."""
    part = unseen_part(results)
    unseen_splits = by_split_and_system(part.rows)
    for split, systems in by_split_and_system(plain_rows(results)).items():
        unseen = next(iter(systems.values()))[0].unseen
        if unseen is None:
            yield split, results, systems
        elif not unseen.sentences:
            yield f"{split}, all seen in training", results, systems
        else:
            yield f"{split}, all {unseen.total:,}", results, systems
            yield f"{split}, {unseen.sentences:,} unseen", part, unseen_splits[split]


def score_tables(results: Results) -> list[Table]:
    rows, choice = plain_rows(results), Choice(results)
    baseline = choice.baseline
    if not rows:
        return []
    keys = score_keys(row.scores for row in rows)
    several = len({row.seed for row in rows}) > 1
    groups, seed_counts = [], set()
    for label, part, systems in _scored_parts(results):
        theirs, group = systems.get(baseline or "", []), []
        for name, seeds in systems.items():
            cells = [_score_cell(seeds, key, score_gap(part, seeds, theirs, key)) for key in keys]
            group.append([Cell(label), Cell(name), *[Cell(str(len(seeds)))] * several, *cells])
            if name != baseline:
                seed_counts.add(len(paired(seeds, theirs)))
        groups.append(group)
    notes = [SPREAD_NOTE] if several else []
    if any(row.unseen and row.unseen.sentences for row in rows):
        notes.append("The unseen sentences are those that do not occur in the training text.")
    if choice.chosen:
        notes.append(f"Validation chose {listed(choice.chosen)}.")
    if results.comparisons:
        notes += significance_notes(baseline, seed_counts, used_bootstrap(results))
    header = ["Split", "System", *["Seeds"] * several, *map(score_name, keys)]
    return [Table("Scores", header, 2, groups, notes)]


def ensemble_tables(results: Results) -> list[Table]:
    """Apart from the seeds' scores, since an ensemble against one model would be no fair test."""
    if not (own := results.ensembles):
        return []
    [table] = score_tables(ensemble_part(results))
    seeds = (f"{name} of seeds {listed(map(str, each))}" for name, each in own.members.items())
    table.notes.insert(0, f"Each row is one ensemble: {'; '.join(seeds)}.")
    if len(set(map(len, own.members.values()))) > 1:
        table.notes.insert(1, "They differ in size, which favours the larger.")
    caveat = "The test compares these ensembles alone: other seeds could give other gaps."
    notes = [caveat if note == ONE_SEED_NOTE else note for note in table.notes]
    return [Table("Ensembles", table.header, table.labels, table.groups, notes)]


def _score_cell(seeds: list[Row], key: str, gap: Gap | None) -> Cell:
    return mean_cell(values_of(seeds, key), mark=significance_mark(gap.p, gap.size) if gap else "")


def difference_tables(results: Results) -> list[Table]:
    choice = Choice(results)
    baseline = choice.baseline
    tables = [
        _difference_table(results, f"Difference from {baseline}", lambda row: baseline),
        _difference_table(results, "Difference from the control", choice.control, True),
    ]
    return [table for table in tables if table.groups]


def _difference_table(
    results: Results, title: str, against: Callable[[Row], str | None], name_it: bool = False
) -> Table:
    keys = score_keys(row.scores for row in plain_rows(results))
    groups = []
    for label, part, systems in _scored_parts(results):
        group = []
        for name, seeds in systems.items():
            other = against(seeds[0])
            if other is not None and other != name and other in systems:
                cells = [_gap_cell(score_gap(part, seeds, systems[other], key)) for key in keys]
                group.append([Cell(label), Cell(name), *[Cell(other)] * name_it, *cells])
        groups.append(group)
    labels = ["Split", "System", *["Control"] * name_it]
    note = "On the seeds that both have. P-values are not corrected for the number of comparisons."
    header = [*labels, *map(score_name, keys)]
    name = f"difference-from-{'control' if name_it else 'baseline'}"
    return Table(title, header, len(labels), list(filter(None, groups)), [note], name)


def _gap_cell(gap: Gap | None) -> Cell:
    if gap is None:
        return Cell(MISSING)
    return Cell(f"{gap.size:+.2f}" + ("" if gap.p is None else f" ({p_value_text(gap.p)})"))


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
    """A column is shown only if it tells the systems apart or has something for one of them."""
    systems = grouped(results.first_stages + results.trainings, system_name)
    if not systems:
        return []
    choice = Choice(results)
    baseline = choice.baseline
    mixed = len({run.chunked_loss for run in results.trainings}) > 1

    def per_update(name: str, against: str | None) -> str:
        cost = training_cost(results, name, against)
        return f"{cost.per_update:.2f}×" if cost else MISSING

    rows = []
    for name, runs in systems.items():
        wall = [run.seconds for run in runs if run.seconds]
        cpu = [run.cpu_seconds for run in runs if run.cpu_seconds]
        loss = "chunked" if runs[0].chunked_loss else "stock"
        rows.append(
            {
                "System": name,
                "Time": duration_text(fmean(wall)) if wall else MISSING,
                "CPU time": duration_text(fmean(cpu)) if cpu else MISSING,
                "Updates": f"{fmean(run.updates for run in runs):,.0f}",
                "Cross-entropy": loss if mixed else MISSING,
                f"Time per update / {baseline}": per_update(name, baseline),
                "Time per update / control": per_update(name, choice.control(runs[0])),
            }
        )
    header = [column for column in rows[0] if any(row[column] != MISSING for row in rows)]
    notes = ["Means over seeds. Runs that share a machine slow each other: not a benchmark."]
    if "CPU time" in header:
        notes.append("Ratios are of CPU time where both systems have it.")
    if mixed:
        notes.append(
            "Chunks make the cross-entropy cheaper, whatever is added to it. A ratio is a term's "
            "own cost only between two systems that take the cross-entropy in the same way."
        )
    cells = [[Cell(row[column]) for column in header] for row in rows]
    return [Table("Training time", header, 1, [cells], notes)]


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
