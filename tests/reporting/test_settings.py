"""Settings that differ, decoding sweeps and ensembles, in the tables and in the verdict."""

import pytest

from fairseq_ot.reporting import settings, tables
from fairseq_ot.reporting.results import Comparison, Ensembles, Results, Row, Training
from fairseq_ot.reporting.verdict import verdict

WIN = "On test, ot beats the baseline, mle (21.00 BLEU)."


@pytest.fixture
def gain():
    results = Results([], baseline="mle", comparisons=[Comparison("ot", "test", {"bleu": 0.01})])
    own = {
        "mle": {"criterion": "ce"},
        "ot": {"criterion": "ot", "ot-weight": 0.5, "ot-center": False},
    }
    results.settings["models"] = []
    for gap, method in enumerate(own):
        for seed in (1, 2, 3):
            results.rows.append(Row(method, seed, "test", {"bleu": 19 + seed + gap}))
            results.trainings.append(Training(method, seed, 10, 100))
            train = {"seed": seed, "lr": 1, "max-tokens": 99} | own[method]
            model = {"method": method, "swept": {}, "seed": seed, "finetune_from": f"{seed}.pt"}
            decoding = {"beam": 5, "lenpen": 1, "max-tokens": 7}
            results.settings["models"].append(model | {"train": train, "decoding": decoding})
    return results


def change(results, part, **flags):
    for model in results.settings["models"][3:]:
        model[part] |= {name.replace("_", "-"): value for name, value in flags.items()}


def cells(table):
    return [[cell.text + cell.mark for cell in row] for row in table.rows]


def test_only_what_differs_is_shown_and_a_methods_own_flags_are_no_objection(gain):
    change(gain, "train", lr=1.0)
    change(gain, "decoding", max_tokens=8)
    del gain.settings["models"][0]  # so its first seed starts from another file than ot's
    assert cells(settings.settings_tables(gain)[0]) == [
        ["criterion", "ce", "ot"],
        ["max-tokens in decoding", "7", "8"],
        ["ot-weight", "–", "0.5"],
    ]
    assert verdict(gain)[0] == WIN


def test_a_gain_with_another_rate_or_beam_says_so(gain):
    change(gain, "train", lr=2, label_smoothing=0.1)
    change(gain, "decoding", beam=9)
    headline, finding = verdict(gain)
    assert headline == f"{WIN} ot also differs from the baseline in lr, label-smoothing and beam."
    assert "lr (2 against 1), label-smoothing (0.1 against unset)" in finding


def test_what_is_unknown_of_one_system_does_not_differ(gain):
    for model in gain.settings["models"][:3]:
        model["train"] = model["decoding"] = {}
    assert settings.settings_tables(gain) == [] and verdict(gain)[0] == WIN


def test_older_results_show_what_their_recipe_set(gain):
    gain.settings = {"train": {"lr": 5}, "method_flags": {"mle": {"lr": 1}}}
    (table,) = settings.settings_tables(gain)
    assert cells(table) == [["lr", "1", "5"]] and "only what the recipe set" in table.notes[0]
    assert verdict(gain)[0].endswith("in lr.")


def test_a_decoding_that_validation_chose_is_shown_and_wins_only_on_test(gain):
    change(gain, "decoding", lenpen=2)
    gain.settings["trials"] = {
        name: [{"flags": {"lenpen": n}, "valid": score} for n, score in enumerate(scores, 1)]
        for name, scores in {"mle": (9, 8), "ot": (7, 9)}.items()
    }
    assert [row[2] for row in cells(settings.trial_tables(gain)[0])] == [
        "9.00*",
        "8.00",
        "7.00",
        "9.00*",
    ]
    assert verdict(gain)[0] == WIN and "the lenpen that did best" in verdict(gain)[-1]
    for record in [*gain.rows, *gain.comparisons]:
        record.split = "valid"
    assert "does not settle it. The swept settings are both picked" in verdict(gain)[0]


def test_an_ensemble_adds_no_seed_and_is_named_if_it_reverses_the_gap(gain):
    rows = [Row("mle", 0, "test", {"bleu": 25}), Row("ot", 0, "test", {"bleu": 24})]
    members = {"mle": [1, 2, 3], "ot": [1, 2]}
    gain.ensembles = Ensembles(members, rows, [Comparison("ot", "test", {"bleu": 0.02})])
    headline, finding = verdict(gain)
    assert headline == f"{WIN} But the ensemble of ot is significantly behind the baseline's."
    assert "by 1.00 BLEU (p = 0.010, 3 seeds)" in finding
    assert "its 2 seeds and one of the baseline's 3, the gap is -1.00 (p = 0.020" in finding
    notes = tables.ensemble_tables(gain)[0].notes
    assert "differ in size" in notes[1] and "these ensembles alone" in notes[-1]
