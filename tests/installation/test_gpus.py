"""A GPU that torch cannot use, with a stand-in for nvidia-smi and for torch's answers."""

import os
import warnings

import pytest
import torch

from fairseq_ot.cli.main import main
from fairseq_ot.errors import UserError
from fairseq_ot.installation import diagnosis, gpus
from tests.installation.driver import write_driver

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Gives this machine a driver's answers, and a torch that sees no GPU."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return lambda driver, *capabilities: write_driver(tmp_path, driver, capabilities)


def refusal():
    with pytest.raises(UserError) as caught:
        gpus.require_usable_gpus()
    (line,) = str(caught.value).splitlines()
    return line


@pytest.mark.parametrize(
    ("driver", "capabilities", "backend"),
    [
        ("580.65.06", ["9.0"], None),
        ("580.65.06", ["7.5", "12.0"], None),
        ("580.65.06", ["8.0", "7.0"], "cu126"),
        ("535.104.05", ["8.0"], "cu126"),
        ("570.26", ["10.0"], "cu129"),
        ("470.82.01", [None], "cu118"),
        ("580.65.06", [], None),
    ],
)
def test_the_build_suits_the_driver_and_every_card(machine, driver, capabilities, backend):
    machine(driver, *capabilities)
    assert len(gpus.find_gpus()) == len(capabilities)
    assert gpus.torch_backend(gpus.find_gpus()) == backend


def test_no_gpu_and_a_hidden_one_are_no_fault(machine, monkeypatch):
    machine("535.104.05")
    assert gpus.require_usable_gpus() == "none"
    machine("535.104.05", "8.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hides" in gpus.require_usable_gpus()


def test_a_cpu_build_beside_a_gpu_is_refused(machine, monkeypatch):
    machine("535.104.05", "8.0")
    monkeypatch.setattr(torch.version, "cuda", None)
    line = refusal()
    assert "Card 0 with driver 535" in line and "without CUDA" in line and "backend cu126" in line


def test_an_old_driver_is_refused_in_torchs_words_or_without_them(machine, monkeypatch):
    def too_old():
        text = "CUDA initialization: The NVIDIA driver on your system is too old. Please\nupdate"
        warnings.warn(text, stacklevel=1)
        return False

    machine("535.104.05")  # nvidia-smi need not work
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "cannot start CUDA" in refusal()
    monkeypatch.setattr(torch.cuda, "is_available", too_old)
    assert "is too old);" in refusal()


@pytest.mark.parametrize(
    ("capability", "runs"), [((7, 0), False), ((8, 9), True), ((11, 0), False), ((13, 0), True)]
)
def test_a_card_needs_kernels_of_its_generation_or_older_ptx(
    machine, monkeypatch, capability, runs
):
    machine("580.65.06", "{}.{}".format(*capability))
    answers = {"is_available": True, "device_count": 1, "get_arch_list": CUDA_13}
    answers |= {"get_device_capability": capability, "get_device_name": "Card 0"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    if runs:
        assert gpus.require_usable_gpus() == "Card 0"
    else:
        assert "no kernels for compute capability {}.{}".format(*capability) in refusal()


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU would answer")
def test_doctor_fails_on_a_gpu_that_torch_cannot_use(machine, monkeypatch, capsys):
    machine("535.104.05", "8.0")
    monkeypatch.setattr(diagnosis, "check_fairseq", lambda: diagnosis.Finding("fairseq", "works"))
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    (line,) = (line for line in report.splitlines() if line.startswith("BROKEN"))
    assert "cannot use the Card 0" in line and "cpu kernel" in report
