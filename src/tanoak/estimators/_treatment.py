"""Encode and validate the treatment and the outcome of a causal forest, as the two columns of one target."""

import numpy as np

from tanoak._evaluation.duplicates import compute_row_hashes, find_duplicate_rows, group_equal_rows
from tanoak._model.schema import Label, Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._training_data import TrainingData
from tanoak.tables._schema.codings import learn_binary_coding
from tanoak.tables.encoding import encode_target
from tanoak.tables.encoding._adapters import convert_to_array, factorize_column, list_columns
from tanoak.tables.encoding._targets import sort_labels
from tanoak.tables.encoding._values import is_missing_value, is_number

type TreatmentLabels = tuple[Label, ...] | None


def learn_treatment_labels(treatment: ColumnLike) -> TreatmentLabels:
    """Return the two labels of a text treatment, the control first, or None for a numeric treatment."""
    column = _read_column(treatment, "treatment")
    if column.dtype.kind in "biuf":
        return None
    values = factorize_column(column).values
    labels = [str(value) for value in values if isinstance(value, str) and not is_missing_value(value)]
    if not labels:
        return None
    if len(labels) == 1:
        raise ValueError(
            f"treatment is constant (every label is {labels[0]!r}), so it has no effect to estimate."
        )
    if len(labels) > 2:
        raise ValueError(
            f"treatment has {len(labels):,} labels, but it must have two, or be numeric. Fit one forest for "
            "each label, on its rows and those of the control."
        )
    dtype = getattr(treatment, "dtype", None)
    ordered = [str(name) for name in getattr(dtype, "categories", sort_labels(labels)) if name in labels]
    # Unless a pandas categorical states an order, a label such as "placebo" or "untreated" is the control.
    coding = None if getattr(dtype, "ordered", False) else learn_binary_coding("treatment", ordered)
    return tuple(sorted(ordered, key=coding.__getitem__) if coding else ordered)


def encode_causal_target(treatment: ColumnLike, y: ColumnLike, labels: TreatmentLabels) -> Floats:
    """Return the treatment and the outcome as float64 columns. `labels` become 0 and 1."""
    treatments, outcomes = _encode_treatment(treatment, labels), _read_column(y, "y")
    if len(treatments) != len(outcomes):
        raise ValueError(
            f"treatment has {len(treatments):,} rows, but y has {len(outcomes):,}. Give one of each per row."
        )
    if outcomes.dtype.kind not in "biuf":
        for value in factorize_column(outcomes).values:
            if not (is_missing_value(value) or is_number(value)):
                raise ValueError(f"y must hold numbers or booleans, but it has the value {value!r}.")
    return np.column_stack([treatments, encode_target(Schema((), has_names=False), outcomes)])


def split_causal_target(y: ColumnLike) -> tuple[ColumnLike, ColumnLike]:
    """Return the treatment and the outcome of a target with these two columns."""
    columns = list_columns(to_host(y))
    if len(columns) != 2:
        raise ValueError(
            f"Expected two columns, the treatment and the outcome, but got {len(columns)}. Pass them as one "
            "table, or to fit and score as the arguments treatment and y."
        )
    return columns[0], columns[1]


def validate_treatment_varies(data: TrainingData) -> None:
    """Raise ValueError if all rows of positive weight have the same treatment."""
    treatments = data.nonzero_weight_y[:, 0]
    if treatments.min() == treatments.max():
        rows = "row" if data.nonzero_weight_mask is None else "row of positive sample_weight"
        raise ValueError(
            f"treatment is constant ({treatments[0]:g} in every {rows}), so it has no effect to estimate."
        )


def group_copied_rows(data: TrainingData) -> Array | None:
    """Return a code that is equal for equal rows, if there are more of them than chance explains."""
    target_codes, mask = group_equal_rows(data.y), data.nonzero_weight_mask
    rows = np.arange(len(data.y)) if mask is None else np.flatnonzero(mask)
    outcomes, counts = np.unique(data.y[rows, 1], return_counts=True)
    # Rows of the most frequent outcome are no evidence alone: a whole segment may have a revenue of 0.
    for tested in rows, rows[data.y[rows, 1] != outcomes[counts.argmax()]]:
        if not len(tested) or not find_duplicate_rows(data.X[tested], target_codes[tested]).are_copies:
            return None
    # Rows that only share their features stay apart: comparing them is how an effect is estimated.
    _, first_rows, inverse = np.unique(compute_row_hashes(data.X, target_codes), True, True)
    return first_rows[inverse]


def _read_column(values: ColumnLike, name: str) -> Array:
    array = convert_to_array(to_host(values))
    if not array.size or array.shape[1:] not in ((), (1,)) or not array.ndim:
        raise ValueError(f"{name} must have one value per row, but its shape is {array.shape}.")
    return array.reshape(-1)


def _encode_treatment(treatment: ColumnLike, labels: TreatmentLabels) -> Floats:
    def encode_value(value: Label) -> float:
        if is_missing_value(value):
            return np.nan
        if labels is not None and value in labels:
            return labels.index(value)
        if labels is None and is_number(value):
            return float(value)
        expected = "a number" if labels is None else f"one of {list(labels)}"
        raise ValueError(f"treatment has the value {value!r}, which is not {expected}.")

    column = _read_column(treatment, "treatment")
    if column.dtype.kind not in "biuf":
        factorized = factorize_column(column)
        column = np.array([*map(encode_value, factorized.values)])[factorized.codes]
    if (is_invalid := ~np.isfinite(column)).any():
        raise ValueError(
            f"treatment is missing or infinite in {is_invalid.sum():,} of {len(column):,} rows, first in row "
            f"{is_invalid.argmax()} (0-based). Drop those rows."
        )
    return column.astype(np.float64)
