"""The thresholds that separate a change of unit from drift, counters and exceptional rows."""

import numpy as np
import pyarrow as pa
import pytest

from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.range_check import check_ranges, mark_far_rows
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._schema.training_ranges import compute_training_ranges
from tanoak.tables.options import TableError

COUNTER = np.linspace(100, 200, 101)
STATIONARY = np.random.default_rng(0).permutation(COUNTER)
DRIFTING = 150 + 50 * np.sin(np.linspace(0, 4 * np.pi, 201))
MOSTLY_ZERO = np.random.default_rng(0).permutation([*COUNTER, *np.zeros(400)])


def create_config(training, name="x", **other_columns):
    columns = {name: training} | other_columns
    return ReadConfig(ranges=compute_training_ranges({key: pa.array(columns[key]) for key in columns}))


def get_error(training, values, name="x", **other_columns):
    config, file = (
        create_config(training, name, **other_columns),
        TableFile("new.csv", [name], lambda: iter([])),
    )
    try:
        check_ranges(config, file, pa.table({name: values}).to_batches(7), allow_out_of_range=False)
    except TableError as error:
        return str(error)
    return None


@pytest.mark.parametrize("sign", [1, -1])
def test_far_means_beyond_one_width_or_a_fifth_of_the_smallest_magnitude(sign):
    config = create_config(sign * np.array([10.0, 110, 50]))
    X = pa.table({"x": sign * np.array([209, 211, 2.1, 1.9, 0, -89, -91])})
    assert mark_far_rows(config, X, ["x"]).to_pylist() == [None, "x", None, "x", None, None, "x"]


def test_small_value_is_not_far_from_a_range_that_almost_reaches_zero():
    config = create_config([0.5, 100, 50])
    assert mark_far_rows(config, pa.table({"x": [0.001]}), ["x"]).to_pylist() == [None]


@pytest.mark.parametrize(
    ("training", "accepted", "rejected"),
    [
        pytest.param(STATIONARY, [1e5] * 5 + [None], [1e5] * 6, id="value count"),
        pytest.param(STATIONARY, [1e5] * 89 + [150] * 11, [1e5] * 90 + [150] * 10, id="outside fraction"),
        pytest.param(STATIONARY, [350] * 49 + [250] * 51, [350] * 50 + [250] * 50, id="far fraction"),
        pytest.param(DRIFTING, [1990] * 50, [2010] * 50, id="upward drift"),
        pytest.param(DRIFTING, [10.1] * 50, [9.9] * 50, id="downward drift"),
        pytest.param(DRIFTING, [420] * 50, DRIFTING + 273.15, id="drift or offset"),
        pytest.param(COUNTER, COUNTER + 150_000, COUNTER * 1000, id="counter or sorted column"),
        pytest.param(COUNTER, np.arange(201, 200_000), COUNTER / 1000, id="long counter"),
        pytest.param(MOSTLY_ZERO, [0] * 90 + [500] * 10, MOSTLY_ZERO * 1000, id="mostly zero"),
    ],
)
def test_column_is_rejected_only_beyond_each_threshold(training, accepted, rejected):
    assert get_error(training, accepted) is None
    assert "Column 'x' in new.csv" in get_error(training, rejected)


def test_counter_is_recognized_in_shuffled_rows_by_a_time_column_or_its_name():
    times = STATIONARY.astype("M8[D]").astype("M8[us]")
    assert get_error(STATIONARY, COUNTER + 1000) is not None
    assert get_error(STATIONARY, COUNTER + 1000, time=times) is None
    assert get_error(STATIONARY, COUNTER + 1000, name="Day number") is None


@pytest.mark.parametrize(
    ("scale", "offset", "expected"),
    [
        (1000, 0, "from MW to kW: divide by 1,000."),
        (0.001, 0, "from kW to MW: multiply by 1,000."),
        (0.01, 0, "from percent to fractions: multiply by 100."),
        (60, 0, "from minutes to seconds: divide by 60."),
        (1, 273.15, "to kelvins: subtract 273.15."),
        (1.8, 32, "to degrees Fahrenheit: subtract 32 and divide by 1.8."),
        (1, -5000, "refit on rows like these"),
    ],
)
def test_error_names_the_likely_conversion(scale, offset, expected):
    training = STATIONARY + 50
    assert expected in get_error(training, training * scale + offset)


def test_constant_and_text_columns_have_no_range_and_extreme_values_do_not_overflow():
    ranges = create_config([1e308, -1e308, 0], constant=[1, 1, None], text=list("abc")).ranges
    assert {name: fields[:3] for name, fields in ranges.items()} == {"x": [-1e308, 0, 1e308]}
