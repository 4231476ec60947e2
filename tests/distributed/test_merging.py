import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.distributed import merge

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.random(200), "site": RNG.choice(list("pqr"), 200)})
Y = RNG.choice(["no", "yes", "maybe"], 200)


def test_merged_forest_averages_all_trees_after_saving_and_loading(tmp_path):
    first = tanoak.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X[:100], Y[:100])
    second = tanoak.ExtraTreesClassifier(10, random_state=1).fit(X[100:], Y[100:])
    tanoak.save(merge([first, second]), tmp_path / "merged.tanoak")
    merged = tanoak.load(tmp_path / "merged.tanoak")
    expected = 0.75 * first.predict_proba(X) + 0.25 * second.predict_proba(X)
    np.testing.assert_allclose(merged.predict_proba(X), expected)
    assert (merged.n_estimators, len(merged), len(first)) == (40, 40, 30)
    assert not hasattr(merged, "oob_score_")


@pytest.mark.parametrize(
    ("table", "y", "params", "message"),
    [
        (X[["site", "a"]], Y, {}, "columns differ"),
        (X.replace("r", "s"), Y, {}, "'site' differs in categories"),
        (X, Y == "no", {}, "classes or output counts differ"),
        (X, Y, {"criterion": "entropy"}, "criteria differ"),
        (X, Y, {"voting": "hard"}, "voting='hard'"),
    ],
)
def test_incompatible_forests_are_rejected_with_the_reason(table, y, params, message):
    first = tanoak.RandomForestClassifier(1).fit(X, Y)
    with pytest.raises(ValueError, match=message):
        merge([first, tanoak.RandomForestClassifier(1, **params).fit(table, y)])


@pytest.mark.parametrize("params", [{}, {"max_depth": 1, "max_features": None}])
@pytest.mark.parametrize("tree_count", [3, 20])
def test_forests_with_the_same_seed_and_rows_are_rejected(params, tree_count):
    forests = [
        tanoak.RandomForestClassifier(count, random_state=seed, **params).fit(X, Y)
        for count, seed in [(10, 1), (10, 0), (tree_count, 0)]
    ]
    with pytest.raises(ValueError, match=r"forests\[2\] has copies of .* forests\[1\].*random_state"):
        merge(forests)


def test_forests_with_the_same_seed_and_other_rows_are_merged():
    forests = [tanoak.RandomForestClassifier(5, random_state=0).fit(X[i::2], Y[i::2]) for i in range(2)]
    assert len(merge(forests)) == 10


def test_small_trees_that_are_equal_by_chance_are_merged():
    forests = [
        tanoak.RandomForestClassifier(50, random_state=i).fit([[0], [1], [2]], [0, 1, 1]) for i in range(2)
    ]
    assert len(merge(forests)) == 100
