"""ONNX Runtime reproduces tanoak's predictions from the unencoded columns."""

import numpy as np
import onnx
import pandas as pd
import pytest

import tanoak
from tanoak._model.forest import DERIVED, IN_SET, MISSING_LEFT, PURE, Criterion, Forest, Tree
from tanoak._model.schema import Column, Schema
from tanoak.analysis import QuantileForestRegressor
from tanoak.estimators._fitting import assign_forest
from tanoak.export import ExportError, to_onnx, to_sklearn
from tanoak.export._onnx import forests, graph
from tanoak.export._onnx.forests import MAX_DEPTH
from tests.export.onnx_checks import assert_same_predictions, create_session

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")


def make_mixed_type_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows).round(2),
            "label": rng.choice(list("abcdefg"), n_rows),
            "城市": [f"c{code}" for code in rng.integers(150, size=n_rows)],
            "grade": pd.Categorical(rng.choice([0.5, 2, 7, 9 + seed], n_rows)),
            "time": np.datetime64("2024-01-01", "ns") + rng.integers(10**12, size=n_rows),
        }
    )
    signal = X["x"] + 2 * X["label"].isin(list("adf")) + 3 * X["城市"].str[-1].isin(list("148"))
    X = X.mask(rng.random(X.shape) < 0.1).assign(large=2**60 + rng.integers(9, size=n_rows), flag=signal > 3)
    return X, (signal + rng.normal(size=n_rows)).to_numpy()


