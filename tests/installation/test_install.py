"""`setup` and `doctor`. The whole route, build included, is scripts/check_install.sh."""

import subprocess
import sys

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.installation import build, diagnosis, environment, install


@pytest.fixture(autouse=True)
def installs(monkeypatch, tmp_path):
    """An empty cache, and an installer that only notes the wheels that it is given."""
    wheels = []

    class Recorder:
        def install(self, wheel, name):
            wheels.append(wheel)

    monkeypatch.setenv("FAIRSEQ_OT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(install, "find_installer", lambda log: Recorder())
    return wheels


@pytest.fixture
def broken_fairseq(monkeypatch, tmp_path):
    (tmp_path / "fairseq").mkdir()
    (tmp_path / "fairseq" / "__init__.py").write_text("raise ValueError('mutable default')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def error(words, capsys):
    assert main(words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.slow
def test_a_working_fairseq_is_left_alone(installs, capsys):
    assert main(["setup"]) == 0
    assert "left alone" in capsys.readouterr().out and not installs


def test_a_broken_fairseq_is_replaced_only_when_told(broken_fairseq, installs, capsys):
    line = error(["setup"], capsys)
    assert "mutable default" in line and "setup --force" in line and not installs


def test_a_command_that_meets_a_broken_fairseq_names_the_cure(broken_fairseq):
    words = [sys.executable, "-m", "fairseq_ot", "sample", "model.pt", "--out", "out"]
    (line,) = subprocess.run(words, capture_output=True, text=True).stderr.splitlines()
    assert "setup --force" in line


def test_a_build_of_another_release_is_pointed_out(monkeypatch):
    monkeypatch.setattr(diagnosis, "fairseq_version", lambda: "0.12.2+ot0")
    monkeypatch.setattr(diagnosis, "_probe", lambda code: "somewhere")
    assert "setup --force" in diagnosis.check_fairseq().text


def test_force_installs_the_cached_wheel_without_a_compiler(installs, monkeypatch):
    wheel = (
        build.cache_dir() / "wheels" / build._build_tag() / "fairseq-0.12.2+ot1-py3-none-any.whl"
    )
    wheel.parent.mkdir(parents=True)
    wheel.touch()
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(install, "check_fairseq", lambda: diagnosis.Finding("fairseq", "works"))
    assert main(["setup", "--force"]) == 0
    assert installs == [wheel]


def test_other_repairs_get_another_wheel(monkeypatch):
    before = build._build_tag()
    monkeypatch.setattr(build.repairs, "EDITS", build.repairs.EDITS[1:])
    assert build._build_tag() != before


def test_a_missing_compiler_is_named(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler -O2")
    assert "C++ compiler, and `no-such-compiler`" in error(["setup", "--force"], capsys)


def test_only_the_official_archive_is_built(tmp_path, installs, capsys):
    archive = tmp_path / build.SOURCE_NAME
    assert "is not a file" in error(["setup", "--force", "--archive", str(archive)], capsys)
    archive.write_bytes(b"another archive")
    assert build.SOURCE_SHA256 in error(["setup", "--force", "--archive", str(archive)], capsys)
    assert not installs


@pytest.mark.slow
def test_doctor_reports_a_healthy_environment(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "the criterions register" in report and "cpu kernel" in report.lower()


@pytest.mark.slow
def test_doctor_goes_on_past_a_broken_fairseq(broken_fairseq, capsys):
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    (line,) = (line for line in report.splitlines() if line.startswith("BROKEN"))
    assert "mutable default" in line and "setup --force" in line
    assert "cpu kernel" in report.lower()


@pytest.mark.parametrize("command", [["demo"], ["run", "multi30k"], ["sample", "model.pt"]])
def test_a_command_that_needs_fairseq_names_setup(command, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(environment, "fairseq_version", lambda: None)
    data = ["--data-dir", str(tmp_path)] * (command[0] == "run")
    assert "`fairseq-ot setup`" in error([*command, *data, "--out", str(tmp_path / "out")], capsys)
