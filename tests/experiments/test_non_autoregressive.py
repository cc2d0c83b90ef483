"""What recipes for non-autoregressive models use: repeats, a first stage, distillation, padding."""

import json
import shutil

import pytest
import sacrebleu
import torch

from fairseq_ot.experiments.stages import distill

ALL = "prepare train generate score report"
NAT = ("train.task=translation_lev", "train.arch=nonautoregressive_transformer")
FIRST = ("--set", "first_stage={criterion: cross_entropy, max_update: 4000, lr: 0.01}")


def test_repeats_are_removed_for_all_and_reported(workspace):
    workspace.run("--methods", "nat-ot", "nat", "--set", *NAT, "remove_repeats=true", stages=ALL)
    assert not workspace.calls("exposure")
    assert {call.value("--task") for call in workspace.calls("generate")} == {"translation_lev"}
    references = [f"this is line {n} the end" for n in range(40)]
    raw = [f"{line} end" for line in references]
    assert (workspace.model("nat") / "outputs/with-repeats/test.txt").read_text().split("\n")[
        :-1
    ] == raw
    nat, ours = workspace.results["rows"]
    assert workspace.results["baseline"] == nat["method"] == "nat"
    assert nat["scores"]["bleu"] == pytest.approx(100)
    assert nat["decoding"] == {
        "bleu_with_repeats": pytest.approx(sacrebleu.corpus_bleu(raw, [references]).score),
        "repeat_share": pytest.approx(1 / 7),
        "sentences_per_second": 1250.5,
    }
    assert ours["decoding"]["repeat_share"] == 0
    assert "|14.3|1250.5|" in (workspace.out / "report.md").read_text().replace(" ", "")
    assert "14.3" in workspace.printed


def test_repeats_stay_unless_asked(workspace):
    workspace.run("--methods", "nat", "--set", *NAT)
    [row] = workspace.results["rows"]
    assert row["scores"]["bleu"] < 90 and row["decoding"]["bleu_with_repeats"] is None
    workspace.run("--methods", "nat", "--set", *NAT, "remove_repeats=true")
    assert not workspace.calls("train")
    assert workspace.results["rows"][0]["scores"]["bleu"] == pytest.approx(100)


def test_a_method_for_the_other_kind_of_model_is_refused(workspace):
    assert "set train.task" in workspace.run("--methods", "nat", fails=True)
    assert "use the method nat" in workspace.run("--set", *NAT, fails=True)


def test_a_first_stage_is_trained_once_a_seed_and_continued(workspace):
    arguments = (*FIRST, "--seeds", "1", "2", "--jobs", "3")
    assert "not in the tables" not in workspace.run(*arguments)
    trainings = workspace.calls("train")
    assert [call.value("--lr") for call in trainings] == ["0.01"] * 2 + ["0.003"] * 4
    for call in trainings[2:]:
        first = workspace.out / "first-stage" / f"seed-{call.value('--seed')}"
        assert call.value("--finetune-from-model") == str(first / "checkpoints/checkpoint_last.pt")
    assert [each["seconds"] for each in workspace.results["first_stages"]] == [7, 7]
    assert len(workspace.results["trainings"]) == 4

    workspace.out = workspace.out.rename(workspace.root / "moved")
    workspace.run(*arguments, "--methods", "mle", "sfot")
    assert [call.value("--criterion") for call in workspace.calls("train")] == ["sfot"] * 2
    shutil.rmtree(workspace.out / "first-stage")
    workspace.run(*arguments)
    assert not workspace.calls("train")
    changed = workspace.run(*arguments, "--set", "first_stage.lr=1", fails=True)
    assert "first_stage.lr was 0.01 and is now 1" in changed


def test_finetune_from_and_smoke_apply_to_the_first_stage(workspace):
    with (workspace.root / "recipe.yaml").open("a") as recipe:
        recipe.write(FIRST[1].replace("=", ": "))
    workspace.run("--set", "finetune_from=checkpoint.pt", "--smoke", "--dry-run")
    first, *others = [line for line in workspace.printed.split("\n") if "--save-dir" in line]
    assert "--max-update 4 " in first and f"{workspace.root}/checkpoint.pt" in first
    assert len(others) == 2 and all("first-stage/seed-1" in line for line in others)


