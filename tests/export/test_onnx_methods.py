"""AutoForest and the published methods give the same predictions in ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak import methods
from tanoak.features import SparseDenoisingAutoencoder
from tanoak.methods.auto.members import Member
from tanoak.methods.auto.projections import fit_kernel_ridge, fit_rotation
from tests.export.onnx_checks import assert_same_predictions, list_input_types

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")
#: NumPy and ONNX Runtime round a float32 cosine differently.
TREND_TOLERANCE = 1e-6


def make_frame(seed, class_count=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(240, 5)), columns=list("abcde"))
    X["site"] = rng.choice(["north", "south", "east", f"new{seed}"], len(X))
    y = 2 * X["a"] - X["b"] + X["c"] ** 2 + (X["site"] == "east") + rng.normal(size=len(X)) / 3
    labels = pd.qcut(y, class_count, list("zyx")[:class_count]).astype(str) if class_count else y
    return X.mask(rng.random(X.shape) < 0.05), labels


@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("prefix", ["PCA", "Autoencoder", "FeatureCluster", "Elimination"])
def test_published_method_matches(prefix, class_count):
    suffix = "Classifier" if class_count else "Regressor"
    forest = getattr(tanoak, f"RandomForest{suffix}")(25)
    model = getattr(methods, f"{prefix}Forest{suffix}")(forest=forest, cv=None, random_state=0)
    session = assert_same_predictions(model.fit(*make_frame(0, class_count)), make_frame(1)[0])
    assert list(list_input_types(session)) == [*"abcde", "site"]


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_saturated_autoencoder_codes_take_the_same_branches(activation):
    autoencoder = SparseDenoisingAutoencoder(activation=activation, learning_rate=0.3, sparsity_weight=0)
    model = methods.AutoencoderForestRegressor(autoencoder, keep_original=False, cv=None, random_state=0)
    assert_same_predictions(model.fit(*make_frame(0)), make_frame(1)[0])


def test_method_keeps_the_column_of_a_class_with_zero_weight():
    X, y = make_frame(0, 3)
    forest = tanoak.RandomForestClassifier(30, calibrate=True)
    model = methods.PCAForestClassifier(forest=forest, cv=None, random_state=0)
    assert_same_predictions(model.fit(X, y, sample_weight=1.0 * (y != "y")), X)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_auto_forest_matches_from_the_users_columns(class_count):
    def add_columns(X):
        times = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(len(X)) * 7919 % 9001, "h")
        return X.assign(row_id=np.arange(len(X)), time=times)

    X, y = make_frame(0, class_count)
    model_class = methods.AutoForestClassifier if class_count else methods.AutoForestRegressor
    model = model_class(effort=0.2, random_state=0).fit(add_columns(X), y)
    session = assert_same_predictions(model, add_columns(make_frame(1)[0]), TREND_TOLERANCE)
    assert list(list_input_types(session)) == [*"abcde", "site", "time"]


def test_rotation_of_discrete_columns_takes_the_same_branches():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.integers(4, size=(60, 3)), 3, axis=1) * rng.uniform(1, 2, 9)
    model = methods.AutoForestRegressor(effort=0.1, random_state=0).fit(X, X[:, 0])
    scaled, members = model.scaler_.view.transform_rows(X), []
    for _ in range(4):
        # A block of proportional columns has an axis whose values are rounding errors.
        rotation = fit_rotation(scaled, rng)
        features = np.hstack([X, rotation.project_rows(scaled)])
        forest = tanoak.RandomForestRegressor(5, max_features=1, random_state=0).fit(features, rng.random(60))
        members.append((0.25, Member((forest.forest_,), projection=rotation)))
    model.members_ = members
    assert_same_predictions(model, X)


@pytest.mark.parametrize("link", ["identity", "logistic"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_every_part_of_a_blend_member_matches(class_count, link):
    rng = np.random.default_rng(0)
    X, y = make_frame(0, class_count)
    X = X.drop(columns="site").to_numpy()
    model = methods.AutoForestClassifier(effort=0.1, random_state=0).fit(X, y)
    targets = rng.random((len(X), 1 if class_count == 2 else class_count))
    scaled = model.scaler_.view.transform_rows(X)
    trend, rotation = fit_kernel_ridge(scaled, targets, None, rng), fit_rotation(scaled, rng)
    forest = tanoak.RandomForestRegressor(3, random_state=0)
    forest.fit(rng.normal(size=(len(X), 2 + len(rotation.bias))), targets.squeeze())
    member = Member((forest.forest_,) * 2, True, np.array([3, 1]), rotation, trend, link)
    model.members_ = [(0.7, member), (0.3, replace(member, forests=()))]
    assert_same_predictions(model, X, TREND_TOLERANCE)
