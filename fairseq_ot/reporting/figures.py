"""The plots of a run. Each function yields nothing where the results lack its data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairseq_ot.evaluation.significance import LEVEL
from fairseq_ot.reporting import temperature
from fairseq_ot.reporting.canvas import Plot, finish, label, line_style, new_axes
from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.gaps import score_gap
from fairseq_ot.reporting.results import PaperScores, Results, Row, Training
from fairseq_ot.reporting.systems import (
    by_split_and_system,
    grouped,
    mean_of,
    method_flags,
    plain_rows,
    score_keys,
    system_name,
    value_text,
    values_of,
)
from fairseq_ot.reporting.table import score_name, spread
from fairseq_ot.reporting.tables import duration_text

Scored = TypeVar("Scored", Row, PaperScores)
X = TypeVar("X", int, float)


def system_styles(results: Results) -> dict[str, dict[str, Any]]:
    """A system looks the same in every plot."""
    names = dict.fromkeys([*map(system_name, results.rows), *map(system_name, results.trainings)])
    return {name: line_style(index) for index, name in enumerate(names)}


def validation_curves(results: Results) -> Iterator[Plot]:
    """BLEU first, by update and by time. A close-up shows the gaps that the first rise hides."""
    measures = dict.fromkeys(key for run in results.trainings for key in run.curves)
    for measure in sorted(measures, key=lambda key: key != "bleu"):
        if measure.endswith("loss") and why_loss_misleads(results):
            continue
        curves = [run.curves[measure] for run in results.trainings if measure in run.curves]
        yield _validation_curve(results, measure, "")
        if measure == "bleu" and all(curve.seconds for curve in curves):
            yield _validation_curve(results, measure, "time")
        if all(len(curve.updates) >= 6 for curve in curves):
            yield _validation_curve(results, measure, "end")


def why_loss_misleads(results: Results) -> str | None:
    """A reason not to rank these systems by their validation loss, if there is one."""
    finals = {
        name: fmean(run.curves["nll_loss"].values[-1] for run in runs)
        for name, runs in grouped(filter(_has_loss, results.trainings), system_name).items()
    }
    shared = results.settings.get("train", {}).get("criterion")
    for run in filter(_has_loss, results.trainings):
        if method_flags(results, run.method).get("criterion", shared) == "order_agnostic":
            return "order_agnostic does not minimise it, and it can rise as such a model improves"
    baseline = Choice(results).baseline or ""
    for systems in by_split_and_system(plain_rows(results)).values():
        for name, seeds in systems.items():
            key = next(iter(seeds[0].scores), "")
            gap = score_gap(results, seeds, systems.get(baseline, []), key)
            is_sure = gap and gap.p is not None and gap.p < LEVEL and {name, baseline} <= {*finals}
            if gap and is_sure and gap.size * (finals[name] - finals[baseline]) > 0:
                return f"it ranks {name} and {baseline} against their {score_name(key)}"
    return None


def _has_loss(run: Training) -> bool:
    return "nll_loss" in run.curves and bool(run.curves["nll_loss"].values)


def _validation_curve(results: Results, measure: str, view: str) -> Plot:
    """`view` is "" for all updates, "end" for their second half, or "time"."""
    styles = system_styles(results)
    ending = {"": "", "end": ", second half", "time": " by time"}[view]
    x_label = "Wall-clock minutes of training" if view == "time" else "Updates"
    name = "NLL" if measure == "nll_loss" else score_name(measure)
    axes = new_axes(f"Validation {name}{ending}", x_label, f"Validation {name}")
    for run in results.trainings:
        if curve := run.curves.get(measure):
            name, start = system_name(run), len(curve.updates) // 2 if view == "end" else 0
            xs = [s / 60 for s in curve.seconds] if view == "time" else curve.updates[start:]
            ys = curve.values[start:]
            axes.plot(xs, ys, label=label(name), markevery=1 + len(xs) // 12, **styles[name])
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=view != "time"))
    caption = "One line per seed."
    if measure == "bleu":
        caption += " Measured in training, so its level can differ from the final score's."
    return finish(axes, f"validation-{measure}-{view}", caption)


def bleu_by_length(results: Results) -> Iterator[Plot]:
    styles = system_styles(results)
    for split, systems in by_split_and_system(r for r in results.rows if r.by_length).items():
        axes = new_axes(f"BLEU by length on {split}", f"Words in the {results.length_of}", "BLEU")
        for name, seeds in systems.items():
            bins = zip(*(row.by_length for row in seeds), strict=True)
            means = [fmean(each.bleu for each in across_seeds) for across_seeds in bins]
            axes.plot(means, label=label(name), **styles[name])
        shared = next(iter(systems.values()))[0].by_length
        ticks = [f"{each.shortest}–{each.longest}\n({each.sentences:,})" for each in shared]
        axes.set_xticks(range(len(ticks)), ticks, fontsize=7 if len(ticks) < 7 else 6.5)
        caption = "Corpus BLEU of each group, as the mean over seeds; sentence counts in brackets."
        yield finish(axes, f"length-{split}", caption)


def parameter_sweeps(results: Results) -> Iterator[Plot]:
    """The first score against each swept setting, on each split."""
    for split, rows in grouped(plain_rows(results), lambda row: row.split).items():
        papers = [e for e in results.papers if e.split == split and e.comparable]
        for setting in dict.fromkeys(key for row in rows for key in row.swept):
            if len(_swept_values(rows, setting)) > 1:
                # A smoke run is so far below the paper that one axis cannot show both.
                yield _parameter_sweep(rows, [] if results.smoke else papers, setting)


def _parameter_sweep(rows: list[Row], papers: list[PaperScores], setting: str) -> Plot:
    split, key = rows[0].split, score_keys(row.scores for row in rows)[0]
    ticks = _swept_values(rows, setting)
    axes = new_axes(f"Sweep of {setting} on {split}", setting, score_name(key))
    published = _lines([each for each in papers if key in each.scores], setting)
    for index, (name, points) in enumerate(_lines(rows, setting).items()):
        style = line_style(index)
        if None in points:
            level = mean_of(points[None], key)
            axes.axhline(level, label=label(name), **style)
        if swept := {x: points[tick] for x, tick in enumerate(ticks) if tick in points}:
            _means(axes, swept, key, name, index)

        quoted = {value: each[0].scores[key] for value, each in published.get(name, {}).items()}
        style |= {"label": label(f"{name}, paper"), "linestyle": ":", "fillstyle": "none"}
        if xs := [x for x, tick in enumerate(ticks) if tick in quoted]:
            axes.plot(xs, [quoted[ticks[x]] for x in xs], **style)
        elif None in quoted:
            axes.axhline(quoted[None], **style).set_marker("")
    axes.set_xticks(range(len(ticks)), map(label, ticks))
    caption = (
        "Values are spaced evenly. Bars are one standard deviation over seeds, where there are "
        "several; level lines are systems outside the sweep."
    )
    return finish(axes, f"sweep-{setting}-{split}", caption)


def _swept_values(rows: list[Row], setting: str) -> list[str]:
    values = [row.swept[setting] for row in rows if setting in row.swept]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(map(value_text, values)))


def _lines(records: list[Scored], setting: str) -> dict[str, dict[str | None, list[Scored]]]:
    """Group records that differ in `setting` alone, then by its value: None where it is unset."""
    lines: dict[str, dict[str | None, list[Scored]]] = {}
    for record in records:
        others = {key: value for key, value in record.swept.items() if key != setting}
        value = value_text(record.swept[setting]) if setting in record.swept else None
        name = system_name(replace(record, swept=others))
        lines.setdefault(name, {}).setdefault(value, []).append(record)
    return lines


def _means(axes: Axes, points: Mapping[X, list[Row]], key: str, name: str, index: int) -> None:
    """A line through the means over seeds, with their spread as bars."""
    style = line_style(index)
    means = [mean_of(seeds, key) for seeds in points.values()]
    axes.plot(list(points), means, label=label(name), **style)
    for (x, seeds), mean in zip(points.items(), means, strict=True):
        if len(values := values_of(seeds, key)) > 1:
            axes.errorbar(x, mean, spread(values), color=style["color"], capsize=2, linewidth=1)


def training_time(results: Results) -> Iterator[Plot]:
    timed = [run for run in results.trainings if run.seconds]
    systems, styles = grouped(timed, system_name), system_styles(results)
    if not systems:
        return
    seconds = [fmean(run.seconds for run in runs) for runs in systems.values()]
    axes = new_axes("Training time", "", "")
    colours = [styles[name]["color"] for name in systems]
    bars = axes.barh(range(len(systems)), seconds, height=0.6, color=colours)
    axes.bar_label(bars, list(map(duration_text, seconds)), padding=4)
    names = [label(name, 22) for name in systems]
    axes.set_yticks(range(len(systems)), names)
    axes.set(xticks=[], xmargin=0.6)
    axes.invert_yaxis()
    axes.grid(visible=False)
    axes.spines["bottom"].set_visible(False)
    axes.figure.set(figheight=0.4 + len(names) * (0.22 + 0.12 * max(n.count("\n") for n in names)))
    yield finish(axes, "training-time", "Wall-clock time, as the mean over seeds.")


def temperature_sweeps(results: Results) -> Iterator[Plot]:
    """Figures 5 and 6 of the SFOT paper."""
    orders = temperature.orders(results)[-2:]
    sweeps = temperature.sweeps(results) if orders else {}
    for split, sweep in sweeps.items():
        key = f"bleu_f1_{orders[-1]}"
        axes = new_axes(f"{score_name(key)} on {split}", "Inverse temperature α", score_name(key))
        for index, (name, points) in enumerate(sweep.items()):
            _means(axes, points, key, name, index)
        caption = "Higher is better. Bars are one standard deviation over seeds, if several."
        yield finish(axes, f"temperature-{split}", caption)
    for split, sweep in sweeps.items():
        for order in orders:
            yield _trade_off(results, split, sweep, order)


def _trade_off(results: Results, split: str, sweep: temperature.Sweep, order: int) -> Plot:
    bleu, self_bleu = f"bleu_{order}", f"self_bleu_{order}"
    axes = new_axes(
        f"Quality against diversity on {split}", f"Negative BLEU-{order}", score_name(self_bleu)
    )
    for index, (name, points) in enumerate(sweep.items()):
        xs = [-mean_of(seeds, bleu) for seeds in points.values()]
        ys = [mean_of(seeds, self_bleu) for seeds in points.values()]
        axes.plot(xs, ys, label=label(name), **line_style(index))
    others = [each for each in results.other_samples if each.split == split and bleu in each.scores]
    for index, other in enumerate(others, len(sweep)):
        style = line_style(index)
        style.update(linestyle="none", markersize=5)
        axes.plot(-other.scores[bleu], other.scores[self_bleu], label=label(other.label), **style)
    caption = "Lower is better on both axes. Each point on a line is one temperature."
    return finish(axes, f"quality-diversity-{order}-{split}", caption)
