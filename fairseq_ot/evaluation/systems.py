"""Score all the systems of a comparison, with every metric, on text of the right form."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.forms import Form, Texts
from fairseq_ot.evaluation.options import METRICS, ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.statistics import Statistics, SystemScores
from fairseq_ot.evaluation.summaries import has_sentence_marks, without_sentence_marks


@dataclasses.dataclass(frozen=True)
class Scored:
    """Every system has the same scores. `warnings` and `failures` say why one is missing.

    A failure is a metric that was asked for.
    """

    systems: dict[str, SystemScores]
    signatures: dict[str, str]
    warnings: list[str]
    failures: list[str]


def check_scorers(options: ScoreOptions) -> None:
    """Raise a UserError unless every metric loads and scores a sentence. No GPU is touched."""
    for metric in options.metrics:
        with _as_user_error(metric):
            Scorer([["a b"]], _only(metric, options), device="cpu").score(["a c"])


def check_references(references: Texts, options: ScoreOptions) -> None:
    """Raise now what `score_systems` would raise for these references, whatever the outputs."""
    _, options = _conform({}, references, options, check_systems=False)
    if "bleu" in options.metrics:
        check_scorers(_only("bleu", options))


def score_systems(
    systems: Texts,
    references: Texts,
    options: ScoreOptions,
    *,
    keep_going: bool = False,
    device: str | None = None,
) -> Scored:
    """Score the texts as words, or refuse them if the scores would mean nothing.

    `keep_going` is for outputs that we decoded ourselves. Any odd form of theirs is the model's own
    doing, and is scored. A metric that fails is then left out, unless it leaves none.
    """
    words, options = _conform(systems, references, options, check_systems=not keep_going)
    plain = words if options.as_given else words.changed("marks:removed", without_sentence_marks)
    statistics: dict[str, dict[str, Statistics]] = {name: {} for name in systems}
    signatures: dict[str, str] = {}
    failures = {}
    for metric in (name for name in METRICS if name in options.metrics):
        form = words if metric == "rouge" else plain
        if metric in ("chrf", "bertscore") and not options.as_given:
            form = form.with_hyphens()
        try:
            with _as_user_error(metric):
                scorer = Scorer(list(form.references.values()), _only(metric, options), device)
                scored = scorer.score_all(list(form.systems.values()))
        except UserError as error:
            if not keep_going:
                raise
            failures[metric] = error
            continue
        signatures[metric] = scorer.signatures[metric] + form.signature
        for own, scores in zip(statistics.values(), scored, strict=True):
            own |= scores.statistics
    if not signatures:
        raise next(iter(failures.values()))
    warnings = _drop_unfair_rouge_lsum(
        statistics, Form({}, words.references) if keep_going else words
    )
    return Scored(
        {name: SystemScores(own) for name, own in statistics.items()},
        signatures,
        warnings,
        [f"the metric {metric} is left out: {error}" for metric, error in failures.items()],
    )


def _conform(
    systems: Texts, references: Texts, options: ScoreOptions, check_systems: bool
) -> tuple[Form, ScoreOptions]:
    form = Form.of_words(systems, references, options.as_given)
    if options.as_given:
        return form, options
    checked = form if check_systems else Form({}, form.references)
    checked.refuse_records()
    checked.refuse_pieces()
    checked.refuse_unlike_marks()
    checked.refuse_other_language(options.language_code)
    if not options.lowercase and {"bleu", "chrf"} & set(options.metrics):
        checked.refuse_unlike_case()
    if "bleu" in options.metrics:  # the other metrics cut the text in their own ways
        options = (form if checked.is_tokenized else checked).with_tokenizer(options)
        checked.refuse_unfit_tokenizer(options.tokenizer)
        if options.tokenizer != "char":
            checked.refuse_unlike_tokenization()
    return form.unescaped(), options


def _drop_unfair_rouge_lsum(statistics: dict[str, dict[str, Statistics]], form: Form) -> list[str]:
    """ROUGE-Lsum takes a summary without marks for one sentence, which lowers its score."""
    texts = {**form.systems, **form.references}
    unmarked = [name for name, lines in texts.items() if not has_sentence_marks(lines)]
    if not unmarked or not any("rougeLsum" in own for own in statistics.values()):
        return []
    for own in statistics.values():
        own.pop("rougeLsum", None)
    return [f"ROUGE-Lsum is left out: {unmarked[0]} has no marks such as <n> between its sentences"]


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
