"""The boosted trees of AutoForest."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from tanoak._engine.inference.predict import predict_leaves, predict_means
from tanoak._model.forest import LEAF
from tanoak.methods.auto.boosting.binning import CategoryEncoder, bin_table
from tanoak.methods.auto.boosting.booster import Booster, resolve_boosting_params
from tanoak.methods.auto.boosting.early_stopping import grow_until_converged
from tanoak.methods.auto.boosting.kernel import grow_boosted_tree
from tanoak.methods.auto.boosting.state import BoostingParams, BoostingRows, allocate_workspace

ROW_COUNT, TRAIN_COUNT = 3000, 2400
CATEGORY_COUNTS = np.array([0, 0, 2, 5, 100], np.int32)


def make_table():
    """Return features of every kind with missing values, and a function of all of them."""
    rng = np.random.default_rng(0)
    categories = rng.integers(CATEGORY_COUNTS[2:], size=(ROW_COUNT, 3))
    X = np.column_stack([rng.normal(size=ROW_COUNT), rng.integers(9, size=ROW_COUNT), categories])
    effects = np.sin(2 * X)
    is_missing = rng.random(X.shape) < 0.05
    return np.where(is_missing, np.nan, X), np.where(is_missing, 0.5, effects).sum(axis=1)


def create_booster(X, targets, is_classification=False, weights=None, category_counts=CATEGORY_COUNTS):
    params, table = resolve_boosting_params(*X.shape, max_depth=5), bin_table(X, category_counts)
    return Booster(table, targets, weights, np.arange(TRAIN_COUNT), is_classification, params, seed=0)


def fit_forest(booster, round_count=6):
    for _ in range(round_count):
        booster.grow_round()
    return booster.build_forest(round_count)


@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_the_forest_has_the_log_loss_that_boosting_tracked(class_count):
    X, values = make_table()
    y = values.argsort().argsort() * class_count // ROW_COUNT
    booster = create_booster(X, np.eye(class_count)[y][:, : 1 if class_count == 2 else None], True)
    margins = predict_means(fit_forest(booster), X[TRAIN_COUNT:], 1)
    proba = expit(np.hstack([margins, -margins])) if class_count == 2 else softmax(margins, axis=1)
    expected = log_loss(y[TRAIN_COUNT:], proba)
    assert booster.compute_held_out_loss() / len(proba) == pytest.approx(expected, rel=1e-3)
    assert expected < 0.75 * np.log(class_count)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-60)])
def test_regression_learns_every_kind_of_feature_at_any_scale(offset, scale):
    X, y = make_table()
    forest = fit_forest(create_booster(X, offset + scale * y[:, None]), 15)
    y_pred = (predict_means(forest, X, 1)[:, 0] - offset) / scale
    # Each feature has about a tenth of the variance or more.
    assert np.square(y_pred - y)[TRAIN_COUNT:].mean() < 0.06 * y.var()


def test_held_out_targets_do_not_affect_the_trees():
    X, y = make_table()
    changed = np.where(np.arange(ROW_COUNT) < TRAIN_COUNT, y, 1e12)
    first, second = (predict_means(fit_forest(create_booster(X, t[:, None])), X, 1) for t in (y, changed))
    np.testing.assert_array_equal(first, second)


def test_leaves_store_the_count_and_weight_of_their_training_rows():
    X, y = make_table()
    X, weights = X[:, :4], np.linspace(0.1, 2, ROW_COUNT)
    forest = fit_forest(create_booster(X, y[:, None], False, weights, CATEGORY_COUNTS[:4]), 2)
    for tree, leaves in zip(forest, predict_leaves(forest, X[:TRAIN_COUNT], 1).T, strict=True):
        is_leaf = tree.feature == LEAF
        np.testing.assert_array_equal(tree.n_rows[is_leaf], np.bincount(leaves)[is_leaf])
        expected = np.bincount(leaves, weights[:TRAIN_COUNT] / weights[:TRAIN_COUNT].mean())
        np.testing.assert_allclose(tree.weight[is_leaf], expected[is_leaf])
        assert tree.weight.min() > 0
        assert tree.n_rows[0] == TRAIN_COUNT


def test_a_stump_takes_the_split_and_the_steps_of_an_exhaustive_search():
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(3, 200), dtype=np.uint16)
    gradients, hessians = rng.normal(size=200).astype(np.float32), rng.uniform(0.1, 1, 200).astype(np.float32)
    rows = BoostingRows(
        n_rows=200,
        n_outputs=1,
        numeric_codes=codes,
        category_codes=codes[:0],
        category_positions=np.full(3, -1, np.int32),
        code_counts=np.full(3, 20, np.int32),
        weights=np.ones(200),
        margins=np.zeros(200, np.float32),
        gradients=gradients,
        hessians=hessians,
        sketch=np.column_stack([gradients, hessians]).astype(np.float64),
    )
    params = BoostingParams(max_depth=1, max_features=3, max_bins=32, sample_fraction=1.0, l2_penalty=2.0)
    assert grow_boosted_tree(allocate_workspace(params, rows), 0.5, 0) == 2

    def compute_steps(goes_left):
        left, right = (gradients[side].sum() / (hessians[side].sum() + 2) for side in (goes_left, ~goes_left))
        return np.where(goes_left, left, right)

    steps = [compute_steps(column <= code) for column in codes for code in range(19)]
    np.testing.assert_allclose(rows.margins, 0.5 * max(steps, key=gradients.dot), rtol=1e-5)


def test_adjacent_floats_get_different_codes():
    X = np.array([[1.0], [np.nextafter(1, 2)], [np.nextafter(np.nextafter(1, 2), 2)]])
    table = bin_table(X, np.zeros(1, np.int32))
    assert table.codes.tolist() == [[0, 1, 2]]
    assert (X[:2, 0] <= table.thresholds[0, :2]).all()
    assert (X[1:, 0] > table.thresholds[0, :2]).all()


def test_the_codes_of_rare_categories_do_not_leak_the_target():
    rng = np.random.default_rng(0)
    categories, y = rng.integers(1000, size=3000), rng.normal(size=3000)
    category_codes, row_codes = CategoryEncoder(categories, 1000, np.ones(3000)).encode_by_target(y, rng)
    assert (
        abs(np.corrcoef(row_codes, y)[0, 1]) < 0.06 < 0.4 < np.corrcoef(category_codes[categories], y)[0, 1]
    )


def test_boosting_stops_early_on_noise_and_at_the_limit_on_a_signal():
    X, y = make_table()
    noise = np.random.default_rng(1).normal(size=ROW_COUNT)
    results = [grow_until_converged([create_booster(X, t[:, None])], 8, None, 1, int) for t in (noise, y)]
    assert results[0][0] <= 2
    assert results[0][1]
    assert results[1] == (8, False)
