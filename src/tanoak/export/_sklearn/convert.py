"""Convert estimators to and from scikit-learn."""

import copy
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import sklearn.ensemble
import sklearn.tree
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.tree import _tree
from sklearn.utils.validation import check_is_fitted

from tanoak._model.forest import Criterion, Forest, Tree
from tanoak._model.schema import Column, Schema
from tanoak._utils.thread_pool import map_ordered, resolve_thread_count
from tanoak._utils.typing import TableLike
from tanoak.estimators import BaseForest
from tanoak.estimators._fitting import assign_forest
from tanoak.estimators._parameters import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA, resolve_monotonic_cst
from tanoak.estimators._prediction import encode_input, get_calibrators
from tanoak.export._common import (
    EXPORTABLE_CLASSES,
    ExportableModel,
    ExportError,
    compute_global_children,
    find_tree_indices,
    get_exportable_forest,
    group_splits_by_depth,
)
from tanoak.export._sklearn.calibration import wrap_calibrated_forest
from tanoak.export._sklearn.thresholds import (
    adjust_thresholds_to_data,
    export_thresholds,
    find_imprecise_split,
)
from tanoak.export._sklearn.trees import export_tree, import_tree
from tanoak.tables.encoding import learn_classes
from tanoak.tables.encoding._values import convert_to_category, is_missing_value

type SklearnModel = (
    sklearn.ensemble.RandomForestClassifier
    | sklearn.ensemble.RandomForestRegressor
    | sklearn.ensemble.ExtraTreesClassifier
    | sklearn.ensemble.ExtraTreesRegressor
    | sklearn.tree.DecisionTreeClassifier
    | sklearn.tree.DecisionTreeRegressor
)

_UNSUPPORTED_VALUES = {"category": "categories", "time": "times", "number": "integers above 2**53"}


def to_sklearn(model: ExportableModel, X: TableLike | None = None) -> SklearnModel | CalibratedClassifierCV:
    """Convert a tree or forest to scikit-learn's estimator of the same name.

    scikit-learn rounds its input to float32. The thresholds are adjusted so that only a value that rounds
    to the same float32 as a threshold can take a different branch.

    Parameters
    ----------
    model : fitted tanoak tree or forest
        Its features must be numeric or ordered categorical; missing values are supported. The result
        takes an ordered category as its zero-based index in the category order.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features), optional
        Samples that must reach the same leaf in every tree. The thresholds are adjusted to them, and the
        result is verified. Without `X`, a model whose thresholds need more than float32 is rejected.

    Returns
    -------
    estimator : fitted scikit-learn tree or forest
        The estimator with the same class name and node indices. For a calibrated forest, it is the
        `estimator` of a `CalibratedClassifierCV`, which is returned.

    Raises
    ------
    ExportError
        If `model` has datetime features or categories that are unordered or numeric, or if it separates
        values that are equal in float32.
    """
    forest, schema = get_exportable_forest(model, "scikit-learn"), model.schema_
    if len(calibrators := get_calibrators(model)) > 1:
        raise ExportError(
            f"model is calibrated and has {len(calibrators)} outputs, but scikit-learn calibrates only one. "
            "Fit with calibrate=False, or use to_onnx."
        )
    for column in schema.annotated_columns.values():
        if not (column.is_passthrough or _is_exported_as_codes(column)):
            raise ExportError(
                f"Column {column.name!r} holds {_UNSUPPORTED_VALUES[column.kind]}, which scikit-learn's "
                "trees cannot split as tanoak does. Convert it to floats before fitting, or use to_onnx or "
                "tanoak.analysis, which support it."
            )
    left, thresholds = compute_global_children(forest), export_thresholds(forest.arrays.threshold)
    if X is not None:
        adjust_thresholds_to_data(forest, thresholds, encode_input(model, X))
    elif (node := find_imprecise_split(forest, thresholds, left)) >= 0:
        raise ExportError(
            f"scikit-learn rounds its input to float32, which is too coarse for column "
            f"{schema.names[forest.arrays.feature[node]]!r} near {forest.arrays.threshold[node]:.17g}. Call "
            "to_sklearn(model, X), or pass --check-on, to adjust the thresholds to your data and verify "
            "them. Otherwise fit on float32 data, or use to_onnx."
        )
    depths = np.zeros(len(forest), np.int64)
    for depth, splits in enumerate(group_splits_by_depth(forest.starts[:-1, 0], left), start=1):
        depths[find_tree_indices(forest, splits)] = depth

    def convert_tree(index: int) -> _tree.Tree:
        start, stop = forest.starts[index : index + 2, 0]
        return export_tree(forest, index, thresholds[start:stop], int(depths[index]))

    trees = list(map_ordered(convert_tree, range(len(forest)), resolve_thread_count(None)))
    if X is not None:
        _verify_leaves(model, trees, X)
    estimator = _build_sklearn_estimator(model, trees)
    return wrap_calibrated_forest(estimator, calibrators[0]) if calibrators else estimator


