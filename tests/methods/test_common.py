"""Checks for every transformer and method: the scikit-learn interface, mixed types and model files."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import tanoak
from tanoak import RandomForestClassifier, RandomForestRegressor, features, methods

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL_AUTOENCODER = features.SparseDenoisingAutoencoder(8, supervision=1.0, max_epochs=8)


def make_transformers(forest=None):
    return [
        SMALL_AUTOENCODER,
        features.PrincipalComponents(),
        features.FuzzyCMeans(8, fuzzifier=1.2),
        features.FeatureClusterSelector(threshold=-3, forest=forest),
        features.OOBFeatureEliminator(forest),
        features.SpikeFilter(),
    ]


def make_methods(kind, cv=2):
    forest = getattr(tanoak, f"RandomForest{kind}")(10)
    selector = features.FeatureClusterSelector(threshold=-3, n_clusters=1, forest=forest)
    return [
        getattr(methods, f"PCAForest{kind}")(forest=forest, cv=cv),
        getattr(methods, f"AutoencoderForest{kind}")(SMALL_AUTOENCODER, forest=forest, cv=cv),
        getattr(methods, f"FeatureClusterForest{kind}")(selector, forest=forest, cv=cv),
        getattr(tanoak, f"AutoForest{kind}")(effort=0.1),
    ]


def get_expected_failed_checks(estimator):
    reasons = {"check_sample_weight_equivalence_on_dense_data": "weights are sampling probabilities"}
    if isinstance(estimator, features.SpikeFilter):
        for check in "check_methods_sample_order_invariance", "check_methods_subset_invariance":
            reasons[check] = "the output depends on the preceding rows"
    return reasons


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@parametrize_with_checks(
    [
        *(
            step.set_params(n_clusters=3) if hasattr(step, "predict") else step
            for step in make_transformers(RandomForestRegressor(5))
        ),
        features.SpectrumNormalizer("continuum"),
        *make_methods("Classifier", cv=None)[::3],
        *make_methods("Regressor", cv=None)[1:],
    ],
    expected_failed_checks=get_expected_failed_checks,
)
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


def make_mixed_type_data(kind):
    """Return a table with text, missing values, times and a constant column, and a target for `kind`."""
    rng = np.random.default_rng(0)
    flow, shift = rng.normal(size=400), rng.choice(["day", "night", "夜班"], 400)
    table = pd.DataFrame(
        {
            "flow": np.where(rng.random(400) < 0.05, np.nan, flow),
            "shift": pd.Series(shift).mask(rng.random(400) < 0.05),
            "echo": flow + 0.3 * rng.normal(size=400),
            "when": pd.date_range("2020-01-01", periods=400, freq="h")[rng.permutation(400)],
            "unit": "A",
            "blank": np.nan,
        }
    )
    y = flow + 2 * (shift == "night")
    return table, y if kind == "Regressor" else np.where(y > 0.7, "high", "low")


def make_pipelines(kind):
    forest = getattr(tanoak, f"RandomForest{kind}")(30, random_state=1)
    steps = [clone(step) for step in make_transformers(forest)]
    for step in steps:
        if "random_state" in step.get_params():
            step.set_params(random_state=1)
    return [make_pipeline(step, forest) for step in steps]


CASES = [
    pytest.param(kind, model, id=f"{kind}-{index}")
    for kind in ("Classifier", "Regressor")
    for index, model in enumerate(
        [*make_pipelines(kind), *(method.set_params(random_state=0) for method in make_methods(kind))]
    )
]


@pytest.mark.parametrize(("kind", "model"), CASES)
def test_a_model_of_mixed_type_data_round_trips_and_matches_columns_by_name(kind, model, tmp_path):
    X, y = make_mixed_type_data(kind)
    model = clone(model).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > (0.75 if kind == "Classifier" else 0.5)
    tanoak.save(model, tmp_path / "model")
    loaded, expected = tanoak.load(tmp_path / "model"), model.predict(X[300:])
    np.testing.assert_array_equal(loaded.predict(X[300:]), expected)
    np.testing.assert_array_equal(loaded.predict(pl.from_pandas(X[300:].iloc[:, ::-1])), expected)
    with pytest.raises(ValueError, match="'shift'"):
        loaded.predict(X.drop(columns="shift"))


@pytest.mark.parametrize("model", make_methods("Classifier") + make_methods("Regressor"))
def test_results_are_independent_of_n_jobs(model):
    X, y = make_mixed_type_data("Classifier" if hasattr(model, "predict_proba") else "Regressor")
    sequential, parallel = (
        clone(model).set_params(n_jobs=n_jobs, random_state=0).fit(X, y) for n_jobs in (1, 3)
    )
    assert sequential.validation_score_ == parallel.validation_score_
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    np.testing.assert_array_equal(getattr(sequential, method)(X), getattr(parallel, method)(X))


@pytest.mark.parametrize("model", make_methods("Regressor"))
def test_a_zero_weight_is_equivalent_to_removing_the_row(model):
    X, y = make_mixed_type_data("Regressor")
    X, y, has_weight = X[["flow", "echo"]], y.copy(), np.arange(400) % 4 > 0
    y[~has_weight] = 1e6
    model = clone(model).set_params(random_state=0)
    weighted, filtered = (
        clone(model).fit(X, y, has_weight),
        model.fit(X[has_weight], y[has_weight], np.ones(300)),
    )
    np.testing.assert_array_equal(weighted.predict(X), filtered.predict(X))
    assert weighted.validation_score_ == filtered.validation_score_


def test_a_forest_for_the_wrong_task_is_rejected():
    with pytest.raises(ValueError, match="regression"):
        methods.PCAForestRegressor(forest=RandomForestClassifier()).fit(*make_mixed_type_data("Regressor"))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (methods.PCAForestRegressor(2.0), "variance"),
        (methods.PCAForestRegressor(cv=1), "cv"),
        (methods.PCAForestRegressor(cv="loo"), "cv"),
        (methods.AutoencoderForestRegressor(keep_original="yes"), "keep_original"),
        (methods.EliminationForestRegressor(features.FeatureClusterSelector()), "selector"),
        (methods.AutoForestRegressor(effort=0), "effort"),
        (methods.AutoForestRegressor(n_jobs=0), "n_jobs"),
    ],
)
def test_an_invalid_parameter_is_named_in_the_error(model, name):
    with pytest.raises(ValueError, match=f"'{name}' parameter of {type(model).__name__}"):
        model.fit(*make_mixed_type_data("Regressor"))
