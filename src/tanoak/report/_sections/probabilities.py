"""The section on class probabilities: ROC, precision-recall, reliability and thresholds."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from tanoak._model.schema import format_category
from tanoak._utils.arrays import Bools, Floats
from tanoak.analysis.result import argsort_descending
from tanoak.report._blocks import Block, LegendBlock, Section, TableBlock
from tanoak.report._charts import COLORS, GRAY, render_chart
from tanoak.report._evaluations import Predictions
from tanoak.report._formatting import Percentage, format_percent, quote_name

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
#: Listed for a class whose frequency is below the lowest of `_THRESHOLDS`.
_RARE_CLASS_THRESHOLDS = (0.01, 0.02, 0.05)
_BIN_COUNT, _MIN_BIN_ROWS = 10, 10


class ClassCurve(NamedTuple):
    """The weight of the rows of one class, and of the others, at or above each distinct probability."""

    label: str
    #: In descending order, starting at infinity.
    thresholds: Floats
    true_positives: Floats
    false_positives: Floats

    @property
    def recall(self) -> Floats:
        return self.true_positives / float(self.true_positives[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return self.false_positives / float(self.false_positives[-1])

    @property
    def precision(self) -> Floats:
        """NaN where no row is selected."""
        with np.errstate(invalid="ignore"):
            return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def frequency(self) -> float:
        return float(self.precision[-1])

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])

    def find_index(self, threshold: float) -> int:
        """Return the point at which the rows with a probability of at least `threshold` are selected."""
        return int(np.count_nonzero(self.thresholds >= threshold)) - 1


def compute_class_curve(label: str, is_positive: Bools, probabilities: Floats, weights: Floats) -> ClassCurve:
    """Accumulate the rows in descending order of `probabilities`."""
    values, codes = np.unique(-probabilities, return_inverse=True)
    sums = (np.append(0, np.bincount(codes, weights * mask).cumsum()) for mask in (is_positive, ~is_positive))
    return ClassCurve(label, np.append(np.inf, -values), *sums)


def compute_reliability(
    is_true: Bools, probabilities: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the mean probability, the observed frequency and the effective row count of each bin.

    Bins have equal widths. One with fewer than `_MIN_BIN_ROWS` rows is merged with a neighbor.
    """
    codes = np.minimum((probabilities * _BIN_COUNT).astype(np.intp), _BIN_COUNT - 1)
    merged_codes, row_count, remaining = [0], 0, len(codes)
    for count in np.bincount(codes, minlength=_BIN_COUNT)[:-1]:
        row_count, remaining = row_count + count, remaining - count
        is_complete = min(row_count, remaining) >= _MIN_BIN_ROWS
        merged_codes.append(merged_codes[-1] + is_complete)
        row_count *= not is_complete
    codes = np.array(merged_codes)[codes]
    totals, predicted, observed, squares = (
        np.bincount(codes, weights * values) for values in (1, probabilities, is_true, weights)
    )
    return predicted / totals, observed / totals, totals**2 / squares


def build_probability_section(predictions: Predictions, method: str) -> Section | None:
    """Return None if there are no probabilities, or the rows have a single class."""
    classes, y_proba = predictions.classes, predictions.y_proba
    if classes is None or y_proba is None or len(classes) < 2:
        return None
    weights = np.ones(len(y_proba)) if predictions.weights is None else predictions.weights
    class_codes = {label: code for code, label in enumerate(classes.tolist())}
    codes = np.array([class_codes.get(label, len(classes)) for label in predictions.y_true.tolist()])
    is_scored = weights > 0
    codes, y_proba, weights = codes[is_scored], y_proba[is_scored], weights[is_scored]
    counts, is_binary = np.bincount(codes, minlength=len(classes))[: len(classes)], len(classes) == 2
    if is_binary:
        indices = [1, 0] if counts[0] < counts[1] / 2 else [1]
    else:
        indices = sorted(argsort_descending(counts)[: len(COLORS)].tolist())
    curves = [
        compute_class_curve(
            format_category(classes.tolist()[index]), codes == index, y_proba[:, index], weights
        )
        for index in indices
        if 0 < counts[index] < len(codes)
    ]
    if not curves:
        return None
    scored = np.ones(len(codes), np.intp) if is_binary else y_proba.argmax(axis=1)
    reliability = compute_reliability(codes == scored, y_proba[np.arange(len(codes)), scored], weights)
    subject = quote_name(classes[1]) if is_binary else "the predicted class"
    charts = [
        render_chart("ROC curve", lambda ax: _draw_roc(ax, curves), "small", 2.9),
        render_chart("Precision and recall", lambda ax: _draw_precision(ax, curves), "small", 2.9),
        render_chart(
            f"Reliability of {subject}", lambda ax: _draw_reliability(ax, *reliability), "small", 2.9
        ),
    ]
    entries = [
        (f"{curve.label}: AUC {curve.auc:.3f}, average precision {curve.average_precision:.3f}", color)
        for curve, color in zip(curves, COLORS, strict=False)
    ]
    caption = f"The {len(COLORS)} most frequent classes" * (len(classes) > len(COLORS))
    tables = [*map(_build_threshold_table, curves)] if is_binary else [_build_class_table(curves)]
    description = (
        f"{method}. The first two charts show what each threshold on a class's probability would achieve; "
        "dashed lines are chance. In the third, points on the diagonal mean that the probabilities can be "
        "taken at face value; the bars are 95% intervals."
    )
    argument = shlex.quote(f"{curves[-1].label}=0.3")
    notes = [
        "Precision is the share of the flagged rows that belong to the class, and recall the share of the "
        "class that is flagged.",
        f"To apply a threshold: tanoak predict MODEL FILE -o OUTPUT --threshold {argument}",
    ]
    blocks: list[Block] = [LegendBlock(caption, entries), *charts, *tables]
    return Section("Probabilities and thresholds", description, blocks, notes)


