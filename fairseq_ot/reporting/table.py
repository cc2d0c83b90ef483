"""A table of plain text, which each output format escapes and lays out in its own way."""

import re
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MISSING = "–"
SPREAD_NOTE = "Mean ± standard deviation over seeds."
ONE_SEED_NOTE = (
    "One seed: the test does not see the variation between seeds, which can exceed these gaps."
)

_SCORE_NAMES = {
    "bleu": "BLEU",
    "self_bleu": "Self-BLEU",
    "bleu_f1": "BLEU-F1",
    "chrf": "chrF",
    "rouge": "ROUGE",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "bertscore": "BERTScore",
}


class Cell(NamedTuple):
    """`mark` is kept apart so that digits line up whether or not a cell has one."""

    text: str
    mark: str = ""


@dataclass
class Table:
    """Rows come in `groups`, with a rule between. The first `labels` columns are not numbers.

    `name` stands for the title in the name of its file, where the title holds a user's text.
    """

    title: str
    header: list[str]
    labels: int
    groups: list[list[list[Cell]]]
    notes: list[str] = field(default_factory=list)
    name: str | None = None

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for group in self.groups for row in group]


def score_name(key: str) -> str:
    """`rougeL` is ROUGE-L, `self_bleu_4` is Self-BLEU-4, and an unknown key is itself."""
    if match := re.fullmatch(r"(bleu|self_bleu|bleu_f1)_(\d)", key):
        order = match[2]
        return f"BLEU-{order} F1" if match[1] == "bleu_f1" else f"{_SCORE_NAMES[match[1]]}-{order}"
    return _SCORE_NAMES.get(key, key)


def spread(values: Sequence[float]) -> float:
    """The sample standard deviation; unlike `statistics.stdev`, it lets NaN through."""
    mean = statistics.fmean(values)
    return (sum((value - mean) ** 2 for value in values) / (len(values) - 1)) ** 0.5


def mean_cell(values: Sequence[float], digits: int = 2, mark: str = "") -> Cell:
    if not values:
        return Cell(MISSING)
    text = f"{statistics.fmean(values):.{digits}f}"
    return Cell(f"{text} ± {spread(values):.{digits}f}" if len(values) > 1 else text, mark)


def significance_mark(p_value: float | None, difference: float) -> str:
    if p_value is None or not p_value < 0.05:
        return ""
    return ("‡" if p_value < 0.01 else "†") + ("↓" if difference < 0 else "")


def significance_notes(
    baseline: str | None, seed_counts: Collection[int], bootstrap: bool = False
) -> list[str]:
    """`seed_counts` has the number of seeds in each comparison."""
    test = "approximate randomization over sentences"
    if bootstrap:
        test = (
            "version 0.1's paired bootstrap over sentences, which marks equal systems one time in "
            "ten (double p to be safe)"
        )
    notes = [f"† p < 0.05, ‡ p < 0.01 against {baseline}, by {test}; ↓ marks a significant loss."]
    if max(seed_counts, default=0) > 1:
        notes.append("A gap must also pass a paired t-test over seeds: p is the larger of the two.")
    if 1 in seed_counts:
        notes.append(ONE_SEED_NOTE)
    return notes


def p_value_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def one_line(text: str) -> str:
    """Replace control characters, which would end a table row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)
