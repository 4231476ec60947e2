import numpy as np
from sklearn.datasets import load_wine

import tanoak
from tanoak.analysis import outlier_scores, proximity_map


def test_proximity_map_equals_classical_mds_of_the_dense_matrix(data, compare_leaves):
    centering = np.eye(300) - 1 / 300
    dense = compare_leaves(data.classifier, data.X, data.X).mean(axis=2)
    eigenvalues, eigenvectors = np.linalg.eigh(centering @ dense @ centering)
    expected = eigenvectors[:, :-3:-1] * np.sqrt(eigenvalues[:-3:-1])
    actual = proximity_map(data.classifier, data.X).coordinates
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, atol=1e-6)


def test_mislabeled_row_has_the_highest_outlier_score():
    X, y = load_wine(return_X_y=True)
    y[10] = 2
    model = tanoak.RandomForestClassifier(200, random_state=0).fit(X, y)
    assert outlier_scores(model, X, y).table()["row"][0] == 10


def test_outlier_scores_match_r_on_the_same_proximities(data, compare_leaves, run_r):
    dense = compare_leaves(data.classifier, data.X, data.X).mean(axis=2)
    class_codes = np.unique(data.labels, return_inverse=True)[1]
    code = "p <- as.matrix(m[-301]); cbind(outlier(p, cls = factor(m[[301]])), outlier(p))"
    expected = run_r(code, np.column_stack([dense, class_codes]))
    actual = [outlier_scores(data.classifier, data.X, y).scores for y in (data.labels, None)]
    np.testing.assert_allclose(np.column_stack(actual), expected, rtol=1e-5, atol=1e-9)
