"""Median and continuum normalization of spectra."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.param_validation import NONE, POSITIVE_INTEGER, Constraints, allow_integers, allow_options
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import TableLike
from tanoak.features._base import TableTransformer
from tanoak.features.numeric import split_into_chunks
from tanoak.tables._normalization import compute_nanmedian, normalize_by_median

_DEFAULT_WINDOW_COUNT = 25
_MIN_DEFAULT_WINDOW = 9
# Dividing by a continuum near zero would amplify the noise.
MIN_CONTINUUM = 0.05


@dataclass(repr=False, eq=False)
class SpectrumNormalizer(TableTransformer):
    """Normalize and bin spectra. Each row is a spectrum, and each column a wavelength.

    Rows are transformed independently, so no information leaks between them. Missing values are preserved.

    Parameters
    ----------
    method : {"median", "continuum", "none"}, default="median"
        Divide each spectrum by its median, or by its continuum, which leaves only the spectral lines.
        The continuum interpolates the medians of consecutive windows linearly. "none" only bins.
    bin_size : int, default=1
        The number of adjacent columns to average after normalization. A bin is named after its middle column.
    window : int or None, default=None
        The number of columns per continuum window. None gives 25 windows, of at least 9 columns.
    """

    method: Literal["median", "continuum", "none"] = "median"
    _: KW_ONLY
    bin_size: int = 1
    window: int | None = None

    _param_constraints: ClassVar[Constraints] = {
        "method": allow_options("median", "continuum", "none"),
        "bin_size": POSITIVE_INTEGER,
        "window": allow_integers(3) | NONE,
    }
    _ignores_target = True

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Validate and record the columns.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_wavelengths)
            The flux. All columns must be numeric.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._start_fit(X)
        if invalid := [column for column in self.schema_.columns if column.kind != "number"]:
            raise ValueError(
                f"Column {invalid[0].name!r} of X is not numeric. "
                "Drop it, or pass only the flux columns to SpectrumNormalizer with a ColumnTransformer."
            )
        return self

    def transform(self, X: TableLike) -> Floats:
        """Normalize and bin the spectra.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_wavelengths)
            The flux. Missing values are supported.

        Returns
        -------
        X_new : ndarray of shape (n_samples, ceil(n_wavelengths / bin_size))
            The normalized flux. A bin is NaN if all of its columns are missing.
        """
        flux = self._encode_input(X)
        chunks = split_into_chunks(*flux.shape)
        return np.concatenate([self._transform_chunk(flux[rows].astype(np.float64)) for rows in chunks])

    def _get_output_names(self, input_names: Array) -> list[str]:
        bins = split_range(len(input_names), self.bin_size)
        return [input_names[(columns.start + columns.stop - 1) // 2] for columns in bins]

    def _transform_chunk(self, flux: Floats) -> Floats:
        if self.method != "none":
            normalize_by_median(flux, reference=flux)
        if self.method == "continuum":
            flux /= np.maximum(_estimate_continuum(flux, self.window), MIN_CONTINUUM)
        return _average_bins(flux, self.bin_size) if self.bin_size > 1 else flux


def split_continuum_windows(column_count: int, window: int | None) -> list[Int64s]:
    """Return the column indices of each window whose median is a knot of the continuum."""
    window = window or max(_MIN_DEFAULT_WINDOW, column_count // _DEFAULT_WINDOW_COUNT)
    return np.array_split(np.arange(column_count), max(1, column_count // window))


def _estimate_continuum(flux: Floats, window: int | None) -> Floats:
    columns, windows = np.arange(flux.shape[1]), split_continuum_windows(flux.shape[1], window)
    centers = np.array([indices.mean() for indices in windows])
    medians = np.column_stack([compute_nanmedian(flux[:, indices]) for indices in windows])
    continuum = np.ones_like(flux)
    for row, knots in zip(continuum, medians, strict=True):
        if (observed := ~np.isnan(knots)).any():
            row[:] = np.interp(columns, centers[observed], knots[observed])
    return continuum


def _average_bins(flux: Floats, bin_size: int) -> Floats:
    starts, observed = np.arange(0, flux.shape[1], bin_size), ~np.isnan(flux)
    sums = np.add.reduceat(np.where(observed, flux, 0), starts, axis=1)
    counts = np.add.reduceat(observed, starts, axis=1, dtype=np.intp)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
