"""The real fairseq commands, at smoke size."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fairseq_ot.cli.main import main
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import command
from fairseq_ot.experiments.launch.command import program
from fairseq_ot.experiments.recipe.loading import load_recipe
from fairseq_ot.experiments.runner import run_study
from fairseq_ot.experiments.stages import check, distill
from fairseq_ot.experiments.stages.score import read_other_systems
from fairseq_ot.experiments.store.folder import RunFolder
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation._checkpoint_globals import allow_checkpoint_globals

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def on_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.fixture
def in_a_clone(tmp_path_factory, monkeypatch):
    """A working directory with other copies of the packages, as after `pip install .`."""
    clone = tmp_path_factory.mktemp("clone")
    for package in ("fairseq_ot", "fairseq"):
        (clone / package).mkdir()
        (clone / package / "__init__.py").write_text("raise SystemExit('not the installed copy')")
    monkeypatch.chdir(clone)


def smoke(name, corpora, out, *arguments):
    argv = ["run", name, "--smoke", "--out", str(out), "--data-dir", str(corpora), *arguments]
    assert main(argv) == 0
    results = json.loads((out / "results.json").read_text())
    assert results["smoke"] and (out / "report.html").stat().st_size > 1000
    return results


@pytest.mark.parametrize(
    ("name", "method", "metric", "curve"),
    [
        ("sinkhorn_iwslt14_de_en", "sd-hidden", "bleu", "nll_loss"),
        ("sfot_iwslt15_en_vi", "sfot-c", "bleu", "bleu"),
        ("sfot_gigaword", "mixer", "rougeL", "nll_loss"),
    ],
)
@pytest.mark.usefixtures("warm_fairseq")
def test_a_papers_recipe_from_its_raw_files(corpora, tmp_path, name, method, metric, curve):
    if "iwslt14" in name:  # Its samples hold two training sets, and a run does not guess.
        (tmp_path / "given").mkdir()
        for part in ("raw", "train_sample"):
            (tmp_path / "given" / part).symlink_to(corpora / "iwslt14_de_en" / part)
        corpora = tmp_path / "given"
    results = smoke(name, corpora, tmp_path, "--methods", method, "--set", "splits=test")
    [row], [training] = results["rows"], results["trainings"]
    assert (row["method"], row["split"]) == (method, "test") and metric in row["scores"]
    assert training["updates"] == 4 and training["curves"][curve]["updates"][-1] == 4
    assert training["exposure"]["sentences"][0] == 20
    assert training["chunked_loss"]
    [quoted, *_] = [each for each in results["papers"] if each["method"] == method]
    assert metric in quoted["scores"] and not quoted["comparable"]
    outputs = (tmp_path / "models" / method / "seed-1" / "outputs" / "test.txt").read_text()
    assert outputs.count("\n") == 20 and outputs.strip()
    if metric == "bleu":
        tokenizer = "tok:none" if name.startswith("sfot") else "tok:13a"
        assert tokenizer in results["signatures"]["bleu"]


@pytest.mark.usefixtures("warm_fairseq")
def test_the_news_sweep_with_another_systems_samples(corpora, tmp_path):
    other = tmp_path / "gan.txt"
    setting = f"sample.other_systems.Some GAN={other}"
    other.write_text("he said it was a good game .\n" * 49)
    with pytest.raises(UserError, match="49 samples against our 50"):
        read_other_systems(load_recipe("sfot_emnlp2017_news", [setting], smoke=True))
    other.write_text("he said it was a good game .\n" * 60)
    out = tmp_path / "out"
    results = smoke("sfot_emnlp2017_news", corpora, out, "--methods", "sfot-c", "--set", setting)
    rows = {(row["split"], row["inverse_temperature"]): row["scores"] for row in results["rows"]}
    assert set(rows) == {(split, alpha) for split in ("valid", "test") for alpha in (1, 1.5, 4)}
    assert all("bleu_f1_5" in scores for scores in rows.values())
    points = {(each["label"], each["scores"]["self_bleu_4"]) for each in results["other_samples"]}
    assert points == {("Some GAN", 1.0)}


OTHERS = "run demo --methods lexical-ot scheduled_sampling raml mixer spg --set data.max_test=50"
OTHERS += " data.max_valid=20 train.max-update=220 train.validate-interval-updates=null"
OTHERS += " method_flags.mixer.mixer-start-update=180"


@pytest.mark.usefixtures("warm_fairseq")
@pytest.mark.parametrize(("command", "methods"), [("demo", 4), (OTHERS, 5)], ids=["demo", "others"])
def test_every_method_learns_the_demo_corpus(tmp_path, command, methods):
    assert main([*command.split(), "--out", str(tmp_path)]) == 0
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    bleu = {row["method"]: row["scores"]["bleu"] for row in rows}
    assert len(bleu) == methods and min(bleu.values()) > 40, bleu


TINY = [
    "methods=[sfot-c]",
    "data={max_train: 150, max_valid: 5, max_test: 5}",
    "train={max-update: null, max-epoch: 6, dropout: 0.1, validate-interval-updates: null}",
    "average_last=2",
]


def run_tiny(out, stages, *overrides):
    recipe = load_recipe("demo", [*TINY, *overrides], smoke=True)
    layers = [replace(layer, is_own=False) for layer in recipe.layers]  # no check of flags
    recipe = replace(recipe, layers=layers)
    return run_study(Study(recipe, out, stages=stages))


def last_checkpoint(out):
    return out / "models" / "sfot-c" / "seed-1" / "checkpoints" / "checkpoint_last.pt"


def load(path):
    allow_checkpoint_globals()
    return torch.load(path)


def weights(out):
    """fairseq leaves `_float_tensor`, which only marks a device, uninitialized."""
    state = load(last_checkpoint(out))["model"]
    return {name: value for name, value in state.items() if not name.endswith("_float_tensor")}


def kill_during_training(out):
    script = (
        "import sys\n"
        "from fairseq_ot.cli.main import main\n"
        "from fairseq_ot.experiments.stages import check\n"
        "check.check_flags = lambda study: None\n"
        "main(sys.argv[1:])\n"
    )
    words = ["run", "demo", "--smoke", "--out", str(out), "--stages", "train", "--set", *TINY]
    with subprocess.Popen([sys.executable, "-c", script, *words], cwd=out) as process:
        while not last_checkpoint(out).with_name("checkpoint2.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with RunFolder(out).claim():  # its commands have ended
        assert not last_checkpoint(out).with_name("checkpoint6.pt").exists()


@pytest.mark.usefixtures("in_a_clone")
def test_a_killed_run_ends_like_an_unbroken_one_and_two_processes_fine_tune_it(
    tmp_path, warm_fairseq, monkeypatch
):
    unbroken, killed, tuned = (tmp_path / name for name in ("unbroken", "killed run", "tuned"))
    run_tiny(unbroken, ["prepare"])
    for copy in (killed, tuned):
        shutil.copytree(unbroken, copy)
    run_tiny(unbroken, ["train"])
    kill_during_training(killed)
    os.truncate(last_checkpoint(killed), 5000)

    results = run_tiny(killed, ["train", "generate", "score"])
    torch.testing.assert_close(weights(killed), weights(unbroken), rtol=0, atol=0)
    curve = results.trainings[0].curves["nll_loss"]
    assert len(curve.values) == len(curve.seconds) == 6 and curve.seconds == sorted(curve.seconds)
    assert "Loaded checkpoint" in (last_checkpoint(killed).parents[1] / "train.log").read_text()

    monkeypatch.setattr(command, "program", program)  # torchrun starts the installed one
    start = f"finetune_from={last_checkpoint(unbroken)}"
    run_tiny(tuned, ["train"], start, "launch.processes=2", "train={max-epoch: 1, lr: 1e-7}")
    state = load(last_checkpoint(tuned))
    record = json.loads((last_checkpoint(tuned).parents[1] / "trained.json").read_text())
    assert record["cpu_seconds"] > 1  # of its workers, too
    assert state["cfg"]["distributed_training"]["distributed_world_size"] == 2
    assert state["cfg"]["dataset"]["max_tokens"] == 512
    torch.testing.assert_close(weights(tuned), weights(unbroken), rtol=0, atol=1e-4)


HUNGRY = """\
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion, CrossEntropyCriterionConfig

