"""Behaviour that all analysis functions and estimators share."""

import io
import typing
import warnings
from functools import partial
from inspect import isfunction

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.utils.estimator_checks import check_estimator

import tanoak
from tanoak import analysis
from tanoak.analysis.result import _find_cjk_fonts

OOB_ANALYSES = {
    "oob_curve": analysis.oob_curve,
    "permutation_importance": analysis.permutation_importance,
    "unbiased_importance": analysis.unbiased_importance,
    "strength_correlation": analysis.strength_correlation,
    "oob_proximities": partial(analysis.proximities, kind="oob"),
    "rfgap_neighbors": partial(analysis.nearest_neighbors, kind="rfgap"),
    "prediction_sets": lambda model, X, y, **kwargs: analysis.prediction_sets(model, X, y, X, **kwargs),
}
ALL_ANALYSES = OOB_ANALYSES | {
    "holdout_curve": analysis.holdout_curve,
    "shap_values": lambda model, X, y: analysis.shap_values(model, X),
    "outlier_scores": analysis.outlier_scores,
    "proximity_map": analysis.proximity_map,
    "numeric_dependence": lambda model, X, y: analysis.partial_dependence(model, X, 0),
    "categorical_dependence": lambda model, X, y: analysis.partial_dependence(model, X, 1),
    "two_way_dependence": lambda model, X, y: analysis.partial_dependence(model, X, [0, 1], grid=5),
}


@pytest.mark.parametrize("name", OOB_ANALYSES)
def test_oob_analysis_rejects_data_other_than_the_training_data(data, name):
    with pytest.raises(ValueError, match="not the rows that the model was fitted on"):
        OOB_ANALYSES[name](data.classifier, data.X[::-1], data.labels[::-1])


@pytest.mark.parametrize("name", OOB_ANALYSES)
def test_oob_analysis_rejects_a_forest_without_bootstrap(data, name):
    model = tanoak.ExtraTreesClassifier(2).fit(data.X, data.labels)
    with pytest.raises(ValueError, match="bootstrap=True"):
        OOB_ANALYSES[name](model, data.X, data.labels)


@pytest.mark.parametrize(
    "model",
    [
        tanoak.RandomForestClassifier(algorithm="id3", decimals=0, voting="hard", class_weight="balanced"),
        tanoak.RandomForestClassifier(algorithm="c45", replace=False),
        tanoak.ExtraTreesClassifier(bootstrap=True, min_samples_leaf=3),
    ],
    ids=["id3", "c45", "extra_trees"],
)
def test_oob_results_are_unchanged_by_save_and_load(data, model, tmp_path):
    kwargs = {"sample_weight": np.arange(300) % 5, "groups": np.arange(300) // 3}
    model.set_params(n_estimators=25, oob_score=True, random_state=0).fit(data.X, data.labels, **kwargs)
    tanoak.save(model, tmp_path / "model")
    loaded = tanoak.load(tmp_path / "model").set_params(n_jobs=3)
    for analyze_model in OOB_ANALYSES.values():
        expected = analyze_model(model, data.X, data.labels, **kwargs).to_frame()
        actual = analyze_model(loaded, data.X, data.labels, **kwargs).to_frame()
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    curve = analysis.oob_curve(loaded, data.X, data.labels, **kwargs)
    assert curve.error[-1] == pytest.approx(1 - model.oob_score_)


@pytest.fixture(scope="module", params=ALL_ANALYSES)
def result(request, data):
    """A result whose feature names and labels contain mathtext, HTML and CJK characters."""
    prefix = r"_$\oops$<b>" + ("煤" if _find_cjk_fonts() else "")
    X = data.X.rename(columns=lambda name: prefix + name).replace({"大连": prefix})
    y = np.char.add(prefix, data.labels)
    return ALL_ANALYSES[request.param](tanoak.RandomForestClassifier(20, random_state=0).fit(X, y), X, y)


def test_dataframe_has_the_columns_of_the_table(result):
    assert result.to_frame("polars").columns == list(result.table())


def test_repr_is_a_truncated_table_under_the_title(result):
    assert repr(result).startswith(result.title)
    assert len(repr(result).splitlines()) < 25


def test_html_escapes_names(result):
    assert "<b>" not in result._repr_html_()


def test_plot_renders_names_literally(result):
    ax = Figure().subplots()
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # A missing glyph warns, and invalid mathtext raises.
        assert result.plot(ax) is ax
        ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert ax.has_data()


def test_object_that_is_not_a_tanoak_model_is_rejected(data):
    with pytest.raises(TypeError, match=r"forest must be a fitted tanoak forest or tree\. Got list"):
        analysis.shap_values([], data.X)


@pytest.mark.parametrize("name", [name for name in analysis.__all__ if isfunction(getattr(analysis, name))])
def test_public_function_declares_a_concrete_return_type(name):
    assert getattr(analysis, name).__annotations__["return"] not in ("Any", typing.Any)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (tanoak.QuantileForestRegressor(20), "predict_interval"),
        (analysis.ForestImputer(5), "transform"),
        (analysis.UnsupervisedForest(n_estimators=20), "predict"),
    ],
    ids=["quantiles", "imputer", "clustering"],
)
def test_estimator_output_is_unchanged_by_save_and_load(data, model, method, tmp_path):
    tanoak.save(model.fit(data.X, data.y), tmp_path / "model")
    loaded = tanoak.load(tmp_path / "model")
    np.testing.assert_array_equal(getattr(loaded, method)(data.X_test), getattr(model, method)(data.X_test))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        tanoak.QuantileForestRegressor(5),
        analysis.ForestImputer(2),
        analysis.UnsupervisedForest(3, n_estimators=10),
    ],
    ids=["quantiles", "imputer", "clustering"],
)
def test_estimator_passes_the_scikit_learn_checks(model):
    reason = "a bootstrap draws weighted rows and repeated rows differently"
    xfails = {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}
    checks = check_estimator(model, expected_failed_checks=xfails, on_fail=None)
    assert {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"} == {}
