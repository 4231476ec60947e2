"""ID3, C4.5, pruning, and the text and plot output of trees."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.stats import binom

import tanoak
from tanoak import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier


@pytest.mark.parametrize("algorithm", ["id3", "c45"])
def test_weather_data_gives_quinlans_tree(weather_data, algorithm):
    tree = DecisionTreeClassifier(algorithm=algorithm).fit(*weather_data)
    assert tree.rules().splitlines() == [
        "outlook = overcast: P (100% of 4 rows)",
        "outlook = rain",
        "|   windy = False: P (100% of 3 rows)",
        "|   windy = True: N (100% of 2 rows)",
        "outlook = sunny",
        "|   humidity = high: N (100% of 3 rows)",
        "|   humidity = normal: P (100% of 2 rows)",
    ]
    assert (tree.get_depth(), tree.get_n_leaves()) == (2, 5)


@pytest.mark.parametrize(
    ("name", "gain"), [("outlook", 0.2467), ("temperature", 0.0292), ("humidity", 0.1518), ("windy", 0.0481)]
)
def test_weather_data_gives_quinlans_gains(weather_data, name, gain):
    nodes = DecisionTreeClassifier(algorithm="id3").fit(weather_data[0][[name]], weather_data[1]).tree_
    assert nodes.impurity[0] == pytest.approx(0.9403, abs=1e-4)
    assert nodes.compute_feature_importances(normalize=False)[0] == pytest.approx(gain, abs=1e-4)


def test_gain_ratio_penalizes_identifier_column(weather_data):
    X = weather_data[0].assign(
        day=[f"d{day}" for day in range(14)], note=np.where(weather_data[1] == "P", "a", "b")
    )
    X.loc[0, "note"] = "a"
    root_features = [
        str(DecisionTreeClassifier(algorithm=algorithm).fit(X, weather_data[1])).split()[0]
        for algorithm in ("id3", "c45")
    ]
    assert root_features == ["day", "note"]


def test_id3_rounds_features_and_routes_unseen_values_to_nearest_branch():
    X, y = [[0.08], [0.12], [0.31], [0.29], [0.9]], ["a", "a", "b", "b", "a"]
    tree = DecisionTreeClassifier(algorithm="id3", decimals=1).fit(X, y)
    assert (tree.get_depth(), tree.get_n_leaves()) == (1, 3)
    assert tree.predict([[-5], [0.19], [0.21], [0.59], [0.61]]).tolist() == ["a", "a", "b", "b", "a"]


@pytest.mark.parametrize("decimals", [1, 0, -1])
def test_rounded_rows_reach_their_training_leaves(rng, decimals):
    X = np.arange(-200, 200)[:, None] / 20 / 10.0 ** (decimals - 1)
    tree = DecisionTreeClassifier(algorithm="id3", decimals=decimals).fit(X, rng.integers(0, 9, 400))
    leaves, counts = np.unique(tree.apply(X), return_counts=True)
    assert len(leaves) > 150
    assert_array_equal(counts, tree.tree_.n_node_samples[leaves])


@pytest.mark.parametrize("algorithm", ["id3", "c45"])
def test_multiway_forests_generalize(mixed_type_data, algorithm):
    X, y = mixed_type_data[0].assign(age=mixed_type_data[0]["age"] - 5.5), mixed_type_data[1]
    decimals = -1 if algorithm == "id3" else None
    model = RandomForestClassifier(30, algorithm=algorithm, decimals=decimals, voting="hard", random_state=0)
    assert model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.85


def test_quinlans_voting_subtree_is_pruned_to_leaf():
    """From "C4.5: Programs for Machine Learning": pure leaves of 6, 9 and 1 rows become one."""
    X, y = [["n"]] * 6 + [["y"]] * 9 + [["u"]], ["democrat"] * 15 + ["republican"]
    assert DecisionTreeClassifier(algorithm="c45").fit(X, y).get_n_leaves() == 3
    assert (
        str(DecisionTreeClassifier(algorithm="c45", pruning_confidence=0.25).fit(X, y))
        == "democrat (94% of 16 rows)"
    )


def find_optimal_pruning(tree, X, y, cost):
    """Return the minimum cost and its leaf count over all prunings of a multiway tree."""
    continues, child = tree.forest_.arrays.flags & 4, tree.tree_.children_left
    reached = tree.decision_path(X).toarray().astype(bool)

    def minimize_cost(node):
        as_leaf = np.array([cost(y[reached[:, node]]), 1])
        if child[node] < 0:
            return as_leaf
        as_subtree = minimize_cost(child[node]) + minimize_cost(child[node] + 1)
        return as_subtree if continues[node] or as_subtree[0] < as_leaf[0] else as_leaf

    return minimize_cost(0)


def compute_pessimistic_errors(y):
    n_errors = len(y) - np.bincount(y).max()
    return len(y) * brentq(lambda rate: binom.cdf(n_errors, len(y), rate) - 0.25, 0, 1)


def compute_entropy_cost(y):
    counts = np.unique(y, return_counts=True)[1]
    return -(counts * np.log2(counts / len(y))).sum() / 300 + 0.0095


@pytest.mark.parametrize(
    ("params", "cost"),
    [
        ({"pruning_confidence": 0.25}, compute_pessimistic_errors),
        ({"ccp_alpha": 0.0095}, compute_entropy_cost),
    ],
)
def test_pruning_minimizes_cost_and_keeps_multiway_splits_intact(rng, params, cost):
    X = rng.integers(0, 4, (300, 4))
    y = np.where(rng.random(300) < 0.2, rng.integers(0, 3, 300), (X[:, 0] + (X[:, 0] > 1) * X[:, 1]) % 3)
    base_params = {"algorithm": "c45", "categorical_features": [0, 1, 2], "random_state": 0}
    full, pruned = (DecisionTreeClassifier(**base_params, **extra).fit(X, y) for extra in ({}, params))
    leaves = pruned.apply(X)
    total_cost = sum(cost(y[leaves == leaf]) for leaf in np.unique(leaves))
    assert_allclose([total_cost, pruned.get_n_leaves()], find_optimal_pruning(full, X, y, cost))
    assert 1 < pruned.get_n_leaves() < full.get_n_leaves()
    assert_allclose(
        pruned.predict_proba(X),
        [np.bincount(y[leaves == leaf], minlength=3) / (leaves == leaf).sum() for leaf in leaves],
    )


def test_pruning_preserves_category_sets(rng):
    X = np.column_stack([rng.integers(0, 100, 4000), rng.integers(0, 6, 4000)])
    y = rng.normal(size=100)[X[:, 0]] + rng.normal(size=6)[X[:, 1]] + rng.normal(0, 0.1, 4000)
    tree = DecisionTreeRegressor(categorical_features=[0, 1], ccp_alpha=0.005, random_state=0).fit(X, y)
    leaves = tree.apply(X)
    assert tree.get_n_leaves() > 8
    assert_allclose(tree.predict(X), pd.Series(y).groupby(leaves).transform("mean"))


@pytest.mark.parametrize(
    ("column", "first_rule"),
    [
        (["b", "a", "d", "c"], None),
        ([1, 2, 4, 5], "x <= 3"),
        ([2**62 + 1, 2**62 + 2, 2**62 + 4, 2**62 + 5], f"x <= {2**62 + 3}"),
        ([-(2**63), 2**62 + 2, 2**62 + 4, 2**62 + 5], f"x <= {2**62 + 3}"),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-04", "2020-01-09"]), "x <= 2020-01-03"),
        ([False, False, True, True], "x = False"),
    ],
)
def test_rules_print_decoded_values(column, first_rule):
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"x": column}), [1.5, 1.5, 7, 7])
    assert f"{first_rule or 'x in {a, b}'}: 1.5 (2 rows)" in tree.rules().splitlines()


def test_rules_mark_missing_branch_and_truncation():
    tree = DecisionTreeRegressor().fit([[1], [np.nan], [5], [6], [7]], [0, 0, 9, 9, 12])
    assert tree.rules(max_depth=1).splitlines() == [
        "x0 <= 3 or missing: 0 (2 rows)",
        "x0 > 3: 10 (3 rows, split further)",
    ]


def test_large_category_set_prints_as_complement():
    tree = DecisionTreeRegressor().fit([[letter] for letter in "abcdefghij"], [0, 1, 1, 0, *[1] * 6])
    assert sorted(tree.rules().splitlines()) == ["x0 in {a, d}: 0 (2 rows)", "x0 not in {a, d}: 1 (8 rows)"]


def test_plot_has_one_literal_text_box_per_node(weather_data):
    X = weather_data[0].rename(columns={"outlook": "$_$"})
    ax = DecisionTreeClassifier(algorithm="id3").fit(X, weather_data[1]).plot(Figure().gca())
    ax.figure.draw_without_rendering()
    assert len({box.get_position() for box in ax.texts}) == 8
    assert sum(box.get_text().startswith("$_$ = ") for box in ax.texts) == 3


def test_oversized_plot_is_rejected(rng):
    tree = DecisionTreeRegressor().fit(rng.random((500, 1)), rng.random(500))
    with pytest.raises(ValueError, match="Lower max_depth"):
        tree.plot(max_depth=None)


def test_release_0_1_0_missing_value_flag_is_migrated(tmp_path):
    tree = DecisionTreeRegressor().fit([[1], [5]], [0, 9])
    tree._saw_gaps = vars(tree).pop("_has_missing_values")
    tanoak.save(tree, tmp_path / "model.tanoak")
    for loaded in tanoak.load(tmp_path / "model.tanoak"), pickle.loads(pickle.dumps(tree)):
        assert loaded.rules().splitlines() == ["x0 <= 3: 0 (1 row)", "x0 > 3: 9 (1 row)"]
