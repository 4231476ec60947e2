"""Feature importance: permutation importance and unbiased mean decrease in impurity (MDI)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._utils.arrays import Array, Floats, Int32s
from tanoak._utils.param_validation import POSITIVE_INTEGER, validate_values
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._fitted_model import (
    FeatureSelection,
    FittedModel,
    mark_out_of_bag,
)
from tanoak.analysis._oob_gains import iterate_oob_gains
from tanoak.analysis._permutation import (
    PermutationLosses,
    accumulate_permutation_losses,
    create_permutation_context,
)
from tanoak.analysis._score_decrease import (
    PermutationPlan,
    Scorer,
    measure_cross_fitted,
    measure_held_out,
    measure_out_of_bag,
    measure_output_change,
    prepare_scoring,
)
from tanoak.analysis._training_rows import contains_training_rows, find_oob_data
from tanoak.analysis.result import Result, argsort_descending, draw_bars
from tanoak.estimators import BaseTreeModel, TrainingData
from tanoak.estimators._sampling import draw_seed, validate_sample_weight

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Small trees are batched into one task, up to about this many rows or result elements.
_BATCH_SIZE = 1 << 17


@dataclass(repr=False, eq=False)
class Importance(Result):
    """The importance of each feature or feature group.

    Attributes
    ----------
    names : list of str
        The names of the features or groups.
    mean : ndarray of shape (n_names,)
        The mean importance over the trees or the repeats, in the order of `names`.
    std_error : ndarray of shape (n_names,)
        The standard error of `mean` over those. It excludes the sampling variance of the data.
    measure : str
        A description of the quantity in `mean`.
    per_class : ndarray of shape (n_names, n_classes) or None
        The permutation importance within each class, for a single-output classifier.
    classes : ndarray of shape (n_classes,) or None
        The class labels.
    per_row : ndarray of shape (n_samples, n_names) or None
        The permutation importance for each sample, if requested. NaN if the sample is never out of bag.
    """

    names: list[str]
    mean: Floats
    std_error: Floats
    measure: str
    per_class: Floats | None = None
    classes: Array | None = None
    per_row: Floats | None = None

    @property
    def title(self) -> str:
        return f"Importance: {self.measure}"

    def table(self) -> dict[str, Array]:
        """Tabulate the importances in descending order.

        Returns
        -------
        dict of str to ndarray
            One row per name: ``feature``, ``importance``, ``std_error`` and one column per class.
        """
        table = {"feature": np.array(self.names), "importance": self.mean, "std_error": self.std_error}
        if self.classes is not None and self.per_class is not None:
            table |= {f"in {label}": self.per_class[:, i] for i, label in enumerate(self.classes)}
        order = argsort_descending(self.mean)
        return {name: column[order] for name, column in table.items()}

    def _draw_plot(self, ax: Axes) -> None:
        draw_bars(ax, self.names, self.mean, self.std_error)
        ax.set_xlabel(self.measure)


class _RunningMean:
    """The running mean of one vector per tree, and its standard error."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self._sum_of_squares = 0, np.zeros(size), np.zeros(size)

    def add_batch(self, batch: Floats) -> None:
        """Merge an array of shape (n_trees, size), after Chan, Golub and LeVeque (1979)."""
        if len(batch):
            old_count, self.count = self.count, self.count + len(batch)
            mean = batch.mean(axis=0)
            self._sum_of_squares += ((batch - mean) ** 2).sum(axis=0)
            self._sum_of_squares += (mean - self.mean) ** 2 * (old_count * len(batch) / self.count)
            self.mean += (mean - self.mean) * (len(batch) / self.count)

    @property
    def std_error(self) -> Floats:
        """NaN for a single tree."""
        return np.sqrt(self._sum_of_squares / (self.count * (self.count - 1) or np.nan))


