"""What the runner does, reuses and refuses. test_end_to_end.py has the real fairseq."""

import json
import shlex
import shutil

import pytest
import sacrebleu

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import Inputs
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.store import folder
from fairseq_ot.installation import environment
from fairseq_ot.reporting import Results
from fairseq_ot.reporting.verdict import verdict


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_results_hold_scores_significance_and_provenance(workspace):
    workspace.run("--methods", "tfot", "mle", stages="prepare train generate score report")
    results = workspace.results
    references = [f"this is line {n} the end" for n in range(40)]
    expected = sacrebleu.corpus_bleu([line[:-4] for line in references], [references]).score
    assert results["format"] == 1
    assert [(r["method"], r["seed"], r["split"], r["scores"]["bleu"]) for r in results["rows"]] == [
        ("mle", 1, "test", pytest.approx(expected)),
        ("tfot", 1, "test", pytest.approx(100)),
    ]
    [comparison] = results["comparisons"]
    assert comparison["method"] == "tfot" and comparison["p_values"]["bleu"] < 0.01
    training = results["trainings"][0]
    assert (training["updates"], training["seconds"]) == (10, 7.0)
    assert training["curves"] == {
        "nll_loss": {"updates": [5, 10], "values": [3.5, 2.5], "seconds": []}
    }
    assert {"python", "fairseq", "fairseq-ot", "torch", "sacrebleu"} <= results["versions"].keys()
    assert {"bleu", "chrf", "significance"} <= results["signatures"].keys()
    assert {"inputs", "train.src", "test.reference.txt"} <= results["data_hashes"].keys()
    assert results["settings"]["train"]["lr"] == 0.003
    assert str(workspace.root) not in json.dumps(results)
    assert "100.00" in workspace.printed
    last = verdict(Results.load(workspace.out / "results.json"))[-1]
    assert workspace.printed.split()[-4:] == last.split()[-4:]
    assert "this is line" in (workspace.out / "report.html").read_text()


def test_dry_run_writes_nothing_and_prints_what_a_run_starts(workspace):
    workspace.run("--dry-run")
    assert not workspace.out.exists()
    printed = [
        words[4:] for line in workspace.printed.split("\n") if (words := shlex.split(line, True))
    ]
    workspace.run()
    assert printed == [[call["tool"], *call["arguments"]] for call in workspace.calls()]


def test_methods_seeds_and_swept_values_multiply(workspace):
    workspace.run("--seeds", "1", "2", "--jobs", "3", "--set", "sweep.tfot.ot_weight=[1e-2,1]")
    trained = sorted(
        (call.value("--criterion"), call.value("--seed"), "--ot-weight" in call["arguments"])
        for call in workspace.calls("train")
    )
    assert len(trained) == 6 and sum(weighted for *_, weighted in trained) == 4
    assert [(row["method"], row["swept"], row["seed"]) for row in workspace.results["rows"]] == [
        (method, swept, seed)
        for method, swept in [
            ("mle", {}),
            ("tfot", {"ot-weight": 0.01}),
            ("tfot", {"ot-weight": 1}),
        ]
        for seed in (1, 2)
    ]
    assert len(workspace.results["comparisons"]) == 2


