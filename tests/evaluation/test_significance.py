import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from scipy.stats import ttest_rel

from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import paired_bootstrap, significance
from fairseq_ot.evaluation.statistics import Statistics, SystemScores


def system(sentence_scores):
    return SystemScores({"mean": Statistics.of_mean(np.asarray(sentence_scores, dtype=float))})


@pytest.mark.parametrize("share", [0.28, 0.3, 0.33])
def test_p_values_are_sacrebleus(share, references, noisy_copy, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    texts = {"baseline": noisy_copy(references, 0.3, 1), "other": noisy_copy(references, share, 2)}
    metrics = {"BLEU": BLEU(), "chrF2": CHRF()}
    _, theirs = PairedTest(list(texts.items()), metrics, [references], "bs", n_samples=2000)()

    baseline, other = map(Scorer([references], ScoreOptions()).score, texts.values())
    expected = {"bleu": theirs["BLEU"][1].p_value, "chrf": theirs["chrF2"][1].p_value}
    # sacreBLEU sums in float32, which can move one resample across the line.
    assert paired_bootstrap([other], [baseline]) == pytest.approx(expected, abs=1.1 / 2001)


def test_identical_outputs_are_never_significant(references, noisy_copy):
    scorer = Scorer([references[:20]], ScoreOptions(["bleu", "chrf", "rouge"]))
    a, b, c = (scorer.score(noisy_copy(references[:20], 0.3, seed)) for seed in range(3))
    assert list(paired_bootstrap([a], [a]).values()) == [1] * 5
    assert list(paired_bootstrap([a, b, c], [c, a, b]).values()) == [1] * 5


def test_one_sentence_proves_nothing():
    assert paired_bootstrap([system([90])], [system([10])]) == {"mean": 1}


def test_seeds_are_averaged_on_shared_resamples():
    scores = np.random.default_rng(0).uniform(0, 100, size=(5, 300))
    draws = np.random.default_rng(12345).choice(300, size=(2000, 300))
    gain = scores[:3].mean(axis=0) - scores[3:].mean(axis=0)
    gaps = np.abs(gain[draws].mean(axis=1))
    expected = (1 + np.sum(gaps - gaps.mean() > abs(gain.mean()))) / 2001

    ours, theirs = list(map(system, scores[:3])), list(map(system, scores[3:]))
    assert paired_bootstrap(ours, theirs) == paired_bootstrap(theirs, ours) == {"mean": expected}


def test_p_is_the_one_sided_normal_tail():
    """The docs say so: a gap of 1.645 standard errors, in either direction, gets p near 0.05."""
    noise = np.random.default_rng(1).normal(size=1000)
    gain = (noise - noise.mean()) / noise.std() + 1.645 / np.sqrt(1000)
    p = paired_bootstrap([system(gain)], [system(np.zeros(1000))])["mean"]
    assert p == pytest.approx(0.05, abs=0.015)


def seeds(generator, levels):
    """One system of 100 sentences for each level."""
    return [system(level + generator.normal(size=100)) for level in levels]


def test_a_gap_within_the_spread_of_the_seeds_gets_students_p():
    generator = np.random.default_rng(0)
    ours, theirs = seeds(generator, [36, 39, 35]), seeds(generator, [35, 35, 36])
    means = ([run.scores["mean"] for run in side] for side in (ours, theirs))
    assert paired_bootstrap(ours, theirs)["mean"] < 0.001
    assert significance(ours, theirs)["mean"] == pytest.approx(ttest_rel(*means).pvalue)


def test_a_gap_that_every_seed_shares_gets_the_bootstraps_p():
    gain = np.random.default_rng(0).integers(-4, 5, size=64)
    ours, theirs = ([system(level + side * gain) for level in (30, 35, 40)] for side in (1, 0))
    for count in (1, 3):
        pair = ours[:count], theirs[:count]
        assert 0.01 < significance(*pair)["mean"] == paired_bootstrap(*pair)["mean"] < 1
    assert significance(theirs, theirs) == {"mean": 1}


def test_seed_noise_alone_is_seldom_marked_and_a_real_gain_mostly_is(monkeypatch):
    monkeypatch.setattr("fairseq_ot.evaluation.significance.RESAMPLES", 100)
    generator = np.random.default_rng(0)

    def marked(test, gain):
        levels = generator.normal(0, 0.5, size=(200, 2, 3))
        trials = ((seeds(generator, a + gain), seeds(generator, b)) for a, b in levels)
        return np.mean([test(*trial)["mean"] < 0.05 for trial in trials])

    assert marked(paired_bootstrap, 0) > 0.5
    assert marked(significance, 0) < 0.09
    assert marked(significance, 3) > 0.8
