"""SHAP values of any model: propagated from its forests if its steps are known, and sampled otherwise."""

from typing import Literal, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import TableLike
from tanoak.analysis._division import draw_orders, spread_difference
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._propagation import Attribution, PropagationSettings, Propagator, TracedTable
from tanoak.analysis._stages import find_sources
from tanoak.analysis._table_edits import (
    NativeTable,
    concatenate_rows,
    replace_columns,
    select_columns,
    select_rows,
)
from tanoak.tables.encoding import EncodedMatrix

#: The minimum number of sampled orders of the columns, each of which is also used in reverse.
_MIN_PERMUTATIONS = 32
_ELEMENTS_PER_BATCH = 1 << 21

type ShapEstimator = Literal["exact", "propagated", "sampled"]


class ModelExplanation(NamedTuple):
    """The fields of a SHAP result. `values` and `base` always have a last axis of outputs."""

    values: Floats
    base: Floats
    names: list[str]
    output_names: list[str]
    data: EncodedMatrix
    estimator: ShapEstimator


def explain_model(
    model: BaseEstimator, X: TableLike, background: TableLike | None = None, interactions: bool = False
) -> ModelExplanation:
    """Return the SHAP values or the SHAP interaction values of the user's columns of `X`."""
    explained = ExplainedModel.from_encoded_rows(model, X)
    reference = None if background is None else _read_background(model, background)
    data, n_columns = explained.encoded_columns, len(explained.names)
    estimator: ShapEstimator = "sampled"
    if (description := explained.description) is not None:
        stages, head, link, compute_mean = description
        inputs = TracedTable(explained.table, reference and reference.table, np.arange(n_columns))
        settings = PropagationSettings(explained.n_threads, interactions, np.random.default_rng(0))
        values, base = Propagator(n_columns, settings).explain_predictor(description, inputs)
        is_exact = isinstance(head, Forest) and link is None and find_sources(stages, n_columns) is not None
        estimator = "exact" if is_exact else "propagated"
        mean = reference.predict_outputs(reference.table).mean(axis=0) if reference else compute_mean()
        if mean is not None and not is_exact:
            values, base = spread_difference(values, base - mean), mean
    elif interactions:
        raise ValueError(
            "SHAP interaction values require a tanoak model after steps that transform each column "
            f"separately, but forest has the steps {[type(step).__name__ for step in explained.steps]}."
        )
    else:
        values, base = _sample_permutations(explained, reference)
    shape = (len(values), *[n_columns] * (1 + interactions), len(base))
    return ModelExplanation(
        values.reshape(shape), base, explained.names, explained.list_output_names(len(base)), data, estimator
    )


def _read_background(model: BaseEstimator, background: TableLike) -> ExplainedModel:
    try:
        reference = ExplainedModel.from_encoded_rows(model, background)
        reference.predict_outputs(select_rows(reference.table, np.arange(1)))
    except ValueError as error:
        raise ValueError(f"background is invalid: {error}") from error
    return reference


def _sample_permutations(model: ExplainedModel, background: ExplainedModel | None) -> Attribution:
    """Estimate interventional values from antithetic orders of the columns (Strumbelj and Kononenko 2010).

    Each order turns a background row into the explained row one column at a time, so its differences sum
    exactly to the difference between their predictions.
    """
    rng, n_rows, n_columns = np.random.default_rng(0), model.table.shape[0], len(model.names)
    if background is None and n_rows == 1:
        raise ValueError(
            f"forest has the steps {[type(step).__name__ for step in model.steps]}, so its SHAP values are "
            "sampled against other rows, but X has one row. Pass rows of the training data as background."
        )
    if background is not None and background.names != model.names:
        raise ValueError(f"background has the columns {background.names}, but X has {model.names}.")
    table = select_columns(model.table, model.positions)
    if background is None:
        donors = rng.permutation(n_rows)[:_MIN_PERMUTATIONS]
    else:
        table = concatenate_rows(table, select_columns(background.table, background.positions))
        donors = np.arange(n_rows, table.shape[0])
    base = model.predict_outputs(select_rows(table, donors)).mean(axis=0)
    donors = np.tile(donors, -(-_MIN_PERMUTATIONS // len(donors)))
    path_donors, orders = draw_orders(len(donors), n_columns, rng)
    donors = donors[path_donors]
    values = np.zeros((n_rows, n_columns, len(base)))
    paths_per_batch = max(1, _ELEMENTS_PER_BATCH // (n_columns * (n_columns + 1)))
    for batch in split_range(n_rows * len(orders), paths_per_batch):
        rows, draws = np.divmod(np.arange(batch.start, batch.stop), len(orders))
        ranks = np.argsort(orders[draws], axis=1)
        is_present = ranks[:, None] < np.arange(n_columns + 1)[:, None]
        sources = np.where(is_present, rows[:, None, None], donors[draws, None, None]).reshape(-1, n_columns)
        outputs = model.predict_outputs(_gather_cells(table, sources)).reshape(len(rows), n_columns + 1, -1)
        np.add.at(values, (rows[:, None], orders[draws]), np.diff(outputs, axis=1))
    return Attribution(values / len(orders), base)


def _gather_cells(table: NativeTable, sources: Array) -> NativeTable:
    """Return the table whose cell `(i, j)` is the cell `(sources[i, j], j)` of `table`."""
    if isinstance(table, np.ndarray):
        return np.take_along_axis(table, sources, axis=0)
    result = select_rows(table, sources[:, 0])
    for column in range(1, table.shape[1]):
        result = replace_columns(
            result, [column], select_rows(select_columns(table, [column]), sources[:, column])
        )
    return result
