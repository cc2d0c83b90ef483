import pytest

from fairseq_ot.experiments.launch import progress


def test_the_time_left_ignores_the_start_up_and_an_earlier_attempt():
    left = progress.TimeLeft()
    seen = [(0.6, 0), (0.6, 90), (0.5, 100), (0.6, 120), (0.6, 125), (0.9, 180)]
    seconds = [left.seconds(done, now) for done, now in seen]
    assert seconds[:3] == [None] * 3 and seconds[3:] == pytest.approx([80, 75, 20])


def test_a_log_gets_the_time_left_long_before_the_first_tenth(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.Display().task("Training") as update:
        for clock[0] in range(0, 600, 20):
            update("going", clock[0] / 36_000)
    assert capsys.readouterr().err == "Training\nTraining: 0%, going, about 10.0 h left\n"


def test_the_time_left_for_the_study_counts_the_models_that_wait(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    display = progress.Display()
    display.expect({"this": (100, 0), "twice as long": (200, 0), "half done": (100, 0.5)})
    with display.task("Training", "this") as update:
        for clock[0] in range(0, 600, 20):
            update("going", clock[0] / 36_000)
    assert "about 10.0 h left, 35.0 h left for the whole study" in capsys.readouterr().err


def test_the_study_has_no_less_time_left_than_its_last_model(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    display = progress.Display()
    display.expect({"quick": (100, 0), "last": (100, 0)})
    with display.task("Quick", "quick") as update:
        for clock[0] in range(10):
            update("going", clock[0] / 10)
    with display.task("Last", "last") as update:
        for clock[0] in range(10, 610, 20):
            update("going", (clock[0] - 10) / 36_000)
    assert "about 10.0 h left, 10.0 h left for the whole study" in capsys.readouterr().err
