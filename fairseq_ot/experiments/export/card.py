"""The card of an exported model: what it is, what it scored, and how to call it."""

import re
from typing import Any

from fairseq_ot.experiments.export.hub import HubUse
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.reporting import Results, markdown, tables
from fairseq_ot.reporting.document import Document, Section
from fairseq_ot.reporting.results import Method, Row
from fairseq_ot.reporting.systems import listed, system_name

# A signature names BERTScore's model, which may be a folder. The hub's names have one slash.
_FOLDERS = re.compile(r"(?<=\|model:)(?:[/.~][^|]*|[^|]*/[^|]*)/")
_SEARCH_FLAGS = ("beam", "lenpen", "max-len-a", "max-len-b")
_PASS_FLAGS = ("iter-decode-max-iter", "iter-decode-with-beam")


def model_card(model: Model, use: HubUse) -> str:
    """Markdown, with no text of the corpus and no path."""
    results = Results.load(model.folder.results) if model.folder.results.exists() else Results([])
    rows = _rows(model, results)
    source, target = use.corpus.config.languages
    signatures = {
        metric: _FOLDERS.sub("", text)
        for metric, text in results.signatures.items()
        if rows and metric != "significance"
    }
    facts = {"Metric signatures": signatures, "Versions": model.outcome.get("versions", {})}
    document = Document(
        title=f"{model.label}, from {source} to {target}",
        notice=tables.SMOKE_NOTICE if results.smoke else None,
        baseline=None,
        sections=[
            Section("The model", terms=_terms(model, use, results)),
            _scores(rows, results),
        ],
        notes=[],
        provenance={title: each for title, each in facts.items() if each},
        settings="",
    )
    directions = "\n\n".join(_directions(use))
    return f"{markdown.render(document)}\n## Use\n\n{directions}\n\n```python\n{use.code}\n```\n"


def _rows(model: Model, results: Results) -> list[Row]:
    """There are none if it has been decoded in another way since they were scored."""

    def is_own(record: dict[str, Any]) -> bool:
        swept = {flag: str(value) for flag, value in record["swept"].items()}
        return (record["method"], swept, record["seed"]) == (model.method, model.swept, model.seed)

    if own := next(filter(is_own, results.settings.get("models", [])), None):
        then, now = own["decoding"], model.effective_decoding
    else:  # Earlier releases stored one decoding for all models.
        then, now = results.settings, {k: model.decoding[k] for k in ("average_last", "generate")}
    is_stale = any(then.get(key, value) != value for key, value in now.items())
    return [] if is_stale else [row for row in results.rows if is_own(vars(row))]


def _terms(model: Model, use: HubUse, results: Results) -> dict[str, str]:
    config, size = use.corpus.config, use.corpus.sizes["train"]
    method = results.methods.get(model.method, Method()).description
    weights = f"The mean of the last {model.averaged} checkpoints" if model.averaged > 1 else None
    weights = weights or ("The last checkpoint" if model.averaged else "The best in validation")
    flags = _SEARCH_FLAGS if model.is_autoregressive else _PASS_FLAGS
    decoding = zip(flags, map(model.effective_decoding.get, flags), strict=True)
    return {
        "Method": method or f"The criterion {model.flags.get('criterion')}",
        "Architecture": str(model.flags.get("arch")),
        "Training data": f"{size:,} pairs" + (f" of {config.corpus}" if config.corpus else ""),
        "Weights": f"{weights}, of a training of {model.outcome['updates']:,} updates",
        "Decoding": ", ".join(f"{flag} {value}" for flag, value in decoding if value is not None),
    }


def _directions(use: HubUse) -> list[str]:
    text = "fairseq loads this folder by itself. " * use.is_stock
    text += "Give the function below one line at a time, with composed accents (NFC)."
    if use.steps:
        text += (
            f" fairseq's hub cannot {listed(use.steps)}, so the function does that too, and "
            "`model.translate` alone gives other outputs."
        )
    return [text, *use.notes]


def _scores(rows: list[Row], results: Results) -> Section:
    if not rows:
        return Section(
            "Results", paragraphs=["The model had not been scored when it was exported."]
        )
    own = Results(rows, unofficial=tables.unofficial_facts(results))
    seeds = {row.seed for row in results.rows if system_name(row) == system_name(rows[0])}
    among = f", of the {len(seeds)} that were trained" * (len(seeds) > 1)
    paragraphs = [f"These are the scores of one seed{among}."]
    return Section("Results", tables.score_tables(own), [], tables.score_warnings(own), paragraphs)
