"""What must be found before training, and what must not be reported as healthy after it."""

import json
import os
import shutil
from argparse import Namespace

import pytest
import torch

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation import overlap
from fairseq_ot.experiments.stages import check, train
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.folder import RunFolder
from fairseq_ot.experiments.store.marker import Marker

MLE = ("--methods", "mle")


def test_a_further_test_set_is_only_decoded_and_scored_with_its_unseen_part(workspace):
    workspace.run(*MLE)
    (workspace.root / "new.tsv").write_text("das ist train 3 Ende\tthis is it\nneu\tthe end\n")
    workspace.run(*MLE, "--set", "data.more_tests.news=new.tsv")
    assert [call["tool"] for call in workspace.calls()] == ["preprocess", "generate"]
    assert [row["split"] for row in workspace.results["rows"]] == ["test", "news"]
    assert (workspace.model() / "outputs" / "news.txt").read_text() == "this is\nthe\n"
    unseen = workspace.results["rows"][1]["unseen"]
    assert (unseen["sentences"], unseen["total"]) == (1, 2) and "unseen" in workspace.printed


def test_a_diverged_model_is_named_and_costs_no_other_scores(workspace):
    arguments = ("--seeds", "1", "2", "--set", "train.diverge-with=tfot-1")
    errors = workspace.run(*arguments, fails=True)
    assert "tfot seed 1 diverged: by update 3" in errors.splitlines()[-1]
    assert "StopIteration" not in errors and "tfot seed 1 diverged" in workspace.printed
    results = workspace.results
    scored = [(row["method"], row["seed"]) for row in results["rows"]]
    assert scored == [("mle", 1), ("mle", 2), ("tfot", 2)]
    assert [each["diverged_at"] for each in results["trainings"]] == [None, None, 3, None]
    assert results["comparisons"][0]["p_values"]["bleu"] < 0.01


def test_a_training_that_ends_in_nan_is_not_healthy(workspace):
    arguments = (*MLE, "--set", "train.end-in-nan=true")
    assert "diverged" in workspace.run(*arguments, stages="prepare train generate", fails=True)
    assert not workspace.calls("generate")
    workspace.run(*arguments, stages="score report", fails=True)
    assert "mle seed 1 diverged: by update 10" in (workspace.out / "report.md").read_text()


def test_a_scorer_is_tried_before_training_and_later_fails_alone(workspace, monkeypatch):
    monkeypatch.setattr(overlap, "chrf", lambda *_: 1 / 0)
    assert "score.metrics: chrf failed" in workspace.run(*MLE, fails=True)
    assert workspace.calls() == []
    workspace.run(*MLE, stages="prepare train")
    assert "the metric chrf is left out" in workspace.run(*MLE, fails=True)
    assert list(workspace.results["rows"][0]["scores"]) == ["bleu"]


def test_references_in_subwords_are_refused_before_any_training(workspace):
    (workspace.root / "test.tsv").write_text("das ist neu\tthis is li@@ ne the end\n")
    assert "references are subword pieces" in workspace.run(*MLE, fails=True)
    assert not workspace.model().exists()


def test_a_damaged_checkpoint_is_named_before_outputs_are_moved(workspace):
    workspace.run(*MLE, stages="prepare train generate")
    os.truncate(workspace.model() / "checkpoints" / "checkpoint_best.pt", 500)
    errors = workspace.run(*MLE, "--set", "generate.beam=3", fails=True)
    assert "checkpoint_best.pt is damaged" in errors and errors.count("\n") == 1
    assert (workspace.model() / "outputs" / "test.txt").exists()


