"""Fit on a table with more rows than `sample_rows`. The oracle is the in-memory fit."""

import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import recall_score

import tanoak
from tanoak import distributed
from tanoak.distributed import _memory, _shuffle, _top_trees
from tests.distributed.helpers import FRAME, TEST_FRAME, X, Y, assert_same_trees

SORTED_FRAME = FRAME.sort_values("y", ignore_index=True)
RNG = np.random.default_rng(0)
FEATURES, TEST_FEATURES = RNG.random((2, 3000, 3))
NOISE = RNG.random(3000) < 0.5
SIGNAL = 4 * FEATURES[:, 0] + np.sin(6 * FEATURES[:, 1]) + 0.3 * RNG.normal(size=3000)


@pytest.fixture(scope="module")
def fit_arrays(local_client):
    def fit_on_cluster(model, features, y, weights=None, sample_rows=800, batches=1):
        features, y, weights = (
            None if array is None else da.from_array(array, (len(y) // 2, *array.shape[1:]))
            for array in (features, y, weights)
        )
        options = {"sample_weight": weights, "sample_rows": sample_rows, "batches": batches}
        return distributed.fit(model.set_params(random_state=0), features, y, client=local_client, **options)

    return fit_on_cluster


def fit_sorted_frame(client, **options):
    model = tanoak.RandomForestClassifier(24, oob_score=True, random_state=0)
    table = dd.from_pandas(SORTED_FRAME, 4)
    return distributed.fit(model, table, "y", client=client, sample_rows=900, batches=2, **options)


@pytest.fixture(scope="module")
def sorted_model(local_client):
    return fit_sorted_frame(local_client)


def test_class_sorted_table_scores_like_an_in_memory_fit(sorted_model):
    expected = clone(sorted_model).fit(X, Y)
    assert sorted_model.schema_ == expected.schema_
    test_score = sorted_model.score(TEST_FRAME, TEST_FRAME["y"])
    assert test_score == pytest.approx(expected.score(TEST_FRAME, TEST_FRAME["y"]), abs=0.01)
    assert sorted_model.oob_score_ == pytest.approx(test_score, abs=0.025)


def test_each_tree_draws_a_bootstrap_sample_of_the_whole_table(sorted_model):
    assert [tree.weight[0] for tree in sorted_model.forest_] == [6000] * 24
    assert np.mean([tree.n_rows[0] for tree in sorted_model.forest_]) == pytest.approx(0.632 * 6000, rel=0.01)


def test_model_can_be_saved_and_explained(sorted_model, tmp_path):
    tanoak.save(sorted_model, tmp_path / "model.tanoak")
    assert_same_trees(tanoak.load(tmp_path / "model.tanoak"), sorted_model)
    explanation = tanoak.analysis.shap_values(sorted_model, X[:5])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base, sorted_model.predict_proba(X[:5]), atol=1e-9
    )


def test_forest_is_the_same_on_other_workers_and_with_more_shuffle_stages(client, sorted_model, monkeypatch):
    monkeypatch.setattr(_shuffle, "_MAX_FAN_OUT", 3)
    counts = []
    model = fit_sorted_frame(client, progress=counts.append)
    assert_same_trees(model, sorted_model)
    assert model.oob_score_ == sorted_model.oob_score_
    assert sum(counts) == 24 and len(counts) > 2


@pytest.mark.parametrize("min_split_rows", [30, 1000], ids=["persisted sample", "whole table"])
def test_no_task_receives_more_than_sample_rows(local_client, monkeypatch, min_split_rows):
    monkeypatch.setattr(_top_trees, "_MIN_SPLIT_ROWS", min_split_rows)
    sizes, concatenate_blocks = [], _shuffle.RowBlock.concatenate_blocks

    def record_size(blocks):
        sizes.append(sum(len(block.y) for block in blocks))
        return concatenate_blocks(blocks)

    monkeypatch.setattr(_shuffle.RowBlock, "concatenate_blocks", record_size)
    monkeypatch.setattr(_shuffle, "_MAX_FAN_OUT", 3)
    table = dd.from_pandas(FRAME[:2500].sort_values("a", ignore_index=True), 9)
    model = tanoak.RandomForestClassifier(1, bootstrap=False, random_state=0)
    distributed.fit(model, table, "y", client=local_client, sample_rows=300)
    assert max(sizes) == 300
    assert model.score(X[:2500], Y[:2500]) == 1


@pytest.mark.parametrize("model_class", [tanoak.RandomForestClassifier, tanoak.ExtraTreesClassifier])
def test_tree_without_bootstrap_fits_every_row(fit_arrays, model_class):
    """The only positive rows are too few for a sample to contain them."""
    y = np.arange(3000) % 1000 == 7
    model = fit_arrays(model_class(1, bootstrap=False), FEATURES, y, sample_rows=200)
    np.testing.assert_array_equal(model.predict(FEATURES), y)
    assert model.forest_.arrays.n_rows[0] == 3000


def test_leaf_of_equal_rows_keeps_its_weight_and_mean(fit_arrays):
    features = (FEATURES[:, :1] > 0.3).astype(float)
    model = fit_arrays(tanoak.RandomForestRegressor(1, bootstrap=False), features, SIGNAL, sample_rows=500)
    means = pd.Series(SIGNAL).groupby(features[:, 0]).mean()
    np.testing.assert_allclose(model.predict([[0], [1]]), means, atol=0.15)
    np.testing.assert_allclose(model.forest_.arrays.weight, [3000, 3000 - features.sum(), features.sum()])


@pytest.mark.parametrize("params", [{}, {"class_weight": {True: 1.5}}, {"sampling": "stratified"}])
def test_copies_do_not_inflate_the_oob_score(fit_arrays, params):
    rows = np.r_[:2000, :500, :500]
    model = tanoak.RandomForestClassifier(12, oob_score=True, **params)
    assert fit_arrays(model, FEATURES[rows], NOISE[rows]).oob_score_ == pytest.approx(0.5, abs=0.06)


def test_calibration_on_noise_gives_even_probabilities(fit_arrays):
    model = tanoak.RandomForestClassifier(6, calibrate=True, oob_score="neg_log_loss")
    assert fit_arrays(model, FEATURES, NOISE).oob_score_ == pytest.approx(-np.log(2), abs=0.01)
    np.testing.assert_allclose(model.predict_proba(TEST_FEATURES), 0.5, atol=0.08)


def test_weights_set_the_leaf_means_and_zero_weights_exclude_rows(fit_arrays):
    weights = np.where(np.arange(3000) < 1500, 0, np.where(NOISE, 3.0, 1.0))
    y = np.where(weights > 0, NOISE, 1e6)
    model = fit_arrays(tanoak.RandomForestRegressor(8, min_samples_leaf=40), FEATURES, y, weights, 500)
    assert model.predict(TEST_FEATURES).mean() == pytest.approx(np.average(y, weights=weights), abs=0.02)


@pytest.mark.parametrize(
    "params",
    [{"class_weight": "balanced"}, {"class_weight": "balanced_subsample"}, {"sampling": "balanced"}],
)
def test_classes_are_balanced_over_the_whole_table(fit_arrays, params):
    y = np.quantile(SIGNAL, 0.93) < SIGNAL
    model = fit_arrays(tanoak.RandomForestClassifier(10, min_samples_leaf=5, **params), FEATURES, y)
    np.testing.assert_allclose([tree.tree_.value[0, 0, 1] for tree in model], 0.5, atol=0.06)
    assert recall_score(y, model.predict(FEATURES)) > 0.9


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 1},
        {"max_depth": 5},
        {"max_leaf_nodes": 20},
        {"min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.02},
        {"min_impurity_decrease": 0.002},
        {"ccp_alpha": 0.002},
        {"max_samples": 300},
        {"replace": False},
        {"criterion": "absolute_error", "max_depth": 6},
    ],
    ids=str,
)
def test_parameter_applies_to_the_whole_tree(fit_arrays, params):
    model = fit_arrays(tanoak.RandomForestRegressor(4, **params), FEATURES, SIGNAL)
    expected = clone(model).fit(FEATURES, SIGNAL)
    leaf_counts = [np.mean([tree.get_n_leaves() for tree in forest]) for forest in (model, expected)]
    assert leaf_counts[0] == pytest.approx(leaf_counts[1], rel=0.15)
    assert max(tree.get_depth() for tree in model) <= params.get("max_depth", np.inf)
    assert max(tree.get_n_leaves() for tree in model) <= params.get("max_leaf_nodes", np.inf)
    assert model.score(FEATURES, SIGNAL) == pytest.approx(expected.score(FEATURES, SIGNAL), abs=0.03)
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_, atol=0.12)


