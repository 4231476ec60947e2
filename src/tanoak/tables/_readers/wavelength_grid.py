"""Resample spectra to a common grid, with one table column per wavelength."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._limits import check_column_count, check_memory_size
from tanoak.tables._normalization import normalize_by_median
from tanoak.tables._readers.spectra import Arm, Spectrum
from tanoak.tables._readers.table_file import TableFile, WavelengthGrid
from tanoak.tables.options import Normalization

#: The pixel widths in log10 wavelength of SDSS and low-resolution LAMOST, and of medium-resolution LAMOST.
_LOW_RESOLUTION_STEP, _MEDIUM_RESOLUTION_STEP = 1e-4, 1e-5


def compute_grid(spectra: Sequence[Spectrum], normalize: Normalization) -> WavelengthGrid:
    """Span the median wavelength range, so that one short spectrum does not truncate the others."""
    axes = [arms[0].log_wavelength for arms, _ in spectra]
    pixel_width = np.median([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in axes])
    step = _MEDIUM_RESOLUTION_STEP if pixel_width < 3 * _MEDIUM_RESOLUTION_STEP else _LOW_RESOLUTION_STEP
    start, stop = np.median(
        [(arms[0].log_wavelength[0], arms[-1].log_wavelength[-1]) for arms, _ in spectra], axis=0
    )
    # Rounding absorbs the error of wavelengths stored as float32.
    first, last = math.ceil(round(start / step, 1)), math.floor(round(stop / step, 1))
    grid = WavelengthGrid(log_start=first * step, log_step=step, count=last - first + 1, normalize=normalize)
    if any(len(arms) > 1 for arms, _ in spectra):
        points = _compute_points(grid)
        coverage = sum(
            np.any([_is_in_range(arm, points, step) for arm in arms], axis=0) for arms, _ in spectra
        )
        edges = np.flatnonzero(np.diff(2 * coverage < len(spectra), prepend=False, append=False))
        grid["gaps"] = edges.reshape(-1, 2).tolist()
    return grid


def resample_spectra(file_name: str, spectra: Sequence[Spectrum], grid: WavelengthGrid) -> TableFile:
    """Return a table of each spectrum's metadata and its flux at the points of `grid`."""
    check_column_count(file_name, grid["count"])
    diagnostics, points = TableDiagnostics(), _compute_points(grid)
    check_memory_size(file_name, 8 * len(spectra) * len(points))
    resampled = np.full((len(spectra), len(points)), np.nan, np.float32, order="F")
    for row, (arms, metadata) in zip(resampled, spectra, strict=True):
        is_covered = np.zeros(len(points), bool)
        for arm in arms:
            in_range = _is_in_range(arm, points, grid["log_step"])
            row[in_range] = _interpolate_flux(arm, points[in_range])
            is_covered |= in_range
            diagnostics.add_count(
                "Pixels that are masked or have no weight were treated as missing", int(arm.is_bad.sum())
            )
        # Unobserved pixels are stored as zero.
        observed = np.abs(row[np.isfinite(row) & (row != 0)], dtype=np.float64)
        if not len(observed):
            message = "Spectra with no flux on the grid were treated as missing"
            diagnostics.add_count(message, 1, quote_value(metadata["file"]))
            row[:] = np.nan
        elif grid["normalize"] == "median":
            normalize_by_median(row[None], reference=observed[None])
        diagnostics.add_count(
            "Spectra that cover less than 90% of the grid", int(0 < is_covered.mean() < 0.9)
        )
    wavelengths = 10**points
    # Two decimals distinguish the points of both grids, except in the far ultraviolet.
    decimals = max(2, math.ceil(-math.log10(wavelengths[0] * grid["log_step"] * math.log(10))))
    names = [f"{wavelength:.{decimals}f}" for wavelength in wavelengths]
    message = f"Resampled the spectra to {len(names):,} wavelengths from {names[0]} to {names[-1]} Angstrom"
    if grid["normalize"] == "median":
        message += ", and divided each by its median (--normalize none disables this)"
    diagnostics.add_message(message)
    keywords = dict.fromkeys(["file", *(keyword for spectrum in spectra for keyword in spectrum.metadata)])
    columns = {
        key: pa.array([each.metadata.get(key) or None for each in spectra], pa.string()) for key in keywords
    }
    columns |= {
        name: pa.array(values, from_pandas=True) for name, values in zip(names, resampled.T, strict=True)
    }
    table = pa.table(columns)
    return TableFile(
        file_name, list(columns), lambda: iter([table]), diagnostics, grid=grid, flux_columns=names
    )


def _compute_points(grid: WavelengthGrid) -> NDArray[np.float64]:
    is_used = np.ones(grid["count"], bool)
    for start, stop in grid.get("gaps", ()):
        is_used[start:stop] = False
    return grid["log_start"] + grid["log_step"] * np.flatnonzero(is_used).astype(np.float64)


def _is_in_range(arm: Arm, points: NDArray[np.float64], step: float) -> NDArray[np.bool_]:
    return np.asarray(
        (points > arm.log_wavelength[0] - step / 2) & (points < arm.log_wavelength[-1] + step / 2)
    )


def _interpolate_flux(arm: Arm, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Interpolate between good pixels. A point whose nearest pixel is bad is NaN."""
    if arm.is_bad.all():
        return np.full(len(points), np.nan)
    flux = np.where(np.isfinite(arm.flux), arm.flux, np.nan)
    values = np.interp(points, arm.log_wavelength[~arm.is_bad], flux[~arm.is_bad])
    if arm.is_bad.any():
        values[np.interp(points, arm.log_wavelength, arm.is_bad) >= 0.5] = np.nan
    return values