def test_jobs_share_the_cores(workspace, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(devices, "usable_cores", lambda: 8)
    workspace.run("--jobs", "4", stages="prepare train")
    assert [call["threads"] for call in workspace.calls("train")] == ["4", "4"]


def test_only_what_is_new_is_done(workspace):
    workspace.run("--methods", "mle")
    workspace.run("--methods", "mle", "--set", "train.log-interval=7")
    assert workspace.calls() == []
    workspace.run()
    assert [call["tool"] for call in workspace.calls()] == ["train", "exposure", "generate"]
    workspace.run("--set", "splits=[valid,test]")
    assert [call.value("--gen-subset") for call in workspace.calls("generate")] == ["valid"] * 2
    assert not workspace.calls("train") and len(workspace.calls("exposure")) == 1  # tfot's, again
    assert "not in the tables: models/tfot/seed-1" in workspace.run("--methods", "mle")


def test_a_moved_folder_is_scored_without_its_inputs_or_checkpoints(workspace):
    workspace.run()
    rows = workspace.results["rows"]
    workspace.out = workspace.out.rename(workspace.root / "moved")
    (workspace.root / "train.tsv").unlink()
    shutil.rmtree(workspace.model() / "checkpoints")
    assert "input files were not found" in workspace.run()
    assert workspace.calls() == [] and workspace.results["rows"] == rows


@pytest.mark.parametrize("stages", ["prepare train generate score", "score"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.lr=0.5", "train.lr was 0.003 and is now 0.5"),
        ("method_flags.tfot.ot-weight=1", "train.ot-weight was unset and is now 1"),
        ("data.lowercase=true", "data.lowercase was unset and is now True"),
        ("preprocess.joined-dictionary=false", "preprocess.joined-dictionary was True"),
        ("finetune_from=checkpoint.pt", "finetune_from was unset"),
    ],
)
def test_changed_settings_are_refused_and_nothing_is_lost(workspace, setting, message, stages):
    workspace.run()
    before = contents(workspace.out)
    errors = workspace.run("--set", setting, stages=stages, fails=True)
    assert message in errors and errors.count("\n") == 1
    assert workspace.calls() == [] and contents(workspace.out) == before


def test_changed_input_files_are_refused_even_if_the_prepared_data_is_deleted(workspace):
    workspace.run()
    with (workspace.root / "train.tsv").open("a") as corpus:
        corpus.write("noch eins\tone more\n")
    assert "prepared with other data: hash of the input files" in workspace.run(fails=True)
    shutil.rmtree(workspace.out / "data")
    assert "trained with other settings: hash of the input files" in workspace.run(fails=True)


def test_data_settings_may_change_until_something_is_trained(workspace):
    workspace.run(stages="prepare")
    assert "Preparing again" in workspace.run("--set", "data.max_test=5")
    assert (workspace.model() / "outputs" / "test.txt").read_text().count("\n") == 5


def test_changed_decoding_keeps_the_model_and_the_old_outputs(workspace):
    workspace.run("--methods", "mle")
    wider = ("--methods", "mle", "--set", "generate.beam=9")
    assert "generate.beam was 5 and is now 9" in workspace.run(*wider, stages="score", fails=True)
    assert "old-outputs-1" in workspace.run(*wider)
    exposure, generate = workspace.calls()
    assert (exposure["tool"], generate.value("--beam")) == ("exposure", "9")
    assert (workspace.model() / "old-outputs-1" / "test.txt").exists()


def test_outputs_of_an_earlier_model_are_not_reused(workspace):
    workspace.run("--methods", "mle")
    shutil.rmtree(workspace.model() / "checkpoints")
    (workspace.model() / "trained.json").unlink()
    workspace.run("--methods", "mle", "--set", "train.lr=0.5")
    assert [call["tool"] for call in workspace.calls()] == ["train", "exposure", "generate"]
    assert (workspace.model() / "train.log").read_text().count("| valid |") == 2


def test_half_done_stages_are_done_again(workspace):
    workspace.run("--methods", "mle")
    rows = workspace.results["rows"]
    (workspace.out / "data" / "settings.json").unlink()
    (workspace.out / "data" / ".partial-1-text").mkdir()
    (workspace.model() / "outputs" / "test.txt").unlink()
    workspace.run("--methods", "mle")
    assert [call["tool"] for call in workspace.calls()] == ["preprocess", "generate"]
    assert workspace.results["rows"] == rows
    assert not list(workspace.out.rglob(".partial-*"))


def test_a_kill_after_the_last_update_does_not_add_one(workspace):
    arguments = ("--methods", "mle", "--set", "train.max-update=10")
    workspace.run(*arguments, stages="prepare train")
    (workspace.model() / "trained.json").unlink()
    workspace.run(*arguments)
    assert [call["tool"] for call in workspace.calls()] == ["exposure", "generate"]


def test_a_failure_shows_the_end_of_its_log_and_can_be_mended(workspace):
    failing = ("--methods", "tfot", "sfot-c", "--set", "train.fail-with=tfot")
    errors = workspace.run(*failing, fails=True)
    assert "line 49\nRuntimeError: [bold]boom\n" in errors and "line 5\n" not in errors
    assert "training tfot seed 1 failed with status 3" in errors.splitlines()[-1]
    assert len(workspace.calls("train")) == 1
    workspace.run("--methods", "tfot")


def test_each_seed_starts_from_its_own_checkpoint(workspace, save_checkpoint):
    arguments = ("--methods", "tfot", "--seeds", "1", "2", "--set", "finetune_from=base{seed}.pt")
    save_checkpoint(workspace.root / "base1.pt", seconds=1.0)
    assert "base2.pt is not a file" in workspace.run(*arguments, fails=True)
    assert workspace.calls() == []
    save_checkpoint(workspace.root / "base2.pt", seconds=2.0)
    workspace.run(*arguments)
    starts = [call.value("--finetune-from-model") for call in workspace.calls("train")]
    assert starts == [str(workspace.root / f"base{seed}.pt") for seed in (1, 2)]
    assert [training["seconds"] for training in workspace.results["trainings"]] == [6.0, 5.0]
    models = workspace.results["settings"]["models"]
    assert [model["finetune_from"] for model in models] == ["base1.pt", "base2.pt"]
    (workspace.root / "base1.pt").unlink()
    workspace.run(*arguments)
    save_checkpoint(workspace.root / "base2.pt", seconds=3.0)
    assert "hash of finetune_from" in workspace.run(*arguments, fails=True)


def test_averaging_needs_the_checkpoints(workspace):
    workspace.run("--methods", "mle")
    errors = workspace.run("--methods", "mle", "--set", "average_last=3", fails=True)
    assert "average_last is 3, but mle seed 1 kept 1" in errors
    assert (workspace.model() / "outputs" / "test.txt").exists()


@pytest.mark.parametrize(
    ("done", "stage", "cure"),
    [
        ("", "train", "add prepare"),
        ("prepare", "generate", "add train"),
        ("prepare train", "score", "add generate"),
        ("prepare", "report", "add score"),
    ],
)
def test_a_stage_out_of_turn_names_the_missing_one(workspace, done, stage, cure):
    if done:
        workspace.run(stages=done)
    assert cure in workspace.run(stages=stage, fails=True)


def test_an_edited_output_is_not_scored(workspace):
    workspace.run()
    (workspace.model() / "outputs" / "test.txt").write_text("one line\n")
    assert "has 1 lines, not 40" in workspace.run(fails=True)


def test_two_runs_cannot_share_a_folder(workspace, monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_PATIENCE_SECONDS", 0)
    with folder.RunFolder(workspace.out).claim():
        assert "another run is using" in workspace.run(fails=True)
    workspace.run(stages="prepare")


def test_the_users_own_files_are_not_overwritten(workspace):
    (workspace.out / "data").mkdir(parents=True)
    assert "would overwrite" in workspace.run(fails=True)
    assert [path.name for path in workspace.out.iterdir()] == ["data"]


@pytest.mark.parametrize(("text", "message"), [('{"format": 3}', "newer"), ("[", "damaged")])
def test_an_unreadable_folder_is_refused(workspace, text, message):
    workspace.out.mkdir()
    (workspace.out / "run.json").write_text(text)
    assert message in workspace.run(fails=True)


def test_a_path_that_fairseq_would_split_is_refused(workspace):
    workspace.out = workspace.root / "12:30"
    assert "change --out" in workspace.run(fails=True)


def test_dropped_pairs_are_counted_aloud(workspace):
    with (workspace.root / "train.tsv").open("a") as corpus:
        corpus.write(f"allein\t\n{'lang ' * 300}\tlong\n")
    errors = workspace.run(stages="prepare")
    assert "60 train, 9 valid, 40 test; dropped: 1 empty, 1 too long" in errors


def test_a_side_called_tgt_is_no_language(workspace):
    settings = ("data.source=src", "data.target=tgt", "score.metrics=[rouge]")
    workspace.run("--methods", "mle", "--set", *settings)
    assert "stem:porter" in workspace.results["signatures"]["rouge"]


def test_an_ot_flag_for_all_methods_is_sent_to_method_flags(workspace):
    weighted = ("--set", "train.ot-weight=1")
    assert "method_flags.sfot-c.ot-weight" in workspace.run(*weighted, fails=True)
    workspace.run("--methods", "tfot", *weighted, stages="prepare")


def test_a_missing_launcher_is_named(workspace):
    errors = workspace.run("--set", "launch.prefix=[no-such-launcher]", fails=True)
    assert "cannot start 'no-such-launcher'" in errors and "Traceback" not in errors


def test_a_release_goes_on_without_data_dir_and_is_comparable_where_whole(
    workspace, corpora, monkeypatch
):
    (workspace.root / "recipe.yaml").write_text(
        "extends: small_transformer\n"
        "data: {corpus: multi30k, source: de, target: en, subwords: none, max_valid: 10}\n"
        "methods: [mle]\n"
        "score: {metrics: [bleu]}\n"
        "paper: {tables: {Table 1: {mle: {valid: {bleu: 1}, test: {bleu: 2}}}}}\n"
    )
    workspace.run("--data-dir", str(corpora / "multi30k"), stages="prepare train")
    monkeypatch.setattr(Inputs, "download", lambda *_: pytest.fail("tried to download"))
    workspace.run()
    assert {call["tool"] for call in workspace.calls()} == {"exposure", "generate"}
    comparable = {each["split"]: each["comparable"] for each in workspace.results["papers"]}
    assert comparable == {"valid": False, "test": True}


@pytest.mark.parametrize("key", ["data.train", "finetune_from"])
def test_a_mistyped_home_folder_is_named(workspace, key):
    assert "no known home folder" in workspace.run("--set", f"{key}=~no-such-user/x", fails=True)


def test_the_report_has_the_diagnostics_and_goes_on_without_an_exposure_gap(workspace):
    errors = workspace.run(stages="prepare train generate score report")
    assert "will lack the exposure gap of tfot seed 1" in errors
    mle, tfot = workspace.results["trainings"]
    assert mle["exposure"]["distances"] == [0, 0.5] and not mle["diagnostics"]
    assert tfot["diagnostics"] == {
        "ot_grad_share": {"updates": [4, 8], "values": [0.002, 0.001], "seconds": []}
    }
    report = (workspace.out / "report.md").read_text().replace(" ", "")
    assert "|mle|–|0.25|0.125|" in report and "|tfot|0.0015|–|–|" in report
    assert "Trainingtfotwithseed1warned:itisnegligible." in report
    figures = {path.stem for path in (workspace.out / "figures").iterdir()}
    assert {"ot-gradient-share", "exposure-gap"} <= figures and "ot-cosine" not in figures


def test_the_finished_models_are_scored_while_a_run_holds_the_folder(workspace):
    workspace.run("--set", "method_seeds.mle=[1,2]")
    with folder.RunFolder(workspace.out).claim():
        workspace.run("--seeds", "1", "2", stages="score")
    results = workspace.results
    models = [(row["method"], row["seed"]) for row in results["rows"]]
    assert models == [("mle", 1), ("mle", 2), ("tfot", 1)] and len(results["trainings"]) == 3
    assert results["warnings"] == ["not finished yet, and so left out: tfot seed 2"]


def test_a_method_is_described_and_tested_against_its_control(workspace):
    workspace.run("--methods", "mle", "tfot", "sfot", "--set", "descriptions.sfot=Mine.")
    assert workspace.results["methods"]["sfot"] == {"description": "Mine.", "control": "tfot"}
    [comparison] = workspace.results["control_comparisons"]
    assert (comparison["method"], comparison["against"]) == ("sfot", "tfot")


def test_the_demo_prints_translations_and_scores(workspace, capsys):
    assert main(["demo", "--out", str(workspace.out)]) == 0
    printed = capsys.readouterr().out
    methods = [row["method"] for row in workspace.results["rows"]]
    assert methods == ["mle", "tfot", "sfot-c", "sd-hidden"]
    first = (workspace.out / "data" / "text" / "test.reference.txt").read_text().split("\n")[0]
    assert "synthetic" in printed and "BLEU" in printed
    assert f"reference  {first}\n" in printed and f"sd-hidden  {first}\n" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["multi30"], "did you mean multi30k?"),
        (["demo", "--jobs", "0"], "1 or more"),
        (["demo", "--methods", "sd_hidden"], "did you mean sd-hidden?"),
        (["demo"], "fairseq-ot setup"),
    ],
)
def test_errors_take_one_line_and_write_nothing(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(environment, "fairseq_version", lambda: None)
    assert main(["run", *arguments, "--out", str(tmp_path / "out")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
