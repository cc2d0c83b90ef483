"""What the runner asks of GPUs, which are pretended here."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.recipe.flags import OUR_CRITERIONS
from fairseq_ot.experiments.stages import check, train
from fairseq_ot.experiments.store import study
from fairseq_ot.installation.gpus import WITHOUT_CUDNN_ATTENTION
from tests.installation.driver import write_driver

MLE = ("--methods", "mle")
STOCK = "method_flags.mle.criterion=label_smoothed_cross_entropy"


@pytest.fixture
def gpus(workspace, monkeypatch):
    def have(count, capability=(9, 0)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        monkeypatch.setattr(study, "require_usable_gpus", lambda: None)
        monkeypatch.setattr(devices, "visible_gpus", lambda: [str(n) for n in range(count)])
        monkeypatch.setattr(devices, "least_capability", lambda: capability if count else (0, 0))

    return have


def arithmetic(workspace):
    return [(c["tool"], "--fp16" in c["arguments"], c["tf32"]) for c in workspace.calls()]


def test_a_new_folder_trains_in_mixed_precision_and_can_be_scored_anywhere(workspace, gpus):
    gpus(1)
    workspace.run(*MLE)
    assert arithmetic(workspace)[1:] == [
        ("train", True, "1"),
        ("exposure", False, None),
        ("generate", False, None),
    ]
    assert all(WITHOUT_CUDNN_ATTENTION.keys() <= {*c["variables"]} for c in workspace.calls()[1:])
    assert "train in mixed" in workspace.run(*MLE, "--set", "precision=float32", fails=True)
    gpus(0)
    workspace.run(*MLE)
    assert workspace.results["trainings"][0]["precision"] == "mixed"
    assert workspace.results["trainings"][0]["cpu_seconds"] is None
    assert "needs a GPU" in workspace.run(*MLE, "--seeds", "2", fails=True)


def test_a_folder_goes_on_as_it_began(workspace, gpus):
    arguments = (*MLE, "--set", "train.batch-size=20")
    workspace.run(*arguments, stages="prepare train")
    path = workspace.model() / "settings.json"
    record = json.loads(path.read_text())
    del record["train"]["required-batch-size-multiple"]  # as version 0.1.0 wrote it
    path.write_text(json.dumps(record))
    gpus(1)
    workspace.run(*arguments, "--seeds", "1", "2", stages="train")
    assert arithmetic(workspace) == [("train", False, None)]
    assert "--required-batch-size-multiple" not in workspace.calls()[0]["arguments"]


@pytest.mark.parametrize(
    ("capability", "setting", "precision"),
    [
        ((7, 0), "seeds=1", "mixed"),
        ((6, 1), "seeds=1", "float32"),
        ((9, 0), "precision=float32", "float32"),
        ((9, 0), "precision=tf32", "tf32"),
        ((9, 0), "train.fp16=false", "float32"),
        ((9, 0), "method_flags.tfot.bf16=true", "float32"),
        ((9, 0), "method_flags.tfot.cpu=true", "float32"),
    ],
)
def test_all_methods_get_one_precision(workspace, gpus, capability, setting, precision):
    gpus(1, capability)
    assert [model.precision for model in workspace.study(setting).models] == [precision] * 2


@pytest.mark.parametrize("section", ["train", "method_flags.mle"])
def test_no_command_of_a_model_on_the_cpu_sees_a_gpu(workspace, gpus, section):
    gpus(2)
    workspace.run(*MLE, "--set", f"{section}.cpu=true", stages="prepare train generate")
    assert [call["gpus"] for call in workspace.calls()[1:]] == [""] * 3
    assert workspace.calls("train")[0].value("--distributed-world-size") == "1"


@pytest.mark.parametrize(
    ("count", "jobs", "models", "advised"),
    [(8, 1, 4, 4), (4, 2, 12, 4), (4, 4, 12, None), (8, 1, 1, None), (1, 1, 4, None)],
)
def test_jobs_are_advised_where_batches_would_be_split(
    workspace, gpus, count, jobs, models, advised
):
    gpus(count)
    advice = workspace.study("methods=mle", f"seeds={list(range(models))}", jobs=jobs).jobs_advice()
    assert f"--jobs {advised} " in advice if advised else advice is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_is_one_line_unless_the_cpu_is_chosen(workspace, monkeypatch):
    write_driver(workspace.root, "535.104.05", ["8.0"])
    monkeypatch.setenv("PATH", f"{workspace.root}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    [line] = workspace.run(*MLE, fails=True).splitlines()
    assert "driver 535" in line and not workspace.out.exists()
    workspace.run(*MLE, "--set", "train.cpu=true", stages="prepare train")


@pytest.mark.parametrize(("own", "expected"), [(None, "268435456"), ("1", None)])
def test_a_training_on_the_cpu_keeps_its_memory_unless_the_user_has_tuned_that(
    workspace, monkeypatch, own, expected
):
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_"))]:
        monkeypatch.delenv(name)
    if own:
        monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", own)
    workspace.run(*MLE, stages="prepare train")
    assert [call["malloc"] for call in workspace.calls()] == [None, expected]


def training_lines(made):
    [slot] = made.slots(1)
    return [train.command(made, m, slot.for_flags(m.flags)).line() for m in made.models]


def graph_flags(made):
    words = (line.split() for line in training_lines(made))
    return [next((word for word in each if word.endswith("-graphs")), None) for each in words]


@pytest.mark.parametrize(
    ("count", "setting", "is_on", "flags"),
    [
        (1, "seeds=1", True, [None, None]),
        (1, "cuda_graphs=true", True, ["--cuda-graphs"] * 2),
        (1, "cuda_graphs=false", False, ["--no-cuda-graphs"] * 2),
        (1, STOCK, False, [None, "--no-cuda-graphs"]),
        (1, "method_flags.tfot.criterion=mine", False, ["--no-cuda-graphs", None]),
        (0, "cuda_graphs=true", False, [None, None]),
        (0, "cuda_graphs=false", False, [None, None]),
    ],
)
def test_all_methods_have_cuda_graphs_or_none(workspace, gpus, count, setting, is_on, flags):
    gpus(count)
    made = workspace.study(setting)
    assert (made.cuda_graphs, graph_flags(made)) == (is_on, flags)


def test_the_runner_knows_the_criterions_that_have_graphs():
    from fairseq.criterions import CRITERION_DATACLASS_REGISTRY as CONFIGS

    ours = (name for name, each in CONFIGS.items() if each.__module__.startswith("fairseq_ot."))
    assert {name for name in ours if hasattr(CONFIGS[name], "cuda_graphs")} == set(OUR_CRITERIONS)


def test_a_folder_keeps_its_graphs_and_never_has_a_baseline_without_them(workspace, gpus):
    gpus(1)
    workspace.run("--methods", "tfot", stages="prepare train")
    with pytest.raises(UserError, match="train with them"):
        workspace.study("cuda_graphs=false")
    for settings in ([STOCK], [STOCK, "cuda_graphs=true"]):
        with pytest.raises(UserError, match="mle would train without the CUDA graphs"):
            check.before_preparing(workspace.study(*settings, stages=["train"]))
    joined = workspace.study("methods=[tfot,mine]", "method_flags.mine.criterion=mine")
    assert "mine without, so their times" in joined.graphs_warning()

    path = workspace.model("tfot") / "settings.json"
    record = json.loads(path.read_text())
    del record["cuda_graphs"]  # as earlier versions wrote it
    path.write_text(json.dumps(record))
    assert graph_flags(workspace.study()) == ["--no-cuda-graphs"] * 2


def test_a_share_of_the_batch_that_would_skip_sentences_is_refused(workspace, gpus):
    """Each target has 6 words and its end. fairseq drops what is longer than `max-tokens`."""
    gpus(8)
    errors = workspace.run(*MLE, "--set", "train.max-tokens=48", fails=True)
    assert "has 6 tokens" in errors and "at most 6 for each" in errors
    assert not workspace.calls("train")
    check.before_training(workspace.study("train.max-tokens=48", "launch.processes=6"))
    check.before_training(workspace.study("train.max-tokens=48", jobs=2))


def test_zero_sharding_gets_the_gradients_that_it_needs_in_mixed_precision(workspace, gpus):
    gpus(2)
    assert "--fp16-no-flatten-grads" in training_lines(workspace.study("train.zero-sharding=os"))[0]
    assert "--fp16-no-flatten-grads" not in training_lines(workspace.study())[0]


@pytest.mark.parametrize(("nodes", "uses_srun"), [("1", False), ("2", True)])
def test_slurm_uses_srun_only_for_several_nodes(tmp_path, nodes, uses_srun):
    (tmp_path / "fairseq-ot").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "fairseq-ot").chmod(0o755)
    root = Path(__file__).parents[2]
    job = {"JOB_NUM_NODES": nodes, "JOB_ID": "7", "CPUS_PER_TASK": "4", "SUBMIT_DIR": str(root)}
    variables = {f"SLURM_{name}": value for name, value in job.items()}
    variables["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    line = ["bash", root / "scripts/slurm.sh", "demo", "--jobs", "2"]
    printed = subprocess.check_output(line, env=variables, text=True)
    assert printed.startswith("run demo --jobs 2") and ("srun" in printed) == uses_srun
