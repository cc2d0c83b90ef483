"""Sentence rewards as sacreBLEU and rouge-score compute them."""

from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU

_BLEU = BLEU(tokenize="none", smooth_method="add-k", effective_order=True)
_ROUGE = RougeScorer(["rouge1", "rouge2"])


def reward(name, hypothesis, reference):
    """Of two lists of token ids."""
    hypothesis, reference = (" ".join(map(str, side)) for side in (hypothesis, reference))
    if name == "bleu":
        return _BLEU.sentence_score(hypothesis, [reference]).score / 100
    return sum(score.fmeasure for score in _ROUGE.score(reference, hypothesis).values()) / 2
