"""Which environment the scripts use and which torch they install, with stand-ins for installers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.installation.driver import write_driver, write_program

ROOT = Path(__file__).parents[2]
NOTING = 'echo "$0 $*" >>"$CALLS"'


@pytest.fixture
def run(tmp_path):
    """Runs a recipe from a copy of the scripts, and returns the commands that it started."""
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "scripts", clone / "scripts")
    for name in "fairseq_ot", "pyproject.toml", "setup.py", "constraints.txt":
        (clone / name).symlink_to(ROOT / name)
    for name in "pip", "uv", "fairseq-ot":
        write_program(clone / ".venv" / "bin" / name, NOTING)
    python = f'case $2 in fairseq_ot.*) exec "{sys.executable}" "$@";; esac; {NOTING}'
    write_program(clone / ".venv" / "bin" / "python", python)
    write_program(tmp_path / "bin" / "python3", "true")
    write_program(tmp_path / "bin" / "fairseq-ot", "exit 127")  # as pyenv's shim would
    write_driver(tmp_path / "bin", "", [])

    def run(**variables):
        variables |= {"PATH": f"{tmp_path / 'bin'}:{os.defpath}", "CALLS": str(tmp_path / "calls")}
        command = ["bash", "-c", "source scripts/recipe.sh; run_recipe demo"]
        subprocess.run(command, cwd=clone, env=variables, check=True, capture_output=True)
        return (tmp_path / "calls").read_text().replace(f"{tmp_path}/", "").splitlines()

    return run


def test_an_active_environment_with_the_package_is_used_as_it_is(run, tmp_path):
    write_program(tmp_path / "bin" / "fairseq-ot", NOTING)
    calls = run()
    assert all(call.startswith("bin/fairseq-ot ") for call in calls) and " run " in calls[-1]


def test_without_one_the_pinned_torch_goes_into_the_clone(run, tmp_path):
    calls = run()
    assert calls[-1].startswith("clone/.venv/bin/fairseq-ot run ")
    assert not any("--torch-backend" in call for call in calls)
    assert "\ntorch==" in (tmp_path / "clone/.venv/constraints.txt").read_text()


@pytest.mark.parametrize(
    ("driver", "variables", "wanted"),
    [
        ("580.65.06", {}, "--torch-backend cu126 torch=="),
        ("470.82.01", {}, "--torch-backend cu118 torch>="),
        ("580.65.06", {"UV_TORCH_BACKEND": "cpu"}, "--torch-backend cpu torch=="),
    ],
)
def test_a_v100_gets_a_build_that_it_can_run_and_keeps_it(run, tmp_path, driver, variables, wanted):
    write_driver(tmp_path / "bin", driver, ["7.0"])
    assert any(wanted in call for call in run(**variables))
    pins = (tmp_path / "clone/.venv/constraints.txt").read_text()
    assert "\nnumpy==" in pins and "\ntorch==" not in pins and "\ntriton==" not in pins
