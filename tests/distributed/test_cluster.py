"""Fit and predict on a local Dask cluster."""

import socket

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import tanoak
from tanoak import distributed
from tanoak.cli.app import run_cli
from tanoak.studies import compare
from tests.distributed.helpers import FRAME, X, Y, assert_same_trees


def test_in_memory_fit_equals_the_local_fit_including_oob_results(client):
    model = tanoak.RandomForestClassifier(40, oob_score=True, calibrate=True, random_state=0)
    fit_params = {"sample_weight": 1 + np.arange(len(X)) % 3, "groups": np.arange(len(X)) // 4}
    expected, counts = clone(model).fit(X, Y, **fit_params), []
    assert distributed.fit(model, X, Y, client=client, progress=counts.append, **fit_params) is model
    assert_same_trees(model, expected)
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)
    assert (model.oob_score_, sum(counts)) == (expected.oob_score_, 40)
    assert model.calibrators_ == expected.calibrators_


def test_partitioned_fit_within_worker_memory_equals_the_local_fit(client):
    model = tanoak.ExtraTreesClassifier(4, random_state=0)
    expected = clone(model).fit(X, Y)
    assert_same_trees(distributed.fit(model, dd.from_pandas(FRAME, 5), "y", client=client), expected)


def test_features_and_target_from_one_directory_stay_aligned(client, tmp_path):
    client.compute(dd.from_pandas(FRAME, 12).to_parquet(tmp_path, compute=False), sync=True)
    frame, model = dd.read_parquet(tmp_path), tanoak.RandomForestClassifier(4, random_state=0)
    from_collections = distributed.fit(
        clone(model), frame[list(X)], frame["y"], client=client, sample_rows=900, batches=2
    )
    assert_same_trees(
        from_collections, distributed.fit(model, frame, "y", client=client, sample_rows=900, batches=2)
    )


def test_schema_merges_empty_numeric_and_text_partitions(client):
    partition_values = [[1, 2, 1, 2], [], [None] * 4, ["x", 2, "x", 1]]
    frames = [
        pd.DataFrame({"a": pd.Series(a, dtype=object), "y": np.arange(len(a)) / 2}) for a in partition_values
    ]
    frames = [frame.assign(w=1.0) for frame in frames]
    collection = dd.from_map(lambda index: frames[index], range(4), meta=frames[0])
    model = tanoak.RandomForestRegressor(2)
    distributed.fit(model, collection, "y", sample_weight="w", client=client, sample_rows=6)
    assert [(c.name, c.categories) for c in model.schema_.columns] == [("a", ("1", "2", "x"))]


@pytest.fixture(scope="module")
def fitted_model():
    return tanoak.RandomForestClassifier(5, random_state=0).fit(X, Y)


@pytest.fixture
def filtered_frame():
    """The rows from index 2000 on, in four partitions of which the first is empty."""
    return dd.from_pandas(FRAME, 4).map_partitions(lambda partition: partition[partition.index >= 2000])


def test_in_memory_predictions_equal_local_predictions(client, fitted_model):
    np.testing.assert_array_equal(
        distributed.predict(fitted_model, X, client=client), fitted_model.predict(X)
    )


def test_dataframe_predictions_keep_the_index(client, fitted_model, filtered_frame):
    labels = client.compute(distributed.predict(fitted_model, filtered_frame, client=client)).result()
    assert labels.to_dict() == dict(enumerate(fitted_model.predict(X[2000:]), start=2000))


def test_dataframe_probabilities_have_one_column_per_class(client, fitted_model, filtered_frame):
    result = distributed.predict(fitted_model, filtered_frame, client=client, method="predict_proba")
    probabilities = client.compute(result).result()
    assert list(probabilities.columns) == ["down", "rare", "up"]
    np.testing.assert_array_equal(probabilities, fitted_model.predict_proba(X[2000:]))


