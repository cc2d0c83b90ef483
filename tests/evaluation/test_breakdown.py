from itertools import pairwise

import pytest
import sacrebleu

from fairseq_ot.evaluation.breakdown import bleu_by_length, most_different
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer


@pytest.mark.parametrize("size", [1, 30, 200])
def test_bins_cover_the_test_set_and_hold_its_bleu(size, references, noisy_copy):
    references = references[:size]
    sources = ["", *references[:-1]]
    hypotheses = noisy_copy(references, 0.3, 0)
    bins = bleu_by_length(Scorer([references], ScoreOptions(["bleu"])).score(hypotheses), sources)

    assert sum(each.sentences for each in bins) == size
    assert all(a.longest + 1 == b.shortest for a, b in pairwise(bins))
    assert len(bins) == 1 if size < 40 else len(bins) > 3
    for each in bins:
        inside = [
            i for i in range(size) if each.shortest <= len(sources[i].split()) <= each.longest
        ]
        oracle = sacrebleu.corpus_bleu(
            [hypotheses[i] for i in inside], [[references[i] for i in inside]]
        )
        assert each.sentences == len(inside) >= min(size, 20)
        assert each.bleu == pytest.approx(oracle.score)


def test_no_bins_without_bleu():
    assert bleu_by_length(Scorer([["a"]], ScoreOptions(["chrf"])).score(["a"]), ["a"]) == []


def test_no_bins_where_spaces_do_not_count_words():
    scores = Scorer([["a"]], ScoreOptions(["bleu"])).score(["a"])
    assert bleu_by_length(scores, ["小猫今天在花园里晒太阳。"]) == []


def test_differences_are_the_largest_gains_then_losses():
    right, close, wrong = "a red fox runs", "a red fox sits", "zzz"
    scorer = Scorer([[right] * 5], ScoreOptions())
    ours = scorer.score([right, right, wrong, right, close])
    theirs = scorer.score([close, right, right, wrong, right])

    assert [each.index for each in most_different(ours, theirs)] == [3, 0, 2, 4]
    gain, loss = most_different(ours, theirs, count=1)
    assert (gain.metric, gain.score, gain.baseline_score, loss.index) == ("chrf", 100, 0, 2)
    assert most_different(ours, ours) == []
