"""The recipe key `user_dir`, and what fairseq's own parsers make of a recipe's switches."""

import shutil

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.flags import ON_BY_DEFAULT
from fairseq_ot.experiments.recipe.loading import load_recipe
from fairseq_ot.experiments.stages import check
from fairseq_ot.experiments.store import plugin
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study

CODE = """\
from fairseq.models import register_model_architecture
from fairseq.models.transformer import base_architecture

@register_model_architecture("transformer", "mine")
def mine(args):
    base_architecture(args)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "my_plugin" / "models").mkdir(parents=True)
    (tmp_path / "my_plugin" / "__init__.py").write_text("print('loading')")
    (tmp_path / "my_plugin" / "models" / "mine.py").write_text(CODE)
    return tmp_path / "my_plugin"


def test_every_stage_loads_a_copy_that_moves_with_the_folder(workspace, own):
    arguments = ("--methods", "mle", "--set", "user_dir=my_plugin")
    workspace.run(*arguments)
    loaders = {call.value("--user-dir") for call in workspace.calls()[1:]}
    assert loaders == {str(workspace.out / "user-dir" / plugin.LOADER)}
    assert workspace.results["settings"]["user_dir"] == "my_plugin"
    shutil.rmtree(own)
    workspace.out = workspace.out.rename(workspace.root / "moved")
    workspace.run(*arguments, "splits=valid")
    loader = Model.finished(workspace.out).generate("test", Slot((), 1)).flags["user-dir"]
    assert str(loader) == workspace.calls("generate")[0].value("--user-dir")
    assert (loader.with_name("my_plugin") / "models" / "mine.py").read_text() == CODE


def test_the_plugin_is_looked_for_beside_its_recipe(own):
    own.with_name("a.yaml").write_text("extends: demo\nuser_dir: my_plugin")
    assert load_recipe(str(own.with_name("a.yaml"))).user_dir == str(own)


def test_a_run_folder_inside_the_plugin_is_not_copied(workspace, own):
    workspace.out = own / "runs" / "a"
    workspace.run("--methods", "mle", "--set", "user_dir=my_plugin", stages="prepare train")
    copied = {path.name for path in (workspace.out / "user-dir" / "my_plugin").rglob("*")}
    assert copied == {"__init__.py", "models", "mine.py"}


def test_what_is_no_plugin_is_refused(own, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="not a folder with an __init__"):
        plugin.install(tmp_path / "absent", tmp_path / "home")
    monkeypatch.setattr(plugin, "MAX_BYTES", 20)
    with pytest.raises(UserError, match="move data and checkpoints out"):
        plugin.install(own, tmp_path / "home")


def test_an_edit_is_refused_until_the_models_that_used_the_code_are_deleted(workspace, own):
    (own / "__init__.py").write_text("weights = 'weights.json'")
    (own / "weights.json").write_text("[1]")
    arguments = ("--methods", "mle", "mine", "--set", "user_dir=my_plugin")
    arguments += ("method_flags.mine.criterion=mine",)
    workspace.run(*arguments)
    (own / "notes.txt").write_text("No code reads this.")
    workspace.run(*arguments)
    for name in ("weights.json", "models/mine.py"):
        before = (own / name).read_text()
        (own / name).write_text("[2]")
        for stages in ("prepare train generate score", "score"):
            [line] = workspace.run(*arguments, stages=stages, fails=True).splitlines()
            assert f"{name} has changed since mine seed 1" in line
        assert (workspace.out / "user-dir" / "my_plugin" / name).read_text() == before
        shutil.rmtree(line.partition("to train again delete ")[2])
        workspace.run(*arguments)
        assert [call.value("--criterion") for call in workspace.calls("train")] == ["mine"]
        assert not workspace.results["warnings"]


@pytest.mark.slow
def test_fairseq_loads_both_plugins_and_takes_switches_as_written(own, tmp_path):
    settings = ["methods=[mle,tfot]", "method_flags.tfot.arch=mine", "train.left-pad-source=false"]
    study = Study(load_recipe("demo", [*settings, f"user_dir={own}"]), tmp_path / "out")
    parsed = check.check_flags(study, vocabulary=996)
    assert study.stock_systems == {"mle"}
    assert not any(parsed[name].switches["left-pad-source"] for name in ("tfot", "the test set"))
    attention, feed_forward, norm = 4 * (64 * 64 + 64), 2 * 64 * 128 + 128 + 64, 2 * 64
    layers = 2 * (3 * attention + 2 * feed_forward + 5 * norm)
    assert parsed["tfot"].parameters == 1000 * 64 + layers + 2 * norm


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("encoder-normalize-before", "fairseq would take it as true"),
        ("weight-decay", "takes a value"),
        ("left-pad-sorce", "is unknown"),
    ],
)
def test_a_false_that_would_do_nothing_is_refused(workspace, monkeypatch, flag, message):
    parsed = check.Parsed({"weight-decay": True}, {"encoder-normalize-before": True})
    monkeypatch.setattr(check, "parse", lambda commands, *_: [parsed] * len(commands))
    assert message in workspace.run("--set", f"train.{flag}=false", fails=True)


@pytest.mark.slow
def test_the_settings_that_are_on_by_default_are_all_known():
    import dataclasses

    import fairseq
    from fairseq.dataclass.configs import FairseqConfig

    configs = [
        *fairseq.tasks.TASK_DATACLASS_REGISTRY.values(),
        *fairseq.models.MODEL_DATACLASS_REGISTRY.values(),
        *(
            c
            for r in fairseq.registry.REGISTRIES.values()
            for c in r["dataclass_registry"].values()
        ),
        *(field.type for field in dataclasses.fields(FairseqConfig)),
    ]
    fields = (f for c in filter(dataclasses.is_dataclass, configs) for f in dataclasses.fields(c))
    assert {f.name.replace("_", "-") for f in fields if f.default is True} == ON_BY_DEFAULT
