import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.inputs import line_up, sentence_set


@pytest.mark.parametrize(
    ("hypotheses", "references", "size"),
    [
        (["a", "", "c", "", " "], ["a", "b", "c"], 3),
        (["a", "b"], ["a", "b", ""], 2),
        (["a", "b", ""], ["a", "b", ""], 2),
        (["a", ""], ["a", "b"], 2),
        (["a", "b"], ["a", ""], 2),
    ],
)
def test_only_blank_lines_past_the_end_are_dropped(hypotheses, references, size):
    texts = line_up({"ref": references, "hyp": hypotheses}, ["ref"])
    assert texts == {"ref": references[:size], "hyp": hypotheses[:size]}


@pytest.mark.parametrize(
    ("hypotheses", "references", "message"),
    [
        (["a"], ["a", "b", ""], "hyp has 1 sentences, but ref has 2"),
        (["a", "", "b"], ["a", "b"], "hyp has 3 sentences, but ref has 2"),
        ([], ["a"], "hyp has 0 sentences"),
        (["a"], [""], "ref is empty"),
        (["a"], ["H-0\t-1.0\ta"], "give the raw reference"),
        (["H-0\t-1.0\ta"], ["a", "b"], "hyp has 1 sentences"),
    ],
)
def test_files_that_do_not_line_up_are_named(hypotheses, references, message):
    with pytest.raises(UserError, match=message):
        line_up({"ref": references, "hyp": hypotheses}, ["ref"])


def test_a_set_keeps_inner_blank_lines_and_may_be_a_log():
    assert sentence_set(["", "a", "", "b", " "], "f") == ["a", "", "b"]
    assert sentence_set(["log", "H-1\t-1\tb", "H-0\t-1\ta"], "f") == ["a", "b"]