def test_absent_column_is_reported_before_computing(client, fitted_model, filtered_frame):
    with pytest.raises(ValueError, match="no column 'site'"):
        distributed.predict(fitted_model, filtered_frame[["a", "b", "c"]], client=client)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_dask_array_predictions_equal_local_predictions(client, method):
    matrix = X[["a", "b", "c"]].to_numpy()
    model = tanoak.RandomForestClassifier(5, random_state=0).fit(matrix, Y)
    result = distributed.predict(model, da.from_array(matrix, (2500, 2)), client=client, method=method)
    expected = getattr(model, method)(matrix)
    assert result.shape == expected.shape
    np.testing.assert_array_equal(client.compute(result).result(), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"estimator": tanoak.DecisionTreeClassifier(), "X": X, "y": Y},
            "DecisionTreeClassifier cannot be fitted on Dask",
        ),
        ({"y": "target"}, "no column 'target'"),
        ({"y": Y}, "y must be a Dask collection"),
        ({"y": dd.from_pandas(Y, 2)}, "X has 3 partitions, but y has 2"),
        ({"groups": Y}, "groups requires an in-memory X"),
        ({"sample_rows": 0}, "sample_rows must be"),
        ({"y": "c"}, "missing"),
        (
            {"estimator": tanoak.RandomForestClassifier(algorithm="c45"), "sample_rows": 99},
            "algorithm='c45' requires",
        ),
    ],
)
def test_invalid_fit_argument_is_named_in_the_error(client, arguments, message):
    defaults = {"estimator": tanoak.RandomForestClassifier(2), "X": dd.from_pandas(FRAME, 3), "y": "y"}
    with pytest.raises((TypeError, ValueError), match=message):
        distributed.fit(**defaults | arguments, client=client)


def test_directory_without_parquet_files_is_rejected(client, tmp_path):
    with pytest.raises(ValueError, match="as Parquet files"):
        distributed.fit(tanoak.RandomForestClassifier(2), tmp_path, "y", client=client)


def test_connection_error_names_the_scheduler_address():
    with socket.socket() as reserved:
        # Bound but not listening, so the port is closed and no other process can bind it.
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(ConnectionError, match=f"No Dask scheduler answered at {address}"),
            distributed.connect(address, timeout=0.5),
        ):
            pass


def test_commands_write_the_same_files_with_and_without_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("rows.csv", index=False)
    for name, options in {"local": [], "cluster": ["--scheduler", client.scheduler.address]}.items():
        fit_options = ["--target=y", "--trees=30", "--seed=1", f"-o={name}.tanoak", *options]
        assert run_cli(["fit", "rows.csv", *fit_options]) == 0
        assert run_cli(["predict", f"{name}.tanoak", "rows.csv", f"-o={name}.csv", *options]) == 0
    for suffix in ("tanoak", "csv"):
        assert (tmp_path / f"cluster.{suffix}").read_bytes() == (tmp_path / f"local.{suffix}").read_bytes()


def test_study_scores_on_the_cluster_equal_the_local_scores(client):
    models = {f"depth {depth}": tanoak.RandomForestClassifier(5, max_depth=depth) for depth in (2, 6)}
    expected, cluster = (
        compare(models, X, Y, cv=3, random_state=0, client=option) for option in (None, client)
    )
    np.testing.assert_array_equal(cluster.runs.scores["accuracy"], expected.runs.scores["accuracy"])


def test_shuffled_fit_preserves_category_order_and_duration_types(client):
    codes = np.arange(600) % 3
    grade = pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame(
        {"grade": grade, "wait": pd.to_timedelta(np.where(np.arange(600) < 300, np.nan, 1), unit="s")}
    )
    y = pd.to_timedelta(codes, unit="h")
    model = tanoak.RandomForestRegressor(4, monotonic_cst=[1, 0], random_state=0)
    distributed.fit(
        model, dd.from_pandas(frame.assign(y=y), 2), "y", client=client, sample_rows=200, batches=2
    )
    np.testing.assert_array_equal(model.predict(frame), y)
    with pytest.raises(ValueError, match="'wait' held durations"):
        model.predict(frame.assign(wait=1.0))
