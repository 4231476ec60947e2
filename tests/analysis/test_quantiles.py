import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import tanoak

QUANTILES = [0.9, 0, 0.05, 0.5, 1]


def make_skewed_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (n_rows, 3))
    return X, 5 * X[:, 0] + (0.1 + X[:, 1]) * rng.exponential(size=n_rows)


def make_friedman_data(n_rows, seed):
    return make_friedman1(n_rows, 5, noise=1, random_state=seed)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("decimals", [0, 8])
def test_predictions_follow_meinshausens_weights(data, get_draw_counts, compare_leaves, bootstrap, decimals):
    y, sample_weight = data.y.round(decimals), np.arange(300) % 4.0
    model = tanoak.QuantileForestRegressor(11, bootstrap=bootstrap, max_features=2, random_state=0)
    model.fit(data.X, y, sample_weight)
    in_bag_weights = get_draw_counts(model) * (1 if bootstrap else sample_weight[:, None])
    weights = compare_leaves(model, data.X_test, data.X) * in_bag_weights
    weights = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=2)
    np.testing.assert_allclose(model.predict(data.X_test), weights @ y)
    # A cumulative weight that equals the probability selects the lower value, regardless of rounding.
    quantiles = np.clip(np.array(QUANTILES) - 1e-12, 0, 1)
    expected = [np.quantile(y[w > 0], quantiles, weights=w[w > 0], method="inverted_cdf") for w in weights]
    np.testing.assert_array_equal(model.predict(data.X_test, quantiles=QUANTILES), expected)
    np.testing.assert_array_equal(model.predict(data.X_test, quantiles=0.5), np.array(expected)[:, 3])


def test_quantiles_match_the_quantile_forest_package():
    quantile_forest = pytest.importorskip("quantile_forest")
    (X, y), (X_test, _) = make_skewed_data(1500, 0), make_skewed_data(200, 1)
    params = {"n_estimators": 200, "min_samples_leaf": 20, "random_state": 0}
    reference = quantile_forest.RandomForestQuantileRegressor(max_samples_leaf=None, **params).fit(X, y)
    expected = reference.predict(X_test, quantiles=[0.1, 0.5, 0.9], weighted_leaves=True)
    actual = tanoak.QuantileForestRegressor(**params).fit(X, y).predict(X_test, quantiles=[0.1, 0.5, 0.9])
    assert np.abs(actual - expected).mean() < 0.03 * y.std()


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("make_data", [make_skewed_data, make_friedman_data])
def test_intervals_attain_the_nominal_coverage(make_data, min_samples_leaf):
    (X, y), (X_test, y_test) = make_data(5000, 0), make_data(8000, 1)
    model = tanoak.QuantileForestRegressor(min_samples_leaf=min_samples_leaf, random_state=0).fit(X, y)
    for coverage in 0.8, 0.9, 0.99:
        lower, upper = model.predict_interval(X_test, coverage).T
        assert np.mean((lower <= y_test) & (y_test <= upper)) == pytest.approx(coverage, abs=0.02)


@pytest.fixture(scope="module")
def heteroscedastic_model():
    return tanoak.QuantileForestRegressor(random_state=0).fit(*make_skewed_data(3000, 0))


def test_intervals_are_nested_by_coverage(heteroscedastic_model):
    X, _ = make_skewed_data(500, 1)
    inner, outer = heteroscedastic_model.predict_interval(X, 0.5), heteroscedastic_model.predict_interval(X)
    assert (np.diff(np.column_stack([outer[:, 0], inner, outer[:, 1]])) >= 0).all()


def test_interval_width_grows_with_the_noise(heteroscedastic_model):
    X, _ = make_skewed_data(500, 1)
    width = np.diff(heteroscedastic_model.predict_interval(X))
    assert width[X[:, 1] > 0.8].mean() > 2.5 * width[X[:, 1] < 0.2].mean()


def test_zero_inflated_target_is_covered_by_nonnegative_intervals():
    X, y = make_skewed_data(6000, 0)
    y = np.floor(y - 4).clip(0)
    model = tanoak.QuantileForestRegressor(random_state=0).fit(X[:3000], y[:3000])
    lower, upper = model.predict_interval(X[3000:]).T
    assert lower.min() == 0
    assert np.mean((lower <= y[3000:]) & (y[3000:] <= upper)) > 0.88


def test_leaf_stores_each_distinct_target_once():
    X = np.arange(10_000)[:, None] % 2
    model = tanoak.QuantileForestRegressor(10, random_state=0).fit(X, X[:, 0])
    assert len(model.members_.items) == 20
    np.testing.assert_array_equal(model.predict_interval([[0], [1]]), [[0, 0], [1, 1]])


def test_warm_start_equals_a_single_fit(data):
    model = tanoak.QuantileForestRegressor(10, warm_start=True, random_state=0).fit(data.X, data.y)
    model.set_params(n_estimators=30).fit(data.X, data.y)
    expected = tanoak.QuantileForestRegressor(30, random_state=0, n_jobs=1).fit(data.X, data.y)
    np.testing.assert_array_equal(model.predict_interval(data.X_test), expected.predict_interval(data.X_test))


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("predict_interval", 0.999, r"coverage=0\.999 exceeds 0\.99, the maximum for 300 out-of-bag"),
        ("predict_interval", 90, r"such as 0\.9\. Got 90"),
        ("predict", [5, 95], r"quantiles must be a number in \[0, 1\].*Got \[5, 95\]"),
    ],
)
def test_unattainable_coverage_or_quantile_is_rejected(data, method, argument, message):
    model = tanoak.QuantileForestRegressor(30, random_state=0).fit(data.X, data.y)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(data.X_test, argument)


def test_intervals_require_bootstrap(data):
    model = tanoak.QuantileForestRegressor(30, bootstrap=False, random_state=0).fit(data.X, data.y)
    with pytest.raises(ValueError, match="bootstrap=True"):
        model.predict_interval(data.X_test)


def test_model_file_with_an_out_of_range_target_index_is_rejected(data, tmp_path, monkeypatch):
    model = tanoak.QuantileForestRegressor(3).fit(data.X, data.y)
    model.members_.items[0] = 300
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "_validate_loaded_state", lambda _: None)
        tanoak.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="members_ or targets_ is inconsistent"):
        tanoak.load(tmp_path / "model")
