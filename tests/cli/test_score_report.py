"""`fairseq-ot score --report`, on a user's own outputs and logs."""

import gzip
import json
from pathlib import Path

import pytest
from sacrebleu import corpus_bleu

from fairseq_ot.cli.main import main
from fairseq_ot.evaluation import significance
from fairseq_ot.experiments.store.log import parse_log
from fairseq_ot.reporting import Results, document
from fairseq_ot.reporting.examples import load_examples

REFERENCES = [f"This is line {n} of the set that we score" for n in range(30)]
OUTPUTS = [f"{name}.{seed}.out" for name in ("mle", "mine") for seed in (1, 2)]
LOGS = [name.replace(".out", ".log") for name in OUTPUTS]
COMMAND = ["score", *OUTPUTS, "--ref", "ref", "--seeds-per-system", "2", "--metrics", "bleu"]
REPORT = ["--names", "mle", "mine", "--report", "report"]
# As fairseq 0.12.2 prints it, with most flags left out.
CONFIGURATION = (
    "{'_name': None, 'common': {'_name': None, 'seed': SEED, 'user_dir': '/home/me/ot'}, "
    "'optimization': {'_name': None, 'lr': [0.01]}, 'checkpoint': {'_name': None, 'save_dir': "
    "'/home/me/x', 'finetune_from_model': '/home/me/base.pt'}, 'model': Namespace(save_dir='/home/"
    "me/x', lr=[0.01], dropout=0.3, _name='transformer'), 'criterion': {'_name': 'lexical_ot', "
    "'ot_plan': one-sided}, 'bpe': None}"
)


def log(style="simple", seed=1, epochs=(1, 2), prefix="2024-01-01 10:{} | INFO | {} | ", loss=4):
    """An epoch has 10 updates, and takes a minute."""
    lines = [("00:00", "fairseq_cli.train", CONFIGURATION.replace("SEED", str(seed)))]
    if epochs[0] > 1:
        done = 10 * (epochs[0] - 1)
        lines.append(
            ("00:00", "fairseq.trainer", f"Loaded checkpoint c (epoch 2 @ {done} updates)")
        )
    for minute, epoch in enumerate(epochs):
        lines.append((f"0{minute}:00", "fairseq.trainer", f"begin training epoch {epoch}"))
        step = {"loss": loss, "ot_grad_share": epoch / 8, "num_updates": 10 * epoch, "wall": 9}
        valid = {"nll_loss": loss / epoch, "bleu": 5 * epoch, "num_updates": 10 * epoch}
        records = [("train_inner", step), ("dev", valid), ("dev1", valid | {"bleu": 0})]
        for tag, values in [*records, ("train", step)]:
            if style == "json":
                start = "" if tag == "train_inner" else f"{tag}_"
                text = json.dumps({"epoch": epoch} | {start + k: str(values[k]) for k in values})
            elif tag == "train_inner":
                fields = ", ".join(f"{key}={value}" for key, value in values.items())
                text = f"epoch 00{epoch}:     10 / 10 {fields}"
            else:
                fields = [f"valid on '{tag}' subset"] * (tag != "train")
                fields += [f"{key} {value}" for key, value in values.items()]
                text = " | ".join([f"epoch 00{epoch}", *fields])
            lines.append((f"0{minute + 1}:00", tag, text))
    lines.append(("09:00", "fairseq_cli.train", f"done training in {60 * len(epochs)}.5 seconds"))
    kept = (line for line in lines if prefix or line[1] != "fairseq.trainer")
    return "".join(f"{prefix.format(time, name)}{text}\n" for time, name, text in kept)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(significance, "TRIALS", 500)
    Path("ref").write_text("\n".join(REFERENCES))
    Path("src").write_text("\n".join(f"Das ist Zei@@ le {n}" for n in range(30)))
    for name, wrong in zip(OUTPUTS, (25, 26, 2, 3), strict=True):
        lines = [
            text.replace("set", "lot") if n < wrong else text for n, text in enumerate(REFERENCES)
        ]
        Path(name).write_text("".join(f"D-{n}\t-1\t{text}\n" for n, text in enumerate(lines)))
    for name in LOGS:
        Path(name).write_text(log(seed=name[-5]))


@pytest.fixture
def report(capsys, monkeypatch):
    """Runs the command, without the time that plots take."""
    for plots in ("validation_curves", "training_time", "bleu_by_length"):
        monkeypatch.setattr(document.figures, plots, lambda results: [])
    monkeypatch.setattr(document.diagnostics, "diagnostic_plots", lambda results: [])

    def run(*flags):
        assert main([*COMMAND, *REPORT, *flags]) == 0
        verdict = " ".join(capsys.readouterr().out.split()).partition(" Verdict ")[2]
        return Results.load("report/results.json"), verdict

    return run


