import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

from tanoak._evaluation.metrics import compute_classification_metrics, compute_r2, compute_regression_metrics


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [["a", "b"], ["a", "b", "c", "d"]])
def test_classification_metrics_match_scikit_learn(classes, is_weighted):
    rng = np.random.default_rng(0)
    y_true, weights = rng.choice(classes, 300), rng.random(300) if is_weighted else None
    y_proba = rng.multinomial(6, np.full(len(classes), 1 / len(classes)), 300) / 6
    y_pred = np.array(classes)[y_proba.argmax(axis=1)]
    report = compute_classification_metrics(y_true, y_pred, classes, y_proba, weights)
    for average in ("micro", "macro", None):
        expected = metrics.precision_recall_fscore_support(
            y_true, y_pred, average=average, sample_weight=weights
        )
        entries = [report[average]] if average else report["classes"]
        for name, values in zip(("precision", "recall", "f_score"), expected, strict=False):
            assert [entry[name] for entry in entries] == pytest.approx(np.atleast_1d(values))
    assert np.allclose(report["confusion"], metrics.confusion_matrix(y_true, y_pred, sample_weight=weights))
    y_score = y_proba[:, 1] if len(classes) == 2 else y_proba
    expected_auc = metrics.roc_auc_score(y_true, y_score, multi_class="ovr", sample_weight=weights)
    assert report["auc"] == pytest.approx(expected_auc)
    assert report["log_loss"] == pytest.approx(metrics.log_loss(y_true, y_proba, sample_weight=weights))


def test_an_unknown_true_label_counts_as_an_error():
    report = compute_classification_metrics(np.array(["a", "z"]), np.array(["a", "a"]), ["a", "b"])
    assert (report["accuracy"], report["confusion"]) == (0.5, [[1, 0, 0], [0, 0, 0], [1, 0, 0]])


def test_regression_metrics_match_scikit_learn():
    y_true, y_pred = np.random.default_rng(0).normal(size=(2, 100))
    y_true[:7] = 0
    assert compute_regression_metrics(y_true, y_pred) == pytest.approx(
        {
            "rows": 100,
            "r2": metrics.r2_score(y_true, y_pred),
            "rmse": metrics.root_mean_squared_error(y_true, y_pred),
            "mae": metrics.mean_absolute_error(y_true, y_pred),
            "mape": 100 * metrics.mean_absolute_percentage_error(y_true[7:], y_pred[7:]),
            "zeros_left_out_of_mape": 7,
        }
    )


def test_mape_is_undefined_if_every_target_is_zero():
    assert compute_regression_metrics(np.zeros(7), np.ones(7))["mape"] is None


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_weighted_multi_output_r2_matches_scikit_learn_at_any_scale(scale):
    rng = np.random.default_rng(0)
    (y_true, y_pred), weights = rng.normal(size=(2, 50, 3)), rng.integers(3, size=50)
    expected = metrics.r2_score(y_true, y_pred, sample_weight=weights)
    assert compute_r2(y_true * scale, y_pred * scale, weights) == pytest.approx(expected)


@pytest.mark.parametrize("prediction", [2.0, 3.0])
def test_r2_of_a_constant_target_matches_scikit_learn(prediction):
    y_true, y_pred = np.full(5, 2.0), np.full(5, prediction)
    assert compute_regression_metrics(y_true, y_pred)["r2"] == metrics.r2_score(y_true, y_pred)


def test_r2_of_one_row_is_undefined():
    assert np.isnan(compute_r2(np.ones(1), np.ones(1)))
    assert compute_regression_metrics(np.ones(1), np.ones(1))["r2"] is None


def test_r2_rejects_a_length_mismatch():
    with pytest.raises(ValueError, match=r"y has shape \(3, 1\)"):
        compute_r2(np.arange(3.0), np.ones(1))


def test_metrics_and_splitters_do_not_import_scikit_learn():
    script = (
        "import sys, tanoak._evaluation.oob, tanoak._evaluation.splitters; print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
