"""Weights and targets at the limits of float64, and non-tabular input."""

import subprocess
import sys

import numpy as np
import pytest

from tanoak import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor

X = np.random.default_rng(0).normal(size=(200, 3))
y = X[:, 0] + np.sin(3 * X[:, 1])


@pytest.mark.parametrize("exponent", [-1000, -600, -99, 31, 99, 600, 1020])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeClassifier(max_depth=3, random_state=0), y > 0),
        (ExtraTreesRegressor(3, max_depth=3, random_state=0), y),
        (RandomForestRegressor(3, max_depth=3, random_state=0), y),
    ],
)
def test_predictions_are_invariant_to_weight_scale(model, target, exponent):
    weights = np.random.default_rng(1).uniform(0.5, 1, len(X))
    expected = model.fit(X, target, sample_weight=weights).predict(X)
    scaled = model.fit(X, target, sample_weight=np.ldexp(weights, exponent)).predict(X)
    np.testing.assert_allclose(scaled, expected)


@pytest.mark.parametrize("exponent", [-900, 900])
def test_target_whose_square_overflows_warns_and_keeps_score(exponent):
    model = RandomForestRegressor(30, oob_score=True, random_state=0)
    score, predictions = model.fit(X, y).oob_score_, model.predict(X)
    with pytest.warns(UserWarning, match="Rescale y"):
        model.fit(X, np.ldexp(y, exponent))
    assert model.oob_score_ == pytest.approx(score)
    np.testing.assert_allclose(np.ldexp(model.predict(X), -exponent), predictions)


def test_target_whose_sums_overflow_is_rejected():
    with pytest.raises(ValueError, match="sums overflow"):
        RandomForestRegressor(3).fit(X, np.where(y > 1, -np.finfo(float).max, y))


@pytest.mark.parametrize(
    ("table", "hint"),
    [
        ({"a": [1, 2]}, "DataFrame"),
        ([{"a": 1}, {"a": 2}], "DataFrame"),
        (np.zeros(2, [("a", float)]), "DataFrame"),
        ("plant.csv", "read_table"),
    ],
)
def test_non_tabular_input_error_suggests_conversion(table, hint):
    with pytest.raises(ValueError, match=hint):
        DecisionTreeClassifier().fit(table, [0, 1])


def test_subpackages_are_attributes_of_tanoak():
    subprocess.run([sys.executable, "-c", "import tanoak; tanoak.analysis.oob_curve"], check=True)


@pytest.mark.parametrize("n_jobs", [1, 2, 3])
@pytest.mark.parametrize("parameters", [{"criterion": "absolute_error"}, {"monotonic_cst": [1]}])
def test_full_value_buffer_keeps_its_last_value(parameters, n_jobs):
    X, y = [[0], [1]], np.array([0.0, 10.0])
    for seed in range(20):
        forest = RandomForestRegressor(5, n_jobs=n_jobs, random_state=seed, **parameters).fit(X, y)
        # A tree that drew one row predicts its target everywhere, and one that drew both is exact.
        expected = np.mean([y[samples] for samples in forest.estimators_samples_], axis=0)
        np.testing.assert_allclose(forest.predict(X), expected)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson", "gini", "entropy"])
def test_monotonic_cst_holds_under_extreme_weights(criterion, splitter):
    is_classification = criterion in ("gini", "entropy")
    tree_class = DecisionTreeClassifier if is_classification else DecisionTreeRegressor
    target = 1.0 * (y > 0) if is_classification else np.maximum(y, 0)
    grid = np.repeat(X[:20], len(X), axis=0)
    grid[:, 1] = np.resize(np.sort(X[:, 1]), len(grid))
    for seed in range(25):
        weights, direction = np.exp(np.random.default_rng(seed).normal(0, 15, len(X))), (-1) ** seed
        weights[seed] = 1e12 * weights.max() if seed % 5 == 0 else weights[seed]
        tree = tree_class(
            criterion=criterion, splitter=splitter, monotonic_cst=[0, direction, 0], random_state=seed
        )
        tree.fit(X, target, weights)
        predict = tree.predict_proba if is_classification else tree.predict
        curves = predict(grid).reshape(20, len(X), -1)[:, :, -1]
        assert (np.diff(curves) * direction >= 0).all()
        assert target.min() <= curves.min() <= curves.max() <= target.max()
        if seed % 5 == 0:
            # The best monotonic fit passes through a dominant row.
            assert predict(X[[seed]]).flat[-1] == pytest.approx(target[seed], abs=1e-6)
