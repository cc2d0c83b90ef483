"""The recipe key `user_dir`, and what fairseq's own parsers make of a recipe's switches."""

import shutil
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import plugin, preflight, switches
from fairseq_ot.experiments.finished import open_model
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.recipes import load_recipe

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
    loader = open_model(workspace.out).flags["user-dir"]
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


@pytest.mark.slow
def test_fairseq_loads_both_plugins_and_takes_switches_as_written(own):
    settings = "{arch: mine, left-pad-source: false, left-pad-sorce: false, weight-decay: off}"
    recipe = load_recipe("demo", ["methods=tfot", f"train={settings}", f"user_dir={own}"])
    calls = preflight.calls_of(recipe, RunFolder(Path("/out")))
    _, train, generate = parsed = preflight.check_calls(calls, own, 996)
    assert train.switches["left-pad-source"] is generate.switches["left-pad-source"] is False
    misspelt, valued = preflight.idle_flags(calls, parsed)
    assert "left-pad-sorce" in misspelt and "weight-decay" in valued
    attention, feed_forward, norm = 4 * (64 * 64 + 64), 2 * 64 * 128 + 128 + 64, 2 * 64
    layers = 2 * (3 * attention + 2 * feed_forward + 5 * norm)
    assert train.parameters == 1000 * 64 + layers + 2 * norm


def test_a_switch_that_an_architecture_keeps_on_is_refused():
    call = preflight.Call("train", [], {"encoder-normalize-before": False})
    with pytest.raises(UserError, match="fairseq would take it as true"):
        preflight._check_switches(call, preflight.Parsed({}, {"encoder-normalize-before": True}))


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
    assert {f.name.replace("_", "-") for f in fields if f.default is True} == switches.ON_BY_DEFAULT
