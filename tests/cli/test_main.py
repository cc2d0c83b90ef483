import subprocess
import sys

import pytest

from fairseq_ot.cli.main import COMMANDS, main


@pytest.mark.slow
@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_help_loads_no_heavy_library(command):
    words = [command] * bool(command) + ["--help"]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fairseq_ot", *words],
        capture_output=True,
        text=True,
    )
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "usage: fairseq-ot" in result.stdout
    assert "argparse" in loaded and not loaded & {"torch", "fairseq", "numpy", "matplotlib", "rich"}


@pytest.mark.parametrize("words", [[], ["trian"], ["sample", "x.pt", "--out", "y", "--count", "0"]])
def test_a_wrong_command_line_gets_one_line(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 2 and len(capsys.readouterr().err.splitlines()) == 1


def test_path_is_the_package_folder(capsys):
    assert main(["path"]) == 0
    assert capsys.readouterr().out == sys.modules["fairseq_ot"].__path__[0] + "\n"
