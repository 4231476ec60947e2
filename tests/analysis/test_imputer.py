import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tanoak.analysis import ForestImputer


def make_correlated_frame(n_rows, seed):
    """Return columns of many dtypes that are all functions of one latent variable."""
    latent = np.random.default_rng(seed).uniform(0, 1, n_rows)
    start_time = pd.Timestamp("2020-01-01", tz="Asia/Tokyo")
    return pd.DataFrame(
        {
            "float64": latent,
            "float32": (latent**2).astype(np.float32),
            "integer": pd.array(100 * latent // 1, dtype="Int64"),
            "large_integer": pd.array((1000 * latent).astype(np.int64) + 2**62, dtype="Int64"),
            "boolean": pd.array(latent > 0.5, dtype="boolean"),
            "string": np.where(latent > 0.3, "高", "low"),
            "category": pd.Categorical(np.where(latent > 0.7, "b", "a")),
            "time": start_time + pd.to_timedelta(latent * 1e6 // 1, unit="s"),
            "duration": pd.to_timedelta(latent * 1e3 // 1, unit="s"),
        },
        index=np.arange(n_rows) // 2,
    )


def make_incomplete_frame(n_rows, seed):
    """Return `make_correlated_frame(n_rows, seed)` with 15% of the values missing."""
    frame = make_correlated_frame(n_rows, seed)
    is_missing = np.random.default_rng(seed).random(frame.shape) < 0.15
    return frame.apply(lambda column: column.mask(is_missing[:, frame.columns.get_loc(column.name)]))


@pytest.fixture(scope="module")
def imputer():
    return ForestImputer(15, random_state=0).fit(make_incomplete_frame(400, 0))


def test_transform_does_not_modify_its_input(imputer):
    X = make_incomplete_frame(200, 1)
    imputer.transform(X)
    pd.testing.assert_frame_equal(X, make_incomplete_frame(200, 1))


def test_transform_preserves_dtypes_and_observed_values(imputer):
    X = make_incomplete_frame(200, 1)
    imputed = imputer.transform(X)
    pd.testing.assert_series_equal(imputed.dtypes, X.dtypes)
    for name in X:
        is_observed = X[name].notna().to_numpy()
        pd.testing.assert_series_equal(imputed[name][is_observed], X[name][is_observed])


def test_imputed_values_are_close_to_the_true_values(imputer):
    complete, X = make_correlated_frame(200, 1), make_incomplete_frame(200, 1)
    imputed = imputer.transform(X)
    for name in X:
        is_missing = X[name].isna().to_numpy()
        actual, expected = imputed[name][is_missing], complete[name][is_missing]
        if name in ("boolean", "string", "category"):
            assert np.mean(actual.to_numpy() == expected.to_numpy()) > 0.9
        else:
            value_range = complete[name].max() - complete[name].min()
            assert abs(actual.array - expected.array).mean() < 0.03 * value_range


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)],
    ids=["polars", "arrow"],
)
def test_polars_and_arrow_inputs_keep_their_class_and_schema(imputer, convert):
    X = make_incomplete_frame(50, 2)
    actual, expected = imputer.transform(convert(X)), convert(imputer.transform(X))
    assert type(actual) is type(expected)
    assert actual.schema == convert(X).schema
    for name in X.columns.drop(["time", "duration"]):
        assert pl.DataFrame(actual)[name].to_list() == pl.DataFrame(expected)[name].to_list()
    assert sum(pl.DataFrame(actual).null_count().row(0)) == 0


@pytest.mark.parametrize("frame_class", [pl.DataFrame, pd.DataFrame], ids=["polars", "pandas"])
def test_date_column_is_imputed_with_a_date(frame_class):
    days = [dt.date(2020, 1, 1) + dt.timedelta(day) for day in range(60)]
    X = frame_class({"n": range(60), "day": [*days[:30], None, *days[31:]]})
    imputed = ForestImputer(random_state=0).fit_transform(X)["day"][30]
    assert type(imputed) is dt.date
    assert abs(imputed - days[30]).days <= 3


def test_imputation_is_independent_of_other_rows_and_column_order(imputer):
    X = make_incomplete_frame(20, 3)
    expected = imputer.transform(X)
    for i in range(20):
        pd.testing.assert_frame_equal(imputer.transform(X.iloc[[i]][X.columns[::-1]]), expected.iloc[[i]])


@pytest.fixture
def imputed_row(imputer):
    return imputer.transform(
        make_correlated_frame(1, 4).assign(string="other", category=np.nan, float64=0.95)
    )


def test_unseen_category_is_preserved(imputed_row):
    assert imputed_row["string"].item() == "other"


def test_all_nan_float_column_is_imputed_with_its_training_categories(imputed_row):
    assert imputed_row["category"].item() == "b"


@pytest.mark.parametrize(("skip_complete", "expected"), [(False, 90), (True, 49.5)])
def test_feature_that_was_complete_in_fit_is_imputed(skip_complete, expected):
    X = np.repeat(np.arange(100.0)[:, None], 2, axis=1)
    imputer = ForestImputer(skip_complete=skip_complete, random_state=0).fit(X)
    np.testing.assert_allclose(imputer.transform([[90, np.nan]]), [[90, expected]], atol=2)


def test_all_missing_feature_warns_and_is_not_imputed():
    X = np.array([[1, np.nan], [np.nan, np.nan], [1, np.nan]])
    with pytest.warns(UserWarning, match="'x1' of X has no observed values"):
        np.testing.assert_array_equal(ForestImputer(5).fit_transform(X), [[1, np.nan]] * 3)


def test_high_cardinality_feature_is_imputed_from_at_most_100_categories():
    X = pd.DataFrame({"n": range(3000), "name": [None, *map("name {}".format, range(2999))]})
    imputer = ForestImputer(5, random_state=0).fit(X)
    assert imputer.transform(X)["name"][0] in set(X["name"][1:])
    assert imputer.forests_[1].value_width <= 100
