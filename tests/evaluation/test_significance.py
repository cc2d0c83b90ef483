import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from scipy.stats import permutation_test, ttest_rel

from fairseq_ot.evaluation import significance as module
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import randomization, significance
from fairseq_ot.evaluation.statistics import Statistics, SystemScores


def system(sentence_scores):
    return SystemScores({"mean": Statistics.of_mean(np.asarray(sentence_scores, dtype=float))})


def p_values(outcomes):
    return {name: outcome.p for name, outcome in outcomes.items()}


@pytest.mark.slow
@pytest.mark.parametrize("block", [1 << 20, 1000])
def test_p_values_are_sacrebleus(block, references, noisy_copy, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    monkeypatch.setattr(module, "_DRAWS_PER_BLOCK", block)
    references = references[:77]
    texts = {"baseline": noisy_copy(references, 0.3, 1), "other": noisy_copy(references, 0.3, 2)}
    metrics = {"BLEU": BLEU(), "chrF2": CHRF()}
    _, theirs = PairedTest(list(texts.items()), metrics, [references], "ar")()

    baseline, other = map(Scorer([references], ScoreOptions()).score, texts.values())
    expected = {"bleu": theirs["BLEU"][1].p_value, "chrf": theirs["chrF2"][1].p_value}
    # One of the 10,000 trials moves nothing for chrF: a tie, which only we count.
    expected["chrf"] += 1 / 10_001
    assert p_values(significance([other], [baseline])) == pytest.approx(expected, abs=1e-12)


SENTENCE = st.lists(st.sampled_from(["a", "b", "cc"]), max_size=7).map(" ".join)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=4))
def test_scores_of_many_sums_at_once_are_sacrebleus(pairs):
    outputs, references = zip(*pairs, ("", "a"), strict=True)
    for metric in Scorer([references], ScoreOptions()).score(outputs).statistics.values():
        sums = metric.values.cumsum(axis=0)
        assert metric.score_each(sums) == pytest.approx(list(map(metric.combine, sums.tolist())))


def test_identical_outputs_are_never_significant(references, noisy_copy):
    scorer = Scorer([references[:20]], ScoreOptions())
    a, b, c = (scorer.score(noisy_copy(references[:20], 0.3, seed)) for seed in range(3))
    for sides in ([a], [a]), ([a, b, c], [c, a, b]):
        assert p_values(significance(*sides)) == {"bleu": 1, "chrf": 1}


@pytest.mark.parametrize("better", [1, 3, 6])
def test_a_few_better_sentences_get_the_sign_tests_p(better):
    ours = system([90] * better + [10] * 20)
    outcome = significance([ours], [system([10] * (better + 20))])["mean"]
    assert outcome.p == pytest.approx(2 * 0.5**better, abs=0.01)


def test_a_sentence_is_swapped_in_all_seeds_together():
    scores = np.random.default_rng(0).uniform(0, 100, size=(2, 3, 10))
    exact = permutation_test(
        scores.mean(axis=1), lambda a, b, axis: (a - b).mean(axis), permutation_type="samples"
    )
    ours, theirs = (list(map(system, side)) for side in scores)
    assert randomization(ours, theirs)["mean"].p == pytest.approx(exact.pvalue, abs=0.02)


def test_a_gap_of_two_standard_errors_is_on_the_threshold():
    noise = np.random.default_rng(1).normal(size=400)
    gain = (noise - noise.mean()) / noise.std() + 1.96 / 20
    outcome = significance([system(gain)], [system(np.zeros(400))])["mean"]
    assert outcome == pytest.approx((0.05, 1.96 / 20), abs=0.006)


def test_a_gap_within_the_spread_of_the_seeds_gets_students_test():
    generator = np.random.default_rng(0)
    ours, theirs = (
        [system(level + generator.normal(size=100)) for level in levels]
        for levels in ([36, 39, 35], [35, 35, 36])
    )
    student = ttest_rel(*([run.scores["mean"] for run in side] for side in (ours, theirs)))
    low, high = student.confidence_interval()
    assert randomization(ours, theirs)["mean"].p < 0.001
    assert significance(ours, theirs)["mean"] == pytest.approx((student.pvalue, (high - low) / 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "seed_noise", "method_noise", "gain", "least", "most"),
    [
        (1, 0, 0, 0, 0.03, 0.07),
        (3, 1, 0, 0, 0.03, 0.07),
        (3, 0, 5, 0, 0.03, 0.07),
        (3, 0.5, 0, 3, 0.8, 1),
    ],
    ids=["equal outputs", "seeds differ", "methods differ by sentence", "a real gain"],
)
def test_equal_methods_are_marked_one_time_in_twenty(
    seeds, seed_noise, method_noise, gain, least, most, monkeypatch
):
    monkeypatch.setattr(module, "TRIALS", 199)
    normal = np.random.default_rng(0).normal

    def method(level):
        shared = level + method_noise * normal(size=100)
        return [system(shared + seed_noise * normal() + normal(size=100)) for _ in range(seeds)]

    marks = [significance(method(gain), method(0))["mean"].p < 0.05 for _ in range(800)]
    assert least <= np.mean(marks) <= most
