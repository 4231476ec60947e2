"""`save` and `load` of complete models, and the errors for invalid files and models."""

import copy
import json
import pickle
import struct
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Normalizer, StandardScaler

import tanoak
from tanoak.persist import ModelFileError, _container
from tanoak.persist._arrays import PackedArray, pack_array


def make_mixed_type_data(n_rows=150):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "温度": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "site": rng.choice(["north", "south", "east", "west", None], n_rows),
            "when": np.datetime64("2024-01-01", "ns") + rng.integers(10**15, size=n_rows),
            "count": rng.integers(2**60, 2**60 + 50, n_rows),
            "on": rng.random(n_rows) < 0.5,
        }
    )
    signal = X["温度"].fillna(0) + X["site"].isin(["north", "east"]) + rng.normal(size=n_rows)
    return X, np.where(signal > 1, "high", np.where(signal > 0, "mid", "low")), signal.to_numpy()


X, LABELS, TARGETS = make_mixed_type_data()
WEIGHTS = np.random.default_rng(1).random(len(X))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tanoak"


@pytest.fixture
def saved_model(path):
    model = tanoak.RandomForestClassifier(2, max_depth=3, random_state=0).fit(X, LABELS)
    tanoak.save(model, path)
    return model


@pytest.mark.parametrize(
    ("name", "parameters", "y", "weights"),
    [
        ("RandomForestClassifier", {"min_samples_leaf": 3, "class_weight": {"low": 2.5}}, LABELS, None),
        ("RandomForestClassifier", {"algorithm": "c45", "voting": "hard"}, LABELS, None),
        ("RandomForestClassifier", {"max_leaf_nodes": 9}, np.c_[TARGETS > 0, TARGETS > 1], None),
        ("RandomForestRegressor", {"random_state": np.random.RandomState(3)}, TARGETS, WEIGHTS),
        ("RandomForestRegressor", {"criterion": "absolute_error", "ccp_alpha": 0.01}, TARGETS, None),
        ("ExtraTreesClassifier", {}, TARGETS > 0, WEIGHTS),
        ("ExtraTreesRegressor", {}, np.c_[TARGETS, TARGETS**2], None),
        ("DecisionTreeClassifier", {"algorithm": "id3", "decimals": 1}, LABELS.astype(object), None),
        ("DecisionTreeRegressor", {"monotonic_cst": [1, 0, 0, 0, 0]}, TARGETS, None),
    ],
)
def test_a_loaded_model_equals_the_saved_model(name, parameters, y, weights, path):
    size = {} if name.startswith("Decision") else {"n_estimators": 5}
    model = getattr(tanoak, name)(**{"random_state": 0, **size, **parameters}).fit(X, y, weights)
    tanoak.save(model, path)
    loaded = tanoak.load(path)
    assert type(loaded) is type(model)
    assert loaded.schema_ == model.schema_
    assert [a.tobytes() for a in loaded.forest_.arrays] == [a.tobytes() for a in model.forest_.arrays]
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.fit(X, y, weights).predict(X), model.fit(X, y, weights).predict(X))


def test_a_pipeline_with_scikit_learn_steps_gives_bit_identical_outputs(path):
    table = np.random.default_rng(0).normal(size=(len(X), 6))
    table[::7, 2] = np.nan
    views = make_union(PCA(3), LinearDiscriminantAnalysis())
    model = make_pipeline(SimpleImputer(), StandardScaler(), views, tanoak.RandomForestClassifier(3))
    tanoak.save(model.fit(table, LABELS), path)
    loaded = tanoak.load(path)
    np.testing.assert_array_equal(loaded[:-1].transform(table), model[:-1].transform(table))
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))


def test_a_very_deep_tree_is_saved(path):
    rows = np.arange(3000.0)[:, None]
    model = tanoak.DecisionTreeClassifier().fit(rows, np.arange(3000) % 2)
    tanoak.save(model, path)
    assert model.get_depth() > 2000
    assert tanoak.load(path).predict(rows).tolist() == [0, 1] * 1500


def test_the_file_keeps_scores_but_nothing_per_training_row(path):
    sizes = []
    for n_rows in (200, 20_000):
        rng = np.random.default_rng(0)
        table, y, weights = rng.random((n_rows, 2)), rng.random(n_rows), rng.random(n_rows)
        model = tanoak.RandomForestRegressor(40, max_depth=1, oob_score=True, random_state=0)
        tanoak.save(model.fit(table, y, weights, groups=np.arange(n_rows) // 2), path)
        sizes.append(path.stat().st_size)
    loaded = tanoak.load(path)
    assert sizes[1] < 1.2 * sizes[0]
    assert loaded.oob_score_ == model.oob_score_
    assert not hasattr(loaded, "oob_prediction_")


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("name", ["RandomForestRegressor", "RandomForestClassifier"])
def test_the_file_is_at_most_a_sixth_of_scikit_learns_pickle(name, min_samples_leaf, path):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(20_000, 2))
    y = table[:, 0] + rng.normal(size=len(table))
    y = y if name.endswith("Regressor") else y > 0
    parameters = {"n_estimators": 8, "min_samples_leaf": min_samples_leaf, "random_state": 0}
    tanoak.save(getattr(tanoak, name)(**parameters).fit(table, y), path)
    reference = getattr(sklearn.ensemble, name)(**parameters).fit(table, y)
    assert 6 * path.stat().st_size <= len(pickle.dumps(reference))


def test_one_model_always_gives_the_same_bytes(saved_model, path):
    first = path.read_bytes()
    saved_model.predict(X)
    tanoak.save(saved_model, path)
    tanoak.save(tanoak.load(path), path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: tanoak.RandomForestClassifier(), "not a fitted model"),
        (lambda: {"a": 1}, "not a fitted model"),
        (lambda: sklearn.ensemble.RandomForestClassifier(1).fit([[0], [1]], [0, 1]), "from_sklearn"),
        (lambda: make_pipeline(Normalizer(), PCA()).fit(np.eye(3)), "steps.*Normalizer"),
        (lambda: SimpleImputer(strategy=np.mean).fit(np.eye(3)), "model.strategy"),
        (lambda: tanoak.DecisionTreeRegressor().fit(X, TARGETS).set_params(max_depth=-1), "max_depth"),
    ],
)
def test_an_unsupported_model_raises_and_leaves_the_existing_file(make_model, message, saved_model, path):
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match=message):
        tanoak.save(make_model(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_any_changed_byte_or_truncation_is_detected(saved_model, path):
    content = path.read_bytes()
    for offset in [*range(40), *range(40, len(content), 13), *range(len(content) - 5, len(content))]:
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :],
        ):
            path.write_bytes(corrupted)
            with pytest.raises(ModelFileError, match=r"model\.tanoak is (corrupt|not a tanoak model)"):
                tanoak.load(path)


