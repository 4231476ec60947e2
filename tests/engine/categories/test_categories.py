"""Categorical splits: the bins of a tree, the sets that store them, and the accuracy that results."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

import tanoak
from tanoak._engine.categories.binning import (
    EXCLUSION_PERIOD,
    MAX_FEW_CATEGORIES,
    MIN_EXCLUSION_ROWS,
    MIN_LARGE_ROWS,
    compute_tree_bins,
)
from tanoak._engine.categories.plan import MAX_BINS, MAX_DIMENSIONS, MAX_PROJECTIONS, plan_categories
from tanoak._engine.categories.sets import convert_category_splits
from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth import resolved_params as rules
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._engine.growth.pruning import prune_forest
from tanoak._engine.inference import predict as route
from tanoak._engine.inference.leaf_membership import iterate_leaf_membership
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import IN_SET, LEAF, Criterion
from tests.engine.oracle import (
    IMPURITY_CRITERIA,
    assert_exact,
    bin_into_classes,
    compute_gains,
    compute_left_mask,
    find_best_gain,
    grow_from_arrays,
    trace_leaves,
)

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")


def generate_table(row_count, category_count, class_count=0, effect_size=2.0, seed=0):
    """Return a categorical and three numeric features. With 3+ classes, each class has its own effects."""
    rng = np.random.default_rng(seed)
    categories, width = rng.integers(0, category_count, row_count), class_count if class_count > 2 else 1
    X = np.column_stack([categories, rng.normal(size=(row_count, 3))])
    signal = effect_size * rng.normal(size=(category_count, width))[categories]
    signal += X[:, 1:2] * np.linspace(1.5, -1.5, width) + 0.7 * rng.normal(size=signal.shape)
    if class_count > 2:
        return X, signal.argmax(axis=1)
    return X, bin_into_classes(signal[:, 0], 2) if class_count else signal[:, 0]


def get_criterion(class_count):
    return Criterion.GINI if class_count else Criterion.SQUARED_ERROR


def compute_bins(categories, y, category_count, class_count=0, sampler=None, tree_count=1):
    """Return the bins of one feature by (tree, projection, row) and by (tree, projection, category)."""
    X, n_classes = np.reshape(categories, (-1, 1)).astype(float), (class_count,) * (class_count > 0)
    training = rank_table(X, np.int32([category_count]), y, n_classes, 1)
    plan = plan_categories(training, TreeParams(get_criterion(class_count), 1))
    bins = compute_tree_bins(plan, sampler or Sampler(0, len(y), None), range(tree_count), 2)
    tables = bins.category_bins.reshape(tree_count, -1, category_count + 1)
    row_bins = bins.row_bins[:, : tables.shape[1] * len(y)].reshape(tree_count, -1, len(y))
    return row_bins[:, :, np.argsort(training.order)], tables


def assert_equal_forests(actual, expected):
    for actual_array, expected_array in zip(actual.arrays, expected.arrays, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize(("tree_index", "effect_size"), [(0, 0.0), (1, 1.0)])
def test_the_root_split_is_the_best_subset_in_tree_0_or_for_an_informative_feature(
    class_count, tree_index, effect_size
):
    X, y = generate_table(2000, 8, class_count, effect_size)
    X, weights, criterion = (
        np.where(X[:, :1] == 7, np.nan, X[:, :1]),
        np.ones(2000),
        get_criterion(class_count),
    )
    left = compute_left_mask(
        grow_from_arrays(X, y, criterion, [7], trees=2, max_depth=1).get_tree(tree_index), 0, X[:, 0]
    )
    expected = find_best_gain(criterion, X, y[:, None], weights, [7])
    assert compute_gains(criterion, y[:, None], weights, left[None])[0] == pytest.approx(expected)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
def test_every_split_is_the_best_threshold_on_the_bins(criterion):
    class_count = 2 * (criterion <= Criterion.ENTROPY)
    X, y = generate_table(200, 9, class_count)
    y, sampler = y if class_count else np.exp(y / 3), Sampler(3, 200, (200,))
    training = rank_table(X, np.int32([9, 0, 0, 0]), y, (2,) * (class_count > 0), 1)
    bins = compute_tree_bins(plan_categories(training, TreeParams(criterion, 1)), sampler, range(1), 1)
    # The two classes come from a threshold, which makes an interaction and so an appended projection.
    first, *appended = bins.category_bins.reshape(-1, 10)[:, X[:, 0].astype(int)]
    binned = np.column_stack([first, X[:, 1:], *appended])
    expected = grow_from_arrays(binned, y, criterion, sampler=sampler)
    assert_exact(expected, binned, y, sampler.count_draws(0).astype(float))
    actual, in_bag = grow_from_arrays(X, y, criterion, [9, 0, 0, 0], sampler), sampler.count_draws(0) > 0
    np.testing.assert_array_equal(trace_leaves(actual, X[in_bag]), trace_leaves(expected, binned[in_bag]))


@pytest.mark.parametrize("splitter", [Splitter.BEST, Splitter.RANDOM])
def test_bins_computed_in_advance_give_the_same_forest(splitter):
    """This is how a device grows: from a numeric table that holds one tree's bins."""
    X, y = generate_table(600, 100)
    sampler, params = Sampler(0, 600, (600,)), TreeParams(Criterion.SQUARED_ERROR, 2, splitter)
    training = rank_table(X, np.int32([100, 0, 0, 0]), y, (), 1)
    plan = plan_categories(training, params)
    bins = compute_tree_bins(plan, sampler, range(4, 5), 1)
    X[training.order, 0] = bins.row_bins[0, :600]
    numeric = grow_forest(rank_table(X, np.zeros(4, np.int32), y, (), 1), params, sampler, range(4, 5), 1)
    assert_equal_forests(
        convert_category_splits(plan, bins, numeric), grow_forest(training, params, sampler, range(4, 5), 1)
    )


