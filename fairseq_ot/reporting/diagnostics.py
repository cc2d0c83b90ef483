"""The report's part on what the OT term did: its gradient, its matching, and the states."""

from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairseq_ot.reporting.canvas import Plot, finish, label, new_axes
from fairseq_ot.reporting.figures import system_styles
from fairseq_ot.reporting.results import Exposure, Results, Training
from fairseq_ot.reporting.systems import grouped, system_name
from fairseq_ot.reporting.table import MISSING, Cell, Table, mean_cell

FEWEST_SENTENCES = 20

# File name: the title, the axis, the keys of the solid and the dotted lines, and the caption.
_PLOTS = {
    "gradient-share": (
        "Size of the OT gradient",
        "Norm / cross-entropy's",
        ["ot_grad_share"],
        "Below the dotted 0.01, the term hardly changes an update.",
    ),
    "cosine": (
        "Mean cosine between the compared vectors",
        "Cosine",
        ["ot_cosine", "ot_partner_cosine"],
        "Solid: the prediction's side. Dotted: its partner's. Near 1, they have collapsed.",
    ),
    "partner": (
        "OT against the own and another partner",
        "OT per sentence",
        ["ot_own", "ot_other"],
        "Solid: the sentence's own. Dotted: another's. Where they meet, OT sees no content.",
    ),
    "matching": (
        "Words that the matching moved or dropped",
        "Share of the target words",
        ["ot_moved", "ot_dropped"],
        "Solid: moved from their own place. Dotted: dropped as too unlikely. With neither, the "
        "loss is the cross-entropy.",
    ),
}
_AT_END = "Words are shares of the target's, at the end of training."
_ON_VALID = (
    "The mean cosines between final states, and the gap over all positions, are the decoded "
    "model's on valid."
)
_COLUMNS = {
    "Gradient share": "The gradient share is the median of those measured in training.",
    **dict.fromkeys(("Words moved", "Words dropped"), _AT_END),
    **dict.fromkeys(("Encoder cosine", "Decoder cosine", "Exposure gap"), _ON_VALID),
}


def diagnostic_tables(results: Results) -> list[Table]:
    """Without the columns that no system has."""
    rows = {name: _cells(runs) for name, runs in grouped(results.trainings, system_name).items()}
    shown = [key for key in _COLUMNS if any(row[key].text != MISSING for row in rows.values())]
    if not shown:
        return []
    cells = [[Cell(name), *(row[key] for key in shown)] for name, row in rows.items()]
    notes = list(dict.fromkeys(_COLUMNS[key] for key in shown))
    return [Table("Diagnostics", ["System", *shown], 1, [cells], notes)]


def warning_notes(results: Results) -> list[str]:
    return [
        f"Training {system_name(run)} with seed {run.seed} warned: {warning}."
        for run in results.trainings
        for warning in run.warnings
    ]


def _cells(runs: list[Training]) -> dict[str, Cell]:
    def logged(key: str) -> list[list[float]]:
        curves = [run.diagnostics[key] for run in runs if key in run.diagnostics]
        return [curve.values for curve in curves if curve.values]

    def cosines(side: str) -> Cell:
        return mean_cell([gap.cosines[side] for gap in _exposures(runs) if side in gap.cosines])

    return {
        "Gradient share": mean_cell(list(map(median, logged("ot_grad_share"))), 4),
        "Words moved": mean_cell([values[-1] for values in logged("ot_moved")], 3),
        "Words dropped": mean_cell([values[-1] for values in logged("ot_dropped")], 3),
        "Encoder cosine": cosines("encoder"),
        "Decoder cosine": cosines("decoder"),
        "Exposure gap": mean_cell([_overall(gap) for gap in _exposures(runs)], 3),
    }


def _exposures(runs: list[Training]) -> list[Exposure]:
    return [run.exposure for run in runs if run.exposure and run.exposure.sentences]


def _overall(gap: Exposure) -> float:
    return sum(d * n for d, n in zip(gap.distances, gap.sentences, strict=True)) / sum(
        gap.sentences
    )


def diagnostic_plots(results: Results) -> Iterator[Plot]:
    styles = system_styles(results)
    for name, (title, axis, keys, caption) in _PLOTS.items():
        runs = [run for run in results.trainings if run.diagnostics.keys() >= set(keys)]
        if not runs:
            continue
        axes = new_axes(title, "Updates", axis)
        for run in runs:
            system = system_name(run)
            lines: list[dict[str, Any]] = [
                {"label": label(system), "linestyle": "-"},
                {"linestyle": ":", "fillstyle": "none"},
            ]
            for key, line in zip(keys, lines, strict=False):
                xs, ys = run.diagnostics[key].updates, run.diagnostics[key].values
                axes.plot(xs, ys, markevery=1 + len(xs) // 12, **styles[system] | line)
        if name == "gradient-share":
            _scale_for_shares(axes)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        yield finish(axes, f"ot-{name}", f"{caption} One line per seed.")
    if _exposures(results.trainings):
        yield _exposure_plot(results)


def _scale_for_shares(axes: Axes) -> None:
    """Logarithmic, over two decades at least, with the line below which a share is negligible."""
    axes.axhline(0.01, color="#999999", linestyle=":")
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0.001), max(high, 0.1))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


def _exposure_plot(results: Results) -> Plot:
    styles = system_styles(results)
    axes = new_axes("Exposure gap on valid", "Position", "Cosine distance")
    for system, runs in grouped(results.trainings, system_name).items():
        if gaps := _exposures(runs):
            means = [fmean(seeds) for seeds in zip(*map(_well_counted, gaps), strict=False)]
            xs, every = range(1, len(means) + 1), 1 + len(means) // 12
            axes.plot(xs, means, label=label(system), markevery=every, **styles[system])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    caption = (
        "Between the centred states of greedy decoding and of teacher forcing, as the mean over "
        f"seeds, while {FEWEST_SENTENCES} sentences or more go on."
    )
    return finish(axes, "exposure-gap", caption)


def _well_counted(gap: Exposure) -> list[float]:
    fewest = min(FEWEST_SENTENCES, gap.sentences[0])
    return [d for d, count in zip(gap.distances, gap.sentences, strict=True) if count >= fewest]
