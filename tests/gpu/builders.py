"""Grow forests on either device from plain arrays, and compare them."""

import numpy as np

from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.forest_builder import grow_forest as grow_cpu_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.sampling import Sampler
from tanoak._gpu.dataset import NumericTrainingSet
from tanoak._gpu.forest_builder import grow_forest as grow_gpu_forest
from tanoak._model.forest import Criterion
from tests.engine.oracle import bin_into_classes


def grow_trees(X, y, n_categories=None, sampler=None, trees=range(1), progress=None, device="cuda", **params):
    """Grow a classifier if `y` holds integers, and otherwise a regressor."""
    n_classes = (int(y.max()) + 1,) if y.dtype.kind == "i" else ()
    criterion = Criterion.GINI if n_classes else Criterion.SQUARED_ERROR
    tree_params = TreeParams(criterion, **{"max_features": X.shape[1], **params})
    sampler = sampler or Sampler(0, len(y), None)
    mask = None if sampler.weights is None else sampler.weights > 0
    if device == "cuda" and n_categories is None:
        training = NumericTrainingSet(X, y[:, None], n_classes, mask, 2)
    else:
        counts = np.array(n_categories or [0] * X.shape[1], np.int32)
        training = rank_table(X, counts, y[:, None], n_classes, 2, mask)
    grow_forest = grow_gpu_forest if device == "cuda" else grow_cpu_forest
    return grow_forest(training, tree_params, sampler, trees, 2, progress)


def make_target(signal, n_classes):
    return bin_into_classes(signal, n_classes) if n_classes else signal + 1e6


def assert_same_trees(actual, expected, rounded=()):
    """All arrays are identical, except that those named in `rounded` may differ by rounding."""
    np.testing.assert_array_equal(actual.starts, expected.starts)
    for name, actual_array in actual.arrays._asdict().items():
        expected_array = getattr(expected.arrays, name)
        if name in rounded:
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-7, atol=1e-12, err_msg=name)
        else:
            np.testing.assert_array_equal(actual_array, expected_array, strict=True, err_msg=name)
