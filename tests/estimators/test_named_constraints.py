"""`monotonic_cst` as a dict."""

import numpy as np
import pandas as pd
import pytest

import tanoak


@pytest.mark.parametrize("estimator_class", [tanoak.RandomForestRegressor, tanoak.DecisionTreeRegressor])
@pytest.mark.parametrize("columns", [list("abcde"), [4, 3, 2, 1, 0], list(range(5)), None])
def test_a_dict_equals_the_list_of_directions(regression_data, estimator_class, columns, tmp_path):
    X, y = regression_data
    X, keys = (X, range(5)) if columns is None else (pd.DataFrame(X, columns=columns), columns)
    expected = estimator_class(monotonic_cst=[1, 0, 0, -1, 0], random_state=0).fit(X, y).predict(X)
    model = estimator_class(monotonic_cst={keys[3]: -1, keys[0]: 1}, random_state=0).fit(X, y)
    tanoak.save(model, tmp_path / "model.tanoak")
    loaded = tanoak.load(tmp_path / "model.tanoak")
    np.testing.assert_array_equal(loaded.predict(X), expected)
    assert loaded.monotonic_cst == model.monotonic_cst


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"agee": 1}, "'agee', which is not a column of X.*'age'"),
        ({"age": 2}, r"monotonic_cst\['age'\] must be -1, 0 or 1, not 2"),
        ({"city": 1}, "'city', whose categories have no order"),
    ],
)
def test_an_invalid_entry_is_named(mixed_type_data, constraints, message):
    with pytest.raises(ValueError, match=message):
        tanoak.RandomForestClassifier(monotonic_cst=constraints).fit(*mixed_type_data)


def test_names_require_named_columns(regression_data):
    with pytest.raises(ValueError, match="X has no column names, so use indices below 5"):
        tanoak.RandomForestRegressor(monotonic_cst={"x0": 1}).fit(*regression_data)
