"""Train one member of a candidate."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from tanoak._engine.data.dataset import TrainingSet, rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Criterion, Forest
from tanoak._utils.arrays import Array, Floats
from tanoak.methods._base import MethodData
from tanoak.methods.auto._candidates import WIDE_COLUMN_COUNT, CandidateConfig
from tanoak.methods.auto.boosting.binning import BinnedTable, bin_table
from tanoak.methods.auto.boosting.booster import TREES_PER_ROUND, Booster, resolve_boosting_params
from tanoak.methods.auto.members import FeatureViews, Lens, Member
from tanoak.methods.auto.projections import (
    fit_kernel_ridge,
    fit_ridge,
    fit_rotation,
    sample_indices,
    scale_to_log_odds,
)


class MemberTrainer:
    """Trains members on subsets of one table."""

    def __init__(self, data: MethodData, n_threads: int) -> None:
        self.data, self.n_threads = data, n_threads
        self._category_counts = data.X.schema.category_counts
        scaler, scaled = Lens.fit_transform(data.X.table, data.X.schema.columns)
        self.views = FeatureViews(data.X.table, scaler)
        self.views.scaled = scaled
        self.output_range = self.compute_output_range(slice(None))
        #: By whether the rows are normalized.
        self._shared_ranks: dict[bool, TrainingSet] = {}

    def compute_output_range(self, rows: Array | slice) -> tuple[float, float]:
        """Return the bounds on the outputs of members that are trained on `rows`."""
        y = self.data.y[rows]
        return (0.0, 1.0) if self.data.n_classes else (float(y.min()), float(y.max()))

    def resolve_max_features(self, config: CandidateConfig, n_features: int) -> int:
        """The small value is Breiman's default. The large one is up to a few times the square root."""
        if config.variant == "boosted":
            return resolve_boosting_params(self.data.n_rows, n_features, config.max_depth).max_features
        root, is_large = math.sqrt(n_features), config.has_large_max_features
        if not self.data.is_classification:
            return max(1, int(min(n_features, 6 * root) if is_large else min(n_features / 3, 3 * root)))
        return int(min(n_features, 3 * root, max(0.6 * n_features, root + 2)) if is_large else root)

    def rank_shared_features(self, config: CandidateConfig) -> None:
        """Rank the features that all members of `config` share, if any. Call it before `train_member`."""
        is_normalized = config.variant == "normalized"
        if config.shares_features and is_normalized not in self._shared_ranks:
            X = self.views.normalized if is_normalized else self.views.encoded
            ranks = self._rank_features(X, self._category_counts, self.data.y, self.n_threads)
            self._shared_ranks[is_normalized] = ranks

    def create_booster(self, config: CandidateConfig, train: Array, seed: int) -> Booster:
        """Return a booster without trees, which holds out the rows that are not in `train`."""
        data = self.data
        params = resolve_boosting_params(data.n_rows, len(self._category_counts), config.max_depth)
        return Booster(
            self._binned_table, self._targets, data.weights, train, data.is_classification, params, seed
        )

    def convert_booster(self, booster: Booster, round_count: int) -> Member:
        """Return the member of the first `round_count` rounds of `booster`."""
        forest = booster.build_forest(round_count)
        return Member((forest,), link="logistic" if self.data.is_classification else "identity")

    def train_member(
        self, config: CandidateConfig, train: Array, n_trees: int, seed: int, n_threads: int
    ) -> Member:
        """Train one member on the rows at the indices `train`."""
        if config.variant == "boosted":
            booster, round_count = self.create_booster(config, train, seed), n_trees // TREES_PER_ROUND
            for _ in range(round_count):
                booster.grow_round()
            return self.convert_booster(booster, round_count)

        def grow_trees(ranks: TrainingSet, sampler: Sampler) -> Forest:
            criterion = Criterion.GINI if ranks.n_classes else Criterion.SQUARED_ERROR
            max_features = self.resolve_max_features(config, len(ranks.distinct_counts))
            params = TreeParams(
                criterion, max_features, config.splitter, min_samples_leaf=config.min_samples_leaf
            )
            return grow_forest(ranks, params, sampler, range(n_trees), n_threads)

        data, rng = self.data, np.random.default_rng(seed)
        weights = None if data.weights is None else data.weights[train]
        # Random splits decorrelate the trees without a bootstrap.
        draw_counts = None if config.splitter == Splitter.RANDOM else (data.n_rows,)
        if config.shares_features:
            is_normalized = config.variant == "normalized"
            table_weights = np.zeros(data.n_rows)
            table_weights[train] = 1 if weights is None else weights
            sampler = Sampler(seed, data.n_rows, draw_counts, weights=table_weights)
            return Member((grow_trees(self._shared_ranks[is_normalized], sampler),), is_normalized)

        scaled, targets, y = self.views.scaled[train], self._targets[train], data.y[train]
        if config.variant == "kernel":
            trend = fit_kernel_ridge(scaled, targets, weights, rng)
            return Member(trend=scale_to_log_odds(trend, scaled, targets, rng), link="logistic")
        n_features = len(self._category_counts)
        columns = (
            sample_indices(n_features, WIDE_COLUMN_COUNT, rng) if n_features > WIDE_COLUMN_COUNT else None
        )
        if config.variant == "rotated":
            member = Member(columns=columns, projection=fit_rotation(scaled, rng))
        elif config.variant == "discriminant":
            member = Member(columns=columns, projection=fit_ridge(scaled, targets, weights, rng))
        else:
            fit_trend = fit_kernel_ridge if config.variant == "fourier" else fit_ridge
            trend = fit_trend(scaled, targets, weights, rng)
            member, y = Member(columns=columns, trend=trend), (targets - trend.project_rows(scaled))[:, 0]
        category_counts = member.get_category_counts(self._category_counts)
        ranks = self._rank_features(member.build_features(self.views, train), category_counts, y, n_threads)
        forest = grow_trees(ranks, Sampler(seed + 1, len(train), draw_counts, weights=weights))
        return replace(member, forests=(forest,))

    @cached_property
    def _targets(self) -> Floats:
        """The target matrix, in which one column stands for two classes."""
        targets = self.data.build_target_matrix()
        return targets if self.data.n_classes > 2 else targets[:, :1]

    @cached_property
    def _binned_table(self) -> BinnedTable:
        return bin_table(self.views.encoded, self._category_counts)

    def _rank_features(self, X: Array, category_counts: Array, y: Array, n_threads: int) -> TrainingSet:
        n_classes = () if y.dtype.kind == "f" else (self.data.n_classes,)
        return rank_table(X, category_counts, y[:, None], n_classes, n_threads)
