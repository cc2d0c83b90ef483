"""Score systems against one test set."""

from collections.abc import Sequence
from typing import Protocol

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation import overlap
from fairseq_ot.evaluation.options import METRICS, ScoreOptions
from fairseq_ot.evaluation.statistics import Statistics, SystemScores


class _Metric(Protocol):
    signature: str

    def statistics(self, systems: Sequence[Sequence[str]]) -> list[dict[str, Statistics]]: ...


class Scorer:
    """Checks the references and loads any model once, then scores any number of systems.

    `references` holds one list of sentences per reference file. BERTScore's model runs on
    `device`, by default a GPU if there is one.
    """

    def __init__(
        self, references: Sequence[Sequence[str]], options: ScoreOptions, device: str | None = None
    ) -> None:
        sizes = [len(stream) for stream in references]
        if not any(line.strip() for stream in references for line in stream):
            raise UserError("the references are empty; give one sentence per line")
        if len(set(sizes)) > 1:
            raise UserError(f"the references have unequal line counts, {sizes}; align them")
        self._size = sizes[0]
        self._metrics = {
            name: _build(name, references, options, device)
            for name in METRICS
            if name in options.metrics
        }

    @property
    def signatures(self) -> dict[str, str]:
        """All that is needed to reproduce each metric, by the metric's name."""
        return {name: metric.signature for name, metric in self._metrics.items()}

    def score(self, hypotheses: Sequence[str]) -> SystemScores:
        return self.score_all([hypotheses])[0]

    def score_all(self, systems: Sequence[Sequence[str]]) -> list[SystemScores]:
        """Quicker than one at a time, since the systems share the work on the references."""
        for hypotheses in systems:
            if len(hypotheses) != self._size:
                raise UserError(
                    f"there are {len(hypotheses):,} hypotheses for {self._size:,} references; "
                    "give one for each, in the same order"
                )
        scores = [SystemScores({}) for _ in systems]
        for metric in self._metrics.values():
            for own, statistics in zip(scores, metric.statistics(systems), strict=True):
                own.statistics.update(statistics)
        return scores


def _build(
    name: str, references: Sequence[Sequence[str]], options: ScoreOptions, device: str | None
) -> _Metric:
    # ROUGE brings in NLTK and BERTScore brings in torch: only those who ask wait for them.
    if name == "rouge":
        from fairseq_ot.evaluation.rouge import Rouge

        return Rouge(references, options)
    if name == "bertscore":
        from fairseq_ot.evaluation.bertscore import BertScore

        return BertScore(references, options, device)
    return {"bleu": overlap.bleu, "chrf": overlap.chrf}[name](references, options)
