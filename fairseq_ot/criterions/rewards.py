"""Sentence BLEU and ROUGE of whole batches of token ids, on the batch's own device.

Both are functions of clipped n-gram matches and two lengths. A sentence is a row of ids with its
words first and `NO_WORD` after them.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from fairseq.dataclass import ChoiceEnum
from torch import Tensor
from torch.nn import functional

from fairseq_ot.criterions.flags import option

NO_WORD = -1


class Reward(NamedTuple):
    """`from_matches` maps matches (..., order) and the two lengths (...) to a reward in [0, 1]."""

    order: int
    from_matches: Callable[[Tensor, Tensor, Tensor], Tensor]

    def score(self, hypotheses: Tensor, references: Tensor) -> Tensor:
        """(B,) rewards of (B, T) hypotheses against (B, R) references."""
        matches = _clipped_matches(hypotheses, references, self.order)
        return self.from_matches(matches, _length(hypotheses), _length(references))

    def score_extensions(self, prefixes: Tensor, references: Tensor, words: Tensor) -> Tensor:
        """(B, K) rewards of (B, T) `prefixes`, padded on the left, followed by each of `words`."""
        in_reference = _continuation_counts(prefixes, references, words, self.order)
        in_prefix = _continuation_counts(prefixes, prefixes, words, self.order)
        matches = _clipped_matches(prefixes, references, self.order).unsqueeze(1)
        lengths = (_length(prefixes)[:, None] + 1, _length(references)[:, None])
        return self.from_matches(matches + (in_prefix < in_reference), *lengths)


def _bleu(matches: Tensor, length: Tensor, reference_length: Tensor) -> Tensor:
    """One is added to the counts of every order but the first (Lin and Och 2004)."""
    smoothing = torch.arange(matches.size(-1), device=matches.device) > 0
    totals = _ngram_counts(length, matches.size(-1)) + smoothing
    precisions = (matches + smoothing) / totals.clamp(min=1)
    brevity = (1 - reference_length / length.double().clamp(min=1)).clamp(max=0)
    return (precisions.log().mean(-1) + brevity).exp()


def _rouge(matches: Tensor, length: Tensor, reference_length: Tensor) -> Tensor:
    """The mean of the F1 scores of ROUGE-1 and ROUGE-2."""
    order = matches.size(-1)
    totals = _ngram_counts(length, order) + _ngram_counts(reference_length, order)
    return (2 * matches / totals.clamp(min=1)).mean(-1)


REWARDS = {"bleu": Reward(4, _bleu), "rouge": Reward(2, _rouge)}
RewardName: Any = ChoiceEnum(list(REWARDS))


def reward_option() -> Any:
    return option("bleu", "smoothed sentence BLEU, or the mean of ROUGE-1 and ROUGE-2, over tokens")


def words_of(tokens: Tensor, dictionary: Any) -> Tensor:
    """Tokens as rewards read them: without EOS and padding."""
    return tokens.masked_fill(tokens.eq(dictionary.eos()) | tokens.eq(dictionary.pad()), NO_WORD)


def _length(sentences: Tensor) -> Tensor:
    return sentences.ne(NO_WORD).sum(-1)


def _ngram_counts(length: Tensor, order: int) -> Tensor:
    return (length.unsqueeze(-1) - torch.arange(order, device=length.device)).clamp(min=0).double()


def _same_word(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(2).eq(b.unsqueeze(1)) & a.ne(NO_WORD).unsqueeze(2)


def _same_ngram(a: Tensor, b: Tensor, order: int) -> Iterator[Tensor]:
    """For n = 1 … order: [:, i, j] says whether the n-grams that start at a[i] and b[j] agree."""
    same = word = _same_word(a, b)
    for n in range(1, order + 1):
        yield same
        same = same[:, :-1, :-1] & word[:, n:, n:]


def _clipped_matches(hypotheses: Tensor, references: Tensor, order: int) -> Tensor:
    """(B, order). An n-gram matches if the reference has more of it than came before it."""
    own, other = (_same_ngram(hypotheses, side, order) for side in (hypotheses, references))
    matches = [(a.tril(-1).sum(2) < b.sum(2)).sum(1) for a, b in zip(own, other, strict=True)]
    return torch.stack(matches, -1)


def _continuation_counts(prefixes: Tensor, texts: Tensor, words: Tensor, order: int) -> Tensor:
    """(B, K, order): how often the n-gram that each word would complete occurs in the text."""
    prefixes, padded = (functional.pad(x, (order, 0), value=NO_WORD) for x in (prefixes, texts))
    # contexts[n][:, j]: whether the n words before texts[:, j] are the last n of the prefix.
    contexts = [torch.ones_like(texts, dtype=torch.bool)]
    for n in range(1, order):
        before = padded[:, order - n : -n]
        contexts.append(contexts[-1] & before.eq(prefixes[:, -n, None]) & before.ne(NO_WORD))
    return _same_word(words, texts).float() @ torch.stack(contexts, -1).float()
