"""The releases' run folders resume, take a new method and translate, as they recorded."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.experiments import STAGES
from fairseq_ot.experiments.recipe import loading
from fairseq_ot.experiments.recipe.schema import RENAMED
from fairseq_ot.experiments.stages import check, prepare, train
from fairseq_ot.experiments.store.study import Study
from tests.release.test_stored import as_tree, losses

pytestmark = pytest.mark.usefixtures("stored")


@dataclass
class Folder:
    """`old` is a method that it has, and `new` one that it lacks, with the flags `particular`."""

    release: str
    recipe: str
    name: str
    old: str
    new: str
    particular: dict

    def study(self, *overrides):
        return Study(loading.load_recipe(self.recipe, overrides), Path(self.name))

    def run(self, *arguments):
        return main(["run", self.recipe, "--out", self.name, *arguments])

    def model(self, method):
        return Path(self.name, "models", method, "seed-1")

    def recorded(self, method):
        return json.loads((self.model(method) / "settings.json").read_text())


FOLDERS = [
    Folder(".", "recipe.yaml", "run", "sfot-c", "tfot", {"criterion": "tfot"}),
    Folder("346dad1", "transformer.yaml", "transformer", "mle", "raml", {"criterion": "raml"}),
    Folder("346dad1", "lstm.yaml", "lstm", "tfot", "mle", {"criterion": "chunked_cross_entropy"}),
    Folder("346dad1", "nat.yaml", "nat", "nat-ot", "nat", {"criterion": "nat_loss", "lr": 0.001}),
    Folder("a4cd2db", "lexical.yaml", "lexical", "lexical-ot", "raml", {"criterion": "raml"}),
    Folder("a4cd2db", "cut.yaml", "cut", "mle", "raml", {"criterion": "raml"}),
]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request, stored, monkeypatch):
    monkeypatch.chdir(request.param.release)
    return request.param


def check_records(study):
    _, data = prepare.prepared_data(study)
    for model in [*study.first_stages, *study.models]:
        train.checked_settings(model, data)
    return all(map(study.is_done, study.models))


@pytest.mark.parametrize(
    "change", ["train.lr=0.3", "train.max-update=7", "train.arch=lstm", "data.max_length=9"]
)
def test_a_change_of_the_users_own_is_refused(folder, change, capsys):
    assert folder.run("--methods", folder.old, "--stages", "score", "--set", change) == 1
    assert f"{change.partition('=')[0]} was" in capsys.readouterr().err


def test_an_override_that_did_not_reach_a_method_then_is_no_change_now(monkeypatch):
    monkeypatch.chdir("346dad1")
    recipe = json.loads(Path("nat.yaml").read_text()) | {"method_flags": {"nat-ot": {"lr": 0.02}}}
    Path("nat.yaml").write_text(json.dumps(recipe))
    assert check_records(FOLDERS[3].study("train.lr=0.3"))


def test_a_folder_opens_under_the_name_of_a_recipe_that_is_no_longer_built_in(monkeypatch):
    monkeypatch.chdir("346dad1")
    out = Path("nat")
    assert check_records(Study(loading.load_recipe("multi30k_nat_search", out=out), out))


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_a_folder_resumes_takes_a_new_method_and_translates(folder, monkeypatch):
    monkeypatch.setattr(check, "check_flags", lambda study: {})
    old, before = folder.model(folder.old), as_tree(Path(folder.name, "results.json"))
    scored = (old / "outputs" / "test.txt").read_bytes()
    for each in (*before["rows"].values(), *before["trainings"].values()):
        each["method"] = RENAMED.get(each["method"], each["method"])
    kept = [path for path in Path(folder.name).glob("[dmf]*/**/*") if path.is_file()]
    kept = [path for path in kept if RENAMED.keys().isdisjoint(path.parts)]
    stamps = [path.stat().st_mtime_ns for path in kept]

    methods = [row["method"] for row in before["rows"].values()]
    # Release a4cd2db's folders take a new method in test_migration.py, without its training.
    new = [] if folder.release == "a4cd2db" else [folder.new]
    assert folder.run("--methods", *methods, *new, "--stages", *STAGES[:-1]) == 0
    assert [path.stat().st_mtime_ns for path in kept] == stamps
    after = as_tree(Path(folder.name, "results.json"))
    for key in ("rows", "trainings"):
        now = {each["method"]: each for each in after[key].values()}
        assert losses({each["method"]: each for each in before[key].values()}, now) == []
    expected = folder.recorded(folder.old)
    expected["train"].pop("ot-diagnostics-interval", None)
    expected["train"] |= folder.particular
    assert [folder.recorded(method) for method in new] == [expected] * len(new)

    source = f"{folder.name}/data/text/test.source.txt"
    assert main(["translate", folder.name, source, "--method", folder.old, "--out", "a/b"]) == 0
    assert Path("a/b").read_bytes() == scored


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        (FOLDERS[1], "--criterion label_smoothed_cross_entropy"),
        (FOLDERS[4], "--ot-fade-updates 0"),
    ],
    ids=["mle", "lexical-ot"],
    indirect=["folder"],
)
def test_a_model_that_was_killed_in_training_goes_on_as_it_began(folder, flags, monkeypatch):
    """Its record and recipe are lengthened alike, as if it had had one more epoch to go."""
    monkeypatch.setattr(check, "check_flags", lambda study: {})
    model, settings = folder.model(folder.old), folder.recorded(folder.old)
    updates = json.loads((model / "trained.json").read_text())["updates"]
    (model / "trained.json").unlink()
    settings["train"]["max-epoch"] += 1
    (model / "settings.json").write_text(json.dumps(settings))
    longer = ("--stages", "train", "--set", "train.max-epoch=7")
    assert folder.run("--methods", folder.old, *longer) == 0
    assert json.loads((model / "trained.json").read_text())["updates"] == updates * 7 // 6
    assert flags in (model / "train.log").read_text().split("\n$ ")[-1]
