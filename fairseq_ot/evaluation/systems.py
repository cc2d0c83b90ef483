"""Score all the systems of a comparison, and say what makes their scores doubtful."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.doubts import Texts, name_doubts, subword_doubt
from fairseq_ot.evaluation.inputs import doubt
from fairseq_ot.evaluation.options import METRICS, ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.scripts import tokenizer_doubt
from fairseq_ot.evaluation.statistics import Statistics, SystemScores
from fairseq_ot.evaluation.summaries import has_sentence_marks


@dataclasses.dataclass(frozen=True)
class Scored:
    """Every system has the same scores. `failures` says why a metric is missing from them all."""

    systems: dict[str, SystemScores]
    signatures: dict[str, str]
    warnings: list[str]
    failures: list[str]


def check_scorers(options: ScoreOptions) -> None:
    """Raise a UserError unless every metric loads and scores a sentence. No GPU is touched."""
    for metric in options.metrics:
        with _as_user_error(metric):
            Scorer([["a b"]], _only(metric, options), device="cpu").score(["a c"])


def score_systems(
    systems: Texts,
    references: Texts,
    options: ScoreOptions,
    *,
    keep_going: bool = False,
    device: str | None = None,
) -> Scored:
    """With `keep_going`, a metric that fails is left out, unless it leaves none."""
    statistics: dict[str, dict[str, Statistics]] = {name: {} for name in systems}
    signatures: dict[str, str] = {}
    failures = {}
    for metric in (name for name in METRICS if name in options.metrics):
        try:
            with _as_user_error(metric):
                scorer = Scorer(list(references.values()), _only(metric, options), device)
                scored = scorer.score_all(list(systems.values()))
        except UserError as error:
            if not keep_going:
                raise
            failures[metric] = error
            continue
        signatures |= scorer.signatures
        for own, scores in zip(statistics.values(), scored, strict=True):
            own |= scores.statistics
    if not signatures:
        raise next(iter(failures.values()))
    return Scored(
        {name: SystemScores(own) for name, own in statistics.items()},
        signatures,
        _warnings(systems, references, dataclasses.replace(options, metrics=list(signatures))),
        [f"the metric {metric} is left out: {error}" for metric, error in failures.items()],
    )


def _only(metric: str, options: ScoreOptions) -> ScoreOptions:
    return dataclasses.replace(options, metrics=[metric])


@contextmanager
def _as_user_error(metric: str) -> Iterator[None]:
    """The libraries fail in many ways: a broken install, a damaged model, a full GPU."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        raise UserError(
            f"{metric} failed ({cause}); mend that, or leave it out of the metrics"
        ) from error


def _warnings(systems: Texts, references: Texts, options: ScoreOptions) -> list[str]:
    first = next(iter(references.values()))
    doubts = {name: doubt(lines, first) for name, lines in systems.items()}
    doubts |= {name: subword_doubt(lines) for name, lines in references.items()}
    warnings = name_doubts(doubts)
    if "bleu" in options.metrics and (warning := tokenizer_doubt(first, options)):
        warnings.append(warning)
    return warnings + _sentence_mark_warnings({**systems, **references}, options)


def _sentence_mark_warnings(texts: Texts, options: ScoreOptions) -> list[str]:
    unmarked = [name for name, lines in texts.items() if not has_sentence_marks(lines)]
    if len(unmarked) == len(texts):
        return []
    warnings = []
    if "rouge" in options.metrics:
        lack = "has no marks such as <n> between its sentences, which lowers ROUGE-Lsum; add them"
        warnings += name_doubts(dict.fromkeys(unmarked, lack))
    if others := [metric for metric in options.metrics if metric != "rouge"]:
        warnings.append(
            f"sentence marks such as <n> count as text in {' and '.join(others)}; "
            "only rouge reads them as breaks, so remove them for the other metrics"
        )
    return warnings
