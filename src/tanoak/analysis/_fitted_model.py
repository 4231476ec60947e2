"""The view of a fitted model and its training data that the analyses share."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tanoak._engine.inference.predict import MAX_LEAVES_PER_BATCH, iterate_tree_leaves, predict_leaves
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Bools, Int32s, Int64s
from tanoak._utils.thread_pool import resolve_thread_count, split_range
from tanoak._utils.typing import ColumnLike, FeatureMatrix, TableLike
from tanoak.estimators import BaseTreeModel, TrainingData
from tanoak.estimators._families import reject_family
from tanoak.estimators._prediction import encode_input, get_voting_forest
from tanoak.tables.encoding._adapters import format_column_label
from tanoak.tables.encoding._matching import suggest_name
from tanoak.tables.encoding._targets import format_label

if TYPE_CHECKING:
    from tanoak.analysis.clustering import UnsupervisedForest

type AnalyzableModel = BaseTreeModel | UnsupervisedForest
#: One feature or several, by column label or index.
type FeatureSelection = Hashable | Iterable[Hashable]


class LeafAssignment(NamedTuple):
    """Row indices, and the leaf of one tree that each row reaches."""

    rows: Int64s
    leaves: Int32s


class FittedModel:
    """A fitted tree or forest, or the forest inside an `UnsupervisedForest`."""

    def __init__(self, model: AnalyzableModel) -> None:
        estimator = getattr(model, "contrast_forest_", model)
        if not isinstance(estimator, BaseTreeModel):
            reject_family(estimator, "this analysis", "It needs a forest that classifies or regresses.")
            raise TypeError(
                f"forest must be a fitted tanoak forest or tree. Got {type(model).__name__}. If the forest "
                "is the last step of a pipeline, pass that step and the transformed data. Convert a "
                "scikit-learn forest with tanoak.export.from_sklearn."
            )
        self.estimator, self.forest, self.schema = estimator, get_voting_forest(estimator), estimator.schema_
        self.feature_names = list(self.schema.names)
        self.n_threads = resolve_thread_count(getattr(model, "n_jobs", None))
        #: Only a single-output classifier has per-class results; None for any other model.
        self.classes = self.schema.get_labels() if len(self.schema.classes) == 1 else None
        self.n_classes = 0 if self.classes is None else len(self.classes)
        self.loss_name = "error rate" if self.schema.classes else "mean squared error"
        self.has_scalar_output = self.forest.value_width == 1 and not self.schema.classes

    @property
    def output_names(self) -> list[str]:
        """The name of each component of a prediction."""
        classes = [self.schema.get_labels(output) for output in range(len(self.schema.classes))]
        return list_output_names(classes, self.forest.value_width)

    def encode_input(self, X: TableLike) -> FeatureMatrix:
        """Return `X` as the matrix that the trees split on."""
        return encode_input(self.estimator, X)

    def predict_leaves(self, X: TableLike) -> Int32s:
        """Return the leaf indices of the unencoded `X`, with shape (n_rows, n_trees)."""
        return predict_leaves(self.forest, self.encode_input(X), self.n_threads)

    def get_class_codes(self, y: Array) -> Int64s:
        """Return the index in `classes` of each row of the encoded `y`; zeros if `classes` is None."""
        return y[:, 0].astype(np.int64) if self.n_classes else np.zeros(len(y), np.int64)

    def require_classifier(self, function_name: str) -> None:
        """Raise ValueError unless the model is a single-output classifier."""
        if not self.n_classes:
            actual = f"has {self.forest.n_outputs} outputs" if self.schema.classes else "is a regressor"
            raise ValueError(f"{function_name} requires a single-output classifier, but forest {actual}.")

    def encode_training_data(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
    ) -> TrainingData:
        """Encode the arguments of `fit`. Reject other data, and a model without out-of-bag rows."""
        data = self.estimator.encode_training_data(X, y, sample_weight, groups)
        if not has_out_of_bag_rows(data, len(self.forest)):
            raise ValueError(
                f"forest is a {type(self.estimator).__name__} whose trees were all fitted on every row, so "
                "it has no out-of-bag rows. Fit a forest with bootstrap=True."
            )
        return data

    def iterate_oob_leaves(self, data: TrainingData) -> Iterator[LeafAssignment]:
        """Yield each tree's out-of-bag rows and their leaves."""
        for index, leaves in enumerate(iterate_tree_leaves(self.forest, data.X, self.n_threads)):
            rows = np.flatnonzero(mark_out_of_bag(data, data.sampler.count_draws(index)))
            yield LeafAssignment(rows, leaves[rows])


def list_output_names(classes: Sequence[Iterable[object]], n_outputs: int) -> list[str]:
    """Name the `n_outputs` components of a prediction. `classes` has each target's labels, or is empty."""
    if len(classes) == 1:
        return list(map(format_label, classes[0]))
    if classes:
        return [f"y{i}={format_label(label)}" for i, labels in enumerate(classes) for label in labels]
    return ["prediction"] if n_outputs == 1 else [f"y{i}" for i in range(n_outputs)]


def resolve_features(features: FeatureSelection, names: list[str], has_non_text_names: bool) -> list[int]:
    """Return the index in `names` of each of `features`."""

    def resolve_feature(key: object) -> int:
        if isinstance(key, Integral) and 0 <= int(key) < len(names):
            return int(key)
        if (isinstance(key, str) or has_non_text_names) and format_column_label(key) in names:
            return names.index(format_column_label(key))
        hint = suggest_name(key, names) if isinstance(key, str) else ""
        raise ValueError(
            f"features contains {key!r}, which is not a feature name or an index below {len(names)}.{hint}"
        )

    is_label = isinstance(features, str) or (
        isinstance(features, tuple) and format_column_label(features) in names
    )
    return list(
        map(resolve_feature, features if isinstance(features, Iterable) and not is_label else [features])
    )


def mark_out_of_bag(data: TrainingData, draw_counts: Int32s) -> Bools:
    """Return the mask of the rows that were not drawn, excluding the rows of zero weight."""
    weights = data.sampler.weights
    mask: Bools = draw_counts == 0 if weights is None else (draw_counts == 0) & (weights > 0)
    return mask


def has_out_of_bag_rows(data: TrainingData, n_trees: int) -> bool:
    """Return whether some row is out of bag for one of the first `n_trees` trees."""
    return any(mark_out_of_bag(data, data.sampler.count_draws(index)).any() for index in range(n_trees))


def iterate_row_leaves(forest: Forest, X: FeatureMatrix, n_threads: int) -> Iterator[Int32s]:
    """Yield the leaf indices in all trees for one batch of rows at a time."""
    for rows in split_range(X.shape[0], max(1, MAX_LEAVES_PER_BATCH // len(forest))):
        yield predict_leaves(forest, X[rows], n_threads)
