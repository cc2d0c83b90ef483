import pytest
from sacrebleu import corpus_bleu

from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.reporting import tables
from fairseq_ot.reporting.results import Method, Results
from fairseq_ot.reporting.scoring import Output, Split, add_scores

REFERENCES = [f"this is line {number} of the test set" for number in range(20)]
POOR = [line.replace("of the", "in a") for line in REFERENCES]
# Perfect on the first half, as a model is on what it was trained on.
BY_HEART = REFERENCES[:10] + POOR[10:]


def scored(outputs, unseen=None, **methods):
    results = Results([], baseline="mle", methods=methods)
    split = Split("test", REFERENCES, REFERENCES, unseen)
    return results, add_scores(results, split, outputs, ScoreOptions(["bleu"]))


def bleu(lines, start=0):
    return corpus_bleu(lines[start:], [REFERENCES[start:]]).score


def test_the_unseen_part_is_scored_and_tested_beside_the_whole():
    outputs = [Output("mle", 1, POOR), Output("ot", 1, BY_HEART)]
    results, _ = scored(outputs, unseen=[False] * 10 + [True] * 10)
    rows = [[cell.text + cell.mark for cell in row] for row in tables.score_tables(results)[0].rows]
    assert rows == [
        ["test, all 20", "mle", f"{bleu(POOR):.2f}"],
        ["test, all 20", "ot", f"{bleu(BY_HEART):.2f}‡"],
        ["test, 10 unseen", "mle", f"{bleu(POOR, 10):.2f}"],
        ["test, 10 unseen", "ot", f"{bleu(POOR, 10):.2f}"],
    ]


@pytest.mark.parametrize(
    ("unseen", "label"),
    [(None, "test"), ([True] * 20, "test"), ([False] * 20, "test, all seen in training")],
)
def test_a_split_that_is_all_of_one_kind_has_one_score(unseen, label):
    results, _ = scored([Output("mle", 1, POOR), Output("ot", 1, BY_HEART)], unseen)
    assert [row[0].text for row in tables.score_tables(results)[0].rows] == [label, label]


def test_a_method_meets_its_control_at_the_same_swept_value_and_seed():
    outputs = [Output("mle", seed, POOR) for seed in (1, 2)]
    for weight, lines in (1, BY_HEART), (2, REFERENCES):
        outputs += [
            Output("plain", 2, lines, {"w": weight}),
            Output("ot", 2, BY_HEART, {"w": weight}),
        ]
    results, examples = scored(outputs, ot=Method(control="plain"))
    assert len(results.comparisons) == 4 and {example.seed for example in examples} == {2}
    assert [
        (c.swept, c.against, c.p_values["bleu"] < 0.01) for c in results.control_comparisons
    ] == [
        ({"w": 1}, "plain (w 1)", False),
        ({"w": 2}, "plain (w 2)", True),
    ]
    row = tables.difference_tables(results)[1].rows[0]
    assert [cell.text for cell in row] == ["test", "ot (w 1)", "plain (w 1)", "+0.00 (p = 1.000)"]


def test_the_output_with_its_repeats_gets_a_bleu_too():
    stutters = [line.replace("the", "the the") for line in REFERENCES]
    results, _ = scored([Output("mle", 1, REFERENCES, with_repeats=stutters)])
    assert results.rows[0].decoding.bleu_with_repeats == pytest.approx(bleu(stutters))
    assert "significance" not in results.signatures
