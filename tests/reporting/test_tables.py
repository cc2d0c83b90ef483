import io

from rich.console import Console

from fairseq_ot.reporting import diagnostics, tables, temperature
from fairseq_ot.reporting.results import Curve, Method
from fairseq_ot.reporting.terminal import terminal_report
from fairseq_ot.reporting.verdict import verdict


def cells(table):
    return [[cell.text + cell.mark for cell in row] for row in table.rows]


def printed(results, width=100):
    console = Console(file=io.StringIO(), width=width)
    console.print(terminal_report(results))
    return console.file.getvalue()


def test_scores_have_mean_spread_and_marks(translation):
    (table,) = tables.score_tables(translation)
    assert table.header == ["Split", "System", "Seeds", "BLEU", "chrF"]
    assert cells(table) == [
        ["test", "mle", "2", "31.00 ± 1.41", "51.00 ± 1.41"],
        ["test", "tfot", "2", "32.00 ± 1.41†", "52.00 ± 1.41"],
        ["test", "sfot-c", "2", "33.50 ± 0.71‡", "53.50 ± 0.71"],
        ["test", "raml", "2", "28.50 ± 0.71‡↓", "48.50 ± 0.71"],
    ]


def test_swept_values_are_separate_systems_and_one_seed_is_flagged(sweep):
    (table,) = tables.score_tables(sweep)
    assert [row[1:] for row in cells(table)] == [
        ["mle", "30.00"],
        ["sd (ot-weight 1)", "29.00"],
        ["sd (ot-weight 0.001)", "30.20"],
        ["sd (ot-weight 0.1)", "31.50†"],
    ]
    assert table.notes[-1].startswith("One seed")


def test_differences_are_signed(translation):
    (table,) = tables.difference_tables(translation)
    bleu = [row[2] for row in cells(table)]
    assert bleu == ["+1.00 (p = 0.030)", "+2.50 (p < 0.001)", "-2.50 (p = 0.002)"]


def test_a_gap_and_its_mark_are_from_the_seeds_that_were_tested(translation):
    translation.rows = [row for row in translation.rows if (row.method, row.seed) != ("tfot", 2)]
    translation.rows[1].scores["bleu"] = 40  # mle's second seed, which lifts its mean over tfot's
    assert cells(tables.difference_tables(translation)[0])[0][2] == "+1.00 (p = 0.030)"
    (table,) = tables.score_tables(translation)
    assert cells(table)[1][3] == "31.00†" and table.notes[-1].startswith("One seed")


def test_the_marks_name_the_test_that_made_them(translation):
    assert "approximate randomization" in tables.score_tables(translation)[0].notes[1]
    translation.signatures["significance"] = "test:paired-bootstrap|resamples:2000|seed:12345"
    assert "paired bootstrap" in tables.score_tables(translation)[0].notes[1]


def test_a_method_is_its_description_or_its_flags(translation):
    translation.methods = {"sfot-c": Method("OT on the model's own output.", "sfot-identity")}
    flags = {"criterion": "tfot", "ot-center": True, "lr": None}
    translation.settings["method_flags"] = {"tfot": flags, "sfot-c": {"criterion": "sfot"}}
    assert tables.method_lines(translation) == {
        "mle": "The baseline.",
        "tfot": "--criterion tfot --ot-center.",
        "sfot-c": "OT on the model's own output. Its control is sfot-identity, which was not run.",
    }


def test_time_is_cpu_time_where_known_and_shows_who_had_the_chunked_loss(translation):
    translation.methods = {"sfot-c": Method(control="tfot")}
    for run in translation.trainings:
        run.cpu_seconds = {"mle": 100, "tfot": 80}.get(run.method, 120)
        run.chunked_loss = run.method != "mle"
    (table,) = tables.training_tables(translation)
    assert table.header[-3:] == [
        "Cross-entropy",
        "Time per update / mle",
        "Time per update / control",
    ]
    assert [row[-3:] for row in cells(table)[:3]] == [
        ["stock", "1.00×", "–"],
        ["chunked", "0.80×", "–"],
        ["chunked", "1.20×", "1.50×"],
    ]


def test_the_matchings_diagnostics_are_shown_like_the_others(translation):
    assert diagnostics.diagnostic_tables(translation) == []
    for run in translation.trainings[2:4]:
        shares = {"ot_moved": [0, 0.5, 0.3], "ot_dropped": [0, 0.2, 0.1]}
        run.diagnostics = {key: Curve([1, 2, 3], values) for key, values in shares.items()}
    (table,) = diagnostics.diagnostic_tables(translation)
    assert table.header == ["System", "Words moved", "Words dropped"]
    assert cells(table)[1] == ["tfot", "0.300 ± 0.000", "0.100 ± 0.000"]
    assert [plot.name for plot in diagnostics.diagnostic_plots(translation)] == ["ot-matching"]


def test_the_terminal_ends_with_the_verdict(translation):
    lines = printed(translation, width=500).splitlines()
    assert [line.rstrip() for line in lines[lines.index("Verdict") + 2 :: 2]] == verdict(
        translation
    )


def test_a_papers_figures_stand_beside_ours_with_their_convention(translation, sweep):
    (table,) = tables.paper_tables(translation)
    assert table.title == "Beside A paper, Table 1"
    assert table.header[2:] == ["BLEU (ours)", "BLEU (paper)"]
    assert cells(table)[1:] == [
        ["test", "sfot-c", "33.50 ± 0.71", "27.4"],
        ["test", "spg", "–", "26.7"],
    ]
    assert ["tokenized BLEU" in note for note in table.notes] == [True]

    sweep.papers[0].comparable = False
    (table,) = tables.paper_tables(sweep)
    assert [row[2:] for row in cells(table)] == [["31.50", "35.59"], ["29.00", "34.92"]]
    assert "Not directly comparable on valid" in table.notes[-1]


def test_training_cost_is_per_update(translation):
    for run in translation.trainings[2:4]:
        run.updates = 150
    rows = cells(tables.training_tables(translation)[0])
    assert rows[:2] == [["mle", "10.0 min", "300", "1.00×"], ["tfot", "15.0 min", "150", "3.00×"]]


def test_the_temperature_is_chosen_on_validation_data_or_not_at_all(language_model):
    (table,) = temperature.chosen_temperature_tables(language_model)
    assert cells(table)[1:] == [
        ["test", "mle", "1.5", "0.375", "0.300", "0.410"],
        ["test", "SomeGAN", "–", "0.200", "0.600", "0.267"],
    ]
    language_model.rows = [row for row in language_model.rows if row.split == "test"]
    assert temperature.chosen_temperature_tables(language_model) == []
    assert "0.450" in printed(language_model)


def test_the_terminal_shows_text_as_text_and_flags_smoke_runs(translation):
    assert "Smoke" not in printed(translation)
    translation.smoke = True
    translation.title = translation.rows[-1].method = "[/red]:dog:\x1b[2J"
    output = printed(translation)
    assert "Smoke-size run" in output
    assert output.count("[/red]:dog:") == 3
    assert "\x1b" not in output


def test_a_narrow_terminal_cuts_no_number(translation):
    output = printed(translation, width=44)
    assert "…" not in output
    assert all(number in output for number in ("33.50", "0.71", "48.50", "‡↓"))
