import numpy as np
import pytest
from scipy import sparse

from tanoak._engine.data import dataset
from tanoak._engine.data.ranking import rank_matrix, unpack_ranks

RNG = np.random.default_rng(0)
COLUMNS = {
    "continuous": RNG.normal(size=5000),
    "few values": RNG.integers(-3, 4, 5000) / 7,
    "repeats, then many": np.r_[np.zeros(2500), RNG.random(2500).round(3)],
    "every magnitude": RNG.choice([-1, 1], 5000) * 10 ** RNG.uniform(-320, 308, 5000),
    "adjacent floats": 1 + RNG.integers(0, 3000, 5000) * np.finfo(float).eps,
    "both zeros": np.array([0.0, -0.0, 5e-324, -5e-324]),
    "missing values": np.where(RNG.random(900) < 0.3, np.nan, RNG.normal(size=900)),
    "only missing values": np.full(20, np.nan),
    "NaN of either sign": RNG.choice([np.nan, -np.nan, 1.0], 900),
    "256 values and NaN": np.r_[np.arange(256.0), np.nan],
    "more than 65,536 values": RNG.permutation(70_000) / 3,
    "one row": np.array([2.5]),
}


def assert_ranks_match_numpy(X, rows, threads=1):
    ranked = rank_matrix(X, np.zeros(X.shape[1], np.int32), rows, threads)
    actual_values = np.split(ranked.values, np.cumsum(ranked.value_counts))
    for i, values in enumerate(X[rows].T):
        distinct, expected_ranks = np.unique(values, return_inverse=True)
        column = ranked.ranks[ranked.rank_bytes[:i].sum() * len(rows) :]
        actual_ranks = unpack_ranks(column, int(ranked.rank_bytes[i]), len(rows))
        np.testing.assert_array_equal(actual_ranks, expected_ranks)
        np.testing.assert_array_equal(actual_values[i], distinct[~np.isnan(distinct)])
        assert ranked.has_missing[i] == np.isnan(values).any()


@pytest.mark.parametrize("name", COLUMNS)
def test_ranks_and_distinct_values_match_numpy_unique(name):
    assert_ranks_match_numpy(COLUMNS[name][:, None], np.arange(len(COLUMNS[name])))


@pytest.mark.parametrize("n_rows", [3, 65, 700, 9000])
@pytest.mark.parametrize("order", "CF")
def test_mixed_columns_are_ranked_in_the_given_row_order(n_rows, order):
    X = np.array([np.resize(values, n_rows) for values in COLUMNS.values()] * 3).T.copy(order)
    assert_ranks_match_numpy(X, np.random.default_rng(1).permutation(n_rows)[1:], threads=2)


def test_sparse_ranks_and_distinct_values_match_numpy_unique(monkeypatch):
    monkeypatch.setattr(dataset, "_NONZEROS_PER_CHUNK", 500)
    monkeypatch.setattr(dataset, "_MAX_ELEMENTS_PER_NONZERO", 0)
    X = np.array([np.resize(values, 400) for values in COLUMNS.values()]).T
    X[::3], X[:, 1] = 0, 0
    arguments = np.zeros(X.shape[1], np.int32), np.arange(400.0), (), 2
    columns = dataset.rank_table(sparse.csr_array(X), *arguments).columns
    for i, values in enumerate(X.T):
        distinct, expected_ranks = np.unique(values, return_inverse=True)
        entries, actual_ranks = slice(*columns.column_start[i : i + 2]), np.full(400, columns.zero_ranks[i])
        actual_ranks[columns.stored_rows[entries]] = columns.stored_ranks[entries]
        np.testing.assert_array_equal(actual_ranks, expected_ranks)
        actual_values = columns.distinct_values[slice(*columns.value_offsets[i : i + 2])]
        np.testing.assert_array_equal(actual_values, distinct[~np.isnan(distinct)])
