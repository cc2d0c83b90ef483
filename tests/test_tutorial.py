"""The commands of docs/tutorial.md at smoke size, and `translate` on the run that they make."""

import io
import itertools
import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import read_lines

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def follow_tutorial(folder, pairs):
    (folder / "pairs.tsv").write_text("".join(f"{pair}\n" for pair in pairs), encoding="utf-8")
    blocks = re.findall(r"```bash\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    script = re.sub(r"(fairseq-ot run .*)", r"\1 --smoke", "".join(blocks))
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    command = ["bash", "-euo", "pipefail", "-c", script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def test_the_tutorial_ends_in_a_comparison_and_a_translation(
    corpora, tmp_path, capsys, monkeypatch
):
    pairs = itertools.islice(read_lines(corpora / "tatoeba" / "en-de.tsv.gz"), 0, None, 50)
    assert follow_tutorial(tmp_path, pairs).splitlines()[-1].strip()
    run = (tmp_path / "runs" / "mine").rename(tmp_path / "moved elsewhere")
    rows = json.loads((run / "results.json").read_text())["rows"]
    assert {row["method"] for row in rows} == {"nat", "nat-ot"} and (run / "report.html").exists()

    # Reversed, so that it is new text to `translate`, and as Windows Notepad saves it.
    sources = list(read_lines(run / "data/text/test.source.txt"))[::-1]
    scored = list(read_lines(run / "models/nat-ot/seed-1/outputs/test.txt"))[::-1]
    text = "\r\n".join(["", sources[0], " \t", *sources[1:]]).encode("utf-16")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert main(["translate", str(run), "--method", "nat-ot", "--cpu"]) == 0
    printed = capsys.readouterr()
    assert printed.out.split("\n") == ["", scored[0], "", *scored[1:], ""] and not printed.err
    assert len(set(scored)) > 1
