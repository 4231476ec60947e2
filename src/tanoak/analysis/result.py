"""The base class of analysis results, which print as a table, render in a notebook and plot."""

from __future__ import annotations

import functools
import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from tanoak._utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MAX_DISPLAY_ROWS = 20
_MAX_DISPLAY_COLUMNS = 12
_MAX_BARS = 20

#: Matplotlib's default font has no CJK glyphs; these fonts ship with common systems.
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "WenQuanYi Zen Hei",
    "SimHei",
    "Arial Unicode MS",
)


class Result(ABC):
    """The base class of results, with a tabular form, a text and an HTML representation, and a plot.

    A subclass implements `title`, `table` and `_draw_plot`, and is declared with
    ``@dataclass(repr=False, eq=False)``.
    """

    @property
    @abstractmethod
    def title(self) -> str:
        """A one-line description of the result."""

    @abstractmethod
    def table(self) -> dict[str, Array]:
        """Tabulate the result.

        Returns
        -------
        dict of str to ndarray
            Named columns of equal length.
        """

    @abstractmethod
    def _draw_plot(self, ax: Axes) -> None: ...

    @overload
    def to_frame(self, backend: Literal["pandas"] = "pandas") -> pd.DataFrame: ...
    @overload
    def to_frame(self, backend: Literal["polars"]) -> pl.DataFrame: ...
    @overload
    def to_frame(self, backend: Literal["pyarrow"]) -> pa.Table: ...
    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> object:
        """Convert `table` to a dataframe.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The dataframe library.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame or pyarrow.Table
            The columns of `table`.
        """
        import narwhals

        return narwhals.from_dict(self.table(), backend=backend).to_native()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the result with Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that contain the plot.
        """
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        self._draw_plot(ax)
        configure_literal_text(ax)
        return ax

    def _format_preview(self) -> tuple[list[list[str]], str]:
        """Return the header and first rows as strings, and a footer if the table is truncated."""
        table = self.table()
        columns = list(table.items())[:_MAX_DISPLAY_COLUMNS]
        strings = [[name, *map(_format_value, values[:_MAX_DISPLAY_ROWS])] for name, values in columns]
        n_rows = len(columns[0][1])
        is_truncated = n_rows > _MAX_DISPLAY_ROWS or len(table) > _MAX_DISPLAY_COLUMNS
        footer = f"[{n_rows:,} rows x {len(table):,} columns]" if is_truncated else ""
        return [list(row) for row in zip(*strings, strict=True)], footer

    def __repr__(self) -> str:
        from rich.cells import cell_len

        rows, footer = self._format_preview()
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(" " * (width - cell_len(text)) + text for text, width in zip(row, widths, strict=True))
            for row in rows
        ]
        return "\n".join([self.title, *lines, footer]).rstrip()

    def _repr_html_(self) -> str:
        (header, *rows), footer = self._format_preview()
        body = "".join(_format_html_row(row, "td") for row in rows)
        return (
            f"<table><caption>{html.escape(f'{self.title} {footer}'.strip())}</caption>"
            f"<thead>{_format_html_row(header, 'th')}</thead><tbody>{body}</tbody></table>"
        )


def configure_literal_text(ax: Axes) -> None:
    """Disable mathtext parsing for the text on `ax`, and add fallback fonts for CJK characters."""
    from matplotlib import rcParams

    legend = ax.get_legend()
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
    texts += [*legend.get_texts(), legend.get_title()] if legend else []
    # Matplotlib generates the tick labels of a logarithmic axis as mathtext.
    for axis in (ax.xaxis, ax.yaxis):
        texts += axis.get_ticklabels() if axis.get_scale() == "linear" else []
    for text in texts:
        text.set_parse_math(False)
        text.set_fontfamily([*rcParams["font.family"], *_find_cjk_fonts()])


def add_legend(ax: Axes, handles: Sequence[Artist], names: Iterable[object]) -> None:
    """Add a legend if there are 2 to 12 `handles`."""
    if 1 < len(handles) <= 12:
        # Matplotlib 3.9 drops a label that starts with an underscore, so the names are set afterwards.
        legend = ax.legend(handles, ["-"] * len(handles), frameon=False)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(str(name))


def draw_bars(ax: Axes, names: Sequence[object], values: Array, errors: Array | None = None) -> None:
    """Draw the largest `values` as horizontal bars, in descending order."""
    order = argsort_descending(values)[:_MAX_BARS][::-1]
    ax.barh(range(len(order)), values[order], xerr=None if errors is None else errors[order])
    ax.set_yticks(range(len(order)), [str(names[i]) for i in order])


def argsort_descending(values: Array) -> Array:
    """Return the indices of a stable descending sort, with NaN last."""
    return np.argsort(-values, kind="stable")


@functools.cache
def _find_cjk_fonts() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return [name for name in _CJK_FONTS if name in installed]


def _format_value(value: object) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.4g}"


def _format_html_row(texts: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"