def test_unfinished_files_do_not_outlive_the_next_run(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.claim():
        Marker().save(folder)
        names = ("", "figures/", "data/text/", "models/mle/seed-1/outputs/")
        left = [tmp_path / f"{name}.partial-1-x" for name in names]
        left.append(tmp_path / "models/mle/seed-1/checkpoints/checkpoint_last.pt.tmp")
        for path in left:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    with folder.claim():
        assert not any(path.exists() for path in left)


def test_long_sentences_get_room_or_are_refused_before_training(workspace):
    (workspace.root / "long.tsv").write_text("kurz\tshort\n" + "das " * 810 + "\tthis is long\n")
    settings = ("data.valid=long.tsv", "data.test=long.tsv", "train.max-source-positions=64")
    arguments = (*MLE, "--set", *settings, "train.max-tokens=768", "generate.max-tokens=100")
    errors = workspace.run(*arguments, fails=True)
    assert "line 2 of valid needs 811 positions" in errors and not workspace.calls("train")
    workspace.run(*arguments, "train.truncate-source=true", stages="train generate")
    train, _, generate = workspace.calls()
    assert train.value("--max-tokens") == "768" and int(train.value("--max-tokens-valid")) > 810
    assert (
        int(generate.value("--max-tokens")) > 810 and "--truncate-source" in generate["arguments"]
    )


@pytest.mark.parametrize(
    ("rows", "task", "place", "tokens", "message"),
    [
        (6, "translation", "models", "ab", None),
        (7, "translation", "elsewhere", "ab", "for 7 target tokens, but .* has 6"),
        (7, "translation_from_pretrained_bart", "models", "ab", None),
        (5, "translation_from_pretrained_bart", "models", "ab", "for 5 target tokens"),
        (6, "translation", "models", "ba", "token 4 is 'b' where this run has 'a'"),
        (6, "translation", "recorded", "ba", "token 4 is 'b'"),
        (6, "translation", "elsewhere", "ba", None),
    ],
)
def test_a_dictionary_must_fit_the_checkpoint(
    tmp_path, save_checkpoint, rows, task, place, tokens, message
):
    folder = RunFolder(tmp_path / "run")
    for path, words in {
        folder.binary / "dict.src.txt": "ab",
        folder.binary / "dict.tgt.txt": "ab",
        tmp_path / place / "dict.en.txt": tokens,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{word} 1\n" for word in words))
    start = save_checkpoint(
        tmp_path / "models" / "model.pt",
        weights={"decoder.embed_tokens.weight": torch.zeros(rows, 2)},
        cfg={"task": {"target_lang": "en", "data": str(tmp_path / "recorded")}},
    )
    if message is None:
        check.check_dictionaries(start, {"task": task}, folder)
    else:
        with pytest.raises(UserError, match=message):
            check.check_dictionaries(start, {"task": task}, folder)


def test_a_run_refuses_another_runs_checkpoint_with_other_tokens(workspace, save_checkpoint):
    base = workspace.root / "base"
    start = save_checkpoint(
        base / "models" / "mle" / "seed-1" / "checkpoints" / "checkpoint_best.pt",
        weights={"encoder.embed_tokens.weight": torch.zeros(5, 2)},
        cfg={"task": {"source_lang": "src"}},
    )
    (base / "data" / "bin").mkdir(parents=True)
    (base / "data" / "bin" / "dict.src.txt").write_text("Wort 1\n")
    (base / "run.json").write_text(json.dumps({"format": 1}))
    assert "token 4 is 'Wort'" in workspace.run("--set", f"finetune_from={start}", fails=True)
    assert not workspace.calls("train")


def test_a_published_checkpoint_in_the_old_format_is_read(tmp_path):
    state = {"model": {}, "args": Namespace(source_lang="de", data="/bin")}
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    assert checkpoints.training_state(tmp_path / "model.pt").seconds == 0
    assert checkpoints.vocabulary(tmp_path / "model.pt").languages["source"] == "de"


def test_a_dry_run_counts_models_and_disk_and_notices_missing_files(workspace, monkeypatch):
    parsed = check.Parsed({}, {}, parameters=50_000_000)
    monkeypatch.setattr(check, "parse", lambda calls, *_: [parsed] * len(calls))
    (workspace.root / "valid.tsv").unlink()
    (workspace.root / "test.tsv").unlink()
    arguments = ("--dry-run", "--seeds", "1", "2", "3", "--set", "finetune_from=base.pt")
    errors = workspace.run(*arguments, fails=True)
    assert all(name in errors for name in ("valid.tsv", "test.tsv", "base.pt"))
    assert "# 6 model(s) will be trained" in workspace.printed
    # The best and the last checkpoint, each with Adam's two numbers for a weight.
    assert f"roughly {6 * 2 * 3 * 4 * 50e6 / 1e9} GB" in workspace.printed


def test_a_model_that_runs_out_of_memory_stops_and_goes_on_as_the_error_says(workspace):
    arguments = ("--set", "method_flags.tfot.memory=800")
    error = workspace.run(*arguments, fails=True).splitlines()[-1]
    assert (
        "tfot seed 1 ran out of memory" in error and not (workspace.out / "results.json").exists()
    )
    shutil.copytree(workspace.model() / "checkpoints", workspace.model("tfot") / "checkpoints")
    cure = error.partition("add --set ")[2].split()
    assert "update-freq was unset" in workspace.run(*arguments, cure[1], fails=True)
    short = ("train.max-tokens=4", "train.update-freq=384")
    assert "would skip sentences" in workspace.run(*arguments, *short, fails=True)
    workspace.run(*arguments, *cure)
    [call] = workspace.calls("train")
    assert (call.value("--max-tokens"), call.value("--update-freq")) == ("768", "2")
    assert len(workspace.results["rows"]) == 2


def test_what_an_earlier_version_let_pass_stands_beside_the_scores(workspace):
    workspace.run(*MLE)
    steps = ({"num_updates": update, "lr": rate} for update, rate in [(2, 1), (5, 0), (10, 0)])
    with (workspace.model() / "train.log").open("a") as log:
        log.write("t | WARNING | x | attempting to recover from OOM in forward/backward pass\n")
        log.writelines(f"t | INFO | train_inner | {json.dumps(step)}\n" for step in steps)
    workspace.run(*MLE)
    lost, idle = workspace.results["warnings"]
    assert "skipped 1 batch(es)" in lost and "rate of 0 from update 5" in idle


def test_a_method_that_would_end_before_its_start_is_refused(workspace):
    late = "methods=[mixer]", "method_flags.mixer.mixer-start-update=8"
    assert workspace.study(*late, "train.max-update=9").models
    with pytest.raises(UserError, match="mixer would end before its mixer-start-update of 8"):
        workspace.study(*late, "train.max-update=8")


@pytest.mark.parametrize(("target", "joins"), [("en", "sentencepiece"), ("zh_CN", None)])
def test_validation_bleu_is_on_pieces_where_words_have_no_spaces(workspace, target, joins):
    changes = "train.eval-bleu=true", "data.subwords=sentencepiece", f"data.target={target}"
    assert workspace.study(*changes).models[0].flags.get("eval-bleu-remove-bpe") == joins


@pytest.mark.parametrize(("limit", "factor"), [("null", 1.5), (30, None)])
def test_outputs_may_be_longer_than_their_sources_unless_a_limit_is_given(workspace, limit, factor):
    study = workspace.study(f"generate={{max-len-a: null, max-len-b: {limit}}}")
    assert study.models[0].decoding_flags.get("max-len-a") == factor


def test_the_users_log_level_cannot_hide_a_skipped_batch(workspace, monkeypatch):
    monkeypatch.setenv("LOGLEVEL", "ERROR")
    study = workspace.study()
    training = train.command(study, study.models[0], study.slots(1)[0])
    assert training.environment(None)["LOGLEVEL"] == "INFO"
