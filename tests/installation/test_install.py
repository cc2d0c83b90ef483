"""`setup` and `doctor`. The whole route, build included, is scripts/check_install.sh."""

import subprocess
import sys

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.installation import build, diagnosis, environment, install
from fairseq_ot.installation.repairs import REPAIRED_VERSION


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


def test_doctor_points_out_an_earlier_build(monkeypatch):
    monkeypatch.setattr(diagnosis, "fairseq_version", lambda: "0.12.2+ot1")
    monkeypatch.setattr(diagnosis, "_probe", lambda code: "somewhere")
    assert f"`fairseq-ot setup` gives {REPAIRED_VERSION}" in diagnosis.check_fairseq().text


def test_a_python_past_the_repairs_is_named_as_the_cause(broken_fairseq, monkeypatch):
    monkeypatch.setattr(diagnosis, "_NEWEST_PYTHON", (3, 9))
    text = diagnosis.check_fairseq().text
    assert "mutable default" in text and "Python 3.9" in text and "--force" not in text


@pytest.fixture
def cached_wheel(monkeypatch):
    name = f"fairseq-{REPAIRED_VERSION}-py3-none-any.whl"
    wheel = build.cache_dir() / "wheels" / build._build_tag() / name
    wheel.parent.mkdir(parents=True)
    wheel.touch()
    monkeypatch.setattr(install, "check_fairseq", lambda: diagnosis.Finding("fairseq", "works"))
    return wheel


def test_force_installs_the_cached_wheel_without_a_compiler(cached_wheel, installs, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["setup", "--force"]) == 0
    assert installs == [cached_wheel]


@pytest.mark.parametrize("version", ["0.12.2+ot1", REPAIRED_VERSION, "0.12.2+ot10", "0.12.2+other"])
def test_only_our_earlier_build_is_upgraded_unasked(version, cached_wheel, installs, monkeypatch):
    monkeypatch.setattr(install, "fairseq_version", lambda: version)
    assert main(["setup"]) == 0
    assert installs == [cached_wheel] * (version == "0.12.2+ot1")


@pytest.mark.parametrize("maker", ["uv = 0.9.0", "command = python -m venv uv"])
def test_uv_sync_is_warned_of_where_it_applies(maker, cached_wheel, monkeypatch, tmp_path, capsys):
    (tmp_path / "pyvenv.cfg").write_text(f"home = /usr/bin\n{maker}\n")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(diagnosis, "fairseq_version", lambda: None)
    assert main(["setup", "--force"]) == 0
    for text in (capsys.readouterr().out, diagnosis.check_fairseq().text):
        assert ("uv sync --inexact" in text) == maker.startswith("uv")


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
    assert "fairseq.optim.adam.Adam.step (optimizer): it launches" in report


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