@pytest.mark.parametrize("class_count", [0, 5])
def test_the_forest_does_not_depend_on_threads_or_on_how_ranks_are_read(monkeypatch, class_count):
    X, y = generate_table(2000, 300, class_count)
    arguments = X, y, get_criterion(class_count), [300, 0, 0, 0], Sampler(0, 2000, (2000,)), 13
    expected = grow_from_arrays(*arguments, max_features=2)
    assert_equal_forests(grow_from_arrays(*arguments, threads=3, max_features=2), expected)
    monkeypatch.setattr(rules, "_WORDS_PER_FEATURE", 0)
    for cache_bytes in (0, 2**30):
        monkeypatch.setattr(rules, "_L2_CACHE_BYTES", cache_bytes)
        assert_equal_forests(grow_from_arrays(*arguments, max_features=2), expected)


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_out_of_bag_targets_do_not_affect_the_bins(class_count):
    X, y = generate_table(1000, 200, class_count)
    sampler = Sampler(0, 1000, (1000,))
    in_bag = sampler.count_draws(0) > 0
    expected = compute_bins(X[:, 0], y, 200, class_count, sampler)
    actual = compute_bins(X[:, 0], np.where(in_bag, y, y[::-1]), 200, class_count, sampler)
    assert expected[1].max() > MAX_FEW_CATEGORIES
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_array_equal(actual[0][..., in_bag], expected[0][..., in_bag])


@pytest.mark.parametrize(
    ("category_count", "rows_per_category", "is_cross_fitted"),
    [
        (MAX_FEW_CATEGORIES, 5, False),
        (MAX_FEW_CATEGORIES + 1, 5, True),
        (50, MIN_LARGE_ROWS - 1, True),
        (50, MIN_LARGE_ROWS, False),
    ],
)
def test_only_many_small_categories_are_cross_fitted(category_count, rows_per_category, is_cross_fitted):
    rng, categories = np.random.default_rng(0), np.arange(category_count).repeat(rows_per_category)
    y = 2 * rng.normal(size=category_count)[categories] + rng.normal(size=len(categories))
    row_bins, tables = compute_bins(categories, y, category_count)
    assert (row_bins[0, 0] != tables[0, 0, categories]).any() == is_cross_fitted


