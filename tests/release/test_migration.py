"""A release's folder is migrated once, and is then like any other."""

import json
import shutil
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe import loading
from fairseq_ot.experiments.recipe.schema import Launch
from fairseq_ot.experiments.store import marker
from fairseq_ot.experiments.store.model import Model
from tests.release.test_runs import FOLDERS, check_records

NAT, LEXICAL, CUT = FOLDERS[3:]


@pytest.fixture
def change_defaults(stored, tmp_path, monkeypatch):
    """Plays a later version, whose built-in recipes say more in every section."""
    configs = shutil.copytree(loading.built_in_folder(), tmp_path / "configs")
    monkeypatch.setattr(loading, "built_in_folder", lambda: configs)
    defaults = configs / "common" / "defaults.yaml"
    text = defaults.read_text()

    def change():
        changed = text.replace("\ntrain:\n", "\ntrain:\n  weight-decay: 0.5\n")
        changed = changed.replace("\ngenerate:\n", "\ngenerate:\n  lenpen: 3\n")
        more = "data: {lowercase: true}\npreprocess: {thresholdsrc: 2}\naverage_last: 2\n"
        defaults.write_text(changed + more)

    return change


@pytest.fixture
def lexical(stored, monkeypatch):
    monkeypatch.chdir(LEXICAL.release)
    return LEXICAL


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def training_flags(model):
    return model.train(Path("data"), Launch(), Slot((), 1)).flags


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_folder_keeps_its_settings_whatever_the_built_in_recipes_now_say(
    folder, change_defaults, monkeypatch
):
    monkeypatch.chdir(folder.release)
    change_defaults()
    for is_migrated in (False, True):
        study = folder.study(f"methods=[{folder.old}]")
        assert study.marker.is_current == is_migrated
        assert check_records(study) and "generate.lenpen unset" in study.history_note()
        more = folder.study(f"methods=[{folder.old},{folder.new}]", "seeds=[1,2]")
        assert {model.flags.get("weight-decay") for model in more.models} == {None}
        old, seed = (model for model in more.models if model.method == folder.old)
        assert old.flags == seed.flags and more.models[0].decoding == more.models[-1].decoding
        study.marker.save(study.folder)


def test_it_is_migrated_once_for_each_version(lexical, change_defaults, monkeypatch):
    assert lexical.run("--methods", "mle", "--stages", "generate") == 0
    change_defaults()
    with pytest.raises(UserError, match=r"data\.lowercase was unset"):
        check_records(lexical.study("methods=mle"))
    monkeypatch.setattr(marker, "_version", lambda: "a later one")
    assert check_records(lexical.study("methods=mle"))


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--set", "train.lr=0.3"], 1), (["--smoke"], 1), (["--stages", "generate", "--dry-run"], 0)],
)
def test_a_refused_run_and_a_dry_run_leave_it_as_it_was(lexical, arguments, status, monkeypatch):
    monkeypatch.setattr("fairseq_ot.experiments.stages.check.check_flags", lambda *_: {})
    before = contents(lexical.name)
    assert lexical.run("--methods", "mle", "rdrop", *arguments) == status
    assert contents(lexical.name) == before


def test_a_kill_between_its_two_steps_loses_nothing(lexical, monkeypatch):
    def killed(*_):
        raise SystemExit(137)

    arguments = ("--methods", "mle", "lexical-ot", "rdrop", "--stages", "generate")
    files = contents(f"{lexical.name}/models")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(marker, "write_record", killed)
        lexical.run(*arguments)
    assert lexical.run(*arguments) == 0
    renamed = {Path(str(path).replace("recommended", "rdrop")): b for path, b in files.items()}
    assert contents(f"{lexical.name}/models") == renamed
    assert json.loads(Path(lexical.name, "run.json").read_text())["format"] == marker.FORMAT


def test_recommended_is_rdrop_and_says_so(lexical, capsys):
    assert Model.finished(lexical.name, "rdrop").checkpoint.is_file()
    with pytest.raises(UserError, match="recommended is now called rdrop"):
        Model.finished(lexical.name, "recommended")
    assert lexical.run() == 1 and "recommended is now called rdrop" in capsys.readouterr().err


def test_a_method_of_the_users_own_may_be_called_recommended(lexical):
    own = "method_flags.recommended={criterion: consistency, ot-plan: identity}"
    assert lexical.run("--stages", "generate", "--set", own) == 0
    assert lexical.model("recommended").exists() and not lexical.model("rdrop").exists()


def test_its_new_models_get_the_checks_of_any_other_folder(lexical):
    idle = "{criterion: tfot, lr-scheduler: polynomial_decay, max-update: 9, total-num-update: 2}"
    with pytest.raises(UserError, match="rate of 0"):
        lexical.study("methods=[mle,idle]", f"method_flags.idle={idle}")


def test_the_plugins_defaults_of_0_1_are_written_out(stored, monkeypatch):
    monkeypatch.chdir(NAT.release)
    assert NAT.run("--stages", "generate") == 0
    [model] = NAT.study().models
    assert training_flags(model)["ot-start-update"] == 0
    assert model.decoding_flags["iter-decode-max-iter"] == 0
    del model.decoding["generate"]["iter-decode-max-iter"]
    assert model.decoding_flags["iter-decode-max-iter"] == 10


def test_its_results_have_the_defaults_that_its_models_were_made_with(lexical):
    assert lexical.run("--methods", "mle", "lexical-ot", "--stages", "score") == 0
    mle, ours = json.loads(Path(lexical.name, "results.json").read_text())["settings"]["models"]
    assert (ours["method"], ours["seed"], ours["finetune_from"]) == ("lexical-ot", 1, None)
    assert ours["train"]["ot-weight"] == 0.5 and "ot-weight" not in mle["train"]
    assert {"beam": 2, "lenpen": 1, "average_last": 0}.items() <= ours["decoding"].items()


def test_lexical_ot_keeps_the_defaults_of_0_2_in_a_folder_that_has_used_it(lexical):
    methods = "methods=[lexical-ot,lexical-one-sided]"
    assert lexical.run("--methods", "mle", "--stages", "generate") == 0
    study = lexical.study(methods, "seeds=[1,2]")
    assert [training_flags(model)["ot-fade-updates"] for model in study.models] == [0] * 4
    assert "train.ot-summary-ratio 0" in study.history_note()
    assert "ot-fade-updates" not in training_flags(CUT.study(methods).models[0])
