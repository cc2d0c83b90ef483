"""The look of every plot, and its conversion to SVG. Without pyplot, no display is needed."""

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

from fairseq_ot.reporting.table import one_line

# Okabe and Ito's palette for colour-blind readers, without its yellow. With five markers, 35
# systems all look different.
_COLOURS = ("#222222", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "os^Dv"
_STYLE = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "grid.color": "#e6e6e6",
    "legend.columnspacing": 1.2,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "fairseq-ot",  # the same results give the same bytes
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Plot:
    """`name` is fit for a file name."""

    name: str
    title: str
    caption: str
    svg: str


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The SVG holds text, which the viewer draws with its own fonts.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def label(text: str, width: int = 44) -> str:
    # matplotlib leaves a label that starts with an underscore out of the legend.
    return textwrap.fill(re.sub("^_", " _", one_line(text)), width)


def new_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 3.3), layout="constrained").add_subplot()
    axes.set(title=label(title), xlabel=label(x_label), ylabel=label(y_label))
    axes.locator_params("x", nbins=6)  # more would let labels like −0.225 touch
    return axes


def finish(axes: Axes, name: str, caption: str) -> Plot:
    """Put the legend below the axes, where it hides no data, and render."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        columns = max(1, min(len(entries), 72 // (max(map(len, entries)) + 7)))
        lines = sum(1 + text.count("\n") for text in entries)
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-lines // columns))
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    return Plot(
        name=re.sub(r"[^\w.]+", "-", name).strip("-.")[:80],
        title=axes.get_title("left"),
        caption=caption,
        svg=to_svg(figure),
    )


def to_svg(figure: Figure) -> str:
    output = io.StringIO()
    figure.savefig(
        output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = output.getvalue()
    # Group ids repeat from plot to plot, which one HTML page may not have.
    return re.sub(r'<g id="[\w.]+"', "<g", svg[svg.index("<svg") :])
