"""Pipelines and searches give the same predictions in ONNX Runtime, from the user's own columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from sklearn import ensemble, preprocessing
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

import tanoak
from tanoak import features
from tanoak.analysis import ForestImputer, UnsupervisedForest
from tanoak.export import ExportError, build_onnx_inputs, to_onnx
from tests.export.onnx_checks import assert_same_predictions, list_input_types

pytestmark = pytest.mark.filterwarnings(
    "ignore::tanoak.tables.encoding.UnseenCategoryWarning", "ignore:Found unknown categories"
)
NUMBERS, TEXT = ["load", "count"], ["site", "grade"]


def create_forest():
    return tanoak.RandomForestRegressor(5, random_state=0)


def make_frame(seed, row_count=300):
    """Return mixed columns with missing values, and a target. Each seed has a category of its own."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "load": rng.normal(size=row_count),
            "site": rng.choice(["north", "south", "", "东", f"new{seed}"], row_count),
            "count": rng.integers(20, size=row_count),
            "grade": rng.choice(list("abcde"), row_count, p=[0.4, 0.3, 0.26, 0.02, 0.02]),
            "line": rng.choice([10, 20, 30 + seed], row_count),
            "is_open": rng.random(row_count) < 0.5,
        }
    )
    y = X["load"] + X["count"] / 5 + (X["site"] == "") + 2 * (X["grade"] == "b") + X["line"] / 10
    return X.mask((rng.random(X.shape) < 0.1) & X.columns.isin(["load", "site"])), y