@pytest.mark.parametrize("category_count", [MAX_FEW_CATEGORIES, MAX_FEW_CATEGORIES + 1])
def test_tree_0_orders_noise_by_its_means_only_if_the_categories_are_few(category_count):
    y = np.arange(float(category_count))
    table = compute_bins(y, y, category_count)[1][0, 0, :-1]
    assert np.array_equal(table, y) == (category_count <= MAX_FEW_CATEGORIES)


@pytest.mark.parametrize(
    ("row_count", "z_score", "is_ordered"),
    [(400, 1.3, False), (400, 1.7, True), (4000, 2.3, False), (4000, 2.7, True)],
)
def test_a_smaller_sample_needs_less_evidence(row_count, z_score, is_ordered):
    categories, effects = np.arange(row_count) // (row_count // 20), np.linspace(-1, 1, 20)
    # Alternating noise cancels in each category. Under the null hypothesis, the sum of squares between
    # categories over the variance is chi-squared with 19 degrees of freedom.
    between = 19 + z_score * np.sqrt(2 * 19)
    y = effects[categories] / effects.std() * np.sqrt(between / (row_count - between))
    table = compute_bins(categories, y + (-1.0) ** np.arange(row_count), 20)[1][0, 0, :-1]
    assert np.array_equal(table, np.arange(20)) == is_ordered


def test_a_cross_fitted_bin_does_not_reveal_the_rows_own_noise():
    rng, categories = np.random.default_rng(0), np.arange(3000).repeat(2)
    noise = rng.normal(size=6000)
    row_bins, tables = compute_bins(categories, rng.normal(size=3000)[categories] + noise, 3000)
    assert np.corrcoef(tables[0, 0, categories], noise)[0, 1] > 0.3
    assert abs(np.corrcoef(row_bins[0, 0], noise)[0, 1]) < 0.04


def test_rows_of_one_group_are_not_evidence_for_one_another():
    rng, subjects = np.random.default_rng(0), np.arange(100, dtype=np.int32).repeat(5)
    sampler = Sampler(0, 500, (100,), groups=subjects)
    row_bins, _ = compute_bins(subjects, rng.normal(size=100)[subjects], 100, sampler=sampler)
    assert len(np.unique(row_bins[0, 0, sampler.count_draws(0) > 0])) == 1


@pytest.mark.parametrize(("category_count", "rate"), [(5, 0.5), (40, 0.5), (40, 0.03)])
def test_noise_is_rarely_ordered_by_the_target(category_count, rate):
    rng, categories, ordered_count = np.random.default_rng(0), np.arange(2000) % category_count, 0
    for _ in range(100):
        y = (rng.random(2000) < rate).astype(int)
        table = compute_bins(categories, y, category_count, 2, tree_count=2)[1][1, 0, :-1]
        ordered_count += np.all(np.diff(np.bincount(categories, y)[np.argsort(table)]) >= 0)
    assert ordered_count <= 9


@pytest.mark.parametrize("category_count", [MAX_BINS, MAX_BINS + 1, 1000])
def test_bins_follow_the_category_means_and_isolate_an_extreme_one(category_count):
    rng, categories = np.random.default_rng(0), np.arange(category_count).repeat(20)
    effects = np.append(rng.normal(size=category_count - 1), 30)
    table = compute_bins(categories, effects[categories], category_count)[1][0, 0, :-1]
    assert np.all(np.diff(table[np.argsort(effects)].astype(int)) >= 0)
    assert np.count_nonzero(table == table[-1]) == 1
    assert (len(np.unique(table)) == category_count) == (category_count <= MAX_BINS)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_the_bins_do_not_depend_on_the_scale_of_the_target(scale, offset):
    X, y = generate_table(1000, 30)
    actual, expected = compute_bins(X[:, 0], y * scale + offset, 30), compute_bins(X[:, 0], y, 30)
    np.testing.assert_array_equal(actual[1], expected[1])


@pytest.mark.parametrize("draws", [None, (3000,)])
def test_sample_weights_decide_the_order(draws):
    rng, categories = np.random.default_rng(0), np.arange(3000) % 5
    is_heavy = rng.random(3000) < 0.3
    sampler = Sampler(0, 3000, draws, weights=np.where(is_heavy, 7.0, 1.0))
    tables = compute_bins(categories, np.where(is_heavy, 1.0, -1.0) * categories, 5, sampler=sampler)[1]
    assert tables[0, 0, :5].tolist() == [0, 1, 2, 3, 4]