def test_distillation_replaces_the_training_targets_and_resumes(workspace, monkeypatch):
    workspace.run("--set", "generate.beam=7")
    teacher, workspace.out = workspace.out.rename("teacher"), workspace.root / "student"
    monkeypatch.setattr(distill, "_SENTENCES_A_PART", 20)
    arguments = ("--methods", "tfot", "--set", "distill_from=teacher")
    (workspace.root / "fail-shard-1").touch()
    assert "part 2 of 3 failed" in workspace.run(*arguments, fails=True)
    (workspace.root / "fail-shard-1").unlink()
    workspace.run(*arguments)
    *parts, _ = workspace.calls("generate")
    asked = [(call.value("--distributed-rank"), call.value("--beam")) for call in parts]
    assert asked == [("1", "7"), ("2", "7")]
    distilled = workspace.out / "data" / "distilled"
    assert (distilled / "train.tgt").read_text() == "".join(
        f"this is line {n} the\n" for n in range(60)
    )
    assert workspace.calls("train")[0]["arguments"][0] == str(distilled / "bin")
    assert workspace.results["rows"][0]["scores"]["bleu"] == pytest.approx(100)
    assert workspace.results["settings"]["distill_from"]["method"] == "mle"
    assert "translations by mle seed 1" in workspace.results["notes"][-1]

    other = workspace.run(*arguments, "distill_from.method=tfot", fails=True)
    assert "teacher.method was 'mle' and is now 'tfot'" in other
    assert "distilled targets" in workspace.run("--methods", "tfot", fails=True)
    shutil.rmtree(teacher)
    workspace.run(*arguments)
    assert not workspace.calls("train") and not workspace.calls("generate")


def test_a_teacher_that_cannot_serve_is_refused(workspace):
    workspace.run("--methods", "mle")
    workspace.out = workspace.out.rename("teacher").with_name("student")
    for settings, message in [
        (["distill_from=absent"], "absent is no run folder"),
        (["distill_from={run: teacher, seed: 2}"], "no finished seed 2 of mle; choose from 1"),
        (["distill_from={run: teacher, method: mel}"], "did you mean mle?"),
        (["distill_from=teacher", "data.max_train=30"], "the same `data` section"),
    ]:
        assert message in workspace.run("--set", *settings, fails=True)
        assert not workspace.calls("train")


@pytest.mark.parametrize("left", [True, False])
def test_the_source_is_padded_as_the_recipe_says(workspace, left):
    """fairseq's bare flag turns left padding off."""
    workspace.run("--methods", "mle", "--set", f"train.left-pad-source={left}")
    for call in workspace.calls("train") + workspace.calls("generate"):
        assert ("--left-pad-source" in call["arguments"]) is not left
    stored = json.loads((workspace.model() / "settings.json").read_text())["train"]
    assert stored.get("left-pad-source") is (None if left else True)  # as it always was stored
    errors = workspace.run("--set", f"train.left-pad-source={not left}", fails=True)
    assert f"left-pad-source was {'unset and is now False' if left else 'False'}" in errors


@pytest.mark.parametrize(("count", "mean"), [(1, 7.0), (2, 4.5)])
def test_the_last_checkpoint_counts_when_training_ends_within_an_epoch(
    workspace, save_checkpoint, count, mean
):
    workspace.run("--methods", "mle", stages="prepare train")
    for name, updates in (("1", 1), ("2", 2), ("_last", 7)):
        path = workspace.model() / "checkpoints" / f"checkpoint{name}.pt"
        save_checkpoint(path, updates, weights={"weight": torch.tensor(float(updates))})
    workspace.run("--methods", "mle", "--set", f"average_last={count}")
    assert torch.load(workspace.calls("generate")[0].value("--path"))["model"]["weight"] == mean


def test_the_transport_backend_is_recorded(workspace, monkeypatch):
    monkeypatch.setenv("FAIRSEQ_OT_NO_KERNELS", "1")
    workspace.run("--methods", "mle", "tfot", "rdrop")
    backends = [each["transport_backend"] for each in workspace.results["trainings"]]
    assert backends == [None, "the PyTorch path, since FAIRSEQ_OT_NO_KERNELS is set", None]
