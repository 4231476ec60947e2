import numpy as np
import pytest

import tanoak
from tanoak.analysis import strength_correlation


def test_strength_and_correlation_match_breimans_formulas(data, get_draw_counts):
    model, rows = data.classifier, range(len(data.X))
    y_true = np.searchsorted(model.classes_, data.labels)
    votes = np.column_stack([tree.predict_proba(data.X).argmax(axis=1) for tree in model.estimators_])
    is_oob = get_draw_counts(model) == 0
    fractions = np.array([np.bincount(votes[i, is_oob[i]], minlength=3) / is_oob[i].sum() for i in rows])
    top_incorrect = np.where(np.eye(3)[y_true] == 1, -1, fractions).argmax(axis=1)
    margins = fractions[rows, y_true] - fractions[rows, top_incorrect]
    raw_margins = (votes == y_true[:, None]).astype(float) - (votes == top_incorrect[:, None])
    correlation = margins.var() / np.mean([raw_margins[is_oob[:, k], k].std() for k in range(40)]) ** 2

    result = strength_correlation(model, data.X, data.labels)
    np.testing.assert_allclose(result.margins, margins)
    assert (result.strength, result.correlation) == pytest.approx((margins.mean(), correlation))
    assert result.bound == pytest.approx(correlation * (1 / margins.mean() ** 2 - 1))


def test_bound_exceeds_the_oob_error(data):
    assert strength_correlation(data.classifier, data.X, data.labels).bound > 1 - data.classifier.oob_score_


def test_bound_is_zero_for_a_perfect_classifier():
    X, y = np.arange(40)[:, None] % 2, np.arange(40) % 2
    result = strength_correlation(tanoak.RandomForestClassifier(20, random_state=0).fit(X, y), X, y)
    assert (result.strength, result.bound) == (1, 0)
