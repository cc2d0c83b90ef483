"""Write a run's report in every format."""

import re
from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.files import atomic_path
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.results import Results

_NAMES = (
    *("validation-", "length-", "sweep-", "training-time", "temperature-", "quality-diversity-"),
    *("ot-", "exposure-gap"),
    *("scores.tex", "difference-from-", "settings.tex", "decoding.tex", "diagnostics.tex"),
    *("ensembles.tex", "decoding-sweep.tex", "beside-", "quality-and-diversity-"),
)


def write_report(results: Results, folder: Path | str, examples: Sequence[Example] = ()) -> None:
    """Write report.{md,tex,html}, tables/*.tex and figures/*.{svg,pdf}.

    Only the HTML has `examples`. Tables and figures of an earlier report that this one lacks are
    removed.
    """
    # Imported here so that a command that only prints a table does not wait for matplotlib.
    from fairseq_ot.reporting import html, latex, markdown
    from fairseq_ot.reporting.canvas import PDF_CREATOR
    from fairseq_ot.reporting.document import compose

    document, folder = compose(results), Path(folder)
    plots = [plot for section in document.sections for plot in section.plots]
    texts = {f"figures/{plot.name}.svg": plot.svg for plot in plots}
    texts |= {f"tables/{name}": text for name, text in latex.table_files(document).items()}
    texts["report.md"] = markdown.render(document)
    texts["report.tex"] = latex.render(document)
    texts["report.html"] = html.render(document, examples)
    files = {folder / f"figures/{plot.name}.pdf": plot.pdf for plot in plots}
    files |= {folder / name: text.encode() for name, text in texts.items()}
    for path, content in files.items():
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)

    # Ours are known by their names, and by a mark that no plain use of matplotlib or LaTeX leaves.
    marks = {
        "figures/*.svg": b"^<svg xmlns:xlink",
        "figures/*.pdf": PDF_CREATOR.encode(),
        "tables/*.tex": re.escape(latex.TABLE_START.encode()),
    }
    for pattern, mark in marks.items():
        for path in set(folder.glob(pattern)) - files.keys():
            if path.name.startswith(_NAMES) and re.search(mark, path.read_bytes()):
                path.unlink()