def test_an_unseen_category_is_average_unless_training_had_missing_values():
    categories = np.arange(500.0) % 5
    y, unseen = np.array([0, 1, 50, 99, 100.0])[categories.astype(int)], np.array([[np.nan]])
    assert (
        route.predict_means(grow_from_arrays(categories[:, None], y, Criterion.SQUARED_ERROR, [5]), unseen, 1)
        == 50
    )
    categories[categories == 3] = np.nan
    assert (
        route.predict_means(grow_from_arrays(categories[:, None], y, Criterion.SQUARED_ERROR, [5]), unseen, 1)
        == 99
    )


@pytest.mark.parametrize("splitter", [Splitter.BEST, Splitter.RANDOM])
@pytest.mark.parametrize("category_count", [4, 40])
def test_a_tree_learns_an_interaction_without_marginal_effects(splitter, category_count):
    X = np.indices((category_count, category_count)).reshape(2, -1).T.astype(float)
    y = X.sum(axis=1).astype(int) % 2
    forest = grow_from_arrays(X, y, Criterion.GINI, [category_count] * 2, trees=3, splitter=splitter)
    np.testing.assert_array_equal(route.predict_means(forest, X, 1)[:, 1], y)


@pytest.mark.parametrize(
    ("row_count", "effect_size", "expected"),
    [
        (MIN_EXCLUSION_ROWS, 0.0, [EXCLUSION_PERIOD - 1]),
        (MIN_EXCLUSION_ROWS - 1, 0.0, []),
        (MIN_EXCLUSION_ROWS, 2.0, []),
    ],
)
def test_only_a_feature_that_may_be_noise_is_omitted_from_some_trees(row_count, effect_size, expected):
    X, y = generate_table(row_count, 6, effect_size=effect_size, seed=1)
    forest = grow_from_arrays(X, y, Criterion.SQUARED_ERROR, [6, 0, 0, 0], trees=EXCLUSION_PERIOD + 1)
    assert [index for index, tree in enumerate(forest) if 0 not in tree.feature] == expected


@pytest.mark.parametrize(
    ("category_count", "class_count", "expected"),
    [(8, 5, 1), (9, 5, 2), (99, 2, 1), (99, 5, 4), (99, 20, MAX_PROJECTIONS)],
)
def test_the_projections_grow_with_the_categories_and_the_classes(category_count, class_count, expected):
    X, y = generate_table(2000, category_count, class_count)
    assert compute_bins(X[:, 0], y, category_count, class_count)[1].shape[1] == expected


@pytest.mark.parametrize("output_count", [3, MAX_DIMENSIONS, MAX_DIMENSIONS + 1])
def test_an_effect_along_one_direction_uses_one_projection(output_count):
    rng, categories = np.random.default_rng(0), np.arange(3000) % 50
    effects = rng.normal(size=50)
    y = np.outer(effects[categories], rng.normal(size=output_count)) + 0.3 * rng.normal(
        size=(3000, output_count)
    )
    tables = compute_bins(categories, y, 50)[1][0]
    assert abs(stats.spearmanr(tables[0, :50], effects).statistic) > 0.99
    assert len(tables) > 1
    assert not tables[1:].any()


@pytest.mark.parametrize("class_count", [0, 5])
@pytest.mark.parametrize("ccp_alpha", [0.0, 0.002])
def test_nodes_share_sets_and_in_bag_rows_are_found_in_their_leaves(class_count, ccp_alpha):
    X, y = generate_table(3000, 700, class_count)
    X[::17, 0], sampler = np.nan, Sampler(0, 3000, (3000,))
    grown = grow_from_arrays(X, y, get_criterion(class_count), [700, 0, 0, 0], sampler, trees=3)
    forest = prune_forest(grown, ccp_alpha, None, 1)
    memberships, leaves = list(iterate_leaf_membership(forest, X, y, sampler, 1)), trace_leaves(forest, X)
    for index, tree in enumerate(forest):
        is_set, is_leaf, counts = tree.flags & IN_SET > 0, tree.feature == LEAF, sampler.count_draws(index)
        assert len(tree.sets) == 11 * len(np.unique(tree.threshold[is_set])) > 0
        assert ccp_alpha or len(tree.sets) < 11 * is_set.sum()
        grown_leaves = memberships[index].leaves
        assert (grown_leaves != leaves[:, index]).any()
        np.testing.assert_array_equal(np.bincount(grown_leaves, counts)[is_leaf], tree.weight[is_leaf])


