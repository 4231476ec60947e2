import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.model_selection import KFold

from tanoak._evaluation.duplicates import compute_row_hashes, find_duplicate_rows
from tanoak._evaluation.plan import infer_evaluation_plan
from tanoak._evaluation.seen_rows import TrainingRowIndex
from tanoak._evaluation.splitters import Splits, assign_folds, plan_splits, split_latest_rows
from tanoak.tables._evaluation_plan import infer_table_plan


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_log(rng, persistence, row_count=2000):
    """Return AR(1) features and a target, all with the lag-1 autocorrelation `persistence`."""
    X = rng.normal(size=(row_count, 5))
    for row in range(1, row_count):
        X[row] += persistence * X[row - 1]
    return X, X.sum(axis=1)


def draw_discrete_rows(rng, row_count, level_count, feature_count):
    X = rng.integers(level_count, size=(row_count, feature_count))
    return X, rng.integers(2, size=row_count)


def test_row_hashes_do_not_depend_on_dtype_or_sparsity():
    X = np.array([[0, 1.5, np.nan], [2, 0, -3], [1.5, 0, np.nan]])
    negated_zeros = np.where(X == 0, -0.0, np.where(np.isnan(X), -np.nan, X))
    for variant in X.astype(np.float32), negated_zeros, sparse.csr_array(X), sparse.csc_array(X):
        assert np.array_equal(compute_row_hashes(variant), compute_row_hashes(X))


@pytest.mark.parametrize("shape", [(2,) * 18, (8,) * 6])
def test_distinct_rows_of_small_integers_have_distinct_hashes(shape):
    X = np.indices(shape).reshape(len(shape), -1).T
    assert len(np.unique(compute_row_hashes(X))) == len(X)


@pytest.mark.parametrize(("level_count", "feature_count"), [(2, 3), (2, 10), (5, 4), (12, 3), (40, 2)])
def test_chance_repeats_are_not_copies(rng, level_count, feature_count):
    X, y = draw_discrete_rows(rng, 1000, level_count, feature_count)
    duplicates = find_duplicate_rows(X, y)
    assert duplicates.repeat_count == pd.DataFrame(X).assign(y=y).duplicated().sum() > 0
    assert not duplicates.are_copies


def test_chance_repeats_of_redundant_columns_are_not_copies(rng):
    city, y = draw_discrete_rows(rng, 1000, 50, 1)
    assert not find_duplicate_rows(city * np.arange(1, 7), y).are_copies


@pytest.mark.parametrize(("level_count", "feature_count"), [(2, 16), (10, 4), (1000, 3)])
def test_copies_are_found_among_discrete_rows(rng, level_count, feature_count):
    X, y = draw_discrete_rows(rng, 1000, level_count, feature_count)
    rows = np.r_[:1000, :300]
    plan = infer_evaluation_plan(X[rows], y[rows])
    assert plan.kind == "repeated"
    assert np.array_equal(plan.groups[:300], plan.groups[1000:])


@pytest.mark.parametrize("cv", [5, Splits("random"), Splits("stratified"), Splits("forward"), KFold(3)])
def test_no_split_separates_copies(rng, cv):
    rows = rng.integers(200, size=400)
    X, y = rng.normal(size=(200, 3))[rows], rng.integers(2, size=200)[rows]
    data = infer_evaluation_plan(X, y).create_split_data(X, y, True)
    folds = assign_folds(data, 5, rng)
    for train, test in [*plan_splits(cv, data, 0).splits, split_latest_rows(data), (folds > 0, folds == 0)]:
        assert len(rows[test]) and not set(rows[train]) & set(rows[test])


@pytest.mark.parametrize(
    ("persistence", "kind"), [(0, "independent"), (0.7, "independent"), (0.9, "time_ordered")]
)
def test_autocorrelated_rows_are_a_log(rng, persistence, kind):
    X, y = simulate_log(rng, persistence)
    assert infer_evaluation_plan(X, y).kind == kind
    assert infer_evaluation_plan(X, np.where(y > 0, "up", "down")).kind == kind


def test_a_log_may_have_a_counter_and_noise_columns(rng):
    X, y = simulate_log(rng, 0.97)
    X = np.column_stack([np.arange(len(y)), X[:, 0], rng.normal(size=(len(y), 4))])
    assert infer_evaluation_plan(X, y).kind == "time_ordered"
    assert infer_evaluation_plan(X, rng.normal(size=len(y))).kind == "independent"
    assert infer_evaluation_plan(X, y, detect_time_order=False).kind == "independent"


@pytest.mark.parametrize(("row_count", "kind"), [(99, "independent"), (100, "time_ordered")])
def test_a_log_needs_100_rows(rng, row_count, kind):
    assert infer_evaluation_plan(*simulate_log(rng, 0.99, row_count)).kind == kind


@pytest.mark.parametrize("noise", [0.003, 0.05, 0.3])
@pytest.mark.parametrize("sort_key", ["target", "feature", "unordered category"])
def test_a_sorted_table_is_not_a_log(rng, sort_key, noise):
    size = rng.uniform(size=1000)
    X = size[:, None] + noise * rng.normal(size=(1000, 6))
    y, X[:, 0] = size + noise * rng.normal(size=1000), size
    order = np.argsort(y if sort_key == "target" else -size)
    if sort_key == "unordered category":
        X[:, 0] = rng.permutation(10)[(10 * size).astype(int)]
        order = np.argsort((10 * size).astype(int), kind="stable")
    assert infer_evaluation_plan(X[order], y[order]).kind == "independent"


def test_a_factorial_design_is_not_a_log():
    X = np.indices((8, 10, 30)).reshape(3, -1).T.astype(float)
    assert infer_evaluation_plan(X, X @ [9.1, 3.7, 0.13]).kind == "independent"


@pytest.mark.parametrize("load_data", [load_iris, load_breast_cancer])
def test_classic_tables_are_not_logs(load_data):
    assert infer_evaluation_plan(*load_data(return_X_y=True)).times is None


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_sorted_timestamps_in_a_dataframe_give_the_time_order(rng, unit):
    X = pd.DataFrame({"x": rng.normal(size=50), "time": pd.date_range("2024-01-01", periods=50, unit=unit)})
    y = rng.normal(size=50)
    assert (np.diff(infer_table_plan(X, y).times) > 0).all()
    assert infer_table_plan(X, y, times=False).kind == "independent"
    assert infer_table_plan(X.sample(frac=1, random_state=0), y).kind == "independent"


def test_chance_matches_stay_in_a_score_but_training_rows_do_not(rng):
    (X, y), new_rows = (draw_discrete_rows(rng, 1000, 12, 3) for _ in range(2))
    index = TrainingRowIndex.from_json(TrainingRowIndex.from_rows(X, y).to_json())
    training_rows = set(map(tuple, np.column_stack([X, y])))
    seen = index.find_seen_rows(*new_rows)
    assert seen.row_count == sum(tuple(row) in training_rows for row in np.column_stack(new_rows)) > 100
    assert not seen.is_excluded.any()
    mixed = index.find_seen_rows(np.r_[X[:500], new_rows[0][:500]], np.r_[y[:500], new_rows[1][:500]])
    assert mixed.is_excluded[:500].all()


@pytest.mark.parametrize(("rows_per_value", "are_copies"), [(4, True), (5, False)])
def test_a_lookup_table_with_many_rows_per_value_has_no_copies(rows_per_value, are_copies):
    codes = np.tile(np.arange(30.0), rows_per_value)
    assert find_duplicate_rows(codes[:, None], codes**2).are_copies == are_copies