def make_integers(seed):
    """Return a grid, whose unseen values lie on the thresholds between the others."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-seed, 30 + seed, (300, 4)) * [1, 0.1, 7, 1]
    return X, X.sum(axis=1) + rng.normal(size=300)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        preprocessing.MinMaxScaler((-0.3, 0.7), clip=True),
        preprocessing.MaxAbsScaler(clip=True),
        preprocessing.RobustScaler(),
        SimpleImputer(add_indicator=True),
        make_union(MissingIndicator(), "passthrough", "drop"),
        FeatureUnion([("scale", StandardScaler())], transformer_weights={"scale": 0.3}),
        features.OnNumbers(StandardScaler(), ignore=["x1"]),
        make_pipeline(ForestImputer(3, random_state=0), StandardScaler()),
    ],
    ids=repr,
)
def test_elementwise_steps_round_as_scikit_learn_does(step, dtype):
    (X, y), (X_new, _) = make_integers(0), make_integers(3)
    X[::7, 0] = X_new[::7, 0] = np.nan
    model = make_pipeline(step, create_forest()).fit(X.astype(dtype), y)
    session = assert_same_predictions(model, X_new.astype(dtype), dtype=dtype)
    assert list(list_input_types(session)) == ["X"]


@pytest.mark.parametrize(
    "step",
    [
        PCA(3),
        PCA(whiten=True),
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis(solver="eigen", n_components=1),
        SelectKBest(f_regression, k=2),
        SimpleImputer(missing_values=7, strategy="median", add_indicator=True),
        features.OnNumbers(PCA(2), ignore=["x0"]),
        "passthrough",
    ],
    ids=lambda step: type(step).__name__,
)
def test_numeric_steps_match(step):
    X, y = make_integers(0)
    model = make_pipeline(step, tanoak.RandomForestClassifier(5, random_state=0))
    assert_same_predictions(model.fit(X, np.digitize(y, [100, 160])), make_integers(3)[0])


@pytest.mark.parametrize("edges", [[130], [100, 160]])
def test_discriminant_analysis_as_the_predictor_matches(edges):
    X, y = make_integers(0)
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis())
    assert_same_predictions(model.fit(X, np.array(["a", "b", "c"])[np.digitize(y, edges)]), X)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(handle_unknown="ignore", drop="first", sparse_output=False),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=20, drop="if_binary"),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=4),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, encoded_missing_value=-2),
        TargetEncoder(),
        "passthrough",
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "imputer", ["passthrough", SimpleImputer(strategy="most_frequent", add_indicator=True)]
)
def test_column_transformer_with_encoders_matches(encoder, imputer):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (make_pipeline(imputer, encoder), [*TEXT, "line", "is_open"]),
    )
    session = assert_same_predictions(
        make_pipeline(columns, create_forest()).fit(*make_frame(0)), make_frame(1)[0]
    )
    assert list_input_types(session) == {
        name: "string" if name in TEXT else "double" for name in make_frame(0)[0]
    }


@pytest.mark.parametrize(("marker", "other"), [(np.nan, np.nan), (pd.NA, np.nan), (None, "c"), ("", "c")])
def test_none_and_nan_stay_distinct_as_in_scikit_learn(marker, other):
    X = pd.DataFrame({"site": pd.Series(["a", None, other, "b", ""] * 4, dtype=object)})
    imputer = SimpleImputer(missing_values=marker, strategy="constant", fill_value="b")
    model = make_pipeline(imputer, OneHotEncoder(), tanoak.DecisionTreeRegressor()).fit(X, np.arange(20) % 5)
    assert_same_predictions(model, X)


def test_polars_frames_and_multiclass_target_encoding_match():
    (X, y), X_new = make_frame(0), pl.from_pandas(make_frame(1)[0])
    columns = make_column_transformer((TargetEncoder(), TEXT), remainder="passthrough")
    model = make_pipeline(columns, tanoak.RandomForestClassifier(5, random_state=0))
    assert_same_predictions(model.fit(pl.from_pandas(X), np.digitize(y, [4, 6])), X_new)


def test_dropped_columns_are_not_inputs_and_passthrough_text_keeps_its_type():
    columns = ColumnTransformer(
        [
            ("scaled", StandardScaler(), slice("load", "load")),
            ("none", StandardScaler(), make_column_selector("absent")),
            ("kept", "passthrough", ["site"]),
            ("hot", OneHotEncoder(sparse_output=False), [3]),
        ],
        transformer_weights={"scaled": 0.3},
    )
    model = make_pipeline(columns, create_forest()).set_output(transform="pandas").fit(*make_frame(0))
    session = assert_same_predictions(model, make_frame(1)[0][["grade", "site", "load"]])
    assert list_input_types(session) == {"load": "double", "site": "string", "grade": "string"}


def test_dropped_columns_of_an_array_keep_their_positions():
    (X, y), X_new = make_frame(0), make_frame(1)[0].to_numpy()
    model = make_pipeline(make_column_transformer((StandardScaler(), [2, 0])), create_forest())
    assert list(list_input_types(assert_same_predictions(model.fit(X.to_numpy(), y), X_new))) == ["X"]


def test_scaler_after_sparse_output_matches():
    columns = make_column_transformer(
        (OneHotEncoder(), ["grade"]), ("passthrough", ["count"]), sparse_threshold=1
    )
    model = make_pipeline(columns, StandardScaler(with_mean=False), create_forest()).fit(*make_frame(0))
    assert_same_predictions(model, make_frame(1)[0])


def test_unknown_category_raises_in_the_runtime_if_the_encoder_would():
    X, y = make_frame(0)
    model = make_pipeline(make_column_transformer((OneHotEncoder(), TEXT)), create_forest()).fit(X, y)
    session = assert_same_predictions(model, X)
    with pytest.raises(InvalidArgument, match="unknown category in column 'site'"):
        session.run(None, build_onnx_inputs(session, make_frame(1)[0]))


@pytest.mark.parametrize(
    "step",
    [
        features.PrincipalComponents(),
        features.FuzzyCMeans(3, fuzzifier=1.3, random_state=0),
        features.SparseDenoisingAutoencoder((8, 4), activation="tanh", max_epochs=3, random_state=0),
        features.OOBFeatureEliminator(create_forest()),
        features.FeatureClusterSelector(forest=create_forest(), random_state=0),
        features.OnNumbers(make_pipeline(SimpleImputer(), StandardScaler())),
        features.TablePreparer(drop=["count"], categorical=["line"]),
        ForestImputer(3, random_state=0),
        make_pipeline(
            ForestImputer(3, random_state=0),
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), TEXT), remainder="passthrough"),
        ),
        make_pipeline(
            features.TablePreparer(),
            make_column_transformer(
                (
                    make_pipeline(
                        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
                    ),
                    TEXT,
                )
            ),
        ),
        UnsupervisedForest(3, n_estimators=5, random_state=0),
    ],
    ids=lambda step: type(step).__name__,
)
def test_tanoak_transformers_match(step):
    assert_same_predictions(make_pipeline(step, create_forest()).fit(*make_frame(0)), make_frame(1)[0])


def test_forest_imputer_matches_on_times_and_empty_columns():
    def add_columns(X):
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(X["count"], "h")
        return X.assign(time=times.mask(X.index % 5 == 0), empty=np.nan).drop(columns="count")

    X, y = make_frame(0)
    with pytest.warns(UserWarning, match="no observed values"):
        model = make_pipeline(ForestImputer(3, random_state=0), create_forest()).fit(add_columns(X), y)
    assert_same_predictions(model, add_columns(make_frame(1)[0]))


@pytest.mark.parametrize("method", ["median", "continuum", "none"])
@pytest.mark.parametrize("bin_size", [1, 4])
def test_spectrum_normalizer_matches_with_missing_windows(method, bin_size):
    rng = np.random.default_rng(0)
    flux = rng.normal(1, 1, (400, 47)) * rng.uniform(-1, 9, (400, 1))
    flux[rng.random(flux.shape) < 0.1] = flux[::5, :12] = flux[::7, 15:32] = flux[::9, 35:] = flux[3] = np.nan
    model = make_pipeline(features.SpectrumNormalizer(method, bin_size=bin_size), create_forest())
    assert_same_predictions(model.fit(flux[200:], rng.random(200)), flux)


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("row_count", [1, 300])
def test_spike_filter_matches_within_a_batch(time, row_count):
    def add_spikes(X):
        times = pd.Series(X.index * 7 % 100).mask(X.index % 31 == 0)
        return X.assign(load=X["load"] + 50 * (X.index % 13 == 0), time=times)

    X, y = make_frame(0)
    model = make_pipeline(features.SpikeFilter(time=time), create_forest()).fit(add_spikes(X), y)
    assert model[0].find_spikes(add_spikes(X)).sum() > 10
    assert_same_predictions(model, add_spikes(make_frame(1)[0])[:row_count])


def test_search_exports_its_best_estimator():
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(handle_unknown="ignore"), TEXT), remainder="passthrough"),
        create_forest(),
    )
    search = GridSearchCV(pipeline, {"randomforestregressor__max_depth": [1, 6]}, cv=2).fit(*make_frame(0))
    assert_same_predictions(search, make_frame(1)[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(preprocessing.PowerTransformer(), create_forest()), "PowerTransformer step"),
        (make_pipeline(preprocessing.FunctionTransformer(np.exp), create_forest()), "func=exp"),
        (make_pipeline(StandardScaler(), ensemble.RandomForestRegressor(2)), "from_sklearn"),
        (make_pipeline(StandardScaler()), "Cannot export StandardScaler"),
        (GridSearchCV(create_forest(), {"max_depth": [1]}, cv=2, refit=False), "refit=False"),
    ],
)
def test_unsupported_step_is_rejected_by_name(model, message):
    X, y = make_integers(0)
    with pytest.raises(ExportError, match=message):
        to_onnx(model.fit(X / 100, y))


def test_unfitted_search_is_rejected():
    with pytest.raises(ValueError, match="not fitted"):
        to_onnx(GridSearchCV(create_forest(), {"max_depth": [1]}))
