import json
import sys
from pathlib import Path

import pytest
import torch

from fairseq_ot.cli.main import main
from fairseq_ot.experiments.launch import command
from fairseq_ot.experiments.recipe.loading import load_recipe
from fairseq_ot.experiments.stages import check
from fairseq_ot.experiments.store.study import Study

RECIPE = """\
extends: small_transformer
data: {source: de, target: en, train: train.tsv, valid: valid.tsv, test: test.tsv, subwords: none,
  columns: [1, 2], drop_leaks: false}
methods: [mle, tfot]
splits: [test]
"""


def pytest_itemcollected(item):
    if "workspace" in item.fixturenames:  # It starts processes.
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def save_checkpoint():
    def save(path, updates=10, seconds=7.0, weights=None, **more):
        path.parent.mkdir(parents=True, exist_ok=True)
        state = {
            "model": weights or {"weight": torch.zeros(100)},
            "optimizer_history": [{"num_updates": updates}],
            "extra_state": {"previous_training_time": seconds},
            "last_optimizer_state": {"step": updates},
        }
        torch.save(state | more, path)
        return path

    return save


class Call(dict):
    def value(self, flag):
        return self["arguments"][self["arguments"].index(flag) + 1]


class Workspace:
    """A user's corpus and recipe, run with fake_fairseq.py in fairseq's place."""

    def __init__(self, root, capsys):
        self.root, self.out, self._capsys = root, root / "my run", capsys
        (root / "recipe.yaml").write_text(RECIPE)
        for split, numbers in {"train": range(60), "valid": range(9), "test": range(40)}.items():
            pairs = [f"das ist {split} {n % 7} Ende\tthis is line {n} the end\n" for n in numbers]
            (root / f"{split}.tsv").write_text("".join(pairs))

    def run(self, *arguments, stages="prepare train generate score", fails=False):
        """Return standard error; standard output is kept in `printed`."""
        (self.root / "calls.jsonl").write_text("")
        argv = ["run", "recipe.yaml", "--out", str(self.out), "--stages", *stages.split()]
        status = main([*argv, *arguments])
        self.printed, errors = self._capsys.readouterr()
        assert status == int(fails), errors
        return errors

    def calls(self, tool=None):
        """The fairseq commands of the latest run."""
        calls = map(json.loads, (self.root / "calls.jsonl").read_text().splitlines())
        return [Call(call) for call in calls if tool in (None, call["tool"])]

    def model(self, method="mle", seed=1):
        return self.out / "models" / method / f"seed-{seed}"

    def study(self, *overrides, **options):
        return Study(load_recipe("recipe.yaml", overrides), self.out, **options)

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())


def accept(commands, *_):
    """In place of fairseq's parsers. Only the criterion `mine` comes from a plugin."""
    return [
        check.Parsed(
            dict.fromkeys(["fp16", "joined-dictionary", "left-pad-source"], False), {}, own
        )
        for own in (each.flags.get("criterion") == "mine" for each in commands)
    ]


@pytest.fixture
def workspace(tmp_path, monkeypatch, capsys, save_checkpoint):
    fake = [sys.executable, "-S", str(Path(__file__).with_name("fake_fairseq.py")), str(tmp_path)]
    monkeypatch.setattr(command, "program", lambda tool: [*fake, tool])
    monkeypatch.setattr(check, "parse", accept)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    save_checkpoint(tmp_path / "checkpoint.pt")
    return Workspace(tmp_path, capsys)
