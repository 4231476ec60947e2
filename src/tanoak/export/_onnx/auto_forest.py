"""The blend of an AutoForest. The functions mirror `methods.auto.members`."""

import numpy as np

from tanoak.export._onnx.extractors import add_numeric_view
from tanoak.export._onnx.filters import add_mean_magnitude
from tanoak.export._onnx.forests import add_forest_means
from tanoak.export._onnx.graph import Tensor, concatenate_columns
from tanoak.methods import AutoForestClassifier, AutoForestRegressor
from tanoak.methods.auto.members import Member
from tanoak.methods.auto.projections import Projection

_MAX_ORDERED_TERMS = 8


def add_blend(model: AutoForestClassifier | AutoForestRegressor, encoded: Tensor, width: int) -> Tensor:
    """Return the uncalibrated class probabilities, or the regression values as one column."""
    scaler, (low, high) = model.scaler_, map(float, model.output_range_)
    scaled = add_numeric_view(scaler.view, encoded, is_float32=True)
    scaled = scaled.clip(scaler.low.astype(np.float64), scaler.high.astype(np.float64))
    normalized = (encoded / add_mean_magnitude(encoded)).round_to_float32()
    terms = []
    for weight, member in model.members_:
        margins, margin_width = _add_margins(
            member, normalized if member.uses_normalized_rows else encoded, scaled
        )
        if member.link == "identity":
            outputs = margins.clip(low, high)
        elif margin_width == 1:
            # ONNX Runtime's Sigmoid is less precise than its Softmax.
            outputs = (margins * np.array([1.0, 0.0])).apply("Softmax").take([0])
        else:
            outputs = margins.apply("Softmax")
        if margin_width < width:
            outputs = outputs * np.array([1.0, -1.0]) + np.array([0.0, 1.0])
        terms.append(outputs * float(weight))
    return sum(terms[1:], terms[0]).clip(low, high)


def _add_margins(member: Member, features: Tensor, scaled: Tensor) -> tuple[Tensor, int]:
    """Return the result of `member.predict_margins`, and its width."""
    if member.columns is not None:
        features = features.take(member.columns)
    if member.projection is not None:
        features = concatenate_columns([features, _add_projection(member.projection, scaled)])
    terms = [(add_forest_means(forest, features), forest.value_width) for forest in member.forests]
    if member.trend is not None:
        terms.append((_add_projection(member.trend, scaled), len(member.trend.bias)))
    return sum((values for values, _ in terms[1:]), terms[0][0]), max(width for _, width in terms)


def _add_projection(projection: Projection, scaled: Tensor) -> Tensor:
    term_count = np.count_nonzero(projection.weights, axis=0).max()
    if not projection.frequencies.size and term_count <= _MAX_ORDERED_TERMS:
        # On discrete columns, a tree can split rotated values that differ only by rounding. MatMul rounds
        # differently, so the nonzero terms are added in the order of `project_rows`.
        order = np.argsort(projection.weights == 0, axis=0, stable=True)[: max(term_count, 1)]
        weights = np.take_along_axis(projection.weights, order, axis=0)
        terms = [
            scaled.take(inputs) * row for inputs, row in zip(projection.inputs[order], weights, strict=True)
        ]
        total: Tensor = sum(terms[1:], terms[0])
        return total + projection.bias
    design = scaled.take(projection.inputs)
    if projection.frequencies.size:
        phases = (design @ projection.frequencies).cast(np.float32)
        design = concatenate_columns(
            [design, *(phases.apply(name).cast(np.float64) for name in ("Cos", "Sin"))]
        )
    return design @ projection.weights + projection.bias