def test_a_pickle_is_recognised_and_not_opened(path):
    path.write_bytes(pickle.dumps([1]))
    with pytest.raises(ModelFileError, match="looks like a pickle"):
        tanoak.load(path)


def test_a_missing_file_is_an_os_error(path):
    with pytest.raises(FileNotFoundError):
        tanoak.load(path)


def test_a_later_format_raises_an_upgrade_error(saved_model, path):
    content = bytearray(path.read_bytes()[:-4])
    content[11:15] = struct.pack("<I", _container.FORMAT_VERSION + 1)
    path.write_bytes(content + struct.pack("<I", zlib.crc32(content)))
    with pytest.raises(ModelFileError, match="Upgrade tanoak"):
        tanoak.load(path)


def read_contents(path):
    with path.open("rb", buffering=0) as file:
        return _container.read_file(file)


def get_state(document, name):
    return next(record["state"] for record in document["objects"] if record["class"] == name)


@pytest.mark.parametrize(
    ("name", "attribute", "value", "message"),
    [
        ("RandomForestClassifier", "predict", 1, "redefines"),
        ("RandomForestClassifier", "__class__", 1, "redefines"),
        ("RandomForestClassifier", "n_features_in_", 4, "n_features_in_=4"),
        ("RandomForestClassifier", "forest_", {"object": 99}, "IndexError"),
        ("RandomForestClassifier", "forest_", None, "wrong type"),
        ("RandomForestClassifier", "voting", {"eval": "1"}, "unknown value tag"),
        ("Schema", "names", list("abcdef"), "different columns"),
        ("Schema", "classes", {"tuple": [{"tuple": ["a", "b"]}]}, "different classes"),
        ("Sampler", "sample_sizes", {"tuple": [5, 5]}, "corrupt"),
        ("Forest", "n_classes", [2], "does not match"),
    ],
)
def test_an_invalid_edit_with_a_valid_checksum_is_rejected(
    name, attribute, value, message, saved_model, path
):
    document, chunks = read_contents(path)
    get_state(document, name)[attribute] = value
    _container.write_file(path, document, chunks)
    with pytest.raises(ModelFileError, match=message):
        tanoak.load(path)


def test_a_file_can_name_only_registered_classes(saved_model, path):
    document, chunks = read_contents(path)
    document["objects"][-1]["class"] = "pathlib.Path"
    _container.write_file(path, document, chunks)
    with pytest.raises(ModelFileError, match="unknown class"):
        tanoak.load(path)


def test_a_parameter_newer_than_the_file_takes_its_default(saved_model, path):
    document, chunks = read_contents(path)
    del get_state(document, "RandomForestClassifier")["voting"]
    _container.write_file(path, document, chunks)
    assert tanoak.load(path).get_params() == saved_model.get_params()


def test_random_edits_to_the_trees_give_an_error_or_a_model_that_runs(saved_model, path):
    original, rng, n_rejected = read_contents(path), np.random.default_rng(0), 0
    for _ in range(400):
        document, chunks = copy.deepcopy(original[0]), list(original[1])
        block = get_state(document, "Forest")["blocks"][0]
        name = rng.choice(list(block))
        array = PackedArray.from_json(block[name], dict(enumerate(chunks))).unpack_array()
        if array.size:
            array.flat[rng.integers(array.size)] = np.array(rng.choice([-9, -1, 0, 1, 2, 3, 2**30])).astype(
                array.dtype
            )
        block[name] = json.loads(json.dumps(pack_array(array).to_json(chunks)))
        _container.write_file(path, document, chunks)
        try:
            loaded = tanoak.load(path)
        except ModelFileError as error:
            # `load` wraps every exception, so a failed bounds check would otherwise pass as a rejection.
            assert not isinstance(error.__cause__, IndexError)
            n_rejected += 1
        else:
            np.testing.assert_allclose(loaded.predict_proba(X).sum(axis=1), 1)
    assert 100 < n_rejected < 400


def test_importing_persist_does_not_import_scikit_learn():
    code = "import sys, tanoak.persist; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
