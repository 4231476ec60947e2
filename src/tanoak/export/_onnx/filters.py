"""The median filters: `SpectrumNormalizer` along a row, and `SpikeFilter` along a column."""

import numpy as np

from tanoak._utils.arrays import Int64s
from tanoak.export._onnx.columns import GraphTable, TableReader, split_columns
from tanoak.export._onnx.encoding import encode_table
from tanoak.export._onnx.graph import Tensor, concatenate_columns
from tanoak.features import SpectrumNormalizer, SpikeFilter
from tanoak.features.spectra import MIN_CONTINUUM, split_continuum_windows
from tanoak.features.spikes import MAD_TO_SIGMA, MIN_OBSERVATIONS


def add_mean_magnitude(flux: Tensor) -> Tensor:
    """Return the result of `compute_mean_magnitude`, as one column."""
    totals = flux.apply("Abs").fill_nan(0.0).sum_last_axis()
    return (totals > 0.0).where(totals / _count_observed(flux).cast(np.float64), 1.0)


def apply_spectrum_normalizer(reader: TableReader, step: SpectrumNormalizer, table: GraphTable) -> GraphTable:
    flux, width = encode_table(reader, table, step.schema_), len(table)
    if step.method != "none":
        medians = _add_nanmedian(flux, width)
        flux /= (medians > 0.0).where(medians, add_mean_magnitude(flux))
    if step.method == "continuum":
        continuum = _add_continuum(flux, split_continuum_windows(width, step.window))
        flux /= continuum.clip(MIN_CONTINUUM, np.inf)
    bins = np.split(np.arange(width), range(step.bin_size, width, step.bin_size))
    if step.bin_size > 1:
        values = _gather_windows(flux, bins)
        flux = (values.fill_nan(0.0).sum_last_axis() / _count_observed(values).cast(np.float64)).apply(
            "Flatten"
        )
    return split_columns(flux, len(bins))


def apply_spike_filter(reader: TableReader, step: SpikeFilter, table: GraphTable) -> GraphTable:
    encoded, indices = encode_table(reader, table, step.schema_), np.flatnonzero(np.isfinite(step.noise_))
    if not len(indices):
        return table
    # Each row of `series` is one column of the table.
    series = original = encoded.take(indices).apply("Transpose")
    row_count = encoded.apply("Shape").apply("Gather", 0)
    if step.time is not None:
        times = encoded.take(step.schema_.names.index(step.time))
        order = times.fill_nan(np.inf).sort_last_axis(row_count.apply("Unsqueeze", np.array([0])))[1]
        series = series.apply("Gather", order, axis=1)
    padded = series.apply("Pad", np.array([0, step.window, 0, 0]), np.nan)
    starts = reader.graph.add_constant(0).apply("Range", row_count, 1).apply("Unsqueeze", np.array([1]))
    windows = padded.apply("Gather", starts + np.arange(step.window), axis=1)
    medians = (_count_observed(windows) < MIN_OBSERVATIONS).where(
        np.nan, _add_nanmedian(windows, step.window)
    )
    spread = _add_nanmedian((windows - medians).apply("Abs"), step.window).apply("Flatten") * MAD_TO_SIGMA
    deviation = (series - medians.apply("Flatten")).apply("Abs") / float(step.threshold)
    is_spike = (deviation > step.noise_[indices, None]) & (deviation > spread)
    series = is_spike.where(medians.apply("Flatten"), series)
    if step.time is not None:
        ranks = order.apply("ScatterElements", order, starts.take(0))
        series = times.is_nan().where(original, series.apply("Gather", ranks, axis=1))
    filtered = dict(
        zip(indices.tolist(), split_columns(series.apply("Transpose"), len(indices)), strict=True)
    )
    return [filtered.get(index, source) for index, source in enumerate(table)]


def _count_observed(values: Tensor) -> Tensor:
    return (~values.is_nan()).cast(np.int64).sum_last_axis()


def _take_along_last_axis(values: Tensor, indices: Tensor) -> Tensor:
    return values.apply("GatherElements", indices, axis=-1)


def _add_nanmedian(values: Tensor, length: int) -> Tensor:
    """Return the result of `compute_nanmedian`, with a last axis of length 1."""
    ordered, count = values.fill_nan(np.inf).sort_last_axis(np.array([length]))[0], _count_observed(values)
    low, high = (_take_along_last_axis(ordered, middle) for middle in ((count - 1) / 2, count / 2))
    # Without an observed value, this is inf - inf.
    return low + (high - low) / 2.0


def _gather_windows(flux: Tensor, windows: list[Int64s]) -> Tensor:
    """Return shape (n_rows, n_windows, max_length), where shorter windows are padded with NaN."""
    length = max(map(len, windows))
    indices = [np.pad(window, (0, length - len(window)), constant_values=-1) for window in windows]
    return concatenate_columns([flux, flux.take([0]) * np.nan]).take(indices)


def _add_continuum(flux: Tensor, windows: list[Int64s]) -> Tensor:
    """Interpolate between the medians of the windows that have an observed value."""
    centers, columns = np.array([window.mean() for window in windows]), np.concatenate(windows)
    medians = _add_nanmedian(_gather_windows(flux, windows), max(map(len, windows))).apply("Flatten")
    is_missing = medians.is_nan().cast(np.int64)
    # The observed knots move to the front. `counts` has the number of them at or before each column.
    order = is_missing.sort_last_axis(np.array([len(windows)]))[1]
    counts = (is_missing * -1 + 1).apply("CumSum", 1).apply("Pad", np.array([0, 1, 0, 0]))
    counts = counts.take(np.searchsorted(centers, columns, side="right"))
    last = (_count_observed(medians) - 1).apply("Max", 0)
    low, high = (_take_along_last_axis(order, knots.clip(0, last)) for knots in (counts - 1, counts))
    start, left, right = low.look_up(centers), *(_take_along_last_axis(medians, knot) for knot in (low, high))
    slopes = low.equals(high).where(0.0, (right - left) / (high.look_up(centers) - start))
    return left - slopes * (start - columns.astype(np.float64))
