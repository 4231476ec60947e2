"""The scikit-learn interface of AutoForest."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.utils import _safe_indexing

from tanoak._evaluation.calibration import fit_calibrator
from tanoak._evaluation.splitters import split_latest_rows
from tanoak._model.calibrator import Calibrator
from tanoak._model.migration import MigrationMixin
from tanoak._model.node_statistics import compute_impurity_importance
from tanoak._model.schema import Label
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.blas_threads import limit_blas_threads
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    BOOLEAN,
    N_JOBS,
    NONE,
    POSITIVE_REAL,
    RANDOM_STATE,
    Constraints,
    allow_instances,
    allow_integers,
    allow_options,
    validate_parameters,
)
from tanoak._utils.thread_pool import map_ordered, resolve_thread_count, split_range
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, RandomStateLike, TableLike
from tanoak.estimators._sampling import (
    apply_class_weight,
    get_nonzero_weight_mask,
    rescale_weights,
    validate_sample_weight,
)
from tanoak.features import TablePreparer
from tanoak.features._base import create_generator
from tanoak.methods._base import (
    BaseMethod,
    BaseMethodClassifier,
    BaseMethodRegressor,
    HeldOutOutputs,
    MethodData,
)
from tanoak.methods.auto._progress import SearchProgress
from tanoak.methods.auto._search import FORWARD_COST, BlendSearch
from tanoak.methods.auto._trainer import MemberTrainer
from tanoak.methods.auto.members import FeatureViews
from tanoak.tables._split_data import TimesLike
from tanoak.tables.encoding import EncodedMatrix, adapt_table, encode_features
from tanoak.tables.encoding._features import resolve_categorical_indices

_MAX_BATCH_ELEMENTS = 1 << 21
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 256, 1 << 14
#: The defaults of the parameters that release 0.1.0 lacked.
_NEWER_DEFAULTS: Mapping[str, Any] = {"keep": (), "verbose": 0, "class_weight": None, "calibrate": True}


class _FittedState(MigrationMixin):
    """Declared on the dataclass, this attribute would become a parameter."""

    #: None for regression, with `calibrate=False`, and in a model from release 0.1.0.
    calibrator_: Calibrator | None = None


@dataclass(repr=False, eq=False)
class _AutoForest(_FittedState, BaseMethod):
    time_budget: float | None = None
    _: KW_ONLY
    effort: float = 1.0
    categorical_features: CategoricalFeatures = None
    keep: Sequence[str] = ()
    n_jobs: int | None = None
    random_state: RandomStateLike = None
    verbose: int = 0

    _param_constraints: ClassVar[Constraints] = {
        "time_budget": POSITIVE_REAL | NONE,
        "effort": POSITIVE_REAL,
        "categorical_features": ARRAY_LIKE | NONE,
        "keep": ARRAY_LIKE,
        "n_jobs": N_JOBS,
        "random_state": RANDOM_STATE,
        "verbose": allow_integers(0) | BOOLEAN,
    }
    _renamed_attributes: ClassVar[Mapping[str, str]] = {"lens_": "scaler_", "limits_": "output_range_"}

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        times: TimesLike = None,
    ) -> Self:
        """Grow the candidate forests and fit their blend weights.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Missing values and categorical columns are supported. A dataframe is prepared by
            `tanoak.features.TablePreparer`, which excludes identifiers and adds calendar features.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for the forests, the blend and the validation score.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label are held out together, so that the blend suits unseen groups. By
            default, the copies of a row are.
        times : array-like of shape (n_samples,) or False, optional
            Dates or numbers that order the rows, so that validation goes forward in time. By default,
            a time order is inferred from a timestamp column or from autocorrelation; False disables that.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        start_time = time.perf_counter()
        progress = SearchProgress(self.verbose)
        data = self._prepare_training_data(X, y, sample_weight, groups, times)
        data, class_weights = self._apply_class_weight(data)
        forward_split = None if data.times is None else split_latest_rows(data)
        seconds = self.time_budget and self.time_budget / (1 + FORWARD_COST * bool(forward_split))
        with limit_blas_threads():
            trainer = MemberTrainer(data, resolve_thread_count(self.n_jobs))
            search = BlendSearch(trainer, create_generator(self.random_state), progress)
            stop_reason = search.grow_blend(self.effort, seconds and start_time + seconds)
            weights, held_out = search.fit_weights()
            scores = search.score_candidates()
            if forward_split:
                held_out, scores = search.score_forward(forward_split)
        can_hold_out = forward_split or data.groups is None or np.ptp(data.groups) > 0
        if can_hold_out and getattr(self, "calibrate", False):
            self.calibrator_ = fit_calibrator(held_out.outputs, held_out.data.y, held_out.data.weights)
        self._store_validation(_remove_class_weights(held_out, class_weights) if can_hold_out else None)
        self.target_mean_ = np.average(data.build_target_matrix(), axis=0, weights=data.weights)
        self.scaler_, self.output_range_ = trainer.views.scaler, trainer.output_range
        candidate_members = [candidate.merge_members() for candidate in search.candidates]
        self.members_ = [
            (float(weight * fraction), member)
            for weight, members in zip(weights, candidate_members, strict=True)
            for fraction, member in members
            if weight
        ]
        _, default_member = candidate_members[0][0]
        self.feature_importances_ = compute_impurity_importance(default_member.forests[0])
        self.report_ = search.build_report(weights, scores, stop_reason)
        progress.print_step(f"{self.report_.title}; validation score {self.validation_score_:.4f}")
        return self

    def _prepare_training_data(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None,
        groups: ColumnLike | None,
        times: TimesLike,
    ) -> MethodData:
        validate_parameters(self)
        source, categorical = adapt_table(self._require_dense(X)), self.categorical_features
        if source.names is None or isinstance(source, EncodedMatrix):
            return self._read_training_data(source, y, sample_weight, groups, times, categorical)
        names = [source.names[index] for index in resolve_categorical_indices(categorical, source)]
        mask = get_nonzero_weight_mask(validate_sample_weight(sample_weight, source.shape[0]))
        rows = X if mask is None else _safe_indexing(X, np.flatnonzero(mask))
        schema = TablePreparer(keep=self.keep, categorical=names).fit(rows).schema_
        # The schema holds the preparer's rules, so encoding an input also prepares it.
        table = EncodedMatrix(encode_features(schema, source, warn=False), schema)
        return self._read_training_data(table, y, sample_weight, groups, times)

    def _apply_class_weight(self, data: MethodData) -> tuple[MethodData, Floats | None]:
        """Return the rows of positive weight after `class_weight`, and each class's factor."""
        weights = rescale_weights(data.weights)
        if getattr(self, "class_weight", None) is None:
            return replace(data, weights=weights), None
        weighted = apply_class_weight(vars(self), self.schema_, data.y[:, None], weights)
        totals = np.bincount(data.y, weights, data.n_classes)
        factors = np.bincount(data.y, weighted, data.n_classes) / np.where(totals > 0, totals, 1)
        data = replace(data, weights=weighted)
        return data if factors.all() else data.take_rows(np.flatnonzero(factors[data.y])), factors

    def __getstate__(self) -> dict[str, object]:
        # The keys of a study checkpoint hash this state, so a new parameter must not change them.
        state = dict(super().__getstate__())
        for name, default in _NEWER_DEFAULTS.items():
            if name in state and np.array_equal(state[name], default):
                del state[name]
        return state

    def _predict_outputs(self, encoded: Array) -> Floats:
        n_outputs = len(getattr(self, "classes_", [0]))

        def predict_batch(rows: slice) -> Floats:
            views, total = (
                FeatureViews(encoded[rows], self.scaler_),
                np.zeros((rows.stop - rows.start, n_outputs)),
            )
            for weight, member in self.members_:
                total += weight * member.predict_outputs(views, slice(None), self.output_range_, n_outputs)
            total = total.clip(*self.output_range_)
            return total if self.calibrator_ is None else self.calibrator_.transform(total)

        batch_size = min(
            _MAX_BATCH_ELEMENTS // len(self.scaler_.view), _MAX_BATCH_ROWS, -(-len(encoded) // 4)
        )
        batches = split_range(len(encoded), max(_MIN_BATCH_ROWS, batch_size))
        n_threads = min(resolve_thread_count(self.n_jobs), len(batches))
        with limit_blas_threads():
            return np.concatenate(list(map_ordered(predict_batch, batches, n_threads)))

    def _validate_loaded_state(self) -> None:
        if not np.isclose(total := sum(weight for weight, _ in self.members_), 1):
            raise ValueError(f"the weights of members_ sum to {total}, not 1")
        is_classification = hasattr(self, "classes_")
        if self.calibrator_ is not None and not (is_classification and type(self.calibrator_) is Calibrator):
            raise ValueError(f"calibrator_={self.calibrator_!r} is invalid for {type(self).__name__}")
        for _, member in self.members_:
            if member.link != "identity" and not (is_classification and member.link == "logistic"):
                raise ValueError(
                    f"a member has link={member.link!r}, which {type(self).__name__} does not use"
                )
            if not member.forests and member.trend is None:
                raise ValueError("a member has neither a forest nor a trend")
            # Tree traversal does not check category codes against the forest's category counts.
            counts = member.get_category_counts(self.schema_.category_counts)
            if any(not np.array_equal(forest.category_counts, counts) for forest in member.forests):
                raise ValueError("a forest in members_ does not match its input features")
            if member.uses_normalized_rows and self.schema_.encoded_indices:
                raise ValueError("a forest in members_ normalizes rows that have categorical features")
            projection = member.projection
            if projection is not None and projection.weights.shape[1:] != projection.bias.shape:
                raise ValueError("a projection in members_ has weights and bias of different widths")


