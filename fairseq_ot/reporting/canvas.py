"""The look of every plot, and its conversion to SVG and PDF. It needs no pyplot or display."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fairseq_ot.reporting.table import one_line

# Okabe and Ito's palette for colour-blind readers, without its yellow, and with the first three far
# apart in grey. Markers and dashes tell the others apart there. Dots are kept for a second measure.
_COLOURS = ("#222222", "#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7")
_MARKERS = "os^Dv*XP"
_DASHES = ("-", (0, (4, 1.5)), (0, (6, 1.2, 1, 1.2)))
# The inches of a paper's column, so that text is printed at the size that it is drawn.
_WIDTH, _HEIGHT = 3.0, 2.3
_SCREEN_SCALE = 1.5
PDF_CREATOR = "fairseq-ot report"
_STYLE = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "font.size": 8,
    "grid.color": "#e6e6e6",
    "legend.columnspacing": 1.2,
    "legend.handlelength": 3,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "fairseq-ot",  # the same results give the same bytes
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Plot:
    """`name` is fit for a file name. The `pdf` has no title, since a paper gives it a caption."""

    name: str
    title: str
    caption: str
    svg: str
    pdf: bytes


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # An SVG's viewer draws the text with its own fonts. A PDF shows a box.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def line_style(index: int) -> dict[str, Any]:
    cycles = {"color": _COLOURS, "marker": _MARKERS, "linestyle": _DASHES}
    return {key: values[index % len(values)] for key, values in cycles.items()}


def label(text: str, width: int = 40) -> str:
    # matplotlib leaves a label that starts with an underscore out of the legend.
    return textwrap.fill(re.sub("^_", " _", one_line(text)), width, break_on_hyphens=False)


def new_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained").add_subplot()
    axes.set(title=label(title, 34), xlabel=label(x_label), ylabel=label(y_label))
    axes.locator_params("x", nbins=4)  # more would let labels like −0.225 touch
    return axes


def finish(axes: Axes, name: str, caption: str) -> Plot:
    """Put the legend below the axes, where it hides no data, and render."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        columns = max(1, min(len(entries), 48 // (max(map(len, entries)) + 9)))
        lines = sum(1 + text.count("\n") for text in entries)
        figure.set_figheight(figure.get_figheight() + 0.17 * -(-lines // columns))
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    name, title = re.sub(r"[^\w.]+", "-", name).strip("-.")[:80], axes.get_title("left")
    svg = re.sub(
        r'([\d.]+)pt"', lambda m: f'{float(m[1]) * _SCREEN_SCALE:g}pt"', to_svg(figure), count=2
    )
    return Plot(name, title, caption, svg, _to_pdf(figure, axes))


def _to_pdf(figure: Figure, axes: Axes) -> bytes:
    """Of a figure that has been laid out, with its title cut off."""
    figure.set_layout_engine(None)
    axes.set_title("", loc="left")
    width, height = figure.get_size_inches()
    page = Bbox([[0, 0], [width, height * axes.get_position().y1 + 0.07]])
    output, metadata = io.BytesIO(), {"Creator": PDF_CREATOR, "CreationDate": None}
    figure.savefig(output, format="pdf", bbox_inches=page, metadata=metadata)
    return output.getvalue()


def to_svg(figure: Figure) -> str:
    output = io.StringIO()
    figure.savefig(
        output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = output.getvalue()
    # Group ids repeat from plot to plot, which one HTML page may not have.
    return re.sub(r'<g id="[\w.]+"', "<g", svg[svg.index("<svg") :])
