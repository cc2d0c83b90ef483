"""What the report says and in which order, whatever the file format."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from fairseq_ot.reporting import diagnostics, figures, settings, tables, temperature
from fairseq_ot.reporting.canvas import Plot, plot_style
from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.results import Results, Training
from fairseq_ot.reporting.systems import grouped, system_name
from fairseq_ot.reporting.table import Table
from fairseq_ot.reporting.verdict import verdict


@dataclass
class Section:
    """Shown in the order: warnings, paragraphs, terms with their meanings, plots, tables."""

    title: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)
    terms: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any((self.tables, self.plots, self.warnings, self.paragraphs, self.terms))


@dataclass
class Document:
    """`notice` is a warning that must be seen first. `provenance` holds titled lists of facts."""

    title: str
    notice: str | None
    baseline: str | None
    sections: list[Section]
    notes: list[str]
    provenance: dict[str, dict[str, str]]
    settings: str


def compose(results: Results) -> Document:
    misleads = figures.why_loss_misleads(results)
    with plot_style():
        sections = [
            Section(
                "Verdict", paragraphs=[p for p in verdict(results) if p != tables.SMOKE_NOTICE]
            ),
            Section("Methods", terms=tables.method_lines(results)),
            Section(
                "Results",
                tables.score_tables(results)
                + tables.difference_tables(results)
                + tables.ensemble_tables(results)
                + tables.decoding_tables(results)
                + temperature.chosen_temperature_tables(results),
                warnings=tables.score_warnings(results),
            ),
            Section("Published figures", tables.paper_tables(results)),
            Section(
                "Temperature",
                temperature.sweep_tables(results),
                list(figures.temperature_sweeps(results)),
            ),
            Section(
                "What the OT term did",
                diagnostics.diagnostic_tables(results),
                list(diagnostics.diagnostic_plots(results)),
            ),
            Section(
                "Settings",
                settings.settings_tables(results) + settings.trial_tables(results),
                list(figures.parameter_sweeps(results)),
            ),
            Section("Sentence length", plots=list(figures.bleu_by_length(results))),
            Section(
                "Training",
                tables.training_tables(results),
                [*figures.validation_curves(results), *figures.training_time(results)],
                paragraphs=[f"The validation loss is not drawn: {misleads}."] if misleads else [],
            ),
        ]
    provenance = {
        "Metric signatures": results.signatures,
        "Versions": results.versions,
        "Precision": _by_system(results, lambda training: training.precision),
        "Transport backends": _by_system(results, lambda training: training.transport_backend),
        "Data hashes": results.data_hashes,
    }
    return Document(
        title=results.title,
        notice=tables.SMOKE_NOTICE if results.smoke else None,
        baseline=Choice(results).baseline,
        sections=list(filter(None, sections)),
        notes=tables.other_notes(results) + diagnostics.warning_notes(results),
        provenance={title: facts for title, facts in provenance.items() if facts},
        settings=json.dumps(results.settings, indent=2, ensure_ascii=False, sort_keys=True),
    )


def _by_system(results: Results, fact: Callable[[Training], str | None]) -> dict[str, str]:
    known = filter(fact, results.first_stages + results.trainings)
    return {
        name: "; ".join(dict.fromkeys(str(fact(each)) for each in seeds))
        for name, seeds in grouped(known, system_name).items()
    }