def _remove_class_weights(held_out: HeldOutOutputs, class_weights: Floats | None) -> HeldOutOutputs:
    """Return `held_out` with the sample weights alone, which are those of `score`."""
    data = held_out.data
    if class_weights is None or data.weights is None:
        return held_out
    return held_out._replace(data=replace(data, weights=data.weights / class_weights[data.y]))


@dataclass(repr=False, eq=False, kw_only=True)
class AutoForestClassifier(BaseMethodClassifier, _AutoForest):
    """A self-tuning blend of forests for classification.

    The candidates are random forests, extra trees, boosted trees, a kernel ridge regression, and forests on
    rotated features, discriminant features or the residuals of a trend. Their weights and a calibrator are
    fitted to out-of-fold predictions, and trees are added until the score converges.

    Parameters
    ----------
    time_budget : float or None, default=None
        Stop after about this many seconds, or earlier on convergence. At least ten trees are grown. With a
        budget, the result depends on the machine's speed as well as on `random_state`.
    effort : float, default=1.0
        Scales the initial number of trees, the limit on boosting rounds and, without `time_budget`, the limit
        on additional trees.
    categorical_features : array-like of str, int or bool, default=None
        The names, indices or mask of the numeric columns to treat as categorical.
    keep : sequence of str, default=()
        The columns of a dataframe to retain even if they are detected as row identifiers.
    n_jobs : int or None, default=None
        The number of threads. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, the projections and the trees.
    verbose : int, default=0
        If positive, print each candidate's progress to standard error.
    class_weight : dict, "balanced" or None, default=None
        A factor on the sample weights of each class. "balanced" gives all classes the same total weight.
        The probabilities are then those of the reweighted classes.
    calibrate : bool, default=True
        Whether to calibrate the probabilities on out-of-fold predictions. It changes no predicted label.

    Attributes
    ----------
    validation_score_ : float
        The estimated accuracy on new data, from rows held out from both the trees and the weights.
    report_ : BlendReport
        The candidates and their weights. It prints as a table.
    feature_importances_ : ndarray of shape (n_features,)
        The mean decrease in impurity of the first candidate, a default random forest.
    validation_recall_, validation_support_ : ndarray of shape (n_classes,)
        The recall of each class in that validation, and its number of rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    calibrator_ : Calibrator or None
        The map that `predict_proba` applies to the blend.
    """

    class_weight: Mapping[Label, float] | Literal["balanced"] | None = None
    calibrate: bool = True

    _param_constraints: ClassVar[Constraints] = {
        "class_weight": allow_options("balanced") | allow_instances(dict) | NONE,
        "calibrate": BOOLEAN,
    }


