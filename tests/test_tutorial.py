"""The commands of docs/tutorial.md at smoke size, and `translate` on the run that they make."""

import io
import itertools
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import read_lines

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def type_in(monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))


def follow_tutorial(pairs, monkeypatch):
    """`fairseq-ot` runs in this process, and anything else in a shell."""
    page = PAGE.read_text(encoding="utf-8")
    header = re.search(r"```text\n(.*)", page)[1]
    Path("pairs.tsv").write_text("\n".join([header, *pairs]), encoding="utf-8")
    for block in re.findall(r"```bash\n(.*?)```", page, re.DOTALL):
        shell, _, words = block.partition("fairseq-ot ")
        command = ["bash", "-euc", shell.removesuffix("| ")]
        type_in(monkeypatch, subprocess.run(command, capture_output=True, check=True).stdout)
        if words:
            assert main(shlex.split(words) + ["--smoke"] * words.startswith("run")) == 0


@pytest.mark.usefixtures("warm_fairseq")
def test_the_tutorial_ends_in_a_comparison_and_a_translation(
    corpora, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pairs = itertools.islice(read_lines(corpora / "tatoeba" / "en-de.tsv.gz"), 0, None, 50)
    follow_tutorial(pairs, monkeypatch)
    printed = capsys.readouterr()
    assert printed.out.splitlines()[-1].strip() and "warning" not in printed.err.lower()
    run = (tmp_path / "runs" / "mine").rename(tmp_path / "moved elsewhere")
    rows = json.loads((run / "results.json").read_text())["rows"]
    assert {row["method"] for row in rows} == {"nat", "nat-truncated", "nat-ot"}
    assert (run / "report.html").exists()

    # Reversed, so that it is new text to `translate`, and as Windows Notepad saves it.
    sources = list(read_lines(run / "data/text/test.source.txt"))[::-1]
    scored = list(read_lines(run / "models/nat-ot/seed-1/outputs/test.txt"))[::-1]
    text = "\r\n".join(["", sources[0], " \t", *sources[1:]]).encode("utf-16")
    type_in(monkeypatch, text)
    assert main(["translate", str(run), "--method", "nat-ot", "--cpu"]) == 0
    printed = capsys.readouterr()
    assert printed.out.split("\n") == ["", scored[0], "", *scored[1:], ""] and not printed.err
    assert len(set(scored)) > 1
