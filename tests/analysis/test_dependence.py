import numpy as np
import pandas as pd
import pytest
from sklearn import inspection

import tanoak
from tanoak.analysis import partial_dependence


def test_curves_match_scikit_learn_on_the_same_grid(data):
    result = partial_dependence(data.regressor, data.X, "size", grid=8)
    X = data.X.astype({"town": object})
    expected = inspection.partial_dependence(
        data.regressor, X, ["size"], custom_values={"size": result.grid}, kind="both", method="brute"
    )
    assert len(result.grid) == 8
    np.testing.assert_allclose(result.individual, expected["individual"][0])
    np.testing.assert_allclose(result.average, expected["average"][0])


def test_two_way_grid_uses_unencoded_category_values(data):
    grid = [["大连", "Aix"], [0.1, 0.5, 0.9]]
    result = partial_dependence(data.classifier, data.X, ["town", "age"], grid=grid)
    assert result.average.shape == (2, 3, 3)
    expected = data.classifier.predict_proba(data.X.assign(town="大连", age=0.9))
    np.testing.assert_allclose(result.individual[:, 0, 2], expected)
    assert result.to_frame().iloc[2].tolist()[:2] == ["大连", 0.9]


def test_max_rows_subsamples_the_curves_but_not_the_grid(data):
    result = partial_dependence(data.regressor, data.X, 1, max_rows=25)
    assert list(result.grid) == sorted(set(data.X["town"]))
    expected = data.regressor.predict(data.X.iloc[result.rows].assign(town="Bath"))
    assert len(expected) == 25
    np.testing.assert_allclose(result.individual[:, 1], expected)


def test_datetime_feature_has_a_datetime_grid():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=10)})
    result = partial_dependence(tanoak.DecisionTreeRegressor().fit(X, range(10)), X, "day")
    np.testing.assert_array_equal(result.grid, X["day"])
    np.testing.assert_array_equal(result.average, range(10))


def test_unknown_feature_error_suggests_the_closest_name(data):
    with pytest.raises(ValueError, match=r"'Size'.*Did you mean 'size'"):
        partial_dependence(data.regressor, data.X, "Size")


def test_unknown_grid_category_is_rejected(data):
    with pytest.raises(ValueError, match="'Oslo', which is not a value of column 'town'"):
        partial_dependence(data.regressor, data.X, "town", grid=["Aix", "Oslo"])


@pytest.mark.parametrize("grid_size", [5, 30])
def test_grid_of_a_zero_inflated_feature_spans_its_distinct_values(grid_size):
    X = np.r_[np.linspace(-50, 50, 40), np.zeros(1960)][:, None]
    result = partial_dependence(tanoak.DecisionTreeRegressor().fit(X, X[:, 0]), X, 0, grid=grid_size)
    assert len(result.grid) == grid_size
    assert {-50, 0, 50} <= set(result.grid)
    np.testing.assert_allclose(result.average, result.grid)
