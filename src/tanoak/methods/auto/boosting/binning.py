"""Encode each feature as ordered 16-bit *codes*, which is all that the boosting kernel reads."""

from typing import NamedTuple

import numpy as np

from tanoak._utils.arrays import Array, Floats, Int32s

MISSING_CODE = 2**16 - 1
_MAX_NUMERIC_CODES, _MAX_CATEGORY_CODES = 1024, 64
#: A category with fewer training rows is rare, unless its feature has few categories.
_MIN_FREQUENT_ROWS, _MAX_FEW_CATEGORIES = 16, 12
#: The weight, in rows, that shrinks a category's mean target and its mean gradient.
_TARGET_PRIOR_ROWS, _GRADIENT_PRIOR_ROWS = 3, 10


class BinnedTable(NamedTuple):
    """The codes of the numeric features, and the categories of the others. No target is used."""

    category_counts: Int32s
    #: Of shape (n_features, n_rows); unused for a categorical feature.
    codes: Array
    code_counts: Int32s
    #: By feature and code, the highest value that has the code. That of the last code is infinity.
    thresholds: Floats
    #: By categorical feature, each row's category. A missing value is one past the last category.
    categories: dict[int, Array]


def bin_table(X: Array, category_counts: Int32s) -> BinnedTable:
    """Give each distinct value of a numeric feature a code, or each quantile if there are too many."""
    n_rows, n_features = X.shape
    codes, code_counts = np.zeros((n_features, n_rows), np.uint16), np.ones(n_features, np.int32)
    thresholds, categories = np.full((n_features, min(n_rows, _MAX_NUMERIC_CODES)), np.inf), {}
    for feature, category_count in enumerate(category_counts.tolist()):
        values = X[:, feature].astype(np.float64)
        is_missing = np.isnan(values)
        # Two categories have only one order.
        if category_count > 2:
            categories[feature] = np.where(is_missing, category_count, values).astype(np.intp)
            continue
        edges = _compute_edges(values[~is_missing])
        thresholds[feature, : len(edges)], code_counts[feature] = edges, len(edges) + 1
        codes[feature] = np.where(is_missing, MISSING_CODE, np.searchsorted(edges, values))
    return BinnedTable(category_counts, codes, code_counts, thresholds, categories)


def _compute_edges(values: Floats) -> Floats:
    distinct, counts = np.unique(values, return_counts=True)
    indices = np.arange(len(distinct) - 1)
    if len(distinct) > _MAX_NUMERIC_CODES:
        quantiles = np.linspace(0, len(values), _MAX_NUMERIC_CODES + 1)[1:-1]
        indices = np.unique(np.searchsorted(counts.cumsum(), quantiles).clip(max=len(distinct) - 2))
    low, high = distinct[indices], distinct[indices + 1]
    midpoints = low / 2 + high / 2
    # The midpoint of adjacent floats can round to the higher one.
    return np.where((low <= midpoints) & (midpoints < high), midpoints, low)


class CategoryEncoder:
    """Orders the categories of one feature, from the rows of positive weight."""

    def __init__(self, categories: Array, category_count: int, weights: Floats) -> None:
        self._categories, self._weights = categories, weights
        self._totals = np.bincount(categories, weights, category_count + 1)
        row_counts = np.bincount(categories, weights > 0, category_count + 1)
        self._is_rare = (row_counts < _MIN_FREQUENT_ROWS) & (category_count > _MAX_FEW_CATEGORIES)
        self._rare_rows = np.flatnonzero(self._is_rare[categories] & (weights > 0))

    def encode_by_target(self, targets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the code of each category and of each row, in the order of the mean of `targets`.

        A training row of a rare category is encoded by the rows that precede it in a random order, so
        that its code is independent of its own target (Prokhorenkova et al. 2018).
        """
        categories = self._categories
        residuals = self._weights * (targets - self._weights @ targets / self._totals.sum())
        keys = np.bincount(categories, residuals, len(self._totals)) / (self._totals + _TARGET_PRIOR_ROWS)
        edges = np.unique(keys)
        if len(edges) > _MAX_CATEGORY_CODES:
            edges = np.unique(keys[rng.choice(categories, _MAX_CATEGORY_CODES)])
        edges = edges[:-1] / 2 + edges[1:] / 2
        category_codes = np.searchsorted(edges, keys).astype(np.uint16)
        row_codes = category_codes[categories]
        if len(self._rare_rows):
            rows = rng.permutation(self._rare_rows)
            rows = rows[np.argsort(categories[rows], kind="stable")]
            starts = np.searchsorted(categories[rows], categories[rows])
            sums, weights = (np.cumsum(values[rows]) - values[rows] for values in (residuals, self._weights))
            row_keys = (sums - sums[starts]) / (weights - weights[starts] + _TARGET_PRIOR_ROWS)
            row_codes[rows] = np.searchsorted(edges, row_keys)
        return category_codes, row_codes

    def encode_by_gradient(self, gradients: Array) -> tuple[Array, Array]:
        """Like `encode_by_target`, for weighted `gradients`. The rare categories share one code."""
        sums = np.bincount(self._categories, gradients, len(self._totals))
        keys = np.where(self._is_rare, 0, sums / (self._totals + _GRADIENT_PRIOR_ROWS))
        distinct_keys, ranks = np.unique(keys, return_inverse=True)
        category_codes = (ranks * min(1, _MAX_CATEGORY_CODES / len(distinct_keys))).astype(np.uint16)
        return category_codes, category_codes[self._categories]
