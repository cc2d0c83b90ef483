"""Compiles what reports hold with a real LaTeX. `scripts/check_latex.sh` runs it; CI has none."""

import subprocess
from pathlib import Path

import pytest

from fairseq_ot.reporting import Results, write_report
from fairseq_ot.reporting.results import Row

STORED = Path(__file__).parents[2] / "docs" / "results"


def typeset(folder, name):
    """The log, and the text on the pages."""
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", f"{name}.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-2000:]
    return log, subprocess.check_output(["pdftotext", f"{name}.pdf", "-"], cwd=folder, text=True)


def paper(folder, tables="*"):
    """Two columns, with every figure at its own size, and only the packages that the docs name."""
    parts = [
        rf"\input{{tables/{path.stem}}}" for path in sorted(folder.glob(f"tables/{tables}.tex"))
    ]
    parts += [rf"\includegraphics{{figures/{path.name}}}" for path in folder.glob("figures/*.pdf")]
    body = "\n".join(rf"\begin{{center}}{part}\end{{center}}" for part in parts)
    (folder / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}{body}\end{{document}}",
        encoding="utf-8",
    )
    return typeset(folder, "paper")


@pytest.mark.parametrize("name", ["iwslt14_small", "multi30k_nat", "news"])
def test_a_studys_files_compile(name, tmp_path):
    results = Results.load(STORED / f"{name}.json")
    write_report(results, tmp_path)
    assert "Overfull \\vbox" not in typeset(tmp_path, "report")[0]
    assert results.baseline in paper(tmp_path)[1]


def test_the_scores_and_the_figures_fit_a_column(translation, tmp_path):
    write_report(translation, tmp_path)
    log, text = paper(tmp_path, "scores")
    assert "Overfull" not in log and "33.50" in text and "Validation NLL" in text


def test_users_text_stays_text(awkward, tmp_path):
    awkward.notes = awkward.warnings = ["".join(map(chr, range(32, 0x3D0)))]
    awkward.rows += [Row(f"[猫{n}", 1, "test", {f"score {n % 9}": n}) for n in range(50)]
    write_report(awkward, tmp_path)
    assert "Overfull \\vbox" not in typeset(tmp_path, "report")[0]
    text = paper(tmp_path)[1]
    assert "<b>&amp;$x" in text and "\\input" in text and "[U+732B]" in text
