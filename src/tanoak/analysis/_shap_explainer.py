"""What `shap.TreeExplainer(forest)` becomes. Only `tanoak._shap_hook` imports this module."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
import shap
from shap.utils._exceptions import InvalidModelError
from sklearn.base import is_outlier_detector

from tanoak._model.forest import LEAF, MISSING_LEFT, Criterion, Forest
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Floats
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import FeatureMatrix
from tanoak.analysis._tree_shap import compute_tree_shap
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._prediction import get_calibrators, get_voting_forest, require_fitted
from tanoak.tables.encoding import encode_features
from tanoak.tables.encoding._adapters import format_column_label


class ForestSource(NamedTuple):
    """The parts of an estimator that an explainer needs. Refitting the estimator leaves them unchanged."""

    forest: Forest
    schema: Schema
    n_jobs: int | None


def select_forest(model: Any) -> ForestSource:
    """Return the forest whose mean leaf value is the output of `model`, or raise InvalidModelError."""

    def reject_model(reason: str) -> NoReturn:
        raise InvalidModelError(
            f"shap.TreeExplainer cannot explain this {type(model).__name__}, because {reason}. Use "
            "tanoak.analysis.shap_values(model, X).to_explanation(), which shap's plots accept."
        )

    if isinstance(model, BaseTreeModel):
        forest = get_voting_forest(model)
    elif hasattr(model, "_get_explained_output"):
        require_fitted(model)
        forest, _, link = model._get_explained_output()
        # As for scikit-learn's isolation forest, shap explains the mean path length.
        if link is not None and not is_outlier_detector(model):
            reject_model("its output is not a mean of leaf values")
    else:
        reject_model("it is not a single forest or tree")
    if get_calibrators(model):
        reject_model("calibrate=True makes its probabilities differ from the mean of its trees")
    for column in model.schema_.columns:
        if not column.is_passthrough:
            kind = "an integer too large for float64" if column.kind == "number" else f"a {column.kind}"
            reject_model(f"its feature {column.name!r} is {kind}, which shap does not encode")
    return ForestSource(forest, model.schema_, getattr(model, "n_jobs", None))


def convert_trees(forest: Forest) -> dict[str, object]:
    """Return `forest` in shap's dictionary format, whose input stays float64."""
    trees = []
    for index, tree in enumerate(forest):
        right = np.where(tree.child == LEAF, LEAF, tree.child + 1)
        trees.append(
            {
                "children_left": tree.child,
                "children_right": right,
                "children_default": np.where(tree.flags & MISSING_LEFT, tree.child, right),
                "features": tree.feature,
                "thresholds": tree.threshold.copy(),
                "values": compute_node_statistics(forest, index).values / len(forest),
                "node_sample_weight": tree.weight.copy(),
            }
        )
    # shap's loss for a classifier would read the probabilities as log-odds, so it gets no objective.
    return {
        "trees": trees,
        "objective": "squared_error" if forest.criterion == Criterion.SQUARED_ERROR else None,
        "tree_output": "probability" if forest.n_classes else "raw_value",
    }


def validate_background(schema: Schema, data: Any) -> None:
    """Check background data or a masker before shap's extension reads it without bounds checks."""
    if isinstance(data, shap.maskers.Independent):
        _require_fitted_order(schema, getattr(data, "feature_names", None), "data")
        encode_features(schema, data.data)
    elif hasattr(data, "shape"):
        _require_fitted_order(schema, getattr(data, "columns", None), "data")
        encode_features(schema, data)


def attach_forest(explainer: Any, source: ForestSource) -> None:
    """Make an explainer that was constructed from `convert_trees` compute with tanoak's kernels."""
    # shap's default algorithms round thresholds to float32 with background data, and diverge on deep trees.
    explainer.enable_experimental = True
    explainer.model.tanoak_source = source
    if type(explainer) is shap.TreeExplainer:
        explainer.__class__ = ForestExplainer


def _require_fitted_order(schema: Schema, labels: Any, parameter_name: str) -> None:
    """Reject columns that tanoak would match by name, because shap labels its results by position."""
    if labels is not None and schema.has_names:
        names = list(map(format_column_label, labels))
        if names != list(schema.names):
            raise ValueError(
                f"{parameter_name} must have the columns of the fit, in the same order. Got {names[:10]}, "
                f"expected {list(schema.names[:10])}. Select {parameter_name}[forest.feature_names_in_]."
            )


class ForestExplainer(shap.TreeExplainer):
    """A `shap.TreeExplainer` that leaves to shap only the options that tanoak's kernels do not have."""

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        *args: object,
        **kwargs: object,
    ) -> Any:
        """Return the SHAP values of `X`, with the shapes of `shap.TreeExplainer`."""
        matrix = self._encode_rows(X)
        if approximate or not self._is_supported(tree_limit):
            values = super().shap_values(matrix, y, tree_limit, approximate, *args, **kwargs)
        else:
            values = self._compute_values(matrix, interactions=False)
        return values[0] if np.ndim(X) == 1 else values

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        """Return the SHAP interaction values of `X`, with the shapes of `shap.TreeExplainer`."""
        matrix = self._encode_rows(X)
        if self._is_supported(tree_limit):
            values = self._compute_values(matrix, interactions=True)
        else:
            values = super().shap_interaction_values(matrix, y, tree_limit)
        return values[0] if np.ndim(X) == 1 else values

    def _is_supported(self, tree_limit: int | None) -> bool:
        has_new_weights = self.data is not None and self.feature_perturbation == "tree_path_dependent"
        return tree_limit in (None, -1) and not has_new_weights and self.model.get_transform() == "identity"

    def _encode_rows(self, X: Any) -> FeatureMatrix:
        schema, is_single_row = self.model.tanoak_source.schema, np.ndim(X) == 1
        labels = X.index if is_single_row and hasattr(X, "iloc") else getattr(X, "columns", None)
        _require_fitted_order(schema, X.column_names if hasattr(type(X), "column_names") else labels, "X")
        return encode_features(schema, np.asarray(X)[None] if is_single_row else X)

    def _compute_values(self, matrix: FeatureMatrix, interactions: bool) -> Floats:
        forest, _, n_jobs = self.model.tanoak_source
        # A call with tree_limit changes the expected value.
        self.expected_value: Any = getattr(self, "full_tree_expected_value", self.expected_value)
        values, _ = compute_tree_shap(
            forest, matrix, resolve_thread_count(n_jobs), background=self.data, interactions=interactions
        )
        return values[..., 0] if forest.value_width == 1 else values
