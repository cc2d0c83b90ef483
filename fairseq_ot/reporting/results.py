"""What `results.json` holds. The report is a function of it, and it has no corpus text.

Field names are a stored format: add fields with defaults, and never rename or remove one.

A *system* is a method with its `swept` values, such as {"ot-weight": 0.1}. Those are empty outside
a sweep, and for a method that the sweep does not touch.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_ot.evaluation.breakdown import LengthBin
from fairseq_ot.reporting import storage


@dataclass
class Row:
    """One trained model's scores on one split.

    A language model has a row per `inverse_temperature`, whose scores are `Diversity.scores`.
    """

    method: str
    seed: int
    split: str
    scores: dict[str, float]
    swept: dict[str, Any] = field(default_factory=dict)
    inverse_temperature: float | None = None
    by_length: list[LengthBin] = field(default_factory=list)


@dataclass
class Comparison:
    """The p-values of all a system's seeds against all the baseline's."""

    method: str
    split: str
    p_values: dict[str, float]
    swept: dict[str, Any] = field(default_factory=dict)


@dataclass
class Curve:
    """A measure, such as the validation `nll_loss`, after each of `updates`."""

    updates: list[int]
    values: list[float]


@dataclass
class Exposure:
    """What `fairseq-ot exposure` measures: two lists by position, and the mean cosine by side."""

    distances: list[float]
    sentences: list[int]
    cosines: dict[str, float]

    def save(self, path: Path) -> None:
        storage.save(self, path)

    @classmethod
    def load(cls, path: Path) -> "Exposure":
        return storage.load(cls, path, "delete it")


@dataclass
class Training:
    """One model's training: its wall-clock time, and its validation curves by measure.

    `diagnostics` are the OT term's, by their keys in the log. `warnings` are the criterion's.
    """

    method: str
    seed: int
    seconds: float
    updates: int
    curves: dict[str, Curve] = field(default_factory=dict)
    swept: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, Curve] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    exposure: Exposure | None = None


@dataclass
class PaperScores:
    """Published scores. `method`, `split`, `swept` and the score names are spelled as ours.

    `convention` says how the paper scored, such as "tokenized BLEU". `comparable` is False where
    our scores follow another convention or test set.
    """

    paper: str
    table: str
    convention: str
    method: str
    split: str
    scores: dict[str, float]
    swept: dict[str, Any] = field(default_factory=dict)
    comparable: bool = True


@dataclass
class OtherSamples:
    """`Diversity.scores` of a sample file from a system that was not trained here."""

    label: str
    split: str
    scores: dict[str, float]


@dataclass
class Results:
    """One run of a recipe.

    `baseline` names a method; if that is swept too, the baseline is its first system in `rows`.
    `length_of` says whose words `by_length` counts. `notes` are shown to the reader as they are.
    """

    rows: list[Row]
    title: str = "Results"
    baseline: str | None = None
    smoke: bool = False
    notes: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    trainings: list[Training] = field(default_factory=list)
    papers: list[PaperScores] = field(default_factory=list)
    other_samples: list[OtherSamples] = field(default_factory=list)
    length_of: str = "source"
    signatures: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    data_hashes: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        storage.save(self, path)

    @classmethod
    def load(cls, path: Path | str) -> "Results":
        return storage.load(cls, Path(path))
