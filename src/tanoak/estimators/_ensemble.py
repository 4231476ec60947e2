"""The base class of every forest: those that classify or regress, and the forest families."""

from contextlib import nullcontext
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from tanoak._engine.sampling import MIN_OOB_FRACTION
from tanoak._evaluation.oob import compute_oob_mask
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.progress import ProgressReporter
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators._backend import get_backend
from tanoak.estimators._base import BaseTreeEstimator
from tanoak.estimators._fitting import assign_forest, finalize_fit, prepare_fit, validate_model_parameters
from tanoak.estimators._growth import ForestGrower, report_progress
from tanoak.estimators._prediction import (
    get_thread_count,
    get_voting_forest,
    require_fitted,
    run_backend,
)
from tanoak.estimators._sampling import draw_seed
from tanoak.estimators._training_data import TrainingData
from tanoak.estimators._tree_arrays import build_path_matrix


class BaseTreeEnsemble(BaseTreeEstimator):
    """Independently randomized trees.

    A forest family is a dataclass that derives from this class, sets `_criterion`, declares its parameters
    and overrides the hooks of `BaseTreeEstimator`.
    """

    n_estimators: int
    random_state: RandomStateLike

    # As for scikit-learn's forests, metadata routing of `groups` to a splitter must not raise an error.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def apply(self, X: TableLike) -> Array:
        """Return the index of the leaf that each sample reaches in each tree.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators)
            The index of the leaf among the nodes of its tree.
        """
        return run_backend(self, "predict_leaves", X).astype(np.intp)

    def decision_path(self, X: TableLike) -> tuple[csr_array | csr_matrix, Array]:
        """Return the nodes that each sample traverses in each tree.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, n_nodes)
            1 for each node on the path from a root to a leaf.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            The columns of tree `i` are `n_nodes_ptr[i]:n_nodes_ptr[i + 1]`.
        """
        leaves = run_backend(self, "predict_leaves", X)
        return build_path_matrix(self.forest_, leaves), self.forest_.starts[:, 0].copy()

    @property
    def estimators_samples_(self) -> list[Array]:
        """The sorted indices of the in-bag samples of each tree, repeated as often as they were drawn."""
        require_fitted(self)
        if "sampler_" not in vars(self):
            raise AttributeError(
                "This model does not store its sampler. "
                "Use model.encode_training_data(X, y, ...).sampler.count_draws(tree) instead."
            )
        rows = np.arange(self.sampler_.n_rows, dtype=np.int32)
        return [rows.repeat(self.sampler_.count_draws(tree)) for tree in range(len(self.forest_))]

    def __len__(self) -> int:
        require_fitted(self)
        return len(self.forest_)

    def __bool__(self) -> bool:
        return True

    def _fit_forest(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
    ) -> Self:
        if vars(self).get("warm_start") and self.__sklearn_is_fitted__():
            return self._add_trees(X, y, sample_weight, groups)
        prepared = prepare_fit(self, X, y, sample_weight, groups)
        return finalize_fit(self, prepared, self._grow_trees(prepared.grower, 0))

    def _grow_trees(self, grower: ForestGrower, first_tree: int) -> Forest:
        verbose = vars(self).get("verbose", 0)
        step = 1 if verbose > 1 else -(-self.n_estimators // 10)
        reporter = ProgressReporter("grown {done} of {total} trees", step=step)
        callback = reporter.make_increment_callback(first_tree, self.n_estimators)
        with report_progress(callback) if verbose else nullcontext():
            return grower.grow_trees(range(first_tree, self.n_estimators), get_thread_count(self))

    def _append_trees(self, grower: ForestGrower) -> Forest:
        """Return the fitted trees, followed by new ones up to `n_estimators`."""
        forest = self.forest_
        if self.n_estimators < len(forest):
            raise ValueError(
                f"n_estimators={self.n_estimators} is fewer than the {len(forest)} trees that warm_start "
                "keeps. Increase it, or set warm_start=False."
            )
        if self.n_estimators == len(forest):
            warn_user(f"warm_start grew no trees, because n_estimators={self.n_estimators} is unchanged.")
            return forest
        return forest.replace_trees([*forest, *self._grow_trees(grower, len(forest))])

    def _add_trees(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
    ) -> Self:
        validate_model_parameters(self)
        forest = self.forest_
        seed = self.seed_ if "seed_" in vars(self) else draw_seed(self.random_state)
        min_oob_fraction = self._min_oob_fraction if self._fingerprint else MIN_OOB_FRACTION
        arguments = X, y, sample_weight, groups
        prepared = prepare_fit(
            self, *arguments, schema=self.schema_, seed=seed, min_oob_fraction=min_oob_fraction
        )
        criterion, n_outputs = prepared.grower.params.criterion, prepared.data.y.shape[1]
        if self._criterion is None and (criterion, n_outputs) != (forest.criterion, forest.n_outputs):
            raise ValueError(
                f"warm_start=True cannot change the criterion (now {self.criterion!r}) or the number of "
                f"outputs (now {n_outputs}). Set warm_start=False."
            )
        is_same_data = prepared.data.compute_fingerprint(get_thread_count(self)) == self._fingerprint
        for name in "oob_score", "calibrate":
            if vars(self).get(name) and not is_same_data:
                raise ValueError(
                    f"{name} needs every tree to come from the same rows and sampling, but warm_start keeps "
                    f"trees from others. Set {name}=False or warm_start=False."
                )
        forest = self._append_trees(prepared.grower)
        if is_same_data:
            return finalize_fit(self, prepared, forest)
        assign_forest(self, prepared.schema, forest).seed_ = seed
        return self

    def _predict_oob_means(self, data: TrainingData) -> Floats:
        """Return each training row's mean out-of-bag leaf value, and warn about the rows that have none."""
        means = get_backend(vars(self).get("device", "cpu")).predict_oob(
            get_voting_forest(self), data.X, data.sampler, get_thread_count(self)
        )
        n_unscored = np.count_nonzero(~compute_oob_mask(means))
        if n_unscored and vars(self).get("oob_score", True):
            warn_user(
                f"{n_unscored:,} of {len(means):,} rows were never out of bag, so their out-of-bag "
                "predictions are NaN and oob_score_ excludes them. Increase n_estimators."
            )
        return means
