import subprocess
import sys

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.installation import environment


@pytest.mark.parametrize("command", ["run", "demo"])
def test_help_imports_nothing_heavy(command):
    argv = [sys.executable, "-X", "importtime", "-m", "fairseq_ot", command, "--help"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "--out" in process.stdout and "argparse" in imported
    assert not imported & {"torch", "fairseq", "numpy", "omegaconf", "rich"}


def test_flags_choose_the_runs(tmp_path, capsys):
    flags = ["--methods", "sd-emb-tgt", "--seeds", "7", "8", "--stages", "train", "--dry-run"]
    assert main(["run", "sinkhorn_iwslt14_de_en", "--out", str(tmp_path), *flags]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line and line[0] != "#"]
    assert len(lines) == 2
    for line, seed in zip(lines, (7, 8), strict=True):
        assert "fairseq-train " in line and f"--seed {seed} " in line
        assert "--ot-features embedding --ot-against reference" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["multi30"], "did you mean multi30k?"),
        (["demo", "--jobs", "0"], "1 or more"),
        (["demo", "--methods", "sd_hidden"], "did you mean sd-hidden?"),
        (["demo"], "fairseq-ot setup"),
    ],
)
def test_errors_take_one_line_and_write_nothing(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(environment, "fairseq_version", lambda: None)
    assert main(["run", *arguments, "--out", str(tmp_path / "out")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