def test_outputs_alone_give_the_scores_and_claim_no_more(report, capsys):
    results, verdict = report()
    lines = [line.split("\t")[2] for line in Path(OUTPUTS[0]).read_text().splitlines()]
    assert results.rows[0].scores == pytest.approx({"bleu": corpus_bleu(lines, [REFERENCES]).score})
    assert verdict.startswith("On test, mine beats the baseline, mle")
    assert "How long each system trained is not known" in verdict and "took" not in verdict
    assert not (results.trainings or results.rows[0].by_length)
    assert load_examples(Path("report/examples.json")) == []
    assert "mine beats mle" in Path("report/report.html").read_text("utf-8")

    assert main([*COMMAND, "--json"]) == 0
    plain = json.loads(capsys.readouterr().out)["systems"][1]
    assert plain["p_values"] == results.comparisons[0].p_values


def test_sources_and_logs_add_their_parts(report):
    saved = log("json").replace("\n", "\x1b[0m\r\n")
    Path(LOGS[0]).write_bytes(gzip.compress(saved.encode("utf-16")))
    results, verdict = report("--src", "src", "--logs", *LOGS)
    assert [(each.shortest, each.longest) for each in results.rows[0].by_length] == [(4, 4)]
    assert load_examples(Path("report/examples.json"))[0].source.startswith("Das ist Zeile")
    assert [(run.seconds, run.updates) for run in results.trainings] == [(120.5, 20)] * 4
    assert "1.00× the wall-clock time" in verdict and "not known" not in verdict
    assert not results.warnings and "/home/me" not in Path("report/results.json").read_text()


def test_settings_that_differ_are_read_from_the_logs_and_the_outputs(report):
    for name, beam in zip(OUTPUTS, (1, 1, 5, 5), strict=True):
        line = CONFIGURATION.replace("'bpe': None", f"'generation': {{'beam': {beam}}}")
        Path(name).write_text(f"{line}\n{Path(name).read_text()}")
    for seed in (1, 2):
        Path(f"mine.{seed}.log").write_text(log(seed=seed).replace("0.3", "0.1"))
    _, verdict = report("--logs", *LOGS)
    assert "mine also differs from the baseline in dropout and beam." in verdict
    assert "| dropout | 0.3 | 0.1 |\n| beam | 1 | 5 |" in Path("report/report.md").read_text(
        "utf-8"
    )


def test_what_the_plugin_chose_in_place_of_a_flag_is_recorded(report):
    said = "2024-01-01 10:00:00 | INFO | fairseq_ot.criterions | {}\n".format
    left_open = "'ot_weight': 0.5, 'ot_start_update': None, 'ot_fade_updates': None, 'ot_plan'"
    for seed in (1, 2):
        first, rest = log(seed=seed).replace("'ot_plan'", left_open).split("\n", 1)
        lines = [
            said(f"the criterion starts at update {seed}; no earlier checkpoint counts"),
            said("the term fades out by update 30; --ot-fade-updates changes that"),
            said("fine-tuning, so the term begins at 0.1 of the gradient; --ot-finetune-share"),
        ]
        ended = said("--patience has run out, so the term ends here; training goes on")
        Path(f"mine.{seed}.log").write_text(f"{first}\n{''.join(lines)}{rest}{ended * (seed - 1)}")
    one_pass = said("decoding in one pass, as the model was trained: --iter-decode-max-iter 0")
    line = CONFIGURATION.replace("'bpe': None", "'generation': {'iter_decode_max_iter': 10}")
    for name in OUTPUTS:
        Path(name).write_text(f"{line}\n{one_pass * ('mine' in name)}{Path(name).read_text()}")
    results, _ = report("--logs", *LOGS)
    models = results.settings["models"]
    names = ("ot-start-update", "ot-fade-updates", "ot-weight", "ot-grad-share")
    chosen = [[model["train"][name] for name in names] for model in models[2:]]
    assert chosen == [[1, 29, None, 0.1], [2, 18, None, 0.1]] and not results.warnings
    assert [model["decoding"]["iter-decode-max-iter"] for model in models] == [10, 10, 0, 0]


def test_longer_training_is_seen_even_where_its_time_is_lost(report):
    for seed in (1, 2):
        Path(f"mine.{seed}.log").write_text(log(seed=seed, epochs=(3, 4)))
    _, verdict = report("--logs", *LOGS)
    assert "does not settle it" in verdict and "40 updates and mle for 20" in verdict
    assert "took" not in verdict


