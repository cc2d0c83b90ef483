from itertools import islice
from statistics import fmean

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from fairseq_ot.corpora import read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.diversity import Diversity, measure_diversity


def texygen(samples, references=None):
    """Mean NLTK BLEU-2 to 5 against the references, or else against the other samples."""
    weights = [(1 / n,) * n for n in range(2, 6)]
    scores = [
        sentence_bleu(
            [line.split() for line in references or samples[:i] + samples[i + 1 :]],
            sample.split(),
            weights,
            SmoothingFunction().method1,
        )
        for i, sample in enumerate(samples)
    ]
    return {n: fmean(each) for n, each in enumerate(zip(*scores, strict=True), 2)}


def assert_equals_nltk(samples, references):
    result = measure_diversity(samples, references)
    assert result.bleu == pytest.approx(texygen(samples, references), abs=1e-12)
    assert result.self_bleu == pytest.approx(texygen(samples), abs=1e-12)


# Few words make repeats, ties and duplicates common.
sentences = st.lists(st.sampled_from("abc"), max_size=8).map(" ".join)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(sentences, min_size=2, max_size=6), st.lists(sentences, max_size=5).filter(any))
@example(["", ""], ["a"])
@example(["x y", "a"], ["b"])
@example(["a a a", "a a a", "a a"], ["a a", "a a a a"])
def test_equals_nltk_on_awkward_sets(samples, references):
    assert_equals_nltk(samples, references)


@pytest.mark.slow
def test_equals_nltk_on_news(corpora):
    folder = corpora / "emnlp2017_news"
    samples = list(islice(read_lines(folder / "train_sample.txt.gz"), 50))
    assert_equals_nltk(samples, list(islice(read_lines(folder / "test_emnlp.txt.gz"), 70)))


def test_f1_is_equation_12():
    result = Diversity({2: 0.6, 3: 0.0}, {2: 0.7, 3: 1.0}, "")
    assert result.bleu_f1 == pytest.approx({2: 0.4, 3: 0})
    assert result.scores["self_bleu_2"] == 0.7


@pytest.mark.parametrize(
    ("samples", "references", "order", "message"),
    [
        (["a"], ["a"], 5, "two samples"),
        (["a", "b"], [], 5, "references are empty"),
        (["a", "b"], ["a"], 1, "from 2 to 9"),
        (["a", "b"], ["a"], 10, "from 2 to 9"),
    ],
)
def test_what_cannot_be_scored_is_refused(samples, references, order, message):
    with pytest.raises(UserError, match=message):
        measure_diversity(samples, references, order)
