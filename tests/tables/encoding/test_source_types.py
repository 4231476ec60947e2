"""A column's source type at predict must match that at fit, unless the column was empty in training."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import tanoak
from tanoak.analysis import ForestImputer, partial_dependence
from tanoak.cli.app import run_cli
from tanoak.methods import PCAForestClassifier
from tanoak.tables.encoding import encode_features, learn_schema

NAIVE = pd.Series(pd.date_range("2024-06-01", periods=300, freq="h"))
COLUMNS = {
    "naive": NAIVE,
    "zoned": NAIVE.dt.tz_localize("America/Denver"),
    "date": NAIVE.dt.date,
    "naive text": NAIVE.astype(str),
    "zoned text": NAIVE.astype(str) + "+02:00",
    "naive categorical": NAIVE.astype("category"),
    "zoned categorical": NAIVE.dt.tz_localize("America/Denver").astype("category"),
    "duration": NAIVE - NAIVE[0],
    "time of day": NAIVE.dt.time,
    "number": pd.Series(np.arange(300.0)),
    "integer": pd.Series(np.arange(300)),
}
CONTAINERS = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.from_pandas(frame),
    "Arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "NumPy": lambda frame: frame.to_numpy(),
    "list": lambda frame: frame.to_numpy(object).tolist(),
}
Y = np.arange(300) % 24 < 8


def make_frame(column_type):
    return pd.DataFrame({"t": COLUMNS[column_type]})


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize(
    ("fitted", "predicted"),
    [
        ("zoned", "naive"),
        ("naive", "zoned"),
        ("zoned", "date"),
        ("zoned", "naive text"),
        ("naive", "zoned text"),
        ("zoned categorical", "naive"),
        ("naive", "zoned categorical"),
        ("number", "duration"),
        ("duration", "number"),
        ("duration", "integer"),
        ("number", "time of day"),
        ("time of day", "duration"),
    ],
)
def test_mismatched_source_type_error_names_the_column(fitted, predicted, row_count, container):
    tree = tanoak.DecisionTreeClassifier().fit(make_frame(fitted), Y)
    with pytest.raises(ValueError, match=r"Column 't' held .* in training"):
        tree.predict(CONTAINERS[container](make_frame(predicted)[:row_count]))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("column_type", ["naive", "zoned", "duration", "time of day"])
def test_matching_source_type_is_accepted_from_any_container(column_type, row_count, container):
    frame = make_frame(column_type)
    schema = learn_schema(frame)
    assert_array_equal(
        encode_features(schema, CONTAINERS[container](frame[:row_count])),
        encode_features(schema, frame)[:row_count],
    )
    assert np.isnan(encode_features(schema, CONTAINERS[container](frame[:row_count].assign(t=np.nan)))).all()


def test_prediction_is_invariant_to_time_zone():
    tree = tanoak.DecisionTreeClassifier().fit(make_frame("zoned"), Y)
    assert_array_equal(tree.predict(COLUMNS["zoned"].dt.tz_convert("Asia/Tokyo").to_frame("t")), Y)


@pytest.mark.parametrize(("fitted", "predicted"), [("naive", "zoned"), ("number", "duration")])
def test_format_1_schema_accepts_any_source_type(fitted, predicted):
    schema = replace(learn_schema(make_frame(fitted)), has_source_types=False)
    expected = encode_features(learn_schema(make_frame(predicted)), make_frame(predicted))
    assert_array_equal(encode_features(schema, make_frame(predicted)), expected)


def test_source_type_survives_save_and_load(tmp_path):
    tanoak.save(tanoak.DecisionTreeClassifier().fit(make_frame("zoned"), Y), tmp_path / "model.tanoak")
    with pytest.raises(ValueError, match="'t' held times with a time zone"):
        tanoak.load(tmp_path / "model.tanoak").predict(make_frame("naive"))


def test_mixed_source_types_are_rejected_at_fit():
    with pytest.raises(ValueError, match="'x0' mixes numbers with durations"):
        learn_schema([[1.5], [dt.timedelta(1)]])


@pytest.mark.parametrize("column_type", ["zoned", "duration"])
def test_partial_dependence_grid_round_trips(column_type):
    frame = make_frame(column_type)
    tree = tanoak.DecisionTreeRegressor().fit(frame, np.arange(300))
    expected = partial_dependence(tree, frame, "t", grid=4)
    assert_array_equal(partial_dependence(tree, frame, "t", grid=expected.grid).average, expected.average)


@pytest.mark.parametrize("column_type", ["zoned", "duration"])
def test_model_fitted_on_dataframe_reads_its_parquet_file(column_type, tmp_path):
    frame = make_frame(column_type)
    frame.to_parquet(tmp_path / "rows.parquet")
    tree = tanoak.DecisionTreeClassifier().fit(frame, Y)
    assert_array_equal(tree.predict(tanoak.read_table(tmp_path / "rows.parquet", model=tree)), Y)


@pytest.mark.parametrize(("fitted", "other"), [("zoned text", "naive text"), ("naive text", "zoned text")])
def test_cli_rejects_time_zone_mismatch(fitted, other, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_frame(fitted).assign(y=Y).to_csv("train.csv", index=False)
    make_frame(other).assign(y=Y).to_csv("new.csv", index=False)
    assert run_cli(["fit", "train.csv", "--target", "y", "--trees", "5", "--output", "model.tanoak"]) == 0
    assert run_cli(["predict", "model.tanoak", "train.csv", "--output", "out.csv"]) == 0
    assert run_cli(["predict", "model.tanoak", "new.csv", "--output", "out.csv"]) == 1
    assert "a time zone, but the model" in " ".join(capsys.readouterr().err.split())
    model = tanoak.load("model.tanoak")
    assert_array_equal(model.predict(tanoak.read_table("train.csv")), model.predict(make_frame(fitted)))


@pytest.mark.parametrize("container", ["pandas", "polars", "Arrow", "NumPy", "list"])
@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("missing", [np.nan, None, pd.NaT], ids=str)
@pytest.mark.parametrize("value", ["late", dt.datetime(2020, 1, 1), 2.5])
def test_column_empty_in_training_accepts_any_value(value, missing, row_count, container):
    convert, frame = CONTAINERS[container], pd.DataFrame({"x": Y * 1.0, "remark": missing})
    forest = tanoak.RandomForestClassifier(3, random_state=0).fit(convert(frame), Y)
    assert_array_equal(forest.predict(convert(frame.assign(remark=value)[:row_count])), Y[:row_count])


@pytest.mark.parametrize("value", ["early", 1.5])
@pytest.mark.parametrize(
    "model",
    [tanoak.DecisionTreeClassifier(), PCAForestClassifier(cv=None, random_state=0)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")
def test_column_observed_only_in_zero_weight_rows_is_empty(model, value):
    frame = pd.DataFrame({"x": Y * 1.0, "remark": [value, *[None] * 298, value]})
    model.fit(frame, Y, sample_weight=frame["remark"].isna())
    assert_array_equal(model.predict(frame.assign(remark="late")), Y)


def test_column_with_one_trailing_number_rejects_strings():
    frame = pd.DataFrame({"flow": [*[np.nan] * 299, 1.0]})
    with pytest.raises(ValueError, match="'flow' held numbers"):
        encode_features(learn_schema(frame), frame.assign(flow="late"))


def test_imputer_keeps_strings_in_column_empty_in_training():
    with pytest.warns(UserWarning, match="has no observed values"):
        imputer = ForestImputer(3).fit(pd.DataFrame({"x": [1.0, 2.0], "remark": np.nan}))
    assert imputer.transform(pd.DataFrame({"x": [1.0], "remark": "late"}))["remark"].tolist() == ["late"]