def fit_high_cardinality_forest(n_classes, max_depth, tree_count=5):
    """Return a forest over features of 300, 63 and 64 categories, and data with unseen categories."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, [300, 63, 64], (3000, 3)).astype(float)
    y = rng.normal(size=300)[X.astype(int)].sum(axis=1) + rng.normal(size=3000)
    X[rng.random(X.shape) < 0.05] = np.nan
    estimator_class = tanoak.RandomForestClassifier if n_classes else tanoak.RandomForestRegressor
    model = estimator_class(tree_count, categorical_features=[0, 1, 2], max_depth=max_depth, random_state=0)
    model.fit(X, y.astype(int) % n_classes if n_classes else y)
    X[::9] += 1000
    return model, X


@pytest.mark.parametrize(
    ("class_name", "params", "target_type"),
    [
        ("RandomForestClassifier", {}, "string"),
        ("RandomForestClassifier", {"min_samples_leaf": 9}, "integer"),
        ("RandomForestClassifier", {"max_depth": 4, "voting": "hard"}, "boolean"),
        ("RandomForestClassifier", {"algorithm": "c45"}, "string"),
        ("RandomForestClassifier", {"algorithm": "id3", "decimals": 0}, "string"),
        ("RandomForestClassifier", {"max_leaf_nodes": 20}, "multioutput_integer"),
        ("RandomForestRegressor", {}, "float"),
        ("ExtraTreesClassifier", {}, "integer"),
        ("ExtraTreesRegressor", {}, "multioutput_float"),
        ("DecisionTreeClassifier", {"algorithm": "c45", "pruning_confidence": 0.25}, "string"),
        ("DecisionTreeRegressor", {"criterion": "absolute_error"}, "float"),
    ],
)
def test_predictions_match_on_mixed_type_data(class_name, params, target_type):
    X, continuous = make_mixed_type_data(900, seed=0)
    codes = np.digitize(continuous, [0, 1.5, 3])
    y = {
        "string": np.array(["低", "b", "a", "c"])[codes],
        "integer": 10 * codes,
        "boolean": codes > 1,
        "multioutput_integer": np.c_[codes, codes % 2 + 7],
        "float": continuous,
        "multioutput_float": np.c_[continuous, codes],
    }[target_type]
    forest_params = {} if class_name.startswith("Decision") else {"n_estimators": 7}
    model = getattr(tanoak, class_name)(random_state=0, **forest_params, **params).fit(X, y)
    assert_same_predictions(model, make_mixed_type_data(900, seed=1)[0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_within_one_ulp_of_a_threshold_take_the_same_branch(dtype):
    rng = np.random.default_rng(0)
    model = tanoak.RandomForestRegressor(3, random_state=0).fit(rng.normal(size=(200, 1)), rng.random(200))
    thresholds = model.forest_.arrays.threshold.astype(dtype)
    X = np.concatenate([thresholds, np.nextafter(thresholds, dtype(9)), np.nextafter(thresholds, dtype(-9))])
    assert_same_predictions(model, X[:, None], dtype=dtype)


def test_numeric_categories_are_encoded_from_a_single_matrix_input():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(300), rng.choice([3, 10, 20, 50, np.nan], 300), rng.random(300)]
    model = tanoak.RandomForestClassifier(5, categorical_features=[1], random_state=0)
    model.fit(X, np.isin(X[:, 1], [3, 20]) ^ (X[:, 2] > 0.7))
    X[::9, 1] = 4
    assert [entry.name for entry in to_onnx(model).graph.input] == ["X"]
    assert_same_predictions(model, X)


@pytest.mark.parametrize("y", [[0, 0, 0, 0], [5, 5, 5, 5], [0, 1, 1, 1], [0, 1, 2, 2], [0, 0, 1, 9]])
def test_predictions_match_for_trees_of_up_to_three_leaves(y):
    X = np.arange(4.0)[:, None]
    assert_same_predictions(tanoak.DecisionTreeRegressor().fit(X, y), X)
    assert_same_predictions(tanoak.DecisionTreeClassifier().fit(X, y), X)


def test_consecutive_set_splits_keep_their_missing_value_directions():
    tree = Tree(
        feature=np.int32([0, -1, 0, -1, -1]),
        child=np.int32([1, -1, 3, -1, -1]),
        threshold=np.float64([0, 0, 1, 0, 0]),
        flags=np.uint8([IN_SET, 0, IN_SET | MISSING_LEFT, 0, 0]),
        weight=np.ones(5),
        n_rows=np.ones(5, np.int32),
        value_row=np.int32([DERIVED, PURE, DERIVED, PURE, PURE - 1]),
        values=np.zeros((0, 2)),
        impurity=np.zeros(0),
        sets=np.uint64([0b010, 0b100]),
    )
    schema = Schema(
        (Column("x0", "category", tuple(range(8))),), has_names=False, classes=(("left", "right"),)
    )
    forest = Forest.from_trees([tree], schema.category_counts, (2,), Criterion.GINI)
    model = assign_forest(tanoak.DecisionTreeClassifier(), schema, forest)
    labels, _ = create_session(model).run(None, {"X": np.array([[0], [1], [2], [np.nan]])})
    assert labels.tolist() == ["right", "left", "left", "left"]


@pytest.mark.parametrize("n_classes", [0, 4])
@pytest.mark.parametrize("max_depth", [1, 3, None])
def test_predictions_match_for_large_category_sets(n_classes, max_depth):
    assert_same_predictions(*fit_high_cardinality_forest(n_classes, max_depth))


def list_ensembles(model):
    """Return the attributes of each TreeEnsemble operator."""
    return [
        {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
        for node in to_onnx(model).graph.node
        if node.op_type == "TreeEnsemble"
    ]


def compute_ensemble_depth(ensemble):
    depth, nodes = 0, ensemble["tree_roots"]
    while nodes:
        depth += 1
        nodes = [
            ensemble[f"nodes_{side}nodeids"][node]
            for node in nodes
            for side in ("true", "false")
            if not ensemble[f"nodes_{side}leafs"][node]
        ]
    return depth


def test_category_splits_become_thresholds_on_a_bounded_number_of_columns():
    # ONNX Runtime 1.22 needs memory exponential in the depth to load set splits.
    model, X = fit_high_cardinality_forest(n_classes=4, max_depth=6, tree_count=150)
    ensembles = list_ensembles(model)
    assert len(ensembles) > 1
    for ensemble in ensembles:
        assert not onnx.numpy_helper.to_array(ensemble["nodes_modes"]).any()
        assert max(ensemble["nodes_featureids"]) < 200
    assert_same_predictions(model, X)


@pytest.mark.parametrize("set_count", [255, 256, 600])
def test_predictions_match_for_a_chain_of_more_sets_than_a_byte_ranks(set_count):
    category_count, node_count = set_count + 1, 2 * set_count + 1
    is_split = np.arange(node_count) % 2 == 0
    is_split[-1] = False
    bits = np.pad(np.tri(set_count, category_count, dtype=np.uint8), ((0, 0), (0, -category_count % 64)))
    words = np.packbits(bits, axis=1, bitorder="little").view("<u8")
    tree = Tree(
        feature=np.int32(is_split) - 1,
        child=np.where(is_split, np.arange(node_count) + 1, -1).astype(np.int32),
        threshold=np.arange(node_count) // 2 * float(words.shape[1]),
        flags=np.uint8(is_split * IN_SET),
        weight=np.ones(node_count),
        n_rows=np.ones(node_count, np.int32),
        value_row=np.arange(node_count, dtype=np.int32),
        values=np.arange(float(node_count))[:, None],
        impurity=np.zeros(node_count),
        sets=words.ravel(),
    )
    schema = Schema((Column("x0", "category", tuple(range(category_count))),), has_names=False)
    forest = Forest.from_trees([tree], schema.category_counts, (), Criterion.SQUARED_ERROR)
    model = assign_forest(tanoak.DecisionTreeRegressor(), schema, forest)
    assert_same_predictions(model, np.append(np.arange(category_count), np.nan)[:, None])


@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 1, 3000])
def test_deep_tree_is_split_into_operators_that_load_on_a_small_stack(depth):
    X = np.arange(depth + 1.0)[:, None]
    model = tanoak.DecisionTreeClassifier().fit(X, np.arange(depth + 1) % 2)
    assert model.get_depth() == depth
    depths = list(map(compute_ensemble_depth, list_ensembles(model)))
    assert max(depths) <= MAX_DEPTH + 1
    assert (len(depths) == 1) == (depth == MAX_DEPTH)
    assert_same_predictions(model, X)


@pytest.mark.parametrize("max_depth", [1, 2, 5])
def test_predictions_match_when_many_branches_cross_stages(max_depth, monkeypatch):
    monkeypatch.setattr(forests, "MAX_DEPTH", max_depth)
    X, y = make_mixed_type_data(200, seed=0)
    model = tanoak.RandomForestClassifier(3, min_samples_leaf=2, random_state=0).fit(X, y.astype(int) % 3)
    assert_same_predictions(model, make_mixed_type_data(200, seed=1)[0])


def test_forest_above_the_protobuf_size_limit_is_rejected(monkeypatch):
    rng = np.random.default_rng(0)
    model = tanoak.RandomForestRegressor(5, random_state=0).fit(rng.random((300, 2)), rng.random(300))
    monkeypatch.setattr(graph, "MAX_BYTES", to_onnx(model).ByteSize() - 1)
    with pytest.raises(ExportError, match="at most 2 GB"):
        to_onnx(model)


def test_integer_range_beyond_float64_precision_is_rejected():
    identifiers = np.array([[0], [2**62], [2**62 + 1]])
    with pytest.raises(ExportError, match="'x0' has integers whose range is too large"):
        to_onnx(tanoak.DecisionTreeClassifier().fit(identifiers, [0, 0, 1]))


def test_quantile_forest_exports_its_mean():
    X, y = make_mixed_type_data(200, seed=0)
    assert_same_predictions(QuantileForestRegressor(5, random_state=0).fit(X, y), X)


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("output_count", [1, 2])
def test_calibrated_probabilities_match(voting, output_count):
    X, continuous = make_mixed_type_data(400, seed=0)
    y = np.c_[np.digitize(continuous, [0, 3]), continuous > 1][:, :output_count].squeeze()
    model = tanoak.RandomForestClassifier(30, calibrate=True, voting=voting, random_state=0).fit(X, y)
    assert_same_predictions(model, make_mixed_type_data(400, seed=1)[0])


@pytest.mark.parametrize("export", [to_onnx, to_sklearn])
@pytest.mark.parametrize(
    "name", ["RandomSurvivalForest", "CausalForest", "IsolationForest", "RandomTreesEmbedding"]
)
def test_other_forest_family_is_rejected_by_name(export, name):
    with pytest.raises(ExportError, match=f"Cannot export {name} to"):
        export(getattr(tanoak, name)())


def test_unfitted_model_is_rejected():
    with pytest.raises(ValueError, match="not fitted"):
        to_onnx(tanoak.RandomForestClassifier())
