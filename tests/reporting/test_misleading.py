"""Runs whose headline could mislead. `q` is the share of words that a model gets right."""

import random

import pytest

from fairseq_ot.evaluation import significance
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.reporting import tables
from fairseq_ot.reporting.results import Comparison, Method, Results, Row, Training
from fairseq_ot.reporting.scoring import Output, Split, add_scores
from fairseq_ot.reporting.verdict import verdict

REFERENCES = [[f"w{line}x{word}" for word in range(12)] for line in range(40)]
SEEDS = (1, 2, 3)


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(significance, "TRIALS", 500)


def run(systems, splits=("valid", "test"), metrics=("bleu",), **fields):
    """`systems` are (method, swept, q or {split: q})."""
    rng, results = random.Random(0), Results([], baseline="mle", **fields)
    references = list(map(" ".join, REFERENCES))

    def lines(q):
        return [" ".join(w if rng.random() < q else "x" for w in line) for line in REFERENCES]

    for split in splits:
        outputs = [
            Output(method, seed, lines(q[split] if isinstance(q, dict) else q), swept)
            for method, swept, q in systems
            for seed in SEEDS
        ]
        add_scores(results, Split(split, references, references), outputs, ScoreOptions(metrics))
    results.trainings = [Training(m, s, 100, 1000, swept=w) for m, w, _ in systems for s in SEEDS]
    return results


def diverge(results, method, seeds):
    results.rows = [r for r in results.rows if not (r.method == method and r.seed in seeds)]
    for training in results.trainings:
        if training.method == method and training.seed in seeds:
            training.diverged_at = 100
    return results


WORSE_AT_EVERY_RATE = [
    ("mle", {"lr": 0.0001}, 0.3),
    ("mle", {"lr": 0.003}, 0.95),
    ("ot", {"lr": 0.0001}, 0.2),
    ("ot", {"lr": 0.003}, 0.7),
]
GAIN = [("mle", {}, 0.5), ("ot", {}, 0.9)]


@pytest.mark.parametrize("splits", [("valid", "test"), ("test", "valid"), ("test",)])
def test_the_baseline_is_tuned_too(splits):
    results = run(WORSE_AT_EVERY_RATE, splits)
    headline, finding, *_, limits = verdict(results)
    assert headline.startswith("On test, no method is shown to beat the baseline, mle (lr 0.003)")
    assert finding.startswith("ot (lr 0.003) loses to mle (lr 0.003)")
    assert ("Validation chose mle (lr 0.003) and ot (lr 0.003)" in limits) == ("valid" in splits)
    assert ("no setting of mle and ot could be chosen" in limits) == ("valid" not in splits)
    assert tables.score_tables(results)[0].rows[3][-1].mark.endswith("↓")


def test_a_stored_p_value_is_not_moved_to_another_baseline():
    """Releases up to 0.2 tested every system against the baseline's first setting."""
    levels = [("mle", {"lr": 1}, 10), ("mle", {"lr": 2}, 20), ("ot", {}, 20.1)]
    rows = [
        Row(method, seed, split, {"bleu": level + seed}, swept)
        for split in ("valid", "test")
        for method, swept, level in levels
        for seed in SEEDS
    ]
    results = Results(rows, baseline="mle", comparisons=[Comparison("ot", "test", {"bleu": 1e-4})])
    headline, finding, _ = verdict(results)
    assert "mle (lr 2)" in headline and "does not settle it" in headline
    assert "sentences not tested" in finding


def test_the_headline_is_about_the_setting_that_validation_chose():
    weights = {0.1: {"valid": 0.9, "test": 0.4}, 1: {"valid": 0.3, "test": 0.9}}
    results = run([("mle", {}, 0.5), *(("ot", {"w": w}, q) for w, q in weights.items())])
    headline, finding, _ = verdict(results)
    assert headline.startswith("On test, no method is shown to beat")
    assert finding.startswith("ot (w 0.1)") and "(w 1)" not in " ".join(verdict(results))
    assert "Validation chose ot (w 0.1)." in tables.score_tables(results)[0].notes


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_setting_does_not_win_on_the_set_that_picked_it(split):
    results = run([("mle", {}, 0.5), ("ot", {"w": 1}, 0.4), ("ot", {"w": 2}, 0.9)], [split])
    headline = verdict(results)[0]
    assert "does not settle it" in headline and f"picked and judged on {split}" in headline


