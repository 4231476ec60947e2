import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import mean_absolute_error

from tanoak import RandomForestRegressor
from tanoak.studies import Splits, sweep


def test_train_size_selects_the_latest_rows_of_a_forward_split(regression_data):
    X, y = regression_data
    forest = RandomForestRegressor(20, random_state=0)
    result = sweep(forest, "train_size", [20, 0.5, 1.0], X, y, cv=Splits("forward", repeats=1), scoring="mae")
    assert result.table()["train_size"].tolist() == [20, 40, 80]
    predictions = [forest.fit(X[start:80], y[start:80]).predict(X[80:]) for start in (60, 40, 0)]
    expected = [mean_absolute_error(y[80:], y_pred) for y_pred in predictions]
    np.testing.assert_allclose(result.runs.mean(), expected)


def test_a_forward_split_warns_about_oob_scores(regression_data):
    result = sweep(RandomForestRegressor(5), "max_depth", [2], *regression_data, cv=Splits("forward"))
    assert "optimistic for time-ordered rows" in repr(result)


@pytest.mark.parametrize("size", [0, 1.5, True, "half"])
def test_an_invalid_train_size_is_rejected(regression_data, size):
    with pytest.raises(ValueError, match=f"'train_size' parameter .* Got {size!r}"):
        sweep(RandomForestRegressor(5), "train_size", [size], *regression_data)


@pytest.mark.parametrize(("parameter", "values"), [("n_estimators", [100, 1, 10]), ("max_depth", [2, None])])
def test_the_plot_shows_the_test_and_oob_scores(regression_data, parameter, values):
    result = sweep(RandomForestRegressor(10), parameter, values, *regression_data, cv=2)
    test_line, oob_line = result.plot(Figure().subplots()).lines
    assert sorted(test_line.get_ydata()) == sorted(result.table()["r2"])
    assert sorted(oob_line.get_ydata()) == sorted(result.table()["oob_r2"])
