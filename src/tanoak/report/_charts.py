"""Render Matplotlib charts as SVG with selectable text."""

import io
import math
import re
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator
from rich.cells import cell_len, set_cell_size

from tanoak.analysis.result import configure_literal_text
from tanoak.report._blocks import ChartBlock, ChartSize

#: The page's accent color, followed by Okabe and Ito's colorblind-safe palette.
COLORS = (
    "#2c7a5b",
    "#e69f00",
    "#0072b2",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#7b4fa3",
    "#8c8c8c",
    "#b8b020",
    "#6b4226",
)
GRAY = "#46534c"
_NARROW_INCHES = 4.2
_FIGURE_INCHES = {"small": (3.2, 2.3), "half": (4.9, 3.2), "wide": (10.0, 2.7)}
_MAX_LABEL_WIDTH = {"small": 14, "half": 28, "wide": 52}
#: An East Asian wide character counts as two.
_CHARACTER_INCHES = 0.08
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tanoak",
    "font.size": 9,
    "legend.fontsize": 8,
    "axes.prop_cycle": f"cycler(color={list(COLORS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa59f",
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), GRAY),
}
_UNPRINTABLE = re.compile("[\0-\x1f\x7f\ud800-\udfff]")


def render_chart(
    caption: str,
    draw: Callable[[Axes], object],
    size: ChartSize = "half",
    height: float | None = None,
    min_margin: float = 0,
) -> ChartBlock:
    """Call `draw` on a new figure. Charts with the same `min_margin`, in inches, are aligned."""
    width, default_height = _FIGURE_INCHES[size]
    svg = _render_svg(draw, size, (width, height or default_height), min_margin)
    if size != "wide":
        return ChartBlock(caption, svg, size)
    return ChartBlock(
        caption, svg, size, _render_svg(draw, "small", (_NARROW_INCHES, height or default_height), 0)
    )


def _render_svg(
    draw: Callable[[Axes], object], size: ChartSize, inches: tuple[float, float], min_margin: float
) -> str:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(inches)
        ax = figure.subplots()
        ax.locator_params(nbins=4 if size == "small" else "auto")
        draw(ax)
        _simplify_artists(ax, _MAX_LABEL_WIDTH[size])
        if size == "small":
            _limit_date_ticks(ax)
        _set_margins(figure, ax, min_margin)
        buffer, metadata = io.StringIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(buffer, format="svg", dpi=150, metadata=metadata)
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]


def _limit_date_ticks(ax: Axes) -> None:
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        locator.minticks = 2
        locator.maxticks.update(dict.fromkeys(range(8), 5))


def _estimate_width(texts: list[Text]) -> float:
    # A logarithmic axis formats its labels as mathtext.
    widths = (cell_len(text.get_text().replace("mathdefault", "")) for text in texts)
    return _CHARACTER_INCHES * max(widths, default=0)


def _set_margins(figure: Figure, ax: Axes, min_margin: float) -> None:
    """Estimate margins from character counts, because Matplotlib's layout engine doubles the time."""
    (width, height), legend, x_labels = figure.get_size_inches(), ax.get_legend(), ax.get_xticklabels()
    angle = np.radians(x_labels[0].get_rotation()) if x_labels else 0
    left = 0.2 + _estimate_width(ax.get_yticklabels()) + 0.2 * bool(ax.get_ylabel())
    left = max(left, 0.8 * _estimate_width(x_labels[:1]))
    right = 0.1 + _estimate_width(x_labels[-1:]) / 2 * (not angle)
    has_offset = ax.xaxis.get_major_formatter().get_offset()
    bottom = 0.3 + _estimate_width(x_labels) * np.sin(angle) + 0.2 * bool(ax.get_xlabel() or has_offset)
    top = 0.2 if ax.yaxis.get_major_formatter().get_offset() else 0.08
    # Labels can stand above the axes, as those of spectral lines do.
    top += 0.8 * _estimate_width([text for text in ax.texts if text.get_rotation() == 90])
    if legend and width > _NARROW_INCHES:
        right = 0.55 + _estimate_width(legend.get_texts())
    elif legend:
        top += _move_legend_above(figure, ax, legend, left)
    left, right = (
        min(max(margin, min_margin), 0.45 * width) for margin in (left, right + 0.3 * len(figure.axes[1:]))
    )
    figure.subplots_adjust(left / width, min(bottom / height, 0.6), 1 - right / width, 1 - top / height)


def _move_legend_above(figure: Figure, ax: Axes, legend: Legend, left_inches: float) -> float:
    """Replace the legend of a chart that is too narrow for it. Return the new one's height in inches."""
    names, width = [text.get_text() for text in legend.get_texts()], figure.get_figwidth()
    column_count = max(1, int((width - left_inches) / (0.45 + _estimate_width(legend.get_texts()))))
    legend = ax.legend(
        list(filter(None, legend.legend_handles)),
        ["-"] * len(names),
        loc="upper left",
        bbox_to_anchor=(left_inches / width, 1),
        bbox_transform=figure.transFigure,
        borderaxespad=0,
        frameon=False,
        ncols=column_count,
        columnspacing=1,
        handlelength=1.5,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
    return 0.05 + 0.18 * math.ceil(len(names) / column_count)


def _truncate_label(label: Text, max_width: int) -> str:
    text = _UNPRINTABLE.sub(" ", label.get_text())
    return text if cell_len(text) <= max_width else set_cell_size(text, max_width - 1) + "…"


def _simplify_artists(ax: Axes, max_label_width: int) -> None:
    """Truncate long labels, and rasterize large scatter plots to limit the file size."""
    for axis in ax.xaxis, ax.yaxis:
        axis.label.set_text(_truncate_label(axis.label, 2 * max_label_width))
        if isinstance(axis.get_major_locator(), FixedLocator):
            axis.set_ticklabels([_truncate_label(label, max_label_width) for label in axis.get_ticklabels()])
    if legend := ax.get_legend():
        legend.set(loc="upper left", bbox_to_anchor=(1, 1))
        for label in legend.get_texts():
            label.set_text(_truncate_label(label, 14))
    for collection in ax.collections:
        collection.set_rasterized(np.shape(collection.get_offsets())[0] > 100)
    configure_literal_text(ax)
