"""Write a run's report in every format."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.files import write_text
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.results import Results

_FIGURE_NAMES = (
    *("validation-", "length-", "sweep-", "training-time", "temperature-", "quality-diversity-"),
    *("ot-", "exposure-gap"),
)


def write_report(results: Results, folder: Path | str, examples: Sequence[Example] = ()) -> None:
    """Write report.md, report.tex, report.html and figures/*.svg. Only the HTML has `examples`.

    Figures of an earlier report that this one lacks are removed.
    """
    # Imported here so that a command that only prints a table does not wait for matplotlib.
    from fairseq_ot.reporting import html, latex, markdown
    from fairseq_ot.reporting.document import compose

    document = compose(results)
    files = {
        f"figures/{plot.name}.svg": plot.svg
        for section in document.sections
        for plot in section.plots
    }
    files["report.md"] = markdown.render(document)
    files["report.tex"] = latex.render(document)
    files["report.html"] = html.render(document, examples)
    for name, text in files.items():
        write_text(Path(folder) / name, text)
    for path in Path(folder).glob("figures/*.svg"):
        if f"figures/{path.name}" not in files and _is_our_figure(path):
            path.unlink()


def _is_our_figure(path: Path) -> bool:
    """By its name, and by a start that no editor or plain use of matplotlib leaves it with."""
    return path.name.startswith(_FIGURE_NAMES) and path.read_bytes().startswith(b"<svg xmlns:xlink")
