"""Decoding again without training again: sweeps, averages and ensembles."""

import shlex
import shutil

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.schema import Launch
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.reporting import Results, tables

BLEU = ("--set", "score.metrics=[bleu]")
SWEEP = (*BLEU, "sweep_generate.lenpen=[1,2,3]")


def decoded(workspace, split):
    calls = [call for call in workspace.calls("generate") if call.value("--gen-subset") == split]
    return [(call.value("--path").split("/")[-4], call.value("--lenpen")) for call in calls]


def test_a_sweep_is_chosen_for_each_method_on_validation_and_used_once_on_test(workspace):
    workspace.run(stages="prepare train")
    workspace.run(*SWEEP)
    assert not workspace.calls("train") and len(decoded(workspace, "valid")) == 6
    assert decoded(workspace, "test") == [("mle", "2"), ("tfot", "1")]
    results = workspace.results
    assert [model["decoding"]["lenpen"] for model in results["settings"]["models"]] == [2, 1]
    assert results["settings"]["trials"]["tfot"][0] == {
        "flags": {"lenpen": 1},
        "valid": pytest.approx(100),
    }
    assert "mle lenpen=2; tfot lenpen=1" in results["notes"][-1]
    assert Model.finished(workspace.out).decoding_flags["lenpen"] == 2

    workspace.run(*BLEU, "sweep_generate.lenpen=[0,1,2,3]", stages="generate")
    assert decoded(workspace, "valid") == [("mle", "0"), ("tfot", "0")]
    assert decoded(workspace, "test") == []


def test_a_model_that_is_trained_again_is_tried_again(workspace):
    arguments = ("--methods", "mle", *BLEU, "sweep_generate.lenpen=[1]")
    workspace.run(*arguments, stages="prepare train generate")
    shutil.rmtree(workspace.model() / "checkpoints")
    (workspace.model() / "trained.json").unlink()
    workspace.run(*arguments, stages="train generate")
    assert decoded(workspace, "valid") == [("mle", "1")]


def test_an_average_outlives_its_checkpoints_and_too_few_move_nothing(workspace, save_checkpoint):
    workspace.run(stages="prepare train generate")
    for epoch in (1, 2):
        save_checkpoint(workspace.model() / f"checkpoints/checkpoint{epoch}.pt", updates=5 * epoch)
    errors = workspace.run("--set", "average_last=2", stages="generate", fails=True)
    assert "average_last is 2, but tfot seed 1 kept 1" in errors and not workspace.calls()

    averaged = ("--methods", "mle", *BLEU, "average_last=2")
    workspace.run(*averaged, stages="generate")
    shutil.rmtree(workspace.model() / "checkpoints")
    workspace.run(*averaged, "sweep_generate.lenpen=[2]", stages="generate")
    paths = [call.value("--path").split("seed-1/")[1] for call in workspace.calls("generate")]
    assert paths == ["trials/average.pt", "outputs/average.pt"]
    assert list(workspace.model().rglob("*.pt")) == [workspace.model() / "outputs/average.pt"]


def test_epochs_can_be_kept_for_a_later_average(workspace):
    model = workspace.study("train.keep-last-epochs=5").models[0]
    flags = model.train(workspace.out, Launch(), Slot((), 1)).flags
    assert flags["keep-last-epochs"] == 5 and "no-epoch-checkpoints" not in flags


def test_an_ensemble_is_one_system_and_no_seed(workspace):
    arguments = (*BLEU, "ensemble=true", "method_seeds.tfot=[2,3]", "method_seeds.mle=[1,2]")
    workspace.run("--dry-run", *arguments)
    planned = shlex.split(workspace.printed.splitlines()[-1])[5:]
    workspace.run(*arguments)
    call = workspace.calls("generate")[-1]
    best = (workspace.model("tfot", seed) / "checkpoints/checkpoint_best.pt" for seed in (2, 3))
    assert call.value("--path") == ":".join(map(str, best)) and call["arguments"] == planned

    results = Results.load(workspace.out / "results.json")
    assert [row.seed for row in results.rows] == [1, 2, 2, 3]
    assert results.ensembles.members == {"mle": [1, 2], "tfot": [2, 3]}
    assert [comparison.method for comparison in results.ensembles.comparisons] == ["tfot"]
    [table] = tables.ensemble_tables(results)
    assert len(table.rows) == 2 and "Seeds" not in table.header and "Ensembles" in workspace.printed

    workspace.run(*arguments, "method_seeds.mle=[1,2,3]", stages="train generate")
    assert [call.value("--path").count(":") for call in workspace.calls("generate")] == [0, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["ensemble=true"], "needs several seeds"),
        (["ensemble=true", "seeds=[1,2]", "train.src-embedding-copy=true"], "cannot decode"),
        (["sweep_generate.beam=[]"], "is empty"),
        (["sweep_generate.gen-subset=[test]"], "use `splits`"),
        (["sweep_generate.beam=[2,4]", "generate.beam=3"], "would do nothing"),
        ([f"sweep_generate.beam={list(range(101))}"], "101 combinations"),
    ],
)
def test_what_cannot_work_is_refused(workspace, settings, message):
    with pytest.raises(UserError, match=message):
        workspace.study(*settings)