class AutoForestRegressor(BaseMethodRegressor, _AutoForest):
    """A self-tuning blend of forests for regression.

    The candidates are random forests, extra trees, boosted trees, and forests on rotated features or on the
    residuals of a trend. Their weights are fitted to out-of-fold predictions, and trees are added until the
    score converges.

    Parameters
    ----------
    time_budget : float or None, default=None
        Stop after about this many seconds, or earlier on convergence. At least ten trees are grown. With a
        budget, the result depends on the machine's speed as well as on `random_state`.
    effort : float, default=1.0
        Scales the initial number of trees, the limit on boosting rounds and, without `time_budget`, the limit
        on additional trees.
    categorical_features : array-like of str, int or bool, default=None
        The names, indices or mask of the numeric columns to treat as categorical.
    keep : sequence of str, default=()
        The columns of a dataframe to retain even if they are detected as row identifiers.
    n_jobs : int or None, default=None
        The number of threads. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, the projections and the trees.
    verbose : int, default=0
        If positive, print each candidate's progress to standard error.

    Attributes
    ----------
    validation_score_ : float
        The estimated R2 on new data, from rows held out from both the trees and the weights.
    report_ : BlendReport
        The candidates and their weights. It prints as a table.
    feature_importances_ : ndarray of shape (n_features,)
        The mean decrease in impurity of the first candidate, a default random forest.
    """
