"""SHAP values and partial dependence of methods, pipelines, searches and forest families."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import inspection
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

import tanoak
from tanoak import analysis, features, methods
from tanoak.analysis._division import AffineTrace, divide_by_rescaling
from tanoak.estimators.causal import CausalForest
from tanoak.estimators.isolation import IsolationForest
from tanoak.estimators.survival import RandomSurvivalForest, make_survival_target
from tests.analysis.shapley_oracle import compute_interactions, create_path_game

NUMBERS = ["size", "age", "noise"]


def create_regressor(**params):
    return tanoak.RandomForestRegressor(20, min_samples_leaf=2, random_state=0, **params)


def create_classifier(**params):
    return tanoak.RandomForestClassifier(20, random_state=0, **params)


def encode_columns(encoder, *numeric_steps, **params):
    numeric = make_pipeline(SimpleImputer(add_indicator=True), *numeric_steps)
    return ColumnTransformer([("text", encoder, ["town"]), ("numbers", numeric, NUMBERS)], **params)


MODELS = {
    "calibrated": lambda: create_classifier(calibrate=True),
    "auto_regressor": lambda: methods.AutoForestRegressor(effort=0.1, random_state=0),
    "auto_classifier": lambda: methods.AutoForestClassifier(effort=0.1, random_state=0),
    "pca": lambda: methods.PCAForestRegressor(forest=create_regressor(), cv=None),
    "published_pca": lambda: methods.PCAForestClassifier.as_published(forest=create_classifier(), cv=None),
    "autoencoder": lambda: methods.AutoencoderForestClassifier(
        features.SparseDenoisingAutoencoder((12, 6), random_state=0), forest=create_classifier(), cv=None
    ),
    "elimination": lambda: methods.EliminationForestRegressor(
        features.OOBFeatureEliminator(create_regressor()), forest=create_regressor(), cv=None
    ),
    "feature_clusters": lambda: methods.FeatureClusterForestClassifier(
        forest=create_classifier(), cv=None, random_state=0
    ),
    "one_hot": lambda: make_pipeline(encode_columns(OneHotEncoder(), StandardScaler()), create_regressor()),
    "sparse_one_hot": lambda: make_pipeline(
        encode_columns(OneHotEncoder(drop="first"), sparse_threshold=1), create_classifier()
    ),
    "target_encoder": lambda: make_pipeline(encode_columns(TargetEncoder()), create_classifier()),
    "weighted_pca_branch": lambda: make_pipeline(
        encode_columns(OrdinalEncoder(), PCA(whiten=True), transformer_weights={"numbers": 3}),
        StandardScaler(),
        create_regressor(),
    ),
    "passthrough_text": lambda: make_pipeline(
        ColumnTransformer([("pca", PCA(), ["size", "noise"])], remainder="passthrough").set_output(
            transform="pandas"
        ),
        create_regressor(),
    ),
    "union": lambda: make_pipeline(
        encode_columns(OneHotEncoder()),
        FeatureUnion([("lda", LinearDiscriminantAnalysis()), ("all", "passthrough"), ("none", "drop")]),
        create_classifier(),
    ),
    "on_numbers": lambda: make_pipeline(
        features.TablePreparer(),
        features.OnNumbers(SimpleImputer()),
        "passthrough",
        features.OnNumbers(PCA(2)),
        create_regressor(),
    ),
    "search": lambda: GridSearchCV(
        make_pipeline(encode_columns(OneHotEncoder()), create_classifier()),
        {"randomforestclassifier__max_depth": [1, 6]},
        cv=2,
    ),
    "inner_search": lambda: make_pipeline(
        features.PrincipalComponents(), GridSearchCV(create_regressor(), {"max_depth": [6]}, cv=2)
    ),
    "fuzzy": lambda: make_pipeline(features.FuzzyCMeans(6, random_state=0), create_regressor()),
}


def predict_outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.fixture(scope="module", params=MODELS)
def model(request, data):
    estimator = MODELS[request.param]()
    return estimator.fit(data.X, data.labels if is_classifier(estimator) else data.y)


def test_shap_values_are_in_the_users_columns_and_sum_to_the_prediction(model, data):
    result = analysis.shap_values(model, data.X_test[:24])
    assert result.names == list(data.X.columns)
    assert result.data.shape == (24, 4)
    expected = predict_outputs(model, data.X_test[:24])
    np.testing.assert_allclose(result.base + result.values.sum(axis=1), expected, atol=1e-9)
    assert result.mean_absolute[0] > result.mean_absolute[3]


def test_base_value_is_the_mean_prediction_of_the_background(model, data):
    X, background = data.X_test[:3], data.X[:10]
    result = analysis.shap_values(model, X, background=background)
    np.testing.assert_allclose(result.base, predict_outputs(model, background).mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(result.base + result.values.sum(axis=1), predict_outputs(model, X), atol=1e-9)


def test_values_of_a_row_do_not_depend_on_the_other_rows(model, data):
    batch = analysis.shap_values(model, data.X_test[:5])
    if batch.estimator == "sampled":
        with pytest.raises(ValueError, match=r"X has one row\. Pass rows of the training data as background"):
            analysis.shap_values(model, data.X_test[4:5])
    else:
        np.testing.assert_allclose(
            analysis.shap_values(model, data.X_test[4:5]).values[0], batch.values[4], atol=1e-6
        )


@pytest.mark.parametrize(
    ("column", "grid"), [("size", 3), ("size", [0.123, 9]), ("town", 5), ("town", ["Cork"])]
)
def test_partial_dependence_is_the_mean_prediction_with_the_column_set(model, data, column, grid):
    result = analysis.partial_dependence(model, data.X_test, column, grid=grid)
    expected = [
        predict_outputs(model, data.X_test.assign(**{column: value})).mean(axis=0) for value in result.grid
    ]
    np.testing.assert_allclose(result.average, expected, atol=1e-9)


def test_held_out_importance_is_in_the_users_columns(model, data):
    y = data.labels_test if is_classifier(model) else data.y_test
    result = analysis.permutation_importance(model, data.X_test, y, n_repeats=2)
    assert result.names == list(data.X.columns)
    assert "held-out" in result.measure
    assert result.mean[0] > result.mean[3]


def test_indicators_of_a_one_hot_encoding_are_one_exact_player(data):
    pipeline = MODELS["one_hot"]().fit(data.X, data.y)
    # The outputs are five towns, the three numbers and the missing indicator of "age".
    game = create_path_game(
        pipeline[-1].forest_, pipeline[0].transform(data.X_test)[0], [1] * 5 + [0, 2, 3, 2]
    )
    expected = compute_interactions(game, 4)[:, :, 0]
    result = analysis.shap_interaction_values(pipeline, data.X_test[:1])
    assert result.estimator == "exact"
    np.testing.assert_allclose(result.values[0], expected, atol=1e-10)
    np.testing.assert_allclose(
        analysis.shap_values(pipeline, data.X_test[:1]).values[0], expected.sum(axis=1)
    )


def compute_interventional_values(model, X, background):
    """Evaluate the definition of SHAP values on the whole model."""

    n_columns = X.shape[1]
    masks = np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1
    rows = np.where(masks[:, None], X[:, None, None], background).reshape(-1, n_columns)
    payoffs = predict_outputs(model, rows).reshape(len(X), len(masks), len(background), -1).mean(axis=2)
    games = [lambda coalition, row=row: row[sum(1 << column for column in coalition)] for row in payoffs]
    return np.array([compute_interactions(game, n_columns).sum(axis=1) for game in games])


@pytest.mark.parametrize(
    "estimator",
    [
        methods.PCAForestRegressor(forest=create_regressor(max_features=2), cv=None),
        make_pipeline(PCA(), create_regressor(max_features=2)),
        methods.AutoForestRegressor(effort=0.1, random_state=0),
        create_classifier(calibrate=True, min_samples_leaf=3),
        make_pipeline(FunctionTransformer(lambda X: X[:, :3] + X[:, 1:]), create_regressor()),
    ],
    ids=["pca_forest", "pca_pipeline", "auto", "calibrated", "unknown_step"],
)
def test_estimated_values_are_close_to_the_definition(estimator):
    X = np.random.default_rng(0).normal(size=(500, 4))
    y = 2 * X[:, 0] + 2 * X[:, 1] ** 2
    estimator.fit(X, np.digitize(y, [0, 3]) if is_classifier(estimator) else y)
    expected = compute_interventional_values(estimator, X[:12], X[400:])
    actual = np.atleast_3d(analysis.shap_values(estimator, X[:32]).values)[:12]
    assert np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)


def test_rescale_rule_is_exact_for_a_linear_model():
    rng = np.random.default_rng(0)
    X, weights, slopes = rng.normal(size=(6, 9)), rng.normal(size=(9, 4)), rng.normal(size=(4, 1))
    trace = AffineTrace(X, weights, X @ weights, lambda rows, outputs: outputs @ slopes)
    actual = divide_by_rescaling(trace, np.zeros(9), (X @ weights)[:, :, None] * slopes)
    np.testing.assert_allclose(actual, X[:, :, None] * (weights @ slopes))


@pytest.mark.parametrize(
    "estimator",
    [
        methods.PCAForestClassifier(0.5, forest=create_classifier(), cv=None),
        make_pipeline(features.SpectrumNormalizer(bin_size=7), create_classifier()),
    ],
    ids=["pca", "bins"],
)
def test_spectral_line_gets_the_largest_values_in_a_wide_table(estimator):
    rng = np.random.default_rng(0)
    X, y = 10 + rng.normal(size=(200, 150)), rng.integers(2, size=200)
    X[:, 70:77] -= 2 * y[:, None]
    rows = np.vstack([X[:20], np.full(150, np.nan)])
    result = analysis.shap_values(estimator.fit(X, y), rows)
    np.testing.assert_allclose(
        result.base + result.values.sum(axis=1), estimator.predict_proba(rows), atol=1e-9
    )
    assert set(np.argsort(-result.mean_absolute)[:7]) == set(range(70, 77))


def test_calibration_keeps_the_base_value_and_an_unused_column_at_zero(data):
    X = data.X.assign(noise=1.0)
    plain, calibrated = (
        analysis.shap_values(create_classifier(calibrate=calibrate).fit(X, data.labels), X[:5])
        for calibrate in (False, True)
    )
    np.testing.assert_allclose(calibrated.base, plain.base)
    assert not calibrated.values[:, 3].any()


def test_interactions_of_a_calibrated_forest_sum_to_the_prediction(data):
    forest = create_classifier(calibrate=True).fit(data.X, data.labels)
    result = analysis.shap_interaction_values(forest, data.X_test[:4])
    np.testing.assert_allclose(
        result.base + result.values.sum(axis=(1, 2)), forest.predict_proba(data.X_test[:4])
    )


@pytest.mark.parametrize("name", ["pca", "fuzzy"])
def test_interactions_through_a_step_that_mixes_columns_are_refused(data, name):
    with pytest.raises(ValueError, match="transform each column separately"):
        analysis.shap_interaction_values(MODELS[name]().fit(data.X, data.y), data.X_test)


def test_logistic_members_of_auto_forest_sum_to_the_prediction(data):
    model = MODELS["auto_classifier"]().fit(data.X[:80], data.labels[:80] == "top")
    model.members_ = [(weight, replace(member, link="logistic")) for weight, member in model.members_]
    result = analysis.shap_values(model, data.X_test[:9])
    np.testing.assert_allclose(result.base + result.values.sum(axis=1), model.predict_proba(data.X_test[:9]))


@pytest.fixture(scope="module")
def readings():
    """Rows with an identifier and a timestamp, whose target depends on the hour."""
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(rng.permutation(24 * 90)[:300], "h")
    X = pd.DataFrame(
        {"tag": [f"row{index}" for index in range(300)], "when": times, "load": rng.normal(size=300)}
    )
    return X, 5 * (times.hour < 12) + X["load"].to_numpy()


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("auto", pd.DataFrame),
        *[("preparer", convert) for convert in (pd.DataFrame, pl.from_pandas, pa.Table.from_pandas)],
    ],
)
def test_date_parts_belong_to_their_timestamp_and_an_identifier_has_no_effect(readings, name, convert):
    frame, y = readings
    model = (
        MODELS["auto_regressor"]()
        if name == "auto"
        else make_pipeline(features.TablePreparer(), create_regressor())
    )
    model.fit(convert(frame[:250]), y[:250])
    X = convert(frame[250:].reset_index(drop=True))
    shap, importance = (
        analysis.shap_values(model, X),
        analysis.permutation_importance(model, X, y[250:], n_repeats=2),
    )
    assert shap.names == importance.names == ["tag", "when", "load"]
    np.testing.assert_allclose(shap.base + shap.values.sum(axis=1), model.predict(X))
    for values in shap.mean_absolute, importance.mean:
        assert values[1] > values[2] > values[0] == 0
    # Tokyo is nine hours ahead of UTC.
    grid = [np.datetime64("2024-02-01T20:30"), np.datetime64("2024-02-01T08:30")]
    morning, evening = analysis.partial_dependence(model, X, "when", grid=grid).average
    assert morning - evening == pytest.approx(5, abs=1.5)


def test_columns_are_matched_by_name_and_a_dropped_one_may_be_absent(data):
    text = data.X["town"] + " city"
    columns = ColumnTransformer([("words", CountVectorizer(), "town"), ("pca", PCA(), ["size", "noise"])])
    pipeline = make_pipeline(columns, create_regressor()).fit(data.X.assign(town=text), data.y)
    X = data.X.assign(town=text)[:5]
    full, reduced = (analysis.shap_values(pipeline, table) for table in (X, X[["noise", "town", "size"]]))
    assert (full.estimator, reduced.names) == ("propagated", ["size", "town", "noise"])
    assert not full.values[:, 2].any()
    np.testing.assert_allclose(reduced.values, full.values[:, [0, 1, 3]])
    with pytest.raises(ValueError, match="X has no column 'size'"):
        analysis.shap_values(pipeline, X.drop(columns="size"))


def test_sparse_pipeline_matches_scikit_learn():
    X = sparse.random_array((80, 5), density=0.5, rng=0).tocsc()
    pipeline = make_pipeline(MaxAbsScaler(), create_regressor()).fit(X, X[:, [1]].toarray().ravel())
    shap = analysis.shap_values(pipeline, X)
    np.testing.assert_allclose(shap.base + shap.values.sum(axis=1), pipeline.predict(X), atol=1e-12)
    result = analysis.partial_dependence(pipeline, X, [1, 3], grid=3)
    expected = inspection.partial_dependence(
        pipeline, X.toarray(), [1, 3], custom_values=dict(zip([1, 3], result.grids, strict=True))
    )
    np.testing.assert_allclose(result.average, expected["average"][0])


def test_sampled_values_are_exact_for_a_linear_model():
    X = np.random.default_rng(0).normal(size=(40, 3))
    result = analysis.shap_values(LinearRegression().fit(X, X @ [1, 2, 0]), X[:1], background=X)
    np.testing.assert_allclose(result.values, (X[:1] - X.mean(axis=0)) * [1, 2, 0], atol=1e-12)


def test_spike_filter_sees_the_rows_in_their_order():
    X = np.column_stack([np.linspace(0, 50, 200), np.random.default_rng(0).normal(size=200)])
    y = X[:, 0].copy()
    X[150, 0] = -100
    pipeline = make_pipeline(features.SpikeFilter(), create_regressor()).fit(X, y)
    shap = analysis.shap_values(pipeline, X)
    np.testing.assert_allclose(shap.base + shap.values.sum(axis=1), pipeline.predict(X))
    np.testing.assert_allclose(
        analysis.partial_dependence(pipeline, X, 0, grid=[5, 45]).average, [5, 45], atol=1
    )


def fit_family(name, X):
    """Return a forest whose output depends on "size", the output, and the target for importance."""
    rng, size = np.random.default_rng(0), X["size"].to_numpy()
    if name == "isolation":
        return (forest := IsolationForest(random_state=0).fit(X)), forest.score_samples, None
    if name == "survival":
        y = make_survival_target(rng.random(len(X)) < 0.8, rng.exponential(np.exp(2 * size)))
        return (forest := RandomSurvivalForest(20, random_state=0).fit(X, y)), forest.predict, y
    treatment = rng.integers(2, size=len(X))
    y = np.column_stack([treatment, 3 * treatment * size + rng.normal(size=len(X))])
    return (forest := CausalForest(40, random_state=0).fit(X, *y.T)), forest.predict, y


@pytest.mark.parametrize(
    ("name", "output"), [("isolation", "score"), ("survival", "risk"), ("causal", "effect")]
)
def test_forest_family_is_explained_by_the_same_functions(data, name, output):
    forest, predict, y = fit_family(name, data.X)
    X = data.X_test.assign(size=data.X_test["size"] * 3)
    shap = analysis.shap_values(forest, X)
    assert shap.output_names == [output]
    np.testing.assert_allclose(shap.base + shap.values.sum(axis=1), predict(X), atol=1e-9)
    curve = analysis.partial_dependence(forest, X, "size", grid=[0, 2])
    np.testing.assert_allclose(curve.average, [predict(X.assign(size=value)).mean() for value in (0, 2)])
    assert analysis.permutation_importance(forest, X).mean.argmax() == 0
    if y is not None:
        importance = analysis.permutation_importance(forest, data.X, y)
        assert (importance.mean.argmax(), "OOB" in importance.measure) == (0, True)


def test_search_without_a_refitted_model_is_rejected(data):
    search = GridSearchCV(create_regressor(), {"max_depth": [1]}, cv=2, refit=False).fit(data.X, data.y)
    with pytest.raises(TypeError, match="refit=True"):
        analysis.shap_values(search, data.X)


def test_outlier_in_a_column_does_not_inflate_its_values():
    X = np.random.default_rng(0).normal(size=(400, 3))
    X[0, 2] = 1000
    autoencoder = features.SparseDenoisingAutoencoder(8, random_state=0)
    model = methods.AutoencoderForestRegressor(
        autoencoder, keep_original=False, forest=create_regressor(), cv=None
    )
    values = analysis.shap_values(model.fit(X, X[:, 0]), X[1:30]).mean_absolute
    assert values[2] < 0.05 * values[0]
