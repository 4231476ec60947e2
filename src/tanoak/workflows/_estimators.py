"""Fit and apply any estimator or pipeline on Arrow tables."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from tanoak._evaluation.bagging import compute_oob_weights, select_sampling_groups
from tanoak._evaluation.plan import EvaluationPlan
from tanoak._evaluation.seen_rows import TRAINING_ROWS_KEY
from tanoak._evaluation.stored import EVALUATION_KEY, StoredEvaluation
from tanoak.estimators import report_progress
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.tables._evaluation_plan import index_training_rows
from tanoak.tables._schema.estimator_schema import (
    convert_model_input,
    get_last_step,
    update_read_config,
)
from tanoak.workflows.progress import track_progress

if TYPE_CHECKING:
    import pyarrow as pa
    from distributed import Client
    from sklearn.base import BaseEstimator

    from tanoak._evaluation.splitters import SplitData
    from tanoak._model.schema import Category
    from tanoak._utils.arrays import Array, Floats
    from tanoak.tables._dataset import TableDataset
    from tanoak.tables._schema.read_config import ReadConfig


def fit_estimator(
    model: BaseEstimator,
    dataset: TableDataset,
    client: Client | None = None,
    label: str = "Growing trees",
    *,
    plan: EvaluationPlan | None = None,
) -> None:
    """Fit `model` locally or on `client`, with progress reporting."""
    arguments = get_fit_arguments(get_last_step(model), dataset, plan or EvaluationPlan())
    with track_progress(label, getattr(model, "n_estimators", None)) as advance, report_progress(advance):
        if client is None:
            prefix = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
            targets = [dataset.full_target] if dataset.treatment is None else [dataset.treatment, dataset.y]
            model.fit(dataset.X, *targets, **{prefix + name: value for name, value in arguments.items()})
        else:
            from tanoak.distributed import fit

            fit(model, dataset.X, dataset.y, client=client, progress=advance, **arguments)


def get_fit_arguments(
    final_step: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan
) -> dict[str, Any]:
    """Return the keyword arguments of `fit` with which `final_step` follows `plan`."""
    if samples_copies_together(final_step, dataset, plan):
        return dataset.fit_arguments | {"groups": plan.groups}
    if has_fit_parameter(final_step, "times"):
        return dataset.fit_arguments | {"times": False if plan.times is None else plan.times}
    return dataset.fit_arguments


def is_fitted_on(forest: BaseTreeEnsemble, dataset: TableDataset, plan: EvaluationPlan) -> bool:
    """Return whether `dataset` has exactly the training rows, weights and groups of `forest`."""
    try:
        forest.encode_training_data(
            dataset.X, dataset.full_target, **get_fit_arguments(forest, dataset, plan)
        )
    except ValueError:
        return False
    return True


def samples_copies_together(final_step: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan) -> bool:
    """Return whether `final_step` is a forest that is to be fitted with the groups of copies."""
    return (
        plan.has_copies
        and isinstance(final_step, BaseTreeEnsemble)
        and select_sampling_groups(final_step, create_split_data(dataset, plan)) is not None
    )


def create_split_data(dataset: TableDataset, plan: EvaluationPlan) -> SplitData:
    """Return the argument with which the splitters follow `plan` on `dataset`."""
    return plan.create_split_data(dataset.X, dataset.y, dataset.task == "classification", dataset.weights)


def store_read_config(model: BaseEstimator, read_config: ReadConfig) -> None:
    """Store `read_config` in the input schema, so that later files are parsed like the training file."""
    update_read_config(model, read_config.to_json())


def store_training_record(model: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan | None) -> None:
    """Store the read configuration, the row hashes and any `plan` in a model fitted on `dataset`."""
    store_read_config(model, dataset.read_config)
    fitted = dataset if dataset.weights is None else dataset.take_rows(np.flatnonzero(dataset.weights))
    entries = (
        {} if plan is None else {EVALUATION_KEY: asdict(record_plan(get_last_step(model), dataset, plan))}
    )
    update_read_config(
        model, entries | {TRAINING_ROWS_KEY: index_training_rows(model, fitted.X, fitted.y).to_json()}
    )


def record_plan(final_step: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan) -> StoredEvaluation:
    """Return the stored form of `plan`, without scores."""
    groups_copies = samples_copies_together(final_step, dataset, plan)
    return StoredEvaluation(plan=plan.kind, reason=plan.reason, groups_copies=groups_copies)


def get_oob_weights(final_step: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan) -> Array | None:
    """Return the row weights, with 0 for a row that can be out of bag while its copy is in the bag."""
    is_sampled_by_group = samples_copies_together(final_step, dataset, plan)
    return compute_oob_weights(create_split_data(dataset, plan), is_sampled_by_group, dataset.weights)


def sort_importances(names: list[str], values: Floats) -> dict[str, float]:
    """Return `values` by name, in descending order."""
    return {names[index]: float(values[index]) for index in np.argsort(-values, stable=True)}


def get_class_labels(model: BaseEstimator) -> list[Category]:
    """Return the labels of a single-output classifier, or an empty list for any other predictor."""
    if not hasattr(model, "predict"):
        raise ValueError(f"The model is a {type(model).__name__}, which has no predict method.")
    classes = getattr(model, "classes_", None)
    return [] if classes is None or isinstance(classes, list) else list(classes.tolist())


def predict_with_probabilities(model: BaseEstimator, X: pa.Table) -> tuple[Array, Floats | None]:
    """Return the predictions and, for a single-output classifier, the class probabilities."""
    features = convert_model_input(model, X)
    if not get_class_labels(model) or not hasattr(model, "predict_proba"):
        return model.predict(features), None
    y_proba = model.predict_proba(features)
    # tanoak's classifiers predict the most probable class, which saves a second traversal.
    return model.classes_[y_proba.argmax(axis=1)] if hasattr(model, "schema_") else model.predict(
        features
    ), y_proba
