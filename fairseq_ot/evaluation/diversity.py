"""Quality and diversity of unconditional samples, under Texygen's protocol.

BLEU-n is the mean over samples of NLTK's `sentence_bleu` (uniform weights, smoothing method 1)
with every reference sentence as a reference. Self-BLEU-n takes the other samples as references.

Done literally, that costs samples × references. But clipping needs only each n-gram's largest
count in any one reference, and leaving a sample out needs only the two largest, so a few sorts of
the n-grams do it all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import regex

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.forms import Form, Texts
from fairseq_ot.evaluation.scripts import uncut_script

MAX_ORDER = 9
_SMOOTHING = 0.1  # NLTK's method 1 counts this many matches where there are none


@dataclass(frozen=True)
class Diversity:
    """Scores on a 0–1 scale, by n-gram order, from 2 up."""

    bleu: dict[int, float]
    self_bleu: dict[int, float]
    signature: str

    @property
    def bleu_f1(self) -> dict[int, float]:
        """The harmonic mean of BLEU and 1 − Self-BLEU: equation 12 of the SFOT paper."""
        pairs = {order: (bleu, 1 - self.self_bleu[order]) for order, bleu in self.bleu.items()}
        return {order: 2 * a * b / (a + b) if a + b else 0.0 for order, (a, b) in pairs.items()}

    @property
    def scores(self) -> dict[str, float]:
        """All scores under flat names: `bleu_4`, `self_bleu_4`, `bleu_f1_4` and so on."""
        kinds = {"bleu": self.bleu, "self_bleu": self.self_bleu, "bleu_f1": self.bleu_f1}
        return {f"{kind}_{n}": value for kind, each in kinds.items() for n, value in each.items()}


def check_samples(samples: Texts, references: Texts) -> None:
    """Refuse texts whose words could not match: pieces, or tokenized text beside raw text."""
    form = Form.of_words(samples, references, as_given=False)
    form.refuse_records()
    form.refuse_pieces()
    form.refuse_unlike_marks()
    form.refuse_unlike_tokenization()


def measure_diversity(
    samples: Sequence[str], references: Sequence[str], order: int = 5, as_given: bool = False
) -> Diversity:
    """Score every order from 2 to `order`. An empty sample scores 0.

    Tokens are the runs between spaces, or the characters of a script that has none.
    """
    if not 2 <= order <= MAX_ORDER:
        raise UserError(f"the n-gram order is {order}; choose one from 2 to {MAX_ORDER}")
    if len(samples) < 2:
        raise UserError(f"Self-BLEU needs two samples or more, not {len(samples)}; one per line")
    if not any(line.strip() for line in references):
        raise UserError("the references are empty; give one sentence per line")

    form = Form.of_words({"": samples}, {"": references}, as_given)
    if not as_given and (script := next(filter(None, map(uncut_script, form.texts)), None)):
        letter = regex.compile(rf"[{script.letters}]\p{{M}}*|\p{{P}}")
        form = form.changed("unspaced:char", lambda text: [letter.sub(r" \g<0> ", s) for s in text])
    tokens, lengths = _encode([line for text in form.texts for line in text])
    size = len(samples)
    matches = [_matches(*grams, size) for grams in _ngram_counts(tokens, lengths, order)]
    against_references, against_others = np.array(matches).transpose(1, 0, 2)
    own = lengths[:size]
    return Diversity(
        bleu=_mean_bleu(against_references, own, _closest(own, lengths[size:], leave_out=False)),
        self_bleu=_mean_bleu(against_others, own, _closest(own, own, leave_out=True)),
        signature=(
            f"protocol:texygen|samples:{size}|references:{len(references)}"
            f"|case:mixed|tok:whitespace|smooth:nltk-method1{form.signature}"
        ),
    )


def _encode(sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All token ids end to end, and each sentence's length."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    tokens: list[int] = []
    lengths = []
    for sentence in sentences:
        words = sentence.split()
        tokens.extend(map(vocabulary.__getitem__, words))
        lengths.append(len(words))
    return np.array(tokens, dtype=np.int64), np.array(lengths, dtype=np.int64)


def _ngram_counts(
    tokens: np.ndarray, lengths: np.ndarray, order: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For n = 1 to `order`, yield (n-gram id, sentence, count), an entry per pair that occurs."""
    sentence = np.repeat(np.arange(len(lengths)), lengths)
    remaining = np.cumsum(lengths)[sentence] - np.arange(len(tokens))
    starts, grams = np.arange(len(tokens)), tokens
    for n in range(1, order + 1):
        if n > 1:
            fits = remaining[starts] >= n
            starts = starts[fits]
            extended = grams[fits] * len(tokens) + tokens[starts + n - 1]
            grams = np.unique(extended, return_inverse=True)[1]
        pairs, counts = np.unique(grams * len(lengths) + sentence[starts], return_counts=True)
        yield pairs // len(lengths), pairs % len(lengths), counts


def _matches(
    grams: np.ndarray, sentences: np.ndarray, counts: np.ndarray, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's clipped matches against the references, and against the other samples."""
    distinct = int(grams.max(initial=-1)) + 1

    def largest(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
        table = np.zeros(distinct, dtype=np.int64)
        np.maximum.at(table, ids, values)
        return table

    own = sentences < samples
    in_references = largest(grams[~own], counts[~own])
    grams, sentences, counts = grams[own], sentences[own], counts[own]
    # Leaving a sample out lowers an n-gram's ceiling only if it alone held the record.
    record = counts == largest(grams, counts)[grams]
    alone = record & (np.bincount(grams[record], minlength=distinct)[grams] == 1)
    runner_up = largest(grams[~record], counts[~record])
    return (
        np.bincount(sentences, np.minimum(counts, in_references[grams]), samples),
        np.bincount(sentences, np.where(alone, runner_up[grams], counts), samples),
    )


def _closest(lengths: np.ndarray, available: np.ndarray, leave_out: bool) -> np.ndarray:
    """The nearest available length, the shorter on a tie; `leave_out` removes one's own first."""
    wanted, inverse = np.unique(lengths, return_inverse=True)
    values, counts = np.unique(available, return_counts=True)
    nearest = []
    for length in wanted:
        choices = values[(values != length) | (counts > 1)] if leave_out else values
        nearest.append(choices[np.abs(choices - length).argmin()])
    return np.array(nearest)[inverse]


def _mean_bleu(matches: np.ndarray, lengths: np.ndarray, closest: np.ndarray) -> dict[int, float]:
    """`matches` is (orders, samples). A sample that matches no word scores 0, as in NLTK."""
    orders = np.arange(1, len(matches) + 1)[:, None]
    precisions = np.where(matches > 0, matches, _SMOOTHING) / np.maximum(lengths - orders + 1, 1)
    brevity = np.minimum(1 - closest / np.maximum(lengths, 1), 0)
    scores = np.exp(brevity + np.log(precisions).cumsum(axis=0) / orders) * (matches[0] > 0)
    return {n: float(scores[n - 1].mean()) for n in range(2, len(matches) + 1)}