@pytest.mark.parametrize("is_classification", [False, True])
def test_monotonic_constraint_holds_across_subtrees(fit_arrays, is_classification):
    model_class = tanoak.RandomForestClassifier if is_classification else tanoak.RandomForestRegressor
    y = SIGNAL + RNG.normal(size=3000) < 2 if is_classification else -SIGNAL
    model = fit_arrays(model_class(3, monotonic_cst=[-1, 0, 0]), FEATURES, y, sample_rows=400)
    grid = TEST_FEATURES[:100].repeat(100, axis=0)
    grid[:, 0] = np.tile(np.linspace(0, 1, 100), 100)
    values = model.predict_proba(grid)[:, 1] if is_classification else model.predict(grid)
    assert np.diff(values.reshape(100, 100)).max() <= 1e-12
    assert model.score(FEATURES, y) > 0.7


def test_several_outputs_are_fitted(fit_arrays):
    y = np.column_stack([FEATURES[:, 0] > 0.5, (3 * FEATURES[:, 1]).astype(int)])
    model = fit_arrays(tanoak.RandomForestClassifier(8, class_weight="balanced", oob_score=True), FEATURES, y)
    assert model.oob_score_ > 0.95


def test_large_category_sets_are_kept_by_each_subtree(local_client):
    codes = RNG.integers(100, size=3000)
    frame = pd.DataFrame({"code": [f"c{code}" for code in codes], "y": RNG.normal(size=100)[codes]})
    model = tanoak.RandomForestRegressor(4, random_state=0)
    distributed.fit(model, dd.from_pandas(frame, 2), "y", client=local_client, sample_rows=900)
    assert model.score(frame, frame["y"]) > 0.99


