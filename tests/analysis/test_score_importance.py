"""Permutation importance by the score of the whole model."""

import numpy as np
import pandas as pd
import pytest
from sklearn import inspection, metrics
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import tanoak
from tanoak import methods
from tanoak.analysis import permutation_importance
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._training_rows import contains_training_rows


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", metrics.make_scorer(metrics.cohen_kappa_score)])
def test_held_out_importance_matches_scikit_learn(data, scoring):
    arguments = data.classifier, data.X_test, data.labels_test
    params = {"scoring": scoring, "n_repeats": 16, "sample_weight": np.arange(60) % 3}
    actual, expected = (
        permutation_importance(*arguments, **params),
        inspection.permutation_importance(*arguments, random_state=0, **params),
    )
    assert (abs(actual.mean - expected.importances_mean) < 5 * actual.std_error).all()
    np.testing.assert_allclose(actual.std_error * 4, expected.importances_std, rtol=0.7)


@pytest.mark.parametrize(
    ("scoring", "labels", "metric"),
    [
        (
            "f1",
            ["no", "yes", "yes"],
            lambda y, forest, X: metrics.f1_score(y, forest.predict(X), pos_label="yes"),
        ),
        (
            "neg_log_loss",
            ["a", "b", "c"],
            lambda y, forest, X: -metrics.log_loss(y, forest.predict_proba(X), labels=forest.classes_),
        ),
        (
            "roc_auc",
            ["a", "b", "c"],
            lambda y, forest, X: metrics.roc_auc_score(
                y[:, None] == ["a", "b"], forest.predict_proba(X)[:, :2]
            ),
        ),
        (
            "neg_mean_absolute_error",
            [1, 5, 20],
            lambda y, forest, X: -metrics.mean_absolute_error(y, forest.predict(X)),
        ),
    ],
)
def test_scorer_name_takes_any_labels_and_rows_that_lack_a_class(scoring, labels, metric):
    X = np.random.default_rng(0).normal(size=(300, 2))
    codes = np.digitize(X.sum(axis=1), [0, 1])
    y = np.array(labels)[codes]
    forest = tanoak.RandomForestClassifier(10, random_state=0).fit(X[:200], y[:200])
    arguments = forest, X[200:][codes[200:] < 2], y[200:][codes[200:] < 2]
    expected = permutation_importance(
        *arguments, scoring=lambda forest, X, y: metric(y, forest, X), n_repeats=1
    )
    np.testing.assert_allclose(
        permutation_importance(*arguments, scoring=scoring, n_repeats=1).mean, expected.mean
    )


def test_callable_scorer_receives_the_users_table_with_a_group_permuted_jointly(data):
    def score_products(estimator, X, y):
        return -abs((X["size"] * X["noise"]).sum() - (data.X_test["size"] * data.X_test["noise"]).sum())

    arguments = data.regressor, data.X_test, data.y_test
    assert permutation_importance(*arguments, scoring=score_products).mean[0] > 0.1
    joint = permutation_importance(*arguments, scoring=score_products, features={"both": ["size", "noise"]})
    assert joint.mean == pytest.approx([0], abs=1e-12)


def test_scorer_on_the_training_rows_scores_the_out_of_bag_predictions(data):
    scores = []

    def record_score(estimator, X, y):
        scores.append(metrics.get_scorer("neg_brier_score")(estimator, X, y))
        return scores[-1]

    result = permutation_importance(data.classifier, data.X, data.labels, scoring=record_score, n_repeats=1)
    assert scores[0] == pytest.approx(
        -metrics.brier_score_loss(data.labels, data.classifier.oob_decision_function_)
    )
    np.testing.assert_allclose(result.mean, scores[0] - np.array(scores[1:]))


def test_column_wise_pipeline_gets_the_per_tree_importance_of_each_columns_features(data):
    columns = ColumnTransformer([("text", OneHotEncoder(), ["town"]), ("size", StandardScaler(), ["size"])])
    pipeline = make_pipeline(columns, clone(data.regressor)).fit(data.X, data.y)
    groups = {"size": [5], "town": range(5)}
    expected = permutation_importance(pipeline[-1], pipeline[0].transform(data.X), data.y, features=groups)
    np.testing.assert_allclose(permutation_importance(pipeline, data.X, data.y).mean, [*expected.mean, 0, 0])


def create_forest(**params):
    return tanoak.RandomForestRegressor(30, random_state=0, **params)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (create_forest(), "OOB"),
        (make_pipeline(PCA(), create_forest()), "OOB"),
        (tanoak.ExtraTreesRegressor(30, random_state=0), "cross-validated"),
        (make_pipeline(TargetEncoder(target_type="continuous"), create_forest()), "cross-validated"),
        (methods.PCAForestRegressor(forest=create_forest(), cv=None), "cross-validated"),
    ],
    ids=["forest", "pca_pipeline", "extra_trees", "target_encoder", "method"],
)
def test_training_rows_give_no_importance_to_noise(model, rows):
    rng = np.random.default_rng(0)
    X, X_new = rng.integers(100, size=(2, 600, 3))
    y = rng.normal(size=600) + (X[:, 0] > 50)
    result = permutation_importance(model.fit(X, y), X, y, scoring="r2", n_repeats=1)
    assert result.measure == f"decrease in {rows} r2 after permutation"
    assert abs(result.mean[1:]).max() < 0.1
    assert "held-out" in permutation_importance(model, X_new, y[::-1], n_repeats=1).measure


