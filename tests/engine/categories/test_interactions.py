"""Interactions of a categorical feature: the screen, each tree's slopes, and the accuracy that results."""

import numpy as np
import pytest
from scipy import stats

import tanoak
from tanoak._engine.categories import interactions, plan
from tanoak._engine.categories.binning import MIN_LARGE_ROWS, compute_tree_bins
from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.inference.leaf_membership import iterate_leaf_membership
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tests.engine.categories.test_categories import assert_equal_forests, fit_and_score
from tests.engine.oracle import bin_into_classes, grow_from_arrays

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")

CATEGORICAL_PARTNER, NUMERIC_PARTNER = 1, 2


def generate_table(row_count, category_count, partner=NUMERIC_PARTNER, class_count=0, noise=0.3):
    """Return two categorical and four numeric features. Feature 0's parity sets the sign of the partner."""
    rng = np.random.default_rng(0)
    categories = [rng.permutation(row_count) % category_count for _ in range(2)]
    X = np.column_stack([*categories, rng.normal(size=(row_count, 4))])
    factor = X[:, partner] % 2 * 2 - 1 if partner == CATEGORICAL_PARTNER else X[:, partner]
    y = (X[:, 0] % 2 * 2 - 1) * factor + rng.normal(0, noise, row_count)
    return X, bin_into_classes(y, class_count) if class_count else y


def build_plan(X, y, category_count, n_classes=(), mask=None):
    counts = np.pad([category_count] * 2, (0, X.shape[1] - 2))
    criterion = Criterion.GINI if n_classes else Criterion.SQUARED_ERROR
    return plan.plan_categories(rank_table(X, counts, y, n_classes, 1, mask), TreeParams(criterion, 1))


def find_pairs(*arguments, **keywords):
    """Return the (feature, partner) pairs that the screen selects."""
    layout = build_plan(*arguments, **keywords).layout
    features = layout.features.repeat(np.diff(layout.first_interaction))
    return list(zip(features.tolist(), layout.partners.tolist(), strict=True))


def compute_slope_bins(X, y, category_count, sampler=None):
    """Return tree 1's bins in feature 0's first interaction, by row and by category."""
    category_plan = build_plan(X, y, category_count)
    assert category_plan.layout.first_interaction[1] > 0
    bins = compute_tree_bins(category_plan, sampler or Sampler(0, len(y), None), range(1, 2), 1)
    row_bins = bins.row_bins[0, len(y) : 2 * len(y)][np.argsort(category_plan.training.order)]
    return row_bins, bins.category_bins[0].reshape(-1, category_count + 1)[1, :-1]


@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize("category_count", [interactions.MIN_CATEGORIES, 50])
@pytest.mark.parametrize(
    ("partner", "expected"), [(NUMERIC_PARTNER, [(0, 2)]), (CATEGORICAL_PARTNER, [(0, 1), (1, 0)])]
)
def test_the_screen_finds_the_partner(class_count, category_count, partner, expected):
    X, y = generate_table(3000, category_count, partner, class_count)
    assert find_pairs(X, y, category_count, (class_count,) * (class_count > 0)) == expected


@pytest.mark.parametrize(
    ("row_count", "category_count", "is_screened"),
    [
        (2000, interactions.MIN_CATEGORIES - 1, False),
        (2000, interactions.MIN_CATEGORIES, True),
        (500 * interactions.MIN_ROWS_PER_LEVEL - 1, 500, False),
        (500 * interactions.MIN_ROWS_PER_LEVEL, 500, True),
        (3 * interactions.MAX_SCREENED_ROWS, 500, True),
    ],
)
def test_too_few_or_too_small_categories_are_not_screened(row_count, category_count, is_screened):
    assert find_pairs(*generate_table(row_count, category_count), category_count) == [(0, 2)] * is_screened


@pytest.mark.parametrize(
    ("category_count", "fraction", "is_selected"), [(8, 0.04, False), (8, 0.06, True), (50, 0.015, True)]
)
def test_fewer_categories_need_a_larger_interaction(category_count, fraction, is_selected):
    X, _ = generate_table(8000, category_count)
    X[:, 2] = np.sign(X[:, 2])
    # An additive effect supplies the rest of the variance, so every fraction is significant.
    y = fraction**0.5 * (X[:, 0] % 2 * 2 - 1) * X[:, 2] + (1 - fraction) ** 0.5 * (X[:, 1] % 2 * 2 - 1)
    assert find_pairs(X, y, category_count) == [(0, 2)] * is_selected


@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_a_negligible_interaction_is_not_selected(factor):
    X, _ = generate_table(8000, 100)
    X[:, 2], fraction = np.sign(X[:, 2]), factor * interactions.MIN_VARIANCE_FRACTION
    y = fraction**0.5 * (X[:, 0] % 2 * 2 - 1) * X[:, 2] + (1 - fraction) ** 0.5 * (X[:, 1] % 2 * 2 - 1)
    assert find_pairs(X, y, 100) == [(0, 2)] * (factor > 1)