def permutation_importance(
    forest: BaseEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    scoring: str | Scorer | None = None,
    n_repeats: int = 5,
    features: Mapping[str, FeatureSelection] | None = None,
    per_row: bool = False,
    random_state: RandomStateLike = 0,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Importance:
    """Compute how much worse a model predicts when a column of `X` is permuted (Breiman 2001).

    No row is scored by trees that were fitted on it, and `Importance.measure` states what was computed:

    - On held-out rows, the decrease in the score of the model.
    - On the training data of a bootstrapped forest, the increase in each tree's out-of-bag error rate or
      mean squared error, as in R's randomForest with ``scale=FALSE``. With `scoring`, for a forest family
      or after a step that mixes columns, the decrease in the out-of-bag score of the whole forest.
    - On the training rows of a method, or of a pipeline whose steps use `y`, the decrease in the score of
      clones that are fitted on up to five folds.

    Parameters
    ----------
    forest : fitted estimator
        A tanoak forest, tree or method, a pipeline or a search.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        Held-out rows, or the training features as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
        The target; for a causal forest, the treatment and the outcome as two columns. Without one, the
        importance is the mean squared change of the prediction.
    scoring : str or callable, optional
        The name of a scikit-learn scorer, or ``scorer(estimator, X, y)``. By default, the model's ``score``.
    n_repeats : int, default=5
        The number of permutations of each column. The per-tree error has one for each tree instead.
    features : dict of str to list, optional
        Disjoint groups of columns to permute jointly, as ``{name: [column names or indices]}``. By
        default, each column is permuted separately.
    per_row : bool, default=False
        Also compute the increase in the per-tree error of each sample.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the permutations.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``, or those of the held-out rows.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    Importance
        The permutation importance of each column or group.
    """
    validate_values("permutation_importance", {"n_repeats": n_repeats}, {"n_repeats": POSITIVE_INTEGER})
    model, seed = ExplainedModel(forest, X), draw_seed(random_state)
    data = None if y is None else find_oob_data(model, y, sample_weight, groups)
    if data is not None and scoring is None and (sources := model.find_forest_sources()) is not None:
        if not model.transformers:
            model, sources = ExplainedModel.from_encoded_rows(forest, X), np.arange(len(sources))
        names, column_groups = _resolve_feature_groups(model, features)
        return compute_per_tree_importance(
            model.predictor, data, names, column_groups[sources], per_row, seed
        )
    is_seen = y is not None and data is None and contains_training_rows(model, y, sample_weight, groups)
    needs_oob = isinstance(forest, BaseTreeModel) and (scoring is None or vars(forest).get("bootstrap"))
    if y is not None and is_seen and needs_oob:
        try:
            FittedModel(forest).encode_training_data(X, y, sample_weight, groups)
        except ValueError as error:
            raise ValueError(
                f"X contains training rows, which require out-of-bag results. {error} Or pass held-out rows."
            ) from None
    if per_row:
        raise ValueError(
            "per_row=True requires scoring=None and the training data of a bootstrapped forest, whose "
            "preceding steps, if any, transform each column separately and without y."
        )
    names, column_groups = _resolve_feature_groups(model, features)
    positions = np.array(model.positions)
    columns = [positions[column_groups == group].tolist() for group in range(len(names))]
    plan = PermutationPlan(columns, n_repeats, np.random.default_rng(seed))
    weights = validate_sample_weight(sample_weight, model.table.shape[0])
    if y is None:
        if scoring is not None:
            raise ValueError(f"scoring={scoring!r} requires y, but y is None.")
        measure, decreases = (
            "mean squared change of the prediction",
            measure_output_change(model, plan, weights),
        )
    else:
        target = prepare_scoring(forest, model, y, weights, groups, scoring)
        if data is not None:
            rows, decreases = "OOB", measure_out_of_bag(model, data, target, plan)
        elif is_seen:
            rows, decreases = "cross-validated", measure_cross_fitted(model, target, groups, plan)
        else:
            rows, decreases = "held-out", measure_held_out(model.build_estimator(), model.table, target, plan)
        measure = f"decrease in {rows} {target.score_name}"
    overall = _RunningMean(len(names))
    overall.add_batch(decreases)
    return Importance(names, overall.mean, overall.std_error, f"{measure} after permutation")


def compute_per_tree_importance(
    forest: BaseTreeModel,
    data: TrainingData,
    names: list[str],
    feature_groups: Int32s,
    per_row: bool,
    seed: int,
) -> Importance:
    """Return Breiman's importance of each group. `feature_groups` indexes `names`, or is past its end."""
    model = FittedModel(forest)
    n_rows, n_groups, n_classes = len(data.y), len(names), model.n_classes + 1
    codes = model.get_class_codes(data.y)
    context = create_permutation_context(model.forest, data.X, data.y, codes, feature_groups, n_groups, seed)
    row_shape = (n_rows if per_row else 0, n_groups)

    def evaluate_batch(trees: slice) -> tuple[PermutationLosses, Array]:
        draw_counts = np.array([data.sampler.count_draws(i) for i in range(trees.start, trees.stop)])
        oob_mask, shape = mark_out_of_bag(data, draw_counts), (len(draw_counts), n_classes)
        losses = PermutationLosses(np.zeros((*shape, n_groups)), np.zeros(shape), np.zeros(row_shape))
        accumulate_permutation_losses(model.forest, context, trees.start, oob_mask, losses)
        return losses, oob_mask[:, : row_shape[0]].sum(axis=0)

    overall = _RunningMean(n_groups)
    class_sums, class_tree_counts = np.zeros((n_classes, n_groups)), np.zeros(n_classes)
    row_sums, row_tree_counts = np.zeros(row_shape), np.zeros(row_shape[0])
    batches = split_range(len(model.forest), max(1, _BATCH_SIZE // max(n_rows, n_classes * n_groups)))
    results = map_ordered(evaluate_batch, batches, min(model.n_threads, len(batches)))
    for (increase, oob_counts, row_increase), tree_counts in results:
        has_oob = oob_counts.any(axis=1)
        overall.add_batch(increase.sum(axis=1)[has_oob] / oob_counts.sum(axis=1, keepdims=True)[has_oob])
        class_sums += (increase / np.maximum(oob_counts, 1)[:, :, None]).sum(axis=0)
        class_tree_counts += (oob_counts > 0).sum(axis=0)
        row_sums += row_increase
        row_tree_counts += tree_counts
    with np.errstate(invalid="ignore"):
        return Importance(
            names,
            overall.mean,
            overall.std_error,
            f"increase in per-tree OOB {model.loss_name} after permutation",
            per_class=class_sums[:-1].T / class_tree_counts[:-1] if model.n_classes else None,
            classes=model.classes,
            per_row=row_sums / row_tree_counts[:, None] if per_row else None,
        )


def unbiased_importance(
    forest: BaseTreeModel,
    X: TableLike,
    y: ColumnLike,
    *,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Importance:
    """Compute the mean decrease in impurity (MDI), debiased with the out-of-bag samples.

    The usual gain of a split is the squared difference between its children's means. It is positive even
    for noise, and grows with the feature's cardinality. Here one of the two factors is the difference
    among the out-of-bag samples (after Zhou and Hooker 2021), so the expected gain of noise is zero. The
    unit is Gini impurity or squared error, regardless of the criterion that grew the trees.

    Parameters
    ----------
    forest : fitted tanoak forest
        Fitted with ``bootstrap=True``.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The training target, as passed to ``fit``.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    Importance
        The out-of-bag mean decrease in impurity of each feature, which can be negative.
    """
    model = FittedModel(forest)
    data = model.encode_training_data(X, y, sample_weight, groups)
    names = model.feature_names
    overall = _RunningMean(len(names))
    for gains in iterate_oob_gains(model, data):
        overall.add_batch(gains)
    return Importance(names, overall.mean, overall.std_error, "OOB mean decrease in impurity")


def _resolve_feature_groups(
    model: ExplainedModel, features: Mapping[str, FeatureSelection] | None
) -> tuple[list[str], Int32s]:
    """Return the group names and each feature's group index, which is `len(names)` if it is in none."""
    if features is None:
        return model.names, np.arange(len(model.names), dtype=np.int32)
    if not isinstance(features, Mapping) or not features:
        raise ValueError(
            f"features must be a dict of groups, such as {{'size': ['length', 'width']}}. Got {features!r}."
        )
    names = list(map(str, features))
    feature_groups = np.full(len(model.names), len(names), np.int32)
    for group, selection in enumerate(features.values()):
        for index in model.resolve_features(selection):
            if feature_groups[index] < group:
                raise ValueError(
                    f"The groups in features must be disjoint, but {model.names[index]!r} is in both "
                    f"{names[feature_groups[index]]!r} and {names[group]!r}. Use separate calls."
                )
            feature_groups[index] = group
    return names, feature_groups
