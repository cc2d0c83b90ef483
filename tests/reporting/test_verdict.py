import pytest

from fairseq_ot.reporting.results import Comparison, Method, Results, Row, Training, Unseen
from fairseq_ot.reporting.verdict import verdict


def study(**methods):
    """Each method is its p-value and its BLEU by seed. The baseline, mle, has 20, 21 and 22."""
    results = Results([], baseline="mle")
    for name, (p, scores) in {"mle": (None, [20, 21, 22]), **methods}.items():
        for seed, bleu in enumerate(scores, 1):
            results.rows.append(Row(name, seed, "test", {"bleu": bleu}))
            results.trainings.append(Training(name, seed, 100 if name == "mle" else 110, 1000))
        if p is not None:
            results.comparisons.append(Comparison(name, "test", {"bleu": p}))
    return results


@pytest.fixture
def gain():
    return study(ot=(0.004, [22, 23.1, 23.9]))


UNSETTLED = (
    "On test, ot is ahead of the baseline, mle (21.00 BLEU), but this run does not settle it."
)


def test_it_says_what_won_by_how_much_how_surely_and_at_what_cost():
    results = study(bad=(0.001, [19, 20, 21]), same=(0.6, [20, 21, 22.3]), ot=(0.004, [22, 23, 24]))
    results.comparisons[1].thresholds = {"bleu": 0.43}
    time = " Training took 1.10× the wall-clock time of mle."
    assert verdict(results) == [
        "On test, ot beats the baseline, mle (21.00 BLEU).",
        "ot beats mle by 2.00 BLEU (p = 0.004, 3 seeds)." + time,
        "same cannot be told from mle: +0.10 BLEU (p = 0.600, 3 seeds). "
        "Only a gap over 0.43 would have counted." + time,
        "bad loses to mle by 1.00 BLEU (p = 0.001, 3 seeds)." + time,
    ]


def test_winners_are_named_best_first():
    headline = verdict(study(a=(0.01, [21, 22, 23]), b=(0.01, [22, 23, 24])))[0]
    assert headline == "On test, 2 methods beat the baseline, mle (21.00 BLEU): b and a."


def test_it_first_says_when_no_model_has_learned_the_task():
    results = study(ot=(0.007, [19.9]))
    for row in results.rows:
        row.scores["bleu"] /= 100
    warning, _, finding, _ = verdict(results)
    assert warning.startswith("Every system scores under 1 BLEU")
    assert finding.startswith("ot scores less than 0.01 BLEU below mle")
    results.rows[-1].scores["bleu"] = 1
    assert verdict(results)[0].startswith("On test")


def test_a_gain_after_fewer_updates_is_not_put_down_to_them(gain):
    for training in gain.trainings[3:]:
        training.updates = 800
    assert verdict(gain)[1].endswith("mle for 1,000, so the longer training is the one behind.")


def test_a_null_result_is_as_plain():
    headline = verdict(study(ot=(0.3, [21, 22, 22])))[0]
    assert headline == "On test, no method is shown to beat the baseline, mle (21.00 BLEU)."


def test_one_seed_settles_nothing_and_meets_only_the_baselines_same_seed():
    headline, finding, limits = verdict(study(ot=(0.001, [20.5])))
    assert headline == UNSETTLED
    assert finding.startswith("ot scores 0.50 BLEU above mle (p = 0.001, one seed).")
    assert "another seed may reverse it" in limits and "seeds differ" in limits


def test_other_seeds_than_the_baselines_are_not_tested():
    results = study(ot=(None, [23]))
    results.rows[-1].seed = 7
    assert "+2.00 BLEU against mle (not tested, no seed in common)" in verdict(results)[1]


def test_longer_training_is_no_win(gain):
    for run in gain.trainings[3:]:
        run.updates = 2000
    headline, finding = verdict(gain)
    assert headline == UNSETTLED and "2,000 updates and mle for 1,000" in finding


@pytest.mark.parametrize(("others", "doubted"), [(0.5, True), (0.001, False)])
def test_many_methods_are_corrected_for_by_holms_method(others, doubted):
    rest = dict.fromkeys("abc", (others, [21, 22, 23]))
    finding = verdict(study(ot=(0.03, [22, 23, 24]), **rest))[1]
    assert ("one of 4 methods could reach by luck" in finding) == doubted
    assert finding.startswith("ot beats") != doubted