def test_the_control_is_tuned_too_and_named_if_it_does_better():
    systems = [("mle", {}, 0.3), ("ot", {"w": 1}, 0.7), ("ot", {"w": 2}, 0.4)]
    systems += [("plain", {"w": 1}, 0.4), ("plain", {"w": 2}, 0.95)]
    headline = verdict(run(systems, methods={"ot": Method(control="plain")}))[0]
    assert headline.endswith("ot (w 1) is behind its control, plain (w 2).")


@pytest.mark.parametrize("other", ["devtest", "flores", "valid"])
def test_a_split_that_reverses_the_gap_is_in_the_headline(other):
    results = run([("mle", {}, 0.6), ("ot", {}, {"test": 0.9, other: 0.3})], [other, "test"])
    headline, finding = verdict(results)
    assert headline.endswith(f"But on {other}, ot is significantly behind the baseline.")
    assert f"is reversed on {other}" in finding


def test_tuning_is_judged_on_valid_unless_the_recipe_asks_for_a_further_set():
    results = run([("mle", {}, 0.6), ("ot", {}, {"valid": 0.3, "news": 0.9})], ["valid", "news"])
    headline, _, limits = verdict(results)
    assert headline.startswith("On valid, no method") and "on news, ot is" in headline
    assert "No test set was scored" not in limits
    results.settings["splits"] = ["valid", "news"]
    assert verdict(results)[0].startswith("On news, ot beats")


@pytest.mark.parametrize(
    ("method", "seeds", "start", "end"),
    [
        ("ot", [3], "On test, ot is ahead of", "ot diverged on 1 of its 3 seeds"),
        ("mle", [3], "On test, ot beats", "mle diverged on 1 of its 3 seeds"),
        ("ot", SEEDS, "On test, mle scores", "ot diverged on every seed"),
    ],
)
def test_diverged_seeds_are_in_the_headline(method, seeds, start, end):
    headline = verdict(diverge(run(GAIN, ["test"]), method, seeds))[0]
    assert headline.startswith(start) and end in headline


def test_a_run_with_nothing_left_says_why():
    results = diverge(diverge(run(GAIN, ["test"]), "ot", SEEDS), "mle", SEEDS)
    assert verdict(results)[0].startswith("No model has scores. mle diverged on every seed")


def test_the_first_metric_asked_for_decides():
    assert "chrF)" in verdict(run(GAIN, ["test"], ["chrf", "bleu"]))[0]


def test_copies_of_one_output_are_one_seed():
    references = list(map(" ".join, REFERENCES))
    texts = {"mle": [line[:30] for line in references], "ot": references}
    outputs = [Output(method, seed, lines) for method, lines in texts.items() for seed in SEEDS]
    results = Results([], baseline="mle")
    add_scores(results, Split("test", references, references), outputs, ScoreOptions(["bleu"]))
    headline = verdict(results)[0]
    assert "does not settle it" in headline and "ot and mle wrote the same text" in headline


def test_unfinished_models_and_failed_metrics_are_named():
    results = run(GAIN, ["test"])
    results.failures = ["the metric rouge is left out: broken"]
    results.warnings = ["not finished yet, and so left out: ot seed 4", "b", "c", "d"]
    limits = verdict(results)[-1]
    assert all(fact in limits for fact in ("rouge is left out", "ot seed 4", "2 more"))


def test_a_language_model_without_validation(language_model):
    language_model.rows = [row for row in language_model.rows if row.split == "test"]
    assert verdict(language_model)[0].startswith("No temperature can be chosen")
    language_model.rows = [row for row in language_model.rows if row.inverse_temperature == 1]
    assert verdict(language_model) == [
        "On test, mle scores 0.310 BLEU-5 F1. There is no other method to compare with."
    ]
