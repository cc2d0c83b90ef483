"""OT matrices side by side, as in Figure 2 of the Sinkhorn paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from fairseq_ot.reporting.canvas import label, plot_style, to_svg
from fairseq_ot.reporting.table import one_line

_CELL_INCHES = 0.24
_MARGIN_INCHES = 1.6
_LONGEST_LABEL = 24


class Matrix(NamedTuple):
    """A plan of shape (len(rows), len(columns))."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    plan: np.ndarray


def heat_maps(matrices: Sequence[Matrix]) -> str:
    """One SVG. A cell is the share of its row's mass, so all panels have one scale."""
    widths = [len(matrix.columns) * _CELL_INCHES + _MARGIN_INCHES for matrix in matrices]
    height = max(len(matrix.rows) for matrix in matrices) * _CELL_INCHES + _MARGIN_INCHES
    with plot_style(), rc_context({"font.size": 10, "axes.titlesize": 11}):
        figure = Figure(figsize=(sum(widths) + 1, height), layout="constrained")
        panels = figure.subplots(ncols=len(matrices), squeeze=False, width_ratios=widths)[0]
        for axes, matrix in zip(panels, matrices, strict=True):
            shares = matrix.plan / matrix.plan.sum(1, keepdims=True)
            image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
            axes.set_title(label(matrix.title, 30))
            axes.set_xticks(range(len(matrix.columns)), _labels(matrix.columns), rotation=90)
            axes.set_yticks(range(len(matrix.rows)), _labels(matrix.rows))
            axes.grid(False)
            axes.spines[:].set_visible(True)
        figure.colorbar(image, ax=panels, label="Share of the source token's mass", shrink=0.8)
        return to_svg(figure)


def _labels(tokens: Sequence[str]) -> list[str]:
    return [one_line(token)[:_LONGEST_LABEL] for token in tokens]
