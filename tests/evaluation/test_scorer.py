import tracemalloc

import pytest
from sacrebleu.metrics import BLEU, CHRF

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation import overlap
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer


@pytest.mark.parametrize(
    ("options", "bleu", "chrf"),
    [
        (ScoreOptions(), BLEU(), CHRF()),
        (ScoreOptions(lowercase=True), BLEU(lowercase=True), CHRF(lowercase=True)),
        (ScoreOptions(tokenize="none", language="zh"), BLEU(tokenize="none"), CHRF()),
        (ScoreOptions(language="zh-CN"), BLEU(tokenize="zh"), CHRF()),
    ],
)
def test_scores_and_signatures_are_sacrebleus(options, bleu, chrf, references, noisy_copy):
    streams = [
        [f"{line}, 你好世界." for line in references[:30]],
        noisy_copy(references[:30], 0.2, 1),
    ]
    hypotheses = ["", *(f"{s.capitalize()}, 你好." for s in noisy_copy(references[1:30], 0.3, 2))]
    scorer = Scorer(streams, options)

    assert scorer.score(hypotheses).scores == pytest.approx(
        {
            "bleu": bleu.corpus_score(hypotheses, streams).score,
            "chrf": chrf.corpus_score(hypotheses, streams).score,
        }
    )
    assert scorer.signatures == {
        "bleu": str(bleu.get_signature()),
        "chrf": str(chrf.get_signature()),
    }


def test_a_system_that_wrote_nothing_scores_zero():
    scorer = Scorer([["a b", "c"]], ScoreOptions(["bleu", "chrf", "rouge"]))
    assert list(scorer.score(["", ""]).scores.values()) == [0] * 5


@pytest.mark.parametrize(
    ("streams", "hypotheses", "message"),
    [
        ([["a", "b"]], ["a"], "1 hypotheses for 2 references"),
        ([["a", "b"], ["a"]], ["a"], "unequal line counts"),
        ([[" "]], ["a"], "empty"),
    ],
)
def test_nothing_is_truncated_to_fit(streams, hypotheses, message):
    with pytest.raises(UserError, match=message):
        Scorer(streams, ScoreOptions()).score(hypotheses)


@pytest.mark.parametrize(
    "options",
    [{"metrics": ["meteor"]}, {"metrics": []}, {"tokenize": "x"}, {"language": "English"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UserError):
        ScoreOptions(**options)


def test_a_missing_mecab_names_the_package(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
        Scorer([["猫"]], ScoreOptions(language="ja"))


def test_blocks_change_no_score_and_bound_the_memory(references, noisy_copy, monkeypatch):
    streams = [references[:100], noisy_copy(references[:100], 0.2, 1)]
    systems = [noisy_copy(references[:100], 0.3, seed) for seed in (2, 3)]
    expected = [CHRF().corpus_score(lines, streams).score for lines in systems]
    peaks = []
    for size in (10**9, 300):
        monkeypatch.setattr(overlap, "_BLOCK_CHARACTERS", size)
        tracemalloc.start()
        scored = Scorer(streams, ScoreOptions(["chrf"])).score_all(systems)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [each.scores["chrf"] for each in scored] == pytest.approx(expected)
    assert peaks[1] < peaks[0] / 5
