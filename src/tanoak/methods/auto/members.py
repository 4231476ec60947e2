"""A fitted member of the blend, and the feature views that members read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from scipy.special import expit, softmax

from tanoak._engine.inference.predict import predict_means
from tanoak._model.forest import Forest
from tanoak._model.migration import MigrationMixin
from tanoak._model.schema import Column
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.thread_pool import split_range
from tanoak.features.numeric import NumericView
from tanoak.methods.auto.projections import Projection
from tanoak.tables._normalization import compute_mean_magnitude

# Standardizing one-hot columns would let the rarest categories dominate the numeric features.
_ONE_HOT_SCALE = 2 / 3


@dataclass(frozen=True)
class Lens:
    """Scales and clips encoded rows for the projections. Model files fix the class name."""

    view: NumericView
    #: The range of the training rows. Clipping to it prevents a linear trend from extrapolating.
    low: Array
    high: Array

    @classmethod
    def fit_transform(cls, X: Array, columns: Sequence[Column]) -> tuple[Self, Array]:
        """Return the scaler that is fitted to `X`, and `X` scaled."""
        view = NumericView.from_encoded(X, columns, "bounded")
        view = replace(view, scale=np.where(view.category_codes < 0, view.scale, _ONE_HOT_SCALE))
        scaled = view.transform_rows(X)
        return cls(view, scaled.min(axis=0), scaled.max(axis=0)), scaled


class FeatureViews:
    """Encoded rows, and the lazily computed representations of them that members read."""

    def __init__(self, encoded: Array, scaler: Lens) -> None:
        self.encoded, self.scaler = encoded, scaler

    @cached_property
    def scaled(self) -> Array:
        """The input of the projections."""
        scaled = self.scaler.view.transform_rows(self.encoded)
        return scaled.clip(self.scaler.low, self.scaler.high, out=scaled)

    @cached_property
    def normalized(self) -> Array:
        """Each row divided by its mean magnitude, for spectra and expression profiles."""
        batches = split_range(len(self.encoded), 1024)
        magnitudes = np.concatenate([compute_mean_magnitude(self.encoded[rows]) for rows in batches])
        normalized = np.empty(self.encoded.shape, np.float32)
        np.divide(self.encoded, magnitudes[:, None], out=normalized)
        return normalized


@dataclass(frozen=True)
class Member(MigrationMixin):
    """Predicts `link` of its *margin*, which is the sum of its forests' means and its trend."""

    forests: tuple[Forest, ...] = ()
    uses_normalized_rows: bool = False
    #: The indices of the columns that the forests read; None for all.
    columns: Int64s | None = None
    #: Computes additional features for the forests.
    projection: Projection | None = None
    trend: Projection | None = None
    #: "identity" clips the margin to the output range. "logistic" is the sigmoid of a margin of one column,
    #: and otherwise the softmax. For two classes, one column stands for the first.
    link: Literal["identity", "logistic"] = "identity"

    _renamed_attributes: ClassVar[Mapping[str, str]] = {
        "on_shapes": "uses_normalized_rows",
        "added": "projection",
    }

    def build_features(self, views: FeatureViews, rows: Array | slice) -> Array:
        """Return the input of the forests."""
        X = views.normalized if self.uses_normalized_rows else views.encoded
        X = X[rows] if self.columns is None else X[:, self.columns][rows]
        return (
            X if self.projection is None else np.hstack([X, self.projection.project_rows(views.scaled[rows])])
        )

    def get_category_counts(self, table_counts: Int32s) -> Int32s:
        """Return the category count of each column of `build_features`, given those of the table."""
        counts = table_counts if self.columns is None else table_counts[self.columns]
        n_projected = 0 if self.projection is None else len(self.projection.bias)
        return np.append(counts, np.zeros(n_projected, np.int32))

    def predict_margins(self, views: FeatureViews, rows: Array | slice) -> Floats:
        """Return the input of `link`."""
        features = self.build_features(views, rows)
        terms = [predict_means(forest, features, 1) for forest in self.forests]
        if self.trend is not None:
            terms.append(self.trend.project_rows(views.scaled[rows]))
        margins: Floats = np.sum(terms, axis=0)
        return margins

    def apply_link(self, margins: Floats, output_range: tuple[float, float], n_outputs: int) -> Floats:
        """Return `n_outputs` columns within `output_range`. One output is expanded to two classes."""
        if self.link == "identity":
            outputs = margins.clip(*output_range)
        else:
            outputs = expit(margins) if margins.shape[1] == 1 else softmax(margins, axis=1)
        return outputs if outputs.shape[1] == n_outputs else np.hstack([outputs, 1 - outputs])

    def predict_outputs(
        self, views: FeatureViews, rows: Array | slice, output_range: tuple[float, float], n_outputs: int
    ) -> Floats:
        """Return class probabilities or regression values."""
        return self.apply_link(self.predict_margins(views, rows), output_range, n_outputs)
