"""The forecasting estimator."""

import dataclasses
import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tanoak._utils import param_validation as validation
from tanoak._utils.arrays import Floats, Int64s
from tanoak._utils.blas_threads import limit_blas_threads
from tanoak.forecasting._backtest import summarize_backtest
from tanoak.forecasting._features import Examples, FeatureBuilder, FeaturePlan
from tanoak.forecasting._grid_inference import count_horizon_steps, infer_time_grid
from tanoak.forecasting._history import compute_future_times, prepend_rows, select_recent_rows, split_history
from tanoak.forecasting._panel import Panel, find_keys
from tanoak.forecasting._planning import plan_features
from tanoak.forecasting._reading import RequestedRoles, SeriesColumns, SeriesReader, SeriesSource
from tanoak.forecasting._regression import ChangeModel
from tanoak.forecasting._time_grid import TimeGrid
from tanoak.forecasting._training import (
    METHODS,
    ForecastTrainer,
    find_backtest_start,
    get_lower_limit,
    predict_methods,
)
from tanoak.forecasting.results import Backtest, Forecast
from tanoak.tables._column_names import deduplicate_names
from tanoak.tables._diagnostics import TableDiagnostics, format_list, quote_value
from tanoak.tables.options import ReadOptions

_NAME = validation.NONE | validation.allow_instances(str)
_NAMES = _NAME | validation.ARRAY_LIKE


class _ForecasterState:
    """The attributes that a fit sets. Declared on the dataclass, they would become parameters."""

    horizon_: int
    step_: str
    backtest_: Backtest
    notes_: list[str]
    _columns: SeriesColumns
    _grid: TimeGrid
    _plan: FeaturePlan
    _model: ChangeModel
    _minimum: float
    #: The last rows of each series, and its future rows.
    _recent_rows: Panel


