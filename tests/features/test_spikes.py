import numpy as np
import pandas as pd
import polars as pl
import pytest

from tanoak.features import SpikeFilter

SPIKE_ROWS = [50, 200, 201, 480]


@pytest.fixture
def series():
    clean = 100 + 10 * np.sin(np.arange(600) / 80) + np.random.default_rng(0).uniform(-0.3, 0.3, 600)
    spiked = clean.copy()
    spiked[SPIKE_ROWS] += [8, -40, -40, 9999]
    spiked[300] = np.nan
    return spiked


def test_only_spikes_are_replaced_by_the_trailing_median(series):
    expected = series.copy()
    expected[SPIKE_ROWS] = pd.Series(series).rolling(11).median().shift()[SPIKE_ROWS]
    model = SpikeFilter().fit(series[:, None])
    np.testing.assert_allclose(model.transform(series[:, None])[:, 0], expected)


def test_find_spikes_marks_the_replaced_rows(series):
    model = SpikeFilter().fit(series[:, None])
    assert np.flatnonzero(model.find_spikes(series[:, None])).tolist() == SPIKE_ROWS


def test_output_does_not_depend_on_later_rows(series):
    model = SpikeFilter().fit(series[:, None])
    for stop in (1, 3, 51, 201):
        np.testing.assert_array_equal(
            model.transform(series[:stop, None]), model.transform(series[:, None])[:stop]
        )


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_text_and_binary_columns_are_unchanged(series, frame_class):
    table = frame_class(
        {"flow": series, "shift": ["day", "night"] * 300, "pump": (np.arange(600) == 90).astype(int)}
    )
    result = SpikeFilter().fit_transform(table)
    assert type(result) is frame_class
    assert result["flow"].max() < 111
    assert list(result["shift"]) == list(table["shift"])
    assert list(result["pump"]) == list(table["pump"])