def test_in_bag_rows_of_a_tree_without_bins_keep_their_leaves():
    X, y = generate_table(500, 60, 2)
    forest = grow_from_arrays(X[:, :1], y, Criterion.ENTROPY, [60], splitter=Splitter.ID3)
    leaves = trace_leaves(forest, X)[:, 0]
    (membership,) = iterate_leaf_membership(forest, X[:, :1], y, Sampler(0, 500, None), 1)
    np.testing.assert_array_equal(membership.leaves, leaves)


def test_rfgap_proximities_and_quantiles_use_the_rows_that_a_leaf_was_grown_from(tmp_path):
    X, y = generate_table(600, 200)
    model = tanoak.analysis.QuantileForestRegressor(
        30, categorical_features=[0], oob_score=True, random_state=0
    )
    weights = tanoak.analysis.proximities(model.fit(X, y), X, y, kind="rfgap").matrix
    np.testing.assert_allclose(weights @ y, model.oob_prediction_, atol=1e-5)
    tanoak.save(model, tmp_path / "model.tanoak")
    quantiles = tanoak.load(tmp_path / "model.tanoak").predict(X[:50], (np.arange(2000) + 0.5) / 2000)
    np.testing.assert_allclose(quantiles.mean(axis=1), model.predict(X[:50]), atol=0.01)


def fit_and_score(family, X, y, class_count, **params):
    """Fit on the first half of the rows, and return the model and its R2 or mean AUC on the second."""
    estimator, half = getattr(tanoak, family + ("Classifier" if class_count else "Regressor")), len(y) // 2
    model = estimator(60, random_state=0, **params).fit(X[:half], y[:half])
    if not class_count:
        return model, r2_score(y[half:], model.predict(X[half:]))
    return model, roc_auc_score(np.eye(class_count)[y[half:]], model.predict_proba(X[half:]))


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("class_count", [0, 2, 8])
@pytest.mark.parametrize("category_count", [5, 50, 1500])
def test_noise_costs_no_more_and_ranks_no_higher_than_as_integers(family, class_count, category_count):
    X, y = generate_table(4000, category_count, class_count, effect_size=0.0)
    # The importance of one integer column varies with its particular order, so several are summed.
    X = np.hstack([X[:, 1:], np.random.default_rng(1).integers(0, category_count, (4000, 5))])
    actual, actual_score = fit_and_score(family, X, y, class_count, categorical_features=list(range(3, 8)))
    expected, expected_score = fit_and_score(family, X, y, class_count)
    assert actual_score > expected_score - 0.01
    assert actual.feature_importances_[3:].sum() <= expected.feature_importances_[3:].sum()


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("class_count", [0, 2, 8])
@pytest.mark.parametrize("category_count", [12, 100, 1500])
def test_an_informative_feature_scores_like_target_encoding(family, class_count, category_count):
    X, y = generate_table(4000, category_count, class_count)
    encoder = TargetEncoder(target_type="auto" if class_count else "continuous", cv=KFold(5))
    encoded = np.vstack([encoder.fit_transform(X[:2000, :1], y[:2000]), encoder.transform(X[2000:, :1])])
    expected = fit_and_score(family, np.hstack([encoded, X[:, 1:]]), y, class_count)[1]
    assert fit_and_score(family, X, y, class_count, categorical_features=[0])[1] > expected - 0.03


@pytest.mark.parametrize("effect_size", [0.0, 2.0])
def test_the_out_of_bag_score_matches_the_held_out_score(effect_size):
    X, y = generate_table(20_000, 4000, effect_size=effect_size)
    model, score = fit_and_score("RandomForest", X, y, 0, categorical_features=[0], oob_score=True)
    assert model.oob_score_ == pytest.approx(score, abs=0.03)
