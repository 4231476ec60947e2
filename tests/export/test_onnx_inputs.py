"""`build_onnx_inputs` reads a table as `predict` does, and the graph derives the date parts."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import tanoak
from tanoak.export import build_onnx_inputs, to_onnx
from tanoak.features import TablePreparer
from tests.export.onnx_checks import assert_same_predictions, create_session, list_input_types

pytestmark = pytest.mark.filterwarnings(
    "ignore::tanoak.tables.encoding.UnseenCategoryWarning", "ignore::tanoak.tables.options.TableWarning"
)
ROW_COUNT = 240
RNG = np.random.default_rng(0)
Y = RNG.random(ROW_COUNT)
FRAME = pd.DataFrame(
    {
        "count": RNG.integers(9, size=ROW_COUNT),
        "nullable": pd.array(RNG.choice([1, 5, None], ROW_COUNT), "Int64"),
        "single": RNG.random(ROW_COUNT, np.float32),
        "flag": pd.array(RNG.choice([True, False, None], ROW_COUNT), "boolean"),
        "site": RNG.choice(["", "north", "南", None], ROW_COUNT),
        "grade": pd.Categorical(RNG.choice(["low", "high", None], ROW_COUNT), ["low", "high"], ordered=True),
        "serial": 2**60 + RNG.integers(9, size=ROW_COUNT),
        "time": pd.to_datetime(RNG.choice([10**9, 17 * 10**8, np.nan], ROW_COUNT), unit="s", utc=True),
        "duration": pd.to_timedelta(RNG.choice([1.5, 60, np.nan], ROW_COUNT), "s"),
    }
)


def fit_tree(X, *steps):
    return make_pipeline(*steps, tanoak.ExtraTreesRegressor(5, random_state=0)).fit(X, Y)


@pytest.fixture(scope="module")
def session():
    return create_session(fit_tree(FRAME))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_every_column_type_matches_in_any_order_and_library(convert):
    assert_same_predictions(fit_tree(FRAME), convert(FRAME.iloc[:, ::-1].assign(extra="text")))


def test_inputs_can_be_built_by_hand_as_documented():
    X = FRAME[["count", "grade", "time"]]
    model = fit_tree(X)
    inputs = {
        "count": X[["count"]].to_numpy(np.float64),
        "grade": X[["grade"]].astype(object).fillna("").to_numpy(),
        "time": X["time"].dt.tz_localize(None).to_numpy("M8[us]").view(np.int64)[:, None],
    }
    np.testing.assert_allclose(create_session(model).run(None, inputs)[0], model.predict(X))


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_integer_matrix_is_converted_to_the_input_type(convert, dtype):
    X = RNG.integers(5, size=(ROW_COUNT, 3))
    assert_same_predictions(fit_tree(X), convert(X), dtype=dtype)


@pytest.mark.parametrize("labels", [["X", "label"], [7, 3], [1, 0], ["t0", "prediction"]])
@pytest.mark.parametrize("second", ["single", "site"])
def test_unusual_column_labels_are_matched_by_name(labels, second):
    X = FRAME[["count", second]].set_axis(labels, axis=1)
    assert_same_predictions(fit_tree(X), X.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.rename(columns={"site": "Site"}), "no column 'site'.*Did you mean 'Site'"),
        (FRAME.assign(count="many"), "'count' held numbers in training, but here it has 'many'"),
        (FRAME.assign(single=np.inf), "'single' has infinity"),
        (FRAME.assign(time=FRAME["time"].dt.tz_localize(None)), "'time' held times with a time zone"),
        (FRAME.assign(serial="x"), "'serial' held numbers"),
        (np.zeros((2, 3)), "3 features"),
    ],
)
def test_invalid_table_is_rejected_with_the_column_name(session, X, message):
    with pytest.raises(ValueError, match=message):
        build_onnx_inputs(session, X)


def test_other_object_than_a_session_of_an_exported_model_is_rejected():
    exported = to_onnx(fit_tree(FRAME))
    with pytest.raises(TypeError, match="Got ModelProto"):
        build_onnx_inputs(exported, FRAME)
    del exported.metadata_props[:]
    with pytest.raises(ValueError, match="Export it with to_onnx"):
        build_onnx_inputs(onnxruntime.InferenceSession(exported.SerializeToString()), FRAME)


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Tokyo"])
def test_graph_derives_date_parts_on_the_local_clock(zone):
    def make_times(seconds):
        return pd.DataFrame({"time": pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)})

    model = fit_tree(make_times(RNG.integers(-(10**9), 2 * 10**9, ROW_COUNT)), TablePreparer())
    # Each half hour, and the second before it, around the clock changes of spring 2024.
    boundaries = 1711756800 + 1800 * np.arange(500)
    seconds = np.r_[boundaries, boundaries - 1, RNG.integers(-(10**9), 4 * 10**9, 500), np.nan]
    assert list_input_types(assert_same_predictions(model, make_times(seconds))) == {"time": "int64"}


def test_parts_that_need_each_rows_offset_are_inputs_that_the_helper_builds():
    times = pd.to_datetime(RNG.integers(17 * 10**8, 17 * 10**8 + 2 * 10**5, ROW_COUNT), unit="s")
    X = pd.DataFrame({"time": times.strftime("%Y-%m-%d %H:%M+01:00"), "start": times.strftime("%H:%M")})
    X_summer = X.assign(time=X["time"].str.replace("+01", "+02"))
    session = assert_same_predictions(fit_tree(X, TablePreparer(keep=list(X))), X_summer)
    assert list(list_input_types(session)) == ["time", "time (hour)", "start (hour)"]


@pytest.mark.parametrize("is_renamed", [False, True])
def test_text_is_parsed_by_the_rules_of_the_preparer(is_renamed):
    X = pd.DataFrame(
        {
            "valve": [f"{value}%" for value in RNG.integers(100, size=ROW_COUNT)],
            "site": RNG.choice([" north", "south ", "n/a"], ROW_COUNT),
            "level": np.where(RNG.random(ROW_COUNT) < 0.1, -9999, RNG.random(ROW_COUNT)),
        }
    )
    renamer = make_column_transformer(("passthrough", list(X))).set_output(transform="pandas")
    model = fit_tree(X, *[renamer] * is_renamed, TablePreparer())
    session = assert_same_predictions(model, X.assign(site=X["site"].str.upper()))
    inputs = build_onnx_inputs(session, X) | {"level": X[["level"]].to_numpy()}
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(X))