@pytest.mark.parametrize("leaf_size", [1, 3, 40])
@pytest.mark.parametrize("row_count", [20, 200, 360, 5000])
def test_new_rows_are_never_taken_for_the_training_rows(leaf_size, row_count):
    X = np.random.default_rng(0).normal(size=(200 + row_count, 2))
    y = X[:, 0] * X[:, 1]
    forest = create_forest(min_samples_leaf=leaf_size).fit(X[:200], y[:200])
    assert "held-out" in permutation_importance(forest, X[200:], y[200:], n_repeats=1).measure


def test_table_that_includes_the_training_rows_is_not_scored_as_held_out(data):
    X, y = pd.concat([data.X_test, data.X]), np.append(data.y_test, data.y)
    with pytest.raises(ValueError, match="not the rows that the model was fitted on"):
        permutation_importance(data.regressor, X, y)


@pytest.mark.filterwarnings("ignore:Categories unseen")
@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(100), slice(300, 900)])
def test_reordered_or_partial_training_rows_are_not_scored_as_held_out(rows):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"code": [f"c{code}" for code in rng.integers(400, size=900)]}), rng.normal(size=900)
    forest = create_forest().fit(X[:600], y[:600])
    with pytest.raises(ValueError, match="X contains training rows"):
        permutation_importance(forest, X[rows], y[rows])
    method = methods.PCAForestRegressor(1, forest=create_forest(), cv=None).fit(X[:600], y[:600])
    assert "cross-validated" in permutation_importance(method, X[rows], y[rows], n_repeats=1).measure


@pytest.mark.parametrize("level_count", [2, 10, 30, 100])
def test_new_rows_that_equal_training_rows_by_chance_are_held_out(level_count):
    X = np.random.default_rng(0).integers(level_count, size=(1000, 2))
    y = X.sum(axis=1) % 2
    forest = tanoak.RandomForestClassifier(10, random_state=0).fit(X[:700], y[:700])
    assert "held-out" in permutation_importance(forest, X[700:], y[700:], n_repeats=1).measure


def test_rows_of_zero_weight_are_held_out(data):
    forest = create_forest().fit(data.X, data.y, sample_weight=np.arange(len(data.y)) % 2)
    assert "held-out" in permutation_importance(forest, data.X[::2], data.y[::2], n_repeats=1).measure


def test_cross_validation_keeps_copies_of_a_row_together():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(80, 2)), (4, 1)), np.tile(rng.normal(size=80), 4)
    order = rng.permutation(320)
    model = tanoak.ExtraTreesRegressor(20, random_state=0).fit(X[order], y[order])
    assert permutation_importance(model, X[order], y[order], scoring="r2").mean.max() < 0.4


def test_training_rows_of_auto_forest_are_recognized(data):
    model = methods.AutoForestRegressor(effort=0.1, random_state=0).fit(data.X[:60], data.y[:60])
    for rows, expected in (slice(30), True), (slice(60, None), False):
        assert (
            contains_training_rows(ExplainedModel(model, data.X[rows]), data.y[rows], None, None) is expected
        )


def test_search_defaults_to_its_own_scorer(data):
    search = GridSearchCV(create_forest(), {"max_depth": [4]}, scoring="neg_mean_absolute_error", cv=2)
    result = permutation_importance(search.fit(data.X, data.y), data.X_test, data.y_test)
    assert result.measure == "decrease in held-out neg_mean_absolute_error after permutation"


def test_importance_without_a_target_is_the_mean_squared_change_of_the_prediction():
    X = np.random.default_rng(0).integers(2, size=(2000, 2))
    result = permutation_importance(create_forest().fit(X, 3.0 * X[:, 0]), X)
    assert result.mean == pytest.approx([9 / 2, 0], abs=0.2)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scoring": "accurate"}, "scoring='accurate' is not the name"),
        ({"scoring": ["r2", "max_error"]}, "name of one scorer"),
        ({"scoring": lambda estimator, X, y: np.nan}, "returned nan"),
        ({"scoring": "r2", "y": None}, "requires y"),
        ({"y": np.zeros(5)}, "X has 60 rows, but y has 5"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"per_row": True}, "per_row=True requires"),
    ],
)
def test_invalid_argument_is_rejected(data, params, message):
    with pytest.raises(ValueError, match=message):
        permutation_importance(data.regressor, data.X_test, **{"y": data.y_test, **params})


@pytest.mark.parametrize(("labels", "message"), [(["top", None], "missing"), ([0, 1], "none of the model's")])
def test_invalid_labels_are_rejected_by_a_named_scorer(data, labels, message):
    with pytest.raises(ValueError, match=message):
        permutation_importance(data.classifier, data.X_test, labels * 30, scoring="neg_log_loss")


@pytest.mark.parametrize(
    "model",
    [tanoak.ExtraTreesRegressor(20, random_state=0), methods.PCAForestRegressor(keep_original=True, cv=None)],
)
def test_training_rows_with_many_rare_categories_are_recognized(model):
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=600)
    X, y = (
        pd.DataFrame({"code": [f"c{code}" for code in codes]}),
        rng.normal(size=100)[codes] + rng.normal(size=600),
    )
    model.fit(X[:400], y[:400])
    assert (
        "cross-validated"
        in permutation_importance(model, X[:400], y[:400], scoring="r2", n_repeats=1).measure
    )
    assert "held-out" in permutation_importance(model, X[400:], y[400:], n_repeats=1).measure


def test_new_rows_with_the_same_labels_as_the_training_rows_are_held_out():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(SelectKBest(k=3), tanoak.RandomForestClassifier(random_state=0)).fit(
        X[::2], y[::2]
    )
    assert "held-out" in permutation_importance(pipeline, X[1::2], y[1::2], n_repeats=1).measure
