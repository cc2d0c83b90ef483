"""scripts/gpu.sh and its bundle, with stand-in stages and a folder of wheels for an index."""

import argparse
import importlib
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from fairseq_ot.errors import UserError

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS / "gpu")
    return importlib.import_module


def test_it_goes_on_past_a_failure_and_a_hang_and_keeps_their_rows(script, tmp_path):
    check, stages = script("check"), script("stages")

    def stage(name, *lines, seconds=60):
        commands = [["sh", "-c", line] for line in lines]
        return stages.Stage(name, commands, time.monotonic() + seconds)

    row = f"echo '{{\"ms\": 3}}' > {stages.rows_file('hangs', tmp_path)}"
    groups = [
        [
            stage("fails", "echo why; false", "echo never"),
            stage("hangs", f"{row}; sleep 99", seconds=1),
        ],
        [stages.Stage("absent", [[tmp_path / "no program"]], 0), stage("passes", "true")],
    ]
    args = argparse.Namespace(bundle=tmp_path, out=tmp_path / "gpu.json")
    check.run_groups(groups, args, tmp_path, {"stages": {}})
    found = json.loads(args.out.read_text())["stages"]
    statuses = [each["status"] for each in found.values()]
    assert statuses == ["failed", "out of time", "failed", "passed"]
    assert found["fails"]["output"] == "why\n" and found["hangs"]["rows"] == [{"ms": 3}]


def test_every_file_that_a_stage_names_exists(script, tmp_path):
    args = argparse.Namespace(bundle=None, minutes=1, rehearse=False)
    groups = script("check").plan(args, tmp_path, 0, {"gpus": ["one"], "cuda": "13"})
    words = {str(word) for group in groups for stage in group for word in stage.commands[0]}
    files = [word for word in words if word.endswith((".py", ".yaml"))]
    assert len(files) >= 6 and all((SCRIPTS.parent / file).is_file() for file in files)


def test_the_overlay_sees_this_environment_but_installs_into_its_own(script, tmp_path):
    python = script("overlay").make_overlay(tmp_path / "venv")
    code = (
        "import pluggy, sysconfig; print(pluggy.__file__, sysconfig.get_path('purelib'), sep='|')"
    )
    seen, own = subprocess.check_output([python, "-c", code], text=True).split("|")
    assert seen == sys.modules["pluggy"].__file__ and own.startswith(str(tmp_path))


def test_a_folder_that_is_no_bundle_gets_one_line(tmp_path):
    command = [sys.executable, SCRIPTS / "gpu" / "check.py", "--bundle", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "bundle.py" in done.stderr


def write_wheel(folder, name, version, requires=()):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in requires)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
    return path


def test_the_bundle_holds_what_the_machine_lacks_or_has_too_old(script, monkeypatch, tmp_path):
    bundle, asked = script("bundle"), []
    requires = ["there", "old>=2", "torch", "a; python_version<'3.11'", "b; extra=='x'", "top"]

    def fetch(wanted, machine, folder):
        asked.append(wanted)
        name = Requirement(wanted).name
        return write_wheel(folder, name, "1", requires if name == "top" else ())

    monkeypatch.setattr(bundle, "fetch", fetch)
    have = tmp_path / "have.txt"
    have.write_text("# list\nThere==1\nold==1\ntorch==2.11.0+cu130\n-e /x\n", encoding="utf-8-sig")
    args = argparse.Namespace(have=have, python="3.12", processor="x86_64", glibc=28)
    pins = {"top": Version("1"), "old": Version("1")}
    bundle.gather([Requirement("top")], bundle.machine_of(args), pins, tmp_path)
    assert asked == ["top==1", "old>=2"]
    have.write_text("Package Version\ntorch 2.11.0\n")
    with pytest.raises(UserError, match="--format=freeze"):
        bundle.machine_of(args)