@pytest.mark.parametrize("category_count", [6, 40])
@pytest.mark.parametrize("kind", ["additive", "heavy tails", "unequal variances", "rare class", "repeated"])
def test_the_screen_finds_nothing_without_an_interaction(kind, category_count):
    rng, pairs = np.random.default_rng(1), []
    X, _ = generate_table(600, category_count)
    rows = np.arange(600) // 4 if kind == "repeated" else np.arange(600)
    for _ in range(40):
        effects = rng.normal(size=category_count)[X[:, :2].astype(int)]
        y = {
            "additive": 3 * effects.sum(axis=1) + X[:, 2] + rng.normal(size=600),
            "heavy tails": rng.standard_cauchy(600),
            "unequal variances": np.exp(effects[:, 0] + X[:, 2]) * rng.normal(size=600),
            "rare class": 1.0 * (rng.random(600) < 0.03),
            "repeated": rng.normal(size=600),
        }[kind]
        pairs += find_pairs(X[rows], y[rows], category_count)
    assert not pairs


@pytest.mark.parametrize("value_count", [15, 16])
def test_equal_rows_are_separate_observations_if_there_are_few_combinations(value_count):
    assert value_count in (interactions.MIN_COMBINATIONS_PER_ROW - 1, interactions.MIN_COMBINATIONS_PER_ROW)
    # 400 rows, and 400 combinations of the two categorical features.
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.permutation(100) % count for count in (20, 20, value_count)]).astype(float)
    pairs = find_pairs(X.repeat(4, axis=0), rng.normal(size=100).repeat(4), 20)
    assert bool(pairs) == (value_count < interactions.MIN_COMBINATIONS_PER_ROW)


def test_a_feature_keeps_its_strongest_partners():
    X, _ = generate_table(6000, 40)
    slopes = np.random.default_rng(0).choice([-1, 1], (40, 3))[X[:, 0].astype(int)]
    assert find_pairs(X, (slopes * X[:, 2:5]) @ [1, 3, 2], 40) == [(0, 3), (0, 4)]


@pytest.mark.parametrize(
    ("tests_per_root", "mean_slope", "is_found"), [(1, 0, False), (1, 1, True), (48, 0, True)]
)
def test_a_limited_screen_tests_the_partners_with_main_effects(
    monkeypatch, tests_per_root, mean_slope, is_found
):
    monkeypatch.setattr(interactions, "TESTS_PER_ROOT_FEATURE", tests_per_root)
    X, y = generate_table(3000, 20)
    assert find_pairs(X, y + mean_slope * X[:, 2] + 0.5 * (X[:, 3] + X[:, 4]), 20) == [(0, 2)] * is_found


@pytest.mark.parametrize(
    "output", [0, interactions.MAX_SCREENED_STATISTICS - 1, interactions.MAX_SCREENED_STATISTICS]
)
def test_the_outputs_of_highest_variance_are_screened(output):
    X, y = generate_table(2000, 20)
    outputs = np.random.default_rng(1).normal(size=(2000, 5))
    outputs[:, output] = y
    layout = build_plan(X, outputs * np.linspace(2, 1, 5), 20).layout
    assert layout.partner_statistics.tolist() == [output] * (output < interactions.MAX_SCREENED_STATISTICS)


def test_rows_of_zero_weight_are_not_screened():
    X, y = generate_table(2000, 20)
    mask = np.arange(2000) < 500
    y[mask] = np.random.default_rng(1).normal(size=500)
    assert find_pairs(X, y, 20) == [(0, 2)]
    assert find_pairs(X, y, 20, mask=mask) == []


def test_a_constant_target_has_no_interactions():
    assert find_pairs(generate_table(200, 20)[0], np.ones(200), 20) == []


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_the_slope_bins_do_not_depend_on_the_scale_of_the_target(scale, offset):
    X, y = generate_table(1000, 20)
    np.testing.assert_array_equal(
        compute_slope_bins(X, y * scale + offset, 20)[1], compute_slope_bins(X, y, 20)[1]
    )


@pytest.mark.parametrize("shape", [lambda x: x, np.abs, lambda x: 1.0 * np.isnan(x)])
def test_the_bins_follow_the_slopes_and_not_the_main_effects(shape):
    X, _ = generate_table(4000, 30)
    X[::5, 2] = np.nan
    slopes, means = np.random.default_rng(1).normal(size=(2, 30))
    categories = X[:, 0].astype(int)
    y = (2 + slopes[categories]) * np.nan_to_num(shape(X[:, 2])) + means[categories]
    assert abs(stats.spearmanr(compute_slope_bins(X, y, 30)[1], slopes).statistic) > 0.95


