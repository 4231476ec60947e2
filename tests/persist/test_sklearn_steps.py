"""scikit-learn's column transformers, encoders and searches in a model file."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import randint
from sklearn import model_selection, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

import tanoak
from tanoak.persist import ModelFileError

ROWS = np.arange(60)
X = pd.DataFrame(
    {
        "amount": np.where(ROWS % 11, np.sin(ROWS), np.nan),
        "count": ROWS % 7,
        "city": np.array(["Oslo", "Lima", None, "Oslo", "Pune"])[ROWS % 5],
        "grade": pd.Categorical(np.array(["low", "high", "low"])[ROWS % 3]),
    }
)
Y = (ROWS % 5 < 2) ^ (ROWS % 7 == 0)
FOREST = tanoak.RandomForestClassifier(3, random_state=0, n_jobs=1)


def reload_model(model):
    tanoak.save(model, buffer := io.BytesIO())
    return tanoak.load(io.BytesIO(buffer.getvalue()))


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(drop="if_binary", sparse_output=False, dtype=np.float32),
        OneHotEncoder(drop="first", max_categories=3, handle_unknown="infrequent_if_exist", dtype=int),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, min_frequency=15),
        TargetEncoder(cv=KFold(3, shuffle=True, random_state=0)),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
@pytest.mark.parametrize(
    "columns", [["city", "grade"], slice(2, 4), X.columns[2:], make_column_selector(dtype_exclude=np.number)]
)
def test_a_column_transformer_predicts_and_refits_as_before(encoder, columns):
    imputer = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.RobustScaler())
    transformer = make_column_transformer((encoder, columns), (imputer, [0]), remainder="passthrough")
    model = clone(make_pipeline(transformer, FOREST)).fit(X, Y)
    loaded = reload_model(model)
    np.testing.assert_array_equal(loaded[0].get_feature_names_out(), model[0].get_feature_names_out())
    for restored in loaded, clone(loaded).fit(X, Y):
        np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_dataframe_output_and_missing_timestamps_are_preserved():
    table = pd.DataFrame(
        {"time": np.array([pd.Timestamp(0), pd.Timestamp(1)] * 2, object), "text": list("abab")}
    )
    transformer = make_column_transformer((OrdinalEncoder(), ["time", "text"])).set_output(transform="pandas")
    pd.testing.assert_frame_equal(
        reload_model(transformer.fit(table)).transform(table), transformer.transform(table)
    )
    imputer = SimpleImputer(missing_values=pd.NA).fit(X[["amount"]].convert_dtypes())
    assert reload_model(imputer).missing_values is pd.NA


def test_a_function_is_rejected_by_its_attribute_path():
    model = make_pipeline(preprocessing.FunctionTransformer(np.abs), FOREST).fit(X[["count"]], Y)
    with pytest.raises(ModelFileError, match=r"model\.steps\.func"):
        reload_model(model)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("_n_features_outs", [1]),
        ("_default_to_infrequent_mappings", [np.array([0, 1, 2, 99])]),
        ("_infrequent_indices", [np.array([99])]),
    ],
)
def test_a_one_hot_encoder_with_an_invalid_index_is_rejected(attribute, value):
    encoder = OneHotEncoder(max_categories=3).fit(X[["city"]])
    setattr(encoder, attribute, value)
    with pytest.raises(ModelFileError, match="out of range"):
        reload_model(encoder)


@pytest.mark.parametrize(
    "options",
    [
        {"cv": 2},
        {"cv": model_selection.TimeSeriesSplit(2), "scoring": "neg_log_loss"},
        {
            "cv": model_selection.ShuffleSplit(2, random_state=0),
            "scoring": ["f1", "roc_auc"],
            "refit": "roc_auc",
        },
        {"cv": 2, "scoring": {"area": "roc_auc"}, "refit": "area"},
    ],
)
def test_a_search_predicts_scores_and_refits_as_before(options):
    grid = [{"max_depth": [1, None]}, {"max_features": np.array([0.5, 1.0])}]
    search = GridSearchCV(FOREST, grid, **options).fit(X, Y)
    loaded = reload_model(search)
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.cv_results_), pd.DataFrame(search.cv_results_))
    for restored in loaded, clone(loaded).fit(X, Y):
        np.testing.assert_array_equal(restored.predict_proba(X), search.predict_proba(X))
        assert (restored.score(X, Y), restored.best_params_) == (search.score(X, Y), search.best_params_)


@pytest.mark.parametrize("name", ["RandomizedSearchCV", "HalvingRandomSearchCV"])
def test_code_and_row_indices_of_a_search_become_placeholders(name):
    options = {"n_iter": 2} if name == "RandomizedSearchCV" else {"n_candidates": 2, "min_resources": 60}
    cv = list(KFold(2).split(X))
    search = getattr(model_selection, name)(
        FOREST, {"max_depth": randint(1, 4)}, scoring=make_scorer(f1_score), cv=cv, random_state=0, **options
    ).fit(X, Y)
    loaded = reload_model(reload_model(search))
    np.testing.assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))
    assert loaded.cv == "<not saved: list>"
    with pytest.raises(ValueError, match="No score function"):
        loaded.score(X, Y)
    with pytest.raises(ValueError, match="not saved"):
        loaded.fit(X, Y)


def test_only_the_best_candidate_of_a_search_must_be_storable():
    pipeline = make_pipeline(preprocessing.FunctionTransformer(np.zeros_like), FOREST)
    grid = {"functiontransformer": [pipeline[0], preprocessing.MinMaxScaler()]}
    features, y = X[["count"]], X["count"] > 3
    search = GridSearchCV(pipeline, grid, cv=2).fit(features, y)
    np.testing.assert_array_equal(reload_model(search).predict(features), search.predict(features))


def test_a_search_without_refit_is_rejected():
    with pytest.raises(ModelFileError, match="refit=True"):
        reload_model(GridSearchCV(FOREST, {"max_depth": [1]}, cv=2, refit=False).fit(X, Y))


def test_the_stored_search_predicts_as_recorded():
    """The fixture is a search over a pipeline with each supported encoder, fitted on `X` and `Y`."""
    search = tanoak.load(Path(__file__).parent / "fixtures" / "unreleased" / "sklearn-search.tanoak")
    np.testing.assert_allclose(
        search.predict_proba(X[:3])[:, 1], [0.7262952101661778, 0.6666666666666666, 0.05555555555555555]
    )


def test_the_stored_splitters_generate_folds():
    """The fixture's grid lists an unfitted search for each splitter."""
    search = tanoak.load(Path(__file__).parent / "fixtures" / "unreleased" / "sklearn-splitters.tanoak")
    splitters = [candidate.cv for candidate in search.param_grid["f"][1:]]
    assert [splitter.get_n_splits() for splitter in splitters] == [2] * 5
    assert [len(test) for _, test in splitters[-1].split(X)] == [20, 20]