def test_forest_that_exceeds_client_memory_is_refused_with_a_leaf_size_that_fits(fit_arrays, monkeypatch):
    model = tanoak.RandomForestRegressor(10)
    byte_count = sum(array.nbytes for array in clone(model).fit(FEATURES, SIGNAL).forest_.arrays)
    monkeypatch.setattr(_memory, "get_client_memory", lambda: byte_count)
    with pytest.raises(ValueError, match=r"n_estimators=10 .* Set min_samples_leaf=\d+") as error:
        fit_arrays(model, FEATURES, SIGNAL)
    assert not hasattr(model, "forest_")
    leaf_size = int(re.search(r"min_samples_leaf=(\d+)", str(error.value))[1])
    assert len(fit_arrays(clone(model).set_params(min_samples_leaf=leaf_size), FEATURES, SIGNAL)) == 10
    monkeypatch.setattr(_memory, "get_client_memory", lambda: 2 * byte_count)
    assert len(fit_arrays(model, FEATURES, SIGNAL)) == 10


def test_verbose_fit_reports_progress(fit_arrays, capsys):
    fit_arrays(tanoak.RandomForestRegressor(4, verbose=1), FEATURES, SIGNAL)
    assert re.findall(r"grown (\d) of 4 trees", capsys.readouterr().err) == list("1234")
