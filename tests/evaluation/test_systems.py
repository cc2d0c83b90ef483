import pytest
from rouge_score.rouge_scorer import RougeScorer

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation import overlap
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.systems import check_scorers, score_systems

ROUGE = ScoreOptions(["rouge"])
SENTENCES = ["The bridge opened on Monday .", "Buses will use it first .", "Cyclists must wait ."]


@pytest.mark.parametrize("form", ["{}<n>{}<n>{}", "{} <q> {} <q> {}", "<t> {} </t> <t> {} </t> {}"])
def test_marked_sentences_are_rouge_scores_lines(form):
    output = ["Cyclists wait for buses .", SENTENCES[1], "A bridge opened ."]
    result = score_systems(
        {"hyp": [form.format(*output)]}, {"ref": [form.format(*SENTENCES)]}, ROUGE
    )
    oracle = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
    expected = oracle.score("\n".join(SENTENCES), "\n".join(output))
    assert result.systems["hyp"].scores == pytest.approx(
        {name: 100 * score.fmeasure for name, score in expected.items()}
    )
    assert result.warnings == []


def test_rouge_lsum_is_left_out_unless_every_text_marks_its_sentences():
    systems = {"marked": ["<n>".join(SENTENCES[::-1])], "plain": [" ".join(SENTENCES[::-1])]}
    options = ScoreOptions(["bleu", "chrf", "rouge"])
    result = score_systems(systems, {"ref": ["<n>".join(SENTENCES)]}, options)
    marked, plain = (each.scores for each in result.systems.values())
    assert marked == plain and "rougeLsum" not in marked
    assert result.signatures["bleu"].endswith("|marks:removed")
    (warning,) = result.warnings
    assert "ROUGE-Lsum is left out: plain has no marks" in warning


def test_a_metric_that_fails_need_not_cost_the_others(monkeypatch):
    def broken(references, options):
        raise RuntimeError("out of memory\nand more")

    monkeypatch.setattr(overlap, "chrf", broken)
    arguments = {"hyp": SENTENCES}, {"ref": SENTENCES}
    result = score_systems(*arguments, ScoreOptions(), keep_going=True)
    assert result.systems["hyp"].scores == pytest.approx({"bleu": 100})
    assert list(result.signatures) == ["bleu"] and "out of memory)" in result.failures[0]
    with pytest.raises(UserError, match="chrf failed"):
        score_systems(*arguments, ScoreOptions())
    with pytest.raises(UserError, match="chrf failed"):
        score_systems(*arguments, ScoreOptions(["chrf"]), keep_going=True)
    with pytest.raises(UserError, match="chrf failed"):
        check_scorers(ScoreOptions())