def from_sklearn(model: SklearnModel) -> ExportableModel:
    """Convert a fitted scikit-learn tree or forest to tanoak's estimator of the same name.

    Parameters
    ----------
    model : fitted scikit-learn estimator
        A random forest, extra trees or a single tree, for classification or regression.

    Returns
    -------
    estimator : fitted tanoak tree or forest
        Every input reaches the same leaves as in `model`, whatever its dtype. The bootstrap samples are
        not imported, so out-of-bag analyses reject the result.

    Raises
    ------
    ExportError
        If `model` is another type of estimator, or has a custom criterion.
    """
    # A subclass may override prediction, but `ExtraTreeClassifier` differs only in its defaults.
    name = type(model).__name__.replace("ExtraTreeC", "DecisionTreeC").replace("ExtraTreeR", "DecisionTreeR")
    if name not in EXPORTABLE_CLASSES or not type(model).__module__.startswith("sklearn."):
        raise ExportError(
            f"Cannot convert a {type(model).__module__}.{type(model).__name__}. "
            f"model must be one of scikit-learn's {', '.join(EXPORTABLE_CLASSES)}."
        )
    check_is_fitted(model)
    criterion = (CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA).get(model.criterion)
    if criterion is None:
        raise ExportError(f"Cannot convert a model with the custom criterion={model.criterion!r}.")
    schema = _build_schema(model)
    # Under either option a split's value is not the weighted mean of its children's.
    derive_values = criterion != Criterion.ABSOLUTE_ERROR and model.monotonic_cst is None
    n_categories = schema.category_counts

    def convert_tree(estimator: BaseEstimator) -> Tree:
        return import_tree(estimator.tree_, n_categories, bool(schema.classes), derive_values)

    trees = list(
        map_ordered(convert_tree, getattr(model, "estimators_", [model]), resolve_thread_count(None))
    )
    forest = Forest.from_trees(trees, n_categories, tuple(map(len, schema.classes)), criterion)
    result = EXPORTABLE_CLASSES[name]()
    assign_forest(_copy_parameters(model, result, n_estimators=len(forest)), schema, forest)
    if hasattr(model, "oob_score_"):
        result.oob_score_ = model.oob_score_
    return result


def _is_exported_as_codes(column: Column) -> bool:
    """Return whether `column` is ordered, and none of its categories can be mistaken for another code."""
    for code, category in enumerate(column.categories):
        with suppress(ValueError):
            if float(category) != code:
                return False
    return column.ordered


def _copy_parameters(source: BaseEstimator, destination: BaseEstimator, **overrides: object) -> BaseEstimator:
    """Set the parameters that both estimators have on `destination`, and return it."""
    params, names = source.get_params(deep=False) | overrides, destination.get_params(deep=False)
    return destination.set_params(**{name: params[name] for name in names if name in params})


