"""TablePreparer gives a dataframe the features that `tanoak fit` gives a file."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import tanoak
from tanoak import RandomForestRegressor
from tanoak._evaluation.leakage import may_use_target
from tanoak.features import TablePreparer
from tanoak.persist import ModelFileError
from tanoak.tables.options import ColumnRoles, TableError
from tanoak.workflows import fit_dataset, load_dataset, predict_file

CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}
PREPARED_NAMES = ["time", "time (hour)", "time (weekday)", "load", "mill", "size", "line", "is_open"]


@pytest.fixture
def log():
    rng, row_count = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "sample_id": rng.permutation(row_count) + 1000,
            "time": pd.date_range("2024-03-25", periods=row_count, freq="h", tz="Europe/Berlin"),
            "load": np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(100, 300, row_count)),
            "mill": rng.choice(["A", "B", "C"], row_count),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], row_count), ["S", "M", "L"], ordered=True),
            "line": rng.choice([3, 1, 7], row_count),
            "is_open": rng.random(row_count) < 0.5,
        }
    )
    y = 5.0 * (frame["time"].dt.hour < 8) + frame["size"].cat.codes + (frame["line"] == 3) + frame["is_open"]
    return frame, (y + rng.normal(size=row_count)).to_numpy()


def create_forest():
    return RandomForestRegressor(30, random_state=0)


@parametrize_with_checks([TablePreparer()])
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("library", CONVERTERS)
def test_pipeline_equals_the_model_of_the_command(log, library, tmp_path):
    frame, y = log
    frame.assign(y=y).to_parquet(tmp_path / "log.parquet")
    dataset = load_dataset(tmp_path / "log.parquet", ColumnRoles(target="y", categorical=("line",)))
    expected = fit_dataset(create_forest(), dataset).model.predict(dataset.X)
    if library == "polars":
        X = pl.from_pandas(frame).with_columns(pl.col("size").cast(str).cast(pl.Enum(["S", "M", "L"])))
    else:
        X = CONVERTERS[library](frame)
    pipeline = make_pipeline(TablePreparer(categorical=["line"]), create_forest()).fit(X, y)
    assert pipeline[-1].schema_.names == dataset.X.column_names == PREPARED_NAMES
    np.testing.assert_array_equal(pipeline.predict(X), expected)
    assert type(pipeline[0].transform(X)) is type(X)


def test_text_is_parsed_as_in_a_csv_file(log, tmp_path):
    frame, y = log
    frame.assign(y=y).to_csv(tmp_path / "log.csv", index=False)
    dataset = load_dataset(tmp_path / "log.csv", ColumnRoles(target="y"))
    X = pd.read_csv(tmp_path / "log.csv").drop(columns="y")
    expected = dataset.X.to_pandas().assign(time=lambda rows: rows["time"].dt.tz_localize("UTC"))
    pd.testing.assert_frame_equal(TablePreparer().fit_transform(X), expected)


def test_output_has_local_calendar_features_and_the_input_index(log):
    frame = log[0].set_axis(np.arange(300)[::-1])
    preparer = TablePreparer().fit(frame)
    result = preparer.transform(frame.iloc[:, :0:-1])
    assert list(result) == list(preparer.get_feature_names_out(list(frame))) == PREPARED_NAMES
    assert result["time (hour)"].to_dict() == frame["time"].dt.hour.to_dict()
    assert result["size"].cat.categories.tolist() == ["S", "M", "L"]
    assert any("sample_id" in note for note in preparer.notes_)


def test_keep_and_drop_override_the_selection(log):
    names = TablePreparer(keep=["sample_id"], drop=["time"]).fit(log[0]).get_feature_names_out()
    assert list(names) == ["sample_id", *PREPARED_NAMES[3:]]
    with pytest.raises(TableError, match=r"no column 'lod'\. Did you mean 'load'"):
        TablePreparer(drop=["lod"]).fit(log[0])
    with pytest.raises(ValueError, match="X has no column names"):
        TablePreparer(drop=["load"]).fit(np.eye(3))


def test_prepared_dataset_is_not_prepared_again(log, tmp_path):
    log[0].to_parquet(tmp_path / "log.parquet")
    X = load_dataset(tmp_path / "log.parquet", ColumnRoles(keep=("sample_id",))).X.slice(50)
    assert TablePreparer().fit_transform(X).to_pydict() == X.to_pydict()


def test_array_is_matched_by_position_with_a_warning(log):
    frame = log[0][["sample_id", "load", "line"]]
    preparer = TablePreparer().fit(frame)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        result = preparer.transform(frame.to_numpy())
    np.testing.assert_array_equal(np.asarray(result), frame[["load", "line"]])
    with pytest.raises(ValueError, match="X has 2 features, but TablePreparer is expecting 3"):
        preparer.transform(np.ones((4, 2)))


@pytest.mark.parametrize("source", CONVERTERS)
@pytest.mark.parametrize(("output", "expected_type"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_selects_the_library(log, source, output, expected_type):
    result = TablePreparer().set_output(transform=output).fit_transform(CONVERTERS[source](log[0]))
    assert isinstance(result, expected_type)
    assert list(result.columns) == PREPARED_NAMES


def test_pandas_only_types_remain_features():
    values = np.arange(40) % 4
    frame = pd.DataFrame(
        {
            "bin": pd.cut(values, 2),
            "sparse": pd.arrays.SparseArray(values / 2, fill_value=0),
            "period": pd.period_range("2024-01-01", periods=40, freq="D"),
            "duration": pd.to_timedelta(values, "min"),
            "day": pd.Categorical(pd.to_datetime(values, unit="D"), ordered=True),
            "bytes": [bytes([200 + value]) for value in values],
        }
    )
    result = TablePreparer().fit_transform(frame)
    assert result["bin"].cat.codes.tolist() == (values // 2).tolist()
    assert result["sparse"].tolist() == (values / 2).tolist()
    assert result["period (day)"].tolist() == frame["period"].dt.day.tolist()
    assert result["duration"].tolist() == frame["duration"].tolist()
    assert result["day"].cat.codes.tolist() == values.tolist()
    assert result["bytes"].nunique() == 4


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.date_range("2024-01-01", periods=9, tz="Asia/Tokyo"), pd.date_range("2024-01-01", periods=9)),
        (pd.to_timedelta([3, 1, 2], "h"), [3.0, 1.0, 2.0]),
    ],
)
def test_change_of_time_type_is_rejected(first, second):
    for training, later in (first, second), (second, first):
        preparer = TablePreparer().fit(pd.DataFrame({"t": training}))
        with pytest.raises(ValueError, match="Column 't'"):
            preparer.transform(pd.DataFrame({"t": later}))


def test_preparer_keeps_out_of_bag_scores_valid():
    assert not may_use_target(TablePreparer())


def test_saved_pipeline_predicts_frames_and_files(log, tmp_path):
    frame, y = log
    pipeline = make_pipeline(TablePreparer(categorical=["line"]), create_forest()).fit(frame, y)
    tanoak.save(pipeline, tmp_path / "model.tanoak")
    frame.to_csv(tmp_path / "log.csv", index=False)
    for model in (tanoak.load(tmp_path / "model.tanoak"), pickle.loads(pickle.dumps(pipeline))):
        np.testing.assert_array_equal(model.predict(frame), pipeline.predict(frame))
        predict_file(model, tmp_path / "log.csv", tmp_path / "out.parquet")
        actual = pd.read_parquet(tmp_path / "out.parquet")["prediction"]
        np.testing.assert_array_equal(actual, pipeline.predict(frame))


@pytest.mark.parametrize(
    "config",
    [
        {"ranges": {"load": [2.0, 1.5, 1.0, "stationary"]}},
        {"ranges": {"load": [1.0, 2.0]}},
        {"clocks": {"time": 1}},
        {"imputation_quality": {"load": ["r2", "high", 0.0, 0.0]}},
    ],
)
def test_malformed_stored_rules_are_rejected(log, config, tmp_path):
    preparer = TablePreparer().fit(log[0])
    preparer.schema_.read_config.update(config)
    with pytest.raises(ModelFileError, match="is invalid"):
        tanoak.save(preparer, tmp_path / "model.tanoak")