@pytest.mark.parametrize(
    ("seeds", "stored"),
    [((7, 9, 9, 7), [7, 9, 9, 7]), ((7, 9, 3, 4), [1, 2, 1, 2]), ((7, 7, 7, 7), [1, 2, 1, 2])],
)
def test_models_are_paired_by_their_seeds_if_they_share_them(report, seeds, stored):
    for name, seed in zip(LOGS, seeds, strict=True):
        Path(name).write_text(log(seed=seed))
    results, verdict = report("--logs", *LOGS)
    assert [row.seed for row in results.rows] == stored
    assert ("the same --seed" in verdict) == (seeds[0] == seeds[1])


def test_a_log_that_diverged_broke_off_or_is_anothers_is_named(report):
    text = log(seed=2, loss=float("nan")).replace("done training", "").replace("0.3", "0.1")
    Path(LOGS[3]).write_text(text)
    Path(LOGS[0]).write_text(log().partition("\n")[2])
    _, verdict = report("--logs", *LOGS)
    assert "does not settle it. mine diverged on 1 of its 2 seeds." in verdict
    assert "mine seed 2 stops before the end" in verdict and "differ in dropout" in verdict
    assert "mle seed 1 lacks its flags" in verdict and "leave" not in verdict


def test_logs_in_the_wrong_order_are_told_by_their_criterion(report):
    for seed in (1, 2):
        stock = log(seed=seed).replace("'lexical_ot', 'ot_plan': one-sided", "'cross_entropy'")
        Path(f"mle.{seed}.log").write_text(stock)
    results, verdict = report("--logs", *LOGS[::2], *LOGS[1::2])
    assert "the seeds of mle differ in criterion; check the order of --logs" in verdict
    assert verdict.endswith("The report has 1 more warning(s).")
    assert results.warnings[-1][1:] in Path("report/report.md").read_text("utf-8")


def test_flags_that_a_warning_leaves_out_are_counted(report):
    for seed in (1, 2):
        flags = ", ".join(f"'{name}': {seed}" for name in "abcdefg")
        Path(f"mine.{seed}.log").write_text(log(seed=seed).replace("'ot_plan': one-sided", flags))
    assert "differ in a, b, c, d, e and 2 more;" in report("--logs", *LOGS)[1]


@pytest.mark.parametrize("style", ["simple", "json"])
@pytest.mark.parametrize(
    "prefix",
    ["2024-01-01 10:{} | INFO | {} | ", " 0: [2024-01-01 10:{},123][{}][INFO] - ", ""],
    ids=["fairseq-train", "hydra under slurm", "--log-file"],
)
def test_every_form_of_log_reads_alike(style, prefix):
    def read(*attempts):
        text = "".join(log(style, epochs=epochs, prefix=prefix) for epochs in attempts)
        return parse_log(text.splitlines())

    whole = read((1, 2)).training("m", 1)
    assert (whole.seconds, whole.updates) == (120.5, 20)
    bleu, share = whole.curves["bleu"], whole.diagnostics["ot_grad_share"]
    assert (bleu.updates, bleu.values, share.values) == ([10, 20], [5, 10], [0.125, 0.25])
    assert bleu.seconds == ([60, 120] if prefix else [])
    assert read((1, 2), (3,)).seconds == (180.5 if prefix else 0)
    assert read((3, 4)).seconds == 0
    if prefix:
        assert read((1, 2, 3), (1,)).training("m", 1).updates == 10
    assert read((1,)).flags == {
        **{"seed": 1, "lr": 0.01, "finetune-from-model": "base.pt", "dropout": 0.3},
        **{"arch": "transformer", "criterion": "lexical_ot", "ot-plan": "one-sided"},
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--names", "a"], "1 name(s) for 2 system(s)"),
        (["--names", "a", "a"], "a name of its own"),
        (["--logs", *LOGS[:3]], "3 different file(s) for 4 outputs"),
        (["--logs", *LOGS[:3], LOGS[0]], "3 different file(s) for 4 outputs"),
        (["--logs", *OUTPUTS], "mle.1.out has no record of an update"),
        (["--src", LOGS[0]], "mle.1.log has 12 sentences, but ref has 30"),
        (["--src", OUTPUTS[0]], "give --src the raw source file"),
        (["--report", "ref"], "ref is a file"),
        (["--report", "paper"], "paper has a report.tex that this command did not write"),
        (["--report", "run"], "run has a results.json that this command did not write"),
    ],
)
def test_mistakes_get_one_line_and_lose_nothing(flags, message, capsys):
    Results([]).save(Path("run/results.json"))
    Path("paper").mkdir()
    Path("paper/report.tex").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main([*COMMAND, *REPORT, *flags]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_an_earlier_report_is_replaced(report):
    report()
    results, verdict = report("--split", "valid", "--names", "a", "b")
    assert results.baseline == "a" and "No test set was scored" in verdict