def _build_threshold_table(curve: ClassCurve) -> TableBlock:
    thresholds = _RARE_CLASS_THRESHOLDS * (curve.frequency < _THRESHOLDS[0]) + _THRESHOLDS
    positives, negatives = curve.true_positives, curve.false_positives
    total = positives[-1] + negatives[-1]
    accuracy = (positives + negatives[-1] - negatives) / total
    rates = (
        (positives + negatives) / total,
        curve.precision,
        curve.recall,
        curve.false_positive_rate,
        accuracy,
    )
    rows = [
        [f"{threshold:g}", *(Percentage(values[curve.find_index(threshold)]) for values in rates)]
        for threshold in thresholds
    ]
    header = "threshold", "rows flagged", "precision", "recall", "false positive rate", "accuracy"
    return TableBlock(
        f"Flagging {quote_name(curve.label)} where its probability is at least the threshold", header, rows
    )


def _build_class_table(curves: Sequence[ClassCurve]) -> TableBlock:
    def format_rates(curve: ClassCurve, index: int) -> str:
        return " / ".join(
            format_percent(rates[index]).replace("%", "") for rates in (curve.precision, curve.recall)
        )

    thresholds = _THRESHOLDS[::2]
    rows = [
        [curve.label, *(format_rates(curve, curve.find_index(value)) for value in thresholds)]
        for curve in curves
    ]
    return TableBlock("Precision / recall (%) at each threshold", ["class", *map(str, thresholds)], rows)


def _draw_roc(ax: Axes, curves: Sequence[ClassCurve]) -> None:
    for curve in curves:
        ax.plot(curve.false_positive_rate, curve.recall, linewidth=1.3)
    ax.plot([0, 1], [0, 1], "--", color=GRAY, linewidth=0.7)
    _set_unit_axes(ax, "false positive rate", "recall")


def _draw_precision(ax: Axes, curves: Sequence[ClassCurve]) -> None:
    for curve, color in zip(curves, COLORS, strict=False):
        # The area under these steps is the average precision.
        ax.step(curve.recall, np.append(curve.precision[1], curve.precision[1:]), color=color, linewidth=1.3)
        if len(curves) <= 2:
            ax.axhline(curve.frequency, linestyle="--", color=color, linewidth=0.7)
    _set_unit_axes(ax, "recall", "precision")


def _draw_reliability(ax: Axes, predicted: Floats, observed: Floats, counts: Floats) -> None:
    # Wilson's score interval, which keeps a width at frequencies of 0 and 1.
    ratio = 1.96**2 / counts
    center = (observed + ratio / 2) / (1 + ratio)
    margin = np.sqrt(ratio * observed * (1 - observed) + ratio**2 / 4) / (1 + ratio)
    ax.plot([0, 1], [0, 1], color=GRAY, linewidth=0.7)
    ax.vlines(predicted, center - margin, center + margin, color=COLORS[0], linewidth=1, alpha=0.6)
    ax.plot(predicted, observed, "o", markersize=4)
    _set_unit_axes(ax, "predicted probability", "observed frequency")


def _set_unit_axes(ax: Axes, x_label: str, y_label: str) -> None:
    ax.locator_params(nbins=6)
    ax.grid(linewidth=0.4, alpha=0.4)
    ax.set(xlabel=x_label, ylabel=y_label, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
