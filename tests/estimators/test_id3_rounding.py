"""ID3 chooses a rounding for continuous features unless `decimals` is given."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score

import tanoak
from tanoak.studies import compare


def create_tree(**params):
    return tanoak.DecisionTreeClassifier(algorithm="id3", random_state=0, **params)


def test_default_rounding_generalizes_on_continuous_features():
    X, y = load_breast_cancer(return_X_y=True)
    trees = create_tree(), create_tree(decimals=15), tanoak.DecisionTreeClassifier(random_state=0)
    rounded, unrounded, cart = (cross_val_score(tree, X, y, cv=3).mean() for tree in trees)
    assert rounded > max(unrounded + 0.05, cart - 0.03)


@pytest.mark.parametrize(("scale", "expected"), [(1e-200, 2e-199), (0.001, 0.02), (0.3, 5), (6, 100)])
def test_step_is_a_round_number_near_a_third_of_the_interquartile_range(scale, expected):
    X = scale * np.arange(101.0)[:, None]
    tree = create_tree().fit(X, np.arange(101) % 7)
    assert tree.rounding_steps_.tolist() == [expected]
    # Each training row is predicted by the leaf that it was counted in.
    leaves, counts = np.unique(tree.apply(X), return_counts=True)
    assert counts.tolist() == tree.tree_.n_node_samples[leaves].tolist()
    assert len(leaves) == round(100 * scale / expected) + 1


def test_only_features_with_over_twenty_values_are_rounded():
    rows = np.arange(210)
    times = pd.date_range("2024-01-01", periods=210, freq="s")
    X = pd.DataFrame({"a": rows % 20, "b": rows % 21, "text": [f"r{row}" for row in rows], "time": times})
    assert create_tree().fit(X, rows % 2).rounding_steps_.tolist() == [0, 5, 0, 5e7]
    assert create_tree(decimals=1).fit(X, rows % 2).rounding_steps_.tolist() == [0.1, 0.1, 0, 0]


def test_steps_ignore_the_target_rows_of_zero_weight_and_the_matrix_format():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)) * (rng.random((400, 3)) < 0.3), rng.integers(2, size=400)
    expected = create_tree().fit(X[:200], y[:200])
    X[200:] *= 1000
    for matrix in X, sparse.csr_array(X):
        tree = create_tree().fit(matrix, y, sample_weight=np.arange(400) < 200)
        np.testing.assert_array_equal(tree.predict_proba(X), expected.predict_proba(X))
    assert create_tree().fit(X[:200], 1 - y[200:]).rounding_steps_.tolist() == tree.rounding_steps_.tolist()


def test_steps_are_saved(tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    tanoak.save(tree := create_tree().fit(X, y), tmp_path / "id3.tanoak")
    np.testing.assert_array_equal(tanoak.load(tmp_path / "id3.tanoak").rounding_steps_, tree.rounding_steps_)


def test_study_does_not_share_rounded_features_with_another_algorithm():
    X, y = load_breast_cancer(return_X_y=True)
    trees = {"c45": create_tree().set_params(algorithm="c45"), "id3": create_tree()}
    together, alone = (compare(models, X, y, cv=2) for models in (trees, {"id3": create_tree()}))
    np.testing.assert_array_equal(together.runs.values[1], alone.runs.values[0])
