import re

import lxml.etree
import lxml.html
import pytest
from markdown_it import MarkdownIt

from fairseq_ot.reporting import canvas
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.report import write_report
from fairseq_ot.reporting.results import Results, Row

pytestmark = pytest.mark.slow


@pytest.fixture
def no_pdf(monkeypatch):
    """A PDF takes as long as all the rest of a figure."""
    monkeypatch.setattr(canvas, "_to_pdf", lambda figure, axes: b"")


def read(folder):
    return [(folder / f"report.{kind}").read_text("utf-8") for kind in ("md", "tex", "html")]


def texts(page, path):
    return [element.text_content().strip() for element in page.xpath(path)]


@pytest.mark.usefixtures("no_pdf")
def test_every_format_has_the_scores_the_marks_and_the_smoke_notice(translation, tmp_path):
    translation.smoke = True
    example = Example("tfot", 1, "test", 7, "Ein Hund", "A dog", "A dog.", "A cat.", "chrf", 90, 20)
    write_report(translation, tmp_path, [example])
    markdown, latex, html = read(tmp_path)

    assert "| test | sfot-c | 2 | 33.50 ± 0.71‡ | 53.50 ± 0.71 |" in markdown
    assert r"32.00 $\pm$ 1.41\rlap{$^{\dagger}$}" in latex
    assert r"33.50 $\pm$ 0.71\rlap{$^{\ddagger}$}" in latex
    page = lxml.html.fromstring(html)
    assert "32.00 ± 1.41†" in texts(page, "//td")
    assert texts(page, "//mark") == ["cat", "dog"]
    assert len(page.xpath("//svg")) == 3
    for text in (markdown, latex, html):
        assert all(fact in text for fact in ("Smoke-size run", "tok:13a", "0123abcd", "dropout"))
    assert "Hund" not in markdown + latex


@pytest.mark.usefixtures("no_pdf")
def test_the_page_is_self_contained_and_a_function_of_the_file(sweep, tmp_path):
    sweep.save(tmp_path / "results.json")
    write_report(sweep, tmp_path / "first")
    write_report(Results.load(tmp_path / "results.json"), tmp_path / "second")
    assert read(tmp_path / "first") == read(tmp_path / "second")

    html = read(tmp_path / "first")[2]
    targets = re.findall(r"""(?:href=|src=|url\()["']?(.)""", html)
    assert set(targets) == {"#"}
    assert "<script" not in html
    assert "Smoke" not in html


@pytest.mark.usefixtures("no_pdf")
def test_markdown_links_to_figures_that_stand_alone(language_model, tmp_path):
    language_model.rows = [row for row in language_model.rows if row.split == "test"]
    write_report(language_model, tmp_path)
    links = re.findall(r"\]\((.*)\)", read(tmp_path)[0])
    names = ["temperature-test", "quality-diversity-4-test", "quality-diversity-5-test"]
    assert links == [f"figures/{name}.svg" for name in names]
    assert "SomeGAN" in "".join(lxml.etree.parse(tmp_path / links[-1]).getroot().itertext())


@pytest.mark.parametrize("rows", [[], [Row("tfot", 1, "test", {"bleu": float("nan")})] * 2])
def test_bare_results_give_a_report(rows, tmp_path):
    write_report(Results(rows, title="Bare", baseline="mle"), tmp_path)
    assert all("Bare" in text and ("tfot" in text) == bool(rows) for text in read(tmp_path))


def test_users_text_stays_text(awkward, tmp_path):
    odd = awkward.title
    example = Example(odd, 1, "test", 1, odd, odd, odd, "a", "chrf", 1, 2)
    write_report(awkward, tmp_path, [example])
    markdown, latex, html = read(tmp_path)

    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    for page in map(lxml.html.fromstring, (rendered, html)):
        assert all(odd in texts(page, path) for path in ("//h1", "//td", "//li"))
        assert any(text.startswith(f"{odd} beats mle") for text in texts(page, "//p"))
        assert f"{odd}. The baseline." in page.text_content()
    assert "1. two lines" in texts(lxml.html.fromstring(rendered), "//li")
    assert texts(page, "//article//dd") == [odd, odd, "a", odd]
    assert odd in texts(page, "//svg//text")
    assert r"\input" not in latex
    assert r"\$x\textasciicircum{}\$ {*}\%\#\{\textasciitilde{}\}\textbackslash{}input" in latex
    assert {path.parent.name for path in tmp_path.rglob("*.svg")} == {"figures"}


def test_a_table_is_a_booktabs_file_whose_caption_is_in_its_comments(translation, tmp_path):
    translation.trainings, translation.smoke = [], True
    write_report(translation, tmp_path)
    lines = (tmp_path / "tables" / "scores.tex").read_text("utf-8").splitlines()
    comments = " ".join(line for line in lines if line.startswith("%"))
    assert all(fact in comments for fact in ("Split: test", "Seeds: 2", "Smoke-size", "t-test"))
    body = [line for line in lines if not line.startswith("%")]
    assert body[:5] + body[-2:] == [
        *(r"\begin{tabular}{lrr}", r"\toprule", r"System & BLEU & chrF \\", r"\midrule"),
        *(r"mle & 31.00 $\pm$ 1.41 & 51.00 $\pm$ 1.41 \\", r"\bottomrule", r"\end{tabular}%"),
    ]
    assert "$-$2.50" in (tmp_path / "tables" / "difference-from-baseline.tex").read_text("utf-8")
    pdf = (tmp_path / "figures" / "length-test.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    assert b"/MediaBox [ 0 0 216 " in pdf  # 3 inches


@pytest.mark.usefixtures("no_pdf")
def test_the_verdict_and_then_the_warnings_stand_before_the_scores_in_every_format(
    translation, tmp_path
):
    translation.warnings, translation.failures = ["3 sentences leak"], ["a model diverged"]
    translation.unofficial = ["a sample stood in"]
    translation.notes += ["not the official corpus: read 10 examples"]  # as version 0.1 wrote it
    write_report(translation, tmp_path)
    official = "This is not the official corpus. A sample stood in. Read 10 examples."
    for text in read(tmp_path):
        order = "sfot-c beats mle", "a model diverged", "3 sentences leak", official, "33.50"
        assert list(map(text.index, order)) == sorted(map(text.index, order))
        assert text.count("ead 10 examples") == 1


def test_a_stale_figure_goes_and_the_users_own_stays(translation, tmp_path):
    write_report(translation, tmp_path)
    (tmp_path / "figures" / "length-mine.svg").write_text("<?xml?><svg/>")
    (tmp_path / "figures" / "length-mine.pdf").write_text("%PDF")
    (tmp_path / "tables" / "scores.tex").rename(tmp_path / "tables" / "kept.tex")
    assert (tmp_path / "figures" / "training-time.svg").exists()
    write_report(Results(rows=[]), tmp_path)
    left = sorted(path.name for path in tmp_path.glob("*/*"))
    assert left == ["kept.tex", "length-mine.pdf", "length-mine.svg"]