@pytest.mark.parametrize("draws", [None, (6000,)])
def test_sample_weights_decide_the_slopes(draws):
    X, _ = generate_table(6000, 8)
    is_heavy, slopes = X[:, 3] > 0.5, np.array([[3, 0, 6, 1, 7, 4, 2, 5], np.arange(8)])
    y = slopes[1 * is_heavy, X[:, 0].astype(int)] * X[:, 2]
    table = compute_slope_bins(X, y, 8, Sampler(0, 6000, draws, weights=np.where(is_heavy, 50.0, 1.0)))[1]
    assert table.tolist() == list(range(8))


@pytest.mark.parametrize("partner", [NUMERIC_PARTNER, CATEGORICAL_PARTNER])
def test_out_of_bag_targets_do_not_affect_the_slope_bins(partner):
    X, y = generate_table(2000, 100, partner)
    sampler = Sampler(0, 2000, (2000,))
    in_bag = sampler.count_draws(1) > 0
    expected = compute_slope_bins(X, y, 100, sampler)
    actual = compute_slope_bins(X, np.where(in_bag, y, y / 2), 100, sampler)
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_array_equal(actual[0][in_bag], expected[0][in_bag])


@pytest.mark.parametrize("rows_per_category", [MIN_LARGE_ROWS - 1, MIN_LARGE_ROWS])
def test_only_small_categories_have_cross_fitted_slopes(rows_per_category):
    X, y = generate_table(100 * rows_per_category, 100)
    row_bins, table = compute_slope_bins(X, y, 100)
    assert (row_bins != table[X[:, 0].astype(int)]).any() == (rows_per_category < MIN_LARGE_ROWS)


def test_a_cross_fitted_slope_does_not_reveal_the_rows_own_noise():
    X, y = generate_table(8000, 1000, noise=1.0)
    leak = (y - generate_table(8000, 1000, noise=0.0)[1]) * X[:, 2]
    row_bins, table = compute_slope_bins(X, y, 1000)
    assert abs(np.corrcoef(table[X[:, 0].astype(int)], leak)[0, 1]) > 0.08
    assert abs(np.corrcoef(row_bins, leak)[0, 1]) < 0.04


@pytest.mark.parametrize("partner", [NUMERIC_PARTNER, CATEGORICAL_PARTNER])
def test_the_forest_is_reproducible_and_in_bag_rows_are_found_in_their_leaves(partner):
    X, y = generate_table(2000, 100, partner)
    sampler = Sampler(0, 2000, (2000,))
    arguments = X, y, Criterion.SQUARED_ERROR, [100, 100, 0, 0, 0, 0], sampler
    forest = grow_from_arrays(*arguments, trees=4)
    assert_equal_forests(grow_from_arrays(*arguments, trees=4, threads=3), forest)
    assert_equal_forests(grow_from_arrays(*arguments, trees=1), forest.replace_trees([forest.get_tree(0)]))
    for tree, membership in zip(forest, iterate_leaf_membership(forest, X, y, sampler, 1), strict=True):
        is_leaf, weights = tree.feature == LEAF, np.bincount(membership.leaves, membership.draw_counts)
        np.testing.assert_array_equal(weights[is_leaf], tree.weight[is_leaf])


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("category_count", [12, 50, 200])
@pytest.mark.parametrize("partner", [NUMERIC_PARTNER, CATEGORICAL_PARTNER])
@pytest.mark.parametrize(("class_count", "min_score"), [(0, 0.75), (2, 0.92)])
def test_a_forest_learns_an_interaction_among_noise(family, category_count, partner, class_count, min_score):
    X, y = generate_table(8000, category_count, partner, class_count)
    assert fit_and_score(family, X, y, class_count, categorical_features=[0, 1])[1] > min_score


@pytest.mark.parametrize("partner", [NUMERIC_PARTNER, CATEGORICAL_PARTNER])
def test_the_out_of_bag_score_of_an_interaction_is_not_optimistic(partner):
    X, y = generate_table(8000, 100, partner, noise=1.0)
    model, score = fit_and_score("RandomForest", X, y, 0, categorical_features=[0, 1], oob_score=True)
    assert score - 0.08 < model.oob_score_ < score + 0.02


def test_the_out_of_bag_score_of_noise_is_unbiased_even_after_a_false_positive(monkeypatch):
    monkeypatch.setattr(plan, "find_interactions", lambda *_: np.int32([[0, 1, 0], [0, 2, 0]]))
    X, y = generate_table(8000, 200)[0], np.random.default_rng(1).normal(size=8000)
    model = tanoak.RandomForestRegressor(200, categorical_features=[0, 1], oob_score=True, random_state=0)
    model.fit(X[:4000], y[:4000])
    assert model.oob_score_ == pytest.approx(model.score(X[4000:], y[4000:]), abs=0.025)
