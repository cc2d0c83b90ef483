"""Training, resuming and the commands that read a checkpoint, on a CUDA device."""

import json
import shutil

import pytest
import torch
from fairseq import metrics, options, utils
from fairseq_cli import generate

from fairseq_ot.analysis.loading import load_model
from fairseq_ot.cli.main import main
from tests.device.cases import NAT, ON_CUDA, SIMULATED
from tests.toy import data_flags, train, train_flags, weights

pytestmark = [*ON_CUDA, pytest.mark.slow]

SFOT = "sfot --ot-iterations 2"
RUNS = {
    "fp16": ("prenorm", f"{SFOT} --ot-grad-share 0.1 --fp16 --fp16-init-scale 4 --clip-norm 1"),
    "amp": (NAT, "order_agnostic --ot-iterations 2 --ot-floor 0 --amp --amp-init-scale 4"),
    "bf16": ("luong", "consistency --ot-plan identity --bf16"),
    "float32": ("transformer_lm", f"{SFOT} --clip-norm 1"),
}


def train_until(updates, name, folder):
    common = "--dropout 0.1 --optimizer adam --lr 1e-3 --batch-size 2 --no-epoch-checkpoints"
    flags = train_flags(*RUNS[name], f"{common} --max-valid-steps 1 --max-update {updates}")
    metrics.reset()
    train([*(flag for flag in flags if flag != "--cpu"), "--save-dir", str(folder)])
    return folder / "checkpoint_last.pt"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The checkpoint of one of RUNS, after one update and another that was resumed."""
    folder = tmp_path_factory.mktemp("runs")

    def checkpoint(name):
        if not (folder / name).exists():
            shutil.copy(train_until(1, name, folder / name), folder / name / "first.pt")
            train_until(2, name, folder / name)
        return folder / name / "checkpoint_last.pt"

    return checkpoint


@pytest.mark.parametrize("name", RUNS)
def test_training_resumes(trained, name):
    path = trained(name)
    assert torch.load(path)["optimizer_history"][-1]["num_updates"] == 2
    moved = weights(path) - weights(path.with_name("first.pt"))
    assert 0 < moved.abs().max() < 0.02


def test_a_resume_in_float16_gives_the_bits_of_an_unbroken_run(trained, tmp_path):
    resumed, unbroken = trained("fp16"), train_until(2, "fp16", tmp_path)
    ours, expected = (torch.load(each)["last_optimizer_state"] for each in (resumed, unbroken))
    (flat,), (wanted,) = (each["fairseq_ot_precision"]["weights"] for each in (ours, expected))
    # A real card adds some gradients up in any order.
    assert torch.equal(flat, wanted) if SIMULATED else (flat - wanted).abs().median() < 1e-6


def test_gradients_on_the_cpu_are_clipped_though_there_is_a_gpu():
    parameters = list(torch.nn.Linear(3, 4).parameters())
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    assert utils.clip_grad_norm_(parameters, 2).item() == 4
    assert parameters[1].grad.tolist() == pytest.approx([0.5] * 4)


def test_a_model_loads_on_the_gpu_unless_the_cpu_is_asked_for(trained):
    for cpu in False, True:
        model = load_model(trained("float32"), None, cpu=cpu).model
        assert next(model.parameters()).is_cpu == cpu


@pytest.mark.parametrize(
    ("name", "task"),
    [("bf16", ""), ("amp", "--task translation_lev --iter-decode-max-iter 0")],
    ids=["beam", "parallel"],
)
def test_decoding_gives_the_cpus_translations(trained, name, task, tmp_path):
    def translations(extra):
        flags = f"{task} --beam 2 --max-len-b 3 --num-workers 0 {extra}".split()
        paths = ["--path", str(trained(name)), "--results-path", str(tmp_path)]
        parser = options.get_generation_parser()
        generate.main(options.parse_args_and_arch(parser, [*data_flags(), *flags, *paths]))
        lines = (tmp_path / "generate-test.txt").read_text().splitlines()
        return [line.split("\t")[::2] for line in lines if line.startswith("H-")]

    found = translations("")
    assert len(found) == 6 and found == translations("--cpu")


@pytest.mark.parametrize("name", ["bf16", "float32"])
def test_exposure_gives_the_cpus_figures(trained, name, tmp_path):
    def measured(*extra):
        out = tmp_path / "gap.json"
        assert main(["exposure", str(trained(name)), "--out", str(out), *extra]) == 0
        return json.loads(out.read_text())

    found, expected = measured(), measured("--cpu")
    assert found["sentences"] == expected["sentences"]
    for key in "distances", "cosines":
        assert found[key] == pytest.approx(expected[key], abs=1e-3)


def test_cold_samples_are_the_cpus(trained, tmp_path):
    def sampled(*extra):
        flags = ["--count", "3", "--max-length", "4", "--inverse-temperatures", "1e6", *extra]
        assert main(["sample", str(trained("float32")), "--out", str(tmp_path), *flags]) == 0
        return (tmp_path / "alpha-1e+06.txt").read_text().splitlines()

    found = sampled()
    assert len(found) == 3 and found == sampled("--cpu")


def test_align_links_each_word_to_itself_under_shared_embeddings(trained, tmp_path):
    (tmp_path / "pairs").write_text("w1 w2 w3 ||| w3 w1 w2\n")
    files = ["--pairs", str(tmp_path / "pairs"), "--out", str(tmp_path)]
    assert main(["align", str(trained("fp16")), *files, "--plot"]) == 0
    assert (tmp_path / "checkpoint_last.pharaoh").read_text() == "0-1 1-2 2-0\n"