def test_an_old_p_value_is_quoted_and_must_hold_when_doubled():
    results = study(ot=(0.03, [22, 23, 24]))
    assert verdict(results)[0] != UNSETTLED
    results.signatures["significance"] = "test:paired-bootstrap|resamples:2000|seed:12345"
    headline, finding, limits = verdict(results)
    assert headline == UNSETTLED and "p = 0.030" in finding and "paired bootstrap" in limits


@pytest.mark.parametrize(
    ("p", "ending"),
    [
        (0.01, " (p = 0.010, 3 seeds): 25% of the gain survives."),
        (0.2, ", which cannot be told from 0 (p = 0.200, 3 seeds)."),
        (None, " (p = 0.013 over 3 seeds; sentences not tested): 25% of the gain survives."),
    ],
)
def test_it_says_how_much_survives_the_control(p, ending):
    results = study(ot=(0.004, [22, 23.1, 23.9]), plain=(0.004, [21.5, 22.5, 23.5]))
    results.methods = {"ot": Method(control="plain")}
    if p:
        results.control_comparisons = [Comparison("ot", "test", {"bleu": p}, against="plain")]
    assert f"Against its control, plain, the gap is +0.50{ending}" in verdict(results)[1]


def test_a_gain_on_seen_sentences_alone_is_no_win(gain):
    for row in gain.rows:
        row.unseen = Unseen(60, 100, {"bleu": 10})
    gain.comparisons[0].unseen_p_values = {"bleu": 1}
    headline, finding, limits = verdict(gain)
    assert headline == UNSETTLED and "unseen sentences, the gap is +0.00 (p = 1.000" in finding
    assert limits == "40 of the 100 test sentences occur in the training text."


def test_other_test_sets_and_metrics_that_disagree_are_named(gain):
    for row in gain.rows:
        row.scores["chrf"] = 50 - row.scores["bleu"]
    gain.comparisons[0].p_values["chrf"] = 0.01
    for split, p in ("valid", 0.01), ("news", 0.01), ("talks", 0.4):
        gain.rows += [Row("mle", 1, split, {"bleu": 1}), Row("ot", 1, split, {"bleu": 2})]
        gain.comparisons.append(Comparison("ot", split, {"bleu": p}))
    assert (
        "holds on news; it is within chance on talks; it is reversed on chrF." in verdict(gain)[1]
    )


def test_the_chunked_losss_saving_is_not_taken_for_the_terms_cost(gain):
    for run in gain.trainings:
        run.cpu_seconds, run.chunked_loss = (50, False) if run.method == "mle" else (45, True)
    assert "0.90× the CPU time of mle, after a saving from the chunked loss" in verdict(gain)[1]
    for run in gain.trainings:
        run.chunked_loss = True
    assert verdict(gain)[1].endswith("0.90× the CPU time of mle.")


def test_times_that_vary_by_seed_are_given_as_a_range(gain):
    gain.trainings[0].seconds = 220
    assert "between 0.50× and 1.10× the wall-clock time" in verdict(gain)[1]


def test_the_runs_limits_are_part_of_it(gain):
    gain.smoke, gain.unofficial = True, ["a sample"]
    gain.trainings.append(Training("ot", 4, 5, 7, diverged_at=7))
    for record in [*gain.rows, *gain.comparisons]:
        record.split = "valid"
    notice, *_, limits = verdict(gain)
    assert notice.startswith("Smoke-size run")
    assert all(fact in limits for fact in ("ot seed 4", "No test set", "not the official corpus"))


def test_a_language_model_is_judged_at_the_temperature_that_validation_chose(language_model):
    assert verdict(language_model)[0].startswith("On test, mle scores 0.410 BLEU-5 F1.")


def test_a_baseline_without_scores_gives_no_comparison(gain):
    del gain.rows[:3]
    assert verdict(gain) == [
        "On test, ot scores 23.00 BLEU. There is no scored baseline to compare with."
    ]
