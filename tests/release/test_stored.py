"""The checkpoints, prepared data and results of the releases still open, whole."""

import json
from pathlib import Path

import pytest
import torch

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.reporting import Results
from tests.release import probes
from tests.toy import assert_close

pytestmark = pytest.mark.usefixtures("stored")

RELEASE = probes.recorded()
CHECKPOINTS = {
    f"{release}-{name}": (place, name, old)
    for release, place in (("e3b0636", "."), ("a4cd2db", "a4cd2db"))
    for name, old in probes.recorded(release)["checkpoints"].items()
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CHECKPOINTS)
def test_a_checkpoint_validates_and_resumes_as_it_did(case, monkeypatch):
    place, name, old = CHECKPOINTS[case]
    monkeypatch.chdir(place)
    loss = probes.validate(f"checkpoints/{name}/checkpoint_last.pt")
    assert loss == pytest.approx(old["valid"], rel=1e-5)
    # Half precision rounds otherwise on another processor.
    tolerance = 0.1 if name == "bf16" else 2e-3
    moved = probes.resume(name, old["flags"])
    assert_close(torch.tensor(moved), torch.tensor(old["moved"]), tolerance)


def test_prepared_data_encodes_and_decodes_as_it_did():
    corpus = PreparedCorpus.load(Path("run/data/text"))
    assert corpus.encode("der Hund sieht grün", "source") == RELEASE["encoded"]
    assert corpus.decode(RELEASE["encoded"]) == "der Hund sieht grün"
    assert len(corpus.references("test").read_text().splitlines()) == corpus.sizes["test"] == 6


def losses(old, new, place=""):
    """What `old` has that `new` lacks or has changed."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{place} was {old!r} and is {new!r}"]
    return [
        loss for key in old for loss in losses(old[key], new.get(key, "absent"), f"{place}/{key}")
    ]


def as_tree(path):
    """A JSON file with its lists as dictionaries, so that `losses` looks inside them."""

    def tree(value):
        if isinstance(value, list):
            value = dict(enumerate(value))
        return {k: tree(each) for k, each in value.items()} if isinstance(value, dict) else value

    return tree(json.loads(path.read_text(encoding="utf-8")) | {"format": None})


def test_every_results_file_loads_whole():
    paths = [*Path().glob("**/results/*.json"), *Path().glob("**/results.json")]
    assert len(paths) == 14
    for path in paths:
        Results.load(path).save(Path("again.json"))
        assert losses(as_tree(path), as_tree(Path("again.json"))) == []
