"""Draw examples from the history, fit on them, and backtest from rolling origins."""

from dataclasses import dataclass

import numpy as np

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak.estimators import RandomForestRegressor
from tanoak.forecasting._features import Examples, FeatureBuilder, FeaturePlan, Features
from tanoak.forecasting._panel import Panel, find_keys
from tanoak.forecasting._regression import ChangeModel, fit_change_model
from tanoak.forecasting._time_grid import TimeGrid

#: The order of the forecasts that `predict_methods` returns. A tie goes to the first.
METHODS = ("naive", "seasonal_naive", "forest")
#: The number of steps of history that a fit needs beyond twice the horizon.
_MIN_EXTRA_STEPS = 8
_FOLD_COUNT, _MAX_RANGE_COUNT = 3, 12
_MIN_EXAMPLES, _MAX_EXAMPLES, _MAX_TEST_EXAMPLES = 2000, 200_000, 12_000


@dataclass(frozen=True, eq=False)
class BacktestErrors:
    """The outcome of each backtest example."""

    origins: Int64s
    leads: Int64s
    scales: Floats
    #: The absolute errors, with a row for each of `METHODS`.
    errors: Floats


def find_backtest_start(history: Panel, grid: TimeGrid, horizon: int) -> int:
    """Return the last tick before the backtest, which has the last third of the rows."""
    ticks, (first, last) = grid.encode_times(history.times), history.find_longest_series()
    row_count = last - first + 1
    if (max_horizon := (row_count - _MIN_EXTRA_STEPS) // 2) < horizon:
        remedy = f"Use a horizon of at most {max_horizon:,}, or add" if max_horizon > 0 else "Add"
        raise ValueError(
            f"A horizon of {horizon:,} needs {2 * horizon + _MIN_EXTRA_STEPS:,} steps of history, to train "
            f"and to backtest, but the longest series has {row_count:,}. {remedy} rows."
        )
    earliest, latest = ticks[first + horizon + 3], ticks[last - horizon - 3]
    return int(np.clip(np.quantile(ticks, 2 / 3, method="lower"), earliest, latest))


def list_lead_ranges(horizon: int) -> Int64s:
    """Return the last lead of each range of leads that the backtest reports."""
    if horizon <= _MAX_RANGE_COUNT:
        return np.arange(1, horizon + 1)
    return np.unique(np.geomspace(1, horizon, _MAX_RANGE_COUNT).round().astype(np.int64))


def predict_methods(model: ChangeModel, features: Features, minimum: float) -> Floats:
    """Return the forecast of each of `METHODS`."""
    forest_values = np.maximum(model.predict_values(features), minimum)
    return np.array([features.last_values, features.seasonal_values, forest_values])


def get_lower_limit(target: Floats) -> float:
    """Return 0 for a quantity that has reached 0 but never been negative, such as a count."""
    return 0.0 if target.min() == 0 and np.count_nonzero(target == 0) > 1 else -np.inf


class ForecastTrainer:
    """Fits on the examples of one history, whose features are built once."""

    def __init__(
        self, history: Panel, grid: TimeGrid, plan: FeaturePlan, horizon: int, seed: int, n_jobs: int | None
    ) -> None:
        self._history, self._plan, self._horizon, self._seed, self._n_jobs = (
            history,
            plan,
            horizon,
            seed,
            n_jobs,
        )
        self._ticks = grid.encode_times(history.times)
        self._keys = history.combine_keys(history.series, self._ticks)
        self._builder, self._random = FeatureBuilder(history, grid, plan), np.random.default_rng(seed)
        origins, self._targets = self._draw_training_pairs()
        self._features = self._build_features(origins, self._targets)
        self._history_lengths = origins - history.starts[origins]

    def fit_model(self, tree_count: int, last_tick: float = np.inf) -> ChangeModel:
        """Fit on the examples whose target is at or before `last_tick`."""
        rows = np.flatnonzero(self._ticks[self._targets] <= last_tick)
        if not len(rows):
            raise self._create_gap_error()
        # The first origins lack a season of history, so their features differ from those of a forecast.
        lengths = self._history_lengths[rows]
        rows = rows[lengths >= min(max(self._plan.main_period, 6), np.quantile(lengths, 0.4))]
        examples_per_row = len(rows) / len(np.unique(self._targets[rows]))
        forest = RandomForestRegressor(
            tree_count,
            max_features=0.2,
            # Examples of one target row must not fill a leaf on their own.
            min_samples_leaf=round(8 * examples_per_row**0.5),
            max_samples=(len(rows) + 1) // 2,
            random_state=self._seed,
            n_jobs=self._n_jobs,
        )
        features = Features._make(array[rows] for array in self._features)
        return fit_change_model(features, self._history.target[self._targets[rows]], examples_per_row, forest)

    def run_backtest(self, start_tick: int, tree_count: int) -> BacktestErrors:
        """Forecast from the origins at or after `start_tick`, refitting at the start of each fold."""
        origins, targets = self._draw_test_pairs(np.flatnonzero(self._ticks >= start_tick))
        if not len(origins):
            raise self._create_gap_error()
        features, origin_ticks = self._build_features(origins, targets), self._ticks[origins]
        fold_starts = np.unique(
            np.quantile(origin_ticks, np.arange(_FOLD_COUNT) / _FOLD_COUNT, method="lower")
        )
        folds = np.searchsorted(fold_starts, origin_ticks, "right") - 1
        forecasts = np.empty((len(METHODS), len(origins)))
        for fold, last_tick in enumerate(fold_starts):
            rows, model = np.flatnonzero(folds == fold), self.fit_model(tree_count, last_tick)
            minimum = get_lower_limit(self._history.target[self._ticks <= last_tick])
            forecasts[:, rows] = predict_methods(model, Features._make(a[rows] for a in features), minimum)
        errors = np.abs(forecasts - self._history.target[targets])
        return BacktestErrors(origins, features.leads, features.scales, errors)

    def _draw_training_pairs(self) -> tuple[Int64s, Int64s]:
        """Return the origin and target rows of the examples, which are all pairs if there are few."""
        horizon, row_count = self._horizon, len(self._ticks)
        count = np.clip(row_count, _MIN_EXAMPLES, _MAX_EXAMPLES)
        if row_count * horizon <= count:
            targets = np.repeat(np.arange(row_count), horizon)
            leads = np.tile(np.arange(1, horizon + 1), row_count)
        else:
            targets = np.arange(count) * row_count // count
            # Short leads differ most from each other, so they are drawn more often.
            leads = 1 + (horizon * self._random.random(count) ** 1.5).astype(np.int64)
        origins = np.searchsorted(self._keys, self._keys[targets] - leads, "right") - 1
        is_valid = (origins >= self._history.starts[targets]) & (
            self._ticks[targets] - self._ticks[origins] <= horizon
        )
        return origins[is_valid], targets[is_valid]

    def _draw_test_pairs(self, origins: Int64s) -> tuple[Int64s, Int64s]:
        """Return origin and target rows. All ranges of leads share the origins, so their errors compare."""
        if len(origins) * self._horizon <= _MAX_TEST_EXAMPLES:
            leads = np.tile(np.arange(1, self._horizon + 1), (len(origins), 1))
        else:
            stops = list_lead_ranges(self._horizon)
            origins = np.sort(self._random.permutation(origins)[: _MAX_TEST_EXAMPLES // len(stops)])
            leads = self._random.integers(np.r_[0, stops[:-1]], stops, (len(origins), len(stops))) + 1
        origins = np.repeat(origins, leads.shape[1])
        targets = find_keys(self._keys, self._keys[origins] + leads.ravel())
        return origins[targets >= 0], targets[targets >= 0]

    def _build_features(self, origins: Int64s, targets: Array) -> Features:
        known = self._history.values[np.ix_(targets, self._plan.known_columns)]
        leads = self._ticks[targets] - self._ticks[origins]
        return self._builder.build_features(Examples(origins, leads, self._history.times[targets], known))

    def _create_gap_error(self) -> ValueError:
        return ValueError(
            f"Too few rows are within {self._horizon:,} steps of an earlier row of their series to train and "
            "to backtest. Check the time column and the groups."
        )