def _build_sklearn_estimator(model: ExportableModel, trees: list[_tree.Tree]) -> SklearnModel:
    criterion, name = model.forest_.criterion.name.lower(), type(model).__name__
    task = "Classifier" if is_classifier(model) else "Regressor"
    family = "ExtraTree" if name.startswith("Extra") else "DecisionTree"
    overrides: dict[str, object] = {"criterion": criterion}
    if isinstance(getattr(model, "oob_score", None), str):
        overrides["oob_score"] = True
    if isinstance(model.monotonic_cst, Mapping):
        overrides["monotonic_cst"] = resolve_monotonic_cst(model.monotonic_cst, model.schema_)
    template = _copy_parameters(model, getattr(sklearn.tree, family + task)(), **overrides)
    state: dict[str, object] = {
        "n_features_in_": model.n_features_in_,
        "n_outputs_": model.n_outputs_,
        "is_categorical_": None,
    }
    if is_classifier(model):
        state |= {
            "classes_": copy.deepcopy(model.classes_),
            "n_classes_": np.array(model.n_classes_, np.intp)[()],
        }
    if isinstance(model, BaseForest):
        result = getattr(sklearn.ensemble, name)()
        _copy_parameters(model, result, n_estimators=len(trees), **overrides)
        result.estimator_ = template.set_params(random_state=None)
        if is_classifier(model):
            template.set_params(class_weight=None)
        estimator = copy.copy(template)
        vars(estimator).update(state, max_features_=model.estimators_[0].max_features_)
        if is_classifier(model):
            estimator.classes_ = model.estimators_[0].classes_
        result.estimators_ = [copy.copy(estimator) for _ in trees]
        for estimator, tree in zip(result.estimators_, trees, strict=True):
            estimator.tree_ = tree
    else:
        result = template
        result.tree_, result.max_features_ = trees[0], model.max_features_
    vars(result).update(state)
    if hasattr(model, "feature_names_in_"):
        result.feature_names_in_ = model.feature_names_in_.copy()
    return result


def _build_schema(model: SklearnModel) -> Schema:
    has_names = hasattr(model, "feature_names_in_")
    names = model.feature_names_in_ if has_names else [f"x{i}" for i in range(model.n_features_in_)]
    columns = [Column(str(name)) for name in names]
    if model.is_categorical_ is not None:
        indices = np.flatnonzero(model.is_categorical_)
        for index, values in zip(indices, model._categorical_encoder.categories_, strict=True):
            if any(value is None for value in values):
                raise ExportError(
                    f"Column {names[index]!r} contains None, which is a category in scikit-learn but a "
                    "missing value in tanoak. Replace it with NaN and refit."
                )
            categories = tuple(convert_to_category(value) for value in values if not is_missing_value(value))
            columns[index] = Column(columns[index].name, "category", categories)
    if not is_classifier(model):
        return Schema(tuple(columns), has_names, has_source_types=True)
    outputs = model.classes_ if model.n_outputs_ > 1 else [model.classes_]
    schemas = [learn_classes(Schema((), has_names), labels)[0] for labels in outputs]
    classes = tuple(schema.classes[0] for schema in schemas)
    label_dtype = np.result_type(*(schema.label_dtype for schema in schemas)).str
    return Schema(tuple(columns), has_names, classes, label_dtype=label_dtype, has_source_types=True)


def _verify_leaves(model: ExportableModel, trees: list[_tree.Tree], X: TableLike) -> None:
    matrix = encode_input(model, X).astype(np.float32)
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    leaves = model.apply(X).reshape(matrix.shape[0], -1)
    is_mismatch = np.zeros(len(leaves), bool)
    for tree, expected in zip(trees, leaves.T, strict=True):
        is_mismatch |= tree.apply(matrix) != expected
    if is_mismatch.any():
        raise ExportError(
            f"scikit-learn rounds its input to float32, which routes {is_mismatch.sum():,} of "
            f"{len(leaves):,} rows of X to a different leaf, first at index {is_mismatch.argmax()}. "
            "Fit on float32 data, or use to_onnx."
        )
