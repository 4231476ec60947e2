"""A causal Hampel filter for sensor time series."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    NONE,
    POSITIVE_REAL,
    Constraints,
    allow_instances,
    allow_integers,
)
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import TableLike
from tanoak.features._base import TableTransformer
from tanoak.tables._normalization import compute_nanmedian
from tanoak.tables.encoding import EncodedMatrix, adapt_table
from tanoak.tables.encoding._features import apply_read_config

_ROWS_PER_CHUNK = 1 << 14
_MAX_FIT_ROWS = 20_000
MIN_OBSERVATIONS = 3
# For Gaussian noise, these convert the median and the 90th percentile of absolute deviations to sigma.
MAD_TO_SIGMA = 1.4826
_P90_TO_SIGMA = 0.608


@dataclass(repr=False, eq=False)
class SpikeFilter(TableTransformer):
    """Replace outliers in a time series by the median of the preceding window (a causal Hampel filter).

    The output of a row depends on the `window` preceding rows of the same table, so pass recent history
    together with new rows. A level shift is delayed by up to half a window. Categorical, time and binary
    columns, and missing values, are unchanged.

    Parameters
    ----------
    window : int, default=11
        The number of preceding rows that a value is compared with.
    threshold : float, default=6.0
        The distance from the window's median, in standard deviations, above which a value is a spike. The
        standard deviation is estimated from the window's median absolute deviation, and is at least `noise_`.
    time : str or None, default=None
        The name of the column that orders the rows. None uses the row order.
    ignore : sequence of str, default=()
        The names of numeric columns not to filter.

    Attributes
    ----------
    noise_ : ndarray of shape (n_features,)
        The estimated standard deviation of each column's noise. Infinite for a column that is not filtered.
    """

    window: int = 11
    _: KW_ONLY
    threshold: float = 6.0
    time: str | None = None
    ignore: Sequence[str] = ()

    _param_constraints: ClassVar[Constraints] = {
        "window": allow_integers(MIN_OBSERVATIONS),
        "threshold": POSITIVE_REAL,
        "time": allow_instances(str) | NONE,
        "ignore": ARRAY_LIKE,
    }
    _ignores_target = True

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Estimate the noise level of each numeric column.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded = self._start_fit(X)
        self.noise_ = np.full(self.n_features_in_, np.inf)
        indices = np.flatnonzero(self._get_numeric_mask([*self.ignore, self.time]))
        rows = self._argsort_by_time(encoded)[-_MAX_FIT_ROWS:]
        self.noise_[indices] = [self._estimate_noise(encoded[rows, j].astype(np.float64)) for j in indices]
        return self

    def find_spikes(self, X: TableLike) -> Bools:
        """Locate the values that `transform` replaces.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Consecutive rows of the time series.

        Returns
        -------
        spike_mask : ndarray of bool of shape (n_samples, n_features)
            True for each spike.
        """
        encoded = self._encode_input(X)
        spike_mask = np.zeros(encoded.shape, bool)
        for index, values in self._filter_columns(encoded).items():
            spike_mask[:, index] = (values != encoded[:, index]) & ~np.isnan(values)
        return spike_mask

    def transform[Table: TableLike](self, X: Table) -> Table | Array:
        """Replace the spikes in `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Consecutive rows of the time series.

        Returns
        -------
        X_new : ndarray or dataframe of shape (n_samples, n_features)
            The filtered table, with the container type of `X`.
        """
        result: Table | Array = self._filter_table(X)
        return result

    def _filter_table(self, X: TableLike) -> Any:
        encoded = self._encode_input(X)
        filtered = self._filter_columns(encoded)
        if isinstance(X, EncodedMatrix):
            return EncodedMatrix(_replace_columns(encoded, filtered), X.schema)
        if self.schema_.read_config:
            # In a pipeline from `tanoak fit`, the later steps expect the parsed columns and the date parts.
            X = apply_read_config(self.schema_, adapt_table(X)).table
        table = self._select_native_columns(X, np.arange(self.n_features_in_))
        if isinstance(table, np.ndarray):
            return _replace_columns(table, filtered)
        frame = nw.from_native(table, eager_only=True)
        names, backend = frame.columns, frame.implementation
        series = [nw.new_series(names[index], values, backend=backend) for index, values in filtered.items()]
        # pandas already treats NaN as missing, and `fill_nan` costs a millisecond per column.
        return frame.with_columns(s if backend.is_pandas() else s.fill_nan(None) for s in series).to_native()

    def _filter_columns(self, encoded: Array) -> dict[int, Floats]:
        """Return the filtered values by column index, for the columns with a finite `noise_`."""
        filtered, order = {}, self._argsort_by_time(encoded)
        for index in np.flatnonzero(np.isfinite(self.noise_)).tolist():
            filtered[index] = encoded[:, index].astype(np.float64)
            values = filtered[index][order]
            windows = self._get_trailing_windows(values)
            for rows in split_range(len(values), _ROWS_PER_CHUNK):
                median = _compute_window_medians(windows[rows])
                deviation = np.abs(values[rows] - median) / self.threshold
                candidates = np.flatnonzero(deviation > self.noise_[index])
                mad = compute_nanmedian(np.abs(windows[rows][candidates] - median[candidates, None]))
                spikes = candidates[deviation[candidates] > MAD_TO_SIGMA * mad]
                values[rows][spikes] = median[spikes]
            filtered[index][order] = values
        return filtered

    def _argsort_by_time(self, encoded: Array) -> Array:
        """Return the row indices in time order, without the rows whose time is missing."""
        if self.time is None:
            return np.arange(len(encoded))
        index = self.schema_.names.index(self.time)
        if self.schema_.columns[index].kind == "category":
            raise ValueError(f"time={self.time!r} is a text column. Convert it to dates or numbers.")
        times = encoded[:, index]
        return np.argsort(times, kind="stable")[: np.count_nonzero(times == times)]

    def _get_trailing_windows(self, values: Floats) -> Floats:
        """Return the `window` values before each row, as a view of a NaN-padded copy."""
        return sliding_window_view(np.concatenate([np.full(self.window, np.nan), values]), self.window)[:-1]

    def _estimate_noise(self, values: Floats) -> float:
        deviations = np.abs(values - _compute_window_medians(self._get_trailing_windows(values)))
        deviations, observed = deviations[~np.isnan(deviations)], values[~np.isnan(values)]
        if not len(deviations) or len(np.unique(observed)) <= 2:
            return np.inf
        # A piecewise constant column has zero local deviation, so its overall deviation is used.
        return float(_P90_TO_SIGMA * np.quantile(deviations, 0.9) or observed.std())


def _compute_window_medians(windows: Floats) -> Floats:
    is_valid = np.count_nonzero(~np.isnan(windows), axis=1) >= MIN_OBSERVATIONS
    return np.where(is_valid, compute_nanmedian(windows), np.nan)


def _replace_columns(table: Array, columns: dict[int, Floats]) -> Array:
    result = table.astype(np.float64 if table.dtype.kind in "biuf" else object)
    for index, values in columns.items():
        result[:, index] = values
    return result
