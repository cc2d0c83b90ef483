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
from fairseq_ot.reporting.storage import Number


@dataclass
class Decoding:
    """How a model decoded a split. What was not measured is None.

    `repeat_share` is the share of its output's tokens that equal the token before them. Where
    those were removed before scoring, `bleu_with_repeats` is the BLEU with them left in.
    """

    sentences_per_second: float | None = None
    repeat_share: float | None = None
    bleu_with_repeats: float | None = None


@dataclass
class Unseen:
    """The scores on those `sentences`, out of `total`, that do not occur in the training text."""

    sentences: int
    total: int
    scores: dict[str, Number]


@dataclass
class Row:
    """One trained model's scores on one split.

    A language model has a row per `inverse_temperature`, whose scores are `Diversity.scores`.
    `unseen` is None unless the split overlaps the training text. `same_as` is an earlier seed of
    the system that wrote the very same text, so that this one is no further evidence.
    """

    method: str
    seed: int
    split: str
    scores: dict[str, Number]
    swept: dict[str, Any] = field(default_factory=dict)
    inverse_temperature: float | None = None
    by_length: list[LengthBin] = field(default_factory=list)
    decoding: Decoding | None = None
    unseen: Unseen | None = None
    same_as: int | None = None


@dataclass
class Comparison:
    """A system against another, on the seeds that both have.

    `against` is None for the baseline method's first system in `rows`. `thresholds` are the gaps
    past which p is under 0.05. `signatures["significance"]` of the results names the test.
    """

    method: str
    split: str
    p_values: dict[str, Number]
    swept: dict[str, Any] = field(default_factory=dict)
    against: str | None = None
    thresholds: dict[str, Number] = field(default_factory=dict)
    unseen_p_values: dict[str, Number] = field(default_factory=dict)


@dataclass
class Curve:
    """A measure, such as the validation `nll_loss`, after each of `updates`.

    `seconds` is the wall-clock time of training up to each point, or empty if it is not known.
    """

    updates: list[int]
    values: list[Number]
    seconds: list[Number] = field(default_factory=list)


@dataclass
class Exposure:
    """What `fairseq-ot exposure` measures: two lists by position, and the mean cosine by side."""

    distances: list[Number]
    sentences: list[int]
    cosines: dict[str, Number]

    def save(self, path: Path) -> None:
        storage.save(self, path)

    @classmethod
    def load(cls, path: Path) -> "Exposure":
        return storage.load(cls, path, "delete it")


@dataclass
class Training:
    """One model's training: its wall-clock time, and its validation curves by measure.

    `seconds` is 0 if it is not known, as for a resumed training whose earlier log was lost.
    `diagnostics` are the OT term's, by their keys in the log. `warnings` are the criterion's.
    `transport_backend` is None if it solved no transport problem, or if that was not recorded.
    `diverged_at` is the update by which the loss had left all bounds; a recipe gives it no rows.
    `cpu_seconds` is given only for training on a CPU, where it depends less on other work than
    `seconds` does. `chunked_loss` says that the cross-entropy was taken in chunks, which saves time
    whatever the OT term costs.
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
    transport_backend: str | None = None
    precision: str | None = None
    diverged_at: int | None = None
    cpu_seconds: float | None = None
    chunked_loss: bool = False


@dataclass
class Method:
    """`description` is one line. `control` names the method that lacks only the idea under test."""

    description: str = ""
    control: str | None = None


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
    scores: dict[str, Number]
    swept: dict[str, Any] = field(default_factory=dict)
    comparable: bool = True


@dataclass
class OtherSamples:
    """`Diversity.scores` of a sample file from a system that was not trained here."""

    label: str
    split: str
    scores: dict[str, Number]


@dataclass
class Ensembles:
    """Each system's seeds decoded together. That is one model, so every row has the `seed` 0.

    `members` are the seeds of each system. `comparisons` are against the baseline's ensemble.
    """

    members: dict[str, list[int]]
    rows: list[Row]
    comparisons: list[Comparison] = field(default_factory=list)


@dataclass
class Results:
    """One run of a recipe, or one `fairseq-ot score`.

    `baseline` names a method; if that is swept too, `Choice` says which system is the baseline.
    `length_of` says whose words `by_length` counts. `notes` are shown to the reader as they are.
    `first_stages` are the trainings that all methods continued, one a seed. `failures` say why
    scores are missing, and `warnings` why they are doubtful; both are shown beside the scores,
    as is `unofficial`, which says how the data differs from the corpus whose name it bears.
    `comparisons` are against the baseline, and `control_comparisons` against a method's control.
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
    first_stages: list[Training] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    methods: dict[str, Method] = field(default_factory=dict)
    control_comparisons: list[Comparison] = field(default_factory=list)
    unofficial: list[str] = field(default_factory=list)
    ensembles: Ensembles | None = None

    def save(self, path: Path) -> None:
        storage.save(self, path)

    @classmethod
    def load(cls, path: Path | str) -> "Results":
        return storage.load(cls, Path(path))
