"""scikit-learn's scalers and linear projections.

Integer data lands exactly on the thresholds of scaled features, where rounding decides the branch. Each
scaler therefore repeats scikit-learn's operations in their order and their precision.
"""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from tanoak._utils.arrays import Array
from tanoak.export._onnx.columns import GraphTable, TableReader, split_columns
from tanoak.export._onnx.graph import Tensor


class InPlaceMatrix:
    """Numeric columns that are updated in the precision in which scikit-learn receives them."""

    def __init__(self, reader: TableReader, table: GraphTable) -> None:
        self.values, self.width = reader.read_numbers(table), len(table)
        self.is_float32 = all(column.is_float32 for column in table)
        self.is_sparse = all(column.is_sparse for column in table)

    def update_values(self, operator: str, operand: Array | None) -> None:
        if operand is None:
            return
        if operator == "Div" and self.is_sparse:
            operator, operand = "Mul", 1 / operand
        values = self.values.apply(operator, operand.astype(np.float64))
        self.values = values.round_to_float32() if self.is_float32 else values

    def cast_operand(self, operand: Array) -> Array:
        return operand.astype(np.float32) if self.is_float32 else operand

    def clip_values(self, bounds: tuple[float, float]) -> None:
        self.values = self.values.clip(*self.cast_operand(np.array(bounds, np.float64)).tolist())

    def get_columns(self) -> GraphTable:
        return split_columns(self.values, self.width, self.is_float32, self.is_sparse)


def apply_standard_scaler(reader: TableReader, step: StandardScaler, table: GraphTable) -> GraphTable:
    matrix = InPlaceMatrix(reader, table)
    if step.with_mean:
        matrix.update_values("Sub", matrix.cast_operand(step.mean_))
    if step.with_std:
        matrix.update_values("Div", step.scale_ if matrix.is_sparse else matrix.cast_operand(step.scale_))
    return matrix.get_columns()


def apply_robust_scaler(reader: TableReader, step: RobustScaler, table: GraphTable) -> GraphTable:
    matrix = InPlaceMatrix(reader, table)
    matrix.update_values("Sub", step.center_)
    matrix.update_values("Div", step.scale_)
    return matrix.get_columns()


def apply_min_max_scaler(reader: TableReader, step: MinMaxScaler, table: GraphTable) -> GraphTable:
    matrix = InPlaceMatrix(reader, table)
    matrix.update_values("Mul", step.scale_)
    matrix.update_values("Add", step.min_)
    if step.clip:
        matrix.clip_values(step.feature_range)
    return matrix.get_columns()


def apply_max_abs_scaler(reader: TableReader, step: MaxAbsScaler, table: GraphTable) -> GraphTable:
    matrix = InPlaceMatrix(reader, table)
    matrix.update_values("Div", step.scale_)
    if step.clip:
        matrix.clip_values((-1, 1))
    return matrix.get_columns()


def apply_pca(reader: TableReader, step: PCA, table: GraphTable) -> GraphTable:
    offset = step.mean_[None] @ step.components_.T
    scores = reader.read_numbers(table) @ step.components_.T - offset.astype(np.float64)
    if step.whiten:
        scale = np.sqrt(step.explained_variance_)
        scores /= np.maximum(scale, np.finfo(scale.dtype).eps).astype(np.float64)
    return split_columns(scores, len(step.components_))


def apply_discriminant_analysis(
    reader: TableReader, step: LinearDiscriminantAnalysis, table: GraphTable
) -> GraphTable:
    values, scalings = reader.read_numbers(table), step.scalings_[:, : step._max_components]
    centered = values - step.xbar_.astype(np.float64) if step.solver == "svd" else values
    return split_columns(centered @ scalings, scalings.shape[1])


def add_discriminant_probabilities(step: LinearDiscriminantAnalysis, values: Tensor) -> Tensor:
    """Return the result of `step.predict_proba`."""
    # For two classes, there is one score: that of the second class over the first.
    padding = len(step.classes_) - len(step.coef_), 0
    scores = values @ np.pad(step.coef_, (padding, (0, 0))).T
    return (scores + np.pad(step.intercept_, padding).astype(np.float64)).apply("Softmax")
