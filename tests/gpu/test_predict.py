"""Prediction on the GPU equals the CPU's bit for bit."""

import numpy as np
import pytest

from tanoak._engine.inference import predict as cpu_predict
from tanoak._engine.sampling import Sampler
from tanoak._gpu import predict
from tanoak._gpu.device import MAX_SHARED_WORDS
from tanoak._model.forest import Criterion
from tests.engine import oracle
from tests.engine.oracle import bin_into_classes, make_edge_case_data, trace_leaves


def grow_cpu_forest(n_rows, n_classes, n_features=6):
    X, signal = make_edge_case_data(n_rows, 0, 0.1)
    # Values that float32 cannot tell apart.
    X[:, 0] += 1e9
    X, n_categories = np.pad(X, [(0, 0), (0, n_features - 6)]), [0, 9] + [0] * (n_features - 2)
    y = bin_into_classes(signal, n_classes) if n_classes else np.column_stack([signal, signal[::-1]])
    sampler, criterion = (
        Sampler(0, len(X), (len(X),)),
        Criterion.GINI if n_classes else Criterion.SQUARED_ERROR,
    )
    return (
        oracle.grow_from_arrays(X, y, criterion, n_categories, sampler, trees=3, min_samples_leaf=2),
        X,
        sampler,
    )


@pytest.fixture(params=[False, True], ids=["unsorted", "sorted"])
def row_sorting(request, scale, monkeypatch):
    monkeypatch.setattr(predict, "_MIN_TRAVERSALS_TO_SORT", 1 if request.param else 2**62)
    monkeypatch.setattr(predict, "_NODES_PER_GROUP", 1)


@pytest.mark.usefixtures("row_sorting")
@pytest.mark.parametrize("n_classes", [0, 3])
def test_means_are_equal_for_each_layout(scale, n_classes):
    forest, X, _ = grow_cpu_forest(60 * scale, n_classes)
    for rows in X, np.asfortranarray(X, np.float32), X[::-2], X[:1]:
        np.testing.assert_array_equal(
            predict.predict_means(forest, rows, 2), cpu_predict.predict_means(forest, rows, 1)
        )


@pytest.mark.usefixtures("row_sorting")
@pytest.mark.parametrize("n_classes", [0, 3])
def test_out_of_bag_means_are_equal(scale, n_classes):
    forest, X, sampler = grow_cpu_forest(60 * scale, n_classes)
    expected = cpu_predict.predict_oob(forest, X, sampler, 1)
    np.testing.assert_array_equal(predict.predict_oob(forest, X, sampler, 2), expected)


@pytest.mark.usefixtures("row_sorting")
def test_predicted_classes_are_equal(scale):
    forest, X, _ = grow_cpu_forest(60 * scale, 3)
    np.testing.assert_array_equal(
        predict.predict_classes(forest, X, 1), cpu_predict.predict_means(forest, X, 1).argmax(axis=1)
    )


@pytest.mark.parametrize("n_features", [6, 2 * MAX_SHARED_WORDS, 2 * MAX_SHARED_WORDS + 1])
def test_leaves_are_right_whether_or_not_a_row_fits_in_shared_memory(scale, n_features):
    forest, X, _ = grow_cpu_forest(12 * scale, 0, n_features)
    np.testing.assert_array_equal(predict.predict_leaves(forest, X, 2), trace_leaves(forest, X))


def test_long_child_offsets_and_many_batches_change_no_leaf(scale, monkeypatch):
    forest, X, _ = grow_cpu_forest(60 * scale, 0)
    # As if there were so many features that a node had bits for offsets of only three.
    monkeypatch.setattr(predict, "_count_feature_bits", lambda forest: 30)
    monkeypatch.setattr(predict, "_MAX_BATCH_BYTES", 1000)
    np.testing.assert_array_equal(predict.predict_leaves(forest, X, 2), trace_leaves(forest, X))