@dataclass(repr=False, eq=False)
class ForestForecaster(_ForecasterState, BaseEstimator):
    """Forecast the next values of one or many series, with intervals from a rolling-origin backtest.

    Parameters
    ----------
    target : str, optional
        The column to forecast. Required unless there is only one numeric column.
    horizon : int, str or timedelta, default=1
        The number of steps to forecast, or a duration such as "24h", "7d" or "6mo".
    time : str, optional
        The column of dates or numbers, or "rows" for the row order. By default it is detected.
    groups : str or list of str, optional
        The columns that identify a series.
    known : str or list of str, optional
        The columns whose future values are known in advance. All others count only by their past.
    drop : str or list of str, optional
        The columns to ignore.
    coverage : float, default=0.9
        The fraction of values that an interval should contain.
    n_estimators : int, default=50
        The number of trees. The backtest's forests have a quarter as many.
    random_state : int, default=0
        The seed of the examples and the trees.
    n_jobs : int, optional
        The number of threads. By default, one per core.

    Attributes
    ----------
    horizon_ : int
        The horizon in steps.
    step_ : str
        The inferred time step, such as "15 minutes".
    backtest_ : Backtest
        The errors of the forest and the naive forecasts, and which is used at each step.
    notes_ : list of str
        How the table was read: its gaps, repeated times and invalid values.
    """

    target: str | None = None
    horizon: int | str | datetime.timedelta = 1
    _: dataclasses.KW_ONLY
    time: str | None = None
    groups: str | Sequence[str] | None = None
    known: str | Sequence[str] | None = None
    drop: str | Sequence[str] | None = None
    coverage: float = 0.9
    n_estimators: int = 50
    random_state: int = 0
    n_jobs: int | None = None

    _param_constraints: ClassVar[validation.Constraints] = {
        "target": _NAME,
        "horizon": validation.POSITIVE_INTEGER | validation.allow_instances(str, datetime.timedelta),
        "time": _NAME,
        "groups": _NAMES,
        "known": _NAMES,
        "drop": _NAMES,
        "coverage": validation.allow_reals(0, 1, closed="neither"),
        "n_estimators": validation.POSITIVE_INTEGER,
        "random_state": validation.allow_integers(0, 2**32 - 1),
        "n_jobs": validation.N_JOBS,
    }

    def fit(self, X: SeriesSource, *, read_options: ReadOptions = ReadOptions()) -> Self:
        """Backtest and fit on the history in `X`.

        Parameters
        ----------
        X : dataframe, series or path
            Rows in any order. Those after a series' last target value supply the future of `known`.
        read_options : ReadOptions, optional
            Overrides for the detected file and date formats.

        Returns
        -------
        self : ForestForecaster
            The fitted forecaster.
        """
        validation.validate_parameters(self)
        reader = SeriesReader(X, read_options)
        roles = RequestedRoles(
            self.target, self.time, *map(_list_names, (self.groups, self.known, self.drop))
        )
        rows, columns = reader.read_training_panel(roles)
        observed = rows.take_rows(~np.isnan(rows.target))
        grid = infer_time_grid(observed.times, observed.series, columns.is_timestamp, columns.zone)
        panel, history = split_history(rows, grid, columns, reader.file.diagnostics)
        horizon = count_horizon_steps(self.horizon, grid, history.times.max())
        start_tick = find_backtest_start(history, grid, horizon)
        with limit_blas_threads():
            before_backtest = history.take_rows(grid.encode_times(history.times) <= start_tick)
            plan = plan_features(before_backtest, grid, columns.known_count, columns.category_counts)
            trainer = ForecastTrainer(history, grid, plan, horizon, self.random_state, self.n_jobs)
            outcomes = trainer.run_backtest(start_tick, -(-self.n_estimators // 4))
            self._model = trainer.fit_model(self.n_estimators)
        self.backtest_ = summarize_backtest(outcomes, horizon, plan.main_period, self.coverage)
        self.horizon_, self.step_, self.notes_ = horizon, grid.describe_step(), list(reader.file.diagnostics)
        self._columns, self._grid, self._plan = columns, grid, plan
        self._minimum = get_lower_limit(history.target)
        self._recent_rows = select_recent_rows(panel, history, plan.history_length)
        return self

    def predict(
        self, X: SeriesSource | None = None, *, read_options: ReadOptions = ReadOptions()
    ) -> Forecast:
        """Forecast the `horizon_` steps after the last target value of each series.

        Parameters
        ----------
        X : dataframe, series or path, optional
            Newer rows, the future values of `known`, or both. They continue the training rows that precede
            them. By default, the forecast starts at the end of the training rows.
        read_options : ReadOptions, optional
            Overrides for the detected file and date formats.

        Returns
        -------
        Forecast
            The group columns, the time, ``prediction``, ``lower`` and ``upper``.
        """
        check_is_fitted(self)
        columns, grid, rows, diagnostics = self._columns, self._grid, self._recent_rows, TableDiagnostics()
        if X is not None:
            reader = SeriesReader(X, read_options, columns)
            rows = prepend_rows(rows, reader.read_later_panel(columns), grid)
            diagnostics = reader.file.diagnostics
        panel, history = split_history(rows, grid, columns, diagnostics)
        origins = np.repeat(history.last_rows, self.horizon_)
        leads = np.tile(np.arange(1, self.horizon_ + 1), len(history.last_rows))
        series, times = history.series[origins], compute_future_times(history, grid, origins, leads)
        examples = Examples(origins, leads, times, self._get_known_values(panel, series, times))
        features = FeatureBuilder(history, grid, self._plan).build_features(examples)
        self._model.forest.set_params(n_jobs=self.n_jobs)
        forecasts, backtest = predict_methods(self._model, features, self._minimum), self.backtest_
        ranges = np.searchsorted(backtest.last_steps, leads)
        methods = np.array([METHODS.index(method) for method in backtest.methods])[ranges]
        prediction = forecasts[methods, np.arange(len(leads))]
        # A single row shows nothing of how its series varies.
        scales = np.where(origins > history.starts[origins], features.scales, np.nan)
        half_widths = backtest.half_widths[ranges] * scales
        lower = np.maximum(prediction - half_widths, np.minimum(prediction, self._minimum))
        groups = [pa.array(labels).take(series) for labels in zip(*panel.labels, strict=True)]
        results = {"prediction": prediction, "lower": lower, "upper": prediction + half_widths}
        names = deduplicate_names([*columns.groups, columns.time or "step"], results)
        table = pa.table(
            [
                *groups,
                grid.format_times(times),
                *(pa.array(array, from_pandas=True) for array in results.values()),
            ],
            names=[*names, *results],
        )
        return Forecast(table, columns.target, self.horizon_, backtest.coverage, list(diagnostics))

    def _get_known_values(self, panel: Panel, series: Int64s, times: Floats) -> Floats:
        """Return the columns that are known in advance at the future `times`."""
        grid, known = self._grid, list(self._plan.known_columns)
        keys = panel.combine_keys(panel.series, grid.encode_times(panel.times))
        rows = find_keys(keys, panel.combine_keys(series, grid.encode_times(times)))
        values = np.where(rows[:, None] >= 0, panel.values[np.ix_(rows, known)], np.nan)
        # An unseen category is also NaN, and is tolerated where the column has other values.
        is_optional = (np.array(self._plan.category_counts)[known] > 0) & ~np.isnan(values).all(axis=0)
        is_missing = np.isnan(values) & (~is_optional | (rows < 0)[:, None])
        if len(absent := np.flatnonzero(is_missing.any(axis=1))):
            names = format_list(
                quote_value(self._columns.schema.names[index])
                for index in np.array(known)[is_missing.any(axis=0)]
            )
            where = [*panel.labels[series[absent[0]]], grid.format_times(times[absent[:1]])[0]]
            raise ValueError(
                f"The future values of {names} are missing for {len(absent):,} of {len(rows):,} forecast "
                f"rows, first at {', '.join(map(str, where))}. Add them in rows with an empty target, or "
                "shorten the horizon."
            )
        return values

    def _validate_loaded_state(self) -> None:
        backtest, rows = self.backtest_, self._recent_rows
        if backtest.last_steps[-1] != self.horizon_ or not set(backtest.methods) <= set(METHODS):
            raise ValueError(f"its backtest does not match horizon_={self.horizon_!r}")
        if rows.values.shape != (len(rows.times), len(self._columns.schema.names)):
            raise ValueError("its stored rows do not match its columns")


def _list_names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(map(str, names))
