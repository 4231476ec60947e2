"""The results of a forecaster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.text import format_count
from tanoak.analysis.result import Result, add_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_SERIES = 6


@dataclass(repr=False, eq=False)
class Backtest(Result):
    """The errors of forecasts from past origins, by how many steps they look ahead.

    Attributes
    ----------
    last_steps : ndarray of shape (n_ranges,)
        The last step of each range of steps. Up to a horizon of 12, each step is a range.
    errors : dict of str to ndarray of shape (n_ranges,)
        The mean absolute error of "forest", "naive" and "seasonal_naive".
    methods : list of str
        The method with the least error in each range, which the forecast uses.
    origin_count : int
        The number of origins, over all series.
    season_length : int
        The number of steps in the season that "seasonal_naive" repeats; 1 if there is none.
    coverage : float
        The fraction of values that an interval should contain.
    half_widths : ndarray of shape (n_ranges,)
        Half of an interval, as a multiple of the series' recent mean absolute change per step.
    """

    last_steps: Int64s
    errors: dict[str, Floats]
    methods: list[str]
    origin_count: int
    season_length: int
    coverage: float
    half_widths: Floats

    @property
    def title(self) -> str:
        return f"Mean absolute error by steps ahead, from {format_count(self.origin_count, 'past origin')}"

    @property
    def verdict(self) -> str:
        """A sentence that says where the forest did not beat the naive forecasts."""
        if set(self.methods) == {"forest"}:
            return "The forest beat both naive forecasts at every step."
        steps = [
            label
            for label, method in zip(self._label_ranges(), self.methods, strict=True)
            if method != "forest"
        ]
        where = "any step" if len(steps) == len(self.methods) else f"steps {', '.join(steps)}"
        return (
            f"The forest did not beat the naive forecasts at {where}, so the better naive forecast is used."
        )

    def table(self) -> dict[str, Array]:
        errors = {name: self.errors[name] for name in ("forest", "naive", "seasonal_naive")}
        return {"steps": np.array(self._label_ranges()), **errors, "used": np.array(self.methods)}

    def _label_ranges(self) -> list[str]:
        bounds = zip([1, *(self.last_steps[:-1] + 1)], self.last_steps, strict=True)
        return [f"{first}-{last}" if first < last else str(last) for first, last in bounds]

    def _draw_plot(self, ax: Axes) -> None:
        lines = [ax.plot(self.last_steps, errors, marker=".")[0] for errors in self.errors.values()]
        add_legend(ax, lines, self.errors)
        ax.set(xlabel="steps ahead", ylabel="mean absolute error")


@dataclass(repr=False, eq=False)
class Forecast(Result):
    """The future rows of each series.

    Attributes
    ----------
    rows : pyarrow.Table
        The group columns, the time, ``prediction``, ``lower`` and ``upper``, sorted by series and time.
    target : str
        The name of the forecast column.
    horizon : int
        The number of rows of each series.
    coverage : float
        The fraction of values that are expected between ``lower`` and ``upper``.
    notes : list of str
        How the input was read.
    """

    rows: pa.Table
    target: str
    horizon: int
    coverage: float
    notes: list[str]

    @property
    def title(self) -> str:
        return f"Forecast of {self.target}, with {self.coverage:.0%} intervals"

    def table(self) -> dict[str, Array]:
        # NumPy's datetime64 has no time zone.
        return {
            name: np.array(column.to_pylist()) if getattr(column.type, "tz", None) else column.to_numpy()
            for name, column in zip(self.rows.column_names, self.rows.columns, strict=True)
        }

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """Return `rows` as a dataframe of the library `backend`."""
        import narwhals

        return narwhals.from_arrow(self.rows, backend=backend).to_native()

    def _draw_plot(self, ax: Axes) -> None:
        *groups, times, prediction, lower, upper = self.table().values()
        starts, lines = range(0, len(times), self.horizon)[:_MAX_PLOTTED_SERIES], []
        for rows in (slice(start, start + self.horizon) for start in starts):
            lines += ax.plot(times[rows], prediction[rows])
            ax.fill_between(times[rows], lower[rows], upper[rows], color=lines[-1].get_color(), alpha=0.2)
        add_legend(ax, lines, [", ".join(str(group[start]) for group in groups) for start in starts])
        ax.set(xlabel=self.rows.column_names[-4], ylabel=self.target)
