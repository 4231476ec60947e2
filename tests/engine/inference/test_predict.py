import numpy as np
import pytest
from scipy import sparse

from tanoak._engine.inference.packed_forest import get_packed_forest
from tanoak._engine.inference.predict import InfinityError, predict_leaves, predict_means, predict_oob
from tanoak._engine.inference.traversal import MIN_SHARED_PATH_DEPTH
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import IN_SET, Criterion
from tanoak._model.node_statistics import compute_node_statistics
from tests.engine.oracle import bin_into_classes, grow_from_arrays, make_edge_case_data, trace_leaves

SAMPLER = Sampler(0, 3000, (3000,))


@pytest.fixture(scope="module", params=[0, 3])
def forest_and_data(request):
    rng, category_counts = np.random.default_rng(0), [5, 63, 64, 200]
    X, signal = make_edge_case_data(3000, 0, missing_fraction=0.02)
    codes = rng.integers(0, category_counts, (3000, 4))
    signal = signal + sum(
        2 * rng.normal(size=k)[column] for k, column in zip(category_counts, codes.T, strict=True)
    )
    X = np.c_[X, np.where(rng.random(codes.shape) < 0.02, np.nan, codes)]
    y = bin_into_classes(signal, 3) if request.param else signal
    criterion = Criterion.GINI if request.param else Criterion.SQUARED_ERROR
    return grow_from_arrays(
        X, y, criterion, [0] * 6 + category_counts, SAMPLER, trees=7, max_features=3, min_samples_leaf=2
    ), X


def compute_expected_values(forest, X):
    leaves = trace_leaves(forest, X)
    return np.stack([compute_node_statistics(forest, i).values[leaves[:, i]] for i in range(len(forest))])


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_leaves_match_the_reference_traversal(forest_and_data, missing_fraction):
    forest, X = forest_and_data
    assert set(forest.arrays.feature[forest.arrays.flags & IN_SET > 0]) == {6, 7, 8, 9}
    rng = np.random.default_rng(1)
    X = np.where(rng.random(X.shape) < missing_fraction, np.nan, rng.permuted(np.nan_to_num(X), axis=0))
    np.testing.assert_array_equal(predict_leaves(forest, X, 2), trace_leaves(forest, X))


def test_means_match_the_reference_leaf_values(forest_and_data):
    forest, X = forest_and_data
    expected = compute_expected_values(forest, X).mean(axis=0)
    np.testing.assert_allclose(predict_means(forest, X, 1), expected, atol=1e-12)


@pytest.mark.parametrize(
    "rows",
    [
        slice(0, 1),
        slice(5, 21),
        slice(0, 17),
        slice(None, None, -3),
        slice(0, 0),
        np.tile(np.arange(3000), 9),
    ],
)
def test_means_do_not_depend_on_the_batch(forest_and_data, rows):
    forest, X = forest_and_data
    np.testing.assert_array_equal(predict_means(forest, X[rows], 3), predict_means(forest, X, 1)[rows])


@pytest.mark.parametrize("convert", [np.asfortranarray, sparse.csr_array, sparse.csc_array])
def test_means_do_not_depend_on_the_matrix_format(forest_and_data, convert):
    forest, X = forest_and_data
    np.testing.assert_array_equal(predict_means(forest, convert(X), 2), predict_means(forest, X, 1))


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "i4", "u1", "i2", ">f8", "?"])
def test_every_numeric_dtype_gives_the_leaves_of_its_float64_values(forest_and_data, dtype):
    forest, X = forest_and_data
    X = np.abs(np.nan_to_num(X[:200])).astype(dtype)
    np.testing.assert_array_equal(predict_leaves(forest, X, 1), trace_leaves(forest, X.astype(float)))


def test_oob_predictions_average_only_the_trees_that_did_not_draw_the_row(forest_and_data):
    forest, X = forest_and_data
    is_oob = np.array([SAMPLER.count_draws(i) == 0 for i in range(len(forest))])[:, :, None]
    with np.errstate(invalid="ignore"):
        expected = (compute_expected_values(forest, X) * is_oob).sum(axis=0) / is_oob.sum(axis=0)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(predict_oob(forest, X, SAMPLER, 2), expected, atol=1e-12)


def test_a_value_on_a_threshold_goes_left_and_the_next_float_goes_right():
    X = np.array([[-1.0], [1.0]])
    forest = grow_from_arrays(X, np.array([0.0, 1.0]), Criterion.SQUARED_ERROR)
    queries = np.array([[0.0], [-0.0], [5e-324], [-5e-324]])
    assert predict_means(forest, queries, 1).ravel().tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("n_classes", "trees", "min_rows"), [(2, 1, 1), (2, 2, 1), (2, 40, 1), (5, 33, 4)])
def test_early_stopping_predicts_the_same_class_as_the_full_vote(n_classes, trees, min_rows):
    X, signal = make_edge_case_data(4000, 1, missing_fraction=0.02)
    y = bin_into_classes(signal, n_classes)[:3000]
    forest = grow_from_arrays(
        X[:3000], y, Criterion.GINI, None, SAMPLER, trees, max_features=2, min_samples_leaf=min_rows
    )
    expected = predict_means(forest, X, 1).argmax(axis=1)
    for X_variant in X, X[-11:], sparse.csr_array(X):
        actual = predict_means(forest, X_variant, 2, argmax_only=True)
        np.testing.assert_array_equal(actual.argmax(axis=1), expected[-len(actual) :])


def test_wide_sparse_rows_reach_the_same_leaves_as_dense_ones():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 3000), density=0.003, format="csr", rng=rng)
    X.data -= 0.3
    forest = grow_from_arrays(X, rng.random(1500), Criterion.SQUARED_ERROR, trees=3, max_features=20)
    assert get_packed_forest(forest).mean_depth > MIN_SHARED_PATH_DEPTH
    np.testing.assert_array_equal(predict_leaves(forest, X, 2), trace_leaves(forest, X.toarray()))


@pytest.mark.parametrize("n_rows", [1, 9, 3000])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_infinity_raises_in_used_and_unused_columns(n_rows, layout):
    X = np.c_[np.random.default_rng(0).normal(size=(3000, 2)), np.zeros(3000)]
    forest = grow_from_arrays(X, X[:, 0] * X[:, 1], Criterion.SQUARED_ERROR, trees=5)
    for row, column, value in (0, 0, np.inf), (n_rows - 1, 1, -np.inf), (n_rows // 2, 2, np.inf):
        queries = X[:n_rows].copy()
        queries[row, 1], queries[row, column] = np.nan, value
        with pytest.raises(InfinityError):
            predict_means(forest, layout(queries), 2)
