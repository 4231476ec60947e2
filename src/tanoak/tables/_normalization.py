"""Row-wise median normalisation, shared by the FITS reader and `SpectrumNormalizer`."""

import numpy as np
from numpy.typing import NDArray


def normalize_by_median(flux: NDArray[np.floating], reference: NDArray[np.float64]) -> None:
    """Divide each row of `flux`, in place, by the median of the same row of `reference`.

    NaN is ignored. Where the median is not positive, the divisor is the row's mean magnitude.
    """
    scales = compute_nanmedian(reference)
    needs_fallback = ~(scales > 0)
    scales[needs_fallback] = compute_mean_magnitude(reference[needs_fallback])
    flux /= scales[:, None].astype(flux.dtype, copy=False)


def compute_nanmedian(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the median along the last axis, ignoring NaN. Faster than `np.nanmedian`, and never warns."""
    ordered = np.sort(values, axis=-1)
    count = np.count_nonzero(~np.isnan(ordered), axis=-1, keepdims=True)
    low, high = (np.take_along_axis(ordered, middle, -1)[..., 0] for middle in ((count - 1) // 2, count // 2))
    median: NDArray[np.float64] = low + (high - low) / 2
    return median


def compute_mean_magnitude(flux: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return each row's mean absolute value, ignoring NaN, or 1 for a row of only zeros and NaN."""
    magnitudes = np.abs(flux, dtype=np.float64, order="C")
    is_missing = np.isnan(magnitudes)
    magnitudes[is_missing] = 0
    totals = magnitudes.sum(axis=1)
    return np.where(totals > 0, totals / np.maximum(flux.shape[1] - is_missing.sum(axis=1), 1), 1.0)