@register_criterion("hungry", dataclass=CrossEntropyCriterionConfig)
class Hungry(CrossEntropyCriterion):
    steps = 0

    def forward(self, model, sample, reduce=True):
        self.steps += model.training
        if self.steps > 4 and model.training and sample["target"].numel() > 40:
            raise RuntimeError("CUDA out of memory")
        return super().forward(model, sample, reduce)
"""
LONG_SOURCE = """\
extends: small_transformer
data: {source: en, target: de, train: train.tsv, valid: short.tsv, test: short.tsv, columns: [1, 2],
  drop_leaks: false, subwords: none}
splits: [test]
user_dir: plugin
methods: [hungry]
method_flags: {hungry: {criterion: hungry, label-smoothing: null, best-checkpoint-metric: loss}}
train: {encoder-layers: 1, decoder-layers: 1, encoder-embed-dim: 8, decoder-embed-dim: 8,
  max-epoch: 1, max-tokens: 64, save-interval-updates: 3, max-source-positions: 32}
generate: {beam: 1, batch-size: 8}
"""


@pytest.mark.usefixtures("warm_fairseq")
def test_running_out_of_memory_loses_no_batch_and_a_long_source_does_not_stop_distillation(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check, "check_flags", lambda study: {})
    monkeypatch.setattr(distill, "_SENTENCES_A_PART", 70)
    Path("plugin").mkdir()
    Path("plugin/__init__.py").write_text(HUNGRY)
    Path("recipe.yaml").write_text(LONG_SOURCE)
    Path("short.tsv").write_text("a b c\tx y z\n")
    Path("train.tsv").write_text("a b c\tx y z\n" * 128 + "a " * 40 + "\tz z\n")
    stages = ["--stages", "prepare", "train", "generate"]

    assert main(["run", "recipe.yaml", "--out", "teacher", *stages]) == 1
    cure = capsys.readouterr().err.splitlines()[-1].partition("add --set ")[2].split()
    assert main(["run", "recipe.yaml", "--out", "teacher", *stages, "--set", *cure]) == 0
    assert "resuming at update 3" in capsys.readouterr().err
    teacher = Model.finished("teacher")
    assert max(teacher.log.steps) == 128 * 4 // 64 and not teacher.log.lost_batches

    student = ["--set", "distill_from=teacher", "--stages", "prepare"]
    assert main(["run", "recipe.yaml", "--out", "student", *student]) == 0
    targets = Path("student/data/distilled/train.tgt").read_text().splitlines()
    assert len(targets) == 129 and targets[-1] == "z z" and len(set(targets[:-1])) == 1
