"""ROUGE-1, -2, -L and -Lsum by rouge-score, with a tokenizer that keeps every script."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib import metadata

import numpy as np
import regex
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scripts import UNSPACED
from fairseq_ot.evaluation.statistics import Statistics
from fairseq_ot.evaluation.summaries import has_sentence_marks, sentence_per_line

MAX_TOKENS = 5000
"""Tokens in one line. ROUGE-L fills a table of hypothesis × reference tokens."""

_VARIANTS = ("rouge1", "rouge2", "rougeL")
_UNSPACED = f"[{UNSPACED}]"
_LETTER = r"[\p{L}\p{N}]"
# One character of a script without spaces, or a run of other letters and digits. Marks belong to
# the letter before them: they are the vowels of Devanagari and the tones of Thai.
_TOKEN = regex.compile(
    rf"[{_LETTER}&&{_UNSPACED}]\p{{M}}*|(?:[{_LETTER}--{_UNSPACED}]\p{{M}}*)+", regex.VERSION1
)


class Tokenizer:
    """Equals rouge-score's tokenizer on ASCII text; that one drops all other letters."""

    def __init__(self, stem: bool) -> None:
        self._stem = cache(PorterStemmer().stem) if stem else None

    def tokenize(self, text: str) -> list[str]:
        words = _TOKEN.findall(unicodedata.normalize("NFC", text.lower()))
        if self._stem is None:
            return words
        return [self._stem(word) if len(word) > 3 and word.isascii() else word for word in words]


class Rouge:
    """The mean over sentences of F1, each against its best reference.

    ROUGE-Lsum is given only if a hypothesis or a reference marks its sentences.
    """

    def __init__(self, references: Sequence[Sequence[str]], options: ScoreOptions) -> None:
        stem = options.language_code in (None, "en")
        for stream in references:
            _check_lengths(stream, "reference")
        self._marked = any(map(has_sentence_marks, references))
        self._references = [
            list(map(sentence_per_line, lines)) for lines in zip(*references, strict=True)
        ]
        self._tokenizer = Tokenizer(stem)
        self.signature = (
            f"nrefs:{len(references)}|case:lc|tok:unicode|stem:{'porter' if stem else 'no'}"
            f"|measure:f1|rouge-score:{metadata.version('rouge-score')}"
        )

    def statistics(self, systems: Sequence[Sequence[str]]) -> list[dict[str, Statistics]]:
        return list(map(self._statistics, systems))

    def _statistics(self, hypotheses: Sequence[str]) -> dict[str, Statistics]:
        _check_lengths(hypotheses, "hypothesis")
        marked = self._marked or has_sentence_marks(hypotheses)
        variants = [*_VARIANTS, "rougeLsum"] if marked else _VARIANTS
        scorer = RougeScorer(variants, tokenizer=self._tokenizer)
        values = np.empty((len(hypotheses), len(variants)))
        for row, references, hypothesis in zip(values, self._references, hypotheses, strict=True):
            scores = scorer.score_multi(references, sentence_per_line(hypothesis))
            row[:] = [100.0 * scores[name].fmeasure for name in variants]
        return dict(zip(variants, map(Statistics.of_mean, values.T), strict=True))


def _check_lengths(lines: Sequence[str], kind: str) -> None:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_TOKENS and len(_TOKEN.findall(line)) > MAX_TOKENS:
            raise UserError(
                f"{kind} {number} is over ROUGE's limit of {MAX_TOKENS:,} tokens; "
                "put one summary on each line"
            )
