"""Line charts as SVG, to put inside a page or an artifact. Labels are written as text, never read as mathematics."""

import io
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup, escape
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from deepglo.tasks.reports.wording import units

INK, MUTED, RULE = "#1c2430", "#667085", "#e4e7ec"
PALETTE = ("#1f5fd1", "#d9730d", "#12917a", "#a23fb5", "#c7364b", "#7a6a1f", "#2ba3cf", "#e06fa4", "#5b4bc4", "#69a023")
"""The first is for the model that the page is about."""

WIDE, SMALL = (4.6, 2.9), (3.6, 2.0)
"""Inches. Either is still readable when a phone scales it to its width."""

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "deepglo",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": RULE,
    "xtick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
    "legend.frameon": False,
    "legend.handlelength": 1.1,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.1,
    "legend.borderaxespad": 0,
}
# Matplotlib's style is one per process.
_DRAWING = threading.Lock()


@dataclass(frozen=True)
class Line:
    """NaN leaves a gap. Without a label, it stays out of the legend."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    colour: str = PALETTE[0]
    width: float = 1.6
    dashed: bool = False
    dots: bool = False
    joined: bool = True
    front: bool = False

    def draw(self, axes: Axes) -> Artist:
        known = np.pad(np.isfinite(np.asarray(self.y, dtype=float)), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        return axes.plot(
            self.x,
            self.y,
            color=self.colour,
            linewidth=self.width,
            linestyle="--" if self.dashed else "-" if self.joined else "",
            marker="o" if self.dots or alone.any() else "",
            markevery=None if self.dots else alone.tolist(),
            markersize=2 * self.width,
            zorder=3 if self.front else 2,
        )[0]


@dataclass(frozen=True)
class Band:
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    colour: str = PALETTE[0]

    def draw(self, axes: Axes) -> Artist:
        return axes.fill_between(self.x, self.low, self.high, color=self.colour, alpha=0.18, linewidth=0)


@dataclass(frozen=True)
class Chart:
    svg: str
    description: str

    def __html__(self) -> str:
        """How a template shows it."""
        return Markup('<div class="chart" role="img" aria-label="{}">{}</div>').format(
            escape(self.description), Markup(self.svg)
        )


def percent(value: float) -> str:
    return f"{value * 100:.3g}%".replace("-", "−")


def line_chart(
    description: str,
    marks: Sequence[Line | Band],
    *,
    x_label: str = "",
    y_label: str = "",
    x_format: Callable[[float], str] = units,
    y_format: Callable[[float], str] = units,
    from_zero: bool = True,
    dividers: Sequence[Any] = (),
    size: tuple[float, float] = WIDE,
) -> Chart:
    """Draw the marks in order, over dates or numbers. `dividers` are x values that get a vertical rule."""
    with _DRAWING, rc_context(_STYLE), warnings.catch_warnings():
        # The reader's browser draws the letters, with its own fonts.
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        for x in dividers:
            axes.axvline(x, color=MUTED, linewidth=0.6, linestyle=":")
        drawn = [(mark.label, mark.draw(axes)) for mark in marks]
        if legend := {label: artist for label, artist in drawn if label}:
            columns = _legend_columns(list(legend), size[0])
            figure.legend(list(legend.values()), list(legend), loc="outside upper left", ncols=columns)
        _mark_x_axis(axes, np.asarray(marks[0].x), x_format)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: y_format(value)))
        if from_zero:
            axes.set_ylim(0, max(axes.dataLim.y1, 0) * 1.06 or 1)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Chart(svg.getvalue()[svg.getvalue().index("<svg") :], description)


def _legend_columns(labels: list[str], inches: float) -> int:
    room, widths = inches * 14, [len(label) + 4 for label in labels]  # In letters.
    return len(labels) if sum(widths) <= room else max(1, int(room // max(widths)))


def _mark_x_axis(axes: Axes, x: np.ndarray[Any, Any], x_format: Callable[[float], str]) -> None:
    if x.dtype.kind in "MO":
        dates = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]
        zero_formats = ["", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
        axes.xaxis.set_major_locator(dates)
        axes.xaxis.set_major_formatter(
            ConciseDateFormatter(dates, formats=formats, zero_formats=zero_formats, show_offset=False)  # type: ignore[no-untyped-call]
        )
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=x.dtype.kind == "i", min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: x_format(value)))
