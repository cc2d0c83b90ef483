import pytest

from fairseq_ot.reporting import figures
from fairseq_ot.reporting.results import Curve


@pytest.fixture(autouse=True)
def unrendered(monkeypatch):
    """Have the plotting functions return their axes."""
    monkeypatch.setattr(figures, "finish", lambda axes, name, caption: axes)


def lines(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.get_lines()}


def test_every_seed_has_a_validation_curve(translation):
    (axes,) = figures.validation_curves(translation)
    assert len(axes.get_lines()) == 8
    assert lines(axes)["mle"] == [[100, 6], [200, 4], [300, 100 / 32]]


def test_long_curves_get_a_close_up_of_their_end(translation):
    for run in translation.trainings:
        run.curves = {"bleu": Curve([1, 2, 3, 4, 5, 6], [0, 9, 20, 30, 31, 32])}
    _, close_up = figures.validation_curves(translation)
    assert lines(close_up)["mle"] == [[4, 30], [5, 31], [6, 32]]


def test_bleu_comes_first_and_by_time_too(translation):
    for run in translation.trainings:
        run.curves["bleu"] = Curve([1, 2], [10, 20], seconds=[60, 180])
    by_update, by_time, loss = figures.validation_curves(translation)
    assert (lines(by_update)["mle"], lines(by_time)["mle"]) == (
        [[1, 10], [2, 20]],
        [[1, 10], [3, 20]],
    )
    assert loss.get_ylabel() == "Validation NLL"


def test_a_loss_that_shows_a_winner_as_worse_is_not_drawn(translation):
    for run in translation.trainings[4:6]:
        run.curves["nll_loss"].values[-1] = 9
    assert list(figures.validation_curves(translation)) == []
    assert figures.why_loss_misleads(translation) == "it ranks sfot-c and mle against their BLEU"


def test_a_loss_that_a_method_does_not_minimise_is_not_drawn(translation):
    translation.settings["method_flags"] = {"raml": {"criterion": "order_agnostic"}}
    assert list(figures.validation_curves(translation)) == []


def test_bleu_by_length_is_the_mean_over_seeds(translation):
    (axes,) = figures.bleu_by_length(translation)
    assert lines(axes)["mle"] == [[0, 33], [1, 28]]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["1–10\n(40)", "11–35\n(60)"]


def test_a_sweep_is_sorted_and_drawn_with_the_baseline_and_the_paper(sweep):
    (axes,) = figures.parameter_sweeps(sweep)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0.001", "0.1", "1"]
    assert lines(axes) == {
        "mle": [[0, 30], [1, 30]],
        "sd": [[0, 30.2], [1, 31.5], [2, 29]],
        "sd, paper": [[1, 35.59], [2, 34.92]],
    }
    sweep.smoke = True
    assert list(lines(next(figures.parameter_sweeps(sweep)))) == ["mle", "sd"]


def test_the_temperature_sweep_has_f1_and_the_trade_off(language_model):
    _, f1, *_, fourth, fifth = figures.temperature_sweeps(language_model)
    assert lines(f1) == {"mle": [[1, 0.31], [1.5, 0.41], [2, 0.45]]}
    assert (fourth.get_xlabel(), fifth.get_ylabel()) == ("Negative BLEU-4", "Self-BLEU-5")
    assert lines(fifth) == {
        "mle": [[-0.25, 0.2], [-0.375, 0.3], [-0.5, 0.4]],
        "SomeGAN": [[-0.2, 0.6]],
    }
