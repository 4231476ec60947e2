"""Grow forests on features and their row-permuted *shadows*, from one ranking of the table."""

from dataclasses import replace

import numpy as np

from tanoak._engine.data.dataset import TrainingSet, compute_offsets
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike
from tanoak.analysis.importance import compute_per_tree_importance
from tanoak.estimators import BaseForest
from tanoak.estimators._fitting import assign_forest, prepare_fit, rebuild_grower
from tanoak.estimators._prediction import get_thread_count
from tanoak.tables.encoding import EncodedMatrix

#: The best of a few shadows is too easy for a noise feature to beat.
_MIN_SHADOWS = 24


class ShadowTrial:
    """Compares the importance of some features with that of the shadows of all features."""

    def __init__(self, forest: BaseForest, table: EncodedMatrix, y: ColumnLike, groups: Array | None) -> None:
        self._forest, self._groups = forest, groups
        self._prepared = prepare_fit(forest, table, y, None, groups)

    def compute_importances(self, features: Array, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Grow a forest with new shadows, and return the z-scores of `features` and of the shadows."""
        prepared, forest = self._prepared, self._forest
        ranked, X = prepared.grower.ranked_data, prepared.data.X
        assert isinstance(ranked, TrainingSet)
        # The shadows of one permutation keep the correlations of the features.
        donors = [self._permute_rows(len(X), rng) for _ in range(-(-_MIN_SHADOWS // X.shape[1]))]
        positions = np.argsort(ranked.order)
        permutations = [positions[rows[ranked.order]] for rows in donors]
        sources = np.append(features, np.tile(np.arange(X.shape[1]), len(donors)))
        extended = replace(
            prepared,
            schema=replace(
                prepared.schema, columns=[prepared.schema.columns[index] for index in sources.tolist()]
            ),
            data=prepared.data._replace(X=np.hstack([X[:, features], *(X[rows] for rows in donors)])),
            grower=replace(prepared.grower, ranked_data=append_shadows(ranked, features, permutations)),
        )
        forest.random_state = seed = int(rng.integers(2**31))
        grower = rebuild_grower(forest, extended, self._groups)
        assign_forest(
            forest, extended.schema, grower.grow_trees(range(forest.n_estimators), get_thread_count(forest))
        )
        data, indices = (
            extended.data._replace(sampler=grower.sampler),
            np.arange(len(sources), dtype=np.int32),
        )
        result = compute_per_tree_importance(forest, data, extended.schema.names, indices, False, seed)
        z_scores = np.divide(
            result.mean, result.std_error, out=np.zeros(len(sources)), where=result.std_error > 0
        )
        return z_scores[: len(features)], z_scores[len(features) :]

    def _permute_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return each row's donor. Groups and blocks of time move together, so shadows depend on them too."""
        if self._groups is None:
            return rng.permutation(n_rows)
        codes, donors = np.unique(self._groups, return_inverse=True)[1], np.empty(n_rows, np.intp)
        recipients, shuffled = (
            np.argsort(rng.permutation(codes.max() + 1)[codes], stable=True) for _ in range(2)
        )
        donors[recipients] = shuffled
        return donors


def append_shadows(ranked: TrainingSet, features: Array, permutations: list[Array]) -> TrainingSet:
    """Return the dense table of `features`, followed by all columns in each of `permutations` of the rows."""
    columns, n_rows = ranked.columns, ranked.columns.n_rows
    *blocks, padding = np.split(columns.ranks_by_column, columns.column_start[1:])
    shadows = [block.reshape(n_rows, -1)[rows].ravel() for rows in permutations for block in blocks]
    sources = np.append(features, np.tile(np.arange(len(blocks)), len(permutations)))
    values = np.split(columns.distinct_values, columns.value_offsets[1:])
    extended = columns.replace_fields(
        n_categories=columns.n_categories[sources],
        distinct_values=np.concatenate([values[index] for index in sources]),
        value_offsets=compute_offsets(np.diff(columns.value_offsets)[sources]),
        rank_bytes=columns.rank_bytes[sources],
        ranks_by_column=np.concatenate([*(blocks[index] for index in features), *shadows, padding]),
        column_start=compute_offsets(columns.rank_bytes[sources]) * n_rows,
    )
    return replace(ranked, columns=extended, distinct_counts=ranked.distinct_counts[sources], derived={})
