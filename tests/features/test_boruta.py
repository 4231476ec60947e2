from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import tanoak
from tanoak import analysis
from tanoak._engine.data.dataset import rank_table
from tanoak.estimators import _backend
from tanoak.features import BorutaSelector
from tanoak.features._shadows import append_shadows

FIXTURE = Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased" / "boruta"


@pytest.fixture(scope="module")
def table():
    """Four relevant columns, one of them redundant, and noise of several types."""
    rng = np.random.default_rng(0)
    size, town, is_open = rng.normal(size=400), rng.choice(list("abcde"), 400), rng.random(400) < 0.5
    y = np.where(size + 2 * np.isin(town, ["b", "d"]) + is_open + rng.normal(0, 0.5, 400) > 1.3, "yes", "no")
    noise = {
        "number": np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400)),
        "code": [f"c{code}" for code in rng.integers(100, size=400)],
        "constant": 1.0,
    }
    return pd.DataFrame({"size": size, "copy": 2 * size, "town": town, "is_open": is_open, **noise}), y


def test_relevant_columns_are_confirmed_and_noise_is_not(table):
    selector = BorutaSelector(random_state=0).fit(*table)
    assert list(selector.transform(table[0]).columns) == ["size", "copy", "town", "is_open"]
    assert selector.importances_[:4].min() > selector.importances_[4:].max()


def test_friedman_features_are_found_among_noise():
    X, y = make_friedman1(500, 20, noise=1, random_state=0)
    assert BorutaSelector(random_state=0).fit(X, y).get_support(indices=True).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["independent", "copies", "groups"])
def test_noise_alone_confirms_nothing(kind):
    rng = np.random.default_rng(0)
    values, units = rng.normal(size=(300, 9)), rng.integers(60, size=300)
    if kind != "independent":
        values = values[units] + (kind == "groups") * rng.normal(0, 0.1, (300, 9))
    with pytest.warns(UserWarning, match="confirmed no feature"):
        selector = BorutaSelector(max_iter=30, random_state=0).fit(
            values[:, 1:], values[:, 0], groups=units if kind == "groups" else None
        )
    assert selector.transform(values[:, 1:]).shape == (300, 0)


@pytest.mark.filterwarnings("ignore:BorutaSelector confirmed no feature")
def test_decision_takes_as_many_iterations_as_the_binomial_test_requires():
    X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 0]
    required = next(count for count in range(1, 30) if binom.pmf(count, count, 0.5) < 0.01 / 2)
    early, complete = (
        BorutaSelector(max_iter=count, random_state=0).fit(X, X[:, 0]) for count in (required - 1, 100)
    )
    assert (early.support_.any(), early.tentative_.all()) == (False, True)
    assert (complete.n_iter_, complete.support_.tolist(), complete.tentative_.any()) == (
        required,
        [True, False],
        False,
    )


def test_table_is_ranked_once_and_threads_do_not_change_the_result(table, monkeypatch):
    calls = []
    monkeypatch.setattr(_backend, "rank_table", lambda *args: calls.append(0) or rank_table(*args))
    forest = tanoak.ExtraTreesClassifier(30, random_state=0)
    serial = BorutaSelector(forest, max_iter=12).fit(*table)
    assert len(calls) == 1
    np.testing.assert_array_equal(
        BorutaSelector(forest, max_iter=12, n_jobs=3).fit(*table).importances_, serial.importances_
    )


def test_permuted_ranks_equal_the_ranks_of_the_permuted_table():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=700), rng.integers(5, size=700), rng.choice([np.nan, 1, 2], 700)])
    y, categories, permutation = np.arange(700.0), np.array([0, 5, 0]), rng.permutation(700)
    actual = append_shadows(rank_table(X, categories, y, (), 1), np.array([0, 2]), [permutation])
    expected = rank_table(np.hstack([X[:, [0, 2]], X[permutation]]), categories[[0, 2, 0, 1, 2]], y, (), 1)
    np.testing.assert_array_equal(actual.distinct_counts, expected.distinct_counts)
    for name in (
        "n_categories",
        "distinct_values",
        "value_offsets",
        "rank_bytes",
        "ranks_by_column",
        "column_start",
    ):
        np.testing.assert_array_equal(getattr(actual.columns, name), getattr(expected.columns, name))


def test_pipeline_is_saved_and_explained(table, tmp_path):
    X, y = table
    pipeline = make_pipeline(
        BorutaSelector(max_iter=12, random_state=0), tanoak.RandomForestClassifier(10)
    ).fit(X, y)
    tanoak.save(pipeline, tmp_path / "model")
    result = analysis.shap_values(tanoak.load(tmp_path / "model"), X[:5])
    np.testing.assert_allclose(
        result.base + result.values.sum(axis=1), pipeline.predict_proba(X[:5]), atol=1e-12
    )
    assert not result.values[:, 4:].any()


@pytest.mark.parametrize("suffix", [".tanoak", ".pickle"])
def test_fixture_is_loaded(suffix):
    path = FIXTURE.with_suffix(suffix)
    selector = tanoak.load(path) if suffix == ".tanoak" else pd.read_pickle(path)
    assert selector.transform(np.array([[1.0, 2.0, 3.0]])).tolist() == [[2.0]]


@pytest.mark.filterwarnings("ignore")
def test_selector_passes_the_scikit_learn_checks():
    selector = BorutaSelector(alpha=0.4, max_iter=6, random_state=0)
    checks = check_estimator(selector, on_fail=None)
    assert {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"} == {}
