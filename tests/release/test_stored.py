"""What release e3b0636 wrote still opens, whole, and goes on without retraining."""

import json
from pathlib import Path

import pytest
import torch

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.reporting import Results
from tests.release import probes
from tests.release.test_interface import losses
from tests.toy import assert_close

pytestmark = pytest.mark.usefixtures("stored")

RELEASE = probes.recorded()
MODEL = Path("run/models/sfot-c/seed-1")


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASE["checkpoints"])
def test_a_checkpoint_validates_and_resumes_as_it_did(name, caplog):
    old = RELEASE["checkpoints"][name]
    loss = probes.validate(f"checkpoints/{name}/checkpoint_last.pt")
    assert loss == pytest.approx(old["valid"], rel=1e-5)
    assert_close(torch.tensor(probes.resume(name, old["flags"])), torch.tensor(old["moved"]), 2e-3)
    assert "changed flags" not in caplog.text


def test_prepared_data_encodes_and_decodes_as_it_did():
    corpus = PreparedCorpus.load(Path("run/data/text"))
    assert corpus.encode("der Hund sieht grün", "source") == RELEASE["encoded"]
    assert corpus.decode(RELEASE["encoded"]) == "der Hund sieht grün"
    assert len(corpus.references("test").read_text().splitlines()) == corpus.sizes["test"] == 6


def as_tree(path):
    """A JSON file with its lists as dictionaries, so that `losses` looks inside them."""

    def tree(value):
        if isinstance(value, list):
            value = dict(enumerate(value))
        return {k: tree(each) for k, each in value.items()} if isinstance(value, dict) else value

    return tree(json.loads(path.read_text(encoding="utf-8")) | {"format": None})


def test_every_results_file_loads_whole():
    paths = [*Path("results").glob("*.json"), Path("run/results.json")]
    assert len(paths) == 8
    for path in paths:
        Results.load(path).save(Path("again.json"))
        assert losses(as_tree(path), as_tree(Path("again.json"))) == []


def run(*arguments):
    """Run the stored recipe, check that nothing is prepared or trained, and return the scores."""
    kept = [*Path("run/data/bin").iterdir(), *MODEL.glob("checkpoints/*"), MODEL / "train.log"]
    before = [path.stat().st_mtime_ns for path in kept]
    assert main(["run", "recipe.yaml", "--out", "run", *arguments]) == 0
    assert [path.stat().st_mtime_ns for path in kept] == before
    assert not list(MODEL.glob("old-outputs-*"))
    return as_tree(Path("run/results.json"))


@pytest.mark.slow
def test_a_moved_run_folder_decodes_scores_and_reports_without_retraining():
    old, outputs = as_tree(Path("run/results.json")), MODEL / "outputs" / "test.txt"
    translations = outputs.read_text(encoding="utf-8")
    outputs.unlink()
    new = run()
    assert outputs.read_text(encoding="utf-8") == translations
    assert losses({key: old[key] for key in ("rows", "trainings")}, new) == []
    assert Path("run/report.html").stat().st_size > 1000
